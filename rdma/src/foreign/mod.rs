//! Memory that the processor cannot touch, such as a GPU's: what its driver must offer.
//!
//! Once a [`MemoryKind`] is [`install`]ed and the program has loaded its library, every call that
//! takes a pointer takes that kind's too. Until then nothing here is consulted.

mod loader;
pub(crate) mod staging;

use std::fmt;
use std::ops::RangeBounds;
use std::ptr::NonNull;

pub use loader::install;
pub(crate) use loader::{kind, may_be_loaded};
pub use toroid_firmware_model::peer::{Mapping, Move, Passport, PeerMemory};

use crate::{Buffer, Packer, Result, Slice, Source};

/// One allocation of foreign memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// A number that no other ever has in this process, even at the same address.
    pub id: u64,
    /// Its address.
    pub start: usize,
    /// Its length.
    pub len: usize,
    /// Allocations that share this number are reached by the same path.
    pub device: u64,
}

/// A way to give an allocation an address in this process that VFIO can map for a card.
pub struct Aperture {
    /// What `toroid doctor` calls it.
    pub name: &'static str,
    /// Maps all of the allocation, or says why it cannot.
    pub map: fn(&Allocation) -> Result<Box<dyn Mapping>>,
}

/// The driver of a kind of memory. Any thread may call it.
///
/// # Safety
/// The card is pointed at the addresses that it gives, and that its mappings and packers give. Each
/// is valid for the length that goes with it, for as long as what gave it lives.
pub unsafe trait MemoryKind: PeerMemory {
    /// How the file name starts of the library without which a program has no such memory.
    fn library(&self) -> &'static str;

    /// The allocation at an address, if it is of this kind.
    fn find(&self, address: *const u8) -> Option<Allocation>;

    /// Prepares an allocation for transfers, and says how another process may open it.
    fn adopt(&self, allocation: &Allocation) -> Passport;

    /// The ways that a card might reach such memory, best first.
    fn apertures(&self) -> &'static [Aperture];

    /// Locks whole pages of host memory, so that copies to and from that device run at full speed.
    fn pin(&self, near: &Allocation, start: *mut u8, len: usize) -> Result<Box<dyn Mapping>>;

    /// At least [`SCRATCH_BYTES`] on that device, for trying a path. It is never freed.
    fn scratch(&self, near: &Allocation) -> Result<Allocation>;

    /// What moves the halo of a field of `len` bytes. It drops `owner` last.
    fn packer(&self, field: (*mut u8, usize), path: Path, owner: Box<dyn Send>) -> Box<dyn Packer>;
}

/// See [`MemoryKind::scratch`].
pub const SCRATCH_BYTES: usize = 512;

/// How the bytes of foreign memory reach the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The card is a model, and has the device's driver copy from place to place.
    DeviceCopy,
    /// The card reads and writes it as a peer, through the [`Aperture`] of this name.
    PeerDma(&'static str),
    /// The library copies it through pinned host memory, a piece at a time.
    Staged,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::DeviceCopy => f.write_str("device-to-device copies by the modelled card"),
            Path::PeerDma(name) => write!(f, "peer DMA through {name}"),
            Path::Staged => f.write_str("staging through pinned host memory"),
        }
    }
}

/// The path that an endpoint takes to a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathReport {
    /// Which.
    pub path: Path,
    /// Why each better one is not used.
    pub obstacles: Vec<String>,
}

impl fmt::Display for PathReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.obstacles[..] {
            [] => write!(f, "{}, which passed its probe", self.path),
            obstacles => write!(f, "{}, because {}", self.path, obstacles.join("; ")),
        }
    }
}

/// Foreign memory that safe Rust can transfer and register, like a [`Buffer`]. Clones share it.
#[derive(Clone, Debug)]
pub struct ForeignBuffer(Buffer);

impl ForeignBuffer {
    /// # Safety
    /// The memory is of the installed kind, and is valid until `owner` is dropped.
    pub unsafe fn new(start: NonNull<u8>, len: usize, owner: Box<dyn Send>) -> ForeignBuffer {
        ForeignBuffer(Buffer::from_foreign(start, len, owner))
    }

    /// Its first byte, which the processor cannot touch.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// See [`Buffer::slice`].
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_> {
        self.0.slice(range)
    }
}

impl<'a> From<&'a ForeignBuffer> for Slice<'a> {
    fn from(buffer: &'a ForeignBuffer) -> Slice<'a> {
        buffer.slice(..)
    }
}

impl<'a> From<&'a ForeignBuffer> for Source<'a> {
    fn from(buffer: &'a ForeignBuffer) -> Source<'a> {
        buffer.slice(..).into()
    }
}

impl Slice<'_> {
    /// Its first byte and its length, wherever it is.
    pub fn raw_parts(&self) -> (*mut u8, usize) {
        (self.start.as_ptr(), self.len)
    }
}

/// The allocation that holds a byte, if that is foreign.
#[inline(always)]
pub fn find(address: *const u8) -> Option<Allocation> {
    kind()?.find(address)
}

/// The kind of memory that has been found.
pub(crate) fn driver() -> &'static dyn MemoryKind {
    kind().expect("foreign memory has a kind")
}

/// Copies between any two kinds of memory.
///
/// # Safety
/// As for [`PeerMemory::copy`], and one end is foreign.
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> Result<()> {
    // SAFETY: passed on from the caller.
    Ok(unsafe { driver().copy(&[Move { from, to, len }]) }?)
}
