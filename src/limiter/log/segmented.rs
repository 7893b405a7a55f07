//! A long log: segments with prefix sums, so that each query is a binary search and a short scan.

use std::collections::VecDeque;
use std::ops::Range;

use super::segment::{LogEntry, Segment};
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes, round_to_size_class};
use crate::base::time::{DurationMillis, UnixMillis};

/// With its 64-byte node, a full segment of two-byte entries takes three bytes per entry.
const SEGMENT_BYTES: usize = 128;

/// From this number of entries on, each write merges some old entries.
pub const MAX_ENTRIES: usize = 1 << 22;

/// The number of entries that one write examines for merging. Replicas repeat the merge, so this is
/// part of the replicated format.
const MERGE_BATCH_ENTRIES: usize = 1024;

/// Adjacent nodes form groups of this size, whose prefix sums share one offset. It is about the square
/// root of the maximum number of nodes.
const GROUP_NODES: usize = 128;

/// Returns the allocator's size class for `bytes`, rounded up to a multiple of 32.
pub fn get_buffer_size(bytes: usize) -> usize {
    round_to_size_class(bytes.max(1).next_multiple_of(32) as u64) as usize
}

/// A sum of units. A plain `u128` needs more alignment than the server's allocator guarantees.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
struct PrefixSum(u128);

#[derive(Clone, Debug)]
struct SegmentNode {
    /// This plus the offset of the node's group is the sum of all earlier segments, from an arbitrary base.
    prefix_sum: PrefixSum,
    /// Never empty.
    segment: Segment<Box<[u8]>>,
}

#[derive(Clone, Debug, Default)]
pub struct SegmentedLog {
    nodes: VecDeque<SegmentNode>,
    /// For the leading groups, an offset to add to the `prefix_sum` of their nodes. With it, a refund in
    /// the middle of a long log updates O(sqrt N) sums instead of half of them.
    group_offsets: Vec<PrefixSum>,
    /// The number of nodes that have been removed from the front of the first group.
    removed_from_first_group: usize,
    count: usize,
    /// The time at which the last merge stopped. It is only a hint, and is not stored.
    merge_cursor: Option<UnixMillis>,
}

impl FromIterator<LogEntry> for SegmentedLog {
    fn from_iter<Entries: IntoIterator<Item = LogEntry>>(entries: Entries) -> SegmentedLog {
        let mut log = SegmentedLog::default();
        entries.into_iter().for_each(|entry| log.add(entry));
        log
    }
}

impl HeapUsage for SegmentedLog {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<SegmentNode>(self.nodes.capacity())
            + get_array_bytes::<PrefixSum>(self.group_offsets.capacity())
            + (self.nodes.len() * SEGMENT_BYTES) as u64
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        // Both conversions keep the allocation.
        let mut nodes = Vec::from(std::mem::take(&mut self.nodes));
        defrag_context.defrag_vec(&mut nodes);
        nodes.iter_mut().for_each(|node| defrag_context.defrag_slice(&mut node.segment.buffer));
        self.nodes = nodes.into();
        defrag_context.defrag_vec(&mut self.group_offsets);
    }
}

impl SegmentedLog {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn last(&self) -> Option<UnixMillis> {
        self.nodes.back()?.segment.last()
    }

    pub fn units(&self) -> u128 {
        if self.nodes.is_empty() { 0 } else { self.sum_all() - self.sum_before(0) }
    }

    pub fn entries(&self) -> impl Iterator<Item = LogEntry> {
        self.nodes.iter().flat_map(|node| node.segment.view().entries())
    }

    /// Returns the sum of the entries later than `cutoff`.
    pub fn sum_after(&self, cutoff: UnixMillis) -> u128 {
        let index = self.find_first_after(cutoff);
        self.nodes.get(index).map_or(0, |node| {
            self.sum_all() - self.sum_through(index)
                + u128::from(node.segment.view().sum_after(cutoff))
        })
    }

