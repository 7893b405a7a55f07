//! A test client. Each method sends one command, and panics unless the reply has the type in the
//! method's name.

use std::collections::BTreeMap;

use redis::{
    Cmd, Connection, ConnectionLike, FromRedisValue, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisResult, Value,
};

use super::wait::{TIMEOUT, wait_until};

/// Splits `command_line` at whitespace. Append binary or empty arguments with `.arg(..)`.
pub fn cmd(command_line: &str) -> Cmd {
    let mut command = Cmd::new();
    for arg in command_line.split_whitespace() {
        command.arg(arg);
    }
    command
}

/// A command line with whitespace-separated arguments, or a [`Cmd`].
pub trait Request {
    fn to_packed_command(&self) -> Vec<u8>;
}

impl Request for str {
    fn to_packed_command(&self) -> Vec<u8> {
        cmd(self).to_packed_command()
    }
}

impl Request for String {
    fn to_packed_command(&self) -> Vec<u8> {
        self.as_str().to_packed_command()
    }
}

impl Request for Cmd {
    fn to_packed_command(&self) -> Vec<u8> {
        self.get_packed_command()
    }
}

impl Request for &mut redis::Pipeline {
    fn to_packed_command(&self) -> Vec<u8> {
        self.get_packed_pipeline()
    }
}

impl<R: Request + ?Sized> Request for &R {
    fn to_packed_command(&self) -> Vec<u8> {
        R::to_packed_command(self)
    }
}

impl Request for &mut Cmd {
    fn to_packed_command(&self) -> Vec<u8> {
        self.get_packed_command()
    }
}

pub struct Client {
    /// The underlying connection, for operations without a method here, such as pub/sub.
    pub connection: Connection,
}

impl Client {
    pub fn connect(url: &str, protocol: ProtocolVersion) -> Self {
        let settings =
            RedisConnectionInfo::default().set_protocol(protocol).set_skip_set_lib_name();
        let address = url.into_connection_info().unwrap();
        let client = redis::Client::open(address.set_redis_settings(settings)).unwrap();
        let connection = client.get_connection().unwrap();
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { connection }
    }

    /// Returns the reply, including an error reply. `Err` is a connection failure.
    pub fn send(&mut self, request: impl Request) -> RedisResult<Value> {
        self.connection.req_packed_command(&request.to_packed_command())
    }

    /// Returns the reply, or the text of an error reply as `Err`.
    #[track_caller]
    pub fn try_run(&mut self, request: impl Request) -> Result<Value, String> {
        match self.send(&request) {
            Ok(reply) => get_error_text(&reply).map_or(Ok(reply), Err),
            Err(error) => panic!("{}: no reply: {error}", format_request(request)),
        }
    }

    /// Returns the reply, and panics on an error reply. An array can still contain errors: see
    /// [`get_error_text`].
    #[track_caller]
    pub fn run(&mut self, request: impl Request) -> Value {
        match self.try_run(&request) {
            Ok(reply) => reply,
            Err(error) => panic!("{}: {error}", format_request(request)),
        }
    }

