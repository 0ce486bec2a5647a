//! The 7x7 switch: input buffers, credits and arbitration.

mod timed;

use std::sync::Arc;

use toroid_card::frame::{LANES, Route};
use toroid_card::{Class, Node, Port};

use super::queues::Queues;
use super::routes::{Hop, Routes};
pub use timed::Offered;

/// The switch's seventh side.
const HOST: usize = 6;
const LINK_QUEUES: usize = 6 * LANES;
/// The host has a queue for each class and output, so that one busy link holds up no other.
const QUEUES: usize = LINK_QUEUES + 2 * 7;

/// A packet that has left its input buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure<T> {
    /// Its route, with the lane that it now takes.
    pub route: Route,
    /// What the switch was given to stand for it.
    pub token: T,
}

/// What every packet needs of its output, in half a cache line.
#[derive(Clone, Debug, Default)]
#[repr(C, align(32))]
struct Output {
    /// For each lane, the words sent, and the words that the other end has freed. Both wrap.
    sent: [u16; LANES],
    freed: [u16; LANES],
    /// For each lane, the queue whose turn it is.
    turn: [u8; LANES],
    lane_turn: u8,
    /// A bit for each lane whose wait for credit has been counted.
    stalled: u8,
}

impl Output {
    #[inline]
    fn held(&self, lane: usize) -> u16 {
        self.sent[lane].wrapping_sub(self.freed[lane])
    }

    #[inline]
    fn spend(&mut self, lane: usize, words: u16) {
        self.sent[lane] = self.sent[lane].wrapping_add(words);
        self.stalled &= !(1 << lane);
        self.lane_turn = lane as u8 + 1;
    }
}

/// What only packets that wait need of it.
#[derive(Clone, Debug, Default)]
#[repr(C, align(64))]
struct Requests {
    /// For each lane, a bit for each queue whose first packet wants it.
    queues: [u64; LANES],
    /// A bit for each lane with a request.
    lanes: u8,
    stalls: u64,
}

/// The first set bit from `turn` on, wrapping round.
#[inline]
fn next_in_turn(bits: u64, turn: u8) -> usize {
    ((bits.rotate_right(turn.into()).trailing_zeros() + u32::from(turn)) % 64) as usize
}

#[inline]
fn host_queue(first_hop: Option<Port>, route: Route) -> usize {
    LINK_QUEUES + 2 * first_hop.map_or(HOST, Port::index) + route.class() as usize
}

