//! Message handles.

use std::ffi::{c_char, c_int};

use smallvec::SmallVec;
use toroid_rdma::Result;

use super::boxes::{Boxed, boxed};
use super::clock::timed;
use super::machine::MESSENGER;
use super::memory::Region;
use super::status::{Bool, Failure, LAST_FAILURE, Outcome, Status, describe, report};
use super::topology::{checked, declared};
use super::{array, array_mut, natural, required};
use crate::qmp::communicator::{Communicator, Route};
use crate::qmp::invalid;
use crate::qmp::matching::{MessageId, Role};
use crate::qmp::messenger::Messenger;

/// What a `QMP_msghandle_t` points to.
#[derive(Default)]
struct Handle {
    messages: SmallVec<[MessageId; 1]>,
    failure: Option<Failure>,
    /// Handles that this one has taken over. They stay allocated, so that using one is an error.
    #[allow(clippy::vec_box, reason = "C has their addresses")]
    parts: Vec<Box<Handle>>,
    is_part: bool,
}

boxed!(Handle);

impl Handle {
    fn free_with_parts(mut self: Box<Self>) {
        while let Some(part) = self.parts.pop() {
            part.free_with_parts();
        }
        self.free();
    }

    fn whole(handle: Option<&mut Handle>) -> Outcome<&mut Handle> {
        let handle = required(handle, "the handle")?;
        let part = || Status::INVALID_OP.because("the handle is part of a multiple: use that");
        (!handle.is_part).then_some(handle).ok_or_else(part)
    }

    /// Does something to a handle's messages, and remembers how that went.
    #[inline(always)]
    fn with<T>(
        handle: Option<&mut Handle>,
        act: impl FnOnce(&Messenger, &[MessageId]) -> Result<T>,
    ) -> Outcome<T> {
        let (handle, messenger) = (Handle::whole(handle)?, MESSENGER.get()?);
        let outcome = timed(|| act(messenger, &handle.messages)).map_err(Failure::from);
        handle.failure = outcome.as_ref().err().cloned();
        outcome
    }
}

#[inline(always)]
fn declare(
    comm: &Communicator,
    role: Role,
    region: Option<&Region>,
    node: c_int,
    route: Route,
) -> Outcome<Handle> {
    let Region { base, pieces } = required(region, "the message's memory")?;
    let address = comm.address(checked(comm, node)?, route)?;
    let message = MESSENGER.get()?.declare(role, address, *base, pieces.clone())?;
    Ok(Handle { messages: [message].into(), ..Handle::default() })
}

fn declare_relative(
    comm: &Communicator,
    role: Role,
    region: Option<&Region>,
    axis: c_int,
    dir: c_int,
) -> Outcome<Handle> {
    let node = declared(comm)?.neighbor(axis, if dir > 0 { 1 } else { -1 })?;
    let route = Route::Along { axis: axis as u8, forwards: (dir > 0) == (role == Role::Send) };
    declare(comm, role, region, node, route)
}

/// # Safety
/// There are `count` handles, each null or live.
unsafe fn declare_multiple(handles: *const *mut Handle, count: c_int) -> Outcome<Handle> {
    // SAFETY: passed on from the caller.
    let handles = unsafe { array(handles, natural(count, "the count")?, "the array") }?;
    // SAFETY: as above; one is borrowed at a time.
    let whole = |handle: *mut Handle| Handle::whole(unsafe { handle.as_mut() });
    for (index, &handle) in handles.iter().enumerate() {
        match whole(handle) {
            Ok(handle) => handle.is_part = true,
            Err(failure) => {
                // SAFETY: those were live.
                handles[..index].iter().for_each(|&handle| unsafe { (*handle).is_part = false });
                return Err(failure);
            }
        }
    }
    // SAFETY: each came from a box, and they are all different.
    let parts: Vec<_> = handles.iter().map(|&handle| unsafe { Box::from_raw(handle) }).collect();
    let mut messages = SmallVec::with_capacity(parts.len());
    parts.iter().flat_map(|part| &part.messages).for_each(|&message| messages.push(message));
    Ok(Handle { messages, parts, ..Handle::default() })
}

fn change_addresses(handle: Option<&mut Handle>, bases: &[*mut u8]) -> Outcome<()> {
    Handle::with(handle, |messenger, messages| match (messages.len(), bases.len()) {
        (has, given) if has == given => messenger.set_bases(messages, bases),
        (has, given) => Err(invalid(format_args!("{given} addresses for {has} messages"))),
    })
}

