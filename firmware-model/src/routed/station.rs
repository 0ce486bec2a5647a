//! One rank's share of a card's network side: its contexts' transport, and the router or the way
//! to it. It has no thread and no clock, and does not know what its cables are made of.

use std::time::Duration;

use toroid_card::frame::{Advert, Route};
use toroid_card::registers::LinkState;
use toroid_card::{Class, Node, Port, Torus};

use super::PATIENCE;
use super::cable::Cable;
use super::links::Links;
use super::parcel::Parcel;
use super::tether::Tether;
use super::transport::{Transport, envelope_of};
use crate::router::{Departure, Faults};
use crate::{LinkCounters, MODEL_CONTEXTS};

/// The most frames taken from one tether at a time.
const TETHER_BURST: usize = 64;

/// The most stations on one card.
pub const MAX_STATIONS: u16 = 1024;

/// Where a station is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The whole network.
    pub torus: Torus,
    /// Its card.
    pub node: Node,
    /// Which of the stations on that card it is. Station 0 runs the router.
    pub slot: u16,
    /// How many there are, from 1 to [`MAX_STATIONS`].
    pub slots: u16,
}

impl Seat {
    /// How many contexts each station on the card has. Station `s` has the `s`th run of them.
    pub fn contexts(self) -> u16 {
        MODEL_CONTEXTS.min(u16::MAX / self.slots)
    }
}

/// Moves packets between contexts and cables when it is pumped, and keeps time when it is ticked.
pub struct Station {
    seat: Seat,
    pub(super) transport: Transport,
    links: Links,
    /// At station 0, one to each other station in order. At those, one to station 0.
    tethers: Vec<Tether>,
    cut_since: Option<Duration>,
    /// The cut has outlasted [`PATIENCE`].
    partitioned: bool,
}

impl Station {
    /// A station with no cables yet. Its first [`tick`](Self::tick) comes after they are plugged.
    pub fn new(seat: Seat, faults: &Faults) -> Station {
        let faults = if seat.slot == 0 { faults.at(seat.node) } else { Faults::default() };
        let links = Links::new(seat.torus, seat.node, faults);
        let transport = Transport::new(seat.node);
        Station { seat, transport, links, tethers: Vec::new(), cut_since: None, partitioned: false }
    }

    /// Plugs in a torus link, at station 0. A new cable in place of an old one loses nothing.
    pub fn plug(&mut self, port: Port, cable: Box<dyn Cable>) {
        self.links.plug(port, cable);
    }

    /// Plugs in a cable that loses nothing: from station 0 to the next station, or back.
    pub fn tether(&mut self, cable: Box<dyn Cable>) {
        self.tethers.push(Tether::new(cable));
    }

    /// Takes what has arrived and sends what can go. Returns whether anything moved.
    pub fn pump(&mut self) -> bool {
        let moved = self.links.receive() | self.receive_tethers();
        if moved || self.transport.has_output() || !self.are_cables_settled() {
            return self.push() | moved;
        }
        false
    }

    /// The second half of [`pump`](Self::pump).
    pub(super) fn push(&mut self) -> bool {
        for advert in self.links.reroute() {
            self.transport.routes_changed();
            if self.seat.slot == 0 {
                self.tethers.iter_mut().for_each(|tether| tether.advertise(advert));
            }
        }
        let mut moved = self.eject() | self.inject() | self.eject() | self.links.transmit();
        for tether in &mut self.tethers {
            moved |= tether.transmit();
        }
        moved
    }

    fn inject(&mut self) -> bool {
        match self.tethers.first_mut().filter(|_| self.seat.slot > 0) {
            Some(tether) => self.transport.inject(|route, parcel| {
                tether.send(route, parcel);
                true
            }),
            None => {
                let switch = &mut self.links.router.switch;
                self.transport.inject(|route, parcel| switch.inject(route, parcel).is_ok())
            }
        }
    }

