//! The `MBbloomCF` data type: RedisBloom's encoding of a cuckoo filter.

use std::ffi::CStr;

use crate::commands::filter::replicate::{self, CF_LOADCHUNK};
use crate::commands::persistence::{Persistent, declare_data_type, load_value};
use crate::filter::cuckoo::Cuckoo;
use crate::host::{AofWriter, OwnedValue, RdbReader, log_warning};

declare_data_type!(CuckooType: Cuckoo);

impl Persistent for Cuckoo {
    type DataType = CuckooType;
    const TYPE_NAME: &'static CStr = c"MBbloomCF";
    const VERSION: i32 = 4;

    fn rewrite_aof(&self, aof: &mut AofWriter) {
        replicate::rewrite(aof, &CF_LOADCHUNK, self);
    }

    fn load(reader: &mut RdbReader, version: i32) -> Option<OwnedValue> {
        // Earlier versions used another hash function, so loading them would cause false negatives.
        if version < Self::VERSION {
            log_warning(&format!(
                "Bloomgate cannot read a {:?} value in encoding {version}, which RedisBloom wrote \
                before 2.2. Delete it there, and make it again from its items",
                Self::TYPE_NAME
            ));
            return None;
        }
        load_value::<Self>(reader, version)
    }
}
