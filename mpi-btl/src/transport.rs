//! Opening and closing, sending and progress.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use toroid_rdma::{
    Buffer, BufferId, Endpoint, Error, ErrorKind, EventKind, Permission, Rank, Result,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ring::{Geometry, Inbox, Outbox};
use crate::turn::Turns;
use crate::{MAX_MESSAGE, Message};

/// The most messages that one call of `progress` takes from one peer.
const BATCH: usize = 32;

/// Polling the endpoint takes several times as long as polling a ring. Unless that is all there is
/// to wait for, it is done in one call of `progress` out of so many.
const POLL_PERIOD: u32 = 8;

/// Open MPI offers the core itself if it knows that ranks outnumber cores. After so many idle turns,
/// it probably does not know.
const IDLE_TURNS: u32 = 64;

/// The messages that may wait for room at one peer before it counts as congested.
const BACKLOG: usize = 16;

/// The same for those that have left since the last call of `progress`.
const UNREPORTED: usize = 64;

/// From this length on, a get is as quick as the rings even to a near rank.
const NEAR_GET: usize = 384 << 10;

/// The same where ranks outnumber cores, and take turns at a ring.
const CROWDED_GET: usize = 128 << 10;

/// The caller's name for an operation that finishes later.
pub type Ticket = NonZeroU64;

/// What [`Transport::progress`] calls. Each may call the transport again.
pub trait Upcalls {
    /// A message has arrived. Those from one rank arrive in the order sent.
    fn received(&self, sender: Rank, tag: u8, bytes: &[u8]);

    /// A message that had to wait has left.
    fn sent(&self, ticket: Ticket);

    /// A put, get or atomic is complete at both ends.
    fn completed(&self, ticket: Ticket);
}

/// How a transport is to work.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The longest message, which every rank must agree on. At most [`MAX_MESSAGE`].
    pub max_message: usize,
    /// Whether several threads may call it at once. A second MPI session can set it, between calls.
    pub threaded: &'static AtomicBool,
}

/// One rank's end of the BTL.
pub struct Transport<U> {
    // Declared first, so that the card stops before the outboxes' memory is freed.
    pub(crate) endpoint: Endpoint,
    receiving: Turns<Receiving>,
    /// While there are any of either, the endpoint has work.
    pub(crate) registrations: AtomicUsize,
    pub(crate) tickets: AtomicUsize,
    /// Whether `chores` lists anything, for use without its turn.
    has_chores: AtomicBool,
    chores: Turns<Chores>,
    peers: Box<[Peer]>,
    areas: Buffer,
    geometry: Geometry,
    /// Messages then reach the rings only while the endpoint is polled.
    uses_tcp: bool,
    pub(crate) upcalls: U,
}

#[derive(Default)]
struct Receiving {
    inboxes: Vec<Inbox>,
    turns: u32,
    idle_turns: u32,
}

#[derive(Default)]
struct Chores {
    /// Peers that have begun to send, and have no inbox yet.
    callers: Vec<Rank>,
    /// Peers with a backlog, or with upcalls due for it.
    blocked: Vec<Rank>,
}

struct Peer {
    areas: BufferId,
    sending: Turns<Option<Box<Sending>>>,
}

struct Sending {
    outbox: Outbox,
    backlog: VecDeque<(Message<'static>, Ticket)>,
    /// Messages that have left the backlog, and await their upcalls.
    left: Vec<Ticket>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    areas: BufferId,
    max_message: u64,
}

impl<U: Upcalls> Transport<U> {
    /// Joins the job, and waits for every rank to.
    ///
    /// # Safety
    /// Until `config.threaded` is set, threads do not call it at the same time.
    pub unsafe fn open(config: Config, upcalls: U) -> Result<Transport<U>> {
        let Config { max_message, threaded } = config;
        if max_message > MAX_MESSAGE {
            return Err(invalid(format_args!(
                "a message of {max_message} bytes cannot be sent eagerly: keep \
                 btl_toroid_eager_limit and btl_toroid_max_send_size to {MAX_MESSAGE}"
            )));
        }
        let endpoint = Endpoint::init()?;
        let is_crowded = endpoint.allgather(&u8::from(endpoint.is_crowded()))?.contains(&1);
        let geometry = Geometry::new(max_message, endpoint.size(), is_crowded);
        // Over TCP, a rendezvous costs more than copying through the rings.
        let uses_tcp = endpoint.uses_tcp();
        let geometry = if uses_tcp { geometry.widened() } else { geometry };
        let areas = endpoint.alloc(geometry.area_bytes() * endpoint.size() as usize)?;
        let own = Introduction {
            areas: endpoint.register(&areas, Permission::ReadWrite)?,
            max_message: max_message as u64,
        };
        let meet = |peer: Introduction| match peer.max_message {
            theirs if theirs == own.max_message => {
                // SAFETY: passed on from the caller.
                Ok(Peer { areas: peer.areas, sending: unsafe { Turns::new(None, threaded) } })
            }
            theirs => Err(invalid(format_args!(
                "rank {} sends up to {theirs} bytes eagerly, and this one {max_message}: give \
                 every rank the same btl_toroid_eager_limit and btl_toroid_max_send_size",
                peer.areas.owner()
            ))),
        };
        let peers = endpoint.allgather(&own)?.into_iter().map(meet).collect::<Result<_>>()?;
        // SAFETY: passed on from the caller.
        let (receiving, chores) = unsafe {
            (Turns::new(Receiving::default(), threaded), Turns::new(Chores::default(), threaded))
        };
        let has_chores = AtomicBool::new(false);
        Ok(Transport {
            registrations: AtomicUsize::new(0),
            tickets: AtomicUsize::new(0),
            endpoint,
            receiving,
            has_chores,
            chores,
            peers,
            areas,
            geometry,
            uses_tcp,
            upcalls,
        })
    }

