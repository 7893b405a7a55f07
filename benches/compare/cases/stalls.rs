//! The longest time for which large values, or many values, block the server's other clients.
//!
//! A row in CPU time measures whole cycles of the event loop. The others are the server's own wall
//! times, which include preemption, so their maxima are meaningful only on an idle machine.

use std::thread::sleep;
use std::time::Duration;

use super::{BenchmarkCase, TENFOLD};
use crate::filters::KEY;
use crate::stall_recorder::{BULK_ITEMS, GENERATION_COUNT, StallRecorder, WINDOW};
use test_support::{Client, HOUR, ServerBinary};

/// The elastic layout's minimum, which gives a large filter with the fewest items.
const MIN_ERROR_RATE: &str = "1e-9";
const WINDOW_COUNT: u64 = 100_000;

pub fn build_cases() -> Vec<BenchmarkCase> {
    vec![
        build_case("elastic window of 20M items", |recorder| {
            measure_elastic_window(recorder, 20_000_000)
        }),
        build_case(&format!("elastic window of 200M items, {TENFOLD}"), |recorder| {
            measure_elastic_window(recorder, 200_000_000)
        }),
        build_case("blocked window", measure_blocked_window),
        build_case("100,000-item bulk add to a blocked filter", measure_page_faults),
        build_case("100,000 windows that expire over maxmemory", expire_windows_over_maxmemory),
        build_case("100,000 tiny windows that expire", expire_tiny_windows),
        build_case("windows that expire among 10M other keys", expire_windows_among_other_keys),
        build_case("BF.SCANDUMP of a window that expired from 40M items", dump_expired_window),
        build_case("1M ids that expire at once", expire_ids),
        build_case("1M bookings that come due at once", write_after_due_bookings),
        build_case("BLOOMGATE.RELOAD of 300,000 overrides", reload_overrides),
    ]
}

fn build_case(name: &str, run_workload: fn(&mut StallRecorder)) -> BenchmarkCase {
    BenchmarkCase::new(format!("Stall, {name}"), move |environment| {
        // Older servers have no latency histograms.
        if !ServerBinary::under_test().has_version(7, 0) {
            return Vec::new();
        }
        let mut recorder = StallRecorder::new(environment);
        run_workload(&mut recorder);
        recorder.measurements
    })
}

/// A window grows from the default capacity, drops a generation, and is cleared.
fn measure_elastic_window(recorder: &mut StallRecorder, item_count: u64) {
    recorder.client.assert_ok(format!(
        "BF.RESERVE {KEY} {MIN_ERROR_RATE} 100 WINDOW {WINDOW}ms LAYOUT elastic"
    ));
    recorder.client.assert_ok("CONFIG RESETSTAT");
    recorder.fill_generations(item_count / GENERATION_COUNT, 100);
    recorder.record_add_percentiles("adds of 100 as it grows");

    recorder.measure_filter_call("an add that rotates", |recorder| {
        recorder.clock.advance(WINDOW / 4);
        recorder.add_items(1, 1);
    });
    recorder.assert_first_item_expired();
    recorder.client.assert_ok("CONFIG RESETSTAT");
    recorder.add_items(item_count / 20, 100);
    recorder.record_add_percentiles("adds of 100 after that");
    recorder.measure_clear();
}

fn measure_blocked_window(recorder: &mut StallRecorder) {
    // Five generations for this capacity take about 2.5 GiB.
    let reserve = format!("BF.RESERVE {KEY} 0.01 950000000 WINDOW {WINDOW}ms LAYOUT blocked");
    // Several items per memory page, so that nearly all pages must be released.
    let items_per_generation = 6 * BULK_ITEMS;
    recorder.client.assert_ok("CONFIG SET bf.max-filter-bytes 240gb");
    recorder.client.assert_ok(&reserve);
    recorder.fill_generations(items_per_generation, BULK_ITEMS);
    recorder.measure_clear();

    recorder.client.assert_ok("FLUSHALL");
    recorder.client.assert_ok(&reserve);
    recorder.fill_generations(items_per_generation, BULK_ITEMS);
    recorder.measure_filter_call("an add that rotates it when idle", |recorder| {
        recorder.clock.advance(2 * WINDOW);
        recorder.add_items(1, 1);
    });
    recorder.assert_first_item_expired();
}

fn measure_page_faults(recorder: &mut StallRecorder) {
    recorder.client.assert_ok(format!("BF.RESERVE {KEY} 0.01 1000000000 LAYOUT blocked"));
    for pages in ["fresh", "written"] {
        recorder.client.assert_ok("CONFIG RESETSTAT");
        recorder.add_items(BULK_ITEMS, BULK_ITEMS);
        let detail = format!("{}, {pages} pages", recorder.format_size());
        let duration = recorder.get_percentile("bf.bulkadd", "p100");
        recorder.record_stall(detail, duration);
        recorder.add_items(20 * BULK_ITEMS, BULK_ITEMS);
    }
}

