//! Opening keys, in the only combinations that are safe.
//!
//! An open key borrows the [`Keyspace`] mutably, so a handler cannot open a second key. The two
//! might be the same key, and opening a key can expire it, which runs other modules' callbacks.
//!
//! ```compile_fail,E0499
//! # use bloomgate::host::{Arg, Keyspace};
//! fn merge(keys: &mut Keyspace, destination: &Arg, source: &Arg) {
//!     let (to, from) = (keys.open_for_write(destination), keys.open_for_read(source));
//! }
//! ```
//!
//! Several keys are opened in one step, which compares their names:
//!
//! ```no_run,standalone_crate
//! # use bloomgate::host::{Arg, Keyspace};
//! fn merge(keys: &mut Keyspace, destination: &Arg, sources: &[Arg]) {
//!     let (to, from) = keys.open_for_merge(destination, sources);
//! }
//! ```

use foldhash::{HashMap, HashMapExt};
use redis_module::raw::{self, RedisModuleKey};
use smallvec::SmallVec;

use super::key::{ReadKey, WriteKey};
use super::server_context::ServerContext;
use super::string::Arg;
use crate::args::Result;

/// One item for each key of a command. Up to 4 need no allocation.
pub type PerKey<T> = SmallVec<T, 4>;

/// The keys of a command that may name a key more than once.
pub struct KeyBatch<'keyspace> {
    /// The distinct keys.
    pub keys: PerKey<WriteKey<'keyspace>>,
    /// One for each name.
    pub occurrences: PerKey<KeyOccurrence>,
}

pub struct KeyOccurrence {
    /// An index into [`KeyBatch::keys`].
    pub key_index: usize,
    /// The number of earlier names that are equal to this one.
    pub earlier_count: usize,
}

const WRITE: u32 = raw::REDISMODULE_READ | raw::REDISMODULE_WRITE;

/// The running command's access to its database.
pub struct Keyspace<'call> {
    context: ServerContext<'call>,
    open_flags: u32,
}

impl<'call> Keyspace<'call> {
    /// # Safety
    /// No other `Keyspace` has a key open while the result has one open.
    #[inline]
    pub(super) unsafe fn new(context: ServerContext<'call>, open_flags: u32) -> Self {
        Self { context, open_flags }
    }

    #[inline]
    fn open(&self, name: &Arg, mode: u32) -> *mut RedisModuleKey {
        // SAFETY: the context and the name are live for the call.
        unsafe {
            api!(RedisModule_OpenKey)(self.context.as_ptr(), name.0, (mode | self.open_flags) as _)
                .cast()
        }
    }

    #[inline]
    pub fn open_for_read(&mut self, name: &Arg) -> ReadKey<'_> {
        // SAFETY: no other key is open.
        unsafe { ReadKey::new(self.open(name, raw::REDISMODULE_READ)) }
    }

    #[inline]
    pub fn open_for_write(&mut self, name: &Arg) -> WriteKey<'_> {
        // SAFETY: no other key is open.
        unsafe { WriteKey::new(self.open(name, WRITE)) }
    }

    /// Returns an error if `names` has a duplicate.
    pub fn open_all_for_write<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Arg>,
    ) -> Result<PerKey<WriteKey<'_>>> {
        let KeyBatch { keys, occurrences } = self.open_batch_for_write(names);
        (keys.len() == occurrences.len())
            .ok_or(c"ERR a key is repeated: each key may appear once")?;
        Ok(keys)
    }

    /// Opens each distinct key of `names` once, and prefetches its value.
    pub fn open_batch_for_write<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Arg>,
    ) -> KeyBatch<'_> {
        /// Up to this many keys, comparing each name with the earlier ones is faster than hashing.
        const MAX_UNHASHED_KEYS: usize = 8;
        let names = names.into_iter();
        let name_count = names.size_hint().0;
        let mut occurrences = PerKey::with_capacity(name_count);
        // The name and the handle of each key, and how often it has occurred.
        let mut opened = PerKey::<(&[u8], *mut RedisModuleKey, usize)>::with_capacity(name_count);
        let mut key_indexes =
            (name_count > MAX_UNHASHED_KEYS).then(|| HashMap::with_capacity(name_count));
        for name in names {
            let (bytes, new_index) = (name.as_ref(), opened.len());
            let key_index = match &mut key_indexes {
                Some(indexes) => *indexes.entry(bytes).or_insert(new_index),
                None => opened.iter().position(|&(other, ..)| other == bytes).unwrap_or(new_index),
            };
            if key_index == new_index {
                opened.push((bytes, self.open(name, WRITE), 0));
            }
            let (.., count) = &mut opened[key_index];
            occurrences.push(KeyOccurrence { key_index, earlier_count: *count });
            *count += 1;
        }
        // Reading a handle's value is a cache miss. In a loop of their own, those misses overlap.
        let read_value = |&(_, handle, _): &(_, _, _)| {
            // SAFETY: no other handle has this name. Opening a key may expire it and notify other
            // modules, but the server forbids writes from that notification.
            let key = unsafe { WriteKey::new(handle) };
            key.prefetch_value();
            key
        };
        let keys = opened.iter().map(read_value).collect();
        KeyBatch { keys, occurrences }
    }

    /// Opens the keys of a merge. A source that is the destination itself is `None`.
    pub fn open_for_merge(
        &mut self,
        destination: &Arg,
        sources: &[Arg],
    ) -> (WriteKey<'_>, Vec<Option<ReadKey<'_>>>) {
        let open_source = |source: &Arg| {
            // SAFETY: only `destination` can change, and this is another key. The expiry clock is
            // frozen during a command, so reopening a source cannot delete it.
            (source.as_ref() != destination.as_ref())
                .then(|| unsafe { ReadKey::new(self.open(source, raw::REDISMODULE_READ)) })
        };
        // SAFETY: `open_source` never opens `destination`, and expiry notifications cannot write.
        (
            unsafe { WriteKey::new(self.open(destination, WRITE)) },
            sources.iter().map(open_source).collect(),
        )
    }
}
