//! Adds millions of items at the server's maximum rate.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;

use crate::items::ItemFormat;
use test_support::Server;

const BATCH_SIZE: u64 = 2_000;

/// Adds the items with these `indexes`. `prefix` is the command up to the items, such as `BF.MADD
/// key`.
///
/// Every item's result must be 0 or 1. The connection is closed afterwards, so that its buffers do
/// not count toward `used_memory`.
pub fn fill_filter(server: &Server, prefix: &str, items: ItemFormat, indexes: Range<u64>) {
    send_items(&mut server.connect_raw().into_stream(), prefix, items, indexes);
}

/// Like [`fill_filter`], on an open connection.
pub fn send_items(
    connection: &mut TcpStream,
    prefix: &str,
    items: ItemFormat,
    indexes: Range<u64>,
) {
    let mut replies = BufReader::new(connection.try_clone().unwrap());
    let mut pending_count = None;
    for first in indexes.clone().step_by(BATCH_SIZE as usize) {
        let count = BATCH_SIZE.min(indexes.end - first);
        // Each call is encoded while the server executes the previous one.
        connection.write_all(&encode_command(prefix, items, first..first + count)).unwrap();
        if let Some(count) = pending_count.replace(count) {
            check_flags(&mut replies, count);
        }
    }
    if let Some(count) = pending_count {
        check_flags(&mut replies, count);
    }
}

fn encode_command(prefix: &str, items: ItemFormat, indexes: Range<u64>) -> Vec<u8> {
    let args = prefix.split(' ').map(|arg| arg.as_bytes().to_vec());
    let arg_count = args.clone().count() as u64 + indexes.end - indexes.start;
    let mut call = format!("*{arg_count}\r\n").into_bytes();
    let mut digits = core::fmt::NumBuffer::new();
    for arg in args.chain(indexes.map(|index| items.generate(index))) {
        for part in [b"$", arg.len().format_into(&mut digits).as_bytes(), b"\r\n", &arg, b"\r\n"] {
            call.extend_from_slice(part);
        }
    }
    call
}

fn check_flags(replies: &mut impl BufRead, count: u64) {
    let mut header = String::new();
    replies.read_line(&mut header).unwrap();
    assert_eq!(header, format!("*{count}\r\n"), "an add failed");
    let mut flags = vec![[0; 4]; count as usize];
    replies.read_exact(flags.as_flattened_mut()).unwrap();
    assert!(flags.iter().all(|flag| matches!(flag, b":0\r\n" | b":1\r\n")), "an item was rejected");
}
