//! Matches sends with receives, and moves their bytes.
//!
//! Starting a receive sends a *clearance*, which says where the message may be put. A long send
//! waits for that, and is one put. A short one goes at once, inside a record, and is copied out by
//! the receiver once it has started too.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use toroid_rdma::{
    BufferId, Endpoint, Error, ErrorKind, Event, EventKind, Permission, Rank, Result,
};

use super::channel::{EAGER_BYTES, Record, Tag};
use super::peers::Peers;
use super::pieces::Pieces;
use super::pool::{Block, Pool};

/// How many short sends a lane may be ahead of its receives. It bounds the receiver's memory.
const WINDOW: u32 = 256;

/// From this length on, registering a receive's memory costs less than copying into it.
const WORTH_REGISTERING: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive,
}

/// Messages with one peer and one label match in the order started.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub peer: Rank,
    pub label: u64,
}

#[derive(Clone, Copy)]
pub struct MessageId(usize);

struct Message {
    role: Role,
    address: Address,
    lane: usize,
    base: *mut u8,
    pieces: Pieces,
    /// `None` while it is under way.
    outcome: Option<Result<()>>,
    loan: Option<Loan>,
}

// SAFETY: whoever starts a message lends its memory to every thread until it is complete.
unsafe impl Send for Message {}

/// What a message holds while it is under way.
enum Loan {
    /// Its bytes pass through here.
    Staging(Box<Block>),
    Registration(BufferId),
}

#[derive(Default)]
struct Lane {
    /// Sends that have not gone, and the place in the lane of the first.
    sends: VecDeque<usize>,
    sent: u32,
    /// Clearances for those places on, and how many there have ever been.
    clearances: VecDeque<Record>,
    cleared: u32,
    /// Receives under way with their places, and the place of the next.
    receives: VecDeque<(u32, usize)>,
    started: u32,
    /// Records that came before their receives started.
    early: VecDeque<(Record, Vec<u8>)>,
}

pub struct Matcher {
    pub pool: Pool,
    peers: Peers,
    messages: Slab<Message>,
    lanes: Vec<Lane>,
    lane_numbers: FxHashMap<Address, usize>,
    /// The lane last looked up. A gather declares, and a put brings, several of one lane in a row.
    latest: Option<(Address, usize)>,
    waiting_sends: usize,
}

impl Matcher {
    /// Every rank calls it.
    pub fn new(endpoint: &Endpoint) -> Result<Matcher> {
        Ok(Matcher {
            pool: Pool::default(),
            peers: Peers::new(endpoint)?,
            messages: Slab::new(),
            lanes: Vec::new(),
            lane_numbers: FxHashMap::default(),
            latest: None,
            waiting_sends: 0,
        })
    }

    #[inline(always)]
    fn lane(&mut self, address: Address) -> usize {
        if let Some((_, lane)) = self.latest.filter(|(latest, _)| *latest == address) {
            return lane;
        }
        let known = self.lane_numbers.get(&address).copied();
        let lane = known.unwrap_or_else(|| self.open_lane(address));
        self.latest = Some((address, lane));
        lane
    }

    #[cold]
    fn open_lane(&mut self, address: Address) -> usize {
        self.lane_numbers.insert(address, self.lanes.len());
        self.lanes.push(Lane::default());
        self.lanes.len() - 1
    }

    #[inline(always)]
    pub fn declare(
        &mut self,
        endpoint: &Endpoint,
        role: Role,
        address: Address,
        base: *mut u8,
        pieces: Pieces,
    ) -> Result<MessageId> {
        self.peers.open(endpoint, address.peer)?;
        let (lane, outcome) = (self.lane(address), Some(Ok(())));
        let message = Message { role, address, lane, base, pieces, outcome, loan: None };
        Ok(MessageId(self.messages.insert(message)))
    }

    /// The message is not under way.
    pub fn forget(&mut self, id: MessageId) {
        self.messages.remove(id.0);
    }

    /// The message is not under way.
    pub fn set_base(&mut self, id: MessageId, base: *mut u8) {
        self.messages[id.0].base = base;
    }

    /// How its last start ended, or `None` if it has not.
    pub fn outcome(&self, id: MessageId) -> Option<&Result<()>> {
        self.messages[id.0].outcome.as_ref()
    }

    pub fn has_waiting_sends(&self) -> bool {
        self.waiting_sends > 0
    }

    /// Whether a peer may be waiting for something that only this rank's progress will bring.
    pub fn owes_progress(&self) -> bool {
        self.has_waiting_sends() || self.peers.have_unsent()
    }

