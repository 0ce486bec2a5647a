//! Starting transfers, and waiting for them to be complete.

use std::ffi::{c_int, c_void};

use toroid_rdma::{Options, Rank, Result};

use crate::endpoint::{am_endpoint, with};
use crate::memory::am_buf;
use crate::status::{bytes, invalid, timeout};

/// The flags of a transfer.
#[repr(C)]
pub enum am_transfer_flags {
    /// The initiator hears of a failure regardless.
    AM_NO_LOCAL_EVENT = 1,
    AM_NO_REMOTE_EVENT = 2,
}

#[inline(always)]
pub(crate) fn options(tag: u64, flags: u32) -> Result<Options> {
    const NO_LOCAL: u32 = am_transfer_flags::AM_NO_LOCAL_EVENT as u32;
    const NO_REMOTE: u32 = am_transfer_flags::AM_NO_REMOTE_EVENT as u32;
    if flags & !(NO_LOCAL | NO_REMOTE) != 0 {
        return Err(unknown_flags(flags));
    }
    Ok(Options { tag, local_event: flags & NO_LOCAL == 0, remote_event: flags & NO_REMOTE == 0 })
}

#[cold]
#[inline(never)]
fn unknown_flags(flags: u32) -> toroid_rdma::Error {
    invalid(format_args!("flags {flags:#x} are more than AM_NO_LOCAL_EVENT and AM_NO_REMOTE_EVENT"))
}

/// Writes `len` bytes at `offset` in a PBUF. Puts to one peer land, and raise their events, in the
/// order posted.
///
/// No transfer waits for a peer, and each finishes while both sides compute. Any length works.
/// Local memory needs no registration, and is the caller's again at the completion event, at
/// am_flush, or once the target has seen its event. A bad local pointer is undefined.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_put(
    ep: *mut am_endpoint,
    src: *const c_void,
    len: usize,
    dst: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's handle, and its promise about local memory.
    unsafe {
        with(ep, |ep| {
            ep.put_raw(bytes(src, len, "src")?, len, dst.into(), offset, options(tag, flags)?)
        })
    }
}

/// Reads `len` bytes from `offset` in a PBUF. It sees the earlier puts to that peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_get(
    ep: *mut am_endpoint,
    dst: *mut c_void,
    len: usize,
    src: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: as in `am_put`.
    unsafe {
        with(ep, |ep| {
            ep.get_raw(bytes(dst, len, "dst")?, len, src.into(), offset, options(tag, flags)?)
        })
    }
}

/// Writes `len` bytes into the oldest SBUF of `rank`. Sends to one peer arrive in order, after the
/// earlier puts. A send waits at the sender for an SBUF without holding up puts or gets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_send(
    ep: *mut am_endpoint,
    src: *const c_void,
    len: usize,
    rank: u32,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: as in `am_put`.
    unsafe {
        with(ep, |ep| ep.send_raw(bytes(src, len, "src")?, len, Rank(rank), options(tag, flags)?))
    }
}

/// Returns when all earlier transfers are complete, with the first failure since the last flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_flush(ep: *mut am_endpoint) -> c_int {
    // SAFETY: the caller's handle.
    unsafe { with(ep, |ep| ep.flush()) }
}

/// The same for the transfers to one rank, or AM_ETIMEDOUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_flush_rank(ep: *mut am_endpoint, rank: u32, timeout_ns: i64) -> c_int {
    // SAFETY: the caller's handle.
    unsafe { with(ep, |ep| ep.flush_rank(Rank(rank), timeout(timeout_ns))) }
}
