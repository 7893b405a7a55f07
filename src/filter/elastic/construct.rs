//! Creating an `elastic` filter.

use super::add::{get_allocation_request, get_check_interval};
use super::filter::{Elastic, WindowState};
use super::params::{MAX_CAPACITY_HINT, MIN_ELASTIC_RATE, TABLE_COUNT, TableParams};
use super::report::{build_stats, get_max_capacity};
use super::set::FingerprintSet;
use crate::base::memory::{AllocationRequest, HeapUsage, MemoryLimit};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::dump::InstanceId;
use crate::filter::error::{FilterError, Result};
use crate::filter::seed::Seed;
use crate::filter::spec::{Spec, check_allocation};
use crate::filter::window::Window;
use crate::filter::{Filter, Layout, Stats};

#[inline]
fn get_table_params(spec: &Spec) -> Result<TableParams> {
    Elastic::check_spec(spec)
        .map(|()| TableParams::new(spec.error_rate, spec.capacity, spec.window.is_some()))
}

impl Layout for Elastic {
    const NAME: &'static str = "elastic";

    fn check_spec(spec: &Spec) -> Result<()> {
        (!spec.has_explicit_growth).ok_or(FilterError::ElasticGrowthOption)?;
        (spec.error_rate >= MIN_ELASTIC_RATE).ok_or(FilterError::ElasticRateTooLow)?;
        (spec.capacity <= MAX_CAPACITY_HINT).ok_or(FilterError::CapacityTooLarge)
    }

    #[inline]
    fn create(spec: &Spec, now: UnixMillis, limit: &dyn MemoryLimit) -> Result<Self> {
        let params = get_table_params(spec)?;
        // The capacity is only a hint, but a window must be able to hold 1.25 times that many items.
        let guaranteed_count = spec.window.map_or(0, |_| {
            let item_count = spec.capacity + spec.capacity / 4;
            item_count.next_multiple_of(get_check_interval(item_count))
        });
        check_allocation(
            limit,
            AllocationRequest {
                new_bytes: 0,
                ..get_allocation_request(&params, &[0; TABLE_COUNT], guaranteed_count)?
            },
        )?;
        let window_state = spec
            .window
            .map(|spec| Box::new(WindowState { window: Window::new(spec, now), generation: 0 }));
        Ok(Elastic {
            seed: spec.seed.unwrap_or_else(Seed::random),
            params,
            instance_id: InstanceId::generate(),
            window_state,
            set: FingerprintSet::EMPTY,
        })
    }

    fn estimate(spec: &Spec, item_count: u64, limit: &dyn MemoryLimit) -> Result<Stats> {
        let params = get_table_params(spec)?;
        let counts = params
            .distribute_entries([0; TABLE_COUNT], item_count)
            .ok_or(FilterError::TOO_LARGE)?;
        let can_be_created = Self::create(spec, UnixMillis::default(), limit).is_ok();
        let max_capacity =
            if can_be_created { get_max_capacity(&params, &[0; TABLE_COUNT], limit) } else { 0 };
        Ok(build_stats(
            &params,
            &counts,
            &counts,
            spec.window.map_or(DurationMillis::ZERO, |window| window.length),
            max_capacity,
        ))
    }

    fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        check_allocation(
            limit,
            AllocationRequest {
                new_bytes: self.heap_bytes(),
                value_bytes: self.get_reported_size(),
                longest_string: 0,
            },
        )?;
        Ok(Elastic { instance_id: InstanceId::generate(), ..self.clone() })
    }
}
