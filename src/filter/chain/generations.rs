//! Maps the layers of a windowed scalable Bloom filter to generations.

use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::window::{GENERATION_COUNT, MAX_TIME, Window, WindowSpec};

/// A lookup visits every layer, so this bounds its time.
pub const MAX_LAYERS: usize = 4096;

/// Counts and capacities stay below this, so that their sums over all layers cannot overflow.
pub const MAX_LAYER_ITEMS: u64 = 1 << 50;

/// The first layers of each generation are its *reserved* layers: their capacities sum to the
/// capacity that the filter was created with.
pub const RESERVED_LAYERS: usize = 2;

#[derive(Clone, Copy)]
struct Generation {
    /// The newest generation's start time minus this generation's.
    start_offset: DurationMillis,
    layer_count: usize,
    /// The number of its items that were added again, and so are also in a later generation.
    renewed_count: u64,
}

const NEW_GENERATION: Generation =
    Generation { start_offset: DurationMillis::ZERO, layer_count: 1, renewed_count: 0 };

#[derive(Clone)]
pub struct Generations {
    pub window: Window,
    /// Distinct items expected in one window.
    pub capacity: u64,
    /// Oldest first. The first `len` are in use, and `len` is never 0.
    entries: [Generation; GENERATION_COUNT],
    len: usize,
    /// The number of `BF.SCANDUMP` chunks in all dropped layers. Keeps scan iterators valid across
    /// rotations.
    pub dropped_chunks: u64,
}

impl Generations {
    pub fn new(window: Window, capacity: u64) -> Self {
        Self {
            window,
            capacity,
            entries: [NEW_GENERATION; GENERATION_COUNT],
            len: 1,
            dropped_chunks: 0,
        }
    }

    /// The capacity of a generation's layer at `index`, or `None` if that is not a reserved layer.
    ///
    /// The first layer is sized for steady traffic, and the second for the rest of a burst. Later
    /// layers grow by the expansion factor.
    pub fn get_layer_capacity(&self, index: usize) -> Option<u64> {
        // A generation accepts items for a quarter of the window, so steady traffic adds a quarter
        // of `capacity` to it. With 12.5% headroom, that is 9/32.
        let steady_capacity = (u128::from(self.capacity) * 9).div_ceil(32) as u64;
        let reserved: [u64; RESERVED_LAYERS] =
            [steady_capacity, (self.capacity - steady_capacity).max(1)];
        reserved.get(index).copied()
    }

    fn as_slice(&self) -> &[Generation] {
        &self.entries[..self.len]
    }

    fn get_expiry(&self, generation: &Generation) -> UnixMillis {
        self.window.start_time - generation.start_offset + self.window.generation_lifetime()
    }

    pub fn get_first_expiry(&self) -> UnixMillis {
        self.get_expiry(&self.entries[0])
    }

    #[inline]
    fn count_expired_generations(&self, time: UnixMillis) -> usize {
        self.as_slice().iter().take_while(|generation| self.get_expiry(generation) <= time).count()
    }

    #[inline]
    pub fn count_expired_layers(&self, time: UnixMillis) -> usize {
        self.entries[..self.count_expired_generations(time)]
            .iter()
            .map(|generation| generation.layer_count)
            .sum()
    }

    pub fn newest_layer_count(&self) -> usize {
        self.entries[self.len - 1].layer_count
    }

    /// For each layer, oldest first, its index in its generation.
    pub fn layer_indexes(&self) -> impl Iterator<Item = usize> {
        self.as_slice().iter().flat_map(|generation| 0..generation.layer_count)
    }

    /// The number of items that the live generations count more than once.
    pub fn count_renewed(&self, time: UnixMillis) -> u64 {
        self.as_slice()[self.count_expired_generations(time)..]
            .iter()
            .map(|generation| generation.renewed_count)
            .sum()
    }

    pub fn record_added_layer(&mut self) {
        self.entries[self.len - 1].layer_count += 1;
    }

    pub fn record_renewal(&mut self, mut layer_index: usize) {
        for generation in &mut self.entries[..self.len] {
            if layer_index < generation.layer_count {
                generation.renewed_count = (generation.renewed_count + 1).min(MAX_LAYER_ITEMS);
                return;
            }
            layer_index -= generation.layer_count;
        }
    }

    /// Drops the generations that have expired by `time`, and starts one at `new_start_time`, which
    /// is required if all have expired.
    pub fn rotate(&mut self, time: UnixMillis, new_start_time: Option<UnixMillis>) {
        let expired_count = self.count_expired_generations(time);
        self.entries.copy_within(expired_count.., 0);
        self.len -= expired_count;
        if let Some(start_time) = new_start_time {
            let elapsed = start_time - std::mem::replace(&mut self.window.start_time, start_time);
            self.entries[..self.len]
                .iter_mut()
                .for_each(|old| old.start_offset = old.start_offset + elapsed);
            self.entries[self.len] = NEW_GENERATION;
            self.len += 1;
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.write_fixed(self.window.spec.length.0)
            .write_fixed(self.capacity)
            .write_fixed(self.dropped_chunks);
        out.write_fixed(self.len as u8);
        for generation in self.as_slice() {
            out.write_fixed((self.window.start_time - generation.start_offset).0);
            out.write_fixed(generation.layer_count as u16).write_fixed(generation.renewed_count);
        }
    }

    pub fn decode(input: &mut ByteReader, total_layer_count: usize) -> Result<Self, DecodeError> {
        let spec = WindowSpec {
            length: DurationMillis(input.read_fixed()?),
            idle_ttl: DurationMillis::ZERO,
            renews: true,
        };
        let mut decoded = Self::new(Window::new(spec, UnixMillis(0)), input.read_fixed()?);
        decoded.dropped_chunks = input.read_fixed()?;
        decoded.len = input.read_fixed::<u8>()?.into();
        ensure(spec.is_valid() && (1..=MAX_LAYER_ITEMS).contains(&decoded.capacity))?;
        ensure((1..=GENERATION_COUNT).contains(&decoded.len))?;
        let (mut min_start_time, mut start_times) =
            (UnixMillis(-MAX_TIME.0), [UnixMillis(0); GENERATION_COUNT]);
        for (index, start_time) in start_times.iter_mut().enumerate().take(decoded.len) {
            *start_time = UnixMillis(input.read_fixed()?);
            let (layer_count, renewed_count) =
                (input.read_fixed::<u16>()?.into(), input.read_fixed()?);
            ensure(
                (min_start_time..=MAX_TIME).contains(start_time)
                    && layer_count > 0
                    && renewed_count <= MAX_LAYER_ITEMS,
            )?;
            decoded.entries[index] = Generation { layer_count, renewed_count, ..NEW_GENERATION };
            decoded.window.start_time = *start_time;
            min_start_time = *start_time + decoded.window.generation_duration();
        }
        for (generation, start_time) in decoded.entries.iter_mut().zip(start_times) {
            generation.start_offset = decoded.window.start_time - start_time;
        }
        ensure(decoded.layer_indexes().count() == total_layer_count)?;
        Ok(decoded)
    }
}
