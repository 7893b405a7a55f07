//! Side effects of commands: replication, keyspace events and `WATCH` invalidation.

use super::*;

fn start_recorder(layout: &str) -> SideEffectRecorder {
    SideEffectRecorder::start(
        Server::builder().module_args(&format!("layout {layout} error-rate 1e-9")),
        "k",
    )
}

fn build_write_effects(replicated: &[&str], event: &str) -> SideEffects {
    SideEffects {
        replicated: replicated.iter().map(|&command| command.into()).collect(),
        events: vec![event.into()],
        broke_watch: true,
        dirtied: true,
    }
}

#[test]
fn a_write_replicates_its_result_fires_one_event_and_invalidates_watch() {
    const CREATION: &str = "BF.LOADCHUNK k 1 …";
    for layout in LAYOUTS {
        let mut recorder = start_recorder(layout);
        let is_layered = LAYERED_LAYOUTS.contains(&layout);
        let reserve = format!("BF.RESERVE k 1e-9 5 {}", if is_layered { "NONSCALING" } else { "" });
        assert_eq!(recorder.run(reserve), build_write_effects(&[CREATION], "bf.reserve"));
        assert_eq!(recorder.run("BF.ADD k a"), build_write_effects(&["BF.ADD k a"], "bf.add"));
        assert_eq!(
            recorder.run("BF.MADD k a b"),
            build_write_effects(&["BF.MADD k a b"], "bf.add")
        );
        assert_eq!(
            recorder.run("BF.INSERT k EX 9 ITEMS c"),
            build_write_effects(&["BF.MADD k c"], "bf.add")
        );
        let inserted = if is_layered { "BF.MADD k d e" } else { "BF.MADD k d e f g" };
        assert_eq!(recorder.run("BF.MADD k d e f g"), build_write_effects(&[inserted], "bf.add"));

        let chunks = dump_chunks(&mut recorder.client, "k");
        recorder.run("DEL k");
        for chunk in &chunks {
            let command = format!("BF.LOADCHUNK k {} …", chunk.0);
            assert_eq!(
                recorder.run(build_load_chunk_command("k", chunk)),
                build_write_effects(&[&command], "bf.loadchunk")
            );
        }
        recorder.run("DEL k");
        assert_eq!(
            recorder.run("BF.ADD k a"),
            build_write_effects(&[CREATION, "BF.ADD k a"], "bf.add")
        );
        recorder.run("DEL k");
        assert_eq!(
            recorder.run("BF.INSERT k ITEMS a"),
            build_write_effects(&[CREATION, "BF.MADD k a"], "bf.add")
        );
    }
}

#[test]
fn a_command_that_changes_nothing_has_no_side_effects() {
    for layout in LAYOUTS {
        let mut recorder = start_recorder(layout);
        let missing_key_commands = [
            "BF.EXISTS k a",
            "BF.INSERT k NOCREATE ITEMS a",
            "BF.RESERVE k 0.01 0",
            "BF.RESERVE k 0.01 1000000000000",
            "BF.LOADCHUNK k 1 junk",
        ];
        let existing_filter_commands = [
            "BF.ADD k a",
            "BF.MADD k a b",
            "BF.INSERT k EX 9 ITEMS b a",
            "BF.RESERVE k 0.01 10",
            "BF.LOADCHUNK k 99999 junk",
            "BF.MEXISTS k a z",
            "BF.CARD k",
            "BF.INFO k",
            "BF.DEBUG k",
            "BF.SCANDUMP k 0",
        ];
        for command in missing_key_commands {
            assert_eq!(recorder.run(command), SideEffects::default(), "{command}");
        }
        let (options, full_filter_commands) = match LAYERED_LAYOUTS.contains(&layout) {
            true => ("NONSCALING", &["BF.ADD k new", "BF.MADD k a new"][..]),
            false => ("", &[][..]),
        };
        recorder.run(format!("BF.INSERT k CAPACITY 2 {options} ITEMS a b"));
        for command in existing_filter_commands.iter().chain(full_filter_commands) {
            assert_eq!(recorder.run(command), SideEffects::default(), "{command}");
        }
    }
}

#[test]
fn writes_inside_multi_and_lua_reach_a_replica() {
    let server = Server::start();
    let replica = server.start_replica();
    let mut client = server.connect();
    client.run_pipeline(["MULTI", "BF.ADD a 1", "BF.RESERVE b 0.01 1", "BF.MADD b 1 2 3", "EXEC"]);
    let script = "redis.call('BF.ADD', KEYS[1], 1) return redis.call('BF.EXISTS', KEYS[1], 1)";
    assert_eq!(client.query_int(cmd("EVAL").arg((script, 1, "c"))), 1);
    replica.wait_for_sync(&server);
    assert_eq!(
        (replica.connect().query_int("DBSIZE"), replica.get_digest()),
        (3, server.get_digest())
    );
}

#[test]
fn a_replica_serves_lookups_and_rejects_writes() {
    let server = Server::start();
    server.connect().run("BF.ADD k a");
    let replica = server.start_replica();
    let mut replica_client = replica.connect();
    assert_eq!(replica_client.query_ints("BF.MEXISTS k a"), [1]);
    assert_eq!(
        (replica_client.query_int("BF.CARD k"), dump_chunks(&mut replica_client, "k").len()),
        (1, 2)
    );
    for write in ["BF.ADD k b", "BF.INSERT k ITEMS b", "BF.RESERVE n 0.1 1", "BF.LOADCHUNK n 1 x"] {
        replica_client.assert_error_contains(write, "READONLY");
    }
}
