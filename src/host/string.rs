//! The server's strings: a command's arguments, and strings that the module creates.

use core::fmt::NumBuffer;
use std::ffi::c_int;
use std::marker::PhantomData;

use redis_module::raw::RedisModuleString;
use smallvec::SmallVec;

/// An argument, borrowed from the server for the duration of the call.
#[repr(transparent)]
pub struct Arg(pub(super) *mut RedisModuleString);

impl Arg {
    /// # Safety
    /// `argv` holds `argc` strings, and they outlive `'a`.
    pub(super) unsafe fn slice<'a>(argv: *mut *mut RedisModuleString, argc: c_int) -> &'a [Self] {
        if argc <= 0 {
            return &[];
        }
        // SAFETY: `argv` has `argc` live strings, and `Arg` is a transparent wrapper of each.
        unsafe { std::slice::from_raw_parts(argv.cast(), argc as usize) }
    }
}

impl AsRef<[u8]> for Arg {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        let mut length = 0;
        // SAFETY: the server keeps the string alive and unchanged while `self` is borrowed.
        unsafe {
            let start = api!(RedisModule_StringPtrLen)(self.0, &mut length);
            std::slice::from_raw_parts(start.cast(), length)
        }
    }
}

/// One reference to a server string, released on drop.
pub(super) struct OwnedString(pub(super) *mut RedisModuleString);

impl OwnedString {
    pub(super) fn as_arg(&self) -> &Arg {
        // SAFETY: `Arg` is a transparent wrapper of the pointer, and `self` keeps the string live.
        unsafe { &*(&raw const self.0).cast() }
    }

    pub(super) fn new(bytes: &[u8]) -> Self {
        let create = api!(RedisModule_CreateString);
        // SAFETY: the server copies `bytes`. With a null context, only `drop` frees the string.
        Self(unsafe { create(std::ptr::null_mut(), bytes.as_ptr().cast(), bytes.len()) })
    }

    /// Takes a reference to `string`, so that it outlives the callback that received it.
    pub(super) fn retain(string: &Arg) -> Self {
        // SAFETY: `string` is live. With a null context, only `drop` releases the reference.
        Self(unsafe { api!(RedisModule_HoldString)(std::ptr::null_mut(), string.0) })
    }
}

impl Drop for OwnedString {
    fn drop(&mut self) {
        // SAFETY: this releases the one reference that `self` owns.
        unsafe { api!(RedisModule_FreeString)(std::ptr::null_mut(), self.0) }
    }
}

/// An argument of a replicated command.
#[derive(Clone, Copy)]
pub enum PropagatedArg<'a> {
    /// Shared with the running command, not copied.
    Arg(&'a Arg),
    Bytes(&'a [u8]),
    Integer(u64),
}

impl<'a> PropagatedArg<'a> {
    /// The argument's bytes. An integer is formatted into `digits`.
    #[inline(always)]
    pub(super) fn to_bytes(self, digits: &'a mut NumBuffer<u64>) -> &'a [u8] {
        match self {
            Self::Arg(arg) => arg.as_ref(),
            Self::Bytes(bytes) => bytes,
            Self::Integer(number) => number.format_into(digits).as_bytes(),
        }
    }
}

/// The arguments of a replicated command, as the array that the server's `v` format takes.
pub struct ArgList<'a> {
    pub(super) strings: SmallVec<*mut RedisModuleString, 8>,
    created: SmallVec<OwnedString, 8>,
    borrowed: PhantomData<&'a Arg>,
}

impl<'a> ArgList<'a> {
    #[inline(always)]
    pub fn with_capacity(arg_count: usize) -> Self {
        let (strings, created) =
            (SmallVec::with_capacity(arg_count), SmallVec::with_capacity(arg_count));
        Self { strings, created, borrowed: PhantomData }
    }

    pub fn is_empty(&self) -> bool {
        self.strings.is_empty()
    }

    #[inline(always)]
    pub fn push_arg(&mut self, arg: &'a Arg) {
        self.strings.push(arg.0);
    }

    /// Copies `bytes` to a new server string.
    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.strings.push(self.created.push_mut(OwnedString::new(bytes)).0);
    }
}

impl<'a> FromIterator<PropagatedArg<'a>> for ArgList<'a> {
    #[inline(always)]
    fn from_iter<Args: IntoIterator<Item = PropagatedArg<'a>>>(args: Args) -> Self {
        let args = args.into_iter();
        let mut list = ArgList::with_capacity(args.size_hint().0);
        for propagated in args {
            match propagated {
                PropagatedArg::Arg(arg) => list.push_arg(arg),
                _ => list.push_bytes(propagated.to_bytes(&mut NumBuffer::new())),
            }
        }
        list
    }
}
