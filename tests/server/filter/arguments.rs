//! Valid and invalid command arguments.

use super::*;

const SEED: &str = "SEED 000102030405060708090a0b0c0d0e0f";

#[test]
fn each_invalid_argument_is_named_in_the_error_and_changes_nothing() {
    let reserve = [
        ("0.01", "wrong number"),
        ("0 100", "error rate"),
        ("-0.1 100", "error rate"),
        ("1 100", "error rate"),
        ("inf 100", "error rate"),
        ("nan 100", "error rate"),
        ("0,01 100", "error rate"),
        ("1e-21 100", "1e-20"),
        ("0.01 0", "capacity"),
        ("0.01 -1", "capacity"),
        ("0.01 1.5", "capacity"),
        ("0.01 9223372036854775808", "capacity"),
        ("0.01 100 EXPANSION", "expansion"),
        ("0.01 100 EXPANSION 1.5", "expansion"),
        ("0.01 100 EXPANSION 32769", "[0, 32768]"),
        ("0.01 100 -1", "[0, 32768]"),
        ("0.01 100 EXPANSION 2 NONSCALING", "cannot expand"),
        ("0.01 100 NONSCALING EXPANSION 2", "cannot expand"),
        ("0.01 100 NONSCALE", "unknown option"),
        ("0.01 100 NONSCALINGS", "unknown option"),
        ("0.01 100 NOCREATE", "unknown option"),
        ("0.01 100 2 2", "unknown option"),
        ("0.01 100 SEED", "32 hex digits"),
        ("0.01 100 SEED 000102030405060708090a0b0c0d0e0", "32 hex digits"),
        ("0.01 100 SEED 000102030405060708090a0b0c0d0e0f00", "32 hex digits"),
        ("0.01 100 SEED 000102030405060708090a0b0c0d0e0g", "32 hex digits"),
        ("0.01 100 LAYOUT", "blocked or redisbloom"),
        ("0.01 100 LAYOUT classic", "blocked or redisbloom"),
        (&format!("0.01 100 LAYOUT redisbloom {SEED}"), "SEED"),
        ("0.01 100 LAYOUT redisbloom OVERFILL", "OVERFILL"),
        ("0.01 100 WINDOW 1h LAYOUT redisbloom", "WINDOW"),
    ]
    .map(|(arguments, expected_text)| (format!("BF.RESERVE k {arguments}"), expected_text));
    let others = [
        ("BF.INSERT k CAPACITY 0 ITEMS a", "capacity"),
        ("BF.INSERT k CAPACITY ITEMS a", "capacity"),
        ("BF.INSERT k ERROR 1 ITEMS a", "error rate"),
        ("BF.INSERT k ERROR 1e-21 ITEMS a", "1e-20"),
        ("BF.INSERT k EXPANSION 32769 ITEMS a", "expansion"),
        ("BF.INSERT k SEED 12 ITEMS a", "32 hex digits"),
        ("BF.INSERT k CAP 10 ITEMS a", "Unknown argument"),
        ("BF.INSERT k a b", "Unknown argument"),
        ("BF.INSERT k CAPACITY 10", "wrong number"),
        ("BF.INSERT k NOCREATE ITEMS", "wrong number"),
        ("BF.INSERT k NOCREATE ERROR", "wrong number"),
        ("BF.ADD k", "wrong number"),
        ("BF.ADD k a b", "wrong number"),
        ("BF.MADD k", "wrong number"),
        ("BF.EXISTS k", "wrong number"),
        ("BF.MEXISTS k", "wrong number"),
        ("BF.CARD k a", "wrong number"),
        ("BF.INFO k SIZE ITEMS", "wrong number"),
        ("BF.DEBUG k a", "wrong number"),
        ("BF.SCANDUMP k", "wrong number"),
        ("BF.LOADCHUNK k 1", "wrong number"),
        ("BF.LOADCHUNK k one data", "numeric"),
    ]
    .map(|(command, expected_text)| (command.to_owned(), expected_text));

    let server = Server::start();
    let mut client = server.connect();
    for setup_command in ["DEL k", "BF.ADD k first"] {
        client.run(setup_command);
        let before = server.get_digest();
        for (command, expected_text) in reserve.iter().chain(&others) {
            let error = client.query_error(command);
            assert!(
                error.starts_with("ERR ") && error.contains(expected_text),
                "{command}: {error}"
            );
        }
        assert_eq!(server.get_digest(), before);
    }
}

