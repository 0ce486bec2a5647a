//! Cards as the kernel lists them: finding them, and choosing their driver.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use toroid_card::BusError;
use toroid_card::pci::PciId;

use super::Obstacle;
use crate::DriverError;

const VFIO_PCI: &str = "vfio-pci";

/// Drivers that leave a group's DMA to its user.
const HARMLESS_DRIVERS: [&str; 3] = [VFIO_PCI, "pci-stub", "pcieport"];

/// The host's PCI devices, and the id that makes one of them a card.
#[derive(Clone, Debug)]
pub struct PciTree {
    root: PathBuf,
    id: PciId,
}

/// A PCI function that has a card's id.
#[derive(Clone, Debug)]
pub struct PciCard {
    tree: PciTree,
    address: String,
}

/// The names in a folder, in order. A folder that is not there has none.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
    names.sort();
    names
}

/// The last part of where a link leads.
fn target(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

impl PciTree {
    /// This host's.
    pub fn new(id: PciId) -> PciTree {
        PciTree::under("/", id)
    }

    /// That of a host whose `sys` and `dev` are in `root`.
    pub fn under(root: impl Into<PathBuf>, id: PciId) -> PciTree {
        PciTree { root: root.into(), id }
    }

    /// The id that it takes for a card's.
    pub fn id(&self) -> PciId {
        self.id
    }

    /// Every card, in order of address.
    pub fn cards(&self) -> Vec<PciCard> {
        self.cards_in("devices")
    }

    /// The cards that vfio-pci drives. On a host without that module this is one system call.
    pub fn bound_cards(&self) -> Vec<PciCard> {
        self.cards_in("drivers/vfio-pci")
    }

    /// The card at an address, whose domain may be left out if it is 0000.
    pub fn card(&self, address: &str) -> Result<PciCard, Obstacle> {
        let short = address.trim().to_lowercase();
        let spellings = [format!("0000:{short}"), short];
        let found = self.cards().into_iter().find(|card| spellings.contains(&card.address));
        found.ok_or_else(|| Obstacle::NotACard { address: address.to_owned(), id: self.id })
    }

    /// Whether the kernel has made any IOMMU group.
    pub fn has_iommu(&self) -> bool {
        !names(&self.root.join("sys/kernel/iommu_groups")).is_empty()
    }

    fn bus(&self, path: &str) -> PathBuf {
        self.root.join("sys/bus/pci").join(path)
    }

    fn cards_in(&self, folder: &str) -> Vec<PciCard> {
        let functions = names(&self.bus(folder)).into_iter();
        let functions = functions.map(|address| PciCard { tree: self.clone(), address });
        functions.filter(|function| function.id() == Some(self.id)).collect()
    }
}

impl PciCard {
    /// Where it is, such as `0000:01:00.0`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The driver that it is bound to.
    pub fn driver(&self) -> Option<String> {
        target(&self.path().join("driver"))
    }

    /// Its IOMMU group. The kernel's no-IOMMU mode makes groups that do not count.
    pub fn group(&self) -> Option<u32> {
        let group = self.path().join("iommu_group");
        let name = fs::read_to_string(group.join("name")).unwrap_or_default();
        target(&group).filter(|_| name.trim() != "vfio-noiommu")?.parse().ok()
    }

    /// All that keeps this user from opening it, in the order to mend it. It opens nothing, and so
    /// does not see whether the card is in use.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let card = || self.address.clone();
        let Some(group) = self.group() else { return vec![Obstacle::NoIommu { card: card() }] };
        let mut obstacles = Vec::new();
        if !self.tree.bus("drivers/vfio-pci").exists() {
            obstacles.push(Obstacle::NoModule);
        }
        if self.is_bound() {
            for path in [self.tree.root.join("dev/vfio/vfio"), self.group_file(group)] {
                match access(&path, AccessFlags::R_OK | AccessFlags::W_OK) {
                    Ok(()) => {}
                    Err(Errno::ENOENT) => {
                        obstacles.push(Obstacle::NoDeviceFile { card: card(), path });
                    }
                    Err(_) => obstacles.push(Obstacle::NoPermission { card: card(), path }),
                }
            }
        } else {
            obstacles.push(Obstacle::NotBound { card: card(), driver: self.driver() });
        }
        let members = self.path().join("iommu_group/devices");
        for device in names(&members).into_iter().filter(|device| *device != self.address) {
            if let Some(driver) = target(&members.join(&device).join("driver"))
                && !HARMLESS_DRIVERS.contains(&driver.as_str())
            {
                obstacles.push(Obstacle::SharedGroup { card: card(), group, device, driver });
            }
        }
        obstacles
    }

    /// Binds it to vfio-pci, and gives its group to the user `owner`. No other device is touched.
    pub fn bind(&self, owner: Option<u32>) -> Result<(), DriverError> {
        let card = self.address.clone();
        let group = self.group().ok_or(Obstacle::NoIommu { card })?;
        if !self.tree.bus("drivers/vfio-pci").exists() {
            return Err(Obstacle::NoModule.into());
        }
        if !self.is_bound() {
            self.choose_driver(VFIO_PCI)?;
        }
        if !self.is_bound() {
            let source = io::Error::other("the kernel refused, and `sudo dmesg` says why");
            return Err(
                BusError::during(&format!("bind {} to vfio-pci", self.address))(source).into()
            );
        }
        let path = self.group_file(group);
        std::os::unix::fs::chown(&path, owner, None).map_err(|error| self.refusal(&path, error))
    }

    /// Takes it from vfio-pci, and lets the kernel's own driver have it if there is one.
    pub fn unbind(&self) -> Result<(), DriverError> {
        let Some(group) = self.group().filter(|_| self.is_bound()) else { return Ok(()) };
        // The kernel would wait, for as long as the job runs.
        let path = self.group_file(group);
        if File::open(&path).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            return Err(Obstacle::InUse { card: self.address.clone(), path }.into());
        }
        self.choose_driver("\n")
    }

    pub(super) fn path(&self) -> PathBuf {
        self.tree.bus("devices").join(&self.address)
    }

    pub(super) fn group_file(&self, group: u32) -> PathBuf {
        self.tree.root.join(format!("dev/vfio/{group}"))
    }

    fn is_bound(&self) -> bool {
        self.driver().as_deref() == Some(VFIO_PCI)
    }

    fn id(&self) -> Option<PciId> {
        let read = |name| fs::read_to_string(self.path().join(name)).ok();
        format!("{}:{}", read("vendor")?, read("device")?).parse().ok()
    }

    fn choose_driver(&self, name: &str) -> Result<(), DriverError> {
        let write =
            |path: PathBuf, text| fs::write(&path, text).map_err(|e| self.refusal(&path, e));
        write(self.path().join("driver_override"), name)?;
        if self.driver().is_some() {
            write(self.path().join("driver/unbind"), &self.address)?;
        }
        write(self.tree.bus("drivers_probe"), &self.address)
    }

    fn refusal(&self, path: &Path, error: io::Error) -> DriverError {
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Obstacle::NotRoot { card: self.address.clone() }.into()
            }
            _ => BusError::during(&format!("change {}", path.display()))(error).into(),
        }
    }
}
