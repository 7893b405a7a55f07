//! A command's options for a new filter, and their resolution against the settings.

use super::FilterKind;
use super::layouts::{BLOCKED, COUNTING_ELASTIC, CUCKOO, ELASTIC, LayoutEntry, REDISBLOOM};
use super::settings::{
    bloom, cuckoo, get_default_error_rate, get_default_layout, is_redisbloom_layout,
};
use crate::args::Result;
use crate::base::time::DurationMillis;
use crate::filter::{CuckooParameters, Seed, Spec, WhenFull, WindowSpec};

/// A field that is `None` takes its value from the settings.
#[derive(Clone, Copy, Default)]
pub struct CreateOptions {
    pub error_rate: Option<f64>,
    pub capacity: Option<u64>,
    pub expansion: Option<u16>,
    pub non_scaling: bool,
    pub overfill: bool,
    pub window: Option<DurationMillis>,
    pub no_renew: bool,
    pub ttl: Option<DurationMillis>,
    pub seed: Option<Seed>,
    pub layout: Option<&'static LayoutEntry>,
    /// Whether the command is `BF.RESERVE` or `BF.ESTIMATE`, which prefer a preallocated layout.
    pub preallocates: bool,
    /// For `CF.*` only, as is `max_iterations`.
    pub bucket_size: Option<u16>,
    pub max_iterations: Option<u16>,
}

impl CreateOptions {
    /// The options for a replayed command that names no layout. Bloomgate replicates a creation as
    /// a dump header, so such a command comes from RedisBloom and must create RedisBloom's format.
    pub fn for_redisbloom_replay(self, kind: FilterKind) -> Self {
        match kind {
            // In RedisBloom, `EXPANSION` does not override a non-scaling default.
            FilterKind::Bloom => Self {
                layout: Some(&REDISBLOOM),
                non_scaling: self.non_scaling || bloom::EXPANSION_FACTOR.get() == 0,
                ..self
            },
            // The source's filter may grow, so a local default of 0 must not reject its items.
            FilterKind::Deletable => Self {
                layout: Some(&CUCKOO),
                expansion: self.expansion.or(Some(self.get_cuckoo_parameters().expansion.max(1))),
                ..self
            },
        }
    }

    /// Completes the options from those of a `filter` line in the definitions file.
    pub fn with_defaults(self, defaults: Self, kind: FilterKind) -> Result<Self> {
        // The three options for growth exclude each other, and `CF.*` filters have none of them.
        let has_growth = self.expansion.is_some() || self.non_scaling || self.overfill;
        let is_bloom = kind == FilterKind::Bloom;
        // A window always grows.
        let growth =
            if has_growth || !is_bloom || self.window.is_some() && defaults.prevents_growth() {
                self
            } else {
                defaults
            };
        if is_bloom && self.prevents_growth() && self.window.is_none() && defaults.window.is_some()
        {
            return Err(c"ERR the definitions file gives this key a WINDOW, which cannot be combined with NONSCALING, EXPANSION 0 or OVERFILL".into());
        }
        let options = Self {
            error_rate: self.error_rate.or(defaults.error_rate),
            capacity: self.capacity.or(defaults.capacity),
            expansion: growth.expansion,
            non_scaling: growth.non_scaling,
            overfill: growth.overfill,
            window: self.window.or(defaults.window),
            no_renew: if self.window.is_some() {
                self.no_renew
            } else {
                defaults.no_renew && is_bloom
            },
            ttl: self.ttl.or(defaults.ttl),
            seed: self.seed.or(defaults.seed),
            layout: self.layout.or(defaults.layout.filter(|_| is_bloom)),
            ..self
        };
        if is_bloom {
            options.check_conflicts()?;
        }
        Ok(options)
    }

    fn prevents_growth(&self) -> bool {
        self.non_scaling || self.expansion == Some(0) || self.overfill
    }

