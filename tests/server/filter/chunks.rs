//! `BF.SCANDUMP` and `BF.LOADCHUNK`.

use super::*;

/// Creates a filter with five times its initial capacity in items (three layers if layered), and
/// returns its chunks.
fn create_and_dump_filter(client: &mut Client, key: &str, layout: &str) -> Vec<Chunk> {
    client.assert_ok(format!("BF.RESERVE {key} 0.001 100 LAYOUT {layout}"));
    add_items(client, key, "item", 0..500);
    dump_chunks(client, key)
}

#[test]
fn a_round_trip_gives_the_same_filter() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        let chunks = create_and_dump_filter(&mut client, "source", layout);
        load_chunks(&mut client, "target", &chunks);
        assert_eq!(client.run("BF.INFO target"), client.run("BF.INFO source"));
        assert_eq!(client.run("BF.DEBUG target"), client.run("BF.DEBUG source"));
        assert_eq!(get_key_digest(&mut client, "target"), get_key_digest(&mut client, "source"));
        client.assert_ok("FLUSHALL");
    }
}

#[test]
fn even_an_empty_filter_has_a_header_and_then_data() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 1000 LAYOUT {layout}"));
        assert_eq!(dump_chunks(&mut client, layout).len(), 2);
    }
}

#[test]
fn a_half_loaded_native_filter_returns_errors_instead_of_false_negatives() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        client.assert_ok("FLUSHALL");
        let chunks = create_and_dump_filter(&mut client, "source", layout);
        for chunk in &chunks[..chunks.len() - 1] {
            client.assert_ok(build_load_chunk_command("k", chunk));
            for command in [
                "EXISTS k a",
                "MEXISTS k a",
                "ADD k a",
                "INSERT k ITEMS a",
                "CARD k",
                "SCANDUMP k 0",
            ] {
                client.assert_error_contains(format!("BF.{command}"), "half-loaded");
            }
        }
        load_chunks(&mut client, "k", &chunks[chunks.len() - 1..]);
        assert_contains_items(&mut client, "k", "item", 0..500);
    }
}

#[test]
fn a_native_dump_contains_all_earlier_items_despite_concurrent_growth() {
    let server = Server::start();
    let (mut client, mut scanner) = (server.connect(), server.connect());
    for layout in NATIVE_LAYOUTS {
        client.assert_ok("FLUSHALL");
        create_and_dump_filter(&mut client, "source", layout);
        let mut added_count = 500;
        for chunk in scan_chunks(&mut scanner, "source") {
            client.assert_ok(build_load_chunk_command("target", &chunk));
            add_items(&mut client, "source", "item", added_count..2 * added_count);
            added_count *= 2;
        }
        assert_contains_items(&mut client, "target", "item", 0..500);
    }
}

#[test]
fn a_native_scan_ends_in_an_error_if_the_filter_is_replaced() {
    const SEED: &str = "SEED 000102030405060708090a0b0c0d0e0f";
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        let reserve_command = format!("BF.RESERVE k 0.01 100 {SEED} LAYOUT {layout}");
        for replacement in
            [&reserve_command, "BF.RESERVE k 0.01 100 LAYOUT redisbloom", "COPY copy k"]
        {
            client.run_pipeline(["FLUSHALL", &reserve_command, "COPY k copy", "BF.ADD k a"]);
            let (iterator, _): Chunk = client.query("BF.SCANDUMP k 0");
            client.run_pipeline(["DEL k", replacement]);
            client.assert_error_contains(format!("BF.SCANDUMP k {iterator}"), "replaced");
        }
    }
}

