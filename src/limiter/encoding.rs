//! The in-memory encodings of a limiter. A key uses the smallest that holds its state, and no reply
//! depends on which. All but [`LimiterEncoding::Full`] fit inside the limiter's own 48 bytes.

use super::bucket::Bucket;
use super::counter::Counter;
use super::ids::IdTable;
use super::log::{Log, SegmentedLog};
use super::retention::Retention;
use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};
use crate::base::time::DurationMillis;

/// The retention and the remaining time of the lockout, both at the limiter's clock. The low 48 bits
/// of each word are a field of the retention, and the high 16 are a third of the lockout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Durations([u64; 3]);

impl Durations {
    const ZERO: Durations = Durations([0; _]);
    const FIELD_BITS: u32 = 48;

    #[inline(always)]
    pub fn new(retention: Retention, lockout: DurationMillis) -> Durations {
        let fields = [retention.period, retention.expires_after, retention.next_period];
        Durations(std::array::from_fn(|index| {
            fields[index].0 as u64 | (lockout.0 as u64) >> (16 * index) << Self::FIELD_BITS
        }))
    }

    #[inline(always)]
    pub fn retention(&self) -> Retention {
        let [period, expires_after, next_period] =
            self.0.map(|word| DurationMillis((word % (1 << Self::FIELD_BITS)) as i64));
        Retention { period, expires_after, next_period }
    }

    #[inline(always)]
    pub fn lockout(&self) -> DurationMillis {
        let [low, middle, high] = self.0.map(|word| (word >> Self::FIELD_BITS) as i64);
        DurationMillis(low | middle << 16 | high << 32)
    }
}

#[derive(Clone, Debug)]
pub enum LimiterEncoding {
    Log(Log, Durations),
    /// One or two calendar counters, and nothing else.
    Counters([Option<Counter>; 2]),
    /// One token bucket, and nothing else.
    Bucket([Option<Bucket>; 1]),
    Full(Box<FullState>, Durations),
}

#[derive(Clone, Debug)]
pub struct FullState {
    pub log: Log,
    counters: Box<[Option<Counter>]>,
    buckets: Box<[Option<Bucket>]>,
    /// The entries later than the key's clock. Each write moves those that are due to `log`.
    pub bookings: Option<Box<SegmentedLog>>,
    pub ids: Option<Box<IdTable>>,
}

impl LimiterEncoding {
    #[inline(always)]
    pub fn durations(&self) -> &Durations {
        match self {
            Self::Log(_, durations) | Self::Full(_, durations) => durations,
            Self::Counters(_) | Self::Bucket(_) => &Durations::ZERO,
        }
    }

    #[inline(always)]
    pub fn set_durations(&mut self, new_durations: Durations) {
        if self.log_mut().is_none() && new_durations != Durations::ZERO {
            self.convert_to_full();
        }
        if let Self::Log(_, durations) | Self::Full(_, durations) = self {
            *durations = new_durations;
        }
    }

    #[inline(always)]
    pub fn log(&self) -> &Log {
        match self {
            Self::Log(log, _) => log,
            Self::Counters(_) | Self::Bucket(_) => &Log::EMPTY,
            Self::Full(state, _) => &state.log,
        }
    }

    /// `None` in the encodings that have no log.
    #[inline(always)]
    pub fn log_mut(&mut self) -> Option<&mut Log> {
        match self {
            Self::Log(log, _) => Some(log),
            Self::Counters(_) | Self::Bucket(_) => None,
            Self::Full(state, _) => Some(&mut state.log),
        }
    }

    #[inline(always)]
    fn slots(&self) -> (&[Option<Counter>], &[Option<Bucket>]) {
        match self {
            Self::Log(..) => (&[], &[]),
            Self::Counters(counters) => (counters, &[]),
            Self::Bucket(bucket) => (&[], bucket),
            Self::Full(state, _) => (&state.counters, &state.buckets),
        }
    }

    #[inline(always)]
    pub fn slots_mut(&mut self) -> (&mut [Option<Counter>], &mut [Option<Bucket>]) {
        match self {
            Self::Log(..) => (&mut [], &mut []),
            Self::Counters(counters) => (counters, &mut []),
            Self::Bucket(bucket) => (&mut [], bucket),
            Self::Full(state, _) => (&mut state.counters, &mut state.buckets),
        }
    }

