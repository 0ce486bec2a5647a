//! Guesses which of a peer's cache lines a link will write next, and starts taking them over.
//!
//! A write to a line that the peer has read must first fetch it, which takes as long as the peer's
//! own read. Begun early, that overlaps the host's work. A wrong guess costs only time.

use crate::prefetch::{self, LINE, WORTHWHILE};

/// Stores leave the CPU in order, so in a burst one header that the peer's prefetcher has taken
/// holds up all that follow. Asking for this many again at each packet overlaps those waits.
const BURST_HEADERS: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub start: usize,
    pub len: usize,
}

#[derive(Default)]
pub(super) struct Forecast {
    /// What the answer to the next request will write.
    answer: Span,
    /// The last two ranges copied in place, older first.
    placed: [Span; 2],
    /// A request has been sent since one last came.
    spoke_last: bool,
}

impl Forecast {
    /// A request has been sent with its bytes inside, and the next will go at `next_header`.
    #[inline(always)]
    pub fn sent_inline(&mut self, next_header: usize) {
        self.sent(Span { start: next_header, len: LINE }, next_header);
    }

    /// Bytes have been copied in place. Programs reuse one buffer, or two in turn.
    #[inline(always)]
    pub fn sent_in_place(&mut self, span: Span, next_header: usize) {
        let [older, newer] = self.placed;
        self.placed = [newer, span];
        self.sent(if span == older { newer } else { Span::default() }, next_header);
    }

    /// A request has been sent, and another like it would write `answer`.
    #[inline(always)]
    pub fn sent(&mut self, answer: Span, next_header: usize) {
        self.answer = answer;
        if std::mem::replace(&mut self.spoke_last, true) {
            prefetch::for_writing(next_header, BURST_HEADERS * LINE);
        }
    }

    /// A request has come. In a conversation, this side speaks next.
    #[inline(always)]
    pub fn heard(&mut self) {
        if std::mem::take(&mut self.spoke_last) && self.answer.len <= WORTHWHILE {
            prefetch::for_writing(self.answer.start, self.answer.len);
        }
    }
}