    /// # Safety
    /// The messages are not under way, and their memory is left to them until they are complete.
    pub unsafe fn start(&mut self, endpoint: &Endpoint, ids: &[MessageId]) {
        // Receives go first, so that the peers can work while this rank sends.
        for role in [Role::Receive, Role::Send] {
            let mut is_awaited = false;
            for &MessageId(id) in ids {
                let message = &mut self.messages[id];
                if message.role != role {
                    continue;
                }
                message.outcome = match self.peers.loss(message.address.peer) {
                    None if message.base.is_null() && message.pieces.len() > 0 => {
                        Some(Err(super::invalid("the message's memory is a null pointer")))
                    }
                    loss => loss.cloned().map(Err),
                };
                if message.outcome.is_some() {
                    continue;
                }
                // A short receive's clearance only opens the window, and can wait for company.
                is_awaited |= role == Role::Send || message.pieces.len() > EAGER_BYTES;
                if role == Role::Send {
                    let lane = message.lane;
                    self.lanes[lane].sends.push_back(id);
                    self.waiting_sends += 1;
                    self.dispatch(endpoint, lane);
                } else if let Err(error) = self.start_receive(endpoint, id) {
                    self.finish(endpoint, id, Err(error));
                }
            }
            if is_awaited {
                self.flush(endpoint);
            }
        }
    }

    fn start_receive(&mut self, endpoint: &Endpoint, id: usize) -> Result<()> {
        let (buffer, offset) = self.landing(endpoint, id)?;
        let Message { address, lane, ref pieces, .. } = self.messages[id];
        let (number, len) = (id as u32, pieces.len() as u64);
        let clearance = Record {
            lane: address.label,
            number,
            is_clearance: 1,
            payload: 0,
            len,
            buffer,
            offset,
        };
        self.peers.writer(address.peer).write(clearance, drop);
        let lane = &mut self.lanes[lane];
        let place = lane.started;
        lane.started = place.wrapping_add(1);
        match lane.early.pop_front() {
            Some((record, payload)) => self.deliver(endpoint, id, &record, payload.as_ptr()),
            None => lane.receives.push_back((place, id)),
        }
        Ok(())
    }

    /// Where a receive's sender may put a long message.
    fn landing(&mut self, endpoint: &Endpoint, id: usize) -> Result<(BufferId, u64)> {
        let message = &mut self.messages[id];
        let len = message.pieces.len();
        if len <= EAGER_BYTES {
            return Ok(Default::default());
        }
        if message.pieces.is_contiguous() {
            if let Some(place) = self.pool.find(message.base, len) {
                return Ok(place);
            }
            if len >= WORTH_REGISTERING {
                // SAFETY: the memory is the message's until `finish`, which unregisters it.
                let id =
                    unsafe { endpoint.register_raw(message.base, len, Permission::ReadWrite) }?;
                message.loan = Some(Loan::Registration(id));
                return Ok((id, 0));
            }
        }
        let block = self.pool.take(endpoint, len)?;
        let id = block.id;
        message.loan = Some(Loan::Staging(block));
        Ok((id, 0))
    }

    /// Sends those of a lane's messages that may go.
    fn dispatch(&mut self, endpoint: &Endpoint, lane: usize) {
        while let Some(&id) = self.lanes[lane].sends.front() {
            let (lane, message) = (&mut self.lanes[lane], &self.messages[id]);
            let len = message.pieces.len();
            let clearance = lane.clearances.pop_front();
            if clearance.is_none()
                && (len > EAGER_BYTES || lane.sent.wrapping_sub(lane.cleared) >= WINDOW)
            {
                return;
            }
            let (peer, label, number) = (message.address.peer, message.address.label, lane.sent);
            let mut record = Record { lane: label, number, len: len as u64, ..Record::default() };
            lane.sends.pop_front();
            lane.sent = number.wrapping_add(1);
            self.waiting_sends -= 1;
            match clearance {
                Some(clearance) if clearance.len < record.len => {
                    self.peers.writer(peer).write(record, drop);
                    let error = too_long(endpoint.rank(), peer, record.len, clearance.len);
                    self.finish(endpoint, id, Err(error));
                }
                Some(clearance) if len > EAGER_BYTES => {
                    if let Err(error) = self.put(endpoint, id, &clearance) {
                        self.finish(endpoint, id, Err(error));
                    }
                }
                _ => {
                    record.payload = len as u16;
                    // SAFETY: the record has room for the pieces, which are lent until `finish`.
                    let pack = |to| unsafe { message.pieces.pack(message.base, to) };
                    self.peers.writer(peer).write(record, pack);
                    self.finish(endpoint, id, Ok(()));
                }
            }
        }
    }

    fn put(&mut self, endpoint: &Endpoint, id: usize, clearance: &Record) -> Result<()> {
        let message = &mut self.messages[id];
        let (mut source, len) = (message.base, message.pieces.len());
        if !message.pieces.is_contiguous() {
            let block = self.pool.take(endpoint, len)?;
            source = block.buffer.as_ptr();
            // SAFETY: the block has room for the pieces, which are lent until `finish`.
            unsafe { message.pieces.pack(message.base, source) };
            message.loan = Some(Loan::Staging(block));
        }
        let options = Tag::Message { send: id as u32, receive: clearance.number }.options();
        // SAFETY: the source is the message's until the put's completion finishes it.
        unsafe { endpoint.put_raw(source, len, clearance.buffer, clearance.offset, options) }
    }