    /// Waits for every rank to close. Messages that still wait for room are dropped.
    pub fn close(self) -> Result<()> {
        self.endpoint.finalize()
    }

    /// The endpoint that carries everything.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The longest message, which may be more than was asked for.
    pub fn max_message(&self) -> usize {
        self.geometry.max_message
    }

    /// Sends a message, and returns whether it has left. One that finds no room is dropped if it has
    /// no ticket, and otherwise leaves later, with a call of [`Upcalls::sent`].
    ///
    /// # Safety
    /// The bytes of a message with a ticket stay valid until it has left.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        rank: Rank,
        message: Message<'_>,
        ticket: Option<Ticket>,
    ) -> Result<bool> {
        let peer = &self.peers[rank.index()];
        let mut turn = peer.sending.take();
        let sending = self.open_sending(peer, &mut turn)?;
        // A program that only sends must still feed the receiver.
        if (sending.backlog.is_empty() || sending.drain(&self.endpoint)?)
            && sending.outbox.send(&self.endpoint, message)?
        {
            self.endpoint.trace_sent(rank);
            return Ok(true);
        }
        if let Some(ticket) = ticket {
            // SAFETY: the caller vouches for its life.
            let message = unsafe { std::mem::transmute::<Message<'_>, Message<'static>>(message) };
            sending.backlog.push_back((message, ticket));
            if sending.backlog.len() + sending.left.len() == 1 {
                self.note(|chores| chores.blocked.push(rank));
            }
        }
        Ok(false)
    }

    /// Whether a contiguous message of `len` bytes, too long to be eager, reaches `rank` sooner by
    /// a get than in pieces through the rings. Those cost a copy, unless the rank is near.
    pub fn prefers_get(&self, rank: Rank, len: usize) -> Result<bool> {
        let peer = &self.peers[rank.index()];
        let least = if self.endpoint.is_crowded() { CROWDED_GET } else { NEAR_GET };
        Ok(len >= least || !self.open_sending(peer, &mut peer.sending.take())?.outbox.is_near)
    }

    /// Whether so many messages wait for `rank` that the caller should keep the next one until
    /// [`Upcalls::sent`]. That bounds the memory that a flood takes.
    pub fn is_congested(&self, rank: Rank) -> bool {
        let sending = self.peers[rank.index()].sending.take();
        sending
            .as_ref()
            .is_some_and(|it| it.backlog.len() >= BACKLOG || it.left.len() >= UNREPORTED)
    }

    /// Makes the upcalls that are due, and returns how many.
    #[inline(always)]
    pub fn progress(&self) -> Result<usize> {
        let (mut upcalls, mut may_yield) = (0, true);
        // An upcall that re-enters must not be given the message that it is handling.
        if let Some(mut receiving) = self.receiving.try_take() {
            // A message that was waited for comes alone, and looking for the next can miss the cache.
            let batch = if receiving.idle_turns > 0 { 1 } else { BATCH };
            for inbox in &mut receiving.inboxes {
                let is_far_answer = batch == 1 && inbox.is_far();
                let deliver = |sender, tag, bytes: &[u8]| {
                    if is_far_answer {
                        self.expect_to_answer(sender);
                    }
                    self.upcalls.received(sender, tag, bytes);
                };
                let end = upcalls + batch;
                while upcalls < end && inbox.receive(&self.endpoint, deliver)? {
                    upcalls += 1;
                }
            }
            receiving.idle_turns =
                if upcalls == 0 { receiving.idle_turns.saturating_add(1) } else { 0 };
            may_yield = receiving.idle_turns > IDLE_TURNS;
            if upcalls == 0 {
                self.endpoint.trace_idle();
            }
            receiving.turns = receiving.turns.wrapping_add(1);
            let is_engaged = self.registrations.load(Relaxed) | self.tickets.load(Relaxed) != 0;
            let is_awaited = upcalls == 0 && (is_engaged | self.uses_tcp);
            if !is_awaited && !receiving.turns.is_multiple_of(POLL_PERIOD) {
                return Ok(upcalls);
            }
        }
        upcalls += self.take_events(may_yield)?;
        if self.has_chores.load(Relaxed) {
            upcalls += self.do_chores()?;
        }
        Ok(upcalls)
    }

