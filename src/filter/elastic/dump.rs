//! The header and chunks of an `elastic` filter. Numbers are varints unless they have a width.
//!
//! ```text
//! header   format u8  seed [16]  error rate f64  hint  flags u8
//!          if windowed:  length ms  idle ms  start Unix ms  start offset u8  generation
//!          the count of each of the five tables, or in a packed header the first table's entries
//! chunk    if windowed: generation    then each table's entries in the chunk's range
//! ```
//!
//! A scan splits the hash space into 2^k equal ranges, one for each chunk. So it does not matter how the
//! pages split or the tables fill while it runs. A filter of up to 128 items is saved as a packed
//! header alone.

use super::chunk::FingerprintRange;
use super::compact::CompactSet;
use super::filter::{Elastic, WindowState};
use super::full::{FullSet, LoadState};
use super::params::{
    Entry, MAX_CAPACITY_HINT, MAX_COMPACT_LEN, MAX_PACKED_ENTRIES, MIN_ELASTIC_RATE, TABLE_COUNT,
    TableCounts, TableParams, is_packable,
};
use super::set::FingerprintSet;
use super::table::Table;
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::memory::{AllocationRequest, MemoryLimit};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::dump::{Chunked, HeaderContent, InstanceId, LoadProgress, MAX_CHUNKS};
use crate::filter::error::Result;
use crate::filter::seed::Seed;
use crate::filter::spec::{MAX_BYTES, MAX_ERROR_RATE, check_allocation};
use crate::filter::window::{MAX_TIME, Window, WindowSpec};

const FORMAT: u8 = 3;

// The flags of a header.
const WINDOWED: u8 = 1;
const NO_RENEW: u8 = 2;
const PACKED: u8 = 4;

/// A chunk then takes under a millisecond to make, and is far below 1 MiB.
const CHUNK_ENTRIES: u64 = 1 << 16;

/// Reading this many pages takes about as long, however few of their entries are live.
const CHUNK_PAGES: u64 = 512;

pub(super) fn get_chunk_count(declared_counts: &TableCounts) -> u64 {
    let entry_count: u64 = declared_counts.iter().sum();
    entry_count.div_ceil(CHUNK_ENTRIES).next_power_of_two().min(MAX_CHUNKS.div_ceil(2))
}

/// Whether a set may hold one hash several times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Multiplicity {
    One,
    Many,
}

impl Elastic {
    fn load_state(&self) -> Option<&LoadState> {
        if let FingerprintSet::Full(tables) = &self.set { tables.load.as_deref() } else { None }
    }

    /// The entry counts that a header declares.
    fn get_declared_counts(&self) -> TableCounts {
        self.load_state().map_or_else(|| self.set.counts(), |load| load.declared_counts)
    }

    /// The counts that the header of a scan declares.
    ///
    /// A reader derives the chunk count from them, but accepts fewer entries. So while expired
    /// entries still occupy pages, the counts are padded until a chunk covers at most
    /// [`CHUNK_PAGES`]. The padding goes to the last table, which is empty in all but the largest
    /// filters, because a reader allocates a table only when it receives entries for it.
    fn get_scan_counts(&self) -> TableCounts {
        let mut counts = self.get_declared_counts();
        if self.window_state.is_some() && !self.set.is_reclaimed() {
            let page_count: usize = self.set.tables().iter().map(Table::page_count).sum();
            let chunk_count = (page_count as u64).div_ceil(CHUNK_PAGES).next_power_of_two();
            if chunk_count > get_chunk_count(&counts) {
                let min_entry_count = chunk_count / 2 * CHUNK_ENTRIES + 1;
                counts[TABLE_COUNT - 1] += min_entry_count.saturating_sub(counts.iter().sum());
            }
        }
        counts
    }

    fn get_chunk_range(&self, table: usize, index: u64, count: u64) -> FingerprintRange {
        let prefix_bits = count.next_power_of_two().ilog2();
        FingerprintRange {
            start: index << 1 << (63 - prefix_bits),
            prefix_bits,
            hash_bits: self.params.hash_bits(table),
            age_bits: self.params.age_bits(),
        }
    }

    fn write_entries(&self, range: FingerprintRange, table: usize, out: &mut Vec<u8>) {
        // Each new filter is encoded for replication while it is empty.
        if self.set.len() == 0 {
            out.write_varint(0);
            return;
        }
        let mut entries = Vec::new();
        self.set.read_entries(table, range.hashes(), &self.params, &mut entries);
        range.encode(&entries, out);
    }

    /// Writes the header after its format byte.
    pub(super) fn write_fields(&self, may_pack: bool, out: &mut Vec<u8>) -> bool {
        let is_packed = may_pack && self.load_state().is_none() && is_packable(&self.set.counts());
        self.write_fields_with_counts((!is_packed).then(|| self.get_declared_counts()), out);
        is_packed
    }