    /// Ends a receive with the record that matched it.
    fn deliver(&mut self, endpoint: &Endpoint, id: usize, record: &Record, payload: *const u8) {
        let Message { address, base, ref pieces, .. } = self.messages[id];
        let room = pieces.len() as u64;
        if record.len > room {
            let error = too_long(address.peer, endpoint.rank(), record.len, room);
            return self.finish(endpoint, id, Err(error));
        }
        // SAFETY: the payload follows its record, and the pieces are lent until `finish`.
        unsafe { pieces.unpack(base, payload, record.payload.into()) };
        self.finish(endpoint, id, Ok(()));
    }

    fn finish(&mut self, endpoint: &Endpoint, id: usize, mut outcome: Result<()>) {
        let message = &mut self.messages[id];
        match message.loan.take() {
            Some(Loan::Staging(block)) if outcome.is_ok() => self.pool.give(endpoint, block),
            Some(Loan::Staging(block)) => self.pool.discard(endpoint, *block),
            Some(Loan::Registration(buffer)) => outcome = outcome.and(endpoint.unregister(buffer)),
            None => {}
        }
        message.outcome = Some(outcome);
    }

    /// Sends the records that have been written.
    pub fn flush(&mut self, endpoint: &Endpoint) {
        while let Err((peer, error)) = self.peers.flush(endpoint) {
            self.lose(endpoint, peer, error);
        }
    }

    pub fn handle(&mut self, endpoint: &Endpoint, event: Event) {
        let Event { kind, peer, offset, len, .. } = event;
        match (kind, Tag::decode(event.tag), event.ok()) {
            (EventKind::PutDone, Tag::Message { send, .. }, outcome) => {
                self.finish(endpoint, send as usize, outcome.map(drop));
            }
            (_, _, Err(error)) => self.lose(endpoint, peer, error),
            (_, Tag::Hello, _) => {
                if let Err(error) = self.peers.hear_hello(endpoint, peer) {
                    self.lose(endpoint, peer, error);
                }
            }
            _ if self.peers.loss(peer).is_some() => {}
            (_, Tag::Records { read }, _) => {
                let mut records = self.peers.channel(peer).receive(offset, len, read);
                while let Some((record, payload)) = self.peers.channel(peer).next(&mut records) {
                    self.hear(endpoint, peer, record, payload);
                }
                if self.peers.channel(peer).owes_report() {
                    self.peers.writer(peer);
                }
            }
            (_, Tag::Message { receive, .. }, _) => self.land(endpoint, receive as usize, len),
        }
    }

    fn hear(&mut self, endpoint: &Endpoint, peer: Rank, record: Record, payload: *const u8) {
        let number = self.lane(Address { peer, label: record.lane });
        let lane = &mut self.lanes[number];
        if record.is_clearance != 0 {
            // A short send may have gone already.
            if lane.cleared.wrapping_sub(lane.sent) as i32 >= 0 {
                lane.clearances.push_back(record);
            }
            lane.cleared = lane.cleared.wrapping_add(1);
            self.dispatch(endpoint, number);
        } else if let Some(id) = lane.take_receive(|place, _| place == record.number) {
            self.deliver(endpoint, id, &record, payload);
        } else {
            // SAFETY: the payload follows its record, and the peer leaves it until it is reported.
            let payload = unsafe { std::slice::from_raw_parts(payload, record.payload.into()) };
            lane.early.push_back((record, payload.to_vec()));
        }
    }

    /// Ends a receive whose sender has put `len` bytes.
    fn land(&mut self, endpoint: &Endpoint, id: usize, len: u64) {
        let message = &self.messages[id];
        self.lanes[message.lane].take_receive(|_, receive| receive == id);
        if let Some(Loan::Staging(block)) = &message.loan {
            // SAFETY: the block has the bytes, and the pieces are lent until `finish`.
            unsafe { message.pieces.unpack(message.base, block.buffer.as_ptr(), len as usize) };
        }
        self.finish(endpoint, id, Ok(()));
    }

    /// Fails every message that waits for a peer. A put in flight ends with an event of its own.
    #[cold]
    fn lose(&mut self, endpoint: &Endpoint, peer: Rank, cause: Error) {
        let mut stranded = Vec::new();
        for (_, &lane) in self.lane_numbers.iter().filter(|(address, _)| address.peer == peer) {
            let lane = &mut self.lanes[lane];
            self.waiting_sends -= lane.sends.len();
            stranded.extend(lane.sends.drain(..).chain(lane.receives.drain(..).map(|(_, id)| id)));
        }
        stranded.into_iter().for_each(|id| self.finish(endpoint, id, Err(cause.clone())));
        self.peers.lose(peer, cause);
    }
}

impl Lane {
    /// It is nearly always the first: only a long message can pass a short one.
    fn take_receive(&mut self, is_it: impl Fn(u32, usize) -> bool) -> Option<usize> {
        let index = self.receives.iter().position(|&(place, id)| is_it(place, id))?;
        self.receives.remove(index).map(|(_, id)| id)
    }
}

fn too_long(from: Rank, to: Rank, len: u64, room: u64) -> Error {
    Error::new(
        ErrorKind::Truncated,
        format_args!("rank {from} sent {len} bytes to a receive of {room} bytes on rank {to}"),
    )
}
