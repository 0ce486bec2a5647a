//! A link's view of its peer's buffers, through which it copies in place.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

use toroid_card::{BufferKey, BufferKind};

use super::directory::{Directory, Seal};
use super::imports::Imports;
use super::{Layout, attach};
use crate::process::{FileAddress, Panel, SharedMemory, passport_at};
use crate::{Backing, Home, Remote};

pub(super) struct View {
    directory: Directory,
    occupancy: NonNull<AtomicU64>,
    /// The buffer last entered.
    latest: Option<(BufferKey, Seal, Remote)>,
    /// The peer's memfds that have been visited.
    files: Vec<(FileAddress, SharedMemory)>,
    pub imports: Imports,
    /// Where the buffer last entered starts, if it is on a peer device.
    pub on_peer: Option<NonNull<u8>>,
    /// Where it starts in the peer's process, if the kernel may read it there.
    in_process: Option<usize>,
    attach_is_denied: bool,
    pub panel: Arc<Panel>,
}

impl View {
    /// The view of `panel` that its peer of the given index has.
    pub fn new(layout: Layout, panel: Arc<Panel>, index: u32) -> View {
        View {
            // SAFETY: the view keeps the panel.
            directory: unsafe { layout.directory(&panel) },
            occupancy: layout.occupancy(&panel, index),
            latest: None,
            files: Vec::new(),
            imports: Imports::default(),
            on_peer: None,
            in_process: None,
            attach_is_denied: false,
            panel,
        }
    }

    /// Looks a buffer up, and keeps it from being revoked until [`leave`](Self::leave).
    #[inline(always)]
    pub fn enter(&mut self, key: BufferKey) -> Remote {
        self.occupancy().store(key.into_bits(), Relaxed);
        compiler_fence(SeqCst);
        match self.latest {
            Some((latest, seal, remote)) if latest == key && seal.is_intact() => remote,
            _ => self.look_up(key),
        }
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.occupancy().store(0, Release);
    }

    /// Where the buffer last entered starts, if it is mapped here.
    #[inline(always)]
    pub fn latest_start(&self) -> Option<NonNull<u8>> {
        self.latest?.2.start
    }

    #[inline(always)]
    pub fn can_read(&self, len: u64) -> bool {
        len >= attach::SHORTEST && self.in_process.is_some()
    }

    /// Has the kernel fill `to` from the buffer just entered. Returns whether it did.
    ///
    /// # Safety
    /// `to` is writable, and not referenced.
    pub unsafe fn read(&mut self, offset: u64, to: NonNull<[u8]>) -> bool {
        // The owner does not fence its peers when it withdraws such a buffer.
        fence(SeqCst);
        let is_listed = self.latest.is_some_and(|(_, seal, _)| seal.is_intact());
        let Some(start) = self.in_process.filter(|_| is_listed) else { return false };
        // SAFETY: passed on from the caller.
        let outcome = unsafe { attach::read(self.panel.address(), start + offset as usize, to) };
        if outcome.is_err() {
            (self.attach_is_denied, self.in_process) = (true, None);
        }
        outcome == Ok(true)
    }

    #[inline(always)]
    fn occupancy(&self) -> &AtomicU64 {
        // SAFETY: it is in `self.panel`.
        unsafe { self.occupancy.as_ref() }
    }

    #[inline(never)]
    fn look_up(&mut self, key: BufferKey) -> Remote {
        (self.latest, self.on_peer, self.in_process) = (None, None, None);
        let Some(found) = self.directory.visit(key) else {
            // A peer that is leaving answers for itself: any range is let through to it.
            return match self.panel.header().leaving.load(Acquire) {
                0 => Remote { kind: BufferKind::Invalid, len: 0, start: None },
                _ => Remote { kind: BufferKind::ReadWrite, len: u64::MAX, start: None },
            };
        };
        let mut remote = Remote { kind: found.kind, len: found.len, start: None };
        match found.backing {
            Some(at @ Backing { home: Home::File, offset, .. }) => {
                remote.start =
                    self.file(at).map(|file| file.at(offset as usize, found.len as usize));
            }
            Some(at @ Backing { home: Home::Peer, offset, .. }) => {
                if let Some((passport, offset)) = self.file(at).map(|all| passport_at(all, offset))
                {
                    let start = self.imports.reach(passport, found.seal);
                    self.on_peer =
                        start.map(|start| start.map_addr(|at| at.saturating_add(offset)));
                }
            }
            Some(Backing { home: Home::Process, offset, .. }) => {
                self.in_process = (!self.attach_is_denied).then_some(offset as usize);
            }
            None => {}
        }
        self.latest = Some((key, found.seal, remote));
        remote
    }

    /// A memfd that cannot be mapped is no failure: the bytes go through the channel instead.
    fn file(&mut self, Backing { fd, inode, .. }: Backing) -> Option<&SharedMemory> {
        let address = FileAddress { fd, inode, ..self.panel.address() };
        if let Some(index) = self.files.iter().position(|(known, _)| *known == address) {
            return Some(&self.files[index].1);
        }
        // The peer has closed whichever file had this descriptor before.
        self.files.retain(|(known, _)| known.fd != fd);
        self.files.push((address, SharedMemory::open(address).ok()?));
        self.files.last().map(|(_, memory)| memory)
    }
}