    /// Rejects `BF.*` options that contradict each other under any settings.
    pub fn check_conflicts(&self) -> Result {
        if self.overfill && (self.non_scaling || self.expansion.is_some()) {
            return Err(c"ERR OVERFILL cannot be combined with NONSCALING or EXPANSION".into());
        }
        if self.window.is_some() && self.prevents_growth() {
            return Err(
                c"ERR WINDOW cannot be combined with NONSCALING, EXPANSION 0 or OVERFILL".into()
            );
        }
        if self.no_renew && self.window.is_none() {
            return Err(c"ERR NORENEW needs a WINDOW".into());
        }
        self.layout.map_or(Ok(()), |layout| self.resolve(layout.kind).map(drop))
    }

    pub fn get_cuckoo_parameters(&self) -> CuckooParameters {
        // A window must grow, even if the setting is 0.
        let default_expansion = cuckoo::EXPANSION_FACTOR.get().max(self.window.is_some().into());
        CuckooParameters {
            bucket_size: self.bucket_size.unwrap_or(cuckoo::BUCKET_SIZE.get() as u16),
            max_iterations: self.max_iterations.unwrap_or(cuckoo::MAX_ITERATIONS.get() as u16),
            expansion: self.expansion.unwrap_or(default_expansion as u16),
        }
    }

    /// The capacity of two cuckoo buckets.
    pub fn get_min_cuckoo_capacity(&self) -> u64 {
        2 * u64::from(self.get_cuckoo_parameters().bucket_size)
    }

    /// Completes the options from the settings, and selects a layout that supports them.
    pub fn resolve(&self, kind: FilterKind) -> Result<(&'static LayoutEntry, Spec)> {
        let mut expansion = self.expansion.unwrap_or(bloom::EXPANSION_FACTOR.get() as u16);
        if self.window.is_some() && expansion == 0 {
            expansion = bloom::EXPANSION_FACTOR.default as u16;
        }
        let spec = Spec {
            error_rate: self.error_rate.unwrap_or_else(get_default_error_rate),
            capacity: self.capacity.unwrap_or(match kind {
                FilterKind::Bloom => bloom::INITIAL_SIZE.get(),
                FilterKind::Deletable => cuckoo::INITIAL_SIZE.get(),
            }),
            expansion,
            when_full: match (self.overfill, self.non_scaling || expansion == 0) {
                (true, _) => WhenFull::Overfill,
                (false, true) => WhenFull::Reject,
                (false, false) => WhenFull::Grow,
            },
            has_explicit_growth: self.expansion.is_some() || self.non_scaling || self.overfill,
            window: self.window.map(|length| WindowSpec {
                length,
                idle_ttl: self.ttl.unwrap_or_default(),
                renews: !self.no_renew,
            }),
            seed: self.seed,
            cuckoo_parameters: self.get_cuckoo_parameters(),
        };
        let (layout, spec) = match kind {
            FilterKind::Bloom => (self.select_bloom_layout(&spec), spec),
            FilterKind::Deletable => {
                // The settings for the capacity and the bucket size can contradict each other.
                let capacity = spec.capacity.max(self.get_min_cuckoo_capacity());
                (self.select_deletable_layout()?, Spec { capacity, ..spec })
            }
        };
        (layout.check_spec)(&spec)?;
        Ok((layout, spec))
    }

    fn select_bloom_layout(&self, spec: &Spec) -> &'static LayoutEntry {
        self.layout.or_else(get_default_layout).unwrap_or_else(|| {
            let preallocates = self.preallocates && self.window.is_none();
            let can_be_elastic =
                spec.when_full == WhenFull::Grow && (ELASTIC.check_spec)(spec).is_ok();
            if can_be_elastic && !preallocates { &ELASTIC } else { &BLOCKED }
        })
    }

    fn select_deletable_layout(&self) -> Result<&'static LayoutEntry> {
        let layout =
            self.layout.unwrap_or(if is_redisbloom_layout() { &CUCKOO } else { &COUNTING_ELASTIC });
        if self.window.is_some() && self.expansion == Some(0) {
            return Err(c"ERR WINDOW cannot be combined with EXPANSION 0".into());
        }
        if self.error_rate.is_some() && layout.is_redisbloom() {
            return Err(c"ERR RedisBloom's cuckoo format cannot hold an error rate; omit ERROR, or change the layout setting".into());
        }
        Ok(layout)
    }
}
