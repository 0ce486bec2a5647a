//! Waiting: spin, then offer the core, then sleep on an interrupt. A waiting thread does the
//! endpoint's work, so the service thread need not.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use toroid_card::registers::Vector;

use super::lifecycle::Inner;
use super::state::State;
use super::status::Waiting;
use crate::{Event, Result};

/// Looks before the clock is first read and the core offered: some tens of microseconds.
const SPINS: u32 = 2048;

/// Polls in one hold of the lock, where each rank has a core: a microsecond or two.
pub(super) const QUICK_POLLS: u32 = 256;

/// Polls with nothing between them, in a wait that has other things to look at too.
const TIGHT_POLLS: u32 = 32;

/// A rank with a core to itself keeps it for this long after serving a peer, which is likely to
/// ask again: offering the core takes longer than an answer.
const ATTENTIVE: Duration = Duration::from_micros(20);

/// How long a rank that has a core to itself stays awake with nothing moving. Waking takes some
/// tens of microseconds, which is then small beside the wait.
const AWAKE: Duration = Duration::from_millis(2);

/// How many times a rank that shares its core offers it before sleeping.
const CROWDED_YIELDS: u32 = 16;

/// A rank that has had its core back and found some of what it waits for has let all that share the
/// core run. The rest comes from other cores, often sooner than another round of turns.
const CROWDED_PATIENCE: Duration = Duration::from_micros(3);

/// How soon a sleeper looks again once a rank has died.
const MOURNING_NAP: Duration = Duration::from_millis(50);

/// What a blocking call must do for its wait to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Take what arrives.
    Listen,
    /// Also have the card ask for the answers that it is owed.
    Chase,
    /// Also have the card pass on what arrives for its collective block.
    Relay,
}

impl Inner {
    fn spins(&self, timeout: Option<Duration>) -> u32 {
        if self.crowded || timeout == Some(Duration::ZERO) { 1 } else { SPINS }
    }

    #[inline(always)]
    pub fn quick_arrival(&self, timeout: Option<Duration>) -> Option<Event> {
        let polls = if timeout == Some(Duration::ZERO) { 1 } else { self.quick_polls };
        self.state.lock_if_favoured()?.take_arrival(polls)
    }

    #[inline(always)]
    #[track_caller]
    pub fn next_event(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        let found = if let Some(tracer) = &self.tracer {
            self.next_event_traced(tracer, timeout)
        } else if let Some(event) = self.quick_arrival(timeout) {
            return Ok(Some(event));
        } else if timeout == Some(Duration::ZERO)
            && !self.crowded
            && self.state.lock_if_favoured().is_some_and(|state| state.is_idle())
        {
            return Ok(None);
        } else {
            self.next_event_of_any_kind(timeout)
        };
        // Taken apart, so that the event above need not go through memory to join this one.
        let Some(Event { kind, status, peer, tag, buffer, offset, len }) = found? else {
            return Ok(None);
        };
        Ok(Some(Event { kind, status, peer, tag, buffer, offset, len }))
    }

    #[inline(never)]
    pub fn next_event_of_any_kind(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        let spins = self.spins(timeout);
        for _ in 0..spins.div_ceil(TIGHT_POLLS / 2) {
            let mut state = self.state.lock();
            state.attend();
            if let Some(event) = state.take_event() {
                return Ok(Some(event));
            }
            if spins > 1 {
                state.await_work(TIGHT_POLLS);
            }
        }
        if timeout != Some(Duration::ZERO)
            && let Some(event) = self.wait_slowly("an event", timeout, &mut State::take_event)?
        {
            return Ok(Some(event));
        }
        if self.event_fd.get().is_some() {
            return self.state.lock().clear_readiness();
        }
        if self.crowded {
            std::thread::yield_now();
        }
        Ok(None)
    }

    /// Waits until `ready` gives a value, keeping the events that arrive meanwhile.
    #[inline(always)]
    pub fn block_for<T>(
        &self,
        effort: Effort,
        timeout: Option<Duration>,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        for spin in 0..self.spins(timeout) {
            let mut state = self.state.lock();
            if let Some(value) = ready(&mut state) {
                return Ok(Some(value));
            }
            state.attend();
            if effort == Effort::Chase && spin % 64 == 0 {
                state.sweep();
            } else if state.poll() && effort == Effort::Relay {
                if let Some(value) = ready(&mut state) {
                    return Ok(Some(value));
                }
                state.sweep();
            }
        }
        let awaited = match effort {
            Effort::Chase => "its transfers to finish",
            _ => "the other ranks, in a collective, a halo exchange or finalize",
        };
        self.wait_slowly(awaited, timeout, &mut |state| {
            state.warn_creditors();
            ready(state)
        })
    }

    #[inline(always)]
    pub fn block<T>(
        &self,
        effort: Effort,
        ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        self.block_for(effort, None, ready).map(|value| value.expect("there was no timeout"))
    }

    #[inline(never)]
    fn wait_slowly<T>(
        &self,
        awaited: &'static str,
        timeout: Option<Duration>,
        ready: &mut dyn FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut quiet_since = Instant::now();
        let deadline = timeout.and_then(|timeout| quiet_since.checked_add(timeout));
        let mut waiting = Waiting::new(self, awaited, quiet_since);
        let (mut quiet_turns, mut drowsy, mut patient) = (0, false, false);
        loop {
            let ticket = self.waiter.ticket();
            let mut state = self.state.lock();
            self.attended.store(true, Relaxed);
            if drowsy {
                state.context.arm(Vector::Waiter)?;
            }
            let sweep = state.sweep();
            if let Some(value) = ready(&mut state) {
                return Ok(Some(value));
            }
            let nap = match sweep.unfinished || state.has_unposted {
                true => Some(self.tick),
                false => state.first_death.map(|_| MOURNING_NAP),
            };
            let now = Instant::now();
            let description_due = waiting.update(&mut state, now, sweep.progressed);
            drop(state);
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if left == Some(Duration::ZERO) {
                return Ok(None);
            }
            if sweep.progressed {
                patient |= quiet_turns > 0 && self.crowded;
                (quiet_since, quiet_turns, drowsy) = (now, 0, false);
            } else if drowsy {
                self.waiter.wait(ticket, [left, nap, description_due].into_iter().flatten().min());
                // Look before arming again: the interrupt has probably brought the answer.
                drowsy = false;
            } else if !self.crowded && now - quiet_since < ATTENTIVE {
                if self.state.lock().await_work(TIGHT_POLLS) {
                    quiet_since = now;
                }
            } else if !patient || now - quiet_since > CROWDED_PATIENCE {
                patient = false;
                quiet_turns += 1;
                drowsy = if self.crowded {
                    quiet_turns > CROWDED_YIELDS
                } else {
                    now - quiet_since > AWAKE
                };
                std::thread::yield_now();
            }
        }
    }
}