#[test]
fn a_corrupt_or_out_of_order_native_chunk_changes_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        client.assert_ok("FLUSHALL");
        let (chunks, foreign) = (
            create_and_dump_filter(&mut client, "source", layout),
            create_and_dump_filter(&mut client, "other", layout),
        );
        for (index, (iterator, data)) in chunks.iter().enumerate() {
            let flipped = (0..data.len()).map(|position| {
                let mut data = data.clone();
                data[position] ^= 1 << (position % 8);
                (*iterator, data)
            });
            let truncated = (0..data.len()).map(|length| (*iterator, data[..length].to_vec()));
            let mut invalid_chunks: Vec<_> = flipped.chain(truncated).collect();
            invalid_chunks.push((*iterator, [data, &b"\n"[..]].concat()));
            invalid_chunks.extend(
                [i64::MIN, -1, 0, 1, 2, iterator + 1, iterator ^ 1 << 40, i64::MAX]
                    .map(|wrong_iterator| (wrong_iterator, data.clone())),
            );
            for (_, other) in chunks.iter().enumerate().filter(|&(position, _)| position != index) {
                invalid_chunks.extend([
                    other.clone(),
                    (other.0, data.clone()),
                    (*iterator, other.1.clone()),
                ]);
            }
            if index > 0 {
                invalid_chunks
                    .extend([foreign[index].clone(), (*iterator, foreign[index].1.clone())]);
            }

            let before = get_key_digest(&mut client, "k");
            for chunk in &invalid_chunks {
                assert!(
                    client.query_error(build_load_chunk_command("k", chunk)).starts_with("ERR ")
                );
            }
            assert_eq!(get_key_digest(&mut client, "k"), before);
            client.assert_ok(build_load_chunk_command("k", &chunks[index]));
        }
        for chunk in &chunks {
            client.query_error(build_load_chunk_command("k", chunk));
        }
        assert_eq!(get_key_digest(&mut client, "k"), get_key_digest(&mut client, "source"));
    }
}

#[test]
fn a_redisbloom_chunk_that_is_out_of_range_changes_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    let chunks = create_and_dump_filter(&mut client, "k", "redisbloom");
    let (first_end, end) = (chunks[1].0, chunks[3].0);
    let blocked = create_and_dump_filter(&mut client, "other", "blocked");
    let before = get_key_digest(&mut client, "k");
    for (iterator, error) in [
        (i64::MIN, "bad data"),
        (0, "bad data"),
        (7, "bad data"),
        (8, "invalid offset"),
        (first_end + 1, "Too big"),
        (end + 1, "Too big"),
        (end + 8, "invalid offset"),
        (i64::MAX, "invalid offset"),
    ] {
        client.assert_error_contains(build_load_chunk_command("k", &(iterator, vec![0; 8])), error);
    }
    for chunk in chunks[..1].iter().chain(&blocked) {
        client.query_error(build_load_chunk_command("k", chunk));
    }
    assert_eq!(get_key_digest(&mut client, "k"), before);
}

#[test]
fn a_redisbloom_header_with_a_field_out_of_range_creates_no_key() {
    const LAYER_OFFSET: usize = 20;
    let server = Server::start();
    let mut client = server.connect();
    let (iterator, header) = create_and_dump_filter(&mut client, "source", "redisbloom").remove(0);
    let fields: [(&str, usize, &[u8]); 14] = [
        ("total count", 0, &[0xff; 8]),
        ("no layers", 8, &[0; 4]),
        ("layers", 8, &[0xff; 4]),
        ("options", 12, &[0x15]),
        ("no bytes", LAYER_OFFSET, &[0; 8]),
        ("bytes", LAYER_OFFSET, &[0xff; 8]),
        ("no bits", LAYER_OFFSET + 8, &[0; 8]),
        ("bits", LAYER_OFFSET + 8, &[0xff; 4]),
        ("count", LAYER_OFFSET + 16, &[0xff; 8]),
        ("rate", LAYER_OFFSET + 24, &f64::NAN.to_le_bytes()),
        ("bits per entry", LAYER_OFFSET + 32, &f64::INFINITY.to_le_bytes()),
        ("hashes", LAYER_OFFSET + 40, &[0xff; 4]),
        ("capacity", LAYER_OFFSET + 44, &[0; 8]),
        ("log2 bits", LAYER_OFFSET + 52, &[40]),
    ];
    for (name, offset, value) in fields {
        let mut altered = header.clone();
        altered[offset..][..value.len()].copy_from_slice(value);
        assert_eq!(
            client.query_error(build_load_chunk_command("k", &(iterator, altered))),
            "ERR received bad data",
            "{name}"
        );
    }
    for length in (0..header.len()).chain([header.len() + 1]) {
        let mut resized = header.clone();
        resized.resize(length, 0);
        client
            .assert_error_contains(build_load_chunk_command("k", &(iterator, resized)), "bad data");
    }
    assert_eq!(client.query_int("EXISTS k"), 0);
}

