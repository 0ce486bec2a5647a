//! From the card's events to the program's, and the credits that bound how many can pile up.

use std::sync::atomic::Ordering::Relaxed;

use toroid_card::descriptor::DescriptorControl;
use toroid_card::{self as card, ContextBus, Descriptor, Opcode, Status};

use super::state::{MAX_OUTSTANDING, State};
use crate::foreign::staging;
use crate::{BufferId, ErrorKind, Event, EventKind, Rank, firehose};

/// A peer is granted credits again after this many of its events.
const CREDIT_BATCH: u32 = 1024;

/// An empty store keeps room for this many events.
const STORE_KEEPS: usize = 1 << 14;

/// What the library says to a peer's library, in the three words of a `Message`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Message {
    /// The peer may raise so many more events.
    Credits(u64),
    /// No credits will come until the program reads events, and it is blocked.
    Overwhelmed,
    /// One step of a collective.
    Step { id: u64, words: [u64; 2] },
    /// About pinned memory.
    Firehose(firehose::Message),
    /// About foreign memory that goes through host memory.
    Staging(staging::Message),
}

impl Message {
    /// Step ids start here, and end below Firehose's first words.
    const STEPS: u64 = 2;

    /// The descriptor that takes it to a rank.
    pub fn to(self, rank: Rank) -> Descriptor {
        let control =
            DescriptorControl::new().with_opcode(Opcode::Message).with_peer(rank.0).with_mark(true);
        let [key, offset, tag] = self.encode();
        Descriptor { control, key: key.into(), offset, tag, data: [0; 4] }
    }

    fn encode(self) -> [u64; 3] {
        match self {
            Message::Credits(count) => [0, count, 0],
            Message::Overwhelmed => [1, 0, 0],
            Message::Step { id, words: [a, b] } => [Message::STEPS + id, a, b],
            Message::Firehose(message) => message.encode(),
            Message::Staging(message) => message.encode(),
        }
    }

    fn decode([kind, a, b]: [u64; 3]) -> Message {
        match kind {
            0 => Message::Credits(a),
            1 => Message::Overwhelmed,
            _ if let Some(message) = firehose::Message::decode([kind, a, b]) => {
                Message::Firehose(message)
            }
            _ if let Some(message) = staging::Message::decode([kind, a, b]) => {
                Message::Staging(message)
            }
            _ => Message::Step { id: kind - Message::STEPS, words: [a, b] },
        }
    }
}

impl State {
    /// Polls up to `polls` times for the commonest event, a put's arrival, and gives up at the
    /// first sign of other work.
    #[inline(always)]
    pub fn take_arrival(&mut self, mut polls: u32) -> Option<Event> {
        if !self.has_only_the_card_to_poll() {
            return None;
        }
        let control = loop {
            if let Some(control) = self.context.next_event_control() {
                break control;
            }
            polls = polls.checked_sub(1)?;
            self.context.bus().poll();
        };
        if control.kind() != card::EventKind::Written {
            return None;
        }
        let entry = self.context.take_found_event();
        Some(self.arrival(EventKind::Written, &entry))
    }

    /// Polls up to `polls` times, and stops at the first sign of work. Returns whether it saw one.
    #[inline(always)]
    pub fn await_work(&mut self, polls: u32) -> bool {
        (0..if self.has_unposted { 0 } else { polls })
            .any(|_| self.context.next_event_control().is_some() || self.context.bus().poll())
    }

