//! The frames between two contexts: each is a [`Header`], then bytes of requests, then of replies.
//!
//! A frame takes all that has gathered since the last, and may end inside a packet.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};

use memmap2::MmapMut;
use toroid_card::Class;
use toroid_card::host::ORIGIN;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::queue::{Inbox, Malformed, Outbox, Window, pages};

const MARK: u32 = u32::from_le_bytes(*b"TORF");
const HEADER: usize = size_of::<Header>();

/// Between frames, one read takes this much, so that a frame of one packet needs no second.
const READ_AHEAD: usize = 66 << 10;

/// A read that ends a frame takes less past it, as the next is probably long and has its own place.
const READ_PAST: usize = 16 << 10;

/// Enough for one write to take a burst of the shortest borrowed payloads.
const MAX_PARTS: usize = 40;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    mark: u32,
    /// One more than the index of a peer that has died, or zero.
    obituary: u32,
    /// For each class, the bytes that follow.
    lens: [u32; 2],
    /// For each class, the position up to which the sender's engine has taken packets.
    taken: [u64; 2],
}

/// A frame on its way in or out.
#[derive(Default)]
struct Progress {
    header: [u8; HEADER],
    /// Coming in, how much of the header has arrived; going out, how much is left.
    header_bytes: usize,
    left: [usize; 2],
}

impl From<Malformed> for io::Error {
    fn from(_: Malformed) -> io::Error {
        io::ErrorKind::InvalidData.into()
    }
}

pub(super) struct Stream {
    pub outboxes: [Outbox; 2],
    pub inboxes: [Inbox; 2],
    pub window: Window,
    /// Dead peers: those to tell the other end of, and those that it has told of.
    pub to_tell: Vec<u32>,
    pub heard: Vec<u32>,
    /// The most bytes in one frame that has come since this was cleared.
    pub longest_frame: usize,
    peers: u32,
    outgoing: Progress,
    incoming: Progress,
    /// The last `taken` that was sent, and whether the next must go at once.
    reported: [u64; 2],
    owes_report: bool,
    ahead: MmapMut,
}

impl Stream {
    pub fn new(window: Window, peers: u32) -> Stream {
        Stream {
            outboxes: Class::ALL.map(|_| Outbox::new(window)),
            inboxes: Class::ALL.map(|class| Inbox::new(window, class)),
            window,
            to_tell: Vec::new(),
            heard: Vec::new(),
            longest_frame: 0,
            peers,
            outgoing: Progress::default(),
            incoming: Progress::default(),
            reported: [ORIGIN; 2],
            owes_report: false,
            ahead: pages(READ_AHEAD),
        }
    }

    /// The connection is gone. Returns where the other end must resume each class.
    pub fn interrupt(&mut self) -> [u64; 2] {
        (self.outgoing, self.incoming) = Default::default();
        self.inboxes.each_mut().map(Inbox::rewind)
    }

    /// Starts on a new connection, from where the other end was interrupted.
    pub fn resume(&mut self, positions: [u64; 2]) -> Result<(), Malformed> {
        self.owes_report = true;
        self.outboxes.iter_mut().zip(positions).try_for_each(|(outbox, to)| outbox.rewind(to))
    }

    pub fn has_packets(&self) -> bool {
        self.inboxes.iter().any(Inbox::is_ready)
    }

    pub fn unsent(&self) -> usize {
        self.outboxes.iter().map(Outbox::unsent).sum()
    }

    /// Drops the oldest packet. Returns whether the other end should now be told of the room.
    pub fn consume(&mut self, class: Class, payload_len: usize) -> bool {
        let inbox = &mut self.inboxes[class as usize];
        inbox.consume(payload_len);
        let freed = inbox.taken.wrapping_sub(self.reported[class as usize]);
        self.owes_report |= freed >= self.window.0 as u64 / 2;
        self.owes_report
    }

    pub fn has_output(&self) -> bool {
        self.owes_report
            || self.outgoing.header_bytes > 0
            || self.unsent() > 0
            || !self.to_tell.is_empty()
    }

