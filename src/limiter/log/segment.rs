//! A short sequence of log entries, as varints that can be decoded in both directions.
//!
//! ```text
//! [cost] gap [cost] gap [cost]      gap  = milliseconds to the next entry << 1
//!                                   cost = units << 1 | 1, omitted when it is 1
//! ```
//!
//! For example, 1 unit, then 3 units 200 ms later and 1 unit 5 ms after that are the tokens 400, 7
//! and 10, which as varints are `90 03 07 0A`. The first and last times are stored beside the bytes.
//!
//! The low bit distinguishes the two in either direction, so a query starts at the nearer end. Most
//! calls read only one end: the longest period begins near the first entry, and a short one near
//! the last.

use std::ops::Range;

use integer_encoding::VarInt;

use crate::base::time::{DurationMillis, UnixMillis};

/// The units of an entry saturate here, at over a thousand times the largest limit.
pub const MAX_ENTRY_UNITS: u64 = i64::MAX as u64;

/// Bounds a scan from the nearer end to about 64 steps.
pub const MAX_SEGMENT_ENTRIES: usize = 128;

const COST_TAG: u64 = 1;
const VARINT_CONTINUATION_BIT: u8 = 0x80;

/// The units recorded in one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEntry {
    pub time: UnixMillis,
    pub units: u64,
}

impl LogEntry {
    pub fn with_added_units(self, units: u64) -> LogEntry {
        let units = self.units.saturating_add(units).min(MAX_ENTRY_UNITS);
        LogEntry { units, ..self }
    }
}

/// Entries in ascending time, in a buffer of fixed size.
#[derive(Clone, Debug)]
pub struct Segment<Buffer> {
    first: UnixMillis,
    last: UnixMillis,
    units: u64,
    count: u16,
    used: u16,
    pub buffer: Buffer,
}

impl<Buffer> Segment<Buffer> {
    pub const fn empty(buffer: Buffer) -> Self {
        Segment { first: UnixMillis(0), last: UnixMillis(0), units: 0, count: 0, used: 0, buffer }
    }

    pub fn count(&self) -> usize {
        self.count.into()
    }

    pub fn units(&self) -> u64 {
        self.units
    }

    /// Returns the time of the newest entry.
    pub fn last(&self) -> Option<UnixMillis> {
        (self.count > 0).then_some(self.last)
    }

    pub fn shift(&mut self, offset: DurationMillis) {
        self.first += offset;
        self.last += offset;
    }

    /// `buffer` must start with the same bytes as the present one.
    pub fn with_buffer<Other>(&self, buffer: Other) -> Segment<Other> {
        Segment {
            first: self.first,
            last: self.last,
            units: self.units,
            count: self.count,
            used: self.used,
            buffer,
        }
    }
}

impl<'a> Segment<&'a [u8]> {
    /// Returns the time of the newest entry in the output of [`Segment::pack`].
    #[inline]
    pub fn get_last_packed_time(mut packed: &[u8], clock: UnixMillis) -> Option<UnixMillis> {
        Some(clock - decode_gap(read_last_token(&mut packed)?))
    }

    /// Decodes the output of [`Segment::pack`].
    #[inline(always)]
    pub fn unpack(packed: &'a [u8], clock: UnixMillis) -> Self {
        let mut segment = Segment::empty(packed);
        let (mut unread, mut span, mut gap, mut units) =
            (packed, DurationMillis::ZERO, DurationMillis::ZERO, 1);
        loop {
            let offset = packed.len() - unread.len();
            let Some(token) = read_first_token(&mut unread) else {
                break;
            };
            if token & COST_TAG == 0 {
                gap = decode_gap(token);
                span = span + gap;
                segment.units += std::mem::replace(&mut units, 1);
                segment.count += 1;
                segment.used = offset as u16;
            } else {
                units = token >> 1;
            }
        }
        (segment.first, segment.last) = (clock - span, clock - gap);
        segment
    }

