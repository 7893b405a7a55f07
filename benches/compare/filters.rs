//! Populated filters for the benchmark cases.

use std::ops::Range;

use crate::environment::{BenchEnvironment, Dump};
use crate::fill::fill_filter;
use crate::items::ItemFormat;
use crate::layout::Layout;
use test_support::{Client, Server, cmd};

/// The name of the filter on every server.
pub const KEY: &str = "filter";
pub const ERROR_RATE: f64 = 0.01;
/// A reserved filter contains at most this many items that lookups use, plus filler. Their cache
/// lines total 128 MB, so lookups miss every CPU cache.
const MAX_PRESENT_ITEMS: u64 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterFixture {
    /// `None` for the default filter, which starts at 100 and grows.
    pub capacity: Option<u64>,
    pub item_count: u64,
    pub items: ItemFormat,
}

impl FilterFixture {
    pub const fn grown_to(item_count: u64) -> Self {
        Self { capacity: None, item_count, items: ItemFormat::Ids }
    }

    pub const fn reserved(capacity: u64, item_count: u64) -> Self {
        Self { capacity: Some(capacity), ..Self::grown_to(item_count) }
    }

    pub const fn with_urls(mut self) -> Self {
        self.items = ItemFormat::Urls;
        self
    }

    /// The indexes of the items that are guaranteed to be present.
    pub fn get_present_indexes(self) -> Range<u64> {
        match self.capacity {
            Some(_) => 0..self.item_count.min(MAX_PRESENT_ITEMS),
            None => 0..self.item_count,
        }
    }

    /// Loads the filter into `server`, which writes every memory page of it.
    pub fn load(self, environment: &BenchEnvironment, layout: Layout, server: &Server) {
        let mut dumps = environment.dumps.borrow_mut();
        let dump = dumps.entry(self.describe(layout)).or_insert_with(|| {
            let source_server = environment.start_server(layout.get_module());
            self.create_and_fill(layout, &source_server);
            scan_dump(&mut source_server.connect())
        });
        let mut client = server.connect();
        for (iterator, chunk) in dump.iter() {
            load_chunk(&mut client, *iterator, chunk);
        }
    }

    /// Caches the dump of this filter, which the caller has filled on `server`, for later cases.
    pub fn cache_dump(self, environment: &BenchEnvironment, layout: Layout, server: &Server) {
        environment
            .dumps
            .borrow_mut()
            .insert(self.describe(layout), scan_dump(&mut server.connect()));
    }

    fn describe(self, layout: Layout) -> String {
        format!("{layout:?} {self:?}")
    }

    fn create_and_fill(self, layout: Layout, server: &Server) {
        let client = &mut server.connect();
        let capacity = self.capacity.unwrap_or(100);
        let option = layout.get_creation_option();
        client.assert_ok(format!("BF.RESERVE {KEY} {ERROR_RATE} {capacity} {option}"));
        match (self.item_count - self.get_present_indexes().end, layout) {
            (0, _) => {}
            (filler_count, Layout::Blocked) => add_filler(client, filler_count),
            (filler_count, _) => set_random_bits(client, filler_count),
        }
        fill_filter(server, &format!("BF.MADD {KEY}"), self.items, self.get_present_indexes());
    }
}

/// Adds the items with these `indexes` by the command `name`, which has the syntax of `BF.MADD`.
pub fn add_items(client: &mut Client, name: &str, items: ItemFormat, indexes: Range<u64>) {
    const BATCH_SIZE: u64 = 10_000;
    for first in indexes.clone().step_by(BATCH_SIZE as usize) {
        let mut command = cmd(name);
        command.arg(KEY);
        for index in first..indexes.end.min(first + BATCH_SIZE) {
            command.arg(&items.generate(index)[..]);
        }
        client.run(command);
    }
}

/// Adds `count` 8-byte items in bulk. No lookup uses them.
fn add_filler(client: &mut Client, count: u64) {
    const BATCH_SIZE: u64 = 1 << 20;
    for first in (0..count).step_by(BATCH_SIZE as usize) {
        let indexes: Vec<u64> = (first..count.min(first + BATCH_SIZE)).collect();
        let data: &[u8] = bytemuck::cast_slice(&indexes);
        client.run(cmd(&format!("BF.BULKADD {KEY} WIDTH 8 COUNT")).arg(data));
    }
}

/// Sets as many random bits in a one-layer filter of RedisBloom's layout as `count` items would.
/// Adding the items would take minutes, and the bits are uniformly distributed anyway.
fn set_random_bits(client: &mut Client, count: u64) {
    let description: Vec<String> = client.query(format!("BF.DEBUG {KEY}"));
    let parse_field = |name: &str| -> f64 {
        let mut fields = description[1].split(' ');
        let value = fields.find_map(|field| field.strip_prefix(name));
        value.expect("a field of BF.DEBUG").parse().unwrap()
    };
    let density = 1.0 - (-parse_field("hashes:") * count as f64 / parse_field("bits:")).exp();

    let mut rng = fastrand::Rng::with_seed(1);
    let mut random_byte = || (0..8).fold(0, |byte, _| byte << 1 | u8::from(rng.f64() < density));
    // Repeating the pattern does not affect lookups, since probe positions are uniform.
    let pattern: Vec<u8> = (0..1 << 20).map(|_| random_byte()).collect();
    let bytes = parse_field("bytes:") as usize;
    for start in (0..bytes).step_by(pattern.len()) {
        let end = bytes.min(start + pattern.len());
        // A chunk's iterator is one more than the offset of its end.
        load_chunk(client, end as i64 + 1, &pattern[..end - start]);
    }
}

fn load_chunk(client: &mut Client, iterator: i64, chunk: &[u8]) {
    client.assert_ok(cmd("BF.LOADCHUNK").arg(KEY).arg(iterator).arg(chunk));
}

fn scan_dump(client: &mut Client) -> Dump {
    let mut dump = Dump::new();
    loop {
        let iterator = dump.last().map_or(0, |(iterator, _)| *iterator);
        match client.query(format!("BF.SCANDUMP {KEY} {iterator}")) {
            (0, _) => return dump,
            pair => dump.push(pair),
        }
    }
}
