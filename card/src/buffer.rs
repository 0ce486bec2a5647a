//! The buffer table: the only way that a peer reaches a context's memory.

use crate::{Access, Status};

word! {
    /// Names an exposed buffer within its context. The host chooses it.
    BufferKey {
        /// Its place in the buffer table.
        slot: u32 = 24,
        /// Never zero, and never used twice for one slot.
        generation: u64 = 40,
    }
}

codes! {
    /// What peers may do with a buffer.
    BufferKind else Invalid {
        /// Not a buffer.
        Invalid = 0,
        /// Put, get and atomics, any number of times.
        ReadWrite = 1,
        /// Get only.
        ReadOnly = 2,
        /// Takes one send, then leaves the table. Such buffers are used in the order exposed.
        Receive = 3,
    }
}

impl BufferKind {
    /// What the card must be able to do to the memory of such a buffer.
    pub fn access(self) -> Access {
        if self == BufferKind::ReadOnly { Access::Read } else { Access::Write }
    }

    /// Whether a peer may touch `len` bytes at `offset` in a buffer of this kind and `size`.
    #[inline(always)]
    pub fn admits(self, size: u64, offset: u64, len: u64, access: Access) -> Result<(), Status> {
        let read_only = self == BufferKind::ReadOnly;
        if self != BufferKind::ReadWrite && !(read_only && access == Access::Read) {
            std::hint::cold_path();
            return Err(if read_only { Status::Access } else { Status::Stale });
        }
        match offset.checked_add(len) {
            Some(end) if end <= size => Ok(()),
            _ => Err(Status::Bounds),
        }
    }
}
