//! What a host can do to a card: access its registers, map memory for it, and take its interrupts.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use crate::registers::Vector;

/// An address as the card sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Iova(pub u64);

impl Iova {
    /// The address `bytes` further on.
    #[inline(always)]
    pub const fn offset(self, bytes: u64) -> Iova {
        Iova(self.0.wrapping_add(bytes))
    }
}

/// A context's number on its card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(pub u16);

/// What the card may do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only read it.
    Read,
    /// Read and write it.
    Write,
}

/// Host memory to be mapped for the card.
#[derive(Clone, Copy, Debug)]
pub struct HostRange {
    /// Its first byte, at any alignment.
    pub start: *mut u8,
    /// Its length, above zero.
    pub len: usize,
    /// What the card may do to it.
    pub access: Access,
    /// The memfd that it maps from offset 0, if any, open for as long as the range is mapped. A
    /// model in another process reaches such memory directly.
    pub file: Option<RawFd>,
}

/// How much a process may have mapped for a card that pins memory, over all its contexts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaBudget {
    /// A map covers whole pages of this size, and each map of a page counts.
    pub page_bytes: usize,
    /// The most bytes.
    pub bytes: u64,
    /// The bytes mapped now.
    pub bytes_used: u64,
    /// The most maps.
    pub entries: u32,
    /// The maps that there are now.
    pub entries_used: u32,
}

/// A failure of the bus itself.
#[derive(Debug, thiserror::Error)]
pub enum BusError {
    /// A resource has run out. The text names it, its limit and the cure.
    #[error("{0}")]
    Exhausted(String),
    /// The operating system refused.
    #[error("cannot {action}: {source}")]
    System {
        /// What was tried, to follow "cannot".
        action: String,
        /// The system's answer.
        source: io::Error,
    },
}

impl BusError {
    /// For `map_err`: says what was being tried.
    pub fn during<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> BusError {
        move |source| BusError::System { action: action.to_owned(), source: source.into() }
    }
}

/// A card, as one process sees it.
pub trait Bus: Send + Sync {
    /// The part of the bus that belongs to one context.
    type Context: ContextBus;

    /// Reads a card or link register. A card that is gone reads as all ones.
    fn read(&self, offset: usize) -> u64;

    /// Posts a write to a card register.
    fn write(&self, offset: usize, value: u64);

    /// Takes a context that nobody else holds, until the result is dropped.
    fn claim_context(&self) -> Result<Self::Context, BusError>;
}

/// What a model did in [`ContextBus::sweep`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// Something moved.
    pub progressed: bool,
    /// Work is left that needs another call, whether or not an interrupt comes.
    pub unfinished: bool,
}

/// One context's register page, DMA maps and interrupts. Dropping it removes its maps.
pub trait ContextBus: Send {
    /// Which context this is.
    fn id(&self) -> ContextId;

    /// Reads a register in the context's page.
    fn read(&mut self, offset: usize) -> u64;

    /// Posts a write to a register in the context's page.
    fn write(&mut self, offset: usize, value: u64);

    /// Lets the card reach `range`, and returns the address of its first byte. Ranges may overlap.
    ///
    /// # Safety
    /// Whenever a descriptor, an exposed buffer or a register points into the range, that memory
    /// is valid for its access, and Rust holds no reference to the bytes pointed at.
    unsafe fn dma_map(&mut self, range: HostRange) -> Result<Iova, BusError>;

    /// Undoes one [`dma_map`](Self::dma_map). The card cannot reach the range afterwards.
    fn dma_unmap(&mut self, address: Iova, len: usize);

    /// Whether a map follows the process's page tables and pins nothing, as with PCIe shared virtual
    /// memory. Such a map may cover addresses that hold no memory, and is never stale. A bus with a
    /// budget or a cost for pinning says no.
    fn maps_addresses(&self) -> bool {
        false
    }

    /// What limits [`dma_map`](Self::dma_map), or `None` if mapping pins nothing.
    fn dma_budget(&self) -> Option<DmaBudget> {
        None
    }

    /// One of the context's interrupts.
    fn interrupt(&self, vector: Vector) -> Arc<dyn Interrupt>;

    /// Lends the calling thread to a model, for its most urgent work. Returns whether anything
    /// moved. A real card needs no such help.
    #[inline(always)]
    fn poll(&mut self) -> bool {
        false
    }

    /// Lends the calling thread to a model, for all that it can do now, including what a card
    /// would do on a timer.
    #[inline(always)]
    fn sweep(&mut self) -> Sweep {
        Sweep::default()
    }
}

/// An interrupt that any number of threads can wait for without missing it: take a
/// [`ticket`](Self::ticket), arm the vector, look once more for work, then [`wait`](Self::wait).
pub trait Interrupt: Send + Sync {
    /// A count of the times that it has been raised.
    fn ticket(&self) -> u32;

    /// Sleeps until it has been raised since `ticket` was taken, or for `timeout`. May return early.
    fn wait(&self, ticket: u32, timeout: Option<Duration>);

    /// Raises it from the host's side.
    fn raise(&self);
}
