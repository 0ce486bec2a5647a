//! A place on a station where a cable is plugged in.

use std::time::Duration;

use super::cable::{Cable, Unreadable, read_frame, write_frame};
use super::parcel::Parcel;
use crate::router::{Fate, Frame};

/// How long the other end may be silent, while it is needed, before its carrier is checked.
const SILENCE: Duration = Duration::from_millis(20);

pub(super) struct Socket {
    cable: Box<dyn Cable>,
    carrier: bool,
    /// The other end broke the protocol, and is heard no more.
    shunned: bool,
    silent_since: Option<Duration>,
    unflushed: bool,
}

impl Socket {
    pub fn new(cable: Box<dyn Cable>) -> Socket {
        Socket { cable, carrier: true, shunned: false, silent_since: None, unflushed: false }
    }

    pub fn is_live(&self) -> bool {
        self.carrier && !self.shunned
    }

    pub fn shun(&mut self) {
        self.shunned = true;
    }

    pub fn has_room(&mut self) -> bool {
        self.cable.has_room()
    }

    pub fn send(&mut self, frame: &Frame<Parcel>, fate: Fate) {
        write_frame(&mut *self.cable, frame, fate);
        self.unflushed = true;
    }

    /// Returns whether anything has been sent since the last call.
    pub fn flush(&mut self) -> bool {
        if self.unflushed {
            self.cable.flush();
        }
        std::mem::take(&mut self.unflushed)
    }

    pub fn receive(&mut self) -> Option<Result<Frame<Parcel>, Unreadable>> {
        let frame = read_frame(self.cable.peek()?);
        self.cable.advance();
        (self.carrier, self.silent_since) = (true, None);
        Some(frame)
    }

    /// Checks the carrier after a silence. An idle cable is never checked, so it costs nothing.
    pub fn watch(&mut self, now: Duration, needed: bool) {
        if !needed {
            self.silent_since = None;
        } else if now - *self.silent_since.get_or_insert(now) >= SILENCE {
            (self.carrier, self.silent_since) = (self.cable.has_carrier(), None);
        }
    }
}
