//! The load's writes to `CF.*`, `CMS.*`, `TOPK.*` and `TDIGEST.*` keys.

use fastrand::Rng;
use redis::{ConnectionLike, RedisResult, Value};

use test_support::cmd;

/// Runs one step. Appends to `units` the key, if any, whose count the step increments.
pub fn write_sketch(
    server: &mut dyn ConnectionLike,
    tag: &str,
    random: &mut Rng,
    units: &mut Vec<String>,
) -> RedisResult<()> {
    let (item, scratch) = (random.u16(..), format!("{tag}sketch"));
    let (kind, lines) = match random.u8(..5) {
        0 => ("cms", vec!["CMS.INITBYPROB @ 0.1 0.1".into(), format!("CMS.INCRBY @ {item} 1")]),
        1 => ("topk", vec!["TOPK.RESERVE @ 3".into(), "TOPK.INCRBY @ leader 1".into()]),
        2 => (
            "tdigest",
            vec!["TDIGEST.CREATE @ COMPRESSION 2".into(), format!("TDIGEST.ADD @ {item}")],
        ),
        3 => return write_counting_filter(server, &scratch, item),
        _ => {
            let lines = [
                "DEL @",
                "CMS.INITBYDIM @ 9 2 CELL_SIZE 2",
                "CMS.INCRBY @ a 3 a -1",
                "CMS.MERGE @ 2 @ @",
                "DEL @",
                "TDIGEST.CREATE @",
                "TDIGEST.ADD @ 1",
                "TDIGEST.RESET @",
                "TDIGEST.ADD @ 2 3",
                "TDIGEST.MERGE @ 1 @",
                "DEL @",
                "TOPK.RESERVE @ 2 2 2 0.9",
                "TOPK.ADD @ a b c a d e a f",
            ];
            return lines.iter().try_for_each(|line| run_command(server, line, &scratch));
        }
    };
    let key = format!("{tag}{kind}");
    units.push(key.clone());
    lines.iter().try_for_each(|line: &String| run_command(server, line, &key))
}

fn write_counting_filter(server: &mut dyn ConnectionLike, key: &str, item: u16) -> RedisResult<()> {
    let insert = format!("CF.INSERT @ ITEMS a b c d {item}");
    for line in [
        "DEL @",
        "CF.RESERVE @ 4 WINDOW 1h",
        "CF.BULKADD @ WIDTH 1 xyz",
        "CF.BULKADD @ LINES RAW xyz",
        "CF.ADVANCE @ 1",
        "CF.CLEAR @",
        &insert,
        "CF.INSERTNX @ ITEMS a e",
        "CF.ADD @ a",
        "CF.ADDNX @ f",
        "CF.DEL @ b",
        "CF.COMPACT @",
    ] {
        run_command(server, line, key)?;
    }
    let mut pairs: Vec<(i64, Option<Vec<u8>>)> = Vec::new();
    while pairs.last().is_none_or(|pair| pair.0 != 0) {
        pairs.push(
            cmd("CF.SCANDUMP").arg((key, pairs.last().map_or(0, |pair| pair.0))).query(server)?,
        );
    }
    pairs.pop();
    run_command(server, "DEL @", key)?;
    pairs.iter().try_for_each(|pair| cmd("CF.LOADCHUNK").arg(key).arg(pair).exec(server))
}

/// Runs `line` with `@` replaced by `key`. Ignores the error for a key that already exists.
fn run_command(server: &mut dyn ConnectionLike, line: &str, key: &str) -> RedisResult<()> {
    match cmd(&line.replace('@', key)).exec(server) {
        Err(error) if error.to_string().contains("exists") => Ok(()),
        outcome => outcome,
    }
}

/// Returns the count that the steps have incremented, or `None` if `key` is not a sketch key.
pub fn get_unit_count(server: &mut dyn ConnectionLike, key: &str) -> Option<u64> {
    let (line, field_index) = match key.split_once('}')?.1 {
        "cms" => (format!("CMS.INFO {key}"), 5),
        "topk" => (format!("TOPK.COUNT {key} leader"), 0),
        "tdigest" => (format!("TDIGEST.INFO {key}"), 13),
        _ => return None,
    };
    Some(match cmd(&line).query::<Vec<Value>>(server) {
        Err(error) if error.to_string().contains("does not exist") => 0,
        reply => redis::from_redis_value_ref(&reply.unwrap()[field_index]).unwrap(),
    })
}
