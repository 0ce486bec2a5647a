//! Halo plans.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, PoisonError};

use toroid_rdma::{Block, Endpoint, Exchange, Lattice, MAX_DIMS, Piece, Result, Routes};

use crate::endpoint::{am_endpoint, handle, with};
use crate::status::{array, bytes, invalid, null, required, run};

/// The most dimensions of a lattice.
pub const AM_MAX_DIMS: usize = 5;
const _: () = assert!(AM_MAX_DIMS == MAX_DIMS);

/// A field on a lattice that is shared out among all ranks. The first dimension is fastest in
/// memory. The members from `open` on may be left zero.
#[repr(C)]
pub struct am_lattice {
    pub dims: u32,
    /// The sites of the whole lattice.
    pub extents: [u32; AM_MAX_DIMS],
    /// The bytes at a site.
    pub element: usize,
    /// The layers of ghosts on both sides of each dimension.
    pub depth: [u32; AM_MAX_DIMS],
    /// Not 0 where it does not wrap round. Ghosts beyond the ends are never written.
    pub open: [u32; AM_MAX_DIMS],
    /// Not 0 to exchange edges and corners as well as faces.
    pub corners: u32,
    /// The ranks along each dimension, numbered with the first fastest. All 0 fits the torus.
    pub ranks: [u32; AM_MAX_DIMS],
}

/// One rank's part of a lattice: an array of its sites, with its ghosts round it.
#[repr(C)]
#[derive(Default)]
pub struct am_block {
    /// Its sites, without ghosts.
    pub extents: [u32; AM_MAX_DIMS],
    /// Where its first site is in the lattice.
    pub origin: [u32; AM_MAX_DIMS],
    /// The bytes from one site to the next.
    pub strides: [usize; AM_MAX_DIMS],
    /// The byte offset of its first site.
    pub first: usize,
    /// The length of the array.
    pub bytes: usize,
}

/// A range of a plan's memory, and the rank that it goes to or comes from.
#[repr(C)]
pub struct am_face {
    pub rank: u32,
    pub offset: u64,
    pub len: u64,
}

/// A planned exchange. From am_halo_wait to the next am_halo_start no neighbour writes the ghosts.
/// From am_halo_start to am_halo_wait, leave the boundary unchanged and the ghosts unread.
pub struct am_halo(Mutex<Exchange>);

/// # Safety
/// `lattice` is null or readable.
unsafe fn own_block(ep: &Endpoint, lattice: *const am_lattice) -> Result<Block> {
    // SAFETY: passed on from the caller.
    let given = unsafe { required(lattice, "lattice")?.as_ref() };
    let dims = given.dims as usize;
    let too_many =
        || invalid(format_args!("a lattice has up to {MAX_DIMS} dimensions, not {dims}"));
    let lattice = Lattice {
        extents: given.extents.get(..dims).ok_or_else(too_many)?.into(),
        element: given.element,
        depth: given.depth,
        open: given.open.map(|open| open != 0),
        corners: given.corners != 0,
        ranks: given.ranks.iter().any(|&count| count != 0).then(|| given.ranks[..dims].into()),
    };
    lattice.block(ep.layout(), ep.rank())
}

/// The caller's block. A lattice that does not divide is refused, and am_last_error then gives
/// shapes that would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_lattice_block(
    ep: *const am_endpoint,
    lattice: *const am_lattice,
    block: *mut am_block,
) -> c_int {
    // SAFETY: the caller's handle, its lattice, and its room for a block.
    unsafe {
        with(ep, |ep| {
            let Block { extents, origin, strides, first, bytes, .. } = own_block(ep, lattice)?;
            let (mut out, dims) = (am_block { first, bytes, ..am_block::default() }, extents.len());
            out.extents[..dims].copy_from_slice(&extents);
            out.origin[..dims].copy_from_slice(&origin);
            out.strides[..dims].copy_from_slice(&strides);
            required(block, "block")?.write(out);
            Ok(())
        })
    }
}

/// # Safety
/// As for [`am_halo_from_faces`].
unsafe fn plan(
    ep: *mut am_endpoint,
    (memory, len): (*mut c_void, usize),
    routes: &Routes,
    halo: *mut *mut am_halo,
) -> Result<()> {
    let out = required(halo, "halo")?;
    // SAFETY: passed on from the caller.
    unsafe {
        let (ep, start) = (handle(ep)?, bytes(memory, len, "field")?);
        let fit = ep.check_fit(memory, len);
        // With no bytes it still takes part, and fails at every rank.
        let len = if fit.is_ok() { len } else { 0 };
        let exchange = fit.and(ep.endpoint.world().exchange_raw(start, len, routes))?;
        out.write(Box::into_raw(Box::new(am_halo(Mutex::new(exchange)))));
    }
    Ok(())
}

/// Plans the halo exchange of `field`: the start of the caller's array of `block.bytes`, ghosts
/// included, which outlives the plan. Every rank calls it, with the same lattice. Memory from
/// am_alloc is fastest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_create(
    ep: *mut am_endpoint,
    lattice: *const am_lattice,
    field: *mut c_void,
    halo: *mut *mut am_halo,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |endpoint| {
            let block = own_block(endpoint, lattice)?;
            plan(ep, (field, block.bytes), &block.routes, halo)
        })
    }
}

/// The same for faces that the program packs itself, anywhere in `len` bytes of `memory`. What a
/// rank sends to another fills, in order, what that one receives from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_from_faces(
    ep: *mut am_endpoint,
    memory: *mut c_void,
    len: usize,
    sends: *const am_face,
    send_count: usize,
    receives: *const am_face,
    receive_count: usize,
    halo: *mut *mut am_halo,
) -> c_int {
    let pieces = |faces: &[am_face]| {
        faces.iter().map(|it| (it.rank, Piece::new(it.offset, it.len))).collect()
    };
    // SAFETY: the caller's handle and memory.
    unsafe {
        run(|| {
            let sends = pieces(array(sends, send_count, "sends")?);
            let receives = pieces(array(receives, receive_count, "receives")?);
            plan(ep, (memory, len), &Routes { sends, receives }, halo)
        })
    }
}

/// # Safety
/// `halo` is null, or a plan that has not been freed.
unsafe fn with_plan(halo: *mut am_halo, body: fn(&mut Exchange) -> Result<()>) -> c_int {
    run(|| {
        // SAFETY: passed on from the caller.
        let halo = unsafe { halo.as_ref() }.ok_or_else(|| null("halo"))?;
        body(&mut halo.0.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

/// Says that the ghosts are no longer being read, so that a neighbour need not wait for this rank's
/// am_halo_start. It is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_release(halo: *mut am_halo) -> c_int {
    // SAFETY: the caller's plan.
    unsafe { with_plan(halo, Exchange::release) }
}

/// Releases the ghosts, and sends the boundary to each neighbour as soon as that has released its
/// own. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_start(halo: *mut am_halo) -> c_int {
    // SAFETY: the caller's plan.
    unsafe { with_plan(halo, Exchange::start) }
}

/// Waits until the ghosts are filled and the boundary may be written again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_wait(halo: *mut am_halo) -> c_int {
    // SAFETY: the caller's plan.
    unsafe { with_plan(halo, Exchange::wait) }
}

/// Frees a plan, before or after am_finalize. It is not collective, and a null pointer is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_halo_free(halo: *mut am_halo) {
    if !halo.is_null() {
        // SAFETY: it came from `plan`, and the caller gives it up.
        drop(unsafe { Box::from_raw(halo) });
    }
}
