//! Configuration space: a type 0 header, then power management, PCI Express and MSI-X.

use toroid_card::pci::{CLASS_CODE, PciId};
use toroid_card::registers::{CONTRACT_REVISION, PAGE_BYTES, Vector};

use super::CONTEXTS;

/// With the extended part, which is empty.
pub(super) const CONFIG_BYTES: u64 = 4096;
/// BAR 0 has the registers.
pub(super) const REGISTER_BAR_BYTES: u64 =
    ((1 + CONTEXTS as u64) * PAGE_BYTES as u64).next_power_of_two();
/// BAR 2 has the MSI-X table and its pending bits, which the virtual machine keeps itself.
pub(super) const MSIX_BAR: u32 = 2;
pub(super) const MSIX_BAR_BYTES: u64 = PAGE_BYTES as u64;
pub(super) const VECTORS: u32 = CONTEXTS as u32 * Vector::ALL.len() as u32;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;

const POWER: usize = 0x40;
const EXPRESS: usize = 0x48;
const MSIX: usize = 0x84;

/// The upper byte of the device control register, whose top bit starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;

pub(super) struct ConfigSpace {
    id: PciId,
    bytes: [u8; 256],
    writable: [u8; 256],
}

impl ConfigSpace {
    pub fn new(id: PciId) -> ConfigSpace {
        let (memory_64_bit, gen2_x8) = (0b100, 2 | 8 << 4);
        let bar = |bytes: u64| !(bytes as u32 - 1);
        let capability = |id: u32, next: usize, upper: u32| id | (next as u32) << 8 | upper << 16;
        // Each 32-bit word that is not zero: its offset, its value, and the bits that can be written.
        let words = [
            (0x00, u32::from(id.vendor) | u32::from(id.device) << 16, 0),
            // The status has a list of capabilities, and immediate readiness.
            (COMMAND, 0x11 << 16, 0x0546),
            (0x08, CLASS_CODE << 8 | CONTRACT_REVISION as u32, 0),
            (0x10, memory_64_bit, bar(REGISTER_BAR_BYTES)),
            (0x14, 0, !0),
            (0x18, memory_64_bit, bar(MSIX_BAR_BYTES)),
            (0x1c, 0, !0),
            (0x34, POWER as u32, 0),
            // Version 3, whose state survives D3.
            (POWER, capability(0x01, EXPRESS, 3), 0),
            (POWER + 4, 1 << 3, 0b11),
            // A version 2 endpoint with function-level reset, its control register, and its link.
            (EXPRESS, capability(0x10, MSIX, 2), 0),
            (EXPRESS + 4, 1 << 28, 0),
            (EXPRESS + 8, 0, 0x7fff),
            (EXPRESS + 12, gen2_x8, 0),
            (EXPRESS + 16, gen2_x8 << 16, 0xff),
            // The table's size, where it is, and where the pending bits are.
            (MSIX, capability(0x11, 0, VECTORS - 1), 0xc000 << 16),
            (MSIX + 4, MSIX_BAR, 0),
            (MSIX + 8, MSIX_BAR | (MSIX_BAR_BYTES as u32 / 2), 0),
        ];
        let mut space = ConfigSpace { id, bytes: [0; 256], writable: [0; 256] };
        for (offset, value, writable) in words {
            space.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            space.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        space
    }

    pub fn reset(&mut self) {
        *self = ConfigSpace::new(self.id);
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let stored = self.bytes.iter().skip(offset).chain(std::iter::repeat(&0));
        data.iter_mut().zip(stored).for_each(|(byte, stored)| *byte = *stored);
    }

    /// Returns whether that asked for a function-level reset.
    #[must_use]
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let places = self.bytes.iter_mut().zip(self.writable).skip(offset);
        places.zip(data).for_each(|((stored, mask), byte)| *stored = *stored & !mask | byte & mask);
        RESET_BYTE
            .checked_sub(offset)
            .and_then(|at| data.get(at))
            .is_some_and(|byte| byte >> 7 == 1)
    }

    pub fn answers_memory(&self) -> bool {
        self.bytes[COMMAND] & MEMORY_SPACE != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
