//! Opening a card, which one process does for all that will share it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pci_driver::config::PciConfig;
use pci_driver::config::caps::MsiXCapability;
use pci_driver::regions::{BackedByPciSubregion, PciMemoryRegion};
use toroid_card::BusError;
use toroid_card::registers::{PAGE_BYTES, Vector};
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_REGION_INFO_FLAG_MMAP,
};
use vfio_ioctls::{VfioContainer, VfioDevice, VfioError};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::bar::Bar;
use super::{Obstacle, PciCard, Share, VfioBus, interrupt};
use crate::{Card, DriverError};

/// Where the command register is in configuration space.
const COMMAND: usize = 4;

/// What a process needs, beside the two descriptors, to use a card that another opened.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Grant {
    /// Where BAR 0 is in the device's file.
    pub(super) bar_offset: u64,
    /// How many contexts have both a page and interrupts.
    pub(super) contexts: u64,
}

/// An open card. The kernel resets it when it is opened, and again when the last process that has
/// its descriptors closes them or dies.
pub struct Device {
    pub(super) container: OwnedFd,
    pub(super) file: File,
    pub(super) grant: Grant,
    /// In the process that opened it. It is dropped last, and leaves the group.
    _opened: Option<VfioDevice>,
}

impl Device {
    /// Takes the card, and turns on bus mastering and MSI-X. A card that is in use is waited for,
    /// as long as `patience`.
    pub fn open(card: &PciCard, patience: Duration) -> Result<Device, DriverError> {
        if let Some(obstacle) = card.obstacles().into_iter().next() {
            return Err(obstacle.into());
        }
        let action = format!("open card {}", card.address());
        let container = VfioContainer::new(None).map_err(|error| explain(card, error))?;
        let container = Arc::new(container);
        let deadline = Instant::now() + patience;
        let opened = loop {
            match VfioDevice::new(&card.path(), container.clone(), false) {
                Ok(opened) => break opened,
                Err(error) => match explain(card, error) {
                    DriverError::Obstacle(Obstacle::InUse { .. }) if Instant::now() < deadline => {
                        std::thread::sleep(Duration::from_millis(10));
                    }
                    error => return Err(error),
                },
            }
        };
        let file = File::from(duplicate(&opened).map_err(BusError::during(&action))?);
        let lack = |lack| Obstacle::Incomplete { card: card.address().to_owned(), lack };

        let config = opened.get_region_offset(VFIO_PCI_CONFIG_REGION_INDEX);
        if !enable(&file, config)? {
            return Err(lack("no MSI-X capability").into());
        }
        let mappable =
            opened.get_region_flags(VFIO_PCI_BAR0_REGION_INDEX) & VFIO_REGION_INFO_FLAG_MMAP;
        let pages = opened.get_region_size(VFIO_PCI_BAR0_REGION_INDEX) / PAGE_BYTES as u64;
        let vectors = opened.get_irq_info(VFIO_PCI_MSIX_IRQ_INDEX).map_or(0, |msix| msix.count);
        let contexts = pages.saturating_sub(1).min(u64::from(vectors) / Vector::ALL.len() as u64);
        if mappable == 0 || contexts == 0 {
            return Err(lack("no context with a page in BAR 0 and two MSI-X vectors").into());
        }
        interrupt::enable_msix(file.as_fd(), contexts as usize)?;
        let device = Device {
            container: duplicate(&*container).map_err(BusError::during(&action))?,
            file,
            grant: Grant {
                bar_offset: opened.get_region_offset(VFIO_PCI_BAR0_REGION_INDEX),
                contexts,
            },
            _opened: Some(opened),
        };
        // The kernel reserves a BAR when it is first mapped, and fails one of two that try at once.
        Bar::map(&device)?;
        Ok(device)
    }

    /// Takes all of the card, and checks that it is one.
    pub fn identify(self) -> Result<Card<VfioBus>, DriverError> {
        Card::identify(VfioBus::new(self, Share::WHOLE)?)
    }

    /// What to send to a process that is to share the card. It can then reach all that the card can.
    pub fn lend(&self) -> (Grant, [BorrowedFd<'_>; 2]) {
        (self.grant, [self.container.as_fd(), self.file.as_fd()])
    }

    /// The card that another process has [lent](Self::lend).
    pub fn borrowed(grant: Grant, [container, file]: [OwnedFd; 2]) -> Device {
        Device { container, file: file.into(), grant, _opened: None }
    }
}

fn duplicate(holder: &impl AsRawFd) -> io::Result<OwnedFd> {
    // SAFETY: the holder keeps its descriptor open.
    unsafe { BorrowedFd::borrow_raw(holder.as_raw_fd()) }.try_clone_to_owned()
}

fn explain(card: &PciCard, error: VfioError) -> DriverError {
    let action = format!("open card {}", card.address());
    match (error, card.group()) {
        (VfioError::OpenGroup(cause, _), Some(group))
            if cause.kind() == io::ErrorKind::ResourceBusy =>
        {
            Obstacle::InUse { card: card.address().to_owned(), path: card.group_file(group) }.into()
        }
        (VfioError::OpenGroup(cause, _) | VfioError::OpenContainer(cause), _) => {
            BusError::during(&action)(cause).into()
        }
        (error, _) => {
            let cause = io::Error::other(format!("{error}; `sudo dmesg` has the kernel's reason"));
            BusError::during(&action)(cause).into()
        }
    }
}

/// Lets the function answer and make memory accesses. Returns whether it has MSI-X.
fn enable(file: &File, config_offset: u64) -> Result<bool, DriverError> {
    let failed = || BusError::during("access the card's configuration space");
    // Words, because the parser makes aligned accesses.
    let mut snapshot = [0u32; 64];
    file.read_exact_at(snapshot.as_mut_bytes(), config_offset).map_err(failed())?;
    // The kernel answers for the ids itself, but passes on the command and status registers.
    if snapshot[COMMAND / 4] >> 16 == 0xffff {
        return Err(DriverError::Gone);
    }
    let edit = |config: PciConfig<'_>| {
        config.command().memory_space_enable().write(true)?;
        config.command().bus_master_enable().write(true)?;
        io::Result::Ok(config.capabilities()?.of_type::<MsiXCapability>()?.next().is_some())
    };
    let region = PciMemoryRegion::new_mut(snapshot.as_mut_bytes());
    let has_msix = edit(PciConfig::backed_by(&region)).map_err(failed())?;
    let command = &snapshot.as_bytes()[COMMAND..][..2];
    file.write_all_at(command, config_offset + COMMAND as u64).map_err(failed())?;
    Ok(has_msix)
}