    /// Iterates in the order of their units.
    #[inline(always)]
    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.slots().0.iter().flatten()
    }

    #[inline(always)]
    pub fn counters_mut(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.slots_mut().0.iter_mut().flatten()
    }

    /// Iterates in the order of their periods.
    #[inline(always)]
    pub fn buckets(&self) -> impl Iterator<Item = Bucket> {
        self.slots().1.iter().flatten().copied()
    }

    #[inline(always)]
    pub fn get_bucket(&self, period: u64) -> Option<Bucket> {
        self.buckets().find(|bucket| { bucket.rate }.period == period)
    }

    #[inline(always)]
    pub fn as_full(&self) -> Option<&FullState> {
        if let Self::Full(state, _) = self { Some(state) } else { None }
    }

    #[inline(always)]
    pub fn as_full_mut(&mut self) -> Option<&mut FullState> {
        if let Self::Full(state, _) = self { Some(state) } else { None }
    }

    #[inline(always)]
    pub fn bookings(&self) -> Option<&SegmentedLog> {
        self.as_full()?.bookings.as_deref()
    }

    #[inline(always)]
    pub fn ids(&self) -> Option<&IdTable> {
        self.as_full()?.ids.as_deref()
    }

    #[inline(always)]
    pub fn ids_mut(&mut self) -> Option<&mut IdTable> {
        self.as_full_mut()?.ids.as_deref_mut()
    }

    /// Prefetches the allocations that a write reads, so that their cache misses overlap.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.log().prefetch();
        let Some(state) = self.as_full() else { return };
        prefetch_all(&state.counters);
        prefetch_all(&state.buckets);
        state.ids.iter().for_each(|ids| ids.prefetch());
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Log(log, Durations::ZERO) if log.is_empty())
    }

    #[inline]
    pub fn convert_to_full(&mut self) -> &mut FullState {
        if self.as_full().is_none() {
            std::hint::cold_path();
            let (counters, buckets) = (self.slots().0.into(), self.slots().1.into());
            let log = self.log_mut().map_or(Log::EMPTY, |log| std::mem::replace(log, Log::EMPTY));
            let state = FullState { log, counters, buckets, bookings: None, ids: None };
            *self = Self::Full(Box::new(state), *self.durations());
        }
        self.as_full_mut().expect("the encoding has been converted")
    }

    /// Replaces any counter of the same unit.
    pub fn set_counter(&mut self, counter: Counter) {
        if self.is_empty() {
            *self = Self::Counters([Some(counter), None]);
        } else if let Some(counters) =
            replace_or_insert(self.slots_mut().0, counter, |counter| counter.unit)
        {
            self.convert_to_full().counters = counters;
        }
    }

    /// Replaces any bucket of the same period.
    #[inline]
    pub fn set_bucket(&mut self, bucket: Bucket) {
        if self.is_empty() {
            *self = Self::Bucket([Some(bucket)]);
        } else if let Some(buckets) =
            replace_or_insert(self.slots_mut().1, bucket, |bucket| { bucket.rate }.period)
        {
            self.convert_to_full().buckets = buckets;
        }
    }

    /// Converts to the smallest encoding.
    #[inline]
    pub fn convert_to_compact(&mut self) {
        let Self::Full(state, durations) = self else { return };
        if state.bookings.is_some() || state.ids.is_some() {
            return;
        }
        let needs_no_log = state.log.is_empty() && *durations == Durations::ZERO;
        let mut counters = state.counters.iter().flatten().copied();
        let mut buckets = state.buckets.iter().flatten().copied();
        *self = match (
            [counters.next(), counters.next(), counters.next()],
            [buckets.next(), buckets.next()],
        ) {
            ([None, ..], [None, _]) => {
                Self::Log(std::mem::replace(&mut state.log, Log::EMPTY), *durations)
            }
            ([first, second, None], [None, _]) if needs_no_log => Self::Counters([first, second]),
            ([None, ..], [bucket, None]) if needs_no_log => Self::Bucket([bucket]),
            _ => return,
        };
    }
}

/// Replaces the item of `slots` that has the same key as `item`. If there is none, returns new
/// slots that include `item`, sorted by key.
#[inline]
fn replace_or_insert<T: Copy, Key: Ord>(
    slots: &mut [Option<T>],
    item: T,
    get_key: impl Fn(&T) -> Key,
) -> Option<Box<[Option<T>]>> {
    if let Some(existing) =
        slots.iter_mut().flatten().find(|other| get_key(other) == get_key(&item))
    {
        *existing = item;
        return None;
    }
    let mut items: Box<[_]> = slots.iter().flatten().copied().chain([item]).map(Some).collect();
    items.sort_by_key(|slot| slot.as_ref().map(&get_key));
    Some(items)
}

impl HeapUsage for LimiterEncoding {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        match self {
            Self::Log(log, _) => log.heap_bytes(),
            Self::Counters(_) | Self::Bucket(_) => 0,
            Self::Full(state, _) => {
                get_array_bytes::<FullState>(1)
                    + state.log.heap_bytes()
                    + get_array_bytes::<Option<Counter>>(state.counters.len())
                    + get_array_bytes::<Option<Bucket>>(state.buckets.len())
                    + state.bookings.heap_bytes()
                    + state.ids.heap_bytes()
            }
        }
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        match self {
            Self::Log(log, _) => log.defrag(defrag_context),
            Self::Counters(_) | Self::Bucket(_) => {}
            Self::Full(state, _) => {
                defrag_context.defrag_box(state);
                state.log.defrag(defrag_context);
                defrag_context.defrag_slice(&mut state.counters);
                defrag_context.defrag_slice(&mut state.buckets);
                state.bookings.defrag(defrag_context);
                state.ids.defrag(defrag_context);
            }
        }
    }
}
