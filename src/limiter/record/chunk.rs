//! A whole limiter as a sequence of chunks: a snapshot, and then lists of everything else.

use super::buckets::*;
use super::decode::RecordError;
use super::fields::*;
use super::ids::*;
use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::apply::CapacityError;
use crate::limiter::bucket::{Bucket, MAX_KEY_BUCKETS};
use crate::limiter::calendar::CalendarUnit;
use crate::limiter::counter::Counter;
use crate::limiter::ids::{
    BucketHistory, CallRecord, IdFingerprint, IdTable, MAX_OPEN_CALLS, RefundTotal,
};
use crate::limiter::log::{LogEdit, LogEntry, MAX_ENTRY_UNITS};
use crate::limiter::retention::Retention;
use crate::limiter::state::Limiter;

/// An entry takes at most 15 bytes and an id 170, so a chunk stays under 1 MiB.
const MAX_CHUNK_ENTRIES: usize = 1 << 16;
const MAX_CHUNK_IDS: usize = 1 << 12;

/// Passes the chunks of `limiter` to `emit`. Equal states give equal chunks in any encoding.
pub fn save_chunks(limiter: &Limiter, emit: impl FnMut(&[u8])) {
    let clock = limiter.clock();
    let retention = limiter.get_retention(clock);
    let mut writer = ChunkWriter { chunk: Vec::with_capacity(64), item_count: 0, emit };
    writer.chunk.write_fixed(tag::SNAPSHOT).write_varint(clock.0 as u64);
    for duration in [retention.period, retention.expires_after, retention.next_period] {
        writer.chunk.write_duration(duration);
    }
    writer.chunk.write_duration(limiter.get_lockout(clock));
    writer.write_entries(tag::ENTRIES, limiter.log().entries(), clock);
    let bookings = limiter.encoding.bookings().into_iter().flat_map(|bookings| bookings.entries());
    writer.write_entries(tag::BOOKINGS, bookings, clock + MAX_DURATION);

    for counter in limiter.encoding.counters() {
        let output = writer.begin_item(tag::COUNTERS, CalendarUnit::ALL.len());
        output.write_varint(counter.unit as u64).write_varint(counter.used());
        output.write_duration(clock - counter.first_charge()).write_duration(counter.end() - clock);
    }
    writer.flush();

    for bucket in limiter.encoding.buckets() {
        write_bucket(writer.begin_item(tag::BUCKETS, MAX_KEY_BUCKETS), bucket);
    }
    writer.flush();

    let Some(ids) = limiter.ids() else { return };
    ids.for_each(|id, record| {
        write_call_record(writer.begin_item(tag::IDS, MAX_CHUNK_IDS), id, record, clock)
    });
    writer.flush();
    ids.for_each_refund_total(|total| {
        write_refund_total(writer.begin_item(tag::REFUND_TOTALS, MAX_CHUNK_IDS), total, clock)
    });
    writer.flush();
    for history in ids.iter_bucket_histories() {
        write_bucket_history(
            writer.begin_item(tag::BUCKET_HISTORIES, MAX_KEY_BUCKETS),
            &history,
            clock,
        );
    }
    writer.flush();
}

struct ChunkWriter<Emit> {
    chunk: Vec<u8>,
    item_count: usize,
    emit: Emit,
}

impl<Emit: FnMut(&[u8])> ChunkWriter<Emit> {
    fn flush(&mut self) {
        if !self.chunk.is_empty() {
            (self.emit)(&self.chunk);
        }
        self.chunk.clear();
        self.item_count = 0;
    }

    /// Returns the chunk for the next item, which is a new one with `tag` after `max_items`.
    fn begin_item(&mut self, tag: u8, max_items: usize) -> &mut Vec<u8> {
        if self.item_count == max_items {
            self.flush();
        }
        self.item_count += 1;
        if self.chunk.is_empty() { self.chunk.write_fixed(tag) } else { &mut self.chunk }
    }

