//! CUDA memory as a kind that endpoints know.

use std::ffi::{c_int, c_void};
use std::{io, ptr};

use toroid_card::BusError;
use toroid_rdma::foreign::{
    self, Allocation, Aperture, Mapping, MemoryKind, Move, Passport, Path, PeerMemory,
    SCRATCH_BYTES,
};
use toroid_rdma::{Packer, Result};
use zerocopy::transmute;

use crate::driver::{self, address, invalid, pointer, sys};
use crate::import::Import;
use crate::memory::Held;
use crate::packer::FieldPacker;
use crate::{Gpu, aperture};
use sys::CUpointer_attribute::*;

/// Has this process's endpoints recognise CUDA's pointers, from whenever the program loads the
/// driver. It loads nothing itself. [`Gpu::open`] and `libtoroid` call it.
pub fn install() {
    foreign::install(&Cuda);
}

pub(crate) struct Cuda;

/// What the driver knows of a device pointer.
struct Found {
    context: sys::CUcontext,
    ordinal: c_int,
    allocation: Allocation,
}

/// `None` for host memory, pinned or not, and before the driver has been started.
fn look_up(byte: *const u8) -> Option<Found> {
    driver::version().as_ref().ok()?;
    let (mut kind, mut context, mut ordinal) = (0u32, ptr::null_mut::<sys::CUctx_st>(), 0);
    let (mut id, mut start, mut len) = (0u64, 0usize, 0usize);
    let mut questions = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut answers: [*mut c_void; 6] = [
        (&raw mut kind).cast(),
        (&raw mut context).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut id).cast(),
        (&raw mut start).cast(),
        (&raw mut len).cast(),
    ];
    // SAFETY: each answer has the type that its question gives. It needs no current context.
    let status = unsafe {
        sys::cuPointerGetAttributes(6, questions.as_mut_ptr(), answers.as_mut_ptr(), address(byte))
    };
    let is_device =
        status.result().is_ok() && kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
    let allocation = Allocation { id, start, len, device: ordinal as u64 };
    is_device.then_some(Found { context, ordinal, allocation })
}

impl Gpu {
    /// The one that a byte of device memory belongs to.
    pub(crate) fn owning(byte: *const u8) -> Result<Gpu> {
        look_up(byte)
            .ok_or_else(|| invalid(format_args!("{byte:p} is not in a GPU's memory")))?
            .gpu()
    }

    pub(crate) fn holding(allocation: &Allocation) -> Result<Gpu> {
        Gpu::owning(pointer(allocation.start as u64))
    }
}

impl Found {
    /// Memory from a pool, or from `cuMemCreate`, has no context of its own.
    fn gpu(&self) -> Result<Gpu> {
        if self.context.is_null() { Gpu::primary(self.ordinal) } else { Gpu::of(self.context) }
    }
}

fn during(action: &str) -> impl FnOnce(toroid_rdma::Error) -> BusError {
    move |error| BusError::during(action)(io::Error::other(error))
}

impl PeerMemory for Cuda {
    unsafe fn copy(&self, moves: &[Move]) -> Result<(), BusError> {
        let Some(first) = moves.iter().find(|it| it.len > 0) else { return Ok(()) };
        let found = look_up(first.from).or_else(|| look_up(first.to));
        let gpu = found.map_or_else(Gpu::home, |found| found.gpu());
        // SAFETY: passed on from the caller.
        gpu.and_then(|gpu| unsafe { gpu.copy(moves) }).map_err(during("copy GPU memory"))
    }

    fn open(&self, passport: &Passport) -> Result<Box<dyn Mapping>, BusError> {
        let handle = sys::CUipcMemHandle { reserved: transmute!(passport.handle) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let open = || -> Result<Box<dyn Mapping>> {
            driver::version().clone()?;
            if passport.handle == [0; 64] {
                return Err(invalid("it is not from cudaMalloc"));
            }
            let gpu = Gpu::home()?;
            // SAFETY: the driver checks the handle.
            let address = gpu.enter(|| unsafe { ask!(cuIpcOpenMemHandle_v2(_, handle, flags)) })?;
            Ok(Box::new(Import::new(Held { gpu, address, undo: sys::cuIpcCloseMemHandle })))
        };
        open().map_err(during("open another rank's GPU memory"))
    }
}

// SAFETY: every address is the driver's, and is held by the mapping or packer that gives it.
unsafe impl MemoryKind for Cuda {
    fn library(&self) -> &'static str {
        "libcuda.so"
    }

    fn find(&self, address: *const u8) -> Option<Allocation> {
        look_up(address).map(|found| found.allocation)
    }

    fn adopt(&self, allocation: &Allocation) -> Passport {
        let (start, yes) = (allocation.start as u64, 1u32);
        // SAFETY: the driver checks the address, and the attribute is a 32-bit flag.
        let export = || unsafe {
            // With it, cudaMemcpy returns only when the bytes are there. Not all memory has it.
            let sync = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
            let _ = call!(cuPointerSetAttribute((&raw const yes).cast(), sync, start));
            ask!(cuIpcGetMemHandle(_, start))
        };
        let handle = Gpu::holding(allocation).and_then(|gpu| gpu.enter(export));
        Passport {
            pid: std::process::id().into(),
            id: allocation.id,
            start,
            len: allocation.len as u64,
            handle: handle.map_or([0; 64], |handle| transmute!(handle.reserved)),
        }
    }

    fn apertures(&self) -> &'static [Aperture] {
        aperture::ALL
    }

    fn pin(&self, near: &Allocation, start: *mut u8, len: usize) -> Result<Box<dyn Mapping>> {
        // SAFETY: pinning touches no byte, and the driver checks that the pages are mapped.
        Ok(Box::new(unsafe { Gpu::holding(near)?.pin(start, len, 0) }?.host))
    }

    fn scratch(&self, near: &Allocation) -> Result<Allocation> {
        let found = self.find(pointer(Gpu::holding(near)?.scratch()));
        found.filter(|it| it.len >= SCRATCH_BYTES).ok_or_else(|| invalid("the context has gone"))
    }

    fn packer(&self, field: (*mut u8, usize), path: Path, owner: Box<dyn Send>) -> Box<dyn Packer> {
        Box::new(FieldPacker::new(field, path, owner))
    }
}
