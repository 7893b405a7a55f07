//! `RL.BOOK`.

use std::thread;

use super::*;

/// Returns the booked flag, the wait in ms and the receipt.
#[track_caller]
fn book_slot(client: &mut Client, arguments: &str) -> [i64; 3] {
    client.query(format!("RL.BOOK k {arguments}"))
}

#[test]
fn six_jobs_under_two_a_minute_wait_0_0_60_60_120_and_120_seconds() {
    let server = Server::start();
    let mut client = server.connect();
    for minutes in [0, 0, 1, 1, 2, 2] {
        let [booked, wait, receipt] = book_slot(&mut client, "1m 2");
        assert_eq!(booked, 1);
        assert_duration_near(wait, minutes * MINUTE);
        assert!(receipt <= client.get_time_ms() + wait);
    }
}

#[test]
fn a_wait_above_maxwait_books_nothing_and_is_reported() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(book_slot(&mut client, "2h 1 MAXWAIT 0")[..2], [1, 0]);
    let digest = server.get_digest();
    for limit in ["", "MAXWAIT 0", "MAXWAIT 0s", "MAXWAIT 90m"] {
        let [booked, wait, receipt] = book_slot(&mut client, &format!("2h 1 {limit}"));
        assert_eq!([booked, receipt], [0, 0]);
        assert_duration_near(wait, 2 * HOUR);
    }
    assert_eq!((book_slot(&mut client, "2h 1 COST 2"), server.get_digest()), ([0, -1, 0], digest));
}

#[test]
fn allow_does_not_bypass_bookings_and_a_cancellation_moves_no_other_booking() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    let slots =
        ["", "", "ID second", "ID last"].map(|id| book_slot(&mut client, &format!("1m 1 {id}"))[2]);
    assert_duration_near(query_info(&mut client, "RL.ALLOW k 1m 100").retry_after, 3 * MINUTE);
    assert_eq!(
        [
            client.query_int(format!("RL.REFUND k {} 1", slots[1])),
            client.query_int("RL.SETTLE k second 0")
        ],
        [1, 1]
    );
    clock.advance(MINUTE);
    let [booked, wait, receipt] = book_slot(&mut client, "1m 1 ID last");
    assert_eq!([booked, receipt], [1, slots[3]]);
    assert_duration_near(wait, 2 * MINUTE);
    assert_eq!(
        [client.query_int("RL.SETTLE k last 0"), client.query_int("RL.ALLOW k 1m 1")],
        [1, 1]
    );
}

#[test]
fn a_large_cost_is_not_starved_by_a_stream_of_small_ones() {
    let server = Server::start();
    let mut client = server.connect();
    let mut slots: Vec<_> = (0..5).map(|_| (book_slot(&mut client, "200ms 10")[2], 1)).collect();
    let [booked, wait, slot] = book_slot(&mut client, "200ms 10 COST 8");
    assert!(booked == 1 && wait <= 200);
    slots.push((slot, 8));
    slots.extend((0..30).map(|_| (book_slot(&mut client, "200ms 10")[2], 1)));
    assert!(slots.is_sorted_by_key(|&(time, _)| time));
    for &(end, _) in &slots {
        let in_period = slots.iter().filter(|(time, _)| (end - 199..=end).contains(time));
        assert!(in_period.map(|(_, cost)| cost).sum::<i64>() <= 10);
    }
}

#[test]
fn twenty_paced_workers_get_equal_slot_counts_although_half_wake_late() {
    let server = Server::start();
    let run_worker = |mut client: Client, lateness: u64| {
        let slots = (0..4).map(|_| {
            let [booked, wait, slot] = book_slot(&mut client, "25ms 1");
            sleep(Duration::from_millis(wait as u64 + lateness));
            (booked == 1).then_some(slot).unwrap()
        });
        slots.collect::<Vec<_>>()
    };
    // The lockout delays the first slot until every worker has booked.
    server.connect().run("RL.BLOCK k 500ms");
    let slots_by_worker = thread::scope(|scope| {
        let workers: Vec<_> = (0..20)
            .map(|worker| (server.connect(), worker % 2 * 2))
            .map(|(client, lateness)| scope.spawn(move || run_worker(client, lateness)))
            .collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect::<Vec<_>>()
    });
    let mut slots = slots_by_worker.concat();
    slots.sort_unstable();
    assert!(slots.windows(2).all(|pair| pair[1] - pair[0] >= 25));
    // Each worker has 3 of the first 60 slots, or 2 to 4 under CPU load.
    let slot_counts: Vec<_> = slots_by_worker
        .iter()
        .map(|worker_slots| worker_slots.iter().filter(|&&slot| slot < slots[60]).count())
        .collect();
    assert!(slot_counts.iter().all(|slot_count| (2..=4).contains(slot_count)), "{slot_counts:?}");
}

