//! Replies to valid commands, and to commands on keys of other types.

use super::*;

const SEED: &str = "000102030405060708090a0b0c0d0e0f";

#[test]
fn added_items_are_present_under_both_protocols() {
    let server = Server::start();
    for mut client in [server.connect(), server.connect_resp3()] {
        for (layout, type_name) in LAYOUTS.into_iter().zip(["bloomgate", "bloomgate", "MBbloom--"])
        {
            client.assert_ok(format!("BF.RESERVE seen 1e-9 1000 LAYOUT {layout}"));
            assert_eq!(client.query_string("TYPE seen"), type_name);
            assert_eq!(
                [client.query_int("BF.ADD seen a"), client.query_int("BF.ADD seen a")],
                [1, 0]
            );
            assert_eq!(client.query_ints("BF.MADD seen a b c b"), [0, 1, 1, 0]);
            assert_eq!(
                [client.query_int("BF.EXISTS seen c"), client.query_int("BF.EXISTS seen z")],
                [1, 0]
            );
            assert_eq!(client.query_ints("BF.MEXISTS seen a z b"), [1, 0, 1]);
            assert_eq!(client.query_int("BF.CARD seen"), 3);
            client.run("DEL seen");
        }
    }
}

#[test]
fn an_add_creates_a_filter_with_the_defaults_and_a_lookup_creates_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_ints("BF.MEXISTS missing a b"), [0, 0]);
    assert_eq!(client.query_int("DBSIZE"), 0);
    for add in ["BF.ADD k a", "BF.MADD k a", "BF.INSERT k ITEMS a"] {
        client.run(add);
        assert_eq!(client.query_map("BF.STATS k")["error-rate"].parse(), Ok(0.01));
        assert_eq!(
            [
                get_info_value(&mut client, "k", "CAPACITY"),
                get_info_value(&mut client, "k", "EXPANSION")
            ],
            [100, 2]
        );
        client.run("DEL k");
    }
}

#[test]
fn keys_and_items_are_bytes() {
    // A lossy decoder, C string handling, trimming or case folding would make two of these equal.
    let values: [&[u8]; 10] =
        [b"", b"\0", b"\0\0", b"a", b"A", b"a\0b", b"a\r\n", b"\xff", b"\xfe", b"\xef\xbf\xbd"];
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        for (index, key) in values.into_iter().enumerate() {
            client.assert_ok(cmd("BF.RESERVE").arg((key, 1e-9, 1000, "LAYOUT", layout)));
            assert_eq!(client.query_int(cmd("BF.ADD").arg(key).arg(key)), 1);
            let expected: Vec<_> =
                (0..values.len()).map(|value_index| i64::from(value_index == index)).collect();
            assert_eq!(client.query_ints(cmd("BF.MEXISTS").arg(key).arg(&values)), expected);
        }
        let mut long_item = vec![7_u8; 1 << 20];
        assert_eq!(client.query_int(cmd("BF.ADD a").arg(&long_item)), 1);
        long_item[1 << 19] = 8;
        assert_eq!(client.query_int(cmd("BF.EXISTS a").arg(&long_item)), 0);
        client.assert_ok("FLUSHALL");
    }
}

#[test]
fn a_batch_is_equivalent_to_adding_its_items_individually() {
    let server = Server::start();
    let mut client = server.connect();
    // The batch contains duplicates and makes the filter grow.
    let items: Vec<_> = (0..1000).map(|number| number * number % 701).collect();
    for options in
        [&format!("SEED {SEED}"), &format!("SEED {SEED} LAYOUT elastic"), "LAYOUT redisbloom"]
    {
        client.assert_ok(format!("BF.RESERVE batch 0.1 3 {options}"));
        client.assert_ok(format!("BF.RESERVE singly 0.1 3 {options}"));
        let single_results =
            items.iter().map(|item| client.query_int(format!("BF.ADD singly {item}")));
        let single_results: Vec<_> = single_results.collect();
        assert_eq!(client.query_ints(cmd("BF.MADD batch").arg(&items)), single_results);
        assert_eq!(get_key_digest(&mut client, "batch"), get_key_digest(&mut client, "singly"));
        client.assert_ok("FLUSHALL");
    }
}