/// Each window has 5,000 items, of which 2,000 expire.
fn expire_windows_over_maxmemory(recorder: &mut StallRecorder) {
    recorder.create_two_generations(2000, 3000);
    recorder.repeat_command(WINDOW_COUNT - 1, &format!("COPY {KEY} w#"));
    recorder.client.assert_ok("CONFIG SET maxmemory 1mb");
    measure_window_expiry(recorder);
}

fn expire_tiny_windows(recorder: &mut StallRecorder) {
    create_tiny_windows(recorder, WINDOW_COUNT);
    measure_window_expiry(recorder);
}

fn create_tiny_windows(recorder: &mut StallRecorder, count: u64) {
    recorder.repeat_command(count, &format!("BF.INSERT tiny# WINDOW {}ms ITEMS a", WINDOW / 2));
}

/// All windows take the same work, so only the first fifth is timed.
fn measure_window_expiry(recorder: &mut StallRecorder) {
    let get_change_count = |client: &mut Client| -> u64 {
        client.get_info("persistence")["rdb_changes_since_last_save"].parse().unwrap()
    };
    let final_count = get_change_count(&mut recorder.client) + WINDOW_COUNT / 5;
    recorder.measure_expiry("a fifth", |client| get_change_count(client) >= final_count);
    recorder.record_cycles();
}

/// The tiny windows start a keyspace scan. It takes minutes, so two seconds of it are measured.
fn expire_windows_among_other_keys(recorder: &mut StallRecorder) {
    recorder.client.assert_ok("DEBUG POPULATE 10000000");
    recorder.create_two_generations(300_000, 1000);
    recorder.repeat_command(8, &format!("COPY {KEY} w#"));
    create_tiny_windows(recorder, 1000);
    recorder.measure_expiry("8 large ones", |client| {
        (1..=8).all(|number| client.query_int(format!("MEMORY USAGE w{number}")) < 50_000)
    });
    sleep(Duration::from_secs(2));
    recorder.record_cycles();
    let visited_count = recorder.client.get_info_number("bf_maintenance_keys_visited");
    assert!(visited_count > 2000, "no scan ran: {visited_count} keys were visited");
}

fn dump_expired_window(recorder: &mut StallRecorder) {
    recorder.create_two_generations(40_000_000, 1000);
    // The pause keeps background maintenance from freeing the pages of the expired items.
    let pause = format!("CLIENT PAUSE {} WRITE", 2 * WINDOW);
    recorder.client.assert_ok(&pause);
    recorder.expire_first_generation();
    let sweep = format!("BF.ADVANCE {KEY} {} SWEEP", recorder.client.get_time_ms() - 1000);
    recorder.client.run_pipeline(["CLIENT UNPAUSE".into(), sweep, pause]);
    recorder.reset_statistics();
    let mut iterator = 0;
    loop {
        (iterator, _) =
            recorder.client.query::<(i64, Vec<u8>)>(format!("BF.SCANDUMP {KEY} {iterator}"));
        if iterator == 0 {
            break;
        }
    }
    recorder.record_cycles();
}

/// First the key expires with its ids. Then a calendar rule keeps it, and maintenance removes them.
fn expire_ids(recorder: &mut StallRecorder) {
    let open_calls = |recorder: &mut StallRecorder, period| {
        recorder
            .repeat_command(1_000_000, &format!("RL.ALLOW {KEY} {period} 1000000 ID # LEASE 10m"));
    };
    open_calls(recorder, "10m");
    recorder.measure_call("with their key", |recorder| recorder.clock.advance(HOUR));
    assert_eq!(recorder.client.query_int("DBSIZE"), 0);
    open_calls(recorder, "YEAR");
    // The slices are the same, and the pauses between them are shorter.
    recorder.client.assert_ok("CONFIG SET maxmemory 1mb");
    recorder.measure_expiry("all over maxmemory", |client| {
        client.query_int(format!("MEMORY USAGE {KEY}")) < 300_000
    });
    recorder.record_cycles();
}

fn write_after_due_bookings(recorder: &mut StallRecorder) {
    recorder.client.run(format!("RL.BLOCK {KEY} 1h"));
    recorder.repeat_command(1_000_000, &format!("RL.BOOK {KEY} 1ms 1 1d 2000000 MAXWAIT 1d"));
    recorder.measure_call("the next write", |recorder| {
        recorder.clock.advance(2 * HOUR);
        assert_eq!(recorder.client.query_int(format!("RL.ALLOW {KEY} 1d 2000000")), 1);
    });
}

/// Each file has about 16 MiB, and replaces one of that size.
fn reload_overrides(recorder: &mut StallRecorder) {
    for (detail, distinct_count) in
        [("100 distinct limits", 100), ("all limits distinct", u64::MAX)]
    {
        let overrides = (0..300_000).map(|number| {
            let limit = 1_000_000 + number % distinct_count;
            format!("override pro rl:customer:{number:06} 1m 600 MONTH {limit}\n")
        });
        recorder.write_definitions(&(overrides.collect::<String>() + "policy pro 1m 60"));
        recorder.client.assert_ok("BLOOMGATE.RELOAD");
        recorder.measure_call(detail, |recorder| recorder.client.assert_ok("BLOOMGATE.RELOAD"));
    }
}
