//! One end of a link: sequence numbers, acknowledgements and going back after a loss.

use std::collections::VecDeque;

use toroid_card::frame::{LANES, LINK_WINDOW, LinkControl, Route};

use super::LinkStats;

/// The sender goes back only when told of a gap, so a slow neighbour never causes a retry.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct Link<T> {
    /// Frames not yet acknowledged, oldest first. Those from `cursor` on are still to be sent.
    replay: VecDeque<(Route, Option<T>)>,
    cursor: u16,
    /// How many in `replay` have been sent at least once.
    high_water: u16,
    /// The number of the first in `replay`.
    oldest: u16,
    expected: u16,
    /// `expected` and the credits, as the other end was last told them.
    told: (u16, [u16; LANES]),
    round: bool,
    wanted_round: bool,
    must_poll: bool,
    must_answer: bool,
    /// Nothing has been acknowledged since the last tick.
    waited: bool,
    pub stats: LinkStats,
}

impl<T: Clone> Link<T> {
    pub fn new() -> Self {
        Link {
            replay: VecDeque::new(),
            cursor: 0,
            high_water: 0,
            oldest: 0,
            expected: 0,
            told: Default::default(),
            round: false,
            wanted_round: false,
            must_poll: false,
            must_answer: false,
            waited: false,
            stats: LinkStats::default(),
        }
    }

    /// Whether the next frame that it sends would be one pushed now.
    #[inline]
    pub fn is_ready(&self) -> bool {
        usize::from(self.cursor) == self.replay.len() && self.replay.len() < LINK_WINDOW
    }

    #[inline]
    pub fn push(&mut self, route: Route, token: Option<T>) {
        self.replay.push_back((route, token));
    }

    #[inline]
    pub fn is_acknowledged(&self) -> bool {
        self.replay.is_empty()
    }

    /// A numbered frame that is waiting to be sent, or sent again.
    #[inline]
    pub fn backlog(&self) -> Option<(Route, Option<T>)> {
        let cursor = usize::from(self.cursor);
        self.replay.get(cursor).filter(|_| cursor < LINK_WINDOW).cloned()
    }

    /// The link's fields for the next numbered frame, which is leaving.
    #[inline]
    pub fn number(&mut self, freed: [u16; LANES]) -> LinkControl {
        let control = self.stamp(freed);
        if self.cursor < self.high_water {
            self.stats.retries += 1;
        } else {
            self.high_water += 1;
        }
        self.cursor += 1;
        control
    }

    /// The link's fields for a frame that is about to leave.
    #[inline]
    pub fn stamp(&mut self, freed: [u16; LANES]) -> LinkControl {
        self.told = (self.expected, freed);
        self.must_answer = false;
        LinkControl::new()
            .with_sequence(self.oldest.wrapping_add(self.cursor))
            .with_expected(self.expected)
            .with_round(self.round)
            .with_wanted_round(self.wanted_round)
            .with_poll(std::mem::take(&mut self.must_poll))
    }

    /// Whether the other end should hear from this one, given how many `words` of credit may wait.
    #[inline]
    pub fn owes_status(&self, freed: [u16; LANES], words: u16) -> bool {
        let owed = (0..LANES).map(|lane| freed[lane].wrapping_sub(self.told.1[lane]));
        self.owes_answer(words) | (owed.fold(0, u16::max) > words)
    }

    /// Whether it has something to send other than credit.
    #[inline]
    pub fn is_pressing(&self, words: u16) -> bool {
        self.owes_answer(words) | !self.is_ready()
    }

    #[inline]
    fn owes_answer(&self, words: u16) -> bool {
        let frames = usize::from(self.expected.wrapping_sub(self.told.0));
        self.must_poll | self.must_answer | (frames > usize::from(words).min(LINK_WINDOW / 4))
    }

    /// Whether `control` acknowledges only what has been sent.
    #[inline]
    pub fn is_plausible(&self, control: LinkControl) -> bool {
        control.expected().wrapping_sub(self.oldest) <= self.cursor
    }

    /// Takes the plausible fields of a frame. Returns whether it is `numbered` and the next in order.
    #[inline]
    pub fn receive(&mut self, control: LinkControl, numbered: bool) -> bool {
        let count = control.expected().wrapping_sub(self.oldest);
        (0..count).for_each(|_| drop(self.replay.pop_front()));
        self.oldest = control.expected();
        self.cursor -= count;
        self.high_water -= count;
        self.waited &= count == 0;
        if control.wanted_round() != self.round {
            (self.round, self.cursor) = (control.wanted_round(), 0);
        }
        self.must_answer |= control.poll();
        if control.round() != self.wanted_round {
            return false;
        }
        if control.sequence() != self.expected {
            (self.wanted_round, self.must_answer) = (!self.wanted_round, true);
            return false;
        }
        self.expected = self.expected.wrapping_add(numbered.into());
        numbered
    }

    #[inline]
    pub fn poll(&mut self) {
        self.must_poll = true;
    }

    /// Polls if a whole tick has passed with no acknowledgement.
    pub fn tick(&mut self, stalled: bool) {
        let waiting = stalled || !self.replay.is_empty();
        self.must_poll |= waiting && self.waited;
        self.waited = waiting;
    }
}
