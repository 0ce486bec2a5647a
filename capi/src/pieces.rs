//! Strided and listed transfers, and batches.

use std::ffi::{c_int, c_void};

use toroid_rdma::{Endpoint, Operation, Options, Piece, Result, strided};

use crate::atomic::update;
use crate::endpoint::{am_endpoint, with};
use crate::memory::am_buf;
use crate::status::{array, bytes, invalid};
use crate::transfer::options;

/// One dimension of a strided transfer. Strides are in bytes.
#[repr(C)]
pub struct am_stride {
    pub count: u32,
    pub local_stride: u64,
    pub remote_stride: u64,
}

/// One block of a listed transfer, from the local pointer and from the remote offset.
#[repr(C)]
pub struct am_piece {
    pub local_offset: u64,
    pub remote_offset: u64,
    pub len: u64,
}

/// Calls `post` with the lists for blocks in nested loops.
///
/// # Safety
/// `strides` is readable for `dims` entries.
#[inline(always)]
unsafe fn nested(
    (block, strides, dims): (usize, *const am_stride, usize),
    post: impl Fn([&[Piece]; 2]) -> Result<()>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    let strides = unsafe { array(strides, dims, "strides") }?;
    let first = Piece::new(0, block as u64);
    if let &[am_stride { count: count @ 1.., local_stride, remote_stride }] = strides
        && (local_stride, remote_stride) != (first.block, first.block)
    {
        let row = |stride| Piece { counts: [count, 1, 1, 1], strides: [stride, 0, 0, 0], ..first };
        return post([&[row(local_stride)], &[row(remote_stride)]]);
    }
    let strides = strides.iter();
    let local = strides.clone().map(|it| (it.count, it.local_stride));
    let remote = strides.map(|it| (it.count, it.remote_stride));
    // Up to four loops are one piece, which needs no allocation.
    let repeat =
        |piece: Piece, (count, stride)| piece.try_repeat(count, stride).filter(|_| count > 0);
    if let (Some(local), Some(remote)) =
        (local.clone().try_fold(first, repeat), remote.clone().try_fold(first, repeat))
    {
        return post([&[local], &[remote]]);
    }
    let [local, remote] = [Vec::from_iter(local), Vec::from_iter(remote)];
    post([&strided(block as u64, &local)?, &strided(block as u64, &remote)?])
}

/// The same for listed blocks.
///
/// # Safety
/// `pieces` is readable for `count` entries.
unsafe fn listed(
    (pieces, count): (*const am_piece, usize),
    post: impl FnOnce([&[Piece]; 2]) -> Result<()>,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    let pieces = unsafe { array(pieces, count, "pieces") }?.iter();
    let pair =
        |it: &am_piece| (Piece::new(it.local_offset, it.len), Piece::new(it.remote_offset, it.len));
    let (local, remote): (Vec<_>, Vec<_>) = pieces.map(pair).unzip();
    post([&local, &remote])
}

#[derive(PartialEq)]
enum Way {
    Put,
    Get,
}

/// # Safety
/// As for [`am_put_strided`].
#[inline(always)]
unsafe fn post(
    ep: &Endpoint,
    (way, memory): (Way, *const c_void),
    [local, remote]: [&[Piece]; 2],
    (buffer, offset): (am_buf, u64),
    options: Options,
) -> Result<()> {
    let start =
        bytes(memory, local.iter().filter(|piece| piece.block > 0).count(), "local memory")?;
    let remote = (buffer.into(), offset, remote);
    // SAFETY: passed on from the caller.
    unsafe {
        match way {
            Way::Put => ep.put_pieces_raw((start, local), remote, options),
            Way::Get => ep.get_pieces_raw((start, local), remote, options),
        }
    }
}

/// An am_put of blocks of `block` bytes in `dims` nested loops, the innermost first. It is one
/// transfer, with one event at each end, whose `len` is the bytes of all its blocks. The local
/// blocks lie in one range of mapped memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_put_strided(
    ep: *mut am_endpoint,
    src: *const c_void,
    block: usize,
    strides: *const am_stride,
    dims: usize,
    dst: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |ep| {
            nested(
                (block, strides, dims),
                #[inline(always)]
                |lists| post(ep, (Way::Put, src), lists, (dst, offset), options(tag, flags)?),
            )
        })
    }
}