#[test]
fn a_lockout_delays_every_following_booking() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.BLOCK k 30"), 30 * SECOND);
    (0..3).for_each(|_| assert_duration_near(book_slot(&mut client, "1s 100")[1], 30 * SECOND));
}

#[test]
fn bookings_and_leases_keep_their_waits_through_a_restart_on_an_earlier_clock() {
    let (mut server, clock) = start_server_at(1_800_000_000);
    server.connect().run_pipeline([
        "RL.BOOK k 20m 1",
        "RL.BOOK k 20m 1",
        "RL.BOOK k 20m 1 ID last",
        "SAVE",
    ]);
    server.stop();
    clock.jump_wall_clock(-3 * HOUR);
    server.start_process();
    assert_duration_near(book_slot(&mut server.connect(), "20m 1 ID last")[1], 40 * MINUTE);
    assert_duration_near(book_slot(&mut server.connect(), "20m 1")[1], HOUR);
}

#[test]
fn a_repeated_id_whose_slot_is_in_a_lockout_is_booked_after_it_and_charged_once() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    client.run_pipeline([
        "RL.BOOK k 1m 1 1h 99 ID a",
        "RL.BOOK k 1m 1 1h 99 ID b",
        "RL.BLOCK k 90",
    ]);
    assert_eq!(book_slot(&mut client, "1m 1 1h 99 ID b MAXWAIT 1m")[0], 0);
    let [booked, wait, slot] = book_slot(&mut client, "1m 1 1h 99 ID b");
    assert_eq!(booked, 1);
    assert_duration_near(wait, 90 * SECOND);
    clock.advance(90 * SECOND);
    assert_eq!(book_slot(&mut client, "1m 1 1h 99 ID b"), [1, 0, slot]);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 99").remaining, 97);
}

/// The CPU time of a full scan of the key is the unit, so that the result does not depend on load.
#[test]
fn a_write_does_not_visit_each_of_a_million_due_bookings() {
    const CHUNK_BOOKINGS: i64 = 1 << 16;
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    let now = client.get_time_ms() + MINUTE;
    clock.advance(MINUTE);
    client.assert_ok(cmd("RL.APPLY k").arg(encode_record(1, [now, DAY, 2 * DAY, 0, 0])));
    for first in (0..16).map(|chunk| HOUR + chunk * CHUNK_BOOKINGS) {
        let ones = std::iter::repeat_n(1, 2 * CHUNK_BOOKINGS as usize - 1);
        client.assert_ok(
            cmd("RL.APPLY k").arg(encode_record(12, [3660 * DAY - first].into_iter().chain(ones))),
        );
    }
    clock.advance(2 * HOUR);
    let mut measure_cpu_seconds = |command: &str| {
        let read_cpu_seconds = |client: &mut Client| -> f64 {
            let cpu = client.get_info("cpu");
            ["used_cpu_user", "used_cpu_sys"]
                .iter()
                .map(|&field| cpu[field].parse::<f64>().unwrap())
                .sum()
        };
        let start_seconds = read_cpu_seconds(&mut client);
        client.run(command);
        read_cpu_seconds(&mut client) - start_seconds
    };
    let [scan, write] =
        ["DEBUG DIGEST-VALUE k", "RL.ALLOW k 1d 2000000"].map(&mut measure_cpu_seconds);
    assert!(write < scan / 4.0, "{write} s for the write, {scan} s for the scan");
    assert_eq!(
        query_info(&mut client, "RL.PEEK k 1d 2000000").remaining,
        2_000_000 - 16 * CHUNK_BOOKINGS - 1
    );
}