#[test]
fn a_seed_makes_false_positives_deterministic_and_the_default_seed_is_random() {
    for layout_options in ["NONSCALING", "LAYOUT elastic"] {
        let find_false_positives = |server: &Server, options: &str| {
            let mut client = server.connect();
            client.run("DEL k");
            client.assert_ok(format!("BF.RESERVE k 0.2 1000 {layout_options} {options}"));
            add_items(&mut client, "k", "item", 0..1000);
            find_present_items(&mut client, "k", "other", 0..2000)
        };
        let (server, other_server) = (Server::start(), Server::start());
        let seeded = find_false_positives(&server, &format!("SEED {SEED}"));
        assert_eq!(
            seeded,
            find_false_positives(&other_server, &format!("seed {}", SEED.to_uppercase()))
        );
        assert_ne!(
            seeded,
            find_false_positives(&server, &format!("SEED {}", SEED.replace('f', "e")))
        );
        let unseeded = find_false_positives(&server, "");
        assert_ne!(unseeded, find_false_positives(&server, ""));
        assert_ne!(unseeded, find_false_positives(&other_server, ""));
    }
}

#[test]
fn each_layer_has_expansion_times_the_capacity_of_the_previous_one() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYERED_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 1e-9 100 EXPANSION 3 LAYOUT {layout}"));
        for (item_count, layer_count, capacity) in [(100, 1, 100), (101, 2, 400), (401, 3, 1300)] {
            add_items(&mut client, layout, "item", 0..item_count);
            assert_eq!(get_info_value(&mut client, layout, "FILTERS"), layer_count);
            assert_eq!(get_info_value(&mut client, layout, "CAPACITY"), capacity);
        }
        assert_contains_items(&mut client, layout, "item", 0..401);
    }
}

#[test]
fn a_non_scaling_filter_accepts_exactly_its_capacity() {
    let server = Server::start();
    let mut client = server.connect();
    for options in ["NONSCALING", "EXPANSION 0", "NONSCALING LAYOUT redisbloom"] {
        for capacity in [1, 2, 3, 4, 1000] {
            client.assert_ok(format!("BF.RESERVE k 1e-9 {capacity} {options}"));
            assert_eq!(add_items(&mut client, "k", "item", 0..capacity), capacity as i64);
            assert_eq!(client.query_error("BF.ADD k another"), "ERR non scaling filter is full");
            assert_eq!(client.query_int("BF.ADD k item:0"), 0);
            client.run("DEL k");
        }
    }
}

#[test]
fn creation_options_are_ignored_when_the_filter_exists() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-9 10");
    let options = "CAPACITY 99 ERROR 0.1 NONSCALING EX 100 LAYOUT redisbloom";
    assert_eq!(client.query_ints(format!("BF.INSERT k {options} ITEMS a")), [1]);
    assert_eq!(
        [
            get_info_value(&mut client, "k", "CAPACITY"),
            get_info_value(&mut client, "k", "EXPANSION")
        ],
        [10, 2]
    );
    assert_eq!(
        (client.query_string("TYPE k").as_str(), client.query_int("TTL k")),
        ("bloomgate", -1)
    );
}

#[test]
fn every_command_rejects_a_key_of_another_type() {
    let server = Server::start();
    let mut client = server.connect();
    let mut create_commands = vec![
        "SET k v",
        "RPUSH k v",
        "SADD k v",
        "HSET k f v",
        "ZADD k 1 v",
        "XADD k * f v",
        "RL.ALLOW k 1h 5",
    ];
    if server.program().has_version(8, 8) {
        create_commands.push("ARSET k 0 v");
    }
    for create_command in create_commands {
        client.run(create_command);
        let initial_digest = server.get_digest();
        for command in [
            "BF.RESERVE k 0.01 10",
            "BF.ADD k a",
            "BF.MADD k a b",
            "BF.INSERT k ITEMS a",
            "BF.INSERT k NOCREATE ITEMS a",
            "BF.EXISTS k a",
            "BF.MEXISTS k a b",
            "BF.CARD k",
            "BF.INFO k",
            "BF.DEBUG k",
            "BF.SCANDUMP k 0",
            "BF.LOADCHUNK k 1 junk",
        ] {
            assert!(
                client.query_error(command).starts_with("WRONGTYPE "),
                "{command} after {create_command}"
            );
        }
        assert_eq!(server.get_digest(), initial_digest);
        client.run("DEL k");
    }
}

#[test]
fn overflowing_a_non_scaling_filter_returns_a_well_formed_array() {
    let server = Server::start();
    let mut raw_client = server.connect_raw();
    for layout in LAYERED_LAYOUTS {
        raw_client.run(format!("BF.RESERVE {layout} 1e-9 3 NONSCALING LAYOUT {layout}"));
        let reply = raw_client.query_string(format!("BF.MADD {layout} a b c d e"));
        assert_eq!(reply, "*4\r\n:1\r\n:1\r\n:1\r\n-ERR non scaling filter is full\r\n");
        assert_eq!(raw_client.query_string("PING"), "+PONG\r\n");
    }
}
