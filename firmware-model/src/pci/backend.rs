//! One card's end of the vfio-user protocol.
//!
//! The library loses its place in the stream after an error, so every request succeeds here. A map
//! that cannot be made leaves its addresses unmapped, and DMA to them faults.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use toroid_card::{Access, Node};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_BAR0_REGION_INDEX as REGISTERS,
    VFIO_PCI_CONFIG_REGION_INDEX as CONFIG, VFIO_PCI_ERR_IRQ_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::config::{CONFIG_BYTES, MSIX_BAR, MSIX_BAR_BYTES, REGISTER_BAR_BYTES, VECTORS};
use super::host::Slot;
use super::rack::Rack;
use crate::lock;

pub(super) struct Backend {
    pub rack: Arc<Rack>,
    pub node: Node,
}

fn region(index: u32) -> ServerRegion {
    let size = match index {
        REGISTERS => REGISTER_BAR_BYTES,
        MSIX_BAR => MSIX_BAR_BYTES,
        CONFIG => CONFIG_BYTES,
        _ => 0,
    };
    let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

fn irq(index: u32) -> IrqInfo {
    let count = match index {
        MSIX => VECTORS,
        // It is never raised, but QEMU warns of a PCIe device that lacks it.
        VFIO_PCI_ERR_IRQ_INDEX => 1,
        _ => 0,
    };
    IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
}

impl Backend {
    /// Serves one virtual machine after another, each with a card that is as new.
    pub fn serve(mut self, listener: OwnedFd) {
        let irqs = (0..VFIO_PCI_NUM_IRQS).map(irq).collect();
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
        let server = Server::from_owned_fd(listener, true, irqs, regions);
        while !matches!(server.run(&mut self), Err(vfio_user::Error::SocketAccept(_))) {
            self.rack.stir(self.node, |card| {
                card.reset();
                *lock(&card.slot) = Slot::default();
            });
        }
    }

    fn change_slot(&self, change: impl FnOnce(&mut Slot)) -> io::Result<()> {
        self.rack.with(self.node, |card| change(&mut lock(&card.slot)));
        Ok(())
    }
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match region {
            CONFIG => self.rack.with(self.node, |card| card.config.read(offset as usize, data)),
            REGISTERS if data.len() == 8 && offset.is_multiple_of(8) => {
                data.copy_from_slice(&self.rack.read(self.node, offset as usize).to_le_bytes());
            }
            _ => data.fill(0),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match (region, data.try_into().map(u64::from_le_bytes)) {
            (CONFIG, _) => {
                self.rack.stir(self.node, |card| card.write_config(offset as usize, data))
            }
            (REGISTERS, Ok(value)) if offset.is_multiple_of(8) => {
                self.rack.stir(self.node, |card| card.write(offset as usize, value));
            }
            _ => {}
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let access = if flags.contains(DmaMapFlags::WRITE) { Access::Write } else { Access::Read };
        self.change_slot(|slot| match file {
            Some(file) => _ = slot.memory.map(address, size, access, &file, offset),
            // Firmware, which the virtual machine does not share.
            None => slot.memory.unmap(address, size),
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if all { (0, u64::MAX) } else { (address, size) };
        self.change_slot(|slot| slot.memory.unmap(address, size))
    }

    fn reset(&mut self) -> io::Result<()> {
        self.rack.stir(self.node, |card| card.reset());
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        fds: Vec<File>,
    ) -> io::Result<()> {
        self.change_slot(|slot| match (index, count) {
            (MSIX, 0) => slot.eventfds.clear(),
            (MSIX, _) if flags & VFIO_IRQ_SET_DATA_EVENTFD != 0 => {
                let vectors = start..start.saturating_add(count).min(VECTORS);
                slot.eventfds.retain(|vector, _| !vectors.contains(vector));
                slot.eventfds.extend(vectors.zip(fds));
            }
            _ => {}
        })
    }
}
