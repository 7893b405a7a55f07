//! `kill -9` under load, with `appendfsync always`.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::load::{Workload, connect_workers};
use super::select_quick_or_stress;
use test_support::{Server, wait_until};

/// A value of `rdb-key-save-delay` at which no save ends during the test.
const STALLED_SAVE_DELAY_MICROS: u64 = 60_000_000;

/// The commands that run shortly before each kill, used in rotation.
const PRE_KILL_COMMANDS: [&[&str]; 4] = [
    &[],
    &["BGSAVE"],
    &["CONFIG SET aof-use-rdb-preamble yes", "BGREWRITEAOF"],
    &["CONFIG SET aof-use-rdb-preamble no", "BGREWRITEAOF"],
];

/// Kills the save or rewrite child if `log` shows an unfinished one, and returns whether it does.
/// In Redis 6.2 an orphaned child keeps the client sockets open.
fn kill_unfinished_child(log: &str) -> bool {
    let started = log.lines().find_map(|line| line.split_once("started by pid "));
    let Some((_, pid)) = started.filter(|_| !log.contains("with success")) else { return false };
    // `kill` fails if the child has just exited.
    Command::new("sh").arg("-c").arg(format!("kill -9 {pid}")).output().unwrap();
    true
}

#[test]
fn no_acknowledged_write_is_lost_to_kill_9() {
    let mut server = Server::builder()
        .config("appendonly", "yes")
        .config("appendfsync", "always")
        // Extends a save to about the maximum sleep below, so that kills occur both before and
        // after it ends.
        .config("rdb-key-save-delay", 300)
        .start();
    let (mut load, mut random) = (Workload::new(), fastrand::Rng::with_seed(9));
    let (kill_count, mut interrupted_save_count) = (select_quick_or_stress(8, 200), 0);
    for (round, commands) in PRE_KILL_COMMANDS.iter().cycle().take(kill_count).enumerate() {
        let (mut client, log_offset) = (server.connect(), server.read_log().len());
        // In rounds 1 and 2, which write the RDB format, the child cannot finish before the kill.
        let is_child_stalled = matches!(round, 1 | 2);
        if is_child_stalled {
            client.assert_ok(format!("CONFIG SET rdb-key-save-delay {STALLED_SAVE_DELAY_MICROS}"));
        }
        load.run_during(connect_workers(&server), |progress| {
            progress.wait_for_steps(random.u64(20..100));
            commands.iter().for_each(|command| drop(client.run(command)));
            sleep(Duration::from_micros(random.u64(..100_000)));
            server.kill();
            let was_saving = kill_unfinished_child(&server.read_log()[log_offset..]);
            assert!(was_saving || !is_child_stalled, "round {round}: no save was in progress");
            interrupted_save_count += usize::from(was_saving);
        });

        // The killed child can keep the listening socket open briefly.
        let address = (Ipv4Addr::LOCALHOST, server.port());
        wait_until("the port is free", || TcpStream::connect(address).is_err());
        server.start_process();
        load.assert_stored_in(&mut server.connect().connection);
    }
    println!(
        "{kill_count} kills, {interrupted_save_count} during a save or rewrite: {}",
        load.format_summary()
    );
}
