//! Remote atomics, from the call to the card.

use toroid_card::atomic::{AtomicOp, Update};
use toroid_card::{Descriptor, Opcode};

use super::{State, addressed};
use crate::endpoint::lifecycle::Inner;
use crate::endpoint::tracing::Traced;
use crate::error::error;
use crate::foreign;
use crate::memory::Local;
use crate::{BufferId, Endpoint, Options, Result, Slice};

/// An integer that the card can update atomically: 32 or 64 bits, signed or not.
pub trait Word: Copy + zerocopy::FromBytes + sealed::Bits {}

mod sealed {
    pub trait Bits {
        fn bits(self) -> u64;
    }
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Word for $type {}

        impl sealed::Bits for $type {
            #[inline(always)]
            fn bits(self) -> u64 {
                self as u64
            }
        }
    )*};
}
words!(u32, i32, u64, i64);

/// What to do to a word in a registered buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic<T> {
    /// Add, wrapping round.
    Add(T),
    /// Replace.
    Swap(T),
    /// Replace if it holds `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: T,
        /// What it then becomes.
        new: T,
    },
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
}

impl<T: Word> Atomic<T> {
    #[inline(always)]
    pub(super) fn encode(self) -> Update {
        let (op, operand, compared) = match self {
            Atomic::Add(value) => (AtomicOp::Add, value, value),
            Atomic::Swap(value) => (AtomicOp::Swap, value, value),
            Atomic::CompareSwap { expected, new } => (AtomicOp::CompareSwap, new, expected),
            Atomic::And(value) => (AtomicOp::And, value, value),
            Atomic::Or(value) => (AtomicOp::Or, value, value),
            Atomic::Xor(value) => (AtomicOp::Xor, value, value),
        };
        Update {
            op,
            width: size_of::<T>() as u64,
            operand: operand.bits(),
            compared: compared.bits(),
        }
    }
}

/// Atomics are transfers: they keep their place among the puts to a rank, raise `AtomicDone` here
/// and `Written` there, and are covered by a flush. The word's address in the target must be a
/// multiple of its size, or the atomic fails as `Invalid`.
impl Endpoint {
    /// Updates the word at `offset` in a registered buffer, indivisibly among all ranks' atomics.
    #[inline(always)]
    #[track_caller]
    pub fn atomic<T: Word>(
        &self,
        update: Atomic<T>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        // SAFETY: there is no local memory.
        unsafe { self.inner.atomic(update.encode(), None, target, offset, options) }
    }

    /// [`atomic`](Self::atomic), and the word's old value is in `old` when it is complete.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_atomic<'a, T: Word>(
        &self,
        update: Atomic<T>,
        old: impl Into<Slice<'a>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let old = old.into().into();
        // SAFETY: the slice's owner keeps it valid and unreferenced.
        unsafe { self.inner.atomic(update.encode(), Some(old), target, offset, options) }
    }

    /// [`fetch_atomic`](Self::fetch_atomic) into memory that the caller manages, at any alignment.
    ///
    /// # Safety
    /// `old` stays writable and unreferenced until the completion event or a flush.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn fetch_atomic_raw<T: Word>(
        &self,
        update: Atomic<T>,
        old: *mut T,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let old = Local::raw(old.cast(), size_of::<T>());
        // SAFETY: passed on from the caller.
        unsafe { self.inner.atomic(update.encode(), Some(old), target, offset, options) }
    }
}

impl Inner {
    /// # Safety
    /// As for [`State::atomic`].
    #[inline(always)]
    #[track_caller]
    unsafe fn atomic(
        &self,
        update: Update,
        old: Option<Local<'_>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let (local, width) = (old.unwrap_or(NO_MEMORY), update.width);
        // SAFETY: passed on from the caller.
        unsafe {
            if old.is_none_or(|old| old.len as u64 == width)
                && self.post_quickly(
                    local,
                    (target, offset, width),
                    #[inline(always)]
                    || describe(update, old, (target, offset), options),
                )
            {
                return Ok(());
            }
            let what = || Traced::new(Opcode::Atomic, target, width as usize, options);
            self.traced_transfer(what, || {
                self.state.lock().atomic(update, old, target, offset, options)
            })
        }
    }
}

const NO_MEMORY: Local<'_> = Local { start: std::ptr::null_mut(), len: 0, owner: None };

#[inline(always)]
fn describe(
    Update { op, width, operand, compared }: Update,
    old: Option<Local<'_>>,
    (target, offset): (BufferId, u64),
    options: Options,
) -> Descriptor {
    let control = addressed(Opcode::Atomic, target.owner(), options)
        .with_atomic(op)
        .with_inline(old.is_none())
        .with_inline_len(if old.is_none() { width as u8 } else { 0 });
    let local = old.unwrap_or(NO_MEMORY);
    let data = [local.start.expose_provenance() as u64, local.len as u64, operand, compared];
    Descriptor { control, key: target.key, offset, tag: options.tag, data }
}

impl State {
    /// # Safety
    /// `old` has an owner, or is valid until the atomic is complete.
    #[inline(never)]
    pub(super) unsafe fn atomic(
        &mut self,
        update: Update,
        old: Option<Local<'_>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let width = update.width;
        if let Some(room) = old.map(|old| old.len).filter(|&room| room as u64 != width) {
            return Err(error!(Invalid, "the old value takes {width} bytes, and was given {room}"));
        }
        self.check_target(target, offset, width as usize)?;
        let descriptor = describe(update, old, (target, offset), options);
        let local = old.unwrap_or(NO_MEMORY);
        // SAFETY: passed on from the caller.
        if !foreign::may_be_loaded() && unsafe { self.post_on_allowance(descriptor, local) } {
            Ok(())
        } else {
            self.accept(descriptor, local)
        }
    }
}