export! {
    fn QMP_declare_send_to, QMP_comm_declare_send_to(
        comm,
        region: Option<&Region>,
        node: c_int,
        _priority: c_int,
    ) -> Option<Box<Handle>> {
        declare(comm, Role::Send, region, node, Route::Addressed)
    }

    fn QMP_declare_receive_from, QMP_comm_declare_receive_from(
        comm,
        region: Option<&Region>,
        node: c_int,
        _priority: c_int,
    ) -> Option<Box<Handle>> {
        declare(comm, Role::Receive, region, node, Route::Addressed)
    }

    fn QMP_declare_send_relative, QMP_comm_declare_send_relative(
        comm,
        region: Option<&Region>,
        axis: c_int,
        dir: c_int,
        _priority: c_int,
    ) -> Option<Box<Handle>> {
        declare_relative(comm, Role::Send, region, axis, dir)
    }

    fn QMP_declare_receive_relative, QMP_comm_declare_receive_relative(
        comm,
        region: Option<&Region>,
        axis: c_int,
        dir: c_int,
        _priority: c_int,
    ) -> Option<Box<Handle>> {
        declare_relative(comm, Role::Receive, region, axis, dir)
    }

    fn QMP_declare_multiple(handles: *const *mut Handle, count: c_int) -> Option<Box<Handle>> {
        // SAFETY: the caller's array.
        unsafe { declare_multiple(handles, count) }
    }

    fn QMP_declare_send_recv_pairs(
        handles: *const *mut Handle,
        count: c_int,
    ) -> Option<Box<Handle>> {
        // SAFETY: the caller's array.
        unsafe { declare_multiple(handles, count) }
    }

    fn QMP_change_address(handle: Option<&mut Handle>, base: *mut u8) -> Status {
        change_addresses(handle, &[base])
    }

    fn QMP_change_address_multiple(
        handle: Option<&mut Handle>,
        bases: *const *mut u8,
        count: c_int,
    ) -> Status {
        // SAFETY: the caller's array.
        change_addresses(handle, unsafe {
            array(bases, natural(count, "the count")?, "the array")
        }?)
    }

    fn QMP_clear_to_send(handle: Option<&mut Handle>, _state: c_int) -> Status {
        Handle::whole(handle).map(drop)
    }

    fn QMP_start(handle: Option<&mut Handle>) -> Status {
        // SAFETY: a program leaves a message's memory alone until it is complete.
        Handle::with(handle, |messenger, messages| unsafe { messenger.start(messages) })
    }

    fn QMP_wait(handle: Option<&mut Handle>) -> Status {
        Handle::with(handle, Messenger::wait)
    }

    fn QMP_wait_all(handles: *mut Option<&mut Handle>, count: c_int) -> Status {
        // SAFETY: the caller's array.
        let handles = unsafe { array_mut(handles, natural(count, "the count")?, "the array") }?;
        let waits =
            handles.iter_mut().map(|handle| Handle::with(handle.as_deref_mut(), Messenger::wait));
        // Every one is waited for, whatever became of those before it.
        #[allow(clippy::manual_try_fold)]
        waits.fold(Ok(()), Outcome::and)
    }

    fn QMP_is_complete(handle: Option<&mut Handle>) -> Bool {
        // A failed message is complete too, or a loop that polls it would never end.
        let outcome = Handle::with(handle, Messenger::test);
        Ok(outcome.unwrap_or_else(|failure| {
            report("QMP_is_complete", failure);
            true
        }))
    }

    fn QMP_free_msghandle(handle: *mut Handle) -> () {
        // SAFETY: it is null or live.
        let Some(live) = (unsafe { handle.as_mut() }) else { return Ok(()) };
        let messages = &Handle::whole(Some(live))?.messages;
        if let Ok(messenger) = MESSENGER.get() {
            messenger.forget(messages)?;
        }
        // SAFETY: it came from a box, and no other handle owns it.
        unsafe { Box::from_raw(handle) }.free_with_parts();
        Ok(())
    }
}

fn last_failure(handle: Option<&Handle>) -> (Status, *const c_char) {
    handle.map_or_else(|| LAST_FAILURE.with_borrow(describe), |handle| describe(&handle.failure))
}

#[unsafe(no_mangle)]
extern "C" fn QMP_get_error_number(handle: Option<&Handle>) -> Status {
    last_failure(handle).0
}

#[unsafe(no_mangle)]
extern "C" fn QMP_get_error_string(handle: Option<&Handle>) -> *const c_char {
    last_failure(handle).1
}