    /// Every packet that arrives is taken at once, since its connection has kept room for it.
    fn eject(&mut self) -> bool {
        let mut moved = false;
        for class in Class::ALL {
            while let Some(Departure { route, token }) = self.links.router.switch.eject(class) {
                self.deliver(route, token);
                moved = true;
            }
        }
        moved
    }

    fn deliver(&mut self, route: Route, parcel: Parcel) {
        let envelope = envelope_of(&parcel);
        let guest = usize::from(envelope.destination / self.seat.contexts()).checked_sub(1);
        match guest.filter(|_| self.seat.slot == 0).and_then(|guest| self.tethers.get_mut(guest)) {
            Some(tether) if tether.is_live() => tether.send(route, parcel),
            _ => self.transport.deliver(route, envelope, parcel),
        }
    }

    fn receive_tethers(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.tethers.len() {
            for _ in 0..TETHER_BURST {
                let Some((route, parcel)) = self.tethers[index].receive() else { break };
                match parcel {
                    None => self.links.learn(Advert::from_bits(route.into_bits())),
                    Some(parcel) if self.seat.slot > 0 => self.deliver(route, parcel),
                    Some(parcel) => {
                        if let Err(parcel) = self.links.router.switch.inject(route, parcel) {
                            self.tethers[index].held = Some((route, Some(parcel)));
                            break;
                        }
                    }
                }
                moved = true;
            }
        }
        moved
    }

    /// Runs the timers. `now` counts from the job's start and never goes back.
    pub fn tick(&mut self, now: Duration) {
        self.links.tick(now);
        let needs_router = self.seat.slot > 0 && !self.transport.is_delivered();
        self.tethers.iter_mut().for_each(|tether| tether.tick(now, needs_router));
        let (routes, node) = (self.links.router.switch.routes(), self.seat.node);
        let has_router = self.has_router();
        let connected = |to| has_router && routes.connects(node, to);
        self.transport.tick(now, connected, self.is_disturbed());
        self.push();
        let is_whole = has_router && self.links.router.switch.routes().is_whole();
        self.cut_since = (!is_whole).then(|| self.cut_since.unwrap_or(now));
        self.partitioned = self.cut_since.is_some_and(|since| now - since >= PATIENCE);
        self.transport.report_partition(self.partitioned);
    }

    fn has_router(&self) -> bool {
        self.seat.slot == 0 || self.tethers.iter().all(Tether::is_live)
    }

    fn is_disturbed(&self) -> bool {
        self.links.survey.adverts().len() > 0
    }

    fn are_cables_settled(&self) -> bool {
        self.links.are_settled() && self.tethers.iter().all(Tether::is_settled)
    }

    /// Whether it waits for something that only a tick may bring. It also needs one tick some time
    /// after anything has moved, and one at [`next_fault`](Self::next_fault).
    pub fn needs_ticks(&self) -> bool {
        let may_be_lost = self.is_disturbed() || self.seat.slot > 0;
        !self.are_cables_settled()
            || self.transport.has_output()
            || self.cut_since.is_some() && !self.partitioned
            || may_be_lost && !self.is_delivered()
    }

    /// Whether every packet that its contexts sent has been taken, or never will be.
    pub fn is_delivered(&self) -> bool {
        self.transport.is_delivered()
    }

    /// When an injected fault next starts or ends.
    pub fn next_fault(&self) -> Option<Duration> {
        self.links.next_fault()
    }

    /// The `STATE` register of a link.
    pub fn link_state(&self, port: Port) -> LinkState {
        self.links.state(port)
    }

    /// Copies a link's counts into the registers `into`.
    pub fn publish(&self, port: Port, into: &LinkCounters) {
        let stats = self.links.router.counters(port);
        into.packets.set(stats.packets);
        into.bytes.set(stats.bytes);
        into.stalls.set(stats.stalls);
        into.crc_errors.set(stats.crc_errors);
        into.retries.set(stats.retries);
    }

    /// Zeroes the counts, as a reset does.
    pub fn clear_counters(&mut self) {
        self.links.router.clear_counters();
    }
}
