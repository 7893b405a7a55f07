//! `BF.BULKADD` and `BF.BULKEXISTS`.

use redis::Value;

use super::*;

const MAX_ITEMS: usize = 1 << 20;
const BULK_COMMANDS: [&str; 2] = ["BF.BULKADD", "BF.BULKEXISTS"];

/// Packs `results` into bytes, most significant bit first, padded with zeros.
fn pack_bitmap(results: &[i64]) -> Vec<u8> {
    let byte =
        |bits: &[i64]| bits.iter().zip((0..8).rev()).map(|(bit, index)| bit << index).sum::<i64>();
    results.chunks(8).map(|bits| byte(bits) as u8).collect()
}

#[test]
fn bulk_and_ordinary_commands_agree_on_every_item() {
    let server = Server::start();
    let (mut client, mut random) = (server.connect(), fastrand::Rng::with_seed(1));
    let option_sets = [
        SEED.to_owned(),
        format!("{SEED} LAYOUT elastic"),
        format!("{SEED} OVERFILL"),
        format!("{SEED} WINDOW 1d LAYOUT blocked"),
        format!("{SEED} WINDOW 1d"),
        "LAYOUT redisbloom".to_owned(),
    ];
    for options in option_sets {
        client.run("FLUSHALL");
        // The error rate is high, so that false positives are compared too.
        client.assert_ok(format!("BF.RESERVE bulk 0.2 200 {options}"));
        client.run("COPY bulk ordinary");
        for count in [1, 7, 8, 9, 63, 64, 65, 1025, 3000] {
            for (width, is_lines) in [(1, false), (2, false), (33, false), (2, true), (70, true)] {
                let mut byte =
                    || if is_lines { random.alphanumeric() as u8 } else { random.u8(..) };
                let items: Vec<Vec<u8>> =
                    (0..count).map(|_| (0..width).map(|_| byte()).collect()).collect();
                let (framing, data) = match is_lines {
                    true => ("LINES".to_owned(), items.join(&b'\n')),
                    false => (format!("WIDTH {width}"), items.concat()),
                };
                let bulk = |prefix: &str| cmd(&format!("{prefix} {framing}")).arg(&data).clone();
                let present = client.query_ints(cmd("BF.MEXISTS ordinary").arg(&items));
                assert_eq!(client.query_bytes(bulk("BF.BULKEXISTS bulk")), pack_bitmap(&present));
                assert_eq!(
                    client.query_int(bulk("BF.BULKEXISTS bulk COUNT")),
                    present.iter().sum::<i64>()
                );
                let new = client.query_ints(cmd("BF.MADD ordinary").arg(&items));
                assert_eq!(client.query_bytes(bulk("BF.BULKADD bulk")), pack_bitmap(&new));
            }
        }
        assert_eq!(
            get_key_digest(&mut client, "bulk"),
            get_key_digest(&mut client, "ordinary"),
            "{options}"
        );
    }
}

#[test]
fn the_reply_is_a_string_in_the_order_of_getbit_under_both_protocols() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(format!("BF.INSERT f ERROR {NEGLIGIBLE_ERROR_RATE} ITEMS a j"));
    let reply = client.query_bytes("BF.BULKEXISTS f WIDTH 1 abcdefghij");
    client.assert_ok(cmd("SET reply").arg(reply));
    assert_eq!(
        [0, 1, 8, 9].map(|index| client.query_int(format!("GETBIT reply {index}"))),
        [1, 0, 0, 1]
    );
    for mut raw in [server.connect_raw(), server.connect_raw().switch_to_resp3()] {
        assert_eq!(raw.run("bf.bulkexists f width 1 abcdefghij"), b"$2\r\n\x80\x40\r\n");
        assert_eq!(raw.run("bf.bulkexists f width 1 count abcdefghij"), b":2\r\n");
    }
}

