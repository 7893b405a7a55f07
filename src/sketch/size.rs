//! Size limits for new, copied and loaded sketches.

use crate::base::memory::{AllocationRequest, MemoryError, MemoryLimit, round_to_size_class};
use crate::base::rdb::Validation;

/// More than a 64-bit process can address.
const UNADDRESSABLE_BYTES: u64 = 1 << 47;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeError {
    /// The size is at least [`UNADDRESSABLE_BYTES`], or overflows.
    Unaddressable,
    /// `parameter` exceeds `max_value`, above which one command would stall the server.
    ParameterTooLarge {
        parameter: &'static str,
        max_value: u64,
    },
    Memory(MemoryError),
}

impl From<MemoryError> for SizeError {
    fn from(error: MemoryError) -> Self {
        Self::Memory(error)
    }
}

/// Checks a new sketch of `value_bytes` against `limit`. Its longest array has `longest_string`
/// bytes.
pub fn check_allocation(
    limit: &dyn MemoryLimit,
    value_bytes: u64,
    longest_string: u64,
) -> Result<(), SizeError> {
    if value_bytes >= UNADDRESSABLE_BYTES {
        return Err(SizeError::Unaddressable);
    }
    Ok(limit.check_allocation(AllocationRequest {
        new_bytes: round_to_size_class(value_bytes),
        value_bytes,
        longest_string,
    })?)
}

/// Checks `value <= max_value`, unless `validation` is lenient.
pub fn check_parameter(
    parameter: &'static str,
    value: u64,
    max_value: u64,
    validation: Validation,
) -> Result<(), SizeError> {
    (value <= max_value || validation == Validation::Lenient)
        .ok_or(SizeError::ParameterTooLarge { parameter, max_value })
}
