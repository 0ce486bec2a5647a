//! Maps of memory on a peer device. They take numbers among the host's maps, where they stay empty,
//! so only an access that has already failed there looks here.

use std::collections::BTreeMap;
use std::fs::File;

use toroid_card::{BusError, Iova};

use super::{OFFSET_BITS, ProcessHost};
use crate::peer::{self, Move, Passport};
use crate::process::{FileAddress, SharedMemory};
use crate::{Backing, Fault, Home};

/// Maps with higher numbers get no passport, and other processes reach them by packets.
const PASSPORTS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct PeerMaps {
    by_number: BTreeMap<u32, Passport>,
    /// Each map's passport, at its number, for other processes to read.
    passports: Option<(SharedMemory, File, FileAddress)>,
}

/// The passport for a bus address in another process's table, and the offset into its allocation.
pub(crate) fn passport_at(table: &SharedMemory, address: u64) -> (Passport, usize) {
    let place = table.at((address >> OFFSET_BITS) as usize * size_of::<Passport>(), 0);
    // SAFETY: the table holds whole passports, and one is unchanged while its buffer is exposed.
    (unsafe { place.cast().read() }, (address & ((1 << OFFSET_BITS) - 1)) as usize)
}

impl ProcessHost {
    pub fn map_peer(&mut self, passport: Passport) -> Result<Iova, BusError> {
        if self.vacant.is_empty() || passport.len >> OFFSET_BITS != 0 {
            self.make_room(passport.len)?;
        }
        if self.peers.passports.is_none() {
            let table = SharedMemory::create("toroid-passports", PASSPORTS * size_of::<Passport>());
            self.peers.passports = Some(table.map_err(BusError::during("share device memory"))?);
        }
        let number = self.vacant.pop().expect("room was made");
        if let Some((table, ..)) = &self.peers.passports
            && (number as usize) < PASSPORTS
        {
            let place = table.at(number as usize * size_of::<Passport>(), size_of::<Passport>());
            // SAFETY: the place is aligned, and no peer reads it until a buffer there is exposed.
            unsafe { place.cast().write(passport) };
        }
        self.peers.by_number.insert(number, passport);
        Ok(Iova(u64::from(number) << OFFSET_BITS))
    }

    #[cold]
    pub(super) fn unmap_peer(&mut self, number: u32) {
        if self.peers.by_number.remove(&number).is_some() {
            self.vacant.push(number);
        }
    }

    /// The device's own address for a range.
    #[cold]
    #[inline(never)]
    pub(super) fn on_peer(&self, address: Iova, len: u64) -> Result<*mut u8, Fault> {
        let map = self.peers.by_number.get(&((address.0 >> OFFSET_BITS) as u32)).ok_or(Fault)?;
        let offset = address.0 & ((1 << OFFSET_BITS) - 1);
        offset.checked_add(len).filter(|&end| end <= map.len).ok_or(Fault)?;
        Ok(std::ptr::with_exposed_provenance_mut((map.start + offset) as usize))
    }

    /// # Safety
    /// As for [`Host::read`](crate::Host::read).
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn read_peer(&self, at: Iova, to: *mut u8, len: usize) -> Result<(), Fault> {
        // SAFETY: one end is mapped, and the caller vouches for the other.
        unsafe { peer::copy(&[Move { from: self.on_peer(at, len as u64)?, to, len }]) }
    }

    /// # Safety
    /// As for [`Host::write`](crate::Host::write).
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn write_peer(
        &self,
        at: Iova,
        from: *const u8,
        len: usize,
    ) -> Result<(), Fault> {
        // SAFETY: as in `read_peer`.
        unsafe { peer::copy(&[Move { from, to: self.on_peer(at, len as u64)?, len }]) }
    }

    /// Takes loose words, so that the caller's need not leave their registers.
    #[cold]
    #[inline(never)]
    pub(super) fn write_peer_inline(
        &self,
        at: Iova,
        len: usize,
        (a, b): (u64, u64),
        (c, d): (u64, u64),
    ) -> Result<(), Fault> {
        let words = [a, b, c, d];
        // SAFETY: the length is limited to that of the words.
        unsafe { self.write_peer(at, words.as_ptr().cast(), len.min(size_of_val(&words))) }
    }

    pub(super) fn peer_backing(&self, address: Iova) -> Option<Backing> {
        let (_, _, FileAddress { fd, inode, .. }) = *self.peers.passports.as_ref()?;
        let number = (address.0 >> OFFSET_BITS) as usize;
        (number < PASSPORTS && self.peers.by_number.contains_key(&(number as u32)))
            .then_some(Backing { fd, inode, offset: address.0, home: Home::Peer })
    }
}