#[test]
fn line_endings_and_byte_order_marks_do_not_change_the_items() {
    let server = Server::start();
    let mut client = server.connect();
    let lines = ["first", "", "inner space", "naïve", "first", "", "", "a\tb", "COUNT"];
    let items: Vec<_> = lines.into_iter().filter(|line| !line.is_empty()).collect();
    let reserve = |key: &str| format!("BF.RESERVE {key} {NEGLIGIBLE_ERROR_RATE} 100 {SEED}");
    client.assert_ok(reserve("ordinary"));
    client.run(cmd("BF.MADD ordinary").arg(items));
    for (byte_order_mark, ending) in
        [("", "\n"), ("", "\r\n"), ("\u{FEFF}", "\n"), ("\u{FEFF}", "\r\n")]
    {
        for final_ending in ["", ending] {
            let file = format!("{byte_order_mark}{}{final_ending}", lines.join(ending));
            client.run("DEL f");
            client.assert_ok(reserve("f"));
            let new = client.query_bytes(cmd("BF.BULKADD f LINES").arg(&file));
            assert_eq!(new, pack_bitmap(&[1, 0, 1, 1, 0, 0, 0, 1, 1]), "{file:?}");
            assert_eq!(
                get_key_digest(&mut client, "f"),
                get_key_digest(&mut client, "ordinary"),
                "{file:?}"
            );
            // An empty line is not the empty item.
            assert_eq!(client.query_int(cmd("BF.ADD f").arg("")), 1);
            let present = client.query_bytes(cmd("BF.BULKEXISTS f LINES").arg(&file));
            assert_eq!(present, pack_bitmap(&[1, 0, 1, 1, 1, 0, 0, 1, 1]), "{file:?}");
        }
    }
}

#[test]
fn only_a_non_empty_add_without_nocreate_creates_a_filter() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_bytes("BF.BULKEXISTS f WIDTH 1 abcdefghi"), [0, 0]);
    client.assert_error_contains("BF.BULKADD f LINES NOCREATE a", "ERR not found");
    client.assert_error_contains(cmd("BF.BULKADD f LINES NOCREATE").arg(""), "ERR not found");
    for (data, reply) in [("", &[][..]), ("\u{FEFF}", &[]), ("\n\r\n", &[0])] {
        assert_eq!(client.query_bytes(cmd("BF.BULKADD f LINES").arg(data)), reply);
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
    assert_eq!(client.query_bytes("BF.BULKADD f LINES a"), [0x80]);
    client.run("BF.ADD ordinary a");
    assert_eq!(client.query_map("BF.STATS f"), client.query_map("BF.STATS ordinary"));
    assert_eq!(client.query_int("BF.BULKADD f LINES NOCREATE COUNT a"), 0);
}

#[test]
fn invalid_arguments_and_data_get_an_error_that_names_the_cause() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("SET text x");
    for command in BULK_COMMANDS {
        for (options, data, cause) in [
            ("WIDTH 3", &b"abcd"[..], "multiple of WIDTH"),
            ("WIDTH 9223372036854775807", b"abcd", "multiple of WIDTH"),
            ("WIDTH 0", b"", "WIDTH must be"),
            ("WIDTH -1", b"a", "WIDTH must be"),
            ("WIDTH", b"1", "WIDTH must be"),
            ("COUNT", b"a", "WIDTH n or LINES"),
            ("LINES WIDTH 1", b"a", "WIDTH n or LINES"),
            ("LINES a", b"b", "data last"),
            ("LINES", b"\xFF\xFEa\0\n\0", "UTF-16"),
            ("LINES", b"\xFE\xFF\0a\0\n", "UTF-16"),
            ("LINES", b"a\rb\r", "bare CR"),
            ("LINES", b"a\rb\rc\n", "bare CR"),
            ("", b"LINES", "wrong number of arguments"),
        ] {
            client.assert_error_contains(cmd(&format!("{command} f {options}")).arg(data), cause);
        }
        for data in ["a", ""] {
            client.assert_error_contains(
                cmd(&format!("{command} text LINES")).arg(data),
                "WRONGTYPE",
            );
        }
    }
    client.assert_error_contains("BF.BULKEXISTS f LINES NOCREATE a", "NOCREATE");
    assert_eq!(client.query_int("EXISTS f"), 0);
    assert_eq!(client.query_int(cmd("BF.BULKADD f WIDTH 2 COUNT").arg(b"\xFF\xFE")), 1);
}

