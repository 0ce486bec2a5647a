//! How far away a peer's core is.

use std::time::{Duration, Instant};

/// Cores that share a cache pass a line in some tens of nanoseconds, and others in over a hundred.
const FAR: Duration = Duration::from_nanos(85);

/// A longer copy is still being written when its first lines are taken back.
pub(crate) const LONGEST_WATCHED: usize = 17 * crate::prefetch::LINE;

/// Whether a cache line takes much longer to come from a peer than a transfer takes to post.
///
/// Reading a line before the peer has written it then saves more than the peer's taking it back
/// costs. Between near cores it does the opposite. A thread or a virtual CPU may move at any time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    is_far: bool,
    last_was_slow: bool,
}

impl Distance {
    /// What the last two samples that agreed have said.
    #[inline(always)]
    pub fn is_far(self) -> bool {
        self.is_far
    }

    /// Whether to keep asking for `len` bytes that the peer is about to write.
    #[inline(always)]
    pub fn favours_watching(self, len: usize) -> bool {
        self.is_far && len <= LONGEST_WATCHED
    }

    /// Comes between two looks at one line. Asking a far peer for it at once would take it back
    /// before that peer had written it.
    #[inline(always)]
    pub fn rest(self) {
        if self.is_far {
            std::hint::spin_loop();
        }
    }

    /// Times `load`, which reads a word that the peer has just written.
    #[cold]
    pub fn sample<T>(&mut self, load: impl FnOnce() -> T) -> T {
        let (before, start) = (Instant::now(), Instant::now());
        let value = std::hint::black_box(load());
        self.note(start.elapsed().saturating_sub(start - before));
        value
    }

    fn note(&mut self, time: Duration) {
        let is_slow = time > FAR;
        if is_slow == std::mem::replace(&mut self.last_was_slow, is_slow) {
            self.is_far = is_slow;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_sample_changes_nothing() {
        let mut distance = Distance::default();
        let verdicts = [40, 5000, 40, 150, 150, 2, 150, 40, 40].map(|nanoseconds| {
            distance.note(Duration::from_nanos(nanoseconds));
            u8::from(distance.is_far())
        });
        assert_eq!(verdicts, [0, 0, 0, 0, 1, 1, 1, 1, 0]);
    }
}