    pub fn get_units_at(&self, time: UnixMillis) -> u64 {
        let index = self.find_first_after(time - DurationMillis::MILLISECOND);
        self.nodes.get(index).map_or(0, |node| node.segment.view().get_units_at(time))
    }

    /// Returns the time of the newest entry that must expire for at most `max_units` to remain.
    pub fn find_limiting_time(&self, max_units: u64) -> Option<UnixMillis> {
        let target = self.sum_all().checked_sub(max_units.into())?;
        let index = self.partition_point(|index| self.sum_through(index) < target);
        let node = self.nodes.get(index)?;
        node.segment.view().find_limiting_time((self.sum_through(index) - target) as u64)
    }

    pub fn add(&mut self, mut entry: LogEntry) {
        if let Some(SegmentNode { segment, .. }) = self.nodes.back_mut() {
            self.count -= segment.count();
            let overflow = segment.add(entry);
            self.count += segment.count();
            match overflow {
                Some(overflow) => entry = overflow,
                None => return,
            }
        }
        let mut segment = Segment::empty(vec![0; SEGMENT_BYTES].into_boxed_slice());
        assert!(segment.add(entry).is_none(), "an empty segment takes any entry");
        if self.nodes.len() == self.nodes.capacity() {
            // Doubling the capacity would leave up to a quarter of the log's memory unused.
            let spare = self.get_target_capacity() - self.nodes.len();
            self.nodes.reserve_exact(spare);
        }
        let prefix_sum = PrefixSum(self.sum_all());
        self.nodes.push_back(SegmentNode { prefix_sum, segment });
        self.count += 1;
    }

    /// Returns the number of whole segments whose entries are all at or before `time`.
    pub fn count_segments_through(&self, time: UnixMillis) -> usize {
        self.find_first_after(time)
    }

    /// Appends the first `segment_count` segments of `source` without decoding them. Their entries
    /// must be later than all entries of this log.
    pub fn move_segments_from(&mut self, source: &mut SegmentedLog, segment_count: usize) {
        self.nodes.reserve_exact(segment_count);
        for node in source.nodes.range_mut(..segment_count) {
            let segment = std::mem::replace(&mut node.segment, Segment::empty(Box::default()));
            source.count -= segment.count();
            self.count += segment.count();
            self.nodes.push_back(SegmentNode { prefix_sum: PrefixSum(self.sum_all()), segment });
        }
        source.remove(0..segment_count);
    }

    /// Removes the entries at or before `cutoff`.
    pub fn drop_through(&mut self, cutoff: UnixMillis) {
        let expired = self.find_first_after(cutoff);
        if expired > 0 {
            self.remove(0..expired);
        }
        if !self.nodes.is_empty() {
            self.subtract_units(0, |segment| segment.drop_through(cutoff));
        }
    }

    pub fn refund(&mut self, refund: LogEntry) {
        let index = self.find_first_after(refund.time - DurationMillis::MILLISECOND);
        if index < self.nodes.len() {
            self.subtract_units(index, |segment| segment.refund(refund));
        }
    }

    pub fn shift(&mut self, offset: DurationMillis) {
        self.nodes.iter_mut().for_each(|node| node.segment.shift(offset));
        self.merge_cursor = None;
    }

    /// Returns the time from which to merge, if the log has reached [`MAX_ENTRIES`].
    pub fn get_merge_start(&self) -> Option<UnixMillis> {
        (self.count >= MAX_ENTRIES).then(|| self.merge_cursor.unwrap_or(UnixMillis(i64::MIN)))
    }

