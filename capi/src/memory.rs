//! Allocating and registering memory.

use std::ffi::{c_int, c_void};
use std::sync::PoisonError;

use toroid_rdma::{BufferId, Permission, Result};

use crate::endpoint::{am_endpoint, handle, with};
use crate::status::{bytes, invalid, required, run};

/// A buffer id: plain bytes that may be sent to any rank. It names its owner, and stops working for
/// good once the buffer is unregistered.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct am_buf {
    pub bits: [u64; 2],
}

impl From<am_buf> for BufferId {
    #[inline(always)]
    fn from(buf: am_buf) -> BufferId {
        BufferId::from_bits(buf.bits)
    }
}

impl From<BufferId> for am_buf {
    #[inline(always)]
    fn from(id: BufferId) -> am_buf {
        am_buf { bits: id.to_bits() }
    }
}

/// The flags of am_register.
#[repr(C)]
pub enum am_register_flags {
    /// Persistent: the target of am_put, the source of am_get.
    AM_PBUF = 1,
    /// Used once: takes the next am_send, first registered first.
    AM_SBUF = 2,
    /// With AM_PBUF: peers may only get.
    AM_READ_ONLY = 4,
}

const PBUF: u32 = am_register_flags::AM_PBUF as u32;
const SBUF: u32 = am_register_flags::AM_SBUF as u32;
const READ_ONLY_PBUF: u32 = PBUF | am_register_flags::AM_READ_ONLY as u32;

impl am_endpoint {
    /// Refuses a range that runs off the end of what `am_alloc` gave, since the library's own
    /// memory may come next.
    pub(crate) fn check_fit(&self, start: *mut c_void, len: usize) -> Result<()> {
        let allocations = self.allocations.lock().unwrap_or_else(PoisonError::into_inner);
        let below = allocations.range(..=start.addr()).next_back();
        match below.map(|(first, buffer)| (start.addr() - first, buffer.len())) {
            Some((offset, size)) if offset < size && len > size - offset => {
                Err(invalid(format_args!(
                    "{len} bytes are needed from offset {offset} of {size} bytes from am_alloc: allocate more"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Zeroed, page-aligned memory on the fastest path. Any other memory works too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_alloc(
    ep: *mut am_endpoint,
    len: usize,
    ptr: *mut *mut c_void,
) -> c_int {
    run(|| {
        // SAFETY: the caller's handle.
        let (ep, out) = (unsafe { handle(ep) }?, required(ptr, "ptr")?);
        let buffer = ep.endpoint.alloc(len)?;
        // SAFETY: the caller gave room for a pointer.
        unsafe { out.write(buffer.as_ptr().cast()) };
        ep.allocations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(buffer.as_ptr().addr(), buffer);
        Ok(())
    })
}

/// Frees memory from this endpoint's am_alloc, which is no longer registered or in a transfer. A
/// null pointer is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_free(ep: *mut am_endpoint, ptr: *mut c_void) -> c_int {
    run(|| {
        // SAFETY: the caller's handle.
        let ep = unsafe { handle(ep) }?;
        let freed =
            ep.allocations.lock().unwrap_or_else(PoisonError::into_inner).remove(&ptr.addr());
        if freed.is_some() || ptr.is_null() {
            return Ok(());
        }
        Err(invalid(format_args!(
            "{ptr:p} is not from this endpoint's am_alloc, or is already freed"
        )))
    })
}

/// Exposes any range, at any alignment. It must stay mapped until am_unregister returns, or an
/// SBUF's event is delivered; after that no peer touches it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_register(
    ep: *mut am_endpoint,
    addr: *mut c_void,
    len: usize,
    flags: u32,
    buf: *mut am_buf,
) -> c_int {
    // SAFETY: the caller's handle, its promise about the range, and its room for an id.
    unsafe {
        with(ep, |endpoint| {
            let (start, out) = (bytes(addr, len, "addr")?, required(buf, "buf")?);
            handle(ep)?.check_fit(addr, len)?;
            let id = match flags {
                PBUF => endpoint.register_raw(start, len, Permission::ReadWrite),
                READ_ONLY_PBUF => endpoint.register_raw(start, len, Permission::ReadOnly),
                SBUF => endpoint.post_receive_raw(start, len),
                _ => Err(invalid(format_args!(
                    "flags {flags:#x} are not AM_PBUF, AM_PBUF | AM_READ_ONLY or AM_SBUF"
                ))),
            }?;
            out.write(id.into());
            Ok(())
        })
    }
}

/// Ends a registration, or withdraws an SBUF that no send has used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_unregister(ep: *mut am_endpoint, buf: am_buf) -> c_int {
    // SAFETY: the caller's handle.
    unsafe { with(ep, |endpoint| endpoint.unregister(buf.into())) }
}

/// What pinning has cost a rank. All are 0 on a modelled card that pins nothing.
#[repr(C)]
pub struct am_pin_counters {
    /// Transfers to memory that a peer pins on demand, which found it pinned.
    pub hits: u64,
    pub misses: u64,
    /// Requests to a peer to move a firehose.
    pub moves: u64,
    /// Times that the local side of a transfer was still pinned.
    pub local_hits: u64,
    pub local_misses: u64,
    /// Idle pins undone to make room.
    pub evictions: u64,
    /// Cached pins undone because their memory was unmapped or discarded.
    pub invalidations: u64,
    pub pinned_bytes: u64,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
}

/// Reads the counters of the budget that this endpoint shares with the rank's others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_read_pin_counters(
    ep: *const am_endpoint,
    counters: *mut am_pin_counters,
) -> c_int {
    // SAFETY: the caller's handle, and its room for the counters.
    unsafe {
        with(ep, |endpoint| {
            let report = endpoint.pin_report().unwrap_or_default();
            required(counters, "counters")?.write(am_pin_counters {
                hits: report.hits,
                misses: report.misses,
                moves: report.moves,
                local_hits: report.local_hits,
                local_misses: report.local_misses,
                evictions: report.evictions,
                invalidations: report.invalidations,
                pinned_bytes: report.pinned_bytes,
                peak_bytes: report.peak_bytes,
                limit_bytes: report.limit_bytes,
            });
            Ok(())
        })
    }
}
