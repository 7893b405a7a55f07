//! The log of charged units, with one entry for each millisecond that has any.

mod encoding;
mod segment;
mod segmented;

pub use encoding::{Log, LogEdit, LogView};
pub use segment::{LogEntry, MAX_ENTRY_UNITS};
#[cfg(test)]
pub use segmented::MAX_ENTRIES;
pub use segmented::SegmentedLog;