    /// The first entry of each chunk has its age at `origin`, and the others their gaps.
    fn write_entries(
        &mut self,
        tag: u8,
        entries: impl Iterator<Item = LogEntry>,
        origin: UnixMillis,
    ) {
        let mut previous_time = origin;
        for entry in entries {
            self.begin_item(tag, MAX_CHUNK_ENTRIES);
            let base = if self.item_count == 1 { origin } else { previous_time };
            self.chunk.write_varint((entry.time - base).0.unsigned_abs()).write_varint(entry.units);
            previous_time = entry.time;
        }
        self.flush();
    }
}

pub fn decode_snapshot(input: &mut ByteReader) -> DecodeResult<Limiter> {
    let clock = input.read_timestamp()?;
    let retention = Retention {
        period: input.read_duration(MAX_DURATION)?,
        expires_after: input.read_duration(MAX_DURATION * 2)?,
        next_period: input.read_duration(MAX_DURATION)?,
    };
    ensure(retention.is_valid())?;
    let mut limiter = Limiter::new(clock, retention, input.read_duration(MAX_DURATION)?);
    if !input.is_empty() {
        Continuation::Entries(read_entries(input)?).add_to(&mut limiter);
    }
    Ok(limiter)
}

/// A chunk that follows a snapshot. Its timestamps are relative to [`RELATIVE_CLOCK`].
#[derive(Debug)]
pub enum Continuation {
    /// Log entries or bookings. There is at least one.
    Entries(Vec<LogEntry>),
    Counters(Vec<Counter>),
    Ids(Vec<(IdFingerprint, CallRecord)>),
    RefundTotals(Vec<RefundTotal>),
    Buckets(Vec<Bucket>),
    BucketHistories(Vec<BucketHistory>),
}

impl Continuation {
    /// Returns `None` if `tag` is not the tag of such a chunk.
    pub fn decode(tag: u8, input: &mut ByteReader) -> Option<DecodeResult<Self>> {
        let to_booking = |entry: LogEntry| LogEntry { time: entry.time + MAX_DURATION, ..entry };
        Some(match tag {
            tag::ENTRIES => read_entries(input).map(Self::Entries),
            tag::BOOKINGS => read_entries(input)
                .map(|entries| Self::Entries(entries.into_iter().map(to_booking).collect())),
            tag::COUNTERS => {
                input.read_list(CalendarUnit::ALL.len(), read_counter).map(Self::Counters)
            }
            tag::IDS => input.read_list(MAX_CHUNK_IDS, read_call_record).map(Self::Ids),
            tag::IDS_V2 => input.read_list(MAX_CHUNK_IDS, read_call_record_v2).map(Self::Ids),
            tag::REFUND_TOTALS => {
                input.read_list(MAX_CHUNK_IDS, read_refund_total).map(Self::RefundTotals)
            }
            tag::BUCKETS => input.read_list(MAX_KEY_BUCKETS, read_bucket).map(Self::Buckets),
            tag::BUCKET_HISTORIES => {
                input.read_list(MAX_KEY_BUCKETS, read_bucket_history).map(Self::BucketHistories)
            }
            _ => return None,
        })
    }

