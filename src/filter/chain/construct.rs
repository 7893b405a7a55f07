//! Creating and copying a scalable Bloom filter.

use smallvec::SmallVec;

use super::growth::get_creation_request;
use super::layers::ScalableBloomFilter;
use super::report;
use super::variant::{BloomVariant, Layer};
use crate::base::memory::MemoryLimit;
use crate::base::time::UnixMillis;
use crate::filter::error::Result;
use crate::filter::spec::{Spec, check_allocation};
use crate::filter::{Dump, Layout, Stats};

impl<S: BloomVariant> Layout for ScalableBloomFilter<S>
where
    Self: Dump,
{
    const NAME: &'static str = S::NAME;

    fn check_spec(spec: &Spec) -> Result<()> {
        S::check_spec(spec)
    }

    fn create(spec: &Spec, now: UnixMillis, limit: &dyn MemoryLimit) -> Result<Self> {
        let (variant, first) = S::new(spec, now)?;
        check_allocation(limit, get_creation_request(&variant, &first)?)?;
        Ok(Self { variant, layers: SmallVec::from([Layer::allocate(first, limit)?]) })
    }

    fn estimate(spec: &Spec, item_count: u64, limit: &dyn MemoryLimit) -> Result<Stats> {
        report::estimate::<S>(spec, item_count, limit)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        check_allocation(limit, self.get_allocation_request())?;
        let layers =
            self.layers.iter().map(|layer| layer.try_clone(limit)).collect::<Result<_>>()?;
        let mut variant = self.variant.clone();
        variant.reset_instance_id();
        Ok(Self { variant, layers })
    }
}
