//! The endpoint's calls that take pointers.

use toroid_card::{BufferKind, Opcode};

use super::Endpoint;
use crate::memory::Local;
use crate::{BufferId, Options, Permission, Rank, Result};

/// The same calls on memory that the caller manages. A null pointer is fine with a length of 0.
impl Endpoint {
    /// [`register`](Self::register). Memory that is not mapped is refused.
    ///
    /// # Safety
    /// The memory stays valid until it is unregistered, and is not referenced while a peer's
    /// transfer touches it.
    pub unsafe fn register_raw(
        &self,
        start: *mut u8,
        len: usize,
        permission: Permission,
    ) -> Result<BufferId> {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.register(Local::raw(start, len), permission.into()) }
    }

    /// [`post_receive`](Self::post_receive).
    ///
    /// # Safety
    /// The memory stays valid and unreferenced until its `Received` event, or until unregistered.
    pub unsafe fn post_receive_raw(&self, start: *mut u8, len: usize) -> Result<BufferId> {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.register(Local::raw(start, len), BufferKind::Receive) }
    }

    /// [`put`](Self::put).
    ///
    /// # Safety
    /// The memory stays readable and unchanged until the completion event, a flush, or the target's
    /// event.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_raw(
        &self,
        start: *const u8,
        len: usize,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let local = Local::raw(start, len);
        // SAFETY: passed on from the caller.
        unsafe { self.inner.transfer(Opcode::Put, local, target, offset, options) }
    }

    /// [`get`](Self::get).
    ///
    /// # Safety
    /// The memory stays writable and unreferenced until the completion event, a flush, or the
    /// target's event.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get_raw(
        &self,
        start: *mut u8,
        len: usize,
        source: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let local = Local::raw(start, len);
        // SAFETY: passed on from the caller.
        unsafe { self.inner.transfer(Opcode::Get, local, source, offset, options) }
    }

    /// [`send`](Self::send).
    ///
    /// # Safety
    /// As for [`put_raw`](Self::put_raw).
    #[inline]
    #[track_caller]
    pub unsafe fn send_raw(
        &self,
        start: *const u8,
        len: usize,
        rank: Rank,
        options: Options,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.inner.send(Local::raw(start, len), rank, options) }
    }

    /// [`allgather_into`](Self::allgather_into). `mine` may lie inside `all`.
    ///
    /// # Safety
    /// `mine` is readable for `len_each` bytes, and `all` writable for that many for each rank.
    #[track_caller]
    pub unsafe fn allgather_raw(
        &self,
        mine: *const u8,
        all: *mut u8,
        len_each: usize,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.world.allgather_raw(mine, all, len_each) }
    }
}