/// The same for am_get.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_get_strided(
    ep: *mut am_endpoint,
    dst: *mut c_void,
    block: usize,
    strides: *const am_stride,
    dims: usize,
    src: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |ep| {
            nested(
                (block, strides, dims),
                #[inline(always)]
                |lists| post(ep, (Way::Get, dst), lists, (src, offset), options(tag, flags)?),
            )
        })
    }
}

/// Like am_put_strided, for a list of up to 16,384 blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_put_pieces(
    ep: *mut am_endpoint,
    src: *const c_void,
    pieces: *const am_piece,
    count: usize,
    dst: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |ep| {
            listed((pieces, count), |lists| {
                post(ep, (Way::Put, src), lists, (dst, offset), options(tag, flags)?)
            })
        })
    }
}

/// The same for am_get.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_get_pieces(
    ep: *mut am_endpoint,
    dst: *mut c_void,
    pieces: *const am_piece,
    count: usize,
    src: am_buf,
    offset: u64,
    tag: u64,
    flags: u32,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        with(ep, |ep| {
            listed((pieces, count), |lists| {
                post(ep, (Way::Get, dst), lists, (src, offset), options(tag, flags)?)
            })
        })
    }
}

/// What an am_operation is.
#[repr(C)]
pub enum am_operation_kind {
    AM_OP_PUT = 0,
    AM_OP_GET,
    AM_OP_ATOMIC,
}

/// One transfer of am_batch, with the arguments of am_put, am_get or am_atomic64.
#[repr(C)]
pub struct am_operation {
    /// An am_operation_kind.
    pub kind: u32,
    pub flags: u32,
    /// For an atomic: its old value, or null.
    pub local: *mut c_void,
    /// For an atomic: 4 or 8.
    pub len: usize,
    pub buf: am_buf,
    pub offset: u64,
    pub tag: u64,
    /// For an atomic: an am_atomic_op, and its arguments.
    pub op: u32,
    pub operand: u64,
    pub expected: u64,
}

impl am_operation {
    /// # Safety
    /// As for the call that it stands for.
    unsafe fn convert(&self) -> Result<Operation<'static>> {
        const PUT: u32 = am_operation_kind::AM_OP_PUT as u32;
        const GET: u32 = am_operation_kind::AM_OP_GET as u32;
        const ATOMIC: u32 = am_operation_kind::AM_OP_ATOMIC as u32;
        let am_operation { kind, local, len, offset, op, operand, expected, .. } = *self;
        let (buf, options) = (self.buf.into(), options(self.tag, self.flags)?);
        // SAFETY: passed on from the caller.
        Ok(unsafe {
            match (kind, len) {
                (PUT, _) => {
                    Operation::put_raw(bytes(local, len, "local")?, len, buf, offset, options)
                }
                (GET, _) => {
                    Operation::get_raw(bytes(local, len, "local")?, len, buf, offset, options)
                }
                (ATOMIC, 8) => Operation::atomic_raw(
                    update(op, operand, expected)?,
                    local.cast(),
                    buf,
                    offset,
                    options,
                ),
                (ATOMIC, 4) => {
                    let update = update(op, operand as u32, expected as u32)?;
                    Operation::atomic_raw(update, local.cast(), buf, offset, options)
                }
                _ => {
                    return Err(invalid(format_args!(
                        "there is no operation of kind {kind} on {len} bytes"
                    )));
                }
            }
        })
    }
}

/// Posts operations, for any ranks, as if one by one, but behind one doorbell. It stops at the
/// first that is refused. Unless `posted` is null, it receives how many were posted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_batch(
    ep: *mut am_endpoint,
    operations: *const am_operation,
    count: usize,
    posted: *mut usize,
) -> c_int {
    // SAFETY: the caller's handle and memory.
    unsafe {
        let report = |count| posted.as_mut().map(|posted| *posted = count);
        report(0);
        with(ep, |ep| {
            let converted = array(operations, count, "operations")?.iter().map(|it| it.convert());
            let outcome = ep.batch(&converted.collect::<Result<Vec<_>>>()?);
            report(outcome.as_ref().map_or_else(|refused| refused.index, |()| count));
            Ok(outcome?)
        })
    }
}
