//! Guesses which of a peer's cache lines a link will read next, and starts fetching them.

use super::channel::Receiver;
use super::forecast::{Span, Turns};
use crate::Distance;
use crate::prefetch::{self, WORTHWHILE};

/// So many requests with none going the other way are a burst.
const BURST: u32 = 3;

/// How far ahead of the request being served a burst's headers are fetched.
const LEAD: usize = 4;

#[derive(Default)]
pub(super) struct Lookout {
    pub distance: Distance,
    placed: Turns,
    /// The bytes that the next request is likely to bring, if they are worth asking for meanwhile.
    expected: Span,
    /// Requests since this side last sent one.
    heard: u32,
}

impl Lookout {
    #[inline(always)]
    pub fn spoke(&mut self) {
        self.heard = 0;
    }

    /// While an answer is awaited. Its bytes then come beside its header, and not after it.
    #[inline(always)]
    pub fn idle(&self) {
        if self.expected.len > 0 && self.heard == 0 {
            prefetch::for_reading(self.expected.start, self.expected.len);
        }
    }

    #[inline(always)]
    pub fn request_seen(&mut self, requests: &Receiver) {
        self.expected.len = 0;
        self.heard = self.heard.wrapping_add(1);
        if self.heard >= BURST && self.heard.is_multiple_of(2) {
            read_ahead(requests);
        }
    }

    /// The peer has copied bytes in place.
    #[inline(always)]
    pub fn placed(&mut self, span: Span) {
        prefetch::for_reading(span.start, span.len.min(WORTHWHILE));
        if self.distance.is_far() {
            let next = self.placed.next_after(span);
            self.expect(next);
        }
    }

    #[inline(always)]
    pub fn expect(&mut self, span: Span) {
        if self.distance.favours_watching(span.len) {
            self.expected = span;
        }
    }
}

/// Taking a header before it is written holds the sender up, and the two would then go in step, at
/// one cache miss a packet. So only one at a time is fetched on the chance.
#[inline(always)]
fn read_ahead(requests: &Receiver) {
    if requests.has_arrived(LEAD) {
        for ahead in (1..LEAD).chain([LEAD + 2]) {
            prefetch::for_reading(requests.header_ahead(ahead), 1);
        }
    }
}