#[test]
fn a_redisbloom_scan_fails_if_a_native_filter_replaces_the_key() {
    let server = Server::start();
    let mut client = server.connect();
    let chunks = create_and_dump_filter(&mut client, "k", "redisbloom");
    client.run_pipeline(["DEL k", "BF.ADD k a"]);
    for (iterator, _) in chunks {
        client.assert_error_contains(format!("BF.SCANDUMP k {iterator}"), "replaced");
    }
}

#[test]
fn a_redisbloom_filter_is_half_loaded_until_its_last_chunk_is_loaded() {
    let source = Server::start();
    source.connect().assert_ok("BF.RESERVE k 0.01 10 LAYOUT redisbloom");
    add_items(&mut source.connect(), "k", "item", 0..100);
    let chunks = dump_chunks(&mut source.connect(), "k");
    let (last, earlier) = chunks.split_last().unwrap();
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        load_chunks(client, "k", earlier)
    });
    let mut client = server.connect();
    for command in ["BF.EXISTS k item:99", "BF.CARD k", "BF.ADD k a"] {
        client.assert_error_contains(command, "half-loaded");
    }
    client.assert_ok(build_load_chunk_command("k", last));
    assert_eq!(dump_chunks(&mut client, "k"), chunks);
}

#[test]
fn an_incomplete_load_persists_replicates_and_resumes() {
    for layout in LAYOUTS {
        let mut chunks = Vec::new();
        let server = assert_persists_and_replicates(Server::builder(), |client| {
            client.assert_ok(format!("BF.RESERVE source 0.01 100 LAYOUT {layout}"));
            add_items(client, "source", "item", 0..500);
            chunks = dump_chunks(client, "source");
            load_chunks(client, "header", &chunks[..1]);
            load_chunks(client, "half", &chunks[..2]);
        });
        let mut client = server.connect();
        for (key, loaded_count) in [("header", 1), ("half", 2)] {
            load_chunks(&mut client, key, &chunks[loaded_count..]);
            assert_eq!(get_key_digest(&mut client, key), get_key_digest(&mut client, "source"));
        }
    }
}

#[test]
fn a_filter_above_512_mb_moves_in_chunks_and_through_a_rewritten_aof() {
    const BULK_LIMIT: usize = 512 << 20;
    // An all-zero chunk is sent without its data. At 30 items per MiB, a chunk is all zero with
    // probability e^-30.
    const ITEMS: u64 = 30 * 600;
    for (layout, capacity) in LAYERED_LAYOUTS.into_iter().zip([440_000_000, 450_000_000]) {
        let mut target = Server::builder().config("aof-use-rdb-preamble", "no").start();
        let source = Server::start();
        let (mut source_client, mut target_client) = (source.connect(), target.connect());
        source_client.assert_ok(format!("BF.RESERVE k 0.01 {capacity} NONSCALING LAYOUT {layout}"));
        add_items(&mut source_client, "k", "item", 0..ITEMS);
        let (size, mut transferred_bytes) = (get_info_value(&mut source_client, "k", "SIZE"), 0);
        for chunk in scan_chunks(&mut source_client, "k") {
            target_client.assert_ok(build_load_chunk_command("k", &chunk));
            transferred_bytes += chunk.1.len();
        }
        assert!(
            transferred_bytes > BULK_LIMIT,
            "only {transferred_bytes} bytes of {size} were transferred"
        );
        drop(source);

        target.rewrite_aof();
        target.reconfigure(|builder| builder.config("appendonly", "yes"));
        target.restart();
        let mut target_client = target.connect();
        assert_eq!(
            [get_info_value(&mut target_client, "k", "SIZE"), target_client.query_int("BF.CARD k")],
            [size, ITEMS as i64]
        );
        assert_contains_items(&mut target_client, "k", "item", 0..ITEMS);
        assert!(find_present_items(&mut target_client, "k", "other", 0..ITEMS).is_empty());
    }
}

