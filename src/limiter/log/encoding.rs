//! The three in-memory encodings of a log. A key uses the smallest that holds its entries, and no reply
//! depends on the encoding or on the segment boundaries.

use super::segment::{LogEntry, MAX_SEGMENT_ENTRIES, Segment};
use super::segmented::{SegmentedLog, get_buffer_size};
use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};
use crate::base::time::{DurationMillis, UnixMillis};

/// The rest of a limiter's 48 bytes. It holds five calls up to 17 minutes apart, or 14 in quick succession.
const INLINE_BYTES: usize = 14;

/// The maximum size of a single segment: 128 entries of three bytes.
const MAX_SINGLE_BYTES: usize = 384;

#[derive(Clone, Debug)]
pub enum Log {
    /// Timestamps are relative to the limiter's clock.
    Inline {
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    Single(Box<Segment<Box<[u8]>>>),
    Segmented(Box<SegmentedLog>),
}

/// One write to a log.
#[derive(Clone, Copy)]
pub struct LogEdit {
    /// Entries at or before this time are removed first.
    pub cutoff: UnixMillis,
    pub refund: Option<LogEntry>,
    pub add: Option<LogEntry>,
}

impl LogEdit {
    /// Returns the entry to add if it does not fit in `segment`.
    #[inline(always)]
    fn apply_to<Buffer: AsRef<[u8]> + AsMut<[u8]>>(
        self,
        segment: &mut Segment<Buffer>,
    ) -> Option<LogEntry> {
        segment.drop_through(self.cutoff);
        if let Some(refund) = self.refund {
            segment.refund(refund);
        }
        segment.add(self.add?)
    }
}

impl Log {
    pub const EMPTY: Log = Log::Inline { length: 0, bytes: [0; INLINE_BYTES] };

    /// An empty log always has the inline encoding.
    pub fn is_empty(&self) -> bool {
        matches!(self, Log::Inline { length: 0, .. })
    }

    #[inline]
    pub fn view(&self, clock: UnixMillis) -> LogView<'_> {
        match self {
            Log::Inline { length, bytes } => {
                LogView::Segment(Segment::unpack(&bytes[..usize::from(*length)], clock))
            }
            Log::Single(segment) => LogView::Segment(segment.view()),
            Log::Segmented(segments) => LogView::Segmented(segments),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        if let Log::Single(segment) = self {
            prefetch_all(segment.as_bytes());
        }
    }

    /// Returns the time of the newest entry.
    #[inline(always)]
    pub fn last(&self, clock: UnixMillis) -> Option<UnixMillis> {
        match self {
            Log::Inline { length, bytes } => {
                Segment::get_last_packed_time(&bytes[..usize::from(*length)], clock)
            }
            Log::Single(segment) => segment.last(),
            Log::Segmented(segments) => segments.last(),
        }
    }

    /// Applies `edit` while the limiter's clock moves from `clock` to `now`.
    #[inline(always)]
    pub fn edit(&mut self, clock: UnixMillis, now: UnixMillis, edit: LogEdit) {
        match self {
            Log::Inline { length, bytes } => {
                let header = Segment::unpack(&bytes[..usize::from(*length)], clock).with_buffer(());
                let mut segment = header.with_buffer(&mut bytes[..]);
                let overflow = edit.apply_to(&mut segment);
                match segment.pack(now) {
                    Some(packed_length) if overflow.is_none() => *length = packed_length as u8,
                    _ => *self = Log::from_segment_on_heap(segment.view(), overflow),
                }
            }
            Log::Single(segment) => {
                let overflow = edit.apply_to(segment);
                // Shrinking only at a quarter of the capacity keeps a steady log in one encoding.
                if overflow.is_some() || segment.as_bytes().len() <= segment.buffer.len() / 4 {
                    *self = Log::from_segment(segment.view(), overflow, now);
                }
            }
            Log::Segmented(segments) => {
                segments.drop_through(edit.cutoff);
                edit.refund.into_iter().for_each(|refund| segments.refund(refund));
                edit.add.into_iter().for_each(|entry| segments.add(entry));
                if segments.count() <= MAX_SEGMENT_ENTRIES / 4 {
                    let mut segment = Segment::empty([0; MAX_SINGLE_BYTES]);
                    if segments.entries().all(|entry| segment.add(entry).is_none()) {
                        *self = Log::from_segment(segment.view(), None, now);
                    }
                }
            }
        }
    }

