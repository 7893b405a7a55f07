//! The registry of layouts, and the lookup of a filter by key.

use super::FilterKind::{self, Bloom, Deletable};
use super::errors::NOT_FOUND;
use crate::args::{Error, Result, is_keyword};
use crate::base::memory::MemoryLimit;
use crate::base::time::UnixMillis;
use crate::filter::blocked::Blocked;
use crate::filter::cuckoo::Cuckoo;
use crate::filter::elastic::{CountingElastic, Elastic};
use crate::filter::redisbloom::RedisBloom;
use crate::filter::{self, DeletableFilter, Filter, Layout, Spec, Stats};
use crate::host::{OwnedValue, ReadKey, TypeStats, Value, WriteKey};

/// Runs on a new filter before it is stored. An error cancels the creation.
pub type FilterValidator<'a> = &'a dyn Fn(&mut dyn Filter) -> filter::Result<()>;

/// The functions of a [`Layout`], for selection at run time.
pub struct LayoutEntry {
    pub kind: FilterKind,
    pub name: &'static str,
    pub check_spec: fn(&Spec) -> filter::Result<()>,
    pub create:
        fn(&Spec, UnixMillis, &dyn MemoryLimit, FilterValidator) -> filter::Result<OwnedValue>,
    pub estimate: fn(&Spec, u64, &dyn MemoryLimit) -> filter::Result<Stats>,
    pub is_own_header: fn(i64, &[u8]) -> bool,
    pub load_header: fn(i64, &[u8], &dyn MemoryLimit) -> filter::Result<OwnedValue>,
    pub get_type_stats: fn() -> &'static TypeStats,
}

impl LayoutEntry {
    const fn new<L: Layout + Value>(kind: FilterKind) -> Self {
        Self {
            kind,
            name: <L as Layout>::NAME,
            check_spec: L::check_spec,
            create: |spec, now, limit, validate| {
                let mut filter = L::create(spec, now, limit)?;
                validate(&mut filter).map(|()| OwnedValue::new(filter))
            },
            estimate: L::estimate,
            is_own_header: L::is_own_header,
            load_header: |iterator, header, limit| {
                L::load_header(iterator, header, limit).map(OwnedValue::new)
            },
            get_type_stats: TypeStats::of::<L>,
        }
    }

    /// Whether the layout is one of RedisBloom's formats.
    pub fn is_redisbloom(&self) -> bool {
        self.name == REDISBLOOM.name
    }
}

pub static ELASTIC: LayoutEntry = LayoutEntry::new::<Elastic>(Bloom);
pub static BLOCKED: LayoutEntry = LayoutEntry::new::<Blocked>(Bloom);
pub static REDISBLOOM: LayoutEntry = LayoutEntry::new::<RedisBloom>(Bloom);
pub static COUNTING_ELASTIC: LayoutEntry = LayoutEntry::new::<CountingElastic>(Deletable);
pub static CUCKOO: LayoutEntry = LayoutEntry::new::<Cuckoo>(Deletable);

pub static LAYOUTS: [&LayoutEntry; 5] =
    [&ELASTIC, &BLOCKED, &REDISBLOOM, &COUNTING_ELASTIC, &CUCKOO];

pub fn list_layouts(kind: FilterKind) -> impl Iterator<Item = &'static LayoutEntry> {
    LAYOUTS.into_iter().filter(move |layout| layout.kind == kind)
}

/// The index in [`LAYOUTS`] of the `BF.*` layout called `name`.
pub fn find_layout_index(name: &[u8]) -> Option<usize> {
    LAYOUTS.iter().position(|layout| layout.kind == Bloom && is_keyword(name, layout.name))
}

/// The sum of one `field` of the type statistics of `kind`'s layouts.
pub fn sum_type_stats(kind: FilterKind, field: fn(&TypeStats) -> u64) -> u64 {
    list_layouts(kind).map(|layout| field((layout.get_type_stats)())).sum()
}

/// Defines `$get` and `$get_mut`, which downcast a key's value to one of the listed types. They
/// return `None` for a missing key, and `WRONGTYPE` for any other type.
///
/// Without `inline(always)`, these and the functions below add about 80 instructions to a single add.
macro_rules! define_accessors {
    ($get:ident, $get_mut:ident -> dyn $trait:ident: $($layout:ty),*; $last:ty) => {
        #[inline(always)]
        pub fn $get<'k>(key: &'k ReadKey) -> Result<Option<&'k dyn $trait>> {
            $(if let Some(filter) = key.get::<$layout>() {
                return Ok(Some(filter));
            })*
            Ok(key.value::<$last>()?.map(|filter| filter as _))
        }

        #[inline(always)]
        pub fn $get_mut<'k>(key: &'k mut WriteKey) -> Result<Option<&'k mut dyn $trait>> {
            $(if key.get::<$layout>().is_some() {
                return Ok(Some(key.get_mut::<$layout>().ok_or(Error::WRONG_TYPE)?));
            })*
            Ok(key.value_mut::<$last>()?.map(|filter| filter as _))
        }
    };
}

define_accessors!(get_bloom, get_bloom_mut -> dyn Filter: Elastic, Blocked; RedisBloom);
define_accessors!(get_deletable, get_deletable_mut -> dyn DeletableFilter: CountingElastic; Cuckoo);

/// Whether `key` holds a filter in one of RedisBloom's formats, whose replica may be RedisBloom.
pub fn has_redisbloom_layout(key: &ReadKey) -> bool {
    key.get::<RedisBloom>().is_some() || key.get::<Cuckoo>().is_some()
}

/// The filter in `key`, even if it is half-loaded.
#[inline(always)]
pub fn get_filter<'k>(key: &'k ReadKey, kind: FilterKind) -> Result<Option<&'k dyn Filter>> {
    match kind {
        Bloom => get_bloom(key),
        Deletable => Ok(get_deletable(key)?.map(|filter| filter as _)),
    }
}

/// The filter in `key`, even if it is half-loaded. A missing key is an error.
#[inline(always)]
pub fn get_filter_mut<'k>(key: &'k mut WriteKey, kind: FilterKind) -> Result<&'k mut dyn Filter> {
    match kind {
        Bloom => Ok(get_bloom_mut(key)?.ok_or(NOT_FOUND)?),
        Deletable => Ok(get_deletable_mut(key)?.ok_or(NOT_FOUND)?),
    }
}

/// The filter in `key`. A half-loaded one is an error, because it could give false negatives.
#[inline(always)]
pub fn get_loaded_filter<'k>(key: &'k ReadKey, kind: FilterKind) -> Result<Option<&'k dyn Filter>> {
    let filter = get_filter(key, kind)?;
    if let Some(filter) = filter {
        filter.check_complete().map_err(|error| kind.to_error_reply(error))?;
    }
    Ok(filter)
}
