//! The named policies of the definitions file, and their overrides for single keys.

use std::cell::{Ref, RefCell};
use std::ffi::{CStr, CString};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::request::KeyPolicy;
use crate::args::Result;
use crate::base::memory::free_lazily;
use crate::commands::verdicts::CallCounts;
use crate::host::{InfoSection, MainThread, MainThreadCell};

const MAX_NAME_BYTES: usize = 64;

/// Each adds a line to `INFO`.
const MAX_POLICIES: usize = 1024;

/// A key of up to 24 bytes is stored inline, so that a lookup or a rehash follows no pointer to it.
type OverrideKey = SmallVec<u8, 24>;

#[derive(Debug)]
pub struct NamedPolicy {
    /// In [`Policies::list`].
    index: usize,
    /// In lower case.
    name: Box<[u8]>,
    counts: CallCounts,
    /// `None` while only overrides of it have been read.
    default: Option<KeyPolicy>,
    overrides: HashMap<OverrideKey, Arc<KeyPolicy>>,
}

impl NamedPolicy {
    #[inline]
    pub fn get_override(&self, key: &[u8]) -> Option<&KeyPolicy> {
        // Without overrides, this does not hash the key.
        (!self.overrides.is_empty()).then(|| self.overrides.get(key).map(Arc::as_ref))?
    }

    /// Returns the policy for `key`, or for keys without an override if that is `None`.
    #[inline]
    pub fn get_key_policy(&self, key: Option<&[u8]>) -> Option<&KeyPolicy> {
        key.and_then(|key| self.get_override(key)).or(self.default.as_ref())
    }

    pub fn index(&self) -> usize {
        self.index
    }

    /// Parses the `rule [rule ...] [options]` of a `policy` or `override` line for this policy.
    pub fn parse_key_policy(&self, args: &[impl AsRef<[u8]>]) -> Result<KeyPolicy> {
        Ok(KeyPolicy { policy_index: Some(self.index), ..KeyPolicy::parse_definition(args)? })
    }

    pub fn set_default(&mut self, policy: KeyPolicy) -> Result {
        let is_first = self.default.replace(policy).is_none();
        Ok(is_first.ok_or(c"ERR an earlier line defines a policy with the same name")?)
    }

    pub fn add_override(&mut self, key: &[u8], policy: Arc<KeyPolicy>) -> Result {
        let is_first = self.overrides.insert(key.into(), policy).is_none();
        Ok(is_first.ok_or(c"ERR an earlier line overrides this policy for the same key")?)
    }
}

#[derive(Debug, Default)]
pub struct Policies {
    list: Vec<NamedPolicy>,
    /// The index in `list` for each name. It is an `Option` so that a static can start empty.
    indexes: Option<HashMap<Box<[u8]>, usize>>,
}

static POLICIES: MainThreadCell<RefCell<Policies>> =
    MainThreadCell::new(RefCell::new(Policies { list: Vec::new(), indexes: None }));

#[inline(always)]
pub fn borrow_policies(main_thread: MainThread<'_>) -> Ref<'_, Policies> {
    POLICIES.get(main_thread).borrow()
}

/// Each policy continues the counts of the previous one with its name.
pub fn replace_policies(main_thread: MainThread, policies: Policies) {
    let previous = POLICIES.get(main_thread).replace(policies);
    for named in &mut POLICIES.get(main_thread).borrow_mut().list {
        named.counts = previous.find(&named.name).map(|old| old.counts.clone()).unwrap_or_default();
    }
    let override_count: usize = previous.list.iter().map(|named| named.overrides.len()).sum();
    // Dropping an override takes time even if it shares its `KeyPolicy`.
    free_lazily(previous, (override_count * size_of::<KeyPolicy>()) as u64);
}

impl Policies {
    /// `name` matches in any letter case.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&NamedPolicy> {
        let indexes = self.indexes.as_ref().filter(|_| name.len() <= MAX_NAME_BYTES)?;
        Some(&self.list[*indexes.get(name).or_else(|| indexes.get(&*name.to_ascii_lowercase()))?])
    }

    /// `index` is a [`KeyPolicy::policy_index`] from the running command.
    #[inline]
    pub fn get_counts(&self, index: usize) -> &CallCounts {
        &self.list[index].counts
    }

    /// A new policy has no rules yet.
    pub fn get_or_insert(&mut self, name: &[u8]) -> Result<&mut NamedPolicy> {
        const INVALID_NAME: &CStr =
            c"ERR a policy name must be 1 to 64 letters, digits, hyphens, underscores or dots";
        if let Some(index) = self.find(name).map(NamedPolicy::index) {
            return Ok(&mut self.list[index]);
        }
        let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        ((1..=MAX_NAME_BYTES).contains(&name.len()) && name.iter().all(is_name_byte))
            .ok_or(INVALID_NAME)?;
        let (index, name) = (self.list.len(), Box::<[u8]>::from(name.to_ascii_lowercase()));
        (index < MAX_POLICIES)
            .ok_or(c"ERR too many policies: at most 1024; use override for single keys")?;
        self.indexes.get_or_insert_default().insert(name.clone(), index);
        let (counts, overrides) = Default::default();
        Ok(self.list.push_mut(NamedPolicy { index, name, counts, default: None, overrides }))
    }

    /// Returns the index of the first policy that has overrides, but no `policy` line.
    pub fn find_undefined(&self) -> Option<usize> {
        self.list.iter().position(|named| named.default.is_none())
    }
}

pub fn write_info(info: &mut InfoSection) {
    for named in &borrow_policies(info.main_thread()).list {
        let name = CString::new([b"policy_", &*named.name].concat()).unwrap_or_default();
        info.add_dictionary_field(
            &name,
            &named.counts.to_fields([c"allowed", c"denied", c"shadow_denied", c"warned"]),
        );
    }
}
