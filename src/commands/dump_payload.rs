//! A value in a rewritten AOF: one `RESTORE`, which RedisBloom can replay too.
//!
//! The module API cannot serialize a value to a `DUMP` payload, so it is built here.
//!
//! ```text
//! 07  the type's id  each field, after its opcode  00  RDB version u16  CRC-64 u64
//! ```
//!
//! For example, the unsigned field 5 is `02 05`, and the string `ab` is `05 02 61 62`.

use crc::{CRC_64_REDIS, Crc, Table};

use crate::base::codec::ByteWriter;
use crate::base::rdb::RdbWrite;
use crate::commands::persistence::Persistent;
use crate::host::{AofWriter, PropagatedArg};

const MODULE_VALUE: u8 = 7;
const END: u8 = 0;
const UNSIGNED: u8 = 2;
const DOUBLE: u8 = 4;
const STRING: u8 = 5;
/// The RDB version of Redis 6.2, which every later server reads.
const RDB_VERSION: u16 = 9;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

struct DumpPayload(Vec<u8>);

impl DumpPayload {
    /// Writes `opcode`, then `number` in RDB's 6-bit or 64-bit length encoding.
    fn write_length(&mut self, opcode: u8, number: u64) {
        const EIGHT_BYTES: u8 = 0x81;
        match number {
            ..64 => self.0.write_bytes(&[opcode, number as u8]),
            _ => self.0.write_bytes(&[opcode, EIGHT_BYTES]).write_bytes(&number.to_be_bytes()),
        };
    }
}

impl RdbWrite for DumpPayload {
    fn write_u64(&mut self, value: u64) {
        self.write_length(UNSIGNED, value);
    }

    fn write_f64(&mut self, value: f64) {
        self.0.write_fixed(DOUBLE).write_f64(value);
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        self.write_length(STRING, bytes.len() as u64);
        self.0.write_bytes(bytes);
    }
}

/// Six bits for each character of the name, and ten for the version.
fn get_type_id<T: Persistent>() -> u64 {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let digits =
        T::TYPE_NAME.to_bytes().iter().filter_map(|&letter| memchr::memchr(letter, ALPHABET));
    digits.fold(0, |id, digit| id << 6 | digit as u64) << 10 | T::VERSION as u64
}

pub fn emit_restore<T: Persistent>(aof: &mut AofWriter, value: &T) {
    let mut payload = DumpPayload(Vec::new());
    payload.write_length(MODULE_VALUE, get_type_id::<T>());
    value.encode(&mut payload);
    let checksum = CHECKSUM.checksum(payload.0.write_fixed(END).write_fixed(RDB_VERSION));
    let no_expiry = PropagatedArg::Integer(0);
    aof.emit(c"RESTORE", &[no_expiry, PropagatedArg::Bytes(payload.0.write_fixed(checksum))]);
}
