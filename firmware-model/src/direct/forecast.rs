//! Guesses which of a peer's cache lines a link will write next, and starts taking them over.
//!
//! A write to a line that the peer has read must first fetch it, which takes as long as the peer's
//! own read. Begun early, that overlaps the host's work. A wrong guess costs only time.

use super::runway::{RingPlace, Runway};
use crate::Distance;
use crate::prefetch::{self, LINE, WORTHWHILE};

/// Stores leave the CPU in order, so in a burst one header that the peer's prefetcher has taken
/// holds up all that follow. Asking for this many again at each packet overlaps those waits.
const BURST_HEADERS: usize = 8;

const SHORT_ANSWER: usize = 8 * LINE;

/// Silent puts of up to this size often fill one ring, and longer ones another.
const RECORD: usize = 17 * LINE;

/// The most that a ring leaves between one put and the next.
const RING_GAP: usize = 6 * LINE;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub start: usize,
    pub len: usize,
}

/// The last two ranges that were copied in place, older first.
#[derive(Clone, Copy, Default)]
pub(super) struct Turns([Span; 2]);

impl Turns {
    /// The range that will follow `span` if the program reuses one buffer, or two in turn.
    #[inline(always)]
    pub fn next_after(&mut self, span: Span) -> Span {
        let [older, newer] = std::mem::replace(self, Turns([self.0[1], span])).0;
        if span == older { newer } else { Span::default() }
    }
}

#[derive(Default)]
pub(super) struct Forecast {
    /// What the answer to the next request will write.
    answer: Span,
    placed: Turns,
    /// Where the last silent put ended, among short ones and among long ones.
    silent_ends: [usize; 2],
    /// A request has been sent since one last came.
    spoke_last: bool,
    /// Where the last long silent put ended, in this burst or an earlier one.
    ring_end: usize,
    /// The length of the last silent put, if it was short.
    record_len: usize,
    pub runway: Runway,
}

impl Forecast {
    pub fn new(is_crowded: bool) -> Forecast {
        Forecast { runway: Runway::new(is_crowded), ..Forecast::default() }
    }

    /// A request has been sent with its bytes inside, and the next will go at `next_header`.
    #[inline(always)]
    pub fn sent_inline(&mut self, next_header: usize) {
        self.sent(Span { start: next_header, len: LINE }, next_header);
    }

    /// A request has been sent with a payload, and another like it would go at `next`.
    #[inline(always)]
    pub fn sent_payload(&mut self, next: Span, next_header: usize) {
        if self.sent(next, next_header) {
            run_ahead(next, next.len.next_multiple_of(LINE));
        }
    }

    /// Bytes have been copied in place. Programs reuse one buffer or two in turn, or walk an array.
    #[inline(always)]
    pub fn sent_in_place(&mut self, span: Span, next_header: usize) {
        let ([older, newer], answer) = (self.placed.0, self.placed.next_after(span));
        let stride = span.start.wrapping_sub(newer.start);
        if self.sent(answer, next_header) && stride == newer.start.wrapping_sub(older.start) {
            run_ahead(span, stride);
        }
    }

    /// Bytes have been put in place with no notice. If they follow the last of their kind, a burst
    /// is filling a ring, and the lines to claim start past the one that the peer polls. A put of
    /// nothing shows where the next will go.
    #[inline(always)]
    pub fn placed_silently(&mut self, Span { start, len }: Span) {
        if len == 0 {
            return prefetch::for_writing(start, self.record_len);
        }
        let (is_long, end) = (len > RECORD, start + len);
        self.record_len = if len <= SHORT_ANSWER { len } else { 0 };
        if is_long && start.wrapping_sub(std::mem::replace(&mut self.ring_end, end)) < RING_GAP {
            self.runway.extend(len + LINE, RingPlace { start: 0, mask: usize::MAX, offset: end });
        }
        let last_end = std::mem::replace(&mut self.silent_ends[usize::from(is_long)], end);
        if start.wrapping_sub(last_end) < RING_GAP {
            let ahead = if is_long { RECORD } else { (2 * len).max(4 * LINE) };
            prefetch::for_writing(end + LINE, ahead);
        }
    }

    /// The engine has been polled, so a burst of silent puts is over.
    #[inline(always)]
    pub fn polled(&mut self) {
        self.silent_ends = [0; 2];
    }

    /// Notes that another request like this one would write `answer`. Returns whether it is part
    /// of a burst.
    #[inline(always)]
    fn sent(&mut self, answer: Span, next_header: usize) -> bool {
        self.answer = answer;
        let in_burst = std::mem::replace(&mut self.spoke_last, true);
        if in_burst {
            prefetch::for_writing(next_header, BURST_HEADERS * LINE);
        }
        in_burst
    }

    /// A request has come. In a conversation this side speaks next, and between near cores a long
    /// answer cannot be claimed too soon.
    #[inline(always)]
    pub fn request_seen(&mut self, distance: Distance) {
        if self.answer.len <= SHORT_ANSWER {
            return;
        }
        if !distance.is_far() {
            self.request_served();
        } else if distance.favours_watching(self.answer.len) {
            // The peer would take most of it back before it was written.
            self.answer.len = 0;
        }
    }

    /// A short answer is claimed only now, so that fetching the request's own bytes goes first.
    #[inline(always)]
    pub fn request_served(&mut self) {
        if std::mem::take(&mut self.spoke_last) && self.answer.len <= WORTHWHILE {
            prefetch::for_writing(self.answer.start, self.answer.len);
        }
    }
}

/// Claims the span that a burst will reach in about the time that fetching it takes.
#[inline(always)]
fn run_ahead(span: Span, stride: usize) {
    if span.len <= WORTHWHILE {
        prefetch::for_writing(span.start.wrapping_add(stride.wrapping_mul(3)), span.len);
    }
}
