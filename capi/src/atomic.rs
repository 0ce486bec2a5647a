//! Remote atomics.

use std::ffi::c_int;

use toroid_rdma::{Atomic, Result, Word};

use crate::endpoint::{am_endpoint, with};
use crate::memory::am_buf;
use crate::status::invalid;
use crate::transfer::options;

/// What am_atomic64 and am_atomic32 do to a word.
#[repr(C)]
#[allow(dead_code, reason = "C passes them as numbers")]
pub enum am_atomic_op {
    /// Wraps round, and so serves signed words too.
    AM_ATOMIC_ADD = 0,
    AM_ATOMIC_SWAP,
    /// Stores `operand` if the word holds `expected`.
    AM_ATOMIC_COMPARE_SWAP,
    AM_ATOMIC_AND,
    AM_ATOMIC_OR,
    AM_ATOMIC_XOR,
}

#[inline(always)]
pub(crate) fn update<T: Word>(op: u32, operand: T, expected: T) -> Result<Atomic<T>> {
    // In the order of `am_atomic_op`.
    Ok(match op {
        0 => Atomic::Add(operand),
        1 => Atomic::Swap(operand),
        2 => Atomic::CompareSwap { expected, new: operand },
        3 => Atomic::And(operand),
        4 => Atomic::Or(operand),
        5 => Atomic::Xor(operand),
        _ => return Err(invalid(format_args!("{} is not an am_atomic_op", { op }))),
    })
}

/// # Safety
/// As for [`am_atomic64`].
#[inline(always)]
unsafe fn atomic<T: Word>(
    ep: *mut am_endpoint,
    (op, operand, expected): (u32, T, T),
    old: *mut T,
    (dst, offset): (am_buf, u64),
    (tag, flags): (u64, u32),
) -> c_int {
    // SAFETY: the caller's handle, and its promise about `old`.
    unsafe {
        with(ep, |ep| {
            let update = update(op, operand, expected)?;
            if old.is_null() {
                ep.atomic(update, dst.into(), offset, options(tag, flags)?)
            } else {
                ep.fetch_atomic_raw(update, old, dst.into(), offset, options(tag, flags)?)
            }
        })
    }
}

/// Applies an am_atomic_op to the word at `offset` in a PBUF, indivisibly among all ranks' atomics.
/// Unless `old` is null, it holds the word's old value at AM_EVENT_ATOMIC_DONE or am_flush.
///
/// It keeps its place among the puts to that peer, and raises AM_EVENT_WRITTEN there. A word whose
/// address is not a multiple of its size fails with AM_EINVAL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_atomic64(
    ep: *mut am_endpoint,
    op: u32,
    operand: u64,
    expected: u64,
    old: *mut u64,
    dst: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: passed on from the caller.
    unsafe { atomic(ep, (op, operand, expected), old, (dst, offset), (tag, flags)) }
}

/// The same for a 32-bit word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_atomic32(
    ep: *mut am_endpoint,
    op: u32,
    operand: u32,
    expected: u32,
    old: *mut u32,
    dst: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: passed on from the caller.
    unsafe { atomic(ep, (op, operand, expected), old, (dst, offset), (tag, flags)) }
}
