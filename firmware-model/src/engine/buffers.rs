//! A context's buffer table, and the queue of its `Receive` buffers.

use std::collections::VecDeque;

use toroid_card::host::MAX_BUFFERS;
use toroid_card::{Access, BufferKey, BufferKind, Iova, Status};

use super::mmu::Mmu;

#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub key: BufferKey,
    pub kind: BufferKind,
    pub paged: bool,
    pub address: Iova,
    pub len: u64,
}

const VACANT: Buffer = Buffer {
    key: BufferKey::new(),
    kind: BufferKind::Invalid,
    paged: false,
    address: Iova(0),
    len: 0,
};

#[derive(Default)]
pub(super) struct Buffers {
    slots: Vec<Buffer>,
    /// Oldest first. A revoked one stays here until it reaches the front or is swept out.
    receives: VecDeque<BufferKey>,
    revoked_receives: usize,
    /// Peers whose sends found no buffer, in the order that they came.
    pub waiters: VecDeque<u32>,
    /// The context has abandoned itself.
    pub leaving: bool,
    pub mmu: Mmu,
}

impl Buffers {
    pub fn insert(&mut self, buffer: Buffer) -> Result<(), Status> {
        let slot = buffer.key.slot() as usize;
        if slot >= MAX_BUFFERS as usize
            || buffer.key.generation() == 0
            || buffer.kind == BufferKind::Invalid
            || self.slots.get(slot).is_some_and(|taken| taken.kind != BufferKind::Invalid)
        {
            return Err(Status::Unsupported);
        }
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, VACANT);
        }
        self.slots[slot] = buffer;
        if buffer.kind == BufferKind::Receive {
            self.receives.push_back(buffer.key);
        }
        Ok(())
    }

    pub fn remove(&mut self, key: BufferKey) -> Option<Buffer> {
        let buffer = *self.get(key)?;
        self.slots[key.slot() as usize] = VACANT;
        if buffer.paged {
            self.mmu.invalidate(key, 0..u64::MAX);
        }
        Some(buffer)
    }

    /// Like [`remove`](Self::remove), for a buffer that may still be queued for a send.
    pub fn revoke(&mut self, key: BufferKey) {
        if self.remove(key).is_some_and(|buffer| buffer.kind == BufferKind::Receive) {
            self.revoked_receives += 1;
            if 2 * self.revoked_receives > self.receives.len() {
                self.receives.retain(|key| self.slots[key.slot() as usize].key == *key);
                self.revoked_receives = 0;
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: BufferKey) -> Option<&Buffer> {
        self.slots.get(key.slot() as usize).filter(|buffer| buffer.key == key)
    }

    /// What a peer is told of a key that is not here.
    #[cold]
    pub fn missing(&self) -> Status {
        if self.leaving { Status::PeerDead } else { Status::Stale }
    }

    /// The bus address of a transfer's first byte, if the buffer admits the whole transfer.
    #[inline(always)]
    pub fn locate(
        &self,
        key: BufferKey,
        offset: u64,
        len: u64,
        access: Access,
    ) -> Result<Iova, Status> {
        self.address(self.admit(key, offset, len, access)?, offset, len)
    }

    /// The buffer, if it admits a transfer.
    #[inline(always)]
    pub fn admit(
        &self,
        key: BufferKey,
        offset: u64,
        len: u64,
        access: Access,
    ) -> Result<&Buffer, Status> {
        let buffer = self.get(key).ok_or_else(|| self.missing())?;
        buffer.kind.admits(buffer.len, offset, len, access).map(|()| buffer)
    }

    /// The bus address of bytes that are within a buffer.
    #[inline(always)]
    pub fn address(&self, buffer: &Buffer, offset: u64, len: u64) -> Result<Iova, Status> {
        if buffer.paged {
            std::hint::cold_path();
            return self.mmu.translate(buffer.key, offset, len);
        }
        Ok(buffer.address.offset(offset))
    }

    /// Takes the oldest `Receive` buffer off the queue. It stays in the table while it is filled.
    pub fn next_receive(&mut self) -> Option<BufferKey> {
        loop {
            let key = self.receives.pop_front()?;
            if self.get(key).is_some() {
                return Some(key);
            }
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = BufferKey> {
        self.slots.iter().filter(|buffer| buffer.kind != BufferKind::Invalid).map(|b| b.key)
    }
}
