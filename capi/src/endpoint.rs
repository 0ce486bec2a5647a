//! Joining and leaving a job, and where its ranks are.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use toroid_rdma::{Axis, Buffer, Endpoint, Rank, Result, Torus, run_as_threads};

use crate::status::{fail, invalid, null, required, run};

/// A rank's way into its job, with its own buffers, events and flush.
pub struct am_endpoint {
    pub(crate) endpoint: Endpoint,
    /// What `am_alloc` has given out, by address.
    pub(crate) allocations: Mutex<BTreeMap<usize, Buffer>>,
}

/// What a call that returns a rank gives for a null endpoint or a bad argument.
pub const AM_NO_RANK: u32 = 0xffff_ffff;

/// # Safety
/// `ep` is null, or from `am_init` and not finalized while the result is in use.
#[inline(always)]
pub(crate) unsafe fn handle<'a>(ep: *const am_endpoint) -> Result<&'a am_endpoint> {
    // SAFETY: passed on from the caller.
    unsafe { ep.as_ref() }.ok_or_else(|| null("ep"))
}

/// Runs a call's body on its endpoint.
///
/// # Safety
/// As for [`handle`].
#[inline(always)]
pub(crate) unsafe fn with(
    ep: *const am_endpoint,
    body: impl FnOnce(&Endpoint) -> Result<()>,
) -> c_int {
    // SAFETY: passed on from the caller.
    run(|| body(&unsafe { handle(ep) }?.endpoint))
}

/// # Safety
/// As for [`handle`].
unsafe fn query(
    ep: *const am_endpoint,
    otherwise: u32,
    body: impl FnOnce(&Endpoint) -> Result<u32>,
) -> u32 {
    // SAFETY: passed on from the caller.
    unsafe { handle(ep) }.and_then(|ep| body(&ep.endpoint)).map_err(fail).unwrap_or(otherwise)
}

/// Joins the job that `toroid run`, mpirun, srun or am_run_threads started; started bare, a job of
/// one. It waits for every rank. Each call gives a new endpoint: a rank's k-th talks to its peers'
/// k-th.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_init(ep: *mut *mut am_endpoint) -> c_int {
    run(|| {
        let out = required(ep, "ep")?;
        // SAFETY: the caller gave room for a pointer.
        let store = |handle| unsafe { out.write(handle) };
        store(std::ptr::null_mut());
        let opened = am_endpoint { endpoint: Endpoint::init()?, allocations: Mutex::default() };
        store(Box::into_raw(Box::new(opened)));
        Ok(())
    })
}

/// Waits for every rank to finalize, completes transfers, cancels sends that found no SBUF, and
/// frees the endpoint's am_alloc memory. The endpoint is gone even if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_finalize(ep: *mut am_endpoint) -> c_int {
    run(|| {
        // SAFETY: it came from `am_init`, and the caller gives it up.
        let closing = unsafe { Box::from_raw(required(ep, "ep")?.as_ptr()) };
        closing.endpoint.finalize()
    })
}

/// Runs a whole job as threads of this process, for unit tests: one thread for each node of the
/// torus calls `rank_main(arg)`, and am_init there joins that job. `exit_status` receives the
/// lowest rank's result that is not 0, or 0.
///
/// cbindgen:ptrs-as-arrays=[[dims;3]]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_run_threads(
    dims: *const u32,
    rank_main: Option<unsafe extern "C" fn(arg: *mut c_void) -> c_int>,
    arg: *mut c_void,
    exit_status: *mut c_int,
) -> c_int {
    run(|| {
        let (dims, exit_status) = (required(dims, "dims")?, required(exit_status, "exit_status")?);
        let (rank_main, arg) = (rank_main.ok_or_else(|| null("rank_main"))?, AtomicPtr::new(arg));
        // SAFETY: the caller vouches for the pointers, and for running the function on many threads.
        unsafe {
            let results = run_as_threads(Torus::new(dims.cast().read())?, || {
                rank_main(arg.load(Ordering::Relaxed))
            })?;
            exit_status.write(results.into_iter().find(|result| *result != 0).unwrap_or(0));
        }
        Ok(())
    })
}

/// This process's rank. By default it is `index + K * (x + X * (y + Y * z))`, with K ranks a node;
/// a map, several hosts or real cables place ranks otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_rank(ep: *const am_endpoint) -> u32 {
    // SAFETY: the caller's handle.
    unsafe { query(ep, AM_NO_RANK, |endpoint| Ok(endpoint.rank().0)) }
}

/// How many ranks the job has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_size(ep: *const am_endpoint) -> u32 {
    // SAFETY: the caller's handle.
    unsafe { query(ep, 0, |endpoint| Ok(endpoint.size())) }
}

/// The extents of the torus in x, y and z.
///
/// cbindgen:ptrs-as-arrays=[[dims;3]]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_dims(ep: *const am_endpoint, dims: *mut u32) {
    // SAFETY: the caller's handle, and its room for three numbers.
    unsafe {
        with(ep, |endpoint| {
            required(dims, "dims")?.cast().write(endpoint.layout().torus().dims());
            Ok(())
        });
    }
}

/// The coordinates of a rank's node.
///
/// cbindgen:ptrs-as-arrays=[[coords;3]]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_coords(ep: *const am_endpoint, rank: u32, coords: *mut u32) -> c_int {
    // SAFETY: the caller's handle, and its room for three numbers.
    unsafe {
        with(ep, |endpoint| {
            required(coords, "coords")?.cast().write(endpoint.layout().coords(Rank(rank))?);
            Ok(())
        })
    }
}

/// The rank that has the given index on the node at `coords`.
///
/// cbindgen:ptrs-as-arrays=[[coords;3]]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_rank_at(
    ep: *const am_endpoint,
    coords: *const u32,
    index: u32,
    rank: *mut u32,
) -> c_int {
    // SAFETY: the caller's handle, its three numbers, and its room for one.
    unsafe {
        with(ep, |endpoint| {
            let coords = required(coords, "coords")?.cast().read();
            required(rank, "rank")?.write(endpoint.layout().rank_at(coords, index)?.0);
            Ok(())
        })
    }
}

/// The rank `step` nodes away along `axis` (0 to 2), wrapping round, that has the caller's index
/// within its node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_neighbor(ep: *const am_endpoint, axis: u32, step: i32) -> u32 {
    let neighbor = |endpoint: &Endpoint| match Axis::ALL.get(axis as usize) {
        Some(&axis) => Ok(endpoint.neighbor(axis, step).0),
        None => Err(invalid(format_args!("there is no axis {axis}: use 0, 1 or 2"))),
    };
    // SAFETY: the caller's handle.
    unsafe { query(ep, AM_NO_RANK, neighbor) }
}

/// What an endpoint's context on the card has done.
#[repr(C)]
pub struct am_counters {
    pub doorbells: u64,
    pub register_reads: u64,
    /// Transfers started, the library's own messages included.
    pub transfers: u64,
    /// The bytes in those transfers.
    pub bytes: u64,
    pub events: u64,
    pub failures: u64,
}

/// Reads the counters from the card's registers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_read_counters(
    ep: *const am_endpoint,
    counters: *mut am_counters,
) -> c_int {
    // SAFETY: the caller's handle, and its room for the counters.
    unsafe {
        with(ep, |endpoint| {
            let toroid_rdma::ContextReport {
                doorbells,
                register_reads,
                transfers,
                bytes,
                events,
                failures,
            } = endpoint.card_report().counters;
            required(counters, "counters")?.write(am_counters {
                doorbells,
                register_reads,
                transfers,
                bytes,
                events,
                failures,
            });
            Ok(())
        })
    }
}
