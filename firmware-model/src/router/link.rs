//! One end of a link: sequence numbers, acknowledgements and going back after a loss.

use std::collections::VecDeque;

use toroid_card::frame::{LANES, LINK_WINDOW, LinkControl, Route};

/// The sender goes back only when told of a gap, so a slow neighbour never causes a retry.
#[derive(Debug)]
pub(super) struct Link<T> {
    /// Frames not yet acknowledged, oldest first. Those from `cursor` on are still to be sent.
    replay: VecDeque<(Route, Option<T>)>,
    cursor: usize,
    /// How many in `replay` have been sent at least once.
    high_water: usize,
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
    pub retries: u64,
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
            retries: 0,
        }
    }

    /// Whether the next frame that it sends would be one pushed now.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.cursor == self.replay.len() && self.cursor < LINK_WINDOW
    }

    #[inline]
    pub fn push(&mut self, route: Route, token: Option<T>) {
        self.replay.push_back((route, token));
    }

    #[inline]
    pub fn unacknowledged(&self) -> &VecDeque<(Route, Option<T>)> {
        &self.replay
    }

    /// The next numbered frame.
    #[inline]
    pub fn next(&mut self, freed: [u16; LANES]) -> Option<(Route, LinkControl, Option<T>)> {
        let (route, token) = self.replay.get(self.cursor).filter(|_| self.cursor < LINK_WINDOW)?;
        let (route, token) = (*route, token.clone());
        let control = self.stamp(freed);
        self.retries += u64::from(self.cursor < self.high_water);
        self.cursor += 1;
        self.high_water = self.high_water.max(self.cursor);
        Some((route, control, token))
    }

    /// The link's fields for a frame that is about to leave.
    #[inline]
    pub fn stamp(&mut self, freed: [u16; LANES]) -> LinkControl {
        self.told = (self.expected, freed);
        self.must_answer = false;
        LinkControl::new()
            .with_sequence(self.oldest.wrapping_add(self.cursor as u16))
            .with_expected(self.expected)
            .with_round(self.round)
            .with_wanted_round(self.wanted_round)
            .with_poll(std::mem::take(&mut self.must_poll))
    }

    /// Whether the other end should hear from this one, given how many `words` of credit may wait.
    #[inline]
    pub fn owes_status(&self, freed: [u16; LANES], words: u16) -> bool {
        let frames = usize::from(self.expected.wrapping_sub(self.told.0));
        self.must_poll
            || self.must_answer
            || frames > usize::from(words).min(LINK_WINDOW / 4)
            || (0..LANES).any(|lane| freed[lane].wrapping_sub(self.told.1[lane]) > words)
    }

    /// Whether `control` acknowledges only what has been sent.
    #[inline]
    pub fn is_plausible(&self, control: LinkControl) -> bool {
        usize::from(control.expected().wrapping_sub(self.oldest)) <= self.cursor
    }

    /// Takes the plausible fields of a frame. Returns whether it is `numbered` and the next in order.
    #[inline]
    pub fn receive(&mut self, control: LinkControl, numbered: bool) -> bool {
        while self.oldest != control.expected() {
            self.replay.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
            self.cursor -= 1;
            self.high_water -= 1;
            self.waited = false;
        }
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