    /// Writes the header of a scan after its format byte, and returns the chunk count.
    pub(super) fn write_scan_fields(&self, out: &mut Vec<u8>) -> u64 {
        let counts = self.get_scan_counts();
        self.write_fields_with_counts(Some(counts), out);
        get_chunk_count(&counts)
    }

    /// Without `declared_counts`, the header is packed.
    fn write_fields_with_counts(&self, declared_counts: Option<TableCounts>, out: &mut Vec<u8>) {
        let window_flags = self.window_state.as_ref().map_or(0, |window_state| {
            WINDOWED | if window_state.window.spec.renews { 0 } else { NO_RENEW }
        });
        out.write_bytes(&self.seed.0)
            .write_f64(self.params.error_rate())
            .write_varint(self.params.hint());
        out.write_fixed(window_flags | if declared_counts.is_none() { PACKED } else { 0 });
        if let Some(WindowState { window, generation }) = self.window_state.as_deref() {
            out.write_varint(window.spec.length.0 as u64)
                .write_varint(window.spec.idle_ttl.0 as u64)
                .write_varint(window.start_time.0 as u64);
            out.write_fixed(window.start_offset_quarters).write_varint(*generation);
        }
        match declared_counts {
            Some(counts) => counts.into_iter().for_each(|count| _ = out.write_varint(count)),
            None => self.write_entries(self.get_chunk_range(0, 0, 1), 0, out),
        }
    }

    pub(super) fn read_fields(
        input: &mut ByteReader,
        multiplicity: Multiplicity,
        limit: &dyn MemoryLimit,
    ) -> Result<Elastic> {
        let seed = Seed::decode(input)?;
        let (error_rate, hint, flags) =
            (input.read_f64()?, input.read_varint(MAX_CAPACITY_HINT)?, input.read_fixed::<u8>()?);
        let is_windowed = flags & WINDOWED != 0;
        ensure((MIN_ELASTIC_RATE..=MAX_ERROR_RATE).contains(&error_rate) && hint > 0)?;
        // An add to a multiset is a new copy, and never a renewal.
        let renews = flags & NO_RENEW == 0;
        ensure(flags & !(PACKED | if is_windowed { WINDOWED | NO_RENEW } else { 0 }) == 0)?;
        ensure(!(is_windowed && renews && multiplicity == Multiplicity::Many))?;
        let window_state = is_windowed.then(|| read_window_state(input, renews)).transpose()?;
        let params = TableParams::new(error_rate, hint, is_windowed);
        let mut filter = Elastic {
            seed,
            params,
            instance_id: InstanceId::generate(),
            window_state,
            set: FingerprintSet::EMPTY,
        };
        let mut declared_counts = [0; TABLE_COUNT];
        if flags & PACKED != 0 {
            let entries = filter.get_chunk_range(0, 0, 1).decode(
                input,
                MAX_PACKED_ENTRIES as u64,
                multiplicity == Multiplicity::Many,
            )?;
            filter.set = FingerprintSet::Compact(CompactSet::new(&entries, &params));
            check_allocation(
                limit,
                AllocationRequest {
                    value_bytes: filter.set.estimate_bytes(&params),
                    ..AllocationRequest::default()
                },
            )?;
            return Ok(filter);
        }
        for (table, declared_count) in declared_counts.iter_mut().enumerate() {
            // A scan during churn can see more entries than a table's capacity, but never half of the hash space.
            *declared_count =
                input.read_varint((8 * MAX_BYTES).min((params.hash_space(table) / 2.0) as u64))?;
        }
        let bytes = params.estimate_bytes(&declared_counts);
        check_allocation(
            limit,
            AllocationRequest { new_bytes: bytes, value_bytes: bytes, longest_string: 0 },
        )?;
        if declared_counts != [0; TABLE_COUNT] {
            let load = Some(Box::new(LoadState { declared_counts, progress: None }));
            filter.set = FingerprintSet::Full(Box::new(FullSet { tables: Vec::new(), load }));
        }
        Ok(filter)
    }