    /// Returns the reply converted to `T`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&mut self, request: impl Request) -> T {
        match T::from_redis_value(self.run(&request)) {
            Ok(value) => value,
            Err(error) => panic!("{}: {error}", format_request(request)),
        }
    }

    #[track_caller]
    pub fn assert_ok(&mut self, request: impl Request) {
        assert_eq!(self.run(&request), Value::Okay, "{}", format_request(request));
    }

    /// An integer, or a RESP3 boolean as 0 or 1.
    #[track_caller]
    pub fn query_int(&mut self, request: impl Request) -> i64 {
        parse_integer(&self.run(request))
    }

    #[track_caller]
    pub fn query_ints(&mut self, request: impl Request) -> Vec<i64> {
        match self.run(&request) {
            Value::Array(elements) => elements.iter().map(parse_integer).collect(),
            other => panic!("{}: {other:?} is not an array", format_request(request)),
        }
    }

    #[track_caller]
    pub fn query_string(&mut self, request: impl Request) -> String {
        self.query(request)
    }

    #[track_caller]
    pub fn query_bytes(&mut self, request: impl Request) -> Vec<u8> {
        self.query(request)
    }

    /// Returns a RESP3 map or a flat RESP2 array of pairs, with values formatted by
    /// [`format_reply`].
    #[track_caller]
    pub fn query_map(&mut self, request: impl Request) -> BTreeMap<String, String> {
        let fields: BTreeMap<String, Value> = self.query(request);
        let format_field = |(name, value)| (name, format_reply(&value));
        fields.into_iter().map(format_field).collect()
    }

    /// Returns the text of the expected error reply, such as `ERR not found`.
    #[track_caller]
    pub fn query_error(&mut self, request: impl Request) -> String {
        match self.try_run(&request) {
            Ok(reply) => panic!("{}: {reply:?} is not an error", format_request(request)),
            Err(error) => error,
        }
    }

    /// Asserts that the reply is an error that contains `expected_text`.
    #[track_caller]
    pub fn assert_error_contains(&mut self, request: impl Request, expected_text: &str) {
        let error = self.query_error(&request);
        assert!(
            error.contains(expected_text),
            "{}: {error:?} does not contain {expected_text:?}",
            format_request(request)
        );
    }

    /// Pipelines `requests` and returns the replies. Panics if a reply is an error or contains
    /// one, as the reply of `EXEC` or `BF.MADD` can.
    #[track_caller]
    pub fn run_pipeline(&mut self, requests: impl IntoIterator<Item: Request>) -> Vec<Value> {
        let requests: Vec<_> = requests.into_iter().collect();
        let replies = self.try_run_pipeline(&requests);
        for (request, reply) in requests.iter().zip(&replies) {
            if let Some(error) = find_error(reply) {
                panic!("{}: {error}", format_request(request));
            }
        }
        replies
    }

    /// Pipelines `requests` and returns one reply for each, including error replies.
    #[must_use]
    pub fn try_run_pipeline(&mut self, requests: impl IntoIterator<Item: Request>) -> Vec<Value> {
        let packed: Vec<_> =
            requests.into_iter().map(|request| request.to_packed_command()).collect();
        let replies = self.connection.req_packed_commands(&packed.concat(), 0, packed.len());
        replies.unwrap()
    }

    /// The fields of one `INFO` section.
    pub fn get_info(&mut self, section: &str) -> BTreeMap<String, String> {
        let text = self.query_string(format!("INFO {section}"));
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.map(|(k, v)| (k.to_owned(), v.to_owned())).collect()
    }

    /// One `INFO` field, from any section.
    #[track_caller]
    pub fn get_info_field(&mut self, name: &str) -> String {
        let value = self.get_info("everything").remove(name);
        value.unwrap_or_else(|| panic!("INFO has no field {name}"))
    }

    #[track_caller]
    pub fn get_info_number(&mut self, name: &str) -> i64 {
        self.get_info_field(name).parse().unwrap()
    }

    /// The server's clock, in Unix milliseconds.
    pub fn get_time_ms(&mut self) -> i64 {
        let (seconds, microseconds): (i64, i64) = self.query("TIME");
        seconds * 1000 + microseconds / 1000
    }

    /// Returns once no `BGSAVE` or AOF rewrite is running or scheduled.
    pub fn wait_for_background_saves(&mut self) {
        const IN_PROGRESS_FIELDS: [&str; 3] =
            ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"];
        wait_until("background saves have ended", || {
            let state = self.get_info("persistence");
            IN_PROGRESS_FIELDS.iter().all(|&flag| state[flag] == "0")
        });
    }
}

/// The text of an error reply as the server sent it, or `None` for other replies.
pub fn get_error_text(reply: &Value) -> Option<String> {
    let Value::ServerError(error) = reply else {
        return None;
    };
    Some(match error.details() {
        Some(details) => format!("{} {details}", error.code()),
        None => error.code().to_owned(),
    })
}

/// The text of the first error in `reply` or in its nested arrays.
fn find_error(reply: &Value) -> Option<String> {
    match reply {
        Value::Array(elements) => elements.iter().find_map(find_error),
        other => get_error_text(other),
    }
}

/// A string or number as text, and null as `nil`.
pub fn format_reply(reply: &Value) -> String {
    match reply {
        Value::Nil => "nil".to_owned(),
        other => String::from_redis_value_ref(other).unwrap_or_else(|_| format!("{other:?}")),
    }
}

#[track_caller]
fn parse_integer(reply: &Value) -> i64 {
    match *reply {
        Value::Int(number) => number,
        Value::Boolean(flag) => flag.into(),
        ref other => panic!("{other:?} is not an integer"),
    }
}

/// Formats the first 200 bytes of `request` for a failure message.
fn format_request(request: impl Request) -> String {
    let args = redis::parse_redis_value(&request.to_packed_command()).unwrap();
    let args: Vec<Vec<u8>> = redis::from_redis_value(args).unwrap();
    let line = args.join(&b' ');
    line[..line.len().min(200)].escape_ascii().to_string()
}
