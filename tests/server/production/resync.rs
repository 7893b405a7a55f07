//! Full resync, partial resync and promotion under load.

use super::load::{Workload, connect_workers};
use super::select_quick_or_stress;
use test_support::{Server, ServerBuilder, wait_until};

fn get_step_count() -> u64 {
    select_quick_or_stress(300, 10_000)
}

/// Starts a primary whose backlog is large enough for a partial resync even on a slow machine.
fn start_primary() -> Server {
    Server::builder().config("repl-backlog-size", "256mb").start()
}

/// Runs `event` while the workload runs, with `get_step_count()` steps before and after it.
fn run_under_load<T>(load: &mut Workload, primary: &Server, event: impl FnOnce() -> T) -> T {
    let mut result = None;
    load.run_during(connect_workers(primary), |progress| {
        progress.wait_for_steps(get_step_count());
        result = Some(event());
        progress.wait_for_steps(get_step_count());
    });
    result.unwrap()
}

fn start_synced_replica(builder: ServerBuilder, primary: &Server) -> Server {
    let replica = builder.replica_of(primary).start();
    replica.wait_for_sync(primary);
    replica
}

#[track_caller]
pub fn assert_same_data(primary: &Server, replica: &Server) {
    // Otherwise a key could expire between the two digests.
    primary.connect().assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    // Background maintenance also writes, so the digests are comparable only if the replication
    // offset is unchanged.
    let get_offset = || primary.connect().get_info_number("master_repl_offset");
    let mut digests = (String::new(), String::new());
    wait_until("the replication offset is stable", || {
        let before = get_offset();
        replica.wait_for_sync(primary);
        digests = (replica.get_digest(), primary.get_digest());
        get_offset() == before
    });
    assert_eq!(digests.0, digests.1);
}

#[test]
fn a_full_resync_gives_equal_digests_in_disk_and_diskless_mode() {
    let (primary, mut load) = (start_primary(), Workload::new());
    for (diskless_sync, diskless_load) in [("no", "disabled"), ("yes", "swapdb")] {
        primary.connect().assert_ok(format!("CONFIG SET repl-diskless-sync {diskless_sync}"));
        let builder = Server::builder().config("repl-diskless-load", diskless_load);
        let replica =
            run_under_load(&mut load, &primary, || start_synced_replica(builder, &primary));
        assert_same_data(&primary, &replica);
        assert_eq!(replica.dir().join("dump.rdb").exists(), diskless_sync == "no");
    }
}

#[test]
fn a_partial_resync_gives_equal_digests() {
    let (primary, mut load) = (start_primary(), Workload::new());
    let (replica, mut client) = (primary.start_replica(), primary.connect());
    run_under_load(&mut load, &primary, || {
        replica.wait_for_sync(&primary);
        assert_eq!(client.query_int("CLIENT KILL TYPE replica"), 1);
    });
    assert_same_data(&primary, &replica);
    assert_eq!(
        (client.get_info_number("sync_full"), client.get_info_number("sync_partial_ok")),
        (1, 1)
    );
}

#[test]
fn a_replica_with_other_settings_and_lower_limits_has_the_same_data() {
    let (primary, mut load) = (start_primary(), Workload::new());
    let settings =
        "error-rate 0.2 initial-size 3 expansion-factor 0 layout redisbloom max-filter-bytes 1";
    let builder = Server::builder().module_args(settings).config("maxmemory", 1);
    let replica = run_under_load(&mut load, &primary, || start_synced_replica(builder, &primary));
    let mut client = primary.connect();
    let payload = client.query_bytes("DUMP {0}default");
    client.assert_ok(redis::cmd("RESTORE").arg(("restored", 0, payload)));
    assert_eq!(client.query_int("COPY restored copied"), 1);
    assert_same_data(&primary, &replica);
}

#[test]
fn a_promoted_replica_has_all_writes_and_its_old_primary_replicates_it() {
    let (mut primary, mut load) = (start_primary(), Workload::new());
    let mut replica = primary.start_replica();
    for _ in 0..select_quick_or_stress(2, 10) {
        load.run(&primary, get_step_count());
        assert_same_data(&primary, &replica);
        replica.connect().assert_ok("REPLICAOF NO ONE");
        std::mem::swap(&mut primary, &mut replica);
        let replicaof_command = format!("REPLICAOF 127.0.0.1 {}", primary.port());
        run_under_load(&mut load, &primary, || replica.connect().assert_ok(replicaof_command));
        load.assert_stored_in(&mut primary.connect().connection);
    }
    assert_same_data(&primary, &replica);
}
