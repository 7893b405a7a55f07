//! Servers that run `floor.c`, whose commands give a lower bound for a command's cost.

use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::filters::KEY;

/// For `FLOOR.ONE` and `FLOOR.MANY`, which only open the key and reply.
pub fn start_reply_floor(
    environment: &BenchEnvironment,
    transport: Transport,
    key: &str,
) -> Driver {
    let driver = Driver::new(environment.start_server(Module::Floor), transport);
    driver.server.connect().assert_ok(format!("SET {key} 1"));
    driver
}

/// For `FLOOR.PROBE` and `FLOOR.MARK`, which access one byte per item.
pub fn start_memory_floor(environment: &BenchEnvironment, item_count: u64) -> Driver {
    /// Less than any measured filter uses.
    const BITS_PER_ITEM: u64 = 11;
    let driver = Driver::new(environment.start_server(Module::Floor), Transport::Pipelined);
    driver.server.connect().run(format!("FLOOR.FILL {KEY} {}", item_count * BITS_PER_ITEM / 8));
    driver
}
