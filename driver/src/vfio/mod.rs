//! The [`Bus`](toroid_card::Bus) of a PCIe card that is bound to vfio-pci.
//!
//! [`PciTree`] finds cards. One process opens a [`Device`], and may give its [`Grant`] and
//! descriptors to others. Each makes a [`VfioBus`] of its own [`Share`] of the card's contexts and
//! addresses. How descriptors travel, and who has died, is the caller's business.

mod bar;
mod bus;
mod device;
mod dma;
mod interrupt;
mod iommu;
mod iova;
mod obstacle;
mod sysfs;

pub use bus::{Share, VfioBus, VfioContext};
pub use device::{Device, Grant};
pub use iommu::memlock_limit;
pub use obstacle::Obstacle;
pub use sysfs::{PciCard, PciTree};
