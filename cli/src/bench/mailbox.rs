//! Messages that are written afresh and checked on arrival.
//!
//! A copy that nobody reads need never leave the sender's cache, so it would time nothing.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use toroid_rdma::{
    Buffer, BufferId, Endpoint, EventKind, Exchange, Options, Permission, Piece, Rank, Routes,
};

use super::benchmark::Trial;
use super::stopwatch::Step;

const LINE: usize = 64;
const PAGE: usize = 4096;
type Block = [[u8; LINE]; 8];

/// A kind of memory.
#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// From the library's allocator, which is the fastest path
    Alloc,
    /// From the program's own heap
    Malloc,
}

/// Page-aligned room in a buffer.
struct Tray {
    buffer: Buffer,
    start: usize,
}

impl Trial<'_> {
    /// Zeroed memory of the kind that was asked for.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        if let Memory::Alloc = self.memory {
            return Ok(self.endpoint.alloc(len)?);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).with_context(|| format!("cannot allocate {len} bytes"))?;
        bytes.resize(len, 0);
        Ok(bytes.into())
    }
}

impl Tray {
    /// Two in one buffer, so that one plan can cover both.
    fn pair(trial: &Trial<'_>, len: usize) -> Result<(Tray, Tray)> {
        let len = len.next_multiple_of(PAGE);
        let buffer = trial.allocate(2 * len + PAGE)?;
        let start = buffer.as_ptr().align_offset(PAGE);
        Ok((Tray { buffer: buffer.clone(), start }, Tray { buffer, start: start + len }))
    }
}

/// Slots for messages on each rank. A message goes from an outbox to the same slot of an inbox.
pub struct Mailbox<'a> {
    endpoint: &'a Endpoint,
    outbox: Tray,
    inbox: Tray,
    inboxes: Vec<BufferId>,
    stride: usize,
}