    /// Moves the whole segments of `bookings` that are due at `now` to this log, whose limiter's clock
    /// is `clock`. A single segment is not moved, since it may have few entries.
    pub fn move_segments_from(
        &mut self,
        bookings: &mut SegmentedLog,
        clock: UnixMillis,
        now: UnixMillis,
    ) {
        let segment_count = bookings.count_segments_through(now);
        if segment_count < 2 {
            return;
        }
        let mut segments = match std::mem::replace(self, Log::EMPTY) {
            Log::Segmented(segments) => segments,
            short_log => Box::new(short_log.view(clock).entries().collect()),
        };
        segments.move_segments_from(bookings, segment_count);
        *self = Log::Segmented(segments);
    }

    /// Adds `offset` to every timestamp. The limiter's clock must be shifted by the same amount.
    pub fn shift(&mut self, offset: DurationMillis) {
        match self {
            Log::Inline { .. } => {}
            Log::Single(segment) => segment.shift(offset),
            Log::Segmented(segments) => segments.shift(offset),
        }
    }

    /// Returns the smallest encoding for the entries of `segment` followed by `overflow`.
    #[inline(never)]
    fn from_segment(segment: Segment<&[u8]>, overflow: Option<LogEntry>, clock: UnixMillis) -> Log {
        if overflow.is_none() && segment.as_bytes().len() <= INLINE_BYTES {
            let mut inline = segment.copy_into([0; INLINE_BYTES]);
            if let Some(length) = inline.pack(clock) {
                return Log::Inline { length: length as u8, bytes: inline.buffer };
            }
        }
        Log::from_segment_on_heap(segment, overflow)
    }

    #[cold]
    fn from_segment_on_heap(segment: Segment<&[u8]>, overflow: Option<LogEntry>) -> Log {
        let mut segment = segment.copy_into([0; MAX_SINGLE_BYTES]);
        match overflow.and_then(|entry| segment.add(entry)) {
            Some(entry) => {
                Log::Segmented(Box::new(segment.view().entries().chain([entry]).collect()))
            }
            None => {
                let buffer = vec![0; get_buffer_size(segment.as_bytes().len())].into_boxed_slice();
                Log::Single(Box::new(segment.copy_into(buffer)))
            }
        }
    }
}

impl HeapUsage for Log {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        match self {
            Log::Inline { .. } => 0,
            Log::Single(segment) => (size_of_val(&**segment) + segment.buffer.len()) as u64,
            Log::Segmented(segments) => get_array_bytes::<SegmentedLog>(1) + segments.heap_bytes(),
        }
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        match self {
            Log::Inline { .. } => {}
            Log::Single(segment) => {
                defrag_context.defrag_box(segment);
                defrag_context.defrag_slice(&mut segment.buffer);
            }
            Log::Segmented(segments) => {
                defrag_context.defrag_box(segments);
                segments.defrag(defrag_context);
            }
        }
    }
}

/// A read-only view of a log in any encoding.
pub enum LogView<'a> {
    Segment(Segment<&'a [u8]>),
    Segmented(&'a SegmentedLog),
}

impl<'a> LogView<'a> {
    pub fn units(&self) -> u128 {
        match self {
            LogView::Segment(segment) => segment.units().into(),
            LogView::Segmented(segments) => segments.units(),
        }
    }

    /// Returns the sum of the entries later than `cutoff`.
    #[inline]
    pub fn sum_after(&self, cutoff: UnixMillis) -> u128 {
        match self {
            LogView::Segment(segment) => segment.sum_after(cutoff).into(),
            LogView::Segmented(segments) => segments.sum_after(cutoff),
        }
    }

    /// Returns the time of the newest entry that must expire for at most `max_units` to remain.
    pub fn find_limiting_time(&self, max_units: u64) -> Option<UnixMillis> {
        match self {
            LogView::Segment(segment) => segment.find_limiting_time(max_units),
            LogView::Segmented(segments) => segments.find_limiting_time(max_units),
        }
    }

    /// Returns the units at exactly `time`.
    pub fn get_units_at(&self, time: UnixMillis) -> u64 {
        match self {
            LogView::Segment(segment) => segment.get_units_at(time),
            LogView::Segmented(segments) => segments.get_units_at(time),
        }
    }

    /// Iterates from the oldest entry.
    pub fn entries(&self) -> impl Iterator<Item = LogEntry> + use<'a> {
        let (segment, segments) = match self {
            LogView::Segment(segment) => (Some(segment.entries()), None),
            LogView::Segmented(segments) => (None, Some(SegmentedLog::entries(segments))),
        };
        segment.into_iter().flatten().chain(segments.into_iter().flatten())
    }
}
