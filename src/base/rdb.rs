//! Values encoded as a sequence of typed fields, which is how RDB files store module data.
//!
//! The cores encode and decode through these traits, so their decoders also run without a server.

use std::collections::VecDeque;

use super::memory::{HeapUsage, MemoryLimit};

/// Untrusted and possibly truncated input. A failed read returns `None`.
pub trait RdbRead {
    fn read_u64(&mut self) -> Option<u64>;
    fn read_f64(&mut self) -> Option<f64>;
    fn read_bytes(&mut self) -> Option<Box<[u8]>>;
}

pub trait RdbWrite {
    fn write_u64(&mut self, value: u64);
    fn write_f64(&mut self, value: f64);
    fn write_bytes(&mut self, bytes: &[u8]);
}

/// How strictly a new, decoded or copied value is validated. Only sketches have lenient rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validation {
    /// For a client's command: rejects a parameter above its maximum, and a non-finite t-digest
    /// mean.
    Strict,
    /// For data from a primary, an RDB file or the AOF: accepts a parameter above its maximum and a
    /// non-finite mean, because RedisBloom can produce them.
    Lenient,
}

pub trait RdbValue: HeapUsage + Sized {
    /// Writes all the state that later replies and writes depend on.
    fn encode(&self, output: &mut dyn RdbWrite);

    /// Decodes the encoding `version`, and validates every invariant of the type. Returns `None`
    /// if the data is invalid or `limit` rejects its size.
    fn decode(
        input: &mut dyn RdbRead,
        version: i32,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Option<Self>;

    /// Returns `None` if `limit` rejects the allocation.
    fn try_clone(&self, limit: &dyn MemoryLimit, validation: Validation) -> Option<Self>;

    /// The size that `INFO` sums. It is called around every write, so it must be cheap.
    fn reported_bytes(&self) -> u64;

    /// Whether `INFO` counts the value as a filter that exceeds its error rate.
    #[inline]
    fn is_past_error_rate(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RdbField {
    Unsigned(u64),
    Double(f64),
    Bytes(Vec<u8>),
}

/// An in-memory sequence of fields, for tests and fuzzing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RdbFieldQueue(pub VecDeque<RdbField>);

impl RdbFieldQueue {
    pub fn from_value(value: &impl RdbValue) -> Self {
        let mut fields = Self::default();
        value.encode(&mut fields);
        fields
    }
}

impl RdbRead for RdbFieldQueue {
    fn read_u64(&mut self) -> Option<u64> {
        let RdbField::Unsigned(value) = self.0.pop_front()? else { return None };
        Some(value)
    }

    fn read_f64(&mut self) -> Option<f64> {
        let RdbField::Double(value) = self.0.pop_front()? else { return None };
        Some(value)
    }

    fn read_bytes(&mut self) -> Option<Box<[u8]>> {
        let RdbField::Bytes(bytes) = self.0.pop_front()? else { return None };
        Some(bytes.into())
    }
}

impl RdbWrite for RdbFieldQueue {
    fn write_u64(&mut self, value: u64) {
        self.0.push_back(RdbField::Unsigned(value));
    }

    fn write_f64(&mut self, value: f64) {
        self.0.push_back(RdbField::Double(value));
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        self.0.push_back(RdbField::Bytes(bytes.into()));
    }
}
