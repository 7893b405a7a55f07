//! Random commands on all four types.

use fastrand::Rng;

use test_support::Client;

/// Returns a number below `max_value`, where n is about 1/n as frequent as 1.
pub fn sample_zipf(rng: &mut Rng, max_value: u32) -> u32 {
    f64::from(max_value).powf(rng.f64()) as u32
}

/// Returns a command with the same semantics in RedisBloom and Bloomgate if `decay` is 1. Some are
/// invalid on purpose.
pub fn generate_random_command(rng: &mut Rng, decay: f64) -> String {
    let [key, other_key] = [rng.u8(..4), rng.u8(..4)];
    let numbers: Vec<_> = (0..rng.usize(1..30)).map(|_| sample_zipf(rng, 3000)).collect();
    let pairs: String = numbers.iter().map(|item| format!("{item} {} ", rng.u8(..9))).collect();
    let items: String = numbers.iter().map(|item| format!("{item} ")).collect();
    let (item, small_number, depth) = (numbers[0], rng.u8(1..5), rng.u8(1..4));
    match rng.u8(..36) {
        0 if depth == 1 && small_number == 1 => format!("DEL cf{key} cms{key} topk{key} td{key}"),
        0..=2 => format!(
            "CF.RESERVE cf{key} 40 BUCKETSIZE {small_number} MAXITERATIONS {item} EXPANSION {}",
            other_key % 3
        ),
        3 => format!("CF.ADD cf{key} {item}"),
        4 => format!("CF.ADDNX cf{key} {item}"),
        5 => format!("CF.INSERT cf{key} CAPACITY 64 ITEMS {item} {small_number}x {depth}{item}"),
        6..=7 => format!("CF.INSERTNX cf{key} NOCREATE ITEMS {items}"),
        8..=12 => format!("CF.DEL cf{key} {item}"),
        13 => format!("CF.COMPACT cf{key}"),
        14 => format!("CF.MEXISTS cf{key} {items}"),
        15 => format!("CF.COUNT cf{key} {item}"),
        16 => format!("CF.INFO cf{key}"),
        17 => format!("CMS.INITBYDIM cms{key} 50 3"),
        18 => format!("CMS.INITBYPROB cms{key} 0.04 0.{small_number}25"),
        19..=20 => format!("CMS.INCRBY cms{key} {pairs}"),
        21 => format!("CMS.QUERY cms{key} {items}"),
        22 => {
            format!(
                "CMS.MERGE cms{key} 2 cms{other_key} cms{key} WEIGHTS {} 1",
                i16::from(small_number) - 2
            )
        }
        23 => format!(
            "TOPK.RESERVE topk{key} {} {} {depth} {decay}",
            3 * small_number,
            10 * small_number
        ),
        24..=25 => format!("TOPK.ADD topk{key} {items}"),
        26 => format!("TOPK.INCRBY topk{key} {pairs}"),
        27 => format!("TOPK.QUERY topk{key} {items}"),
        28 => format!("TOPK.COUNT topk{key} {items}"),
        29 => format!("TOPK.LIST topk{key} WITHCOUNT"),
        30 => format!("TDIGEST.CREATE td{key} COMPRESSION {}", 10 * small_number),
        31..=33 => format!("TDIGEST.ADD td{key} {items} 0.5"),
        34 => format!("TDIGEST.MERGE td{key} 1 td{other_key} OVERRIDE"),
        _ => format!("TDIGEST.BYRANK td{key} 0"),
    }
}

pub fn run_random_commands(client: &mut Client, seed: u64, decay: f64) {
    let mut rng = Rng::with_seed(seed);
    // Some random commands are invalid on purpose.
    _ = client.try_run_pipeline((0..2000).map(|_| generate_random_command(&mut rng, decay)));
}
