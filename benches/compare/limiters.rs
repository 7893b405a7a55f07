//! The rate limiters to compare: their commands, and how to interpret their replies.

use std::time::{SystemTime, UNIX_EPOCH};

use redis::{Cmd, Value};

use crate::batch::{Batch, count_set_flags};
use crate::driver::{Transport, build_lua_call, build_script_call};
use crate::environment::{BenchEnvironment, Module};
use test_support::{Server, ServerBinary, cmd};

/// Longer than any case, so that no call expires and the results are deterministic.
pub const PERIOD_SECONDS: u64 = 600;

/// The number of keys in each `RL.MALLOW`.
const BATCH_KEY_COUNT: usize = 64;

const SORTED_SET_SCRIPT: &str = "
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[1] - ARGV[3] * 1000)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[4]) then return 0 end
redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limiter {
    Allow,
    AllowBatch,
    AllowBucket,
    /// It names a policy with the rule of `Allow`, in a file with 100,000 overrides of other keys.
    AllowPolicy,
    Throttle,
    /// The common implementation: a transaction that adds the call, trims, counts and sets the TTL.
    SortedSet,
    Lua,
    RedisCell,
    /// A fixed window.
    Increx,
    /// Not a limiter, but the cost of any write with an expiry.
    SetEx,
    Floor,
    /// The lower bound for a write that replicates its effect.
    WritingFloor,
    /// The same with redis-cell's replication and reply.
    ThrottlingFloor,
    /// The same for the keys of `AllowBatch`.
    BatchFloor,
    /// The same with the arguments of `AllowBucket`.
    BucketFloor,
}

impl Limiter {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "RL.ALLOW",
            Self::AllowBatch => "RL.MALLOW x64",
            Self::AllowBucket => "RL.ALLOW with BUCKET",
            Self::AllowPolicy => "RL.ALLOW with POLICY",
            Self::Throttle => "CL.THROTTLE",
            Self::SortedSet => "sorted set",
            Self::Lua => "Lua",
            Self::RedisCell => "redis-cell",
            Self::Increx => "INCREX",
            Self::SetEx => "SET EX",
            Self::Floor => "floor",
            Self::WritingFloor | Self::ThrottlingFloor | Self::BatchFloor | Self::BucketFloor => {
                "writing floor"
            }
        }
    }

    pub fn get_module(self) -> Module {
        match self {
            Self::Allow
            | Self::AllowBatch
            | Self::AllowBucket
            | Self::AllowPolicy
            | Self::Throttle => Module::Bloomgate,
            Self::RedisCell => Module::RedisCell,
            Self::Floor
            | Self::WritingFloor
            | Self::ThrottlingFloor
            | Self::BatchFloor
            | Self::BucketFloor => Module::Floor,
            Self::SortedSet | Self::Lua | Self::Increx | Self::SetEx => Module::None,
        }
    }

    pub fn is_available(self, environment: &BenchEnvironment) -> bool {
        environment.has_module(self.get_module())
            && (self != Self::Increx || ServerBinary::under_test().has_version(8, 8))
    }

    /// Returns the definitions file that its calls need, if any.
    pub fn build_definitions(self, limit: u64) -> Option<String> {
        let overrides = (0..100_000).map(|index| format!("override plan other:{index} 1m 5\n"));
        (self == Self::AllowPolicy)
            .then(|| overrides.chain([format!("policy plan {PERIOD_SECONDS} {limit}")]).collect())
    }

    fn is_batch(self) -> bool {
        matches!(self, Self::AllowBatch | Self::BatchFloor)
    }

    pub fn can_deny(self) -> bool {
        self != Self::SetEx && self.get_module() != Module::Floor
    }

    fn count_allowed(self, limit: u64, reply: &Value) -> usize {
        let allowed = match (self, reply) {
            (Self::SortedSet, Value::Array(results)) => {
                matches!(results[2], Value::Int(calls) if calls as u64 <= limit)
            }
            // `OK` and `QUEUED`, ahead of the transaction's results.
            (Self::SortedSet, _) => false,
            (Self::Throttle | Self::RedisCell | Self::ThrottlingFloor, Value::Array(fields)) => {
                fields[0] == Value::Int(0)
            }
            (Self::Increx, Value::Array(fields)) => fields[1] == Value::Int(1),
            _ => return count_set_flags(reply),
        };
        allowed.into()
    }
}

