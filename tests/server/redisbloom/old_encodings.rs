//! RDB encodings of which there is no sample, generated from the format's specification.

use super::build_redisbloom_server;
use crate::filter::{
    add_items, assert_contains_items, dump_chunks, find_present_items, get_info_value,
};
use test_support::{Server, ServerBuilder};

const CAPACITY: u64 = 106;
const ERROR_RATE: f64 = 0.01;
const BITS_PER_ENTRY: f64 = 9.585_058_377_367_44;
const HASH_COUNT: u64 = 7;
const LOG2_BITS: u64 = 10;
const ITEM_COUNT: u64 = 80;

/// The bits of an item under the 32-bit hash, which filters without option 4 use.
fn compute_bit_indexes(item: &str, bit_count: u64) -> impl Iterator<Item = usize> + use<> {
    let first_hash = murmur2::murmur2(item.as_bytes(), 0x9747_b28c);
    let second_hash = murmur2::murmur2(item.as_bytes(), first_hash);
    (0..HASH_COUNT).map(move |index| {
        ((u64::from(first_hash) + index * u64::from(second_hash)) % bit_count) as usize
    })
}

/// Version 0 stores no size: it follows from the capacity.
fn get_bit_count(version: u64) -> u64 {
    if version == 0 { (CAPACITY as f64 * BITS_PER_ENTRY) as u64 } else { 1 << LOG2_BITS }
}

fn build_bit_array(version: u64) -> Vec<u8> {
    let mut array = vec![0; get_bit_count(version).div_ceil(8) as usize];
    for bit in (0..ITEM_COUNT)
        .flat_map(|number| compute_bit_indexes(&format!("item:{number}"), get_bit_count(version)))
    {
        array[bit / 8] |= 1 << (bit % 8);
    }
    array
}

/// A server's RDB file with one filter, `k`, in this encoding version.
fn with_filter_rdb(builder: ServerBuilder, version: u64) -> ServerBuilder {
    const ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let encode_length = |value: u64| [&[0x81][..], &value.to_be_bytes()].concat();
    let encode_unsigned = |value| [vec![2], encode_length(value)].concat();
    let encode_double = |value: f64| [&[4][..], &value.to_le_bytes()].concat();
    let include_since =
        |min_version, field: Vec<u8>| if version >= min_version { field } else { Vec::new() };
    let name =
        "MBbloom--".chars().fold(0, |id, letter| id << 6 | ALPHABET.find(letter).unwrap() as u64);
    let array = build_bit_array(version);
    let file = [
        // Database 0, then a module's value under the key `k`.
        b"REDIS0009\xfe\x00\x07\x01k".to_vec(),
        encode_length(name << 10 | version),
        encode_unsigned(ITEM_COUNT),
        encode_unsigned(1),
        include_since(2, encode_unsigned(0)),
        include_since(4, encode_unsigned(2)),
        encode_unsigned(CAPACITY),
        encode_double(ERROR_RATE),
        encode_unsigned(HASH_COUNT),
        encode_double(BITS_PER_ENTRY),
        include_since(1, encode_unsigned(get_bit_count(version))),
        include_since(1, encode_unsigned(LOG2_BITS)),
        [vec![5], encode_length(array.len() as u64), array].concat(),
        encode_unsigned(ITEM_COUNT),
        // The end of the value and of the file, and a checksum of zero, which is not checked.
        b"\x00\xff\0\0\0\0\0\0\0\0".to_vec(),
    ];
    builder.file("dump.rdb", file.concat())
}

#[test]
fn every_encoding_version_supports_load_lookup_growth_and_save() {
    for version in 0..=4 {
        let server = with_filter_rdb(Server::builder(), version).start();
        let (mut client, array) = (server.connect(), build_bit_array(version));
        let is_set = |bit: usize| array[bit / 8] >> (bit % 8) & 1 == 1;
        let expected = (0..20_000).filter(|index| {
            compute_bit_indexes(&format!("other:{index}"), get_bit_count(version)).all(is_set)
        });
        let expected: Vec<_> = expected.collect();
        assert!(!expected.is_empty(), "version {version} has no false positives to compare");
        assert_eq!(find_present_items(&mut client, "k", "other", 0..20_000), expected);
        assert_contains_items(&mut client, "k", "item", 0..ITEM_COUNT);
        assert_eq!(
            [client.query_int("BF.CARD k"), get_info_value(&mut client, "k", "EXPANSION")],
            [ITEM_COUNT as i64, 2]
        );

        add_items(&mut client, "k", "item", ITEM_COUNT..2000);
        client.assert_ok("DEBUG RELOAD");
        assert_contains_items(&mut client, "k", "item", 0..2000);
    }
}

#[test]
fn a_newer_encoding_version_is_rejected() {
    let log = with_filter_rdb(Server::builder(), 5).assert_start_fails();
    assert!(log.contains("\"MBbloom--\" value in encoding 5, which a newer"), "{log}");
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn old_encodings_grow_exactly_as_in_redisbloom() {
    let peer = build_redisbloom_server();
    for version in 0..=4 {
        let [actual, expected] = [Server::builder(), peer.clone()].map(|builder| {
            let server = with_filter_rdb(builder, version).start();
            add_items(&mut server.connect(), "k", "item", 0..20_000);
            dump_chunks(&mut server.connect(), "k")
        });
        assert!(actual == expected, "version {version} differs");
    }
}
