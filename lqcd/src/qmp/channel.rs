//! A stream of records to one peer and from it, through a ring at each end.
//!
//! Records gather in an outbox that mirrors the peer's ring, and go in one put. Each put's tag says
//! how much of the opposite stream has been read, which frees that much of its ring.

use std::collections::VecDeque;

use toroid_rdma::{Buffer, BufferId, Endpoint, Options, Permission, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// It holds two steps of an exchange of 14 of the longest records, so that neither waits for room.
const RING: usize = 128 << 10;

/// Each put starts a cache line, so that the reader of one does not slow the writer of the next.
const LINE: u64 = 64;

/// The longest message that travels inside a record.
pub const EAGER_BYTES: usize = 4096;

/// What the tag of a put says.
#[derive(Clone, Copy)]
pub enum Tag {
    /// The sender has left the id of its ring at the door.
    Hello,
    /// Records, perhaps none, from a sender that has read so many bytes.
    Records { read: u64 },
    /// The bytes of a message, with its number at each end.
    Message { send: u32, receive: u32 },
}

impl Tag {
    pub fn options(self) -> Options {
        match self {
            Tag::Hello => Options::new().tag(0).no_local_event(),
            Tag::Records { read } => Options::new().tag(read << 2 | 1).no_local_event(),
            Tag::Message { send, receive } => {
                Options::new().tag(u64::from(receive) << 32 | u64::from(send) << 2 | 2)
            }
        }
    }

    pub fn decode(tag: u64) -> Tag {
        match tag & 3 {
            0 => Tag::Hello,
            1 => Tag::Records { read: tag >> 2 },
            _ => Tag::Message { send: tag as u32 >> 2, receive: (tag >> 32) as u32 },
        }
    }
}

/// A record's header.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    /// The lane that it is about.
    pub lane: u64,
    /// In a clearance, the receive's number; otherwise the send's place in its lane.
    pub number: u32,
    pub is_clearance: u16,
    /// How many bytes follow. A send that is too long for its receive has none.
    pub payload: u16,
    /// The message's length, or the room for it.
    pub len: u64,
    /// Where to put a message that is too long for a record.
    pub buffer: BufferId,
    pub offset: u64,
}

impl Record {
    fn size(&self) -> usize {
        (size_of::<Record>() + usize::from(self.payload)).next_multiple_of(16)
    }
}

pub struct Channel {
    pub inbox_id: BufferId,
    inbox: Buffer,
    outbox: Buffer,
    /// The peer's ring, once it has said hello.
    pub remote: Option<BufferId>,
    /// Positions in the outgoing stream: `freed <= sent <= written`.
    freed: u64,
    sent: u64,
    written: u64,
    /// Records that found no room.
    overflow: VecDeque<(Record, Vec<u8>)>,
    /// Positions in the incoming stream.
    read: u64,
    reported: u64,
}

fn in_ring(position: u64) -> usize {
    position as usize % RING
}

impl Channel {
    pub fn open(endpoint: &Endpoint) -> Result<Channel> {
        let (inbox, outbox) = (endpoint.alloc(RING)?, endpoint.alloc(RING)?);
        Ok(Channel {
            inbox_id: endpoint.register(&inbox, Permission::ReadWrite)?,
            inbox,
            outbox,
            remote: None,
            freed: 0,
            sent: 0,
            written: 0,
            overflow: VecDeque::new(),
            read: 0,
            reported: 0,
        })
    }

    /// Queues a record, whose payload `fill` writes.
    pub fn write(&mut self, record: Record, fill: impl FnOnce(*mut u8)) {
        if self.overflow.is_empty()
            && let Some(payload) = self.place(&record)
        {
            return fill(payload);
        }
        let mut payload = vec![0; record.payload.into()];
        fill(payload.as_mut_ptr());
        self.overflow.push_back((record, payload));
    }

    /// Writes a header, if there is room for its record, and returns where the payload goes.
    fn place(&mut self, record: &Record) -> Option<*mut u8> {
        let size = record.size();
        if in_ring(self.sent) + (self.written - self.sent) as usize + size > RING {
            // No put passes the ring's end.
            if self.sent != self.written {
                return None;
            }
            self.sent = self.sent.next_multiple_of(RING as u64);
            self.written = self.sent;
        }
        if (self.written + size as u64).next_multiple_of(LINE) - self.freed > RING as u64 {
            return None;
        }
        let at = in_ring(self.written);
        self.outbox.write(at, record);
        self.written += size as u64;
        Some(self.outbox.as_ptr().wrapping_add(at + size_of::<Record>()))
    }

    /// Whether the peer is waiting for room that has been freed.
    pub fn owes_report(&self) -> bool {
        self.read - self.reported >= RING as u64 / 4
    }

    /// Sends what the peer has room for. Returns whether that was everything.
    pub fn flush(&mut self, endpoint: &Endpoint) -> Result<bool> {
        let Some(remote) = self.remote else { return Ok(false) };
        loop {
            while let Some(&(record, _)) = self.overflow.front()
                && let Some(to) = self.place(&record)
                && let Some((_, payload)) = self.overflow.pop_front()
            {
                // SAFETY: `place` found room for the payload in the outbox.
                unsafe { to.copy_from_nonoverlapping(payload.as_ptr(), payload.len()) };
            }
            let (at, len) = (in_ring(self.sent), (self.written - self.sent) as usize);
            if len == 0 && !self.owes_report() {
                return Ok(self.overflow.is_empty());
            }
            let options = Tag::Records { read: self.read }.options();
            endpoint.put(self.outbox.slice(at..at + len), remote, at as u64, options)?;
            self.reported = self.read;
            self.written = self.written.next_multiple_of(LINE);
            self.sent = self.written;
        }
    }

    /// Takes a put of records. Their payloads stay in place until the next `flush`.
    pub fn receive(&mut self, offset: u64, len: u64, peer_has_read: u64) -> Records {
        self.freed = peer_has_read;
        if len > 0 {
            if offset == 0 {
                self.read = self.read.next_multiple_of(RING as u64);
            }
            self.read += len.next_multiple_of(LINE);
        }
        Records { at: offset as usize, end: (offset + len) as usize }
    }

    /// The next of a put's records, and its payload.
    #[inline(always)]
    pub fn next(&self, records: &mut Records) -> Option<(Record, *const u8)> {
        let at = (records.at < records.end).then_some(records.at)?;
        assert!(at <= RING - size_of::<Record>(), "a record passes the end of its ring");
        // SAFETY: the header is in the ring, and the peer leaves it until it is reported.
        let record = unsafe { self.inbox.as_ptr().add(at).cast::<Record>().read_unaligned() };
        records.at += record.size();
        assert!(records.at <= RING, "a record passes the end of its ring");
        Some((record, self.inbox.as_ptr().wrapping_add(at + size_of::<Record>())))
    }
}

/// The part of a put that is still to be read.
pub struct Records {
    at: usize,
    end: usize,
}
