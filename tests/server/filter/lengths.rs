//! The `LENGTHS` format of the bulk commands.

use super::*;

fn encode_lengths(lengths: impl IntoIterator<Item = usize>) -> Vec<u8> {
    lengths.into_iter().flat_map(|length| (length as u32).to_le_bytes()).collect()
}

fn build_lengths_command(command: &str, items: &[&[u8]]) -> Cmd {
    let lengths = encode_lengths(items.iter().map(|item| item.len()));
    cmd(command).arg(("LENGTHS", lengths, items.concat())).clone()
}

#[test]
fn items_of_any_bytes_persist_and_match_those_of_ordinary_commands() {
    let items: [&[u8]; 6] = [b"", b" a\n", b"\0\xFF\r", b"", &[7; 70_000], b"\xEF\xBB\xBF"];
    for layout in ["auto", "redisbloom"] {
        let builder = Server::builder().module_args(&format!("layout {layout} error-rate 1e-9"));
        let server = assert_persists_and_replicates(builder, |client| {
            for group in ["BF", "CF"] {
                let add = build_lengths_command(&format!("{group}.BULKADD {group}"), &items);
                assert_eq!(client.query_bytes(add), [0b1110_1100]);
            }
        });
        let mut client = server.connect();
        for group in ["BF", "CF"] {
            let lookup = cmd(&format!("{group}.MEXISTS {group}")).arg(&items).arg("a").clone();
            assert_eq!(client.query_ints(lookup), [1, 1, 1, 1, 1, 1, 0]);
            let command = format!("{group}.BULKEXISTS {group}");
            let lookup = build_lengths_command(&command, &[b"a", b"", b" a\n"]);
            assert_eq!(client.query_bytes(lookup), [0b0110_0000]);
        }
    }
}

#[test]
fn data_may_be_empty_or_equal_to_an_option_name() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_bytes(build_lengths_command("BF.BULKADD f", &[])), b"");
    assert_eq!(client.query_int("EXISTS f"), 0);
    for item in ["", "COUNT", "LINES", "RAW", "LENGTHS"] {
        let add = build_lengths_command("BF.BULKADD f COUNT", &[item.as_bytes()]);
        assert_eq!(client.query_int(add), 1);
        assert_eq!(client.query_int(cmd("BF.EXISTS f").arg(item)), 1);
    }
    assert_eq!(client.query_int("BF.BULKEXISTS f WIDTH 7 COUNT LENGTHS"), 1);
}

#[test]
fn wrong_lengths_get_an_error_that_names_the_cause() {
    let server = Server::start();
    let mut client = server.connect();
    for command in ["BF.BULKADD", "BF.BULKEXISTS", "CF.BULKADD", "CF.BULKEXISTS"] {
        for (options, lengths, cause) in [
            ("", encode_lengths([1, 3]), "sum to 4 bytes, but data has 3"),
            ("", encode_lengths([2]), "sum to 2 bytes, but data has 3"),
            ("", encode_lengths([u32::MAX as usize, 4]), "sum to 4294967299 bytes"),
            ("", vec![3, 0, 0], "3 bytes are not a multiple of 4"),
            ("", vec![0; 4 << 20 | 4], "more than 1048576 items"),
            ("RAW", encode_lengths([3]), "RAW is an option of LINES"),
            ("WIDTH 1", encode_lengths([3]), "once"),
        ] {
            let call = cmd(&format!("{command} f {options} LENGTHS")).arg((lengths, "abc")).clone();
            client.assert_error_contains(call, cause);
        }
        client.assert_error_contains(format!("{command} f LENGTHS abcd"), "must be followed");
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}
