//! One layer: a power of two of buckets, each a few bytes, where 0 is an empty slot.

use crate::base::cpu::prefetch;
use crate::base::hash::murmur64;

const EMPTY: u8 = 0;

/// An item's hash and fingerprint.
#[derive(Clone, Copy, Default)]
pub struct CuckooProbe {
    pub hash: u64,
    pub fingerprint: u8,
}

impl CuckooProbe {
    #[inline]
    pub fn from_item(item: &[u8]) -> Self {
        let hash = murmur64(item, 0);
        Self { hash, fingerprint: (hash % 255 + 1) as u8 }
    }
}

fn get_alternate_bucket(bucket: u64, fingerprint: u8) -> u64 {
    bucket ^ (u64::from(fingerprint) * 0x5bd1_e995)
}

/// What [`CuckooLayer::undo_insert`] needs to know about an insert.
#[derive(Clone, Copy)]
pub struct Placement {
    /// The index of the slot that was empty.
    slot: usize,
    eviction_count: usize,
}

pub struct CuckooLayer {
    pub slots: Box<[u8]>,
    /// The bucket count minus 1.
    mask: u64,
    bucket_size: usize,
}

impl CuckooLayer {
    /// RedisBloom truncates a bucket's offset to 32 bits except while it evicts, so it loses items in
    /// a layer larger than this.
    pub const MAX_ADDRESSABLE_BYTES: u64 = 1 << 32;

    /// `slots` holds a power of two of buckets.
    pub fn new(slots: Box<[u8]>, bucket_size: u16) -> Self {
        let bucket_size = usize::from(bucket_size);
        Self { mask: (slots.len() / bucket_size - 1) as u64, slots, bucket_size }
    }

    pub fn bucket_count(&self) -> u64 {
        self.mask + 1
    }

    #[inline]
    fn get_bucket_offset(&self, bucket: u64) -> usize {
        (bucket & self.mask) as usize * self.bucket_size
    }

    #[inline]
    fn get_bucket_offsets(&self, probe: CuckooProbe) -> [usize; 2] {
        [probe.hash, get_alternate_bucket(probe.hash, probe.fingerprint)]
            .map(|bucket| self.get_bucket_offset(bucket) as u32 as usize)
    }

    #[inline]
    fn get_bucket(&self, start: usize) -> &[u8] {
        &self.slots[start..start + self.bucket_size]
    }

    #[inline]
    pub fn prefetch(&self, probe: CuckooProbe) {
        self.get_bucket_offsets(probe).into_iter().for_each(|start| prefetch(&self.slots, start));
    }

    /// A slot counts twice if the two buckets are the same one.
    #[inline]
    pub fn count(&self, probe: CuckooProbe) -> usize {
        let matches =
            |slots: &[u8]| slots.iter().filter(|&&slot| slot == probe.fingerprint).count();
        let [first, second] =
            self.get_bucket_offsets(probe).map(|start| match *self.get_bucket(start) {
                // The default size needs no loop.
                [one, other] => matches(&[one, other]),
                ref slots => matches(slots),
            });
        first + second
    }

    /// Overwrites the first `old` in the bucket at `start`, and returns its slot index.
    #[inline]
    fn replace_at(&mut self, start: usize, old: u8, new: u8) -> Option<usize> {
        let slot = start + self.get_bucket(start).iter().position(|&slot| slot == old)?;
        self.slots[slot] = new;
        Some(slot)
    }

    /// Stores the fingerprint in the item's first empty slot. Returns `None` if there is none.
    #[inline]
    pub fn try_insert(&mut self, probe: CuckooProbe) -> Option<Placement> {
        self.get_bucket_offsets(probe)
            .into_iter()
            .find_map(|start| self.replace_at(start, EMPTY, probe.fingerprint))
            .map(|slot| Placement { slot, eviction_count: 0 })
    }

    pub fn remove(&mut self, probe: CuckooProbe) -> bool {
        self.get_bucket_offsets(probe)
            .into_iter()
            .any(|start| self.replace_at(start, probe.fingerprint, EMPTY).is_some())
    }

    /// Evicts up to `max_iterations` fingerprints to their alternate buckets. If that frees no
    /// slot, the evictions are undone.
    pub fn insert_with_eviction(
        &mut self,
        probe: CuckooProbe,
        max_iterations: usize,
    ) -> Option<Placement> {
        let (mut bucket, mut victim) = (probe.hash, probe.fingerprint);
        for step in 0..max_iterations {
            victim = self.swap_slot(bucket, step, victim);
            bucket = get_alternate_bucket(bucket, victim);
            if let Some(slot) = self.replace_at(self.get_bucket_offset(bucket), EMPTY, victim) {
                return Some(Placement { slot, eviction_count: step + 1 });
            }
        }
        self.undo_evictions(bucket, victim, max_iterations);
        None
    }

    /// Reverts the layer's latest insert.
    pub fn undo_insert(&mut self, Placement { slot, eviction_count }: Placement) {
        let victim = std::mem::replace(&mut self.slots[slot], EMPTY);
        self.undo_evictions((slot / self.bucket_size) as u64, victim, eviction_count);
    }

    /// Reverts `eviction_count` evictions, the last of which sent `victim` to `bucket`.
    fn undo_evictions(&mut self, mut bucket: u64, mut victim: u8, eviction_count: usize) {
        for step in (0..eviction_count).rev() {
            bucket = get_alternate_bucket(bucket, victim);
            victim = self.swap_slot(bucket, step, victim);
        }
    }

    fn swap_slot(&mut self, bucket: u64, step: usize, fingerprint: u8) -> u8 {
        let slot = self.get_bucket_offset(bucket) + step % self.bucket_size;
        std::mem::replace(&mut self.slots[slot], fingerprint)
    }

    /// Moves each fingerprint that fits into the oldest layer that has a free slot for it. Those are no
    /// larger than this one, so the bucket index has enough bits of the hash. Returns the numbers of
    /// moved and remaining fingerprints.
    pub fn drain_into(&mut self, older: &mut [CuckooLayer]) -> (u64, u64) {
        let (mut moved_count, mut remaining_count) = (0, 0);
        for (hash, bucket) in (0..).zip(self.slots.chunks_mut(self.bucket_size)) {
            for slot in bucket.iter_mut().filter(|slot| **slot != EMPTY) {
                if older.iter_mut().any(|layer| {
                    layer.try_insert(CuckooProbe { hash, fingerprint: *slot }).is_some()
                }) {
                    *slot = EMPTY;
                    moved_count += 1;
                } else {
                    remaining_count += 1;
                }
            }
        }
        (moved_count, remaining_count)
    }
}
