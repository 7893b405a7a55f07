//! Policies under which a call is opened and later settled, by the module and by Lua scripts.

use crate::driver::Driver;
use crate::items::ItemFormat;
use crate::limiters::get_unix_ms;
use test_support::cmd;

const LEASE_MS: u64 = 600_000;
const ESTIMATED_TOKENS: u64 = 4000;
const ACTUAL_TOKENS: u64 = 2500;
const API_KEYS_PER_TENANT: u64 = 20;

/// Returns the commands of a step for a key number and a call id. Each must return a positive
/// result.
pub type Step = Box<dyn Fn(u64, &str) -> Vec<String>>;

pub struct Policy {
    pub open: Step,
    pub settle: Step,
}

/// 16 bytes.
pub fn format_call_id(number: u64) -> String {
    String::from_utf8(ItemFormat::Ids.generate(number)).expect("hex digits")
}

impl Policy {
    pub fn build_slots(limit: u64) -> Self {
        Self {
            open: Box::new(move |key, id| {
                vec![format!("RL.ALLOW rl:{key} CONCURRENT {limit} ID {id} LEASE {LEASE_MS}ms")]
            }),
            settle: Box::new(|key, id| vec![format!("RL.SETTLE rl:{key} {id}")]),
        }
    }

    /// Sends the same arguments to commands that only write, replicate and reply.
    pub fn into_floor(self) -> Self {
        let convert_step = |step: Step| -> Step {
            Box::new(move |key, id| {
                step(key, id).iter().map(|command| to_floor_command(command)).collect()
            })
        };
        Self { open: convert_step(self.open), settle: convert_step(self.settle) }
    }

    /// Releasing a slot is a plain `ZREM`.
    pub fn build_slots_in_lua(driver: &mut Driver, limit: u64) -> Self {
        let acquire = load_script(driver, include_str!("lua/acquire_slot.lua"));
        driver.unscripted_command = Some("zrem");
        Self {
            open: Box::new(move |key, id| {
                vec![format!("{acquire} 1 rl:{key} {id} {limit} {LEASE_MS}")]
            }),
            settle: Box::new(|key, id| vec![format!("ZREM rl:{key} {id}")]),
        }
    }

    /// Each booking joins the end of the queue, and settling it cancels it.
    pub fn build_bookings() -> Self {
        Self {
            open: Box::new(|key, id| vec![format!("{} ID {id}", format_booking(key))]),
            settle: Box::new(|key, id| vec![format!("RL.SETTLE rl:{key} {id} 0")]),
        }
    }

    pub fn build_gateway() -> Self {
        let open = |number, id: &str| {
            let (tenant, key) = format_key_prefixes(number);
            vec![format!(
                "RL.ALLOWALL 3 {key}:req {key}:tok {tenant}:tok
                 FOR 1m 60 CONCURRENT 8
                 FOR 1m 90000 COST {ESTIMATED_TOKENS}
                 FOR 1m 2000000 MONTH 500000000 TZ Europe/Berlin COST {ESTIMATED_TOKENS}
                 ID {id} LEASE 2m WITHRULES"
            )]
        };
        let settle = |number, id: &str| {
            let (tenant, key) = format_key_prefixes(number);
            vec![
                format!("RL.SETTLE {key}:req {id}"),
                format!("RL.SETTLE {key}:tok {id} {ACTUAL_TOKENS}"),
                format!("RL.SETTLE {tenant}:tok {id} {ACTUAL_TOKENS}"),
            ]
        };
        Self { open: Box::new(open), settle: Box::new(settle) }
    }

    pub fn build_gateway_in_lua(driver: &mut Driver) -> Self {
        let allow_script = load_script(driver, include_str!("lua/gateway_allow.lua"));
        let settle_script = load_script(driver, include_str!("lua/gateway_settle.lua"));
        // The script's cost is the same for any timestamp after the run.
        let month_end = get_unix_ms() + 30 * 86_400_000;
        let open = move |number, id: &str| {
            let (tenant, key) = format_key_prefixes(number);
            vec![format!(
                "{allow_script} 7 {key}:req {key}:slots {key}:log {key}:tok
                 {tenant}:log {tenant}:tok {tenant}:month {id} {ESTIMATED_TOKENS} {month_end}"
            )]
        };
        let settle = move |number, id: &str| {
            let (tenant, key) = format_key_prefixes(number);
            vec![format!(
                "{settle_script} 4 {key}:slots {key}:tok {tenant}:tok {tenant}:month
                 {id} {ACTUAL_TOKENS} {ESTIMATED_TOKENS}"
            )]
        };
        Self { open: Box::new(open), settle: Box::new(settle) }
    }
}

fn to_floor_command(command: &str) -> String {
    match command.split_once(' ').expect("a command with a key") {
        ("RL.ALLOWALL", arguments) => format!("FLOOR.GATEWAY {arguments}"),
        (_, arguments) => format!("FLOOR.WRITE {arguments}"),
    }
}

/// One call per second, so that every booking has a distinct timestamp and the queue never drains.
pub fn format_booking(key: u64) -> String {
    format!("RL.BOOK rl:{key} 1s 1 MAXWAIT 1000h")
}

/// The prefixes of a tenant's keys, and of those of one of its API keys.
fn format_key_prefixes(api_key: u64) -> (String, String) {
    let tenant = format!("{{t{}}}", api_key / API_KEYS_PER_TENANT);
    let key = format!("{tenant}:k{api_key}");
    (tenant, key)
}

/// Returns the `EVALSHA` prefix that calls `script`.
fn load_script(driver: &Driver, script: &str) -> String {
    format!("EVALSHA {}", driver.server.connect().query_string(cmd("SCRIPT LOAD").arg(script)))
}
