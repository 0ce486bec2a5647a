//! Status codes, and each thread's last failure in words.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;
use std::time::Duration;

use toroid_rdma::{Error, ErrorKind, Result};

/// Every fallible call returns one of these. A transfer that fails after it was accepted reports
/// the code in its completion event instead, and changes no byte that it was not entitled to.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum am_status {
    AM_OK = 0,
    AM_ETIMEDOUT,
    /// A null pointer, an unknown flag, a rank out of range, or registering unmapped memory.
    AM_EINVAL,
    /// offset + len passes the buffer's end, or overflows.
    AM_EBOUNDS,
    /// The id was never issued, or was unregistered.
    AM_ESTALE,
    /// A write to a read-only buffer.
    AM_EACCESS,
    /// A send was longer than the SBUF that took it. Both ends are told.
    AM_ETRUNCATED,
    AM_ENOMEM,
    /// Past 2^20 outstanding operations, or unread events at a peer that is blocked.
    AM_EBUSY,
    AM_EPEERDEAD,
    /// Failed links leave no route.
    AM_EUNREACHABLE,
    /// The card or the operating system failed.
    AM_EDEVICE,
}

use am_status::*;

/// A timeout that never passes.
pub const AM_FOREVER: i64 = -1;

pub(crate) const OK: c_int = AM_OK as c_int;

const MEANINGS: [(am_status, ErrorKind, &CStr); 11] = [
    (AM_ETIMEDOUT, ErrorKind::TimedOut, c"timed out"),
    (AM_EINVAL, ErrorKind::Invalid, c"invalid argument"),
    (AM_EBOUNDS, ErrorKind::Bounds, c"out of the buffer's bounds"),
    (AM_ESTALE, ErrorKind::Stale, c"stale or false buffer id"),
    (AM_EACCESS, ErrorKind::Access, c"read-only buffer"),
    (AM_ETRUNCATED, ErrorKind::Truncated, c"send truncated"),
    (AM_ENOMEM, ErrorKind::NoMemory, c"out of memory or another resource"),
    (AM_EBUSY, ErrorKind::Busy, c"too many operations or unread events"),
    (AM_EPEERDEAD, ErrorKind::PeerDead, c"peer is dead"),
    (AM_EUNREACHABLE, ErrorKind::Unreachable, c"no route to peer"),
    (AM_EDEVICE, ErrorKind::Device, c"card or system failure"),
];

thread_local! {
    static LAST_ERROR: RefCell<Cow<'static, CStr>> = const { RefCell::new(Cow::Borrowed(c"no failure")) };
}

/// A status code in a few words.
#[unsafe(no_mangle)]
pub extern "C" fn am_strerror(status: c_int) -> *const c_char {
    let meaning = MEANINGS.iter().find(|(code, ..)| *code as c_int == status);
    meaning
        .map_or(if status == OK { c"success" } else { c"unknown status" }, |(.., text)| text)
        .as_ptr()
}

/// This thread's last failure in words: what, with which numbers, and how to mend it. A failure in
/// an event counts. The text is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn am_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"the thread is exiting".as_ptr())
}

fn remember(text: Cow<'static, CStr>) {
    // An exit handler may run after the thread's storage has gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
}

/// Remembers a failure, and returns its code.
#[cold]
#[inline(never)]
pub(crate) fn fail(error: Error) -> c_int {
    remember(CString::new(error.to_string()).unwrap_or_default().into());
    let meaning = MEANINGS.iter().find(|(_, kind, _)| *kind == error.kind());
    meaning.map_or(AM_EDEVICE, |(code, ..)| *code) as c_int
}

/// Like [`fail`], but cheap enough for every empty poll.
pub(crate) fn no_event() -> c_int {
    remember(c"no event came before the timeout".into());
    AM_ETIMEDOUT as c_int
}

/// Runs a call's body.
#[inline(always)]
pub(crate) fn run(body: impl FnOnce() -> Result<()>) -> c_int {
    body().map_or_else(fail, |()| OK)
}

#[cold]
#[inline(never)]
pub(crate) fn invalid(message: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

#[cold]
#[inline(never)]
pub(crate) fn null(name: &str) -> Error {
    invalid(format_args!("`{name}` is a null pointer"))
}

/// A pointer argument that must not be null.
#[inline(always)]
pub(crate) fn required<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| null(name))
}

/// A pointer to `len` bytes, which may be null only if there are none.
#[inline(always)]
pub(crate) fn bytes<T>(pointer: *const T, len: usize, name: &str) -> Result<*mut u8> {
    if pointer.is_null() && len > 0 { Err(null(name)) } else { Ok(pointer.cast_mut().cast()) }
}

/// An array argument, which may be null only if it is empty.
///
/// # Safety
/// `pointer` is null, or readable for `count` entries while the result is in use.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: passed on from the caller.
    Ok(unsafe { NonNull::slice_from_raw_parts(required(pointer, name)?, count).as_ref() })
}

/// Any negative timeout never passes.
#[inline(always)]
pub(crate) fn timeout(nanoseconds: i64) -> Option<Duration> {
    u64::try_from(nanoseconds).ok().map(Duration::from_nanos)
}