/// Returns the minimum `SLOWLOG` duration of three calls of `run`.
fn measure_min_microseconds(client: &mut Client, mut run: impl FnMut(&mut Client)) -> i64 {
    client.assert_ok("CONFIG SET slowlog-log-slower-than 0");
    let samples = (0..3).map(|_| {
        run(client);
        let (entry,): (Vec<Value>,) = client.query("SLOWLOG GET 1");
        redis::from_redis_value_ref(&entry[2]).unwrap()
    });
    samples.min().unwrap()
}

#[test]
fn a_call_over_the_item_limit_is_rejected_quickly_and_adds_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for framing in ["WIDTH 2", "LINES"] {
        let bulk = |command: &str, data: &[u8]| {
            cmd(&format!("{command} f COUNT {framing}")).arg(data).clone()
        };
        let [max_data, one_over_limit, far_over_limit] =
            [MAX_ITEMS, MAX_ITEMS + 1, 8 * MAX_ITEMS].map(|count| b"a\n".repeat(count));
        for command in BULK_COMMANDS {
            client.assert_error_contains(bulk(command, &one_over_limit), "1048576");
        }
        let oversized_command = bulk("BF.BULKADD", &far_over_limit);
        let reject_micros = measure_min_microseconds(&mut client, |client| {
            client.assert_error_contains(&oversized_command, "1048576")
        });
        assert_eq!(client.query_int("DBSIZE"), 0);
        let at_limit = bulk("BF.BULKADD", &max_data);
        let add_micros = measure_min_microseconds(&mut client, |client| _ = client.run(&at_limit));
        assert!(
            reject_micros < add_micros / 4,
            "{framing}: {reject_micros} µs against {add_micros}"
        );
        assert_eq!(client.query_int(bulk("BF.BULKEXISTS", &max_data)), MAX_ITEMS as i64);
        client.run("DEL f");
    }
    let unterminated = [&b"a\n".repeat(MAX_ITEMS)[..], b"a"].concat();
    client.assert_error_contains(cmd("BF.BULKADD f LINES").arg(unterminated), "1048576");
}

#[test]
fn an_add_whose_new_items_do_not_fit_is_rejected_atomically() {
    let server = Server::builder().module_args("max-filter-bytes 2000000").start();
    let mut client = server.connect();
    for (options, cause) in [
        ("1000 NONSCALING", "ERR non scaling filter is full"),
        ("1000 NONSCALING LAYOUT redisbloom", "ERR non scaling filter is full"),
        ("1 EXPANSION 1", "4096"),
        ("20000 EXPANSION 200", "max-filter-bytes"),
        ("20000 EXPANSION 200 WINDOW 1d", "max-filter-bytes"),
    ] {
        client.run("DEL f");
        client.assert_ok(format!("BF.RESERVE f {NEGLIGIBLE_ERROR_RATE} {options}"));
        let max_capacity: u64 = client.query_map("BF.STATS f")["max-capacity"].parse().unwrap();
        add_ids(&mut client, "f", 0..100);
        let before = get_key_digest(&mut client, "f");
        client
            .assert_error_contains(build_bulk_command("BF.BULKADD f", 0..max_capacity + 1), cause);
        assert_eq!(get_key_digest(&mut client, "f"), before, "{options}");
        // Stored items need no capacity, and a duplicate counts once.
        let data: Vec<u8> =
            (0..max_capacity).chain(0..max_capacity).flat_map(u64::to_le_bytes).collect();
        assert_eq!(
            client.query_int(cmd("BF.BULKADD f WIDTH 8 COUNT").arg(data)),
            max_capacity as i64 - 100
        );
        assert_eq!(add_ids(&mut client, "f", 0..max_capacity), 0);
    }
    let server = Server::builder().module_args("max-filter-bytes 1000000").start();
    let mut client = server.connect();
    client.assert_error_contains(
        build_bulk_command("BF.BULKADD missing", 0..1_000_000),
        "max-filter-bytes",
    );
    assert_eq!(client.query_int("EXISTS missing"), 0);
}

