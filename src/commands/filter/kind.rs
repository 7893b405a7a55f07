//! The names that differ between `BF.*` and `CF.*`.

use std::ffi::CStr;

use super::replicate::{BF_ADVANCE, BF_LOADCHUNK, BF_MADD, CF_ADVANCE, CF_INSERT, CF_LOADCHUNK};
use crate::host::PropagatedCommand;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// The filters of `BF.*`.
    Bloom,
    /// The filters of `CF.*`, which count copies and can delete.
    Deletable,
}

/// The keyspace events of one kind, and the commands that its writes replicate as.
pub struct KindNames {
    pub add_event: &'static CStr,
    pub reserve_event: &'static CStr,
    pub clear_event: &'static CStr,
    pub advance_event: &'static CStr,
    pub advance_command: &'static PropagatedCommand,
    pub load_chunk_event: &'static CStr,
    pub load_chunk_command: &'static PropagatedCommand,
    pub insert_command: &'static PropagatedCommand,
    /// The keyword between the key and the items of `insert_command`.
    pub items_keyword: Option<&'static [u8]>,
}

impl FilterKind {
    #[inline]
    pub fn get_names(self) -> KindNames {
        match self {
            Self::Bloom => KindNames {
                add_event: c"bf.add",
                reserve_event: c"bf.reserve",
                clear_event: c"bf.clear",
                advance_event: c"bf.advance",
                advance_command: &BF_ADVANCE,
                load_chunk_event: c"bf.loadchunk",
                load_chunk_command: &BF_LOADCHUNK,
                insert_command: &BF_MADD,
                items_keyword: None,
            },
            Self::Deletable => KindNames {
                add_event: c"cf.add",
                reserve_event: c"cf.reserve",
                clear_event: c"cf.clear",
                advance_event: c"cf.advance",
                advance_command: &CF_ADVANCE,
                load_chunk_event: c"cf.loadchunk",
                load_chunk_command: &CF_LOADCHUNK,
                insert_command: &CF_INSERT,
                items_keyword: Some(b"ITEMS"),
            },
        }
    }
}