#[test]
fn errors_never_echo_an_argument() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("BF.ADD there a");
    for (before, after) in [
        ("BF.RESERVE k", "100"),
        ("BF.RESERVE k 0.01", ""),
        ("BF.RESERVE k 0.01 100", ""),
        ("BF.RESERVE k 0.01 100 SEED", ""),
        ("BF.INSERT k", "ITEMS a"),
        ("BF.INFO there", ""),
        ("BF.SCANDUMP there", ""),
    ] {
        for argument in [&b"secret\r\n%s\xc4\x80\xff\0"[..], b""] {
            let after: Vec<_> = after.split_whitespace().collect();
            let error = client.query_error(cmd(before).arg(argument).arg(after));
            assert!(error.starts_with("ERR ") && !error.contains("secret"), "{before}: {error}");
        }
    }
}

#[test]
fn equivalent_creation_commands_create_the_same_filter() {
    let server = Server::start();
    let mut client = server.connect();
    let mut get_digest_after = |command: String| {
        client.run("DEL k");
        client.run(command);
        client.run("BF.ADD k a");
        get_key_digest(&mut client, "k")
    };
    let expected_digest = get_digest_after(format!("BF.RESERVE k 0.0001 50 EXPANSION 4 {SEED}"));
    for spelling in [
        format!("bf.reserve k 1.0E-4 50 expansion 4 {SEED} layout BLOCKED"),
        format!("Bf.Reserve k 1e-04 50 {SEED} Expansion 4"),
        // NRedisStack omits the `EXPANSION` keyword.
        format!("BF.RESERVE k .000100 50 4 {SEED}"),
        format!("BF.INSERT k CAPACITY 50 ERROR 0.0001 EXPANSION 4 {SEED} ITEMS a"),
        format!("bf.insert k {SEED} expansion 4 error 1e-4 capacity 50 items a"),
    ] {
        assert_eq!(get_digest_after(spelling.clone()), expected_digest, "{spelling}");
    }
    assert_ne!(get_digest_after(format!("BF.RESERVE k 0.0001 50 {SEED}")), expected_digest);
    let [high, capped] = [0.4711, 0.25].map(|rate| format!("BF.RESERVE k {rate} 50 {SEED}"));
    assert_eq!(get_digest_after(high), get_digest_after(capped));
}

#[test]
fn boundary_values_are_accepted() {
    let server = Server::start();
    let mut client = server.connect();
    for (key, arguments) in [
        "1e-20 1",
        "0.999999 1",
        "0.01 1 EXPANSION 32768",
        "1e-9 1 LAYOUT elastic",
        "0.999999 1 LAYOUT elastic",
    ]
    .iter()
    .enumerate()
    {
        client.assert_ok(format!("BF.RESERVE {key} {arguments}"));
        client.run(format!("BF.MADD {key} a b c"));
        assert_eq!(client.query_ints(format!("BF.MEXISTS {key} a b c")), [1, 1, 1]);
    }
    client.assert_ok("BF.RESERVE large 0.25 1073741825");
    assert_eq!(get_info_value(&mut client, "large", "CAPACITY"), (1 << 30) + 1);
}

#[test]
fn insert_accepts_keywords_as_items_and_nonscaling_with_expansion() {
    let server = Server::start();
    let mut client = server.connect();
    let command = "BF.INSERT k ERROR 1e-9 EXPANSION 4 NONSCALING ITEMS NOCREATE ITEMS CAPACITY 5";
    assert_eq!(client.query_ints(command), [1, 1, 1, 1]);
    assert_eq!(client.query_map("BF.INFO k")["Expansion rate"], "nil");
}

#[test]
fn unusual_parameters_give_an_error_or_a_working_filter() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        client
            .assert_error_contains(format!("BF.RESERVE k 1000 0.01 LAYOUT {layout}"), "error rate");
        client.assert_ok(format!("BF.RESERVE loose 0.99 3 LAYOUT {layout}"));
        add_items(&mut client, "loose", "item", 0..1000);
        assert_contains_items(&mut client, "loose", "item", 0..1000);
        client.assert_ok("FLUSHALL");
    }
    for layout in LAYERED_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE flat 1e-9 1 EXPANSION 0 LAYOUT {layout}"));
        assert_eq!(client.query_int("BF.ADD flat a"), 1);
        client.assert_error_contains("BF.ADD flat b", "full");
        client.assert_ok("FLUSHALL");
    }
}