    pub fn entries(&self) -> Entries<'a> {
        Entries {
            bytes: &self.buffer[..self.used.into()],
            first: self.first,
            last: self.last,
            count: self.count,
        }
    }

    /// Returns the sum of the entries later than `cutoff`.
    #[inline]
    pub fn sum_after(&self, cutoff: UnixMillis) -> u64 {
        if cutoff < self.first {
            self.units
        } else if cutoff - self.first < self.last - cutoff {
            let expired = self.entries().take_while(|entry| entry.time <= cutoff);
            self.units - expired.map(|entry| entry.units).sum::<u64>()
        } else {
            let newest_first = self.entries().rev();
            let live = newest_first.take_while(|entry| entry.time > cutoff);
            live.map(|entry| entry.units).sum()
        }
    }

    /// Returns the units at exactly `time`.
    pub fn get_units_at(&self, time: UnixMillis) -> u64 {
        self.find_cost(time).map_or(0, |(_, units)| units)
    }

    /// Returns the byte range of the cost token of the entry at `time`, and its units.
    fn find_cost(&self, time: UnixMillis) -> Option<(Range<usize>, u64)> {
        if self.count == 0 || !(self.first..=self.last).contains(&time) {
            return None;
        }
        let (all, mut unread) = (self.as_bytes(), self.as_bytes());
        let gap = |token: u64| {
            if token & COST_TAG == 0 { decode_gap(token) } else { DurationMillis::ZERO }
        };
        let is_cost = |token: &u64| token & COST_TAG != 0;
        let mut remaining = (time - self.first).min(self.last - time);
        let start = if remaining == time - self.first {
            while remaining.is_positive() {
                remaining = remaining - gap(read_first_token(&mut unread)?);
            }
            all.len() - unread.len()
        } else {
            while remaining.is_positive() {
                remaining = remaining - gap(read_last_token(&mut unread)?);
            }
            let end = unread.len();
            read_last_token(&mut unread).filter(is_cost).map_or(end, |_| unread.len())
        };
        unread = &all[start..];
        (remaining == DurationMillis::ZERO).then(|| {
            match read_first_token(&mut unread).filter(is_cost) {
                Some(cost) => (start..all.len() - unread.len(), cost >> 1),
                None => (start..start, 1),
            }
        })
    }

    /// Returns the time of the newest entry that must expire for at most `max_units` to remain.
    pub fn find_limiting_time(&self, max_units: u64) -> Option<UnixMillis> {
        let excess = self.units.checked_sub(max_units).filter(|&units| units > 0)?;
        let mut visited = 0;
        let mut has_reached = |entry: &LogEntry, units| {
            visited += entry.units;
            visited >= units
        };
        let entry = if excess <= max_units {
            self.entries().find(|entry| has_reached(entry, excess))
        } else {
            self.entries().rfind(|entry| has_reached(entry, max_units + 1))
        };
        entry.map(|entry| entry.time)
    }
}

impl<Buffer: AsRef<[u8]>> Segment<Buffer> {
    pub fn view(&self) -> Segment<&[u8]> {
        self.with_buffer(self.buffer.as_ref())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.buffer.as_ref()[..self.used.into()]
    }

    /// Copies the entries to `buffer`, which must be large enough.
    pub fn copy_into<Other: AsMut<[u8]>>(&self, mut buffer: Other) -> Segment<Other> {
        buffer.as_mut()[..self.used.into()].copy_from_slice(self.as_bytes());
        self.with_buffer(buffer)
    }
}

impl<Buffer: AsRef<[u8]> + AsMut<[u8]>> Segment<Buffer> {
    /// Writes a final gap up to `clock` after the entries, so that all other fields can be derived
    /// from the buffer. Returns the total length, or `None` if the buffer is too short.
    #[inline(always)]
    pub fn pack(&mut self, clock: UnixMillis) -> Option<usize> {
        let Some(last) = self.last() else {
            return Some(0);
        };
        write_token(self.buffer.as_mut(), self.used.into(), encode_gap(clock - last))
    }

    /// Adds an entry that is not older than the last. If the segment is full, returns the entry for the
    /// next segment, which includes any units that this one had in the same millisecond.
    #[must_use]
    #[inline(always)]
    pub fn add(&mut self, mut entry: LogEntry) -> Option<LogEntry> {
        if self.last() == Some(entry.time) {
            entry = entry.with_added_units(self.pop().map_or(0, |last| last.units));
        }
        self.push(entry).is_none().then_some(entry)
    }

    /// Removes the entries at or before `cutoff`.
    #[inline]
    pub fn drop_through(&mut self, cutoff: UnixMillis) {
        if cutoff < self.first {
            return;
        }
        if cutoff >= self.last {
            (self.units, self.count, self.used) = (0, 0, 0);
            return;
        }
        let mut retained = self.view().entries();
        let mut dropped = 0;
        while retained.first <= cutoff {
            dropped += retained.next().map_or(0, |entry| entry.units);
        }
        let (length, used) = (retained.bytes.len(), usize::from(self.used));
        (self.first, self.count) = (retained.first, retained.count);
        self.units -= dropped;
        self.used = length as u16;
        self.buffer.as_mut().copy_within(used - length..used, 0);
    }

    /// Subtracts up to `refund.units` from the entry at `refund.time`.
    pub fn refund(&mut self, refund: LogEntry) {
        let Some((cost, units)) = self.view().find_cost(refund.time) else { return };
        let remaining = units.saturating_sub(refund.units);
        self.units -= units - remaining;
        if remaining > 0 {
            return self.replace_with_token(cost, encode_cost(remaining));
        }
        let (mut earlier, mut later) =
            (&self.as_bytes()[..cost.start], &self.as_bytes()[cost.end..]);
        let gaps = (
            read_last_token(&mut earlier).map(decode_gap),
            read_first_token(&mut later).map(decode_gap),
        );
        let with_gaps = earlier.len()..self.as_bytes().len() - later.len();
        match gaps {
            (None, Some(after)) => self.first += after,
            (Some(before), None) => self.last -= before,
            _ => {}
        }
        self.count -= 1;
        self.replace_with_token(
            with_gaps,
            gaps.0.zip(gaps.1).map(|(before, after)| encode_gap(before + after)),
        );
    }