    /// Merges each of the next [`MERGE_BATCH_ENTRIES`] entries from `start` into the last entry of its
    /// time bucket.
    ///
    /// `retention` spans at most `MAX_ENTRIES / 2` buckets, so a full pass always frees enough entries, and
    /// no unit counts for more than one bucket (2^-20 of `retention`) too long. Merging the oldest entry
    /// into the next would be simpler, but under steady traffic that entry would never expire.
    pub fn merge(&mut self, start: UnixMillis, retention: DurationMillis) {
        let bucket_millis = (retention.0 as u64).div_ceil(MAX_ENTRIES as u64 / 2);
        let bucket_bits = bucket_millis.next_power_of_two().ilog2();
        let first = self.find_first_after(start - DurationMillis::MILLISECOND);
        let (mut end, mut visited, mut stop) = (first, 0, None);
        let mut merged: Vec<LogEntry> = Vec::new();
        while visited < MERGE_BATCH_ENTRIES && end < self.nodes.len() {
            for entry in self.nodes[end].segment.view().entries() {
                let is_in_batch = entry.time >= start && visited < MERGE_BATCH_ENTRIES;
                let is_mergeable = |earlier: &mut LogEntry| {
                    is_in_batch
                        && visited > 0
                        && earlier.time.0 >> bucket_bits == entry.time.0 >> bucket_bits
                };
                let merged_units = merged.pop_if(is_mergeable).map_or(0, |earlier| earlier.units);
                merged.push(entry.with_added_units(merged_units));
                visited += usize::from(is_in_batch);
                if is_in_batch && visited == MERGE_BATCH_ENTRIES {
                    stop = Some(entry.time);
                }
            }
            end += 1;
        }
        self.merge_cursor = stop;
        if merged.len() < self.count_entries_in(first..end) {
            self.replace(first..end, merged.into_iter().collect());
        }
    }

    #[inline]
    fn get_group_index(&self, index: usize) -> usize {
        (self.removed_from_first_group + index) / GROUP_NODES
    }

    #[inline]
    fn sum_before(&self, index: usize) -> u128 {
        self.nodes[index].prefix_sum.0
            + self.group_offsets.get(self.get_group_index(index)).map_or(0, |offset| offset.0)
    }

    #[inline]
    fn sum_through(&self, index: usize) -> u128 {
        self.sum_before(index) + u128::from(self.nodes[index].segment.units())
    }

    /// The group of the last node never has an offset.
    fn sum_all(&self) -> u128 {
        self.nodes.back().map_or(0, |node| node.prefix_sum.0 + u128::from(node.segment.units()))
    }

    fn count_entries_in(&self, nodes: Range<usize>) -> usize {
        self.nodes.range(nodes).map(|node| node.segment.count()).sum()
    }

