//! Messages for any number of threads, with progress while the program is elsewhere.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use toroid_rdma::{Endpoint, Error, ErrorKind, Result};

use super::matching::{Address, Matcher, MessageId, Role};
use super::pieces::Pieces;
use super::pool::Block;

/// How often the minder looks: the shorter while it finds work, and ever longer while it does not.
const SHORTEST_TICK: Duration = Duration::from_micros(250);
const LONGEST_TICK: Duration = Duration::from_millis(8);

pub struct Messenger {
    shared: Arc<Shared>,
    /// Serves peers that wait for this rank while it computes, or sits in a collective.
    minder: JoinHandle<()>,
}

struct Shared {
    endpoint: Endpoint,
    state: Mutex<State>,
    /// The listener has handled an event, or has stopped listening.
    heard: Condvar,
}

struct State {
    matcher: Matcher,
    /// A thread is waiting for an event outside the lock. Only it may take events, to keep order.
    listening: bool,
    followers: u32,
    /// The program has made progress itself since the minder last looked.
    attended: bool,
    minder_parked: bool,
    closing: bool,
}

impl Messenger {
    /// Every rank calls it.
    pub fn new(endpoint: Endpoint) -> Result<Messenger> {
        let state = Mutex::new(State {
            matcher: Matcher::new(&endpoint)?,
            listening: false,
            followers: 0,
            attended: false,
            minder_parked: false,
            closing: false,
        });
        let shared = Arc::new(Shared { endpoint, state, heard: Condvar::new() });
        let for_minder = shared.clone();
        let minder = toroid_rdma::spawn_thread("toroid-qmp", move || for_minder.mind())?;
        Ok(Messenger { shared, minder })
    }

    /// Every rank calls it.
    pub fn finalize(self) -> Result<()> {
        // Until then, a peer may be waiting for a short message that has yet to leave.
        let met = self.endpoint().barrier();
        self.shared.lock().closing = true;
        self.minder.thread().unpark();
        self.minder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let shared = Arc::into_inner(self.shared).expect("the minder has ended");
        met.and(shared.endpoint.finalize())
    }

    /// For collectives. Its events are the messenger's.
    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    #[inline(always)]
    pub fn allocate(&self, len: usize) -> Result<Box<Block>> {
        self.shared.lock().matcher.pool.take(self.endpoint(), len)
    }

    #[inline(always)]
    pub fn free(&self, block: Box<Block>) {
        self.shared.lock().matcher.pool.give(self.endpoint(), block);
    }

    #[inline(always)]
    pub fn declare(
        &self,
        role: Role,
        address: Address,
        base: *mut u8,
        pieces: Pieces,
    ) -> Result<MessageId> {
        self.shared.lock().matcher.declare(self.endpoint(), role, address, base, pieces)
    }

    /// Waits for the messages to end, however they do, and forgets them.
    pub fn forget(&self, ids: &[MessageId]) -> Result<()> {
        let mut state = self.settle(ids)?;
        ids.iter().for_each(|&id| state.matcher.forget(id));
        Ok(())
    }

    pub fn set_bases(&self, ids: &[MessageId], bases: &[*mut u8]) -> Result<()> {
        let mut state = self.lock_idle(ids)?;
        ids.iter().zip(bases).for_each(|(&id, &base)| state.matcher.set_base(id, base));
        Ok(())
    }

    /// A message that fails says so when it is waited for.
    ///
    /// # Safety
    /// The messages' memory is left to them until they are complete.
    pub unsafe fn start(&self, ids: &[MessageId]) -> Result<()> {
        let mut state = self.lock_idle(ids)?;
        // SAFETY: they are idle, and the rest is passed on from the caller.
        unsafe { state.matcher.start(self.endpoint(), ids) };
        if state.matcher.has_waiting_sends() {
            state.poll(self.endpoint())?;
        }
        self.leave(&mut state);
        Ok(())
    }

    /// Whether all the messages are complete. It then fails if one has.
    pub fn test(&self, ids: &[MessageId]) -> Result<bool> {
        let mut state = self.shared.lock();
        if !state.are_idle(ids) {
            state.poll(self.endpoint())?;
            self.leave(&mut state);
        }
        if state.are_idle(ids) { state.outcome(ids).map(|()| true) } else { Ok(false) }
    }

    pub fn wait(&self, ids: &[MessageId]) -> Result<()> {
        self.settle(ids)?.outcome(ids)
    }

    fn lock_idle(&self, ids: &[MessageId]) -> Result<MutexGuard<'_, State>> {
        let state = self.shared.lock();
        let busy = || Error::new(ErrorKind::Busy, "the message is under way: wait for it first");
        if state.are_idle(ids) { Ok(state) } else { Err(busy()) }
    }

    fn settle(&self, mut ids: &[MessageId]) -> Result<MutexGuard<'_, State>> {
        let Shared { endpoint, heard, .. } = &*self.shared;
        let mut state = self.shared.lock();
        loop {
            state.matcher.flush(endpoint);
            ids = &ids[ids.iter().take_while(|&&id| state.are_idle(&[id])).count()..];
            if ids.is_empty() {
                self.leave(&mut state);
                return Ok(state);
            }
            if state.listening {
                state.followers += 1;
                state = heard.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.followers -= 1;
                continue;
            }
            state.listening = true;
            drop(state);
            let event = endpoint.wait_event();
            state = self.shared.lock();
            state.listening = false;
            if state.followers > 0 {
                heard.notify_all();
            }
            state.matcher.handle(endpoint, event?);
        }
    }

    fn leave(&self, state: &mut State) {
        state.attended = true;
        if state.minder_parked && state.matcher.owes_progress() {
            state.minder_parked = false;
            self.minder.thread().unpark();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mind(&self) {
        let mut tick = SHORTEST_TICK;
        loop {
            thread::park_timeout(tick);
            tick = LONGEST_TICK.min(2 * tick);
            let Ok(mut state) = self.state.try_lock() else { continue };
            if state.closing {
                return;
            }
            if std::mem::take(&mut state.attended) {
                continue;
            }
            if !state.matcher.owes_progress() {
                state.minder_parked = true;
                drop(state);
                thread::park();
                tick = SHORTEST_TICK;
            } else if state.poll(&self.endpoint).is_ok_and(|had_events| had_events) {
                // A failed endpoint fails the program's next call too.
                tick = SHORTEST_TICK;
            }
        }
    }
}

impl State {
    fn are_idle(&self, ids: &[MessageId]) -> bool {
        ids.iter().all(|&id| self.matcher.outcome(id).is_some())
    }

    fn outcome(&self, ids: &[MessageId]) -> Result<()> {
        ids.iter().filter_map(|&id| self.matcher.outcome(id)).try_for_each(Clone::clone)
    }

    /// Handles the events that have come, and returns whether there were any.
    fn poll(&mut self, endpoint: &Endpoint) -> Result<bool> {
        let mut had_events = false;
        while !self.listening
            && let Some(event) = endpoint.poll_event()?
        {
            self.matcher.handle(endpoint, event);
            had_events = true;
        }
        self.matcher.flush(endpoint);
        Ok(had_events)
    }
}
