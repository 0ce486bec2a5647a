//! The card as a PCI function.

use std::fmt;
use std::str::FromStr;

use crate::ContextId;
use crate::registers::Vector;

constants! {
    "pci";
    /// The vendor id, unless the gateware's maker has one. PCI-SIG has not assigned it to Toroid.
    VENDOR_ID: u16 = 0x1234;
    /// The device id that goes with it.
    DEVICE_ID: u16 = 0x70d1;
    /// The class code: a network controller of no standard kind.
    CLASS_CODE: u32 = 0x02_8000;
}

/// The number of one of a context's interrupts in the MSI-X table.
pub const fn msix_vector(context: ContextId, vector: Vector) -> u32 {
    context.0 as u32 * Vector::ALL.len() as u32 + vector as u32
}

/// What tells a card from other PCI devices, written as `lspci -n` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

impl Default for PciId {
    fn default() -> PciId {
        PciId { vendor: VENDOR_ID, device: DEVICE_ID }
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// The text is not two hexadecimal numbers joined by a colon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a PCI id: write the vendor and device in hexadecimal, such as {id}", id = PciId::default())]
pub struct PciIdError(String);

impl FromStr for PciId {
    type Err = PciIdError;

    fn from_str(text: &str) -> Result<PciId, PciIdError> {
        let number =
            |half: &str| u16::from_str_radix(half.trim().trim_start_matches("0x"), 16).ok();
        let parse =
            |(vendor, device)| Some(PciId { vendor: number(vendor)?, device: number(device)? });
        text.split_once(':').and_then(parse).ok_or_else(|| PciIdError(text.to_owned()))
    }
}
