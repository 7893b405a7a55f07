//! The error replies for the errors of the limiter core.

use crate::args::Error;
use crate::limiter::record::RecordError;
use crate::limiter::{CapacityError, Cost, EvaluationError};

impl From<EvaluationError> for Error {
    #[cold]
    fn from(error: EvaluationError) -> Self {
        match error {
            EvaluationError::CostMismatch { charged, requested } => {
                let (keyword, requested) = match requested {
                    Cost::Exactly(cost) => ("COST", cost),
                    Cost::UpTo(max_cost) => ("UPTO", max_cost),
                };
                Error::from_format(format_args!(
                    "ERR the ID was used with another cost: charged {charged}, requested {keyword} {requested}; use a new ID, or RL.SETTLE to change the cost"
                ))
            }
            EvaluationError::Capacity(error) => error.into(),
        }
    }
}

impl From<CapacityError> for Error {
    fn from(error: CapacityError) -> Self {
        Self::Static(match error {
            CapacityError::TooManyOpenCalls => c"ERR too many open calls: at most 4194304 on a key; settle some, or shorten LEASE",
            CapacityError::TooManyBuckets => c"ERR too many buckets: at most 16 periods in use on a key; change the count, not the period",
        })
    }
}

impl From<RecordError> for Error {
    fn from(error: RecordError) -> Self {
        Self::Static(match error {
            RecordError::UnknownTag => c"ERR record is of an unknown kind or a newer version",
            RecordError::Malformed => c"ERR record has the wrong length or a field out of range",
            RecordError::MissingSnapshot => {
                c"ERR record continues a snapshot, but the key does not exist"
            }
            RecordError::UnexpectedRecord => c"ERR record is not a continuation of the snapshot",
            RecordError::Capacity(error) => return error.into(),
            RecordError::MissingIds => {
                c"ERR record has refund totals or bucket histories, but the key has no ids"
            }
            RecordError::EntriesOutOfOrder { first_time, last_time } => {
                return Error::from_format(format_args!(
                    "ERR record has entries out of order: its first is at {} ms, and the key's last at {} ms",
                    first_time.0, last_time.0
                ));
            }
        })
    }
}
