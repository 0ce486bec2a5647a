//! The part of a modelled context that other processes can see: its interrupts, its counters, and
//! whatever its wire keeps there.

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use toroid_card::registers::{CONTRACT_REVISION, Shape};
use toroid_card::{BusError, ContextId, Node, Port, Torus};

use super::{FileAddress, SharedMemory, Signals};
use crate::{ContextCounters, Counter, LinkCounters};

/// The name of every panel's memfd, before that of its fabric.
pub(super) const FILE_PREFIX: &str = "toroid-card:";

/// Where the wire's part begins.
const HEADER_BYTES: usize = 4096;

/// Which context a panel belongs to. It is written once, before anyone else can look.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Label {
    pub(super) revision: u64,
    pub(super) shape: Shape,
    pub(super) node: u16,
    pub(super) context: u16,
    pub(super) pid: u32,
}

/// Keeps a value out of its neighbours' cache lines, and out of the lines fetched beside them.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Apart<T>(T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// The start of a panel.
#[derive(Debug)]
#[repr(C)]
pub struct PanelHeader {
    /// Whose it is.
    pub label: Label,
    /// Read by a peer at each packet, and seldom written.
    pub signals: Signals,
    /// For the wire: how many peers have asked for a link.
    pub callers: AtomicU32,
    /// For the wire: not zero once the context is leaving.
    pub leaving: AtomicU32,
    /// The context's counters.
    pub counters: Apart<ContextCounters>,
    /// This context's share of each link's counters, and last, what it sent within its card.
    pub links: [LinkCounters; 7],
    /// A bit for each port whose link is down.
    pub links_down: Counter,
}

impl PanelHeader {
    /// The counters of what leaves by `port`, or of what stays within the card.
    pub fn link(&self, port: Option<Port>) -> &LinkCounters {
        &self.links[port.map_or(Port::ALL.len(), Port::index)]
    }
}

/// One context's shared memory, as its owner or a peer maps it.
#[derive(Debug)]
pub struct Panel {
    memory: SharedMemory,
    address: FileAddress,
    _file: Option<File>,
}

impl Panel {
    /// A new panel on the named fabric, with `wire_bytes` of zeroed memory for the wire.
    pub fn create(
        fabric: &str,
        (torus, node): (Torus, Node),
        context: ContextId,
        wire_bytes: usize,
    ) -> Result<Panel, BusError> {
        Signals::accept_fences().map_err(BusError::during(
            "use membarrier, which the modelled card needs (Linux 4.16, and no filter against it)",
        ))?;
        let name = format!("{FILE_PREFIX}{fabric}");
        let (memory, file, address) = SharedMemory::create(&name, HEADER_BYTES + wire_bytes)
            .map_err(BusError::during("make the modelled card's memory"))?;
        let label = Label {
            revision: CONTRACT_REVISION,
            shape: torus.into(),
            node: node.0,
            context: context.0,
            pid: address.pid,
        };
        // SAFETY: the label is the header's first field, and nobody else has the memory yet.
        unsafe { memory.at(0, HEADER_BYTES).cast().write(label) };
        Ok(Panel { memory, address, _file: Some(file) })
    }

    /// Maps the panel of a context in this or another process.
    pub fn open(address: FileAddress) -> io::Result<Panel> {
        let memory = SharedMemory::open(address)?;
        if memory.size() < HEADER_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Panel { memory, address, _file: None })
    }

    /// [`open`](Self::open) at start-up, when a failure is the host's doing.
    pub fn reach(address: FileAddress) -> Result<Panel, BusError> {
        Panel::open(address).map_err(BusError::during(&format!(
            "reach the modelled card of process {} through /proc (ranks need one user, one pid \
             namespace, and no set-uid bit or capabilities on the program)",
            address.pid
        )))
    }

    /// What a peer needs to [`open`](Self::open) it.
    pub fn address(&self) -> FileAddress {
        self.address
    }

    /// The part that every fabric has.
    #[inline(always)]
    pub fn header(&self) -> &PanelHeader {
        const { assert!(size_of::<PanelHeader>() <= HEADER_BYTES) };
        // SAFETY: any bytes are a header, and all that changes in it is atomic.
        unsafe { self.memory.at(0, HEADER_BYTES).cast().as_ref() }
    }

    /// The first of `len` bytes at `offset` in the wire's part, which is 4096-byte aligned.
    ///
    /// # Panics
    /// If they pass its end.
    pub fn wire_part(&self, offset: usize, len: usize) -> NonNull<u8> {
        self.memory.at(HEADER_BYTES + offset, len)
    }
}
