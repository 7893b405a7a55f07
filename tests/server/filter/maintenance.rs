//! The cost of background maintenance is proportional to the due jobs, also after a key is moved or
//! loaded.

use super::*;

/// More than the index of due values accepts, so that no other small value gets an entry.
const TINY_WINDOW_COUNT: i64 = 200;
const OTHER_KEY_COUNT: i64 = 100_000;
const LARGE_WINDOW_ITEM_COUNT: u64 = 20_000;
const EMPTY_WINDOW_MAX_BYTES: i64 = 500;

fn get_counter(client: &mut Client, name: &str) -> i64 {
    client.get_info_number(&format!("bf_maintenance_{name}"))
}

fn create_tiny_windows(client: &mut Client, prefix: &str, count: i64, window: &str) {
    client
        .run_pipeline((0..count).map(|n| format!("BF.INSERT {prefix}{n} WINDOW {window} ITEMS a")));
}

/// Adds keys that never have a job due, but make a keyspace scan show in `keys_visited`.
fn create_other_keys(client: &mut Client) {
    client.assert_ok(format!("DEBUG POPULATE {OTHER_KEY_COUNT}"));
    create_tiny_windows(client, "tiny", TINY_WINDOW_COUNT, "300d");
}

fn create_large_window(client: &mut Client, key: &str) {
    client.assert_ok(format!("BF.RESERVE {key} 0.01 100 WINDOW 1h"));
    add_ids(client, key, 0..LARGE_WINDOW_ITEM_COUNT);
    assert!(client.query_int(format!("MEMORY USAGE {key}")) > 20_000);
}

#[track_caller]
fn wait_until_freed(client: &mut Client, key: &str) {
    wait_until(&format!("the items of {key} are freed"), || {
        client.query_int(format!("MEMORY USAGE {key}")) < EMPTY_WINDOW_MAX_BYTES
    });
}

#[track_caller]
fn assert_no_keyspace_scan(client: &mut Client) {
    let visited_count = get_counter(client, "keys_visited");
    assert!(visited_count < 1000, "maintenance visited {visited_count} keys");
}

#[test]
fn large_windows_among_two_million_keys_are_freed_without_a_keyspace_scan() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.assert_ok("DEBUG POPULATE 2000000");
    create_tiny_windows(&mut client, "tiny", TINY_WINDOW_COUNT, "300d");
    let keys: Vec<_> = (0..8).map(|number| format!("w{number}")).collect();
    for key in &keys {
        client.assert_ok(format!("BF.RESERVE {key} 0.01 100 WINDOW 1h"));
        add_ids(&mut client, key, 0..300_000);
    }
    clock.advance(2 * HOUR);
    keys.iter().for_each(|key| wait_until_freed(&mut client, key));
    assert_no_keyspace_scan(&mut client);
}

#[test]
fn many_windows_over_maxmemory_take_a_constant_number_of_steps_each() {
    const WINDOW_COUNT: i64 = 4000;
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE w0 0.01 100 WINDOW 1h");
    add_ids(&mut client, "w0", 0..2000);
    clock.advance(30 * MINUTE);
    add_ids(&mut client, "w0", 2000..5000);
    client.run_pipeline((1..WINDOW_COUNT).map(|number| format!("COPY w0 w{number}")));
    let full_bytes = client.query_int("MEMORY USAGE w1");
    client.assert_ok("CONFIG SET maxmemory 1mb");
    clock.advance(50 * MINUTE);
    for number in 0..WINDOW_COUNT {
        wait_until("the expired items are freed", || {
            client.query_int(format!("MEMORY USAGE w{number}")) < full_bytes * 9 / 10
        });
    }
    assert_eq!(count_present(&mut client, "w1", 2000..5000), 3000);
    let [step_count, visited_count, slice_count] =
        ["steps", "keys_visited", "slices"].map(|name| get_counter(&mut client, name));
    assert!((2 * WINDOW_COUNT..6 * WINDOW_COUNT).contains(&step_count), "{step_count} steps");
    // A slice that ends inside a window's jobs causes one more visit.
    assert!(visited_count <= WINDOW_COUNT + slice_count, "{visited_count} visits");
}

#[test]
fn a_large_window_stays_scheduled_when_its_key_or_database_changes() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    create_other_keys(&mut client);
    for key in ["old-name", "moved", "source", "swapped"] {
        create_large_window(&mut client, key);
    }
    client.assert_ok("RENAME old-name renamed");
    if server.program().is_valkey() {
        // Valkey reports the new name only through a write. The cluster test covers an idle key.
        assert!(add_ids(&mut client, "renamed", 1 << 40..(1 << 40) + 10) > 0);
    }
    assert_eq!(client.query_int("MOVE moved 3"), 1);
    assert_eq!(client.query_int("COPY source copied DB 5"), 1);
    let (payload, chunks) = (client.query_bytes("DUMP source"), dump_chunks(&mut client, "source"));
    client.assert_ok("SELECT 7");
    client.assert_ok(cmd("RESTORE restored 0").arg(payload));
    load_chunks(&mut client, "loaded", &chunks);
    client.assert_ok("BF.RESERVE reserved 0.01 100000 WINDOW 1h LAYOUT blocked");
    client.assert_ok("SWAPDB 0 9");
    clock.advance(2 * HOUR);
    for (database, keys) in [
        (9, &["renamed", "source", "swapped"][..]),
        (3, &["moved"]),
        (5, &["copied"]),
        (7, &["restored", "loaded"]),
    ] {
        client.assert_ok(format!("SELECT {database}"));
        keys.iter().for_each(|key| wait_until_freed(&mut client, key));
    }
    wait_until("the unused layer is freed", || client.query_int("MEMORY USAGE reserved") < 2000);
    assert_no_keyspace_scan(&mut client);
}