    /// Replaces the range `bytes` with `token`, which is no longer, or removes it.
    fn replace_with_token(&mut self, bytes: Range<usize>, token: Option<u64>) {
        let (used, buffer) = (usize::from(self.used), self.buffer.as_mut());
        let end = token.map_or(bytes.start, |token| {
            write_token(&mut buffer[..bytes.end], bytes.start, token)
                .expect("a smaller cost or the sum of two gaps takes no more bytes")
        });
        buffer.copy_within(bytes.end..used, end);
        self.used = (end + used - bytes.end) as u16;
    }

    #[inline(always)]
    fn push(&mut self, entry: LogEntry) -> Option<()> {
        if self.count() == MAX_SEGMENT_ENTRIES {
            return None;
        }
        let units = self.units.checked_add(entry.units)?;
        let mut used = self.used.into();
        let buffer = self.buffer.as_mut();
        if self.count > 0 {
            used = write_token(buffer, used, encode_gap(entry.time - self.last))?;
        }
        if let Some(token) = encode_cost(entry.units) {
            used = write_token(buffer, used, token)?;
        }
        if self.count == 0 {
            self.first = entry.time;
        }
        (self.last, self.units, self.used) = (entry.time, units, used as u16);
        self.count += 1;
        Some(())
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<LogEntry> {
        let mut retained = self.view().entries();
        let entry = retained.next_back()?;
        (self.last, self.count, self.used) =
            (retained.last, retained.count, retained.bytes.len() as u16);
        self.units -= entry.units;
        Some(entry)
    }
}

/// An iterator over the entries of a segment.
pub struct Entries<'a> {
    bytes: &'a [u8],
    first: UnixMillis,
    last: UnixMillis,
    count: u16,
}

impl<'a> Entries<'a> {
    /// Reads an entry's units and the gap beyond it, from the end that `read_token` reads.
    #[inline(always)]
    fn read_entry(
        &mut self,
        read_token: impl Fn(&mut &'a [u8]) -> Option<u64>,
    ) -> Option<(u64, DurationMillis)> {
        self.count = self.count.checked_sub(1)?;
        let (units, gap) = match read_token(&mut self.bytes) {
            Some(cost) if cost & COST_TAG != 0 => (cost >> 1, read_token(&mut self.bytes)),
            gap => (1, gap),
        };
        Some((units, decode_gap(gap.unwrap_or(0))))
    }
}

impl Iterator for Entries<'_> {
    type Item = LogEntry;

    #[inline]
    fn next(&mut self) -> Option<LogEntry> {
        let (time, (units, gap)) = (self.first, self.read_entry(read_first_token)?);
        self.first += gap;
        Some(LogEntry { time, units })
    }
}

impl DoubleEndedIterator for Entries<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<LogEntry> {
        let (time, (units, gap)) = (self.last, self.read_entry(read_last_token)?);
        self.last -= gap;
        Some(LogEntry { time, units })
    }
}

#[inline(always)]
fn encode_cost(units: u64) -> Option<u64> {
    (units != 1).then_some(units << 1 | COST_TAG)
}

#[inline(always)]
fn encode_gap(gap: DurationMillis) -> u64 {
    (gap.0 as u64) << 1
}

#[inline(always)]
fn decode_gap(token: u64) -> DurationMillis {
    DurationMillis((token >> 1) as i64)
}

/// Writes `token` at `offset` and returns the offset after it, if it fits.
#[inline(always)]
fn write_token(buffer: &mut [u8], offset: usize, token: u64) -> Option<usize> {
    if token < VARINT_CONTINUATION_BIT.into() {
        *buffer.get_mut(offset)? = token as u8;
        return Some(offset + 1);
    }
    if token < 1 << 14 {
        let bytes = [token as u8 | VARINT_CONTINUATION_BIT, (token >> 7) as u8];
        *buffer.get_mut(offset..)?.first_chunk_mut()? = bytes;
        return Some(offset + 2);
    }
    let end = offset + token.required_space();
    token.encode_var(buffer.get_mut(offset..end)?);
    Some(end)
}

#[inline(always)]
fn read_first_token(bytes: &mut &[u8]) -> Option<u64> {
    let (token, length) = match **bytes {
        [] => return None,
        [byte, ..] if byte < VARINT_CONTINUATION_BIT => (byte.into(), 1),
        [low, high, ..] if high < VARINT_CONTINUATION_BIT => {
            (u64::from(low - VARINT_CONTINUATION_BIT) | u64::from(high) << 7, 2)
        }
        _ => u64::decode_var(bytes)?,
    };
    *bytes = &bytes[length..];
    Some(token)
}

#[inline(always)]
fn read_last_token(bytes: &mut &[u8]) -> Option<u64> {
    let mut start = bytes.len().checked_sub(1)?;
    while start > 0 && bytes[start - 1] >= VARINT_CONTINUATION_BIT {
        start -= 1;
    }
    let mut token;
    (*bytes, token) = bytes.split_at(start);
    read_first_token(&mut token)
}
