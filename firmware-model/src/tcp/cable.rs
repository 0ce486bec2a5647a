//! The stream to one peer, the connection that carries it for now, and when to write.

use std::io::ErrorKind::{InvalidData, WouldBlock};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use toroid_card::{Class, Packet, PacketKind, Status};

use super::handshake::Greeting;
use super::socket::Socket;
use super::stream::Stream;
use crate::lock;

/// So many doorbells after each poll get a write each. Later ones are a burst, and share one.
const PROMPT_WRITES: u32 = 2;

/// A burst is written when it has gathered for this long or is this large, and at the next poll.
const BATCH_TIME: Duration = Duration::from_micros(50);
const BATCH_BYTES: usize = 64 << 10;

/// The pause before dialling again. It lets the other end's call through when both have dialled.
const REDIAL: Duration = Duration::from_millis(20);

/// How long a cable with packets to carry waits for a descriptor, which the program may soon close.
const STARVATION: Duration = Duration::from_secs(1);

/// A peer counts as dead after so many malformed frames. It would send the same one for ever.
const MAX_OFFENCES: u32 = 3;

pub(super) enum Line {
    /// To be dialled at this time.
    Down(Instant),
    /// Dialled at this time.
    Dialling(Greeting, Instant),
    Up(Socket),
    Dead,
}

pub(super) struct Cable {
    pub peer: u32,
    pub stream: Stream,
    pub line: Line,
    /// When the first of the failed calls since the line was last up was made.
    pub failing_since: Option<Instant>,
    pub has_connected: bool,
    /// Since when every call has failed for want of a descriptor, at either end.
    pub starving_since: Option<Instant>,
    /// Why nothing more will be written, although the peer may not be dead.
    pub failure: Option<Status>,
    /// The engine has a link to it, or has been asked to make one.
    pub is_known: bool,
    /// A reply found no room. Requests then wait, so that a peer cannot pile replies up here.
    replies_wait: bool,
    offences: u32,
    prompt_writes: u32,
    /// It is on the [`Due`] list.
    is_due: bool,
    last_write: Instant,
}

/// A cable, as the switchboard and the engine's link share it. Only one thread runs them at a time.
#[derive(Clone)]
pub(super) struct SharedCable(Arc<Mutex<Cable>>);

impl SharedCable {
    pub fn new(peer: u32, stream: Stream) -> SharedCable {
        let now = Instant::now();
        SharedCable(Arc::new(Mutex::new(Cable {
            peer,
            stream,
            line: Line::Down(now),
            failing_since: None,
            has_connected: false,
            starving_since: None,
            failure: None,
            is_known: false,
            replies_wait: false,
            offences: 0,
            prompt_writes: 0,
            is_due: false,
            last_write: now,
        })))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Cable> {
        lock(&self.0)
    }
}

/// The cables to write when the engine pauses, so that all that one doorbell posts shares a write.
#[derive(Default)]
pub(super) struct Due {
    /// Spares transfers within the host the lock.
    any: AtomicBool,
    cables: Mutex<Vec<SharedCable>>,
}

impl Due {
    pub fn add(&self, cable: SharedCable) {
        lock(&self.cables).push(cable);
        self.any.store(true, Relaxed);
    }

    #[inline]
    pub fn write(&self) {
        if self.any.load(Relaxed) {
            self.write_all();
        }
    }

    #[inline(never)]
    fn write_all(&self) {
        self.any.store(false, Relaxed);
        for cable in lock(&self.cables).drain(..) {
            let mut cable = cable.lock();
            (cable.is_due, cable.prompt_writes) = (false, cable.prompt_writes.saturating_add(1));
            cable.flush();
        }
    }
}

impl Cable {
    /// There is no room before the first connection, so if none can be made, every transfer fails.
    pub fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>> {
        if !self.has_connected {
            return None;
        }
        let room = self.stream.outboxes[class as usize].reserve(len);
        if class == Class::Reply {
            self.replies_wait = room.is_none();
        }
        room.map(|payload| NonNull::from(payload).cast())
    }

    /// Returns whether the cable must be added to the [`Due`] list.
    pub fn send(&mut self, class: Class, packet: Packet) -> bool {
        self.stream.outboxes[class as usize].push(packet);
        let (unsent, window) = (self.stream.unsent(), self.stream.window);
        // The rest of a transfer that is nearly all here is not worth a write of its own.
        let rest = packet.total().saturating_sub(packet.position());
        if unsent >= window.long_write() && rest > 2 * window.usual_payload() as u64 {
            self.flush();
        }
        let is_due = if packet.control.last() {
            self.prompt_writes < PROMPT_WRITES
                || unsent >= BATCH_BYTES
                || packet.control.kind() == PacketKind::Message
                || self.last_write.elapsed() > BATCH_TIME
        } else {
            packet.payload_len() == 0 || unsent >= BATCH_BYTES
        };
        is_due && !std::mem::replace(&mut self.is_due, true)
    }

    pub fn is_ready(&self, class: Class) -> bool {
        let is_held = class == Class::Request && self.replies_wait;
        self.stream.inboxes[class as usize].is_ready()
            && (!is_held || matches!(self.line, Line::Dead))
    }

    pub fn has_work(&self) -> bool {
        Class::ALL.into_iter().any(|class| self.is_ready(class))
    }

    pub fn consume(&mut self, class: Class, payload_len: usize) {
        if self.stream.consume(class, payload_len) {
            self.flush();
        }
    }

    /// The program has stopped posting. Returns whether anything was written.
    pub fn end_burst(&mut self) -> bool {
        self.prompt_writes = 0;
        self.flush()
    }

    /// A broken connection is left for [`receive`](Self::receive) to find, after what has arrived.
    pub fn flush(&mut self) -> bool {
        let (Line::Up(socket), None) = (&mut self.line, self.failure) else { return false };
        let mut wrote = false;
        loop {
            match self.stream.transmit(socket) {
                Ok(1..) => wrote = true,
                // The program has unmapped a payload that was lent.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::FAULT) => {
                    break self.failure = Some(Status::Fault);
                }
                _ => break,
            }
        }
        if wrote {
            self.last_write = Instant::now();
            socket.fit_window(std::mem::take(&mut self.stream.longest_frame));
        }
        wrote
    }

    /// Reads until there is a packet for the engine. Returns whether anything happened.
    pub fn receive(&mut self) -> bool {
        let mut moved = false;
        while let Line::Up(socket) = &mut self.line {
            match self.stream.receive(socket) {
                // Frames with no packet cost the sender no credit, and could come for ever.
                Ok(true) if !moved && !self.stream.has_packets() => moved = true,
                Ok(_) => return true,
                Err(error) if error.kind() == WouldBlock => break,
                Err(error) => {
                    self.offences += u32::from(error.kind() == InvalidData);
                    if self.offences == MAX_OFFENCES {
                        self.stream.heard.push(self.peer);
                    }
                    self.hang_up();
                    return true;
                }
            }
        }
        moved
    }

    /// A call has failed for want of a descriptor, which is no sign of a death. Returns whether the
    /// cable is given up. One that only watches the peer tries for ever.
    pub fn starve(&mut self) -> bool {
        self.hang_up();
        self.failing_since = None;
        if self.is_known
            && self.starving_since.get_or_insert_with(Instant::now).elapsed() > STARVATION
        {
            (self.line, self.failure) = (Line::Dead, Some(Status::Exhausted));
        }
        self.has_starved()
    }

    pub fn has_starved(&self) -> bool {
        self.failure == Some(Status::Exhausted)
    }

    pub fn hang_up(&mut self) {
        self.line = Line::Down(Instant::now() + REDIAL);
    }
}