    /// Returns the first index for which `is_before_target` is false. It checks both ends first.
    #[inline]
    fn partition_point(&self, is_before_target: impl Fn(usize) -> bool) -> usize {
        if self.nodes.is_empty() || !is_before_target(0) {
            return 0;
        }
        let last = self.nodes.len() - 1;
        let (mut low, mut high) = (0, last.saturating_sub(1));
        if is_before_target(high) {
            return last + usize::from(is_before_target(last));
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if is_before_target(middle) { &mut low } else { &mut high }) = middle;
        }
        high
    }

    /// Returns the index of the first node that has an entry later than `time`.
    fn find_first_after(&self, time: UnixMillis) -> usize {
        self.partition_point(|index| self.nodes[index].segment.last() <= Some(time))
    }

    fn get_target_capacity(&self) -> usize {
        get_buffer_size((self.nodes.len() + 1) * size_of::<SegmentNode>())
            / size_of::<SegmentNode>()
    }

    /// Applies `edit`, which only subtracts units, to the segment at `index`.
    fn subtract_units(&mut self, index: usize, edit: impl FnOnce(&mut Segment<Box<[u8]>>)) {
        let segment = &mut self.nodes[index].segment;
        let (units, count) = (segment.units(), segment.count());
        edit(segment);
        let (removed_units, remaining) = (units - segment.units(), segment.count());
        self.count -= count - remaining;
        self.adjust_prefix_sums(index + 1, removed_units.into());
        if remaining == 0 {
            self.remove(index..index + 1);
        }
    }

    /// Corrects the prefix sums after `units` were removed just before `index`. It either decreases the
    /// later sums, if there are few, or increases all earlier ones.
    fn adjust_prefix_sums(&mut self, index: usize, units: u128) {
        if units == 0 {
            return;
        }
        if self.nodes.len() - index <= index.min(GROUP_NODES) {
            return self.nodes.range_mut(index..).for_each(|node| node.prefix_sum.0 -= units);
        }
        let group = self.get_group_index(index);
        let group_start = (group * GROUP_NODES).saturating_sub(self.removed_from_first_group);
        self.nodes.range_mut(group_start..index).for_each(|node| node.prefix_sum.0 += units);
        self.group_offsets.resize(self.group_offsets.len().max(group), PrefixSum(0));
        self.group_offsets[..group].iter_mut().for_each(|offset| offset.0 += units);
    }

    /// Adds the group offsets to the nodes. It must precede any change of the nodes' groups.
    fn apply_group_offsets(&mut self) {
        if !self.group_offsets.is_empty() {
            (0..self.nodes.len())
                .for_each(|index| self.nodes[index].prefix_sum = PrefixSum(self.sum_before(index)));
            self.group_offsets = Vec::new();
        }
    }

    fn remove(&mut self, nodes: Range<usize>) {
        self.count -= self.count_entries_in(nodes.clone());
        if nodes.start == 0 {
            self.group_offsets
                .drain(..self.get_group_index(nodes.end).min(self.group_offsets.len()));
            self.removed_from_first_group =
                (self.removed_from_first_group + nodes.end) % GROUP_NODES;
        } else {
            self.apply_group_offsets();
        }
        self.nodes.drain(nodes);
        if self.nodes.capacity() > 2 * self.get_target_capacity() {
            self.nodes.shrink_to(self.get_target_capacity());
        }
    }

    /// Replaces the range `nodes` with `replacement`, which has no more units than that range.
    fn replace(&mut self, nodes: Range<usize>, replacement: SegmentedLog) {
        self.apply_group_offsets();
        let origin = self.sum_before(nodes.start);
        let removed_units = self.sum_through(nodes.end - 1) - origin - replacement.units();
        let mut index = nodes.start;
        self.count += replacement.count;
        for mut node in replacement.nodes {
            node.prefix_sum.0 += origin;
            if index < nodes.end {
                self.count -= self.nodes[index].segment.count();
                self.nodes[index] = node;
            } else {
                self.nodes.insert(index, node);
            }
            index += 1;
        }
        self.remove(index..nodes.end.max(index));
        self.adjust_prefix_sums(index, removed_units);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_sums_match_a_plain_list_through_refunds_anywhere_in_a_long_log() {
        let mut rng = fastrand::Rng::with_seed(1);
        // A segment holds only a dozen entries with costs this large.
        let entry = |time| LogEntry { time: UnixMillis(3 * time), units: 1 << 50 };
        let mut model: VecDeque<LogEntry> = (0..8000).map(entry).collect();
        let (mut log, mut max_offset_count) = (SegmentedLog::from_iter(model.iter().copied()), 0);
        for time in 8000..11_000 {
            log.add(entry(time));
            model.push_back(entry(time));
            let index = rng.usize(..model.len() - 40);
            // Refunding many adjacent entries empties a segment in the middle.
            let (entries, units) =
                if rng.u8(..50) == 0 { (30, u64::MAX) } else { (1, rng.u64(..1 << 50)) };
            for stored in model.range_mut(index..index + entries) {
                log.refund(LogEntry { time: stored.time, units });
                stored.units = stored.units.saturating_sub(units);
            }
            let cutoff = UnixMillis(4 * (time - 8000));
            log.drop_through(cutoff);
            model.retain(|stored| stored.units > 0 && stored.time > cutoff);

            let index = rng.usize(..model.len());
            let later: u128 = model.range(index + 1..).map(|stored| u128::from(stored.units)).sum();
            let LogEntry { time, units } = model[index];
            assert_eq!(
                (log.sum_after(time), log.get_units_at(time), log.find_limiting_time(later as u64)),
                (later, units, Some(time))
            );
            assert_eq!(log.units(), model.iter().map(|stored| u128::from(stored.units)).sum());
            max_offset_count = max_offset_count.max(log.group_offsets.len());
        }
        assert!(max_offset_count >= 3 && log.entries().eq(model));
    }
}