    pub(super) fn read_entries(
        &mut self,
        index: u64,
        data: &[u8],
        multiplicity: Multiplicity,
        limit: &dyn MemoryLimit,
    ) -> Result<()> {
        let input = &mut ByteReader(data);
        // The source may have rotated since the previous chunk. Ages are relative to this chunk's generation.
        let mut generation_delta = 0;
        if let Some(window_state) = &self.window_state {
            generation_delta = input.read_varint(u64::MAX)?.wrapping_sub(window_state.generation);
            let remaining_quarters =
                4 * (MAX_TIME - window_state.window.start_time).0.max(0) as u64;
            ensure(
                generation_delta <= remaining_quarters / window_state.window.spec.length.0 as u64,
            )?;
        }
        let stored_counts = self.set.counts();
        let decode = |table: usize| {
            let max_entries =
                ((self.params.hash_space(table) / 2.0) as u64).saturating_sub(stored_counts[table]);
            self.get_chunk_range(table, index, self.chunk_count()).decode(
                input,
                max_entries,
                multiplicity == Multiplicity::Many,
            )
        };
        let tables: Vec<Vec<Entry>> =
            (0..TABLE_COUNT).map(decode).collect::<std::result::Result<_, _>>()?;
        ensure(input.is_empty())?;

        let counts = std::array::from_fn(|table| stored_counts[table] + tables[table].len() as u64);
        let value_bytes = self.params.estimate_bytes(&counts);
        check_allocation(
            limit,
            AllocationRequest {
                new_bytes: value_bytes.saturating_sub(self.params.estimate_bytes(&stored_counts)),
                value_bytes,
                longest_string: 0,
            },
        )?;
        self.advance_generations(generation_delta);
        // The only chunk of a small filter needs no intermediate pages.
        if self.chunk_count() == 1 && self.set.len() == 0 && self.params.is_compactable(&counts) {
            self.set = FingerprintSet::Compact(CompactSet::new(&tables[0], &self.params));
            return Ok(());
        }
        for (table, entries) in tables.iter().enumerate().filter(|(_, entries)| !entries.is_empty())
        {
            self.set
                .convert_to_full(&self.params)
                .get_or_create_table(table, &self.params)
                .bulk_load(entries);
        }
        Ok(())
    }
}

fn read_window_state(input: &mut ByteReader, renews: bool) -> Result<Box<WindowState>> {
    let mut millis = || input.read_varint(MAX_TIME.0 as u64).map(|millis| millis as i64);
    let spec = WindowSpec {
        length: DurationMillis(millis()?),
        idle_ttl: DurationMillis(millis()?),
        renews,
    };
    let window = Window {
        spec,
        start_time: UnixMillis(millis()?),
        start_offset_quarters: input.read_fixed()?,
    };
    ensure(spec.is_valid() && u64::from(window.start_offset_quarters) < 4)?;
    Ok(Box::new(WindowState { window, generation: input.read_varint(u64::MAX)? }))
}

impl Chunked for Elastic {
    const FORMATS: &'static [u8] = &[FORMAT];

    fn seed(&self) -> &Seed {
        &self.seed
    }

    fn instance_id(&self) -> InstanceId {
        self.instance_id
    }

    #[inline]
    fn load_progress(&self) -> Option<LoadProgress> {
        self.load_state()?.progress
    }

    fn set_load_progress(&mut self, progress: Option<LoadProgress>) {
        if progress.is_some() {
            let declared_counts = self.get_declared_counts();
            self.set.convert_to_full(&self.params).load =
                Some(Box::new(LoadState { declared_counts, progress }));
        } else if let FingerprintSet::Full(tables) = &mut self.set {
            tables.load = None;
            tables.tables.iter_mut().for_each(|table| table.finish_bulk_load());
            self.set.shrink(MAX_COMPACT_LEN, &self.params);
        }
    }

    fn write_header(&self, may_pack: bool, out: &mut Vec<u8>) -> bool {
        self.write_fields(may_pack, out.write_fixed(FORMAT))
    }

    fn write_scan_header(&self, out: &mut Vec<u8>) -> u64 {
        self.write_scan_fields(out.write_fixed(FORMAT))
    }

    fn read_header(_format: u8, input: &mut ByteReader, limit: &dyn MemoryLimit) -> Result<Self> {
        Self::read_fields(input, Multiplicity::One, limit)
    }

    fn get_header_content(&self) -> HeaderContent {
        match (self.load_state(), self.set.len()) {
            (Some(_), _) => HeaderContent::Partial,
            (None, 0) => HeaderContent::Empty,
            (None, _) => HeaderContent::Packed,
        }
    }

    fn chunk_count(&self) -> u64 {
        get_chunk_count(&self.get_declared_counts())
    }

    fn write_chunk(&self, index: u64, count: u64, out: &mut Vec<u8>) {
        if let Some(window_state) = &self.window_state {
            out.write_varint(window_state.generation);
        }
        (0..TABLE_COUNT).for_each(|table| {
            self.write_entries(self.get_chunk_range(table, index, count), table, out)
        });
    }

    fn read_chunk(&mut self, index: u64, data: &[u8], limit: &dyn MemoryLimit) -> Result<()> {
        self.read_entries(index, data, Multiplicity::One, limit)
    }
}