#[test]
fn a_call_over_the_limit_on_items_times_layers_is_rejected() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE f 0.01 250 EXPANSION 1");
    client.assert_error_contains(
        build_bulk_command("BF.BULKADD f", 0..1_000_000),
        "items times the filter's layers",
    );
    assert_eq!(client.query_int("BF.CARD f"), 0);
    add_ids(&mut client, "f", 0..50_000);
    client.assert_error_contains(
        build_bulk_command("BF.BULKEXISTS f", 0..1_000_000),
        "items times the filter's layers",
    );
    assert_eq!(count_present(&mut client, "f", 0..50_000), 50_000);
}

/// The allocator rounds each layer up to a size class, so near the limit the first layers of a call
/// can use memory that the estimate assigned to the last.
#[test]
fn near_maxmemory_a_bulk_add_is_atomic() {
    const ITEMS: u64 = 3000;
    let server = Server::start();
    let mut client = server.connect();
    let filter = "1e-20 10 EXPANSION 1";
    let required_bytes: i64 =
        client.query_map(format!("BF.ESTIMATE {filter} ITEMS {ITEMS}"))["bytes"].parse().unwrap();
    let mut outcomes = [0, 0];
    for free_bytes in (0..required_bytes + 200_000).step_by(4000) {
        client.assert_ok("CONFIG SET maxmemory 0");
        client.run("DEL f");
        client.assert_ok(format!("BF.RESERVE f {filter}"));
        let used = client.get_info_number("used_memory");
        client.assert_ok(format!("CONFIG SET maxmemory {}", used + free_bytes));
        let outcome = client.try_run(build_bulk_command("BF.BULKADD f", 0..ITEMS));
        let expected = if outcome.is_ok() { ITEMS as i64 } else { 0 };
        assert_eq!(count_present(&mut client, "f", 0..ITEMS), expected, "{:?}", outcome.err());
        outcomes[usize::from(outcome.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

#[test]
fn each_byte_order_mark_in_concatenated_files_is_stripped() {
    let server = Server::start();
    let mut client = server.connect();
    let joined = "\u{feff}a\r\nb\r\n\u{feff}\u{feff}c\n\u{feff}";
    assert_eq!(client.query_int(cmd("BF.BULKADD k LINES COUNT").arg(joined)), 3);
    assert_eq!(client.query_ints("BF.MEXISTS k a b c"), [1; 3]);
}

#[test]
fn data_that_is_not_lines_of_text_gets_an_error_that_names_the_line() {
    let server = Server::start();
    let mut client = server.connect();
    for (data, cause) in [
        (
            &b"\x1f\x8b\x08\x00\r\x01"[..],
            "line 1 of data has a NUL, so the file is probably compressed",
        ),
        (b"a\0\r\0\n\0b\0", "UTF-16"),
        (b"a\nb\n\0c", "line 3 of data has a NUL"),
        (b"a\r\nb\rc\r\n", "line 2 of data has a bare CR"),
        (b"a\nb\r", "line 2 of data has a bare CR"),
        (b"COUNT", "redis-cli -x"),
        (b"nocreate", "redis-cli -x"),
    ] {
        client.assert_error_contains(cmd("BF.BULKADD k LINES").arg(data), cause);
        client.assert_error_contains(cmd("BF.BULKEXISTS k LINES").arg(data), cause);
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}
