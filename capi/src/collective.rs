//! Calls that every rank makes together.

use std::ffi::{c_int, c_void};

use crate::endpoint::{am_endpoint, with};
use crate::status::bytes;

/// Waits for every rank. Collectives raise no events, consume none, and do not wait for transfers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_barrier(ep: *mut am_endpoint) -> c_int {
    // SAFETY: the caller's handle.
    unsafe { with(ep, |ep| ep.barrier()) }
}

/// Fills `all` with `len_each` bytes from every rank, in rank order. `mine` may lie inside `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_allgather(
    ep: *mut am_endpoint,
    mine: *const c_void,
    all: *mut c_void,
    len_each: usize,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |ep| {
            ep.allgather_raw(bytes(mine, len_each, "mine")?, bytes(all, len_each, "all")?, len_each)
        })
    }
}