    /// Checks that this chunk can be added to `limiter`.
    pub fn check(&self, limiter: &Limiter) -> Result<(), RecordError> {
        match self {
            Self::Entries(entries) => {
                let first_time = limiter.clock() + (entries[0].time - RELATIVE_CLOCK);
                let is_booking = first_time > limiter.clock();
                let last_time = if is_booking {
                    limiter.get_last_booking()
                } else {
                    limiter.get_last_entry_time()
                };
                match last_time.filter(|&last_time| last_time >= first_time) {
                    Some(last_time) => {
                        Err(RecordError::EntriesOutOfOrder { first_time, last_time })
                    }
                    None => Ok(()),
                }
            }
            Self::Counters(_) => Ok(()),
            // Expired and unknown ids are stored too, and are far fewer than the maximum of open ones.
            Self::Ids(records) => (limiter.ids().map_or(0, IdTable::record_count) + records.len()
                <= 2 * MAX_OPEN_CALLS)
                .ok_or(RecordError::Capacity(CapacityError::TooManyOpenCalls)),
            // Settlements can start buckets beyond the limit on calls.
            Self::Buckets(buckets) => (limiter.encoding.buckets().count() + buckets.len()
                <= 4 * MAX_KEY_BUCKETS)
                .ok_or(RecordError::Capacity(CapacityError::TooManyBuckets)),
            Self::RefundTotals(_) | Self::BucketHistories(_) => {
                limiter.ids().is_some().ok_or(RecordError::MissingIds)
            }
        }
    }

    pub fn add_to(self, limiter: &mut Limiter) {
        let (clock, offset) = (limiter.clock(), limiter.clock() - RELATIVE_CLOCK);
        match self {
            Self::Entries(entries) => {
                for entry in
                    entries.into_iter().map(|entry| LogEntry { time: entry.time + offset, ..entry })
                {
                    if entry.time > clock {
                        limiter
                            .encoding
                            .convert_to_full()
                            .bookings
                            .get_or_insert_default()
                            .add(entry);
                    } else {
                        let cutoff = clock - MAX_DURATION;
                        limiter.edit_log(clock, LogEdit { cutoff, refund: None, add: Some(entry) });
                    }
                }
            }
            Self::Counters(counters) => {
                for counter in counters {
                    let (first_charge, end) =
                        (counter.first_charge() + offset, counter.end() + offset);
                    limiter.encoding.set_counter(Counter::new(
                        counter.unit,
                        counter.used(),
                        first_charge,
                        end,
                    ));
                }
                limiter.encoding.convert_to_compact();
            }
            Self::Buckets(buckets) => {
                buckets.into_iter().for_each(|bucket| limiter.encoding.set_bucket(bucket))
            }
            Self::BucketHistories(histories) => limiter
                .encoding
                .ids_mut()
                .into_iter()
                .for_each(|ids| ids.restore_bucket_histories(&histories, offset)),
            Self::Ids(records) => {
                for (id, record) in records {
                    limiter.remove_id(id);
                    limiter.insert_id(id, record.to_shifted(offset));
                }
            }
            Self::RefundTotals(totals) => {
                if let Some(ids) = limiter.encoding.ids_mut() {
                    totals
                        .into_iter()
                        .for_each(|total| ids.restore_refund_total(total.to_shifted(offset)));
                }
            }
        }
    }
}

fn read_entries(input: &mut ByteReader) -> DecodeResult<Vec<LogEntry>> {
    let mut previous_time = None;
    input.read_list(MAX_CHUNK_ENTRIES, |input| {
        let time = match previous_time {
            None => {
                RELATIVE_CLOCK - input.read_duration(MAX_DURATION - DurationMillis::MILLISECOND)?
            }
            Some(previous_time) => {
                previous_time + input.read_duration(RELATIVE_CLOCK - previous_time)?
            }
        };
        let units = input.read_varint(MAX_ENTRY_UNITS)?;
        ensure(units > 0 && previous_time.replace(time) < Some(time))
            .map(|()| LogEntry { time, units })
    })
}

fn read_counter(input: &mut ByteReader) -> DecodeResult<Counter> {
    let &unit = CalendarUnit::ALL.get(usize::from(input.read_fixed::<u8>()?)).ok_or(DecodeError)?;
    let used = input.read_varint(Counter::MAX_USED)?;
    let (age, remaining) =
        (input.read_duration(MAX_DURATION)?, input.read_duration(unit.max_duration())?);
    ensure(remaining.is_positive())?;
    Ok(Counter::new(unit, used, RELATIVE_CLOCK - age, RELATIVE_CLOCK + remaining))
}
