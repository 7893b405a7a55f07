//! Argument validation of the limiter's commands.

use super::*;

#[test]
fn an_invalid_argument_is_named_in_the_error_and_changes_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    let seventeen_rules = format!("RL.ALLOW k{}", " 60 5".repeat(17));
    for (command, expected_text) in [
        ("RL.ALLOW k 60", "wrong number of arguments"),
        ("RL.ALLOW k 0 5", "period"),
        ("RL.ALLOW k -1 5", "period"),
        ("RL.ALLOW k 0.0005 5", "period"),
        ("RL.ALLOW k 3661d 5", "period"),
        ("RL.ALLOW k 99999999999999999999 5", "period"),
        ("RL.ALLOW k COST 5", "period"),
        ("RL.ALLOW k 60 5 1y 5", "period"),
        ("RL.ALLOW k 60 -1", "limit"),
        ("RL.ALLOW k 60 1.5", "limit"),
        ("RL.ALLOW k 60 9007199254740993", "limit"),
        ("RL.ALLOW k 60 5 1h", "limit"),
        ("RL.ALLOW k 60 5 1h FORCE", "limit"),
        (&seventeen_rules, "at most 16"),
        ("RL.ALLOW k 60 5 COST", "COST"),
        ("RL.ALLOW k 60 5 COST -1", "COST"),
        ("RL.ALLOW k 60 5 COST 9007199254740993 FORCE", "COST"),
        ("RL.ALLOW k 60 0 PENALTY", "PENALTY"),
        ("RL.ALLOW k 60 0 PENALTY 0", "PENALTY"),
        ("RL.ALLOW k 60 5 WITH", "syntax"),
        ("RL.ALLOW k 60 5 FORCE 1h 5", "syntax"),
        ("RL.PEEK k 60 5 FORCE", "use COST, TZ, ANCHOR, WITHINFO"),
        ("RL.PEEK k 60 5 PENALTY 1", "use COST, TZ, ANCHOR, WITHINFO"),
        ("RL.REFUND k 1", "wrong number of arguments"),
        ("RL.REFUND k -1 1", "receipt"),
        ("RL.REFUND k 1 -1", "n must"),
        ("RL.ALLOWALL 0 k 60 5 1", "numkeys"),
        ("RL.ALLOWALL x k 60 5 1", "numkeys"),
        ("RL.ALLOWALL 9223372036854775807 k 60 5 1", "numkeys"),
        ("RL.ALLOWALL 2 a b 60 5 1", "numkeys"),
        ("RL.ALLOWALL 2 a b 60 5 1 60 5 -1", "cost"),
        ("RL.ALLOWALL 1 a 60 5 1 60 5 1", "syntax"),
        ("RL.APPLY a x b", "wrong number of arguments"),
        ("RL.APPLY a x", "unknown kind"),
    ] {
        let error = client.query_error(command);
        assert!(error.starts_with("ERR ") && error.contains(expected_text), "{command}: {error}");
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn maximum_values_any_letter_case_and_binary_keys_are_accepted() {
    let server = Server::start();
    let mut client = server.connect();
    let max_limit = 1_i64 << 53;
    let call = format!(
        "rl.allow k{} cost {max_limit} Penalty 3660D force",
        format!(" 3660d {max_limit}").repeat(16)
    );
    assert_eq!([client.query_int(&call), client.query_int(&call)], [1, 0]);
    assert_eq!(client.query_ints(format!("{call} withinfo"))[2], 3660 * 24 * HOUR);
    for key in [&b""[..], b"\0\xff\r\n"] {
        assert_eq!(
            [(); 2].map(|()| client.query_int(cmd("RL.ALLOW").arg((key, "1.5H", 1)))),
            [1, 0]
        );
    }
}

#[test]
fn a_key_of_another_type_is_rejected_and_unchanged() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("ZADD k 1 one");
    for command in ["RL.ALLOW k 60 5", "RL.PEEK k 60 5", "RL.REFUND k 1 1", "CL.THROTTLE k 1 1 1"] {
        client.assert_error_contains(command, "WRONGTYPE");
    }
    client.assert_error_contains(build_admit_command("k", 1, 1, 1), "WRONGTYPE");
    assert_eq!(client.query_int("ZCARD k"), 1);
}

