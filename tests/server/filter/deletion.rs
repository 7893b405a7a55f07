//! `CF.*` on the elastic layout, which new filters get by default.

use super::*;

fn insert_items(client: &mut Client, key: &str, numbers: Range<u64>) -> i64 {
    query_items(client, &format!("CF.INSERT {key} ITEMS"), "item", numbers).iter().sum()
}

fn count_present_items(client: &mut Client, key: &str, numbers: Range<u64>) -> i64 {
    query_items(client, &format!("CF.MEXISTS {key}"), "item", numbers).iter().sum()
}

fn delete_items(client: &mut Client, key: &str, numbers: Range<u64>) {
    for first in numbers.clone().step_by(1000) {
        let batch = first..numbers.end.min(first + 1000);
        let replies =
            client.run_pipeline(batch.map(|number| format!("CF.DEL {key} item:{number}")));
        assert!(replies.iter().all(|reply| *reply == redis::Value::Int(1)));
    }
}

#[test]
fn a_default_filter_grows_within_its_error_rate_and_deletes_free_memory() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(insert_items(&mut client, "f", 0..200_000), 200_000);
    assert!(count_present_items(&mut client, "f", 200_000..300_000) <= 1000);
    let full_bytes = client.query_int("MEMORY USAGE f");
    assert!(8 * full_bytes <= 17 * 200_000, "{full_bytes}");
    delete_items(&mut client, "f", 0..180_000);
    assert_eq!(count_present_items(&mut client, "f", 180_000..200_000), 20_000);
    assert!(client.query_int("MEMORY USAGE f") <= full_bytes / 3);
}

#[test]
fn duplicates_are_counted_and_exceeding_the_limit_fails_only_that_item() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE f 1000 ERROR 1.0E-9");
    assert_eq!(client.query_ints(cmd("CF.INSERT f ITEMS").arg(&["a"; 1024])), [1; 1024]);
    client.assert_error_contains("CF.ADD f a", "1024 copies");
    let replies: Vec<redis::Value> = client.query("CF.INSERT f ITEMS b a c");
    assert!(matches!(
        replies[..],
        [redis::Value::Int(1), redis::Value::ServerError(_), redis::Value::Int(1)]
    ));
    assert_eq!(
        [
            client.query_int("CF.DEL f a"),
            client.query_int("CF.COUNT f a"),
            client.query_int("CF.ADDNX f a")
        ],
        [1, 1023, 0]
    );
    assert_eq!(
        [
            client.query_int("CF.DEL f b"),
            client.query_int("CF.DEL f b"),
            client.query_int("CF.EXISTS f b")
        ],
        [1, 0, 0]
    );
}

#[test]
fn cuckoo_parameters_are_reported_and_expansion_0_limits_the_item_count() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE f 8 BUCKETSIZE 4 MAXITERATIONS 7 EXPANSION 0");
    assert_eq!(
        client.query_ints("CF.INSERT f ITEMS 1 2 3 4 5 6 7 8 9"),
        [1, 1, 1, 1, 1, 1, 1, 1, -1]
    );
    client.assert_error_contains("CF.ADD f 9", "Filter is full");
    assert_eq!([client.query_int("CF.DEL f 1"), client.query_int("CF.ADD f 9")], [1, 1]);
    let info = client.query_map("CF.INFO f");
    let names = [
        "Bucket size",
        "Max iterations",
        "Expansion rate",
        "Number of items inserted",
        "Number of items deleted",
    ];
    assert_eq!(names.map(|name| &*info[name]), ["4", "7", "0", "8", "1"]);
    client.assert_error_contains("CF.RESERVE g 100 ERROR 1e-10", "down to 1e-9");
}

#[test]
fn bf_and_cf_commands_reject_each_others_keys_and_dumps() {
    let server = Server::start();
    let mut client = server.connect();
    client.run_pipeline(["CF.ADD cf a", "BF.ADD bf a"]);
    assert_eq!(client.query_string("TYPE cf"), "bloomgate");
    for command in [
        "BF.ADD cf b",
        "BF.EXISTS cf a",
        "BF.CLEAR cf",
        "CF.ADD bf b",
        "CF.DEL bf a",
        "CF.EXISTS bf a",
    ] {
        client.assert_error_contains(command, "WRONGTYPE");
    }
    for (scan_command, load_command) in
        [("CF.SCANDUMP cf 0", "BF.LOADCHUNK new"), ("BF.SCANDUMP bf 0", "CF.LOADCHUNK new")]
    {
        let header: Chunk = client.query(scan_command);
        client.assert_error_contains(cmd(load_command).arg(header), "bad data");
    }
    assert_eq!(client.query_int("DBSIZE"), 2);
}

#[test]
fn a_deletable_filter_survives_persistence_replication_and_scandump() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        client.assert_ok("CF.RESERVE empty 100 ERROR 0.001");
        client.run("CF.INSERTNX small ERROR 1e-6 ITEMS a a b");
        client.run("CF.ADD small a");
        insert_items(client, "large", 0..100_000);
        insert_items(client, "large", 0..5000);
        delete_items(client, "large", 0..20_000);
        insert_items(client, "shrunk", 0..5000);
        delete_items(client, "shrunk", 0..4900);
        client.assert_ok("CF.COMPACT shrunk");
    });
    let mut client = server.connect();
    assert_eq!(client.query_int("CF.COUNT small a"), 2);
    assert_eq!(
        count_present_items(&mut client, "large", 0..5000)
            + count_present_items(&mut client, "large", 20_000..100_000),
        85_000
    );
    for key in ["empty", "small", "large", "shrunk"] {
        let mut iterator = 0;
        while let (next, Some(chunk)) =
            client.query::<(i64, Option<Vec<u8>>)>(format!("CF.SCANDUMP {key} {iterator}"))
        {
            client.assert_ok(cmd("CF.LOADCHUNK copy").arg((next, chunk)));
            iterator = next;
        }
        assert_eq!(get_key_digest(&mut client, "copy"), get_key_digest(&mut client, key), "{key}");
        client.run("DEL copy");
    }
}