    /// Writes once, if there is anything to say. Returns how many bytes went.
    pub fn transmit(&mut self, line: &mut impl Write) -> io::Result<usize> {
        if !self.has_output() {
            return Ok(0);
        }
        if self.outgoing.header_bytes == 0 && self.outgoing.left == [0; 2] {
            self.begin_frame();
        }
        let frame = &mut self.outgoing;
        let mut parts = [IoSlice::new(&frame.header[HEADER - frame.header_bytes..]); MAX_PARTS];
        let bytes = self.outboxes.iter().zip(frame.left).flat_map(|(outbox, len)| outbox.next(len));
        let count = parts[1..].iter_mut().zip(bytes).map(|(slot, part)| *slot = part).count();
        let written = line.write_vectored(&parts[..=count])?;
        let mut rest = written;
        let mut deduct = |left: &mut usize| {
            let part = rest.min(*left);
            (rest, *left) = (rest - part, *left - part);
            part
        };
        deduct(&mut frame.header_bytes);
        for (outbox, left) in self.outboxes.iter_mut().zip(&mut frame.left) {
            outbox.mark_sent(deduct(left));
        }
        Ok(written)
    }

    fn begin_frame(&mut self) {
        let left = self.outboxes.each_ref().map(Outbox::unsent);
        (self.reported, self.owes_report) = (self.inboxes.each_ref().map(|it| it.taken), false);
        let header = Header {
            mark: MARK,
            obituary: self.to_tell.pop().map_or(0, |peer| peer + 1),
            lens: left.map(|len| len as u32),
            taken: self.reported,
        };
        self.outgoing = Progress { header: transmute!(header), header_bytes: HEADER, left };
    }

    /// Reads once. Returns whether that filled every buffer, so that more is probably waiting.
    /// After any error but `WouldBlock`, the connection must be dropped.
    pub fn receive(&mut self, line: &mut impl Read) -> io::Result<bool> {
        let class = self.class_arriving();
        let vacancy = self.inboxes[class].vacancy(self.incoming.left[class]);
        let room = vacancy.len();
        let ahead = &mut self.ahead[..if room == 0 { READ_AHEAD } else { READ_PAST }];
        let most = room + ahead.len();
        let len = line.read_vectored(&mut [vacancy, ahead].map(IoSliceMut::new))?;
        if len == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.fill(class, len.min(room))?;
        self.parse(len.saturating_sub(room))?;
        Ok(len == most)
    }

    fn class_arriving(&self) -> usize {
        usize::from(self.incoming.left[0] == 0)
    }

    fn fill(&mut self, class: usize, len: usize) -> Result<(), Malformed> {
        self.incoming.left[class] -= len;
        self.inboxes[class].fill(len)
    }

    /// Takes in the first `end` bytes that were read ahead.
    fn parse(&mut self, end: usize) -> Result<(), Malformed> {
        let mut at = 0;
        while at < end {
            let (class, frame) = (self.class_arriving(), &mut self.incoming);
            let into = match frame.left[class] {
                0 => &mut frame.header[frame.header_bytes..],
                left => self.inboxes[class].vacancy(left),
            };
            let len = into.len().min(end - at);
            into[..len].copy_from_slice(&self.ahead[at..][..len]);
            at += len;
            if frame.left[class] > 0 {
                self.fill(class, len)?;
            } else {
                frame.header_bytes = (frame.header_bytes + len) % HEADER;
                if frame.header_bytes == 0 {
                    self.open_frame()?;
                }
            }
        }
        Ok(())
    }

    fn open_frame(&mut self) -> Result<(), Malformed> {
        let header: Header = transmute!(self.incoming.header);
        let lens = header.lens.map(|len| len as usize);
        let fits = self.inboxes.iter().zip(lens).all(|(inbox, len)| len <= inbox.room());
        if header.mark != MARK || header.obituary > self.peers || !fits {
            return Err(Malformed);
        }
        self.outboxes.iter_mut().zip(header.taken).try_for_each(|(it, to)| it.release(to))?;
        self.heard.extend(header.obituary.checked_sub(1));
        self.incoming.left = lens;
        self.longest_frame = self.longest_frame.max(lens.iter().sum());
        Ok(())
    }
}
