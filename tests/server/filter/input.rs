//! Client input that could lose items: text files, and `BF.ADVANCE`.

use std::fs;
use std::process::Command;

use super::*;

const PADDED_TEXT: &str = "http://a.test/ \n \t \r\n\tb c\t\r\n";
const WINDOWS_1252_TEXT: &[u8] = b"tea \ncaf\xE9\n";

#[test]
fn lines_are_trimmed_on_the_primary_and_in_every_replay() {
    for layout in LAYOUTS {
        let server = assert_persists_and_replicates(Server::builder(), |client| {
            client.assert_ok(format!("BF.RESERVE f 1e-9 100 LAYOUT {layout}"));
            assert_eq!(
                client.query_bytes(cmd("BF.BULKADD f LINES").arg(PADDED_TEXT)),
                [0b1010_0000]
            );
        });
        let mut client = server.connect();
        let items = ["http://a.test/", "b c", "http://a.test/ ", " \t ", ""];
        assert_eq!(client.query_ints(cmd("BF.MEXISTS f").arg(&items)), [1, 1, 0, 0, 0]);
        assert_eq!(
            client.query_bytes(cmd("BF.BULKEXISTS f LINES").arg(" b c\n \n")),
            [0b1000_0000]
        );
    }
}

#[test]
fn invalid_utf8_is_rejected_with_its_line_number() {
    let server = Server::start();
    let mut client = server.connect();
    for command in ["BF.BULKADD f LINES", "BF.BULKEXISTS f LINES"] {
        client.assert_error_contains(
            cmd(command).arg(WINDOWS_1252_TEXT),
            "line 2 of data is not valid UTF-8",
        );
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn raw_lines_are_neither_trimmed_nor_validated() {
    for layout in LAYOUTS {
        let server = assert_persists_and_replicates(Server::builder(), |client| {
            client.assert_ok(format!("BF.RESERVE f 1e-9 100 LAYOUT {layout}"));
            assert_eq!(
                client.query_int(cmd("BF.BULKADD f LINES RAW COUNT").arg(WINDOWS_1252_TEXT)),
                2
            );
        });
        let mut client = server.connect();
        assert_eq!(
            client.query_ints(cmd("BF.MEXISTS f").arg(("tea ", b"caf\xE9", "tea"))),
            [1, 1, 0]
        );
        assert_eq!(
            client.query_int(cmd("BF.BULKEXISTS f RAW LINES COUNT").arg(WINDOWS_1252_TEXT)),
            2
        );
        client.assert_error_contains("BF.BULKADD f WIDTH 1 RAW a", "RAW is an option of LINES");
        client.assert_error_contains("BF.BULKADD f LINES RAW", "redis-cli -x");
        assert_eq!(client.query_int("BF.BULKADD f WIDTH 3 COUNT RAW"), 1);
    }
}

#[test]
fn lines_in_an_aof_of_version_2_0_replay_as_written() {
    let mut commands = vec![cmd("BF.RESERVE f 1e-9 100 LAYOUT blocked")];
    for data in [WINDOWS_1252_TEXT, b"raw"] {
        commands.push(cmd("BF.BULKADD f LINES").arg(data).clone());
    }
    let server = Server::builder().aof(commands).start();
    let items = ("tea ", b"caf\xE9", "raw", "tea");
    assert_eq!(server.connect().query_ints(cmd("BF.MEXISTS f").arg(items)), [1, 1, 1, 0]);
}

#[test]
fn the_load_loop_in_the_manual_exits_non_zero_after_a_failed_chunk() {
    let manual = fs::read_to_string(get_project_path("docs/filters.md")).unwrap();
    let script = manual
        .split("```")
        .find_map(|block| block.strip_prefix("sh\n").filter(|code| code.contains("split ")));
    let server = Server::start();
    let script = script.unwrap().replace("redis-cli", &format!("redis-cli -p {}", server.port()));
    server.connect().assert_ok(format!("BF.RESERVE urls {NEGLIGIBLE_ERROR_RATE} 100"));
    // The second of three chunks starts with `line`.
    for (line, expected_success) in [("bad\0line\n", false), ("good\n", true)] {
        let directory = tempfile::tempdir().unwrap();
        let chunk = "a\n".repeat(100_000);
        fs::write(directory.path().join("urls.txt"), [&chunk, line, &chunk, "last\n"].concat())
            .unwrap();
        let output =
            Command::new("sh").args(["-c", &script]).current_dir(&directory).output().unwrap();
        assert_eq!(output.status.success(), expected_success, "{output:?}");
        assert_eq!(
            server.connect().query_ints("BF.MEXISTS urls a last"),
            [1, i64::from(expected_success)]
        );
    }
}

#[test]
fn a_client_cannot_advance_a_window_past_the_present() {
    let server = Server::start();
    let (replica, mut client) = (server.start_replica(), server.connect());
    for layout in NATIVE_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 1e-9 100 WINDOW 24h LAYOUT {layout}"));
        client.run(format!("BF.ADD {layout} a"));
        let future_ms = client.get_time_ms() + 7 * DAY;
        for keyword in ["", "SWEEP", "REWIND"] {
            client.assert_ok(format!("BF.ADVANCE {layout} {future_ms} {keyword}"));
            assert_eq!(client.query_int(format!("BF.EXISTS {layout} a")), 1, "{layout} {keyword}");
        }
    }
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), server.get_digest());
}

#[test]
fn an_aof_from_a_faster_clock_loads_through_redis_cli_pipe() {
    let clock = MockClock::new();
    let mut source = clock.server_builder().config("appendonly", "yes").start();
    let mut client = source.connect();
    client.assert_ok(format!("BF.RESERVE w {NEGLIGIBLE_ERROR_RATE} 100 WINDOW 24h"));
    client.run(cmd("BF.BULKADD w LINES").arg(" a \n"));
    clock.advance(7 * HOUR);
    client.run(cmd("BF.BULKADD w LINES RAW").arg(" b \n"));
    let has_aof_directory = source.program().has_version(7, 0);
    source.stop();
    let path = if has_aof_directory {
        "appendonlydir/appendonly.aof.1.incr.aof"
    } else {
        "appendonly.aof"
    };
    let path = source.dir().join(path);
    assert!(String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("BF.ADVANCE"));

    let target = Server::start();
    let mut pipe = Command::new("redis-cli");
    pipe.args(["-p", &target.port().to_string(), "--pipe"]).stdin(fs::File::open(path).unwrap());
    assert!(run_for_stdout(&mut pipe).contains("errors: 0"));
    assert_eq!(target.connect().query_ints(cmd("BF.MEXISTS w").arg(&["a", " b ", "b"])), [1, 1, 0]);
}