#[test]
fn chunks_corrupted_by_text_conversion_or_with_the_wrong_iterator_change_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        client.assert_ok("FLUSHALL");
        client.assert_ok(format!("BF.RESERVE source 0.01 1000 LAYOUT {layout}"));
        add_items(&mut client, "source", "item", 0..900);
        let mut request_iterator = 0;
        for chunk in dump_chunks(&mut client, "source") {
            let before = get_key_digest(&mut client, "k");
            let (iterator, data): Chunk = chunk.clone();
            let as_utf8 = String::from_utf8_lossy(&data).into_owned();
            let as_latin1: String = data.iter().map(|&byte| char::from(byte)).collect();
            for text in [as_utf8, as_latin1, data.escape_ascii().to_string()] {
                let error = client
                    .query_error(build_load_chunk_command("k", &(iterator, text.into_bytes())));
                assert!(error.contains("checksum") || error.contains("intact"), "{error}");
            }
            // A common client bug: passing the request's iterator instead of the one returned with
            // the chunk.
            client.assert_error_contains(
                build_load_chunk_command("k", &(request_iterator, data)),
                "iterator",
            );
            assert_eq!(get_key_digest(&mut client, "k"), before);
            client.assert_ok(build_load_chunk_command("k", &chunk));
            request_iterator = iterator;
        }
        assert_contains_items(&mut client, "k", "item", 0..900);
    }
}

#[test]
fn a_window_that_has_just_expired_most_items_is_dumped_in_chunks_of_bounded_work() {
    const EXPIRED_ITEM_COUNT: u64 = 1_000_000;
    /// A chunk reads at most 512 pages of at most about 400 entries.
    const MAX_ENTRIES_PER_CHUNK: u64 = 512 * 400;
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.assert_ok(format!("BF.RESERVE w 1e-6 {EXPIRED_ITEM_COUNT} WINDOW 1h LAYOUT elastic"));
    add_ids(&mut client, "w", 0..EXPIRED_ITEM_COUNT);
    clock.advance(30 * MINUTE);
    let live_ids = EXPIRED_ITEM_COUNT..EXPIRED_ITEM_COUNT + 1000;
    add_ids(&mut client, "w", live_ids.clone());

    // The pause keeps background maintenance from freeing the pages of the expired items.
    let pause = format!("CLIENT PAUSE {DAY} WRITE");
    client.assert_ok(&pause);
    clock.advance(50 * MINUTE);
    let sweep = format!("BF.ADVANCE w {} SWEEP", client.get_time_ms() - SECOND);
    client.run_pipeline(["CLIENT UNPAUSE", &sweep, &pause]);
    let chunks = dump_chunks(&mut client, "w");
    client.assert_ok("CLIENT UNPAUSE");
    let chunk_count = chunks.len() as u64 - 1;
    assert!(chunk_count >= EXPIRED_ITEM_COUNT / MAX_ENTRIES_PER_CHUNK, "{chunk_count} chunks");

    load_chunks(&mut client, "copy", &chunks);
    assert_eq!(count_present(&mut client, "copy", live_ids), 1000);
    assert_eq!(get_key_digest(&mut client, "copy"), get_key_digest(&mut client, "w"));
    assert!(client.query_int("MEMORY USAGE copy") < 200_000);
    assert_eq!(dump_chunks(&mut client, "copy").len(), 2);
}