impl<'a> Mailbox<'a> {
    /// Every rank calls it, with the same `slots` and `len`.
    pub fn open(trial: &Trial<'a>, slots: usize, len: usize) -> Result<Mailbox<'a>> {
        let (endpoint, stride) = (trial.endpoint, len.next_multiple_of(LINE));
        let (outbox, inbox) = Tray::pair(trial, slots * stride)?;
        let own = endpoint.register(inbox.buffer.slice(inbox.start..), Permission::ReadWrite)?;
        Ok(Mailbox { endpoint, outbox, inbox, inboxes: endpoint.allgather(&own)?, stride })
    }

    /// Every rank calls it.
    pub fn close(self) -> Result<()> {
        self.endpoint.flush()?;
        self.endpoint.barrier()?;
        Ok(self.endpoint.unregister(self.inboxes[self.endpoint.rank().index()])?)
    }

    /// Plans an exchange of `len` bytes in each slot, to one rank and from another. Every rank
    /// calls it.
    pub fn plan(&self, len: usize, slots: impl Iterator<Item = (Rank, Rank)>) -> Result<Exchange> {
        let piece =
            |tray: &Tray, slot| Piece::new((tray.start + slot * self.stride) as u64, len as u64);
        let route = |(slot, (to, from)): (usize, (Rank, Rank))| {
            ((to.0, piece(&self.outbox, slot)), (from.0, piece(&self.inbox, slot)))
        };
        let (sends, receives) = slots.enumerate().map(route).unzip();
        Ok(self.endpoint.world().exchange(&self.inbox.buffer, &Routes { sends, receives })?)
    }

    /// Fills `len` bytes of an outbox slot with this step's message.
    #[inline(always)]
    pub fn write(&self, slot: usize, len: usize, step: Step) {
        let at = self.outbox.start + slot * self.stride;
        self.outbox.buffer.fill(at..at + len, filling(self.endpoint.rank(), slot, step));
    }

    #[inline(always)]
    pub fn put(&self, slot: usize, len: usize, to: Rank, options: Options) -> Result<()> {
        let (offset, Tray { buffer, start }) = (slot * self.stride, &self.outbox);
        let source = buffer.slice(start + offset..start + offset + len);
        Ok(self.endpoint.put(source, self.inboxes[to.index()], offset as u64, options)?)
    }

    /// Writes a message and puts it. The slot is free again once the peer has answered.
    #[inline(always)]
    pub fn send(&self, slot: usize, len: usize, to: Rank, step: Step) -> Result<()> {
        self.write(slot, len, step);
        self.put(slot, len, to, Options::new().no_local_event())
    }

    /// Waits for the next event, which must be this message's, and checks the message.
    #[inline(always)]
    pub fn receive(&self, slot: usize, len: usize, from: Rank, step: Step) -> Result<()> {
        let event = self.endpoint.wait_event()?.ok()?;
        let (kind, offset, arrived) = (event.kind, event.offset as usize, event.len as usize);
        ensure!(
            (kind, offset, arrived) == (EventKind::Written, slot * self.stride, len),
            "{kind:?} for {arrived} bytes at {offset} is not the message that was due"
        );
        self.check(slot, len, from, step)
    }

    /// Checks the first byte of each cache line and the last byte; in an untimed step, every byte.
    #[inline(always)]
    pub fn check(&self, slot: usize, len: usize, from: Rank, step: Step) -> Result<()> {
        let (at, due) = (self.inbox.start + slot * self.stride, filling(from, slot, step));
        let inbox = &self.inbox.buffer;
        let mut glimpsed = inbox.load::<u8>(at + len - 1) ^ due;
        // Only the bytes that are used get loaded, under one bounds check for many lines.
        for block in 0..len / size_of::<Block>() {
            let lines: Block = inbox.load(at + block * size_of::<Block>());
            glimpsed |= lines.iter().fold(0, |all, line| all | (line[0] ^ due));
        }
        for line in (len - len % size_of::<Block>()..len).step_by(LINE) {
            glimpsed |= inbox.load::<u8>(at + line) ^ due;
        }
        if glimpsed != 0 || step.untimed {
            self.check_every_byte(at, len, due, glimpsed)?;
        }
        Ok(())
    }

    #[cold]
    fn check_every_byte(&self, at: usize, len: usize, due: u8, glimpsed: u8) -> Result<()> {
        let (mut page, right) = ([0; PAGE], [due; PAGE]);
        for start in (0..len).step_by(PAGE) {
            let page = &mut page[..PAGE.min(len - start)];
            self.inbox.buffer.read(at + start, page);
            if !right.starts_with(page)
                && let Some(index) = page.iter().position(|byte| *byte != due)
            {
                let (found, index) = (page[index], start + index);
                bail!("byte {index} of a message of {len} arrived as {found:#04x}, not {due:#04x}");
            }
        }
        ensure!(glimpsed == 0, "a message of {len} bytes was still arriving after its event");
        Ok(())
    }
}

/// Differs from that of the last step, the next slot and the next rank.
#[inline(always)]
fn filling(sender: Rank, slot: usize, step: Step) -> u8 {
    (step.number + 7 * slot as u64 + 101 * u64::from(sender.0)) as u8
}

#[cfg(test)]
mod tests {
    use toroid_rdma::{Torus, run_as_threads};

    use super::*;

    /// What a rank says on receiving its own message with one byte spoilt.
    fn verdict(spoilt: usize, untimed: bool) -> String {
        let program = || {
            let endpoint = Endpoint::init()?;
            let trial = Trial {
                endpoint: &endpoint,
                memory: Memory::Malloc,
                time: <_>::default(),
                lattice: [0; 4],
                seed: 0,
            };
            let (mailbox, step) = (Mailbox::open(&trial, 1, 5000)?, Step { number: 1, untimed });
            mailbox.write(0, 5000, step);
            mailbox.outbox.buffer.write(mailbox.outbox.start + spoilt, &0xee_u8);
            mailbox.put(0, 5000, Rank(0), Options::new().no_local_event())?;
            mailbox.receive(0, 5000, Rank(0), step)
        };
        run_as_threads(Torus::SINGLE, program).unwrap().remove(0).unwrap_err().to_string()
    }

    #[test]
    fn a_wrong_byte_fails_the_run() {
        for (spoilt, untimed) in
            [(0, false), (4672, false), (4160, false), (4999, false), (4161, true)]
        {
            let expected = format!("byte {spoilt} of a message of 5000 arrived as 0xee, not 0x01");
            assert_eq!(verdict(spoilt, untimed), expected);
        }
    }
}
