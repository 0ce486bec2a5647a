//! What can stand between a user and a card, and the cure for each.

use std::path::PathBuf;

use toroid_card::pci::PciId;

/// Something about the host that must change before a card can be used. `card` is a PCI address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Obstacle {
    #[error("{address} is not a Toroid card, whose PCI id is {id}")]
    NotACard { address: String, id: PciId },
    #[error("no IOMMU protects card {card}")]
    NoIommu { card: String },
    #[error("the kernel has not loaded vfio-pci")]
    NoModule,
    #[error("card {card} is bound to {}, not to vfio-pci", .driver.as_deref().unwrap_or("no driver"))]
    NotBound { card: String, driver: Option<String> },
    #[error("card {card} is in IOMMU group {group} with {device}, which {driver} drives")]
    SharedGroup { card: String, group: u32, device: String, driver: String },
    #[error("this user may not open {}, for card {card}", .path.display())]
    NoPermission { card: String, path: PathBuf },
    #[error("card {card} has no {}", .path.display())]
    NoDeviceFile { card: String, path: PathBuf },
    #[error("only root may change the driver of card {card}")]
    NotRoot { card: String },
    #[error("another process is using card {card}")]
    InUse { card: String, path: PathBuf },
    #[error("card {card} has {lack}")]
    Incomplete { card: String, lack: &'static str },
}

impl Obstacle {
    /// What to do about it, with the command where there is one.
    pub fn cure(&self) -> String {
        match self {
            Obstacle::NotACard { .. } => {
                "list the cards with `toroid info`, or set TOROID_PCI_ID to theirs".into()
            }
            Obstacle::NoIommu { .. } => "enable VT-d or AMD-Vi in the firmware, add \
                 `intel_iommu=on` to GRUB_CMDLINE_LINUX in /etc/default/grub, and run \
                 `sudo update-grub && sudo reboot`"
                .into(),
            Obstacle::NoModule => "run `sudo modprobe vfio-pci`".into(),
            Obstacle::NotBound { card, .. } => format!("run `sudo toroid card bind {card}`"),
            Obstacle::SharedGroup { device, .. } => format!(
                "move the card to another slot, or give up that device with \
                 `echo {device} | sudo tee /sys/bus/pci/devices/{device}/driver/unbind`"
            ),
            Obstacle::NoPermission { path, .. } if path.ends_with("vfio") => {
                format!("run `sudo chmod 666 {}`", path.display())
            }
            Obstacle::NoPermission { path, .. } => {
                format!("run `sudo chown $USER {}`", path.display())
            }
            Obstacle::NoDeviceFile { path, .. } => {
                format!("start the container with `--device {}`", path.display())
            }
            Obstacle::NotRoot { .. } => "run the command with `sudo`".into(),
            Obstacle::InUse { path, .. } => {
                format!("wait for it, or find it with `sudo fuser -v {}`", path.display())
            }
            Obstacle::Incomplete { .. } => "load gateware that follows the hardware manual".into(),
        }
    }
}
