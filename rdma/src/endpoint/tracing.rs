//! What each call puts in the trace. With tracing off, a call pays one branch for all of this.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use toroid_card::Opcode;

use super::Endpoint;
use super::lifecycle::Inner;
use super::state::State;
use crate::firehose::is_paged;
use crate::memory::Local;
use crate::thread::lock;
use crate::trace::{Action, Caller, Pins, Tracer, Transfer, TransferKind};
use crate::{BufferId, Event, EventKind, Options, PinReport, Rank, Result};

/// A transfer as a trace has it, and the buffer that it is for.
#[derive(Clone, Copy)]
pub(super) struct Traced {
    transfer: Transfer,
    is_paged: bool,
}

impl Traced {
    #[inline(always)]
    pub fn new(opcode: Opcode, target: BufferId, len: usize, options: Options) -> Traced {
        let kind = match opcode {
            Opcode::Get | Opcode::GetPieces => TransferKind::Get,
            Opcode::Send => TransferKind::Send,
            Opcode::Atomic => TransferKind::Atomic,
            _ => TransferKind::Put,
        };
        let Options { local_event, remote_event, .. } = options;
        let (peer, bytes, missed, internal) = (target.owner(), len as u64, false, false);
        let transfer = Transfer { kind, peer, bytes, local_event, remote_event, missed, internal };
        Traced { transfer, is_paged: is_paged(target.key) }
    }

    #[inline(always)]
    pub fn send(rank: Rank, len: usize, options: Options) -> Traced {
        Traced::new(Opcode::Send, BufferId { owner: rank.0, ..BufferId::NONE }, len, options)
    }

    pub fn action(self) -> Action {
        Action::Transfer(self.transfer)
    }
}

/// Keeps recording out of the code of a call that is usually not traced.
#[inline(never)]
#[track_caller]
pub(super) fn apart<T>(record: impl FnOnce(Caller) -> T) -> T {
    record(Location::caller())
}

impl Inner {
    /// Runs `post`, which starts the transfer that `what` describes.
    #[inline(always)]
    #[track_caller]
    pub fn traced_transfer(
        &self,
        what: impl FnOnce() -> Traced,
        post: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(tracer) = &self.tracer else { return post() };
        apart(|caller| self.record_transfer(tracer, caller, what(), post))
    }

    #[inline(always)]
    fn record_transfer(
        &self,
        tracer: &Tracer,
        caller: Caller,
        Traced { transfer, is_paged }: Traced,
        post: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let hits = || is_paged.then(|| self.state.lock().pins().hits);
        tracer.post(
            caller,
            #[inline(always)]
            || {
                let (before, outcome) = (hits(), post());
                let missed = is_paged && hits() == before;
                let action = Action::Transfer(Transfer { missed, ..transfer });
                let action = if outcome.is_ok() { action } else { Action::Idle };
                (outcome, [action])
            },
        )
    }

    /// Runs `call`, which may wait. If it fails it is recorded as time spent in vain.
    #[inline(always)]
    #[track_caller]
    pub fn traced(
        &self,
        what: impl FnOnce(&Tracer) -> Action,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(tracer) = &self.tracer else { return call() };
        apart(|caller| {
            let action = what(tracer);
            tracer.wait(caller, || {
                let outcome = call();
                let action = if outcome.is_ok() { action } else { Action::Idle };
                (outcome, action)
            })
        })
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(never)]
    #[track_caller]
    pub unsafe fn transfer_traced(
        &self,
        tracer: &Tracer,
        opcode: Opcode,
        local: Local<'_>,
        (buffer, offset): (BufferId, u64),
        options: Options,
    ) -> Result<()> {
        let what = Traced::new(opcode, buffer, local.len, options);
        // SAFETY: passed on from the caller.
        self.record_transfer(
            tracer,
            Location::caller(),
            what,
            #[inline(always)]
            || unsafe {
                let state = &mut *self.state.lock();
                match state.transfer_quickly(opcode, local, (buffer, offset), options) {
                    true => Ok(()),
                    false => state.transfer(opcode, local, buffer, offset, options),
                }
            },
        )
    }

    #[inline(never)]
    #[track_caller]
    pub fn next_event_traced(
        &self,
        tracer: &Tracer,
        timeout: Option<Duration>,
    ) -> Result<Option<Event>> {
        tracer.wait(
            Location::caller(),
            #[inline(always)]
            || {
                let outcome = match self.quick_arrival(timeout) {
                    Some(event) => Ok(Some(event)),
                    None => self.next_event_of_any_kind(timeout),
                };
                let action = match &outcome {
                    Ok(Some(event))
                        if event.status.is_ok() || event.kind == EventKind::PeerDead =>
                    {
                        Action::Event(event.kind, event.peer)
                    }
                    _ => Action::Idle,
                };
                (outcome, action)
            },
        )
    }

    /// Runs `settle`, which waits for a get that the library has just posted for itself.
    #[track_caller]
    pub fn trace_own_get(
        &self,
        peer: Rank,
        bytes: u64,
        settle: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (kind, [local_event, remote_event, missed]) = (TransferKind::Get, [false; 3]);
        let get = Transfer { kind, peer, bytes, local_event, remote_event, missed, internal: true };
        self.note_in_trace(Action::Transfer(get));
        self.traced(|_| Action::Flush(Some(peer)), settle)
    }

    #[inline(always)]
    #[track_caller]
    fn note_in_trace(&self, action: Action) {
        if let Some(tracer) = &self.tracer {
            tracer.note(action);
        }
    }

    #[track_caller]
    pub fn close_trace(&self) -> Result<()> {
        let Some(tracer) = &self.tracer else { return Ok(()) };
        let mut state = self.state.lock();
        let (pins, own) = (state.pins(), state.maps.account().cloned());
        drop(state);
        let shared = lock(&self.job.account).clone();
        tracer.close(pins, own.zip(shared).is_some_and(|(own, shared)| Arc::ptr_eq(&own, &shared)))
    }
}

impl State {
    /// With those that have been posted to its account, which other endpoints may share.
    fn pins(&mut self) -> Pins {
        let posted = self.maps.account().map(|account| account.report()).unwrap_or_default();
        let PinReport { hits, misses, moves, evictions, .. } = *self.maps.counts();
        Pins {
            hits: hits + posted.hits,
            misses: misses + posted.misses,
            moves: moves + posted.moves,
            evictions: evictions + posted.evictions,
        }
    }
}

/// For a protocol that raises no events, and whose receiver polls memory. These tell a trace who
/// waits for whom, and do nothing unless there is one.
impl Endpoint {
    /// The last put to `rank` ends a message.
    #[inline(always)]
    #[track_caller]
    pub fn trace_sent(&self, rank: Rank) {
        self.note_message(Action::Sent, rank);
    }

    /// The next such message from `rank` has been found.
    #[inline(always)]
    #[track_caller]
    pub fn trace_heard(&self, rank: Rank) {
        self.note_message(Action::Heard, rank);
    }

    /// None has been found, so the time since the last such call was spent waiting.
    #[inline(always)]
    #[track_caller]
    pub fn trace_idle(&self) {
        self.inner.note_in_trace(Action::Idle);
    }

    #[inline(always)]
    #[track_caller]
    fn note_message(&self, action: fn(Rank) -> Action, rank: Rank) {
        if let Some(tracer) = &self.inner.tracer
            && rank.0 < self.size()
        {
            tracer.note(action(rank));
        }
    }
}
