//! What an `Atomic` descriptor does to a word.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::Status;

codes! {
    /// The operation of an `Atomic` descriptor.
    AtomicOp else Invalid {
        /// Wrapping integer sum.
        Add = 0,
        /// Replace.
        Swap = 1,
        /// Replace if equal to the compared value.
        CompareSwap = 2,
        /// Bitwise and.
        And = 3,
        /// Bitwise or.
        Or = 4,
        /// Bitwise exclusive or.
        Xor = 5,
        /// Ends with `Unsupported`.
        Invalid = 7,
    }
}

/// An operation with its operands, as a descriptor or a packet carries them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// What to do.
    pub op: AtomicOp,
    /// The bytes in the word.
    pub width: u64,
    /// The operand, of which a narrow word uses the low half.
    pub operand: u64,
    /// What `CompareSwap` compares with.
    pub compared: u64,
}

impl Update {
    /// Applies it in one indivisible step, and returns the old value.
    ///
    /// # Safety
    /// `word` is writable for `width` bytes.
    #[inline]
    pub unsafe fn apply(self, word: *mut u8) -> Result<u64, Status> {
        macro_rules! on {
            ($atomic:ty, $int:ty) => {{
                if !word.cast::<$atomic>().is_aligned() {
                    return Err(Status::Misaligned);
                }
                // SAFETY: the word is aligned, and the caller vouches for the rest.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let (operand, compared) = (self.operand as $int, self.compared as $int);
                match self.op {
                    AtomicOp::Add => word.fetch_add(operand, SeqCst),
                    AtomicOp::Swap => word.swap(operand, SeqCst),
                    AtomicOp::CompareSwap => word
                        .compare_exchange(compared, operand, SeqCst, SeqCst)
                        .unwrap_or_else(|old| old),
                    AtomicOp::And => word.fetch_and(operand, SeqCst),
                    AtomicOp::Or => word.fetch_or(operand, SeqCst),
                    AtomicOp::Xor => word.fetch_xor(operand, SeqCst),
                    AtomicOp::Invalid => return Err(Status::Unsupported),
                }
            }};
        }
        match self.width {
            4 => Ok(on!(AtomicU32, u32).into()),
            8 => Ok(on!(AtomicU64, u64)),
            _ => Err(Status::Unsupported),
        }
    }
}