#[test]
fn no_record_is_applied_if_one_is_invalid() {
    let server = Server::start();
    let mut client = server.connect();
    let valid_record = encode_record(3, [client.get_time_ms(), HOUR, HOUR, 1, 0, 0]);
    for (key, invalid_record, expected_text) in [
        ("b", encode_record(3, [1, HOUR, 0, 1, 0, 0]), "out of range"),
        ("b", encode_record(3, [i64::MAX, HOUR, HOUR, 1, 0, 0]), "out of range"),
        ("b", encode_record(3, [1, HOUR, HOUR, 1, 0, 0, 0]), "wrong length"),
        ("b", encode_record(1, [1, HOUR, HOUR, 0, 0, 5, 1, 6, 1]), "out of range"),
        ("b", encode_record(2, [5, 1]), "continues a snapshot, but the key does not exist"),
        ("b", Vec::new(), "wrong length"),
        ("a", encode_record(1, [1, HOUR, HOUR, 0, 0]), "repeated"),
    ] {
        client.assert_error_contains(
            cmd("RL.APPLY a").arg(&valid_record).arg(key).arg(invalid_record),
            expected_text,
        );
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn above_maxmemory_only_peeks_and_refunds_still_run() {
    let server = Server::start();
    let mut client = server.connect();
    let receipt = query_info(&mut client, "RL.ALLOW k 1h 5 COST 2").receipt;
    client.assert_ok("CONFIG SET maxmemory 1");
    for command in ["RL.ALLOW k 1h 5", "RL.ALLOWALL 1 k 1h 5 1", "CL.THROTTLE t 1 1 1"] {
        client.assert_error_contains(command, "OOM");
    }
    assert_eq!(client.query_int(format!("RL.REFUND k {receipt} 1")), 1);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 5").remaining, 4);
}

#[test]
fn compound_durations_parse_and_ambiguous_ones_are_rejected_with_the_cause() {
    let server = Server::start();
    let mut client = server.connect();
    for command in [
        "RL.ALLOW k {} 1",
        "RL.ALLOW k 1 1 PENALTY {}",
        "CL.THROTTLE k 1 1 {}",
        "BF.RESERVE k 0.01 1 WINDOW {}",
    ] {
        client.assert_error_contains(command.replace("{}", "1M"), "write 1m for a minute");
        client.assert_error_contains(command.replace("{}", "1M"), "MONTH");
        client.assert_error_contains(command.replace("{}", "100000000"), "looks like nanoseconds");
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
    for (text, expected_ms) in [
        ("1m0s", MINUTE),
        ("1h30m0s", 90 * MINUTE),
        ("1w", 168 * HOUR),
        ("1000000s", 1_000_000_000),
    ] {
        assert_eq!(
            query_info(&mut client, &format!("RL.ALLOW {text} {text} 1")).refill_after,
            expected_ms
        );
    }
}

#[test]
fn invalid_zones_ids_leases_and_combinations_are_rejected_with_the_cause() {
    let server = Server::start();
    let mut client = server.connect();
    let long_id = format!("RL.ALLOW k 1m 5 ID {}", "x".repeat(129));
    for (command, expected_text) in [
        ("RL.ALLOW k DAY 5 TZ Europe/Atlantis", "TZ must be"),
        ("RL.ALLOW k DAY 5 TZ UTC+9", "TZ must be"),
        ("RL.ALLOW k DAY 5 TZ Etc/Unknown", "TZ must be"),
        ("RL.ALLOW k DAY 5 TZ +99:00", "TZ must be"),
        ("RL.ALLOW k DAY 5 TZ", "TZ must be"),
        ("RL.ALLOW k 1d 5 TZ Asia/Tokyo", "need a calendar rule"),
        ("RL.ALLOW k MONTH 5 ANCHOR 1800000000000", "not milliseconds"),
        ("RL.ALLOW k MONTHS 5", "MONTH, YEAR, CONCURRENT, BUCKET or POLICY"),
        ("RL.ALLOW k MONTH many", "limit must be"),
        ("RL.ALLOW k CONCURRENT 5", "CONCURRENT needs an ID"),
        ("RL.ALLOW k 1m 5 LEASE 1m", "LEASE needs an ID"),
        ("RL.ALLOW k 1m 5 ID a LEASE 0", "LEASE must be"),
        (&long_id, "ID must be"),
        ("RL.ALLOW k 1m 5 UPTO 2 FORCE", "UPTO cannot be combined with FORCE"),
        ("RL.ALLOW k 1m 5 UPTO 2 COST 1", "either COST or UPTO"),
        ("RL.ALLOW k 1m 5 UPTO 0", "UPTO must be"),
        ("RL.ALLOW k 1m 5 WITHINFO WITHRULES", "either WITHINFO or WITHRULES"),
        ("RL.PEEK k 1m 5 ID a", "unknown option"),
        ("RL.BOOK k DAY 5", "only sliding periods"),
        ("RL.BOOK k 1m 5 MAXWAIT -1", "MAXWAIT must be"),
        ("RL.BOOK k 1m 5 FORCE", "unknown option"),
        ("RL.ALLOWALL 2 k j FOR 1m 5 COST 1 1m 5 1", "one clause for each"),
        ("RL.ALLOWALL 1 k FOR 1m 5 FOR 1m 5", "one clause for each"),
        ("RL.ALLOWALL 2 k j FOR 1m 5 FOR CONCURRENT 1", "CONCURRENT needs an ID"),
        ("RL.SETTLE k a -1", "cost must be"),
        ("RL.BLOCK k 0", "duration must be"),
        ("RL.TOP many", "count must be"),
    ] {
        client.assert_error_contains(command, expected_text);
    }
    client.assert_error_contains(cmd("RL.ALLOW k 1m 5 ID").arg(""), "ID must be");
    assert_eq!(client.query_int("DBSIZE"), 0);
    client.assert_ok("SET text x");
    for command in [
        "RL.BOOK text 1m 5",
        "RL.SETTLE text a",
        "RL.BLOCK text 1",
        "RL.UNBLOCK text",
        "RL.INFO text",
    ] {
        client.assert_error_contains(command, "WRONGTYPE");
    }
}