/// Generates calls to one limiter on one server, cycling through its keys.
pub struct CallGenerator {
    limiter: Limiter,
    key_count: u64,
    limit: u64,
    /// The command's arguments before the key.
    prefix: Cmd,
    call_count: u64,
    /// Selects the keys. `None` for round-robin order.
    rng: Option<fastrand::Rng>,
}

impl CallGenerator {
    pub fn new(
        limiter: Limiter,
        server: &Server,
        transport: Transport,
        key_count: u64,
        limit: u64,
    ) -> Self {
        let build_prefix = |name| match transport {
            Transport::Lua => build_lua_call(server, name),
            _ => cmd(name),
        };
        let prefix = match limiter {
            Limiter::Allow | Limiter::AllowBucket | Limiter::AllowPolicy => {
                build_prefix("RL.ALLOW")
            }
            Limiter::AllowBatch => build_prefix("RL.MALLOW"),
            Limiter::Throttle | Limiter::RedisCell => build_prefix("CL.THROTTLE"),
            Limiter::SortedSet => cmd("ZADD"),
            Limiter::Lua => build_script_call(server, SORTED_SET_SCRIPT),
            Limiter::Increx => build_prefix("INCREX"),
            Limiter::SetEx => build_prefix("SET"),
            Limiter::Floor => build_prefix("FLOOR.ONE"),
            Limiter::WritingFloor | Limiter::BucketFloor => build_prefix("FLOOR.WRITE"),
            Limiter::BatchFloor => build_prefix("FLOOR.BATCH"),
            Limiter::ThrottlingFloor => build_prefix("FLOOR.THROTTLE"),
        };
        Self { limiter, key_count, limit, prefix, call_count: 0, rng: None }
    }

    pub fn randomize_key_order(&mut self) {
        self.rng = Some(fastrand::Rng::with_seed(1));
    }

    /// Calls that must all be allowed.
    pub fn build_batch(&mut self, calls: usize) -> Batch {
        let (limiter, limit) = (self.limiter, self.limit);
        let command_size = if limiter.is_batch() { BATCH_KEY_COUNT } else { 1 };
        let key_counts =
            (0..calls).step_by(command_size).map(|sent| command_size.min(calls - sent));
        Batch {
            calls: key_counts.map(|key_count| self.encode_next_call(key_count)).collect(),
            unit_count: calls,
            count_positives: Box::new(move |reply| limiter.count_allowed(limit, reply)),
            expected_positives: calls..=calls,
        }
    }

    fn generate_key(&mut self) -> String {
        // A prime stride visits every key, in an order that defeats the CPU's prefetcher.
        let next_index = self.call_count * 7919 % self.key_count;
        let key = format_key(self.rng.as_mut().map_or(next_index, |rng| rng.u64(..self.key_count)));
        self.call_count += 1;
        key
    }

    fn encode_next_call(&mut self, key_count: usize) -> Vec<u8> {
        let keys: Vec<_> = (0..key_count).map(|_| self.generate_key()).collect();
        let (limit, period, now) = (self.limit, PERIOD_SECONDS, get_unix_ms());
        // Unique, and as long as the usual member, a timestamp in ms.
        let member = 1_000_000_000_000 + self.call_count;
        let mut call = self.prefix.clone();
        call.arg(self.limiter.is_batch().then_some(key_count)).arg(&keys);
        match self.limiter {
            Limiter::Allow
            | Limiter::AllowBatch
            | Limiter::Floor
            | Limiter::WritingFloor
            | Limiter::BatchFloor => call.arg((period, limit)),
            Limiter::AllowBucket | Limiter::BucketFloor => {
                call.arg(("BUCKET", limit, limit, period))
            }
            Limiter::AllowPolicy => call.arg(("POLICY", "plan")),
            Limiter::Throttle | Limiter::RedisCell | Limiter::ThrottlingFloor => {
                call.arg((limit - 1, limit, period))
            }
            Limiter::Lua => call.arg((now, member, period, limit)),
            Limiter::Increx => call.arg(("UBOUND", limit, "EX", period, "ENX")),
            Limiter::SetEx => call.arg((1, "EX", period)),
            Limiter::SortedSet => {
                call.arg((now, member));
                let mut transaction = redis::pipe();
                transaction.atomic().add_command(call);
                transaction.zrembyscore(&keys[0], 0, now - period * 1000);
                transaction.zcard(&keys[0]).expire(&keys[0], period as i64);
                return transaction.get_packed_pipeline();
            }
        };
        call.get_packed_command()
    }
}

pub fn format_key(number: u64) -> String {
    format!("rl:{number}")
}

pub fn get_unix_ms() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis() as u64
}
