//! Counter ranges, `CELL_SIZE`, negative increments and encoding 1.

use crc::{CRC_64_REDIS, Crc};

use super::build_compatible_server;
use test_support::{Server, assert_persists_and_replicates, cmd};

#[test]
fn a_saturated_counter_replays_without_an_error_and_is_never_decremented() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        client.assert_ok("CMS.INITBYDIM c 10 2");
        assert!(
            format!("{:?}", client.run("CMS.INCRBY c a 4294967295")).contains("INCRBY overflow")
        );
    });
    assert!(!server.read_log().contains("CRITICAL"));
    server.connect().run("CMS.INCRBY c a -5");
    assert_eq!(server.connect().query_ints("CMS.QUERY c a"), [i64::from(u32::MAX)]);
}

#[test]
fn every_cell_size_counts_merges_and_persists() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        for (bytes, max_count) in [(1, 255), (2, 65_535), (4, 1 << 31), (8, i64::MAX)] {
            client.assert_ok(format!("CMS.INITBYDIM c{bytes} 200 7 cell_size {bytes}"));
            assert_eq!(
                client.query_ints(format!("CMS.INCRBY c{bytes} a {max_count} a -3")),
                [max_count, max_count - 3]
            );
            let reply = format!("{:?}", client.run(format!("CMS.INCRBY c{bytes} a 4 b -1 b 2")));
            assert!(reply.contains("INCRBY underflow"), "{reply}");
            assert_eq!(reply.contains("INCRBY overflow"), bytes != 4, "{reply}");
            client.assert_ok(format!("CMS.INITBYPROB sum{bytes} 0.01 0.01 CELL_SIZE {bytes}"));
            client.assert_error_contains(
                format!("CMS.MERGE sum{bytes} 1 c{bytes} WEIGHTS 2"),
                "MERGE overflow",
            );
            client.assert_ok(format!("CMS.MERGE sum{bytes} 1 c{bytes}"));
        }
    });
    let mut client = server.connect();
    assert_eq!(client.query_ints("CMS.QUERY sum1 a b"), [252, 2]);
    assert_eq!(client.query_ints("CMS.QUERY sum8 a b"), [i64::MAX - 3, 2]);
    assert_eq!(client.query_map("CMS.INFO c2")["cell_size"], "2");
    client.assert_error_contains("CMS.MERGE c1 1 c2", "cell size is not equal");
    client.assert_error_contains("CMS.INITBYDIM k 9 2 CELL_SIZE 3", "must be 1, 2, 4 or 8");
    client.assert_error_contains("CMS.INITBYDIM k 9 2 SIZE 1", "unknown argument");
    client.assert_error_contains("CMS.INITBYDIM k 9 2 CELL_SIZE", "wrong number");
    client.assert_error_contains(format!("CMS.INCRBY c8 a {}", i64::MIN), "invalid increment");
}

#[test]
fn the_redisbloom_layout_restricts_clients_but_not_replays() {
    let server = build_compatible_server()
        .aof(["CMS.INITBYDIM c 9 2 CELL_SIZE 1", "CMS.INCRBY c a 5 a -2 a 255"])
        .start();
    let mut client = server.connect();
    assert_eq!(client.query_ints("CMS.QUERY c a"), [3]);
    client.assert_error_contains("CMS.INITBYDIM k 9 2 CELL_SIZE 1", "layout redisbloom");
    client.assert_error_contains("CMS.INCRBY c a -1", "cannot be negative");
}

#[test]
fn encoding_1_loads_and_default_cells_are_saved_in_encoding_0() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("CMS.INITBYDIM expected 1 1");
    client.run("CMS.INCRBY expected a 7");
    let expected_dump = client.query_bytes("DUMP expected");
    // The value type and a 64-bit module id, whose low bits are the encoding version.
    let prefix = &expected_dump[..10];
    assert_eq!(prefix[9], 0);
    for (cell_size, counter, is_valid) in
        [(1, 7, true), (3, 7, false), (8, u64::MAX, false), (8, 7, true), (4, 7, true)]
    {
        let fields = [2, 1, 2, 1, 2, 7, 2, cell_size, 5, cell_size];
        let counters = &counter.to_le_bytes()[..cell_size.into()];
        let mut payload = [&prefix[..9], &[1], &fields, counters, &[0, 9, 0]].concat();
        payload.extend(Crc::<u64>::new(&CRC_64_REDIS).checksum(&payload).to_le_bytes());
        assert_eq!(client.try_run(cmd("RESTORE c 0").arg((payload, "REPLACE"))).is_ok(), is_valid);
        assert_eq!(client.query_ints("CMS.QUERY c a"), [7]);
    }
    assert_eq!(client.query_bytes("DUMP c"), expected_dump);
}