/// The ports whose bits are set.
#[inline]
pub(super) fn ports_in(mut mask: u8) -> impl Iterator<Item = Port> {
    std::iter::from_fn(move || {
        let port = *Port::ALL.get(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(port)
    })
}

/// One node's switch, for links that lose nothing. [`Router`](super::Router) adds the link layer.
///
/// A packet is a [`Route`] and a token `T`, which the switch never looks at. The driver decides
/// when an output is free, and then asks for its next packet. Lanes take turns at an output, and
/// inputs take turns at a lane; one that is short of credit keeps its turn, so that small packets
/// cannot starve a large one.
#[derive(Debug)]
#[repr(C)]
pub struct Switch<T> {
    node: Node,
    buffer_words: u16,
    /// A bit for each output with a request.
    pub(super) requested: u8,
    /// A bit for each port with something to tell the other end. The switch sets it on freeing room.
    pub(super) stirred: u8,
    /// A bit for each output that may have something new to grant.
    roused: u8,
    coords: [u32; 3],
    routes: Arc<Routes>,
    outputs: [Output; 7],
    queues: Queues<T, QUEUES>,
    requests: [Requests; 7],
    discarded: Vec<Departure<T>>,
}

impl<T> Switch<T> {
    /// An empty switch with `buffer_words` in each lane of each input, like its neighbours.
    ///
    /// # Panics
    /// If `buffer_words` is above `i16::MAX`, where credits would be ambiguous.
    pub fn new(node: Node, routes: Arc<Routes>, buffer_words: u16) -> Self {
        assert!(i16::try_from(buffer_words).is_ok(), "a lane holds at most 32767 words");
        Switch {
            node,
            buffer_words,
            requested: 0,
            coords: routes.coords(node),
            routes,
            stirred: 0,
            roused: 0,
            outputs: Default::default(),
            queues: Queues::new(),
            requests: Default::default(),
            discarded: Vec::new(),
        }
    }

    /// Where it is.
    #[inline]
    pub fn node(&self) -> Node {
        self.node
    }

    /// The routes in force.
    #[inline]
    pub fn routes(&self) -> &Arc<Routes> {
        &self.routes
    }

    /// Changes the routes, for the packets that are waiting too.
    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.routes = routes;
        self.requested = 0;
        for requests in &mut self.requests {
            (requests.queues, requests.lanes) = Default::default();
        }
        (0..QUEUES).for_each(|queue| self.request_output(queue));
    }

    /// Takes a packet from the host, or hands the token back if its queue is full.
    #[inline]
    pub fn inject(&mut self, route: Route, token: T) -> Result<(), T> {
        self.enqueue(host_queue(self.first_hop(Node(route.destination())), route), route, token)
    }

    /// The port that leads to `to` on a healthy torus.
    #[inline(always)]
    pub fn first_hop(&self, to: Node) -> Option<Port> {
        self.routes.torus().next_hop_between(self.coords, self.routes.coords(to))
    }

    /// Takes a packet from a link, or hands the token back if it was sent without credit.
    #[inline]
    pub fn accept(&mut self, port: Port, route: Route, token: T) -> Result<(), T> {
        self.enqueue(port.index() * LANES + route.lane(), route, token)
    }

    /// The next packet for `port` that the other end has room for.
    #[inline]
    pub fn grant(&mut self, port: Port) -> Option<Departure<T>> {
        let mut lanes = self.requests[port.index()].lanes;
        while lanes != 0 {
            let lane = next_in_turn(lanes.into(), self.outputs[port.index()].lane_turn);
            let words = self.credit_to_spend(port, lane);
            let output = &mut self.outputs[port.index()];
            if let Some(words) = words {
                output.spend(lane, words);
                return self.dequeue(port.index(), lane);
            }
            self.requests[port.index()].stalls += u64::from(output.stalled & 1 << lane == 0);
            output.stalled |= 1 << lane;
            lanes &= !(1 << lane);
        }
        None
    }

    /// The next packet of `class` that has arrived.
    #[inline]
    pub fn eject(&mut self, class: Class) -> Option<Departure<T>> {
        let lane = class as usize * LANES / 2;
        let waiting = self.requested & 1 << HOST != 0 && self.requests[HOST].queues[lane] != 0;
        if waiting { self.dequeue(HOST, lane) } else { None }
    }

    /// A packet that had no way on. The driver collects these.
    #[inline]
    pub fn take_discarded(&mut self) -> Option<Departure<T>> {
        self.discarded.pop()
    }

    /// For each lane, the words that have ever left the input buffer of `port`.
    #[inline]
    pub fn freed(&self, port: Port) -> [u16; LANES] {
        std::array::from_fn(|lane| self.queues.words_freed(port.index() * LANES + lane))
    }

    /// Takes credit: what [`freed`](Self::freed) returned at the other end of `port`.
    #[inline]
    pub fn credit(&mut self, port: Port, freed: [u16; LANES]) {
        self.outputs[port.index()].freed = freed;
    }

    /// How many packets have waited for credit on `port`.
    pub fn stalls(&self, port: Port) -> u64 {
        self.requests[port.index()].stalls
    }

    pub(super) fn clear_stalls(&mut self) {
        self.requests.iter_mut().for_each(|requests| requests.stalls = 0);
    }

    /// Whether it holds no packet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requested == 0
    }

    /// Whether a packet is waiting for credit on `port`.
    #[inline]
    pub fn is_stalled(&self, port: Port) -> bool {
        let stalled = self.outputs[port.index()].stalled;
        stalled != 0 && stalled & self.requests[port.index()].lanes != 0
    }

    /// The output and lane whose credit the first packet in a link's input buffer is waiting for.
    pub fn blocked_on(&self, input: Port, lane: usize) -> Option<(Port, usize)> {
        let route = self.queues.front(input.index() * LANES + lane)?;
        match self.routes.hop(self.node, Some(input), route) {
            Hop::Forward(port, lane) if self.credit_to_spend(port, lane).is_none() => {
                Some((port, lane))
            }
            _ => None,
        }
    }

    /// The size of the packet whose turn it is, if there is room for it.
    #[inline]
    fn credit_to_spend(&self, port: Port, lane: usize) -> Option<u16> {
        let words = self.queues.front(self.candidate(port.index(), lane))?.words();
        self.fits(self.outputs[port.index()].held(lane), words).then_some(words)
    }

    #[inline]
    fn candidate(&self, side: usize, lane: usize) -> usize {
        next_in_turn(self.requests[side].queues[lane], self.outputs[side].turn[lane])
    }

    #[inline]
    fn fits(&self, held: u16, words: u16) -> bool {
        held.saturating_add(words) <= self.buffer_words
    }

    #[inline]
    fn enqueue(&mut self, queue: usize, route: Route, token: T) -> Result<(), T> {
        if !self.fits(self.queues.words_held(queue), route.words()) {
            return Err(token);
        }
        if self.queues.push(queue, route, token) {
            self.request_output(queue);
        }
        Ok(())
    }

    #[inline]
    fn dequeue(&mut self, side: usize, lane: usize) -> Option<Departure<T>> {
        let queue = self.candidate(side, lane);
        self.outputs[side].turn[lane] = queue as u8 + 1;
        let requests = &mut self.requests[side];
        requests.queues[lane] &= !(1 << queue);
        requests.lanes &= !(u8::from(requests.queues[lane] == 0) << lane);
        self.requested &= !(u8::from(requests.lanes == 0) << side);
        let Departure { route, token } = self.pop(queue)?;
        if !self.queues.is_empty(queue) {
            self.request_output(queue);
        }
        Some(Departure { route: route.with_lane(lane), token })
    }

    #[inline]
    fn pop(&mut self, queue: usize) -> Option<Departure<T>> {
        let (route, token) = self.queues.pop(queue)?;
        self.stirred |= u8::from(queue < LINK_QUEUES) << (queue / LANES % 8);
        Some(Departure { route, token })
    }

    /// Routes the first packet of a queue.
    #[inline]
    fn request_output(&mut self, queue: usize) {
        while let Some(route) = self.queues.front(queue) {
            let input = Port::ALL.get(queue / LANES).copied();
            let (side, lane) = match self.routes.hop_from((self.node, self.coords), input, route) {
                Hop::Deliver => (HOST, route.class() as usize * LANES / 2),
                Hop::Forward(port, lane) => (port.index(), lane),
                Hop::Discard => {
                    let packet = self.pop(queue);
                    self.discarded.extend(packet);
                    continue;
                }
            };
            return self.request(queue, side, lane);
        }
    }

    #[inline]
    fn request(&mut self, queue: usize, side: usize, lane: usize) {
        self.requests[side].queues[lane] |= 1 << queue;
        self.requests[side].lanes |= 1 << lane;
        self.requested |= 1 << side;
        self.roused |= 1 << side;
    }
}