    /// Whether a poll that has found no arrival leaves nothing else to do.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.has_only_the_card_to_poll()
            && self.readiness.is_none()
            && self.context.next_event_control().is_none()
    }

    #[inline(always)]
    fn has_only_the_card_to_poll(&self) -> bool {
        self.store.is_empty() && !self.has_unposted && self.attended.load(Relaxed)
    }

    /// The oldest event, after one poll if there is none.
    pub fn take_event(&mut self) -> Option<Event> {
        if self.store.is_empty() {
            if self.context.next_event_control().is_none() {
                self.context.bus().poll();
                self.post_held();
            }
            while let Some(entry) = self.context.next_event() {
                if let Some(event) = self.interpret(&entry) {
                    return Some(event);
                }
            }
        }
        self.unstore()
    }

    fn unstore(&mut self) -> Option<Event> {
        let event = self.store.pop_front()?;
        self.stored_completions -= usize::from(event.kind.is_completion());
        if !self.owed.is_empty() {
            self.grant_owed_credits();
        }
        if self.store.is_empty() {
            self.store.shrink_to(STORE_KEEPS);
        }
        Some(event)
    }

    /// Empties the event ring into the store. Returns whether it had anything.
    #[inline(always)]
    pub fn store_events(&mut self) -> bool {
        let mut any = false;
        while let Some(entry) = self.context.next_event() {
            any = true;
            if let Some(event) = self.interpret(&entry) {
                self.keep(event);
            }
        }
        any
    }

    pub fn keep(&mut self, event: Event) {
        if !self.closing {
            self.stored_completions += usize::from(event.kind.is_completion());
            self.store.push_back(event);
        }
    }

    /// Acts on one of the card's events, and returns the program's, if it has one.
    fn interpret(&mut self, entry: &card::Event) -> Option<Event> {
        let rank = Rank(entry.control.peer());
        match entry.control.kind() {
            card::EventKind::Written => return Some(self.arrival(EventKind::Written, entry)),
            card::EventKind::Read => return Some(self.arrival(EventKind::Read, entry)),
            card::EventKind::Received => return self.received(entry),
            card::EventKind::Completed => return self.completed(entry),
            card::EventKind::Ready => {
                self.peers.of(rank).sends.peer_is_ready(entry.key, entry.length);
                self.has_unposted = true;
            }
            card::EventKind::Message => {
                self.hear(rank, Message::decode([entry.key.into(), entry.offset, entry.tag]));
            }
            card::EventKind::Partition => self.partition(entry.control.status() != Status::Ok),
            card::EventKind::Combined => self.mailbox.deliver_combined(entry),
            card::EventKind::Invalid => {}
        }
        None
    }

    /// The card fails only the peers that it is waiting for, so it is given a get of nothing for each
    /// that the endpoint is waiting for.
    #[cold]
    fn partition(&mut self, cut: bool) {
        self.mailbox.cut = cut;
        for rank in self.peers.used.clone() {
            let has_hoses = self.pager.as_ref().is_some_and(|pager| pager.has_hoses_of(rank));
            if cut && (has_hoses || self.peers.of(rank).is_awaited()) {
                let control = DescriptorControl::new().with_opcode(Opcode::Get).with_peer(rank.0);
                self.post_control(Descriptor {
                    control: control.with_mark(true),
                    ..Descriptor::default()
                });
            }
        }
    }

    /// A peer's transfer has touched a buffer here, and used up a credit.
    #[inline(always)]
    fn arrival(&mut self, kind: EventKind, entry: &card::Event) -> Event {
        let rank = Rank(entry.control.peer());
        let peer = self.peers.of(rank);
        peer.arrivals += 1;
        if peer.arrivals == CREDIT_BATCH {
            self.owe_credits(rank);
        }
        self.target_event(kind, entry)
    }

    #[inline(always)]
    fn target_event(&self, kind: EventKind, entry: &card::Event) -> Event {
        let card::Event { control, key, offset, tag, length: len, .. } = *entry;
        let buffer = BufferId { key, owner: self.rank.0, job_key: self.job_key };
        Event { kind, status: Ok(()), peer: Rank(control.peer()), tag, buffer, offset, len }
    }

    fn received(&mut self, entry: &card::Event) -> Option<Event> {
        self.forget(entry.key);
        let (status, notify) = (entry.control.status(), entry.control.notify());
        let event = match (status, notify) {
            (Status::Ok, false) => return None,
            _ if uses_credit(status, notify) => self.arrival(EventKind::Received, entry),
            _ => self.target_event(EventKind::Received, entry),
        };
        Some(Event { status: ErrorKind::check(status), ..event })
    }

    fn completed(&mut self, entry: &card::Event) -> Option<Event> {
        let control = entry.control;
        let (opcode, status, rank) = (control.opcode(), control.status(), Rank(control.peer()));
        if opcode == Opcode::Combine {
            self.mailbox.deliver_combined(&card::Event {
                control: control.with_peer(self.rank.0),
                ..*entry
            });
            return None;
        }
        if opcode.is_command() {
            self.failed_commands.push((entry.retired, status));
            return None;
        }
        if status == Status::Unreachable {
            (self.peers.of(rank).unreachable, self.has_unposted) = (true, true);
            self.forget_hoses_of(rank);
        }
        if control.segment() {
            return self.segment_completed(entry);
        }
        if control.mark() {
            match opcode {
                Opcode::Get | Opcode::Atomic => self.mailbox.note_failed_get(entry),
                _ => self.mailbox.note_failure(rank, status),
            }
            return None;
        }
        let peer = self.peers.of(rank);
        peer.credits += u32::from(control.notify() && !uses_credit(status, true));
        // The count in the peer table may trail the event, and the program may reuse the memory now.
        peer.release_holds(entry.retired, self.context.bus());
        if opcode == Opcode::Send {
            self.complete_silent_sends(rank, entry.retired.wrapping_sub(1));
            self.has_unposted = true;
            let peer = self.peers.of(rank);
            if status == Status::NoBuffer {
                peer.sends.bounce();
                return None;
            }
            let wanted = peer.sends.complete()?.descriptor.control.signal();
            self.held -= 1;
            if status == Status::Ok && !wanted {
                return None;
            }
        }
        let words = [entry.key.into(), entry.offset, entry.tag, entry.length];
        Some(self.completion(opcode, rank, ErrorKind::check(status), words))
    }

    /// Forgets the sends to a rank that have retired with no event, and so have succeeded.
    #[inline]
    pub fn settle_sends(&mut self, rank: Rank) {
        let peer = self.peers.of(rank);
        let retired = self.context.retired(&peer.queue);
        if peer.sends.has_retired(retired) {
            self.store_events();
            self.complete_silent_sends(rank, retired);
        }
    }

    /// The events of the descriptors up to `retired` must have been taken.
    fn complete_silent_sends(&mut self, rank: Rank, retired: u64) {
        let sends = &mut self.peers.of(rank).sends;
        while sends.has_retired(retired) {
            sends.complete();
            self.held -= 1;
            self.has_unposted |= sends.next().is_some();
        }
    }

    /// The transfer's `End` follows, and fails too if the buffer or the peer is gone.
    #[inline(never)]
    fn segment_completed(&mut self, entry: &card::Event) -> Option<Event> {
        let (control, rank) = (entry.control, Rank(entry.control.peer()));
        self.peers.of(rank).release_holds(entry.retired, self.context.bus());
        self.drain_hoses(rank);
        match ErrorKind::check(control.status()).err()? {
            ErrorKind::Stale | ErrorKind::PeerDead | ErrorKind::Unreachable => None,
            _ if control.mark() => {
                self.mailbox.note_failure(rank, control.status());
                None
            }
            kind => {
                let words = [entry.key.into(), entry.offset, entry.tag, entry.length];
                Some(self.completion(control.opcode(), rank, Err(kind), words))
            }
        }
    }

    /// The event that ends a transfer. A failure is also kept for the next flush.
    pub fn completion(
        &mut self,
        opcode: Opcode,
        peer: Rank,
        status: Result<(), ErrorKind>,
        [key, offset, tag, len]: [u64; 4],
    ) -> Event {
        let named = BufferId { key: key.into(), owner: peer.0, job_key: self.job_key };
        let (kind, buffer) = match opcode {
            Opcode::Send => (EventKind::SendDone, BufferId::default()),
            Opcode::Atomic => (EventKind::AtomicDone, named),
            Opcode::Get | Opcode::GetPieces => (EventKind::GetDone, named),
            _ => (EventKind::PutDone, named),
        };
        let event = Event { kind, status, peer, tag, buffer, offset, len };
        if status.is_err() {
            self.next_ticket += 1;
            self.may_have_failed = true;
            self.peers.of(peer).failure.get_or_insert((self.next_ticket, event));
        }
        event
    }

    pub fn tell(&mut self, rank: Rank, message: Message) {
        self.post_control(message.to(rank));
    }

    fn hear(&mut self, rank: Rank, message: Message) {
        match message {
            Message::Step { id, words } => self.hear_step(rank, id, words),
            Message::Firehose(message) => self.hear_firehose(rank, message),
            Message::Staging(message) => self.hear_staging(rank, message),
            Message::Overwhelmed => self.peers.of(rank).overwhelmed = true,
            Message::Credits(count) => {
                let peer = self.peers.of(rank);
                peer.credits += count as u32;
                peer.overwhelmed = false;
            }
        }
    }

    #[cold]
    fn owe_credits(&mut self, rank: Rank) {
        self.owed.push(rank);
        self.grant_owed_credits();
    }

    pub fn grant_owed_credits(&mut self) {
        while self.store.len().saturating_sub(self.stored_completions) < MAX_OUTSTANDING
            && let Some(rank) = self.owed.pop()
        {
            let peer = self.peers.of(rank);
            peer.warned = false;
            let count = std::mem::take(&mut peer.arrivals);
            self.tell(rank, Message::Credits(count.into()));
        }
    }

    /// For a call that blocks and reads no events: peers that wait for credit must not wait on.
    pub fn warn_creditors(&mut self) {
        for index in 0..self.owed.len() {
            let rank = self.owed[index];
            if !std::mem::replace(&mut self.peers.of(rank).warned, true) {
                self.tell(rank, Message::Overwhelmed);
            }
        }
    }
}

/// Both ends agree by this rule on whether a transfer took a credit.
fn uses_credit(status: Status, notify: bool) -> bool {
    notify && matches!(status, Status::Ok | Status::Truncated)
}
