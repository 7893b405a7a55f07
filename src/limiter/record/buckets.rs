//! The fields that describe token buckets, in changes and in chunks.

use std::num::NonZeroU64;

use super::fields::*;
use super::ids::{MAX_CALL_AGE, RELATIVE_CLOCK};
use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::time::UnixMillis;
use crate::limiter::bucket::{Bucket, CallBuckets, MAX_CALL_BUCKETS, RefillRate, Ticks};
use crate::limiter::ids::{BucketHistory, MAX_LEVEL_MINIMA};
use crate::limiter::rule::MAX_UNITS;

#[inline]
fn write_rate(output: &mut impl ByteWriter, rate: RefillRate) {
    output.write_varint(rate.period).write_varint(rate.count.get());
}

fn read_rate(input: &mut ByteReader) -> DecodeResult<RefillRate> {
    let period = input.read_period()?;
    let count = NonZeroU64::new(input.read_varint(MAX_UNITS)?).ok_or(DecodeError)?;
    Ok(RefillRate::from_millis(count, period))
}

fn write_ticks(output: &mut Vec<u8>, ticks: Ticks) {
    output.write_varint((ticks >> u64::BITS) as u64).write_varint(ticks as u64);
}

fn read_ticks(input: &mut ByteReader) -> DecodeResult<Ticks> {
    Ok(Ticks::from(input.read_varint(u64::MAX)?) << u64::BITS
        | Ticks::from(input.read_varint(u64::MAX)?))
}

#[inline]
pub fn write_call_buckets(output: &mut impl ByteWriter, buckets: &CallBuckets) {
    output.write_varint(buckets.iter().flatten().count() as u64);
    buckets.iter().flatten().for_each(|&rate| write_rate(output, rate));
}

pub fn read_call_buckets(input: &mut ByteReader) -> DecodeResult<CallBuckets> {
    let mut buckets = CallBuckets::default();
    for slot in &mut buckets[..input.read_varint(MAX_CALL_BUCKETS as u64)? as usize] {
        *slot = Some(read_rate(input)?);
    }
    Ok(buckets)
}

pub fn write_bucket(output: &mut Vec<u8>, bucket: Bucket) {
    write_rate(output, bucket.rate);
    write_ticks(output, bucket.level);
}

pub fn read_bucket(input: &mut ByteReader) -> DecodeResult<Bucket> {
    let (rate, level) = (read_rate(input)?, read_ticks(input)?);
    ensure((1..=rate.get_max_level()).contains(&level)).map(|()| Bucket { rate, level })
}

pub fn write_bucket_history(output: &mut Vec<u8>, history: &BucketHistory, clock: UnixMillis) {
    write_rate(output, history.rate);
    output.write_signed_duration(history.expiry - clock, MAX_CALL_AGE);
    output.write_varint(history.minima().len() as u64);
    for minimum in history.minima() {
        output.write_signed_duration(minimum.time - clock, MAX_CALL_AGE);
        write_ticks(output, minimum.level);
    }
}

pub fn read_bucket_history(input: &mut ByteReader) -> DecodeResult<BucketHistory> {
    let rate = read_rate(input)?;
    let mut history =
        BucketHistory::new(rate, RELATIVE_CLOCK + input.read_signed_duration(MAX_CALL_AGE)?);
    for _ in 0..input.read_varint(MAX_LEVEL_MINIMA as u64)? {
        history.record_level(
            RELATIVE_CLOCK + input.read_signed_duration(MAX_CALL_AGE)?,
            read_ticks(input)?,
        );
    }
    Ok(history)
}