    /// Between far cores, the card then makes ready while Open MPI matches the message.
    #[inline(never)]
    fn expect_to_answer(&self, rank: Rank) {
        if let Some(turn) = self.peers[rank.index()].sending.try_take()
            && let Some(sending) = &*turn
        {
            sending.outbox.expect_record(&self.endpoint);
        }
    }

    #[inline(always)]
    pub(crate) fn take_events(&self, may_yield: bool) -> Result<usize> {
        let mut completions = 0;
        while (may_yield || !self.endpoint.would_yield())
            && let Some(event) = self.endpoint.poll_event()?
        {
            let event = event.ok()?;
            if event.kind == EventKind::Written {
                self.note(|chores| chores.callers.push(event.peer));
            } else if let Some(ticket) = Ticket::new(event.tag) {
                let was_last = self.tickets.fetch_sub(1, Relaxed) == 1;
                self.upcalls.completed(ticket);
                completions += 1;
                if was_last {
                    break;
                }
            }
        }
        Ok(completions)
    }

    #[inline(always)]
    fn open_sending<'a>(
        &self,
        peer: &Peer,
        slot: &'a mut Option<Box<Sending>>,
    ) -> Result<&'a mut Sending> {
        Ok(match slot {
            Some(sending) => sending,
            None => slot.insert(self.first_use(peer)?),
        })
    }

    #[cold]
    fn first_use(&self, peer: &Peer) -> Result<Box<Sending>> {
        let outbox = Outbox::new(&self.endpoint, self.geometry, self.areas.clone(), peer.areas)?;
        Ok(Box::new(Sending { outbox, backlog: VecDeque::new(), left: Vec::new() }))
    }

    #[cold]
    fn note(&self, add: impl FnOnce(&mut Chores)) {
        let mut chores = self.chores.take();
        add(&mut chores);
        self.has_chores.store(true, Relaxed);
    }

    #[inline(never)]
    fn do_chores(&self) -> Result<usize> {
        let mut chores = self.chores.take();
        if let Some(mut receiving) = self.receiving.try_take() {
            let open = |rank: Rank| {
                Inbox::new(self.geometry, self.areas.clone(), self.peers[rank.index()].areas)
            };
            receiving.inboxes.extend(chores.callers.drain(..).map(open));
        }
        let mut blocked = std::mem::take(&mut chores.blocked);
        self.has_chores.store(!chores.callers.is_empty(), Relaxed);
        drop(chores);

        // The upcalls come last, when the lists are whole again and no turn is held.
        let (mut sent, mut still_blocked) = (Vec::new(), 0);
        for index in 0..blocked.len() {
            if let Some(sending) = &mut *self.peers[blocked[index].index()].sending.take() {
                if !sending.drain(&self.endpoint)? {
                    blocked.swap(still_blocked, index);
                    still_blocked += 1;
                }
                sent.append(&mut sending.left);
            }
        }
        blocked.truncate(still_blocked);
        if !blocked.is_empty() {
            self.note(|chores| {
                blocked.append(&mut chores.blocked);
                chores.blocked = blocked;
            });
        }
        sent.iter().for_each(|ticket| self.upcalls.sent(*ticket));
        Ok(sent.len())
    }
}

impl Sending {
    /// Sends what there is room for, and returns whether that was all.
    #[inline(never)]
    fn drain(&mut self, endpoint: &Endpoint) -> Result<bool> {
        while let Some(&(message, ticket)) = self.backlog.front()
            && self.outbox.send(endpoint, message)?
        {
            endpoint.trace_sent(self.outbox.receiver());
            self.backlog.pop_front();
            self.left.push(ticket);
        }
        Ok(self.backlog.is_empty())
    }
}

pub(crate) fn invalid(message: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