#[test]
fn move_and_copy_do_not_change_the_selected_database() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("MSET a 1 b 1");
    for command in ["COPY a copied DB 5", "MOVE b 3"] {
        assert_eq!(client.query_int(command), 1);
        assert_eq!(client.query_int("EXISTS a"), 1, "{command} changed the selected database");
    }
}

#[test]
fn a_large_window_is_scheduled_by_each_kind_of_load() {
    for (appendonly, preamble) in [("no", "yes"), ("yes", "yes"), ("yes", "no")] {
        let clock = MockClock::new();
        let builder = clock.server_builder().config("appendonly", appendonly);
        let mut server = builder.config("aof-use-rdb-preamble", preamble).start();
        let mut client = server.connect();
        create_other_keys(&mut client);
        client.assert_ok("SELECT 2");
        create_large_window(&mut client, "snapshot");
        if appendonly == "yes" {
            server.rewrite_aof();
        }
        create_large_window(&mut client, "appended");
        client.assert_ok("SAVE");
        server.restart();
        let mut client = server.connect();
        client.assert_ok("SELECT 2");
        clock.advance(2 * HOUR);
        wait_until_freed(&mut client, "snapshot");
        wait_until_freed(&mut client, "appended");
        assert_no_keyspace_scan(&mut client);
    }
}

#[test]
fn a_replica_expires_windows_only_after_its_promotion() {
    let (primary_clock, replica_clock) = (MockClock::new(), MockClock::new());
    let primary = primary_clock.server_builder().start();
    let mut client = primary.connect();
    create_large_window(&mut client, "synced");
    create_tiny_windows(&mut client, "tiny", TINY_WINDOW_COUNT, "1h");
    let replica = replica_clock.server_builder().replica_of(&primary).start();
    replica.wait_for_sync(&primary);
    create_large_window(&mut client, "streamed");
    replica.wait_for_sync(&primary);

    let mut client = replica.connect();
    replica_clock.advance(2 * HOUR);
    wait_until("the replica has visited its windows", || {
        get_counter(&mut client, "keys_visited") > TINY_WINDOW_COUNT
    });
    assert_eq!(get_counter(&mut client, "steps"), 0);
    assert_eq!(replica.get_digest(), primary.get_digest());
    client.assert_ok("REPLICAOF NO ONE");
    wait_until_freed(&mut client, "synced");
    wait_until_freed(&mut client, "streamed");
    wait_until("the tiny windows expire", || {
        get_counter(&mut client, "steps") >= TINY_WINDOW_COUNT + 2
    });
}

#[test]
fn a_cluster_node_frees_windows_in_every_slot() {
    let clock = MockClock::new();
    let server = clock.server_builder().config("cluster-enabled", "yes").start();
    let mut client = server.connect();
    client.assert_ok(cmd("CLUSTER ADDSLOTS").arg((0..16384).collect::<Vec<_>>()));
    wait_until("the cluster is up", || {
        client.query_string("CLUSTER INFO").contains("cluster_state:ok")
    });
    create_tiny_windows(&mut client, "tiny", TINY_WINDOW_COUNT, "1h");
    for key in ["{a}old-name", "b", "c"] {
        create_large_window(&mut client, key);
    }
    client.assert_ok("RENAME {a}old-name {a}renamed");
    clock.advance(2 * HOUR);
    for key in ["{a}renamed", "b", "c"] {
        wait_until_freed(&mut client, key);
    }
    wait_until("the tiny windows expire", || {
        get_counter(&mut client, "steps") >= TINY_WINDOW_COUNT + 3
    });
}

#[test]
fn every_kind_of_deletion_removes_the_index_entry() {
    let server = Server::start();
    let mut client = server.connect();
    for commands in [
        &["DEL w"][..],
        &["UNLINK w"],
        &["SET w 1"],
        &["SET other 1", "RENAME other w"],
        &["PEXPIRE w 1"],
        &["FLUSHDB"],
        &["FLUSHALL ASYNC"],
        &["CONFIG SET maxmemory-policy allkeys-lru", "CONFIG SET maxmemory 1"],
    ] {
        create_large_window(&mut client, "w");
        assert_eq!(get_counter(&mut client, "keys_indexed"), 1);
        client.run_pipeline(commands);
        wait_until(&format!("{commands:?} removes the entry"), || {
            get_counter(&mut client, "keys_indexed") == 0
        });
        client.run("DEL w");
    }
}

#[test]
fn tiny_windows_beyond_a_fixed_count_take_no_index_entry_and_still_expire() {
    const WINDOW_COUNT: i64 = 2000;
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    create_tiny_windows(&mut client, "tiny", WINDOW_COUNT, "1h");
    assert_eq!(get_counter(&mut client, "keys_indexed"), 128);
    clock.advance(2 * HOUR);
    wait_until("all windows expire", || get_counter(&mut client, "steps") == WINDOW_COUNT);
    assert_eq!(get_counter(&mut client, "keys_indexed"), 0);
}
