//! Waiting for events.

use std::ffi::c_int;
use std::os::fd::AsRawFd;

use toroid_rdma::{Event, EventKind};

use crate::endpoint::{am_endpoint, handle, with};
use crate::memory::am_buf;
use crate::status::{OK, fail, no_event, required, timeout};

/// What an am_event reports.
#[repr(C)]
pub enum am_event_kind {
    /// Initiator: the bytes are in the target's buffer.
    AM_EVENT_PUT_DONE = 1,
    AM_EVENT_GET_DONE,
    AM_EVENT_SEND_DONE,
    /// Target: a put or an atomic has landed, whole, in a PBUF.
    AM_EVENT_WRITTEN,
    /// Target: a get has finished reading a PBUF.
    AM_EVENT_READ,
    /// Target: a send has filled an SBUF, with `len` bytes.
    AM_EVENT_RECEIVED,
    /// `peer` has died, or left without finalizing.
    AM_EVENT_PEER_DEAD,
    /// Initiator: an atomic has been applied, and its old value has arrived.
    AM_EVENT_ATOMIC_DONE,
}

/// Something that happened to an endpoint.
#[repr(C)]
pub struct am_event {
    /// An am_event_kind.
    pub kind: u32,
    /// An am_status.
    pub status: i32,
    /// The rank at the other end.
    pub peer: u32,
    /// The tag that the initiator gave.
    pub tag: u64,
    /// The target's buffer; zero in AM_EVENT_SEND_DONE and AM_EVENT_PEER_DEAD.
    pub buf: am_buf,
    pub offset: u64,
    pub len: u64,
}

impl From<Event> for am_event {
    #[inline(always)]
    fn from(event: Event) -> am_event {
        let kind = match event.kind {
            EventKind::PutDone => am_event_kind::AM_EVENT_PUT_DONE,
            EventKind::GetDone => am_event_kind::AM_EVENT_GET_DONE,
            EventKind::SendDone => am_event_kind::AM_EVENT_SEND_DONE,
            EventKind::AtomicDone => am_event_kind::AM_EVENT_ATOMIC_DONE,
            EventKind::Written => am_event_kind::AM_EVENT_WRITTEN,
            EventKind::Read => am_event_kind::AM_EVENT_READ,
            EventKind::Received => am_event_kind::AM_EVENT_RECEIVED,
            EventKind::PeerDead => am_event_kind::AM_EVENT_PEER_DEAD,
        };
        let Event { peer, tag, buffer, offset, len, .. } = event;
        let status = event.ok().map_or_else(fail, |_| OK);
        am_event { kind: kind as u32, status, peer: peer.0, tag, buf: buffer.into(), offset, len }
    }
}

/// AM_OK with an event, or AM_ETIMEDOUT. A timeout of 0 polls. No event is ever dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_wait_event(
    ep: *mut am_endpoint,
    event: *mut am_event,
    timeout_ns: i64,
) -> c_int {
    let wait = || {
        // SAFETY: the caller's handle.
        let (ep, out) = (unsafe { handle(ep) }?, required(event, "event")?);
        let Some(event) = ep.endpoint.wait_event_timeout(timeout(timeout_ns))? else {
            return Ok(no_event());
        };
        // SAFETY: the caller gave room for an event.
        unsafe { out.write(event.into()) };
        Ok(OK)
    };
    wait().unwrap_or_else(fail)
}

/// A descriptor for poll or epoll that becomes readable when there is an event. Then call
/// am_wait_event with a timeout of 0 until AM_ETIMEDOUT, which clears it. Never read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_event_fd(ep: *mut am_endpoint, fd: *mut c_int) -> c_int {
    // SAFETY: the caller's handle, and its room for a descriptor.
    unsafe {
        with(ep, |endpoint| {
            required(fd, "fd")?.write(endpoint.event_fd()?.as_raw_fd());
            Ok(())
        })
    }
}
