//! Who runs a rank's station: its own threads while they poll, and otherwise the router's thread.
//!
//! While the rank polls, neighbours do not ring its bell and the router's thread only looks in. When
//! the rank stops, or is about to sleep, the thread listens. With nothing to wait for, it parks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use toroid_card::Port;
use toroid_card::registers::LinkState;

use super::ring_cable::Inlets;
use super::{Station, TICK};
use crate::lock;
use crate::process::Panel;

/// How often the router's thread looks in, unless it is parked.
const NAP: Duration = Duration::from_millis(1);

/// The most that [`NAP`] is stretched by when ranks share cores.
const MAX_CROWDING: u32 = 16;

/// So many polls between two looks mean that the rank is doing the work. It reads the clock once
/// in as many.
const ATTENTIVE_POLLS: u32 = 32;

struct State {
    station: Station,
    start: Instant,
    ticked: Duration,
    /// Something has happened since the last tick.
    stirred: bool,
}

pub(super) struct Kept {
    state: Mutex<State>,
    /// The station's bell, rings and link registers.
    pub panel: Arc<Panel>,
    polls: AtomicU32,
    /// Ranks to a core, from 1. Each look and each tick takes a core from one of them.
    crowding: AtomicU32,
    parked: AtomicBool,
    stopping: AtomicBool,
}

impl Kept {
    pub fn new(station: Station, panel: Arc<Panel>) -> Kept {
        let state =
            State { station, start: Instant::now(), ticked: Duration::ZERO, stirred: false };
        let (polls, parked, stopping) = Default::default();
        Kept { state: Mutex::new(state), panel, polls, crowding: 1.into(), parked, stopping }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Time starts now.
    pub fn start(&self) {
        let mut state = self.lock();
        state.start = Instant::now();
        self.tick(&mut state, Duration::ZERO);
    }

    pub fn set_crowding(&self, ranks_per_core: u32) {
        self.crowding.store(ranks_per_core.clamp(1, MAX_CROWDING), Relaxed);
    }

    fn nap(&self) -> Duration {
        NAP * self.crowding.load(Relaxed)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.panel.bell().ring();
    }

    #[inline]
    pub fn with<R>(&self, act: impl FnOnce(&mut Station) -> R) -> R {
        let mut state = self.lock();
        self.stir(&mut state);
        act(&mut state.station)
    }

    /// The rank may stop polling at any time, so the thread must be there for the next tick.
    #[inline]
    fn stir(&self, state: &mut State) {
        state.stirred = true;
        if self.parked.load(Relaxed) {
            self.parked.store(false, Relaxed);
            self.panel.bell().ring();
        }
    }

    #[inline]
    pub fn poll(&self) -> bool {
        // Another thread that holds the station is doing this work, or will poll when it is done.
        let Ok(mut state) = self.state.try_lock() else { return false };
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        let moved = state.station.pump();
        if moved {
            self.stir(&mut state);
        }
        if polls.is_multiple_of(ATTENTIVE_POLLS) {
            self.tick_if_due(&mut state);
        }
        moved
    }

    /// A rank that is `leaving` hands over to the thread, so that no packet waits for its next look.
    pub fn sweep(&self, leaving: bool) -> bool {
        let mut state = self.lock();
        if leaving {
            self.polls.store(0, Relaxed);
            self.panel.bell().listen();
        }
        let moved = state.station.pump();
        self.tick_if_due(&mut state);
        if moved || leaving && state.station.needs_ticks() {
            self.stir(&mut state);
        }
        moved
    }

    /// Brings the link registers up to date.
    pub fn publish(&self) {
        self.write_registers(&self.lock().station);
    }

    fn tick_if_due(&self, state: &mut State) {
        let now = state.start.elapsed();
        let period = if self.crowding.load(Relaxed) > 1 { self.nap() } else { TICK };
        if now >= state.ticked + period || state.station.next_fault().is_some_and(|at| at <= now) {
            self.tick(state, now);
        }
    }

    fn tick(&self, state: &mut State, now: Duration) {
        state.station.tick(now);
        (state.ticked, state.stirred) = (now, false);
        self.write_registers(&state.station);
    }

    fn write_registers(&self, station: &Station) {
        let (header, mut down) = (self.panel.header(), 0);
        for port in Port::ALL {
            station.publish(port, &header.links[port.index()]);
            down |= u64::from(station.link_state(port) == LinkState::Down) << port.index();
        }
        header.links_down.set(down);
    }

    /// The router's thread.
    pub fn serve(&self) {
        let bell = self.panel.bell();
        loop {
            let ticket = bell.ticket();
            if self.stopping.load(Relaxed) {
                return;
            }
            self.parked.store(false, Relaxed);
            let attended = self.polls.swap(0, Relaxed) >= ATTENTIVE_POLLS;
            bell.wait(ticket, if attended { Some(self.nap()) } else { self.work() });
        }
    }

    /// Moves all that can move, and returns how long to sleep.
    fn work(&self) -> Option<Duration> {
        let mut busy = false;
        let state = loop {
            let mut state = self.lock();
            let mut moved = state.station.pump();
            if !moved {
                self.panel.bell().listen();
                moved = state.station.pump();
            }
            state.stirred |= moved;
            busy |= state.stirred;
            self.tick_if_due(&mut state);
            if !moved || self.polls.load(Relaxed) >= ATTENTIVE_POLLS {
                break state;
            }
        };
        let next_fault = state.station.next_fault();
        let until_fault = next_fault.map(|at| at.saturating_sub(state.start.elapsed()).max(TICK));
        if busy || state.station.needs_ticks() {
            return Some(until_fault.map_or(self.nap(), |left| left.min(self.nap())));
        }
        self.parked.store(true, Relaxed);
        until_fault
    }
}
