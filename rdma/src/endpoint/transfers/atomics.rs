//! Remote atomics, from the call to the card.

use toroid_card::atomic::AtomicOp;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::{Descriptor, Opcode};

use crate::error::error;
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
    /// Its code, its operand, and the value to compare with.
    #[inline(always)]
    fn encode(self) -> (AtomicOp, u64, u64) {
        match self {
            Atomic::Add(value) => (AtomicOp::Add, value.bits(), 0),
            Atomic::Swap(value) => (AtomicOp::Swap, value.bits(), 0),
            Atomic::CompareSwap { expected, new } => {
                (AtomicOp::CompareSwap, new.bits(), expected.bits())
            }
            Atomic::And(value) => (AtomicOp::And, value.bits(), 0),
            Atomic::Or(value) => (AtomicOp::Or, value.bits(), 0),
            Atomic::Xor(value) => (AtomicOp::Xor, value.bits(), 0),
        }
    }
}

/// Atomics are transfers: they keep their place among the puts to a rank, raise `AtomicDone` here
/// and `Written` there, and are covered by a flush. The word's address in the target must be a
/// multiple of its size, or the atomic fails as `Invalid`.
impl Endpoint {
    /// Updates the word at `offset` in a registered buffer, indivisibly among all ranks' atomics.
    #[inline]
    pub fn atomic<T: Word>(
        &self,
        update: Atomic<T>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        // SAFETY: there is no local memory.
        unsafe { self.post_atomic(update, None, target, offset, options) }
    }

    /// [`atomic`](Self::atomic), and the word's old value is in `old` when it is complete.
    #[inline]
    pub fn fetch_atomic<'a, T: Word>(
        &self,
        update: Atomic<T>,
        old: impl Into<Slice<'a>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let old: Local<'_> = old.into().into();
        let (room, width) = (old.len, size_of::<T>());
        if room != width {
            return Err(error!(Invalid, "the old value takes {width} bytes, and was given {room}"));
        }
        // SAFETY: the slice's owner keeps it valid and unreferenced.
        unsafe { self.post_atomic(update, Some(old), target, offset, options) }
    }

    /// [`fetch_atomic`](Self::fetch_atomic) into memory that the caller manages, at any alignment.
    ///
    /// # Safety
    /// `old` stays writable and unreferenced until the completion event or a flush.
    #[inline]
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
        unsafe { self.post_atomic(update, Some(old), target, offset, options) }
    }

    /// # Safety
    /// `old` has an owner, or is valid until the atomic is complete.
    #[inline(always)]
    unsafe fn post_atomic<T: Word>(
        &self,
        update: Atomic<T>,
        old: Option<Local<'_>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let ((op, operand, compared), width) = (update.encode(), size_of::<T>());
        let control = DescriptorControl::new()
            .with_opcode(Opcode::Atomic)
            .with_atomic(op)
            .with_peer(target.owner)
            .with_signal(options.local_event)
            .with_notify(options.remote_event)
            .with_inline(old.is_none())
            .with_inline_len(if old.is_none() { width as u8 } else { 0 });
        let local = old.unwrap_or(Local::raw(std::ptr::null(), 0));
        let data = [local.start.expose_provenance() as u64, local.len as u64, operand, compared];
        let mut state = self.inner.state.lock();
        if target.job_key != state.job_key || offset.checked_add(width as u64).is_none() {
            return Err(state.reject(target, offset, width));
        }
        state.accept(Descriptor { control, key: target.key, offset, tag: options.tag, data }, local)
    }
}
