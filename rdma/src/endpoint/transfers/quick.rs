//! The way to the card for a transfer that needs nothing but its descriptor.

use std::sync::Arc;

use toroid_card::{Descriptor, Opcode};

use super::{State, describe, hold_until_retired};
use crate::endpoint::lifecycle::Inner;
use crate::firehose::is_paged;
use crate::foreign;
use crate::memory::{Local, Owner};
use crate::{BufferId, Options, Result};

impl Inner {
    /// Posts the descriptor that `describe` gives, if nothing is in its way: no trace, no other
    /// thread, a peer with an allowance, and memory that is inline or where the last transfer's was.
    /// Returns whether it did. The transfer reaches so far past `offset` in the buffer.
    ///
    /// # Safety
    /// `local` is the descriptor's memory, and has an owner or is valid until that retires.
    #[inline(always)]
    pub(super) unsafe fn post_quickly(
        &self,
        local: Local<'_>,
        (buffer, offset, reach): (BufferId, u64, u64),
        describe: impl FnOnce() -> Descriptor,
    ) -> bool {
        self.tracer.is_none()
            && self.state.lock_if_favoured().is_some_and(
                #[inline(always)]
                // SAFETY: passed on from the caller.
                |mut state| unsafe { state.post_quickly(local, (buffer, offset, reach), describe) },
            )
    }

    #[inline(always)]
    pub fn hint_at_put(&self, buffer: BufferId, offset: u64) {
        let nothing = Local::raw(std::ptr::null(), 0);
        let silent = Options::new().no_local_event().no_remote_event();
        let target = (buffer.owner(), buffer.key, offset);
        // SAFETY: it has no memory.
        unsafe {
            self.post_quickly(nothing, (buffer, offset, 0), || {
                describe(Opcode::Put, nothing, target, silent)
            });
        }
    }

    /// # Safety
    /// As for [`State::transfer`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn transfer(
        &self,
        opcode: Opcode,
        local: Local<'_>,
        buffer: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.tracer.is_none()
                && let Some(mut state) = self.state.lock_if_favoured()
                && state.transfer_quickly(opcode, local, (buffer, offset), options)
            {
                return Ok(());
            }
            // Loose words stay in registers; a structure would be built in memory before the above.
            let Options { tag, local_event, remote_event } = options;
            let [key, home] = buffer.to_bits();
            self.transfer_with_care(
                local.start,
                local.len,
                key,
                home,
                offset,
                tag,
                local.owner,
                (local_event, remote_event),
                opcode,
            )
        }
    }

    #[inline(never)]
    #[allow(clippy::too_many_arguments)]
    #[track_caller]
    unsafe fn transfer_with_care(
        &self,
        start: *mut u8,
        len: usize,
        key: u64,
        home: u64,
        offset: u64,
        tag: u64,
        owner: Option<&Arc<Owner>>,
        (local_event, remote_event): (bool, bool),
        opcode: Opcode,
    ) -> Result<()> {
        let (local, buffer) = (Local { start, len, owner }, BufferId::from_bits([key, home]));
        let options = Options { tag, local_event, remote_event };
        // SAFETY: passed on from the caller.
        unsafe {
            if let Some(tracer) = &self.tracer {
                return self.transfer_traced(tracer, opcode, local, (buffer, offset), options);
            }
            self.state.lock().transfer(opcode, local, buffer, offset, options)
        }
    }
}

impl State {
    /// [`Inner::post_quickly`] for a put or a get.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    pub unsafe fn transfer_quickly(
        &mut self,
        opcode: Opcode,
        local: Local<'_>,
        (buffer, offset): (BufferId, u64),
        options: Options,
    ) -> bool {
        // SAFETY: passed on from the caller.
        unsafe {
            self.post_quickly(
                local,
                (buffer, offset, local.len as u64),
                #[inline(always)]
                || describe(opcode, local, (buffer.owner(), buffer.key, offset), options),
            )
        }
    }

    /// # Safety
    /// As for [`Inner::post_quickly`].
    #[inline(always)]
    unsafe fn post_quickly(
        &mut self,
        local: Local<'_>,
        (buffer, offset, reach): (BufferId, u64, u64),
        describe: impl FnOnce() -> Descriptor,
    ) -> bool {
        let Some(peer) = self.peers.get(buffer.owner()) else { return false };
        if peer.allowance == 0
            || self.until_housekeeping == 0
            || !self.context.can_post()
            || buffer.job_key != self.job_key
            || foreign::may_be_loaded()
            || offset.checked_add(reach).is_none()
        {
            return false;
        }
        let mut descriptor = describe();
        let inline = descriptor.control.inline();
        if !inline {
            let Some(address) = self.maps.find_in_latest(local) else { return false };
            descriptor.data[0] = address.0;
        }
        if is_paged(buffer.key) {
            std::hint::cold_path();
            if !peer.hoses.hit(buffer.key, offset, reach) {
                return false;
            }
            self.maps.counts().hits += 1;
        }
        peer.allowance -= 1;
        peer.credits -= u32::from(descriptor.control.notify());
        self.until_housekeeping -= 1;
        self.context.post_now(&mut peer.queue, descriptor);
        if !inline && local.owner.is_some() {
            hold_until_retired(&mut self.context, peer, None, local);
        }
        true
    }
}
