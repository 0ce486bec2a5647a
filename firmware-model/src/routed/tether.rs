//! The cable between the rank that runs a node's router and another rank on that node.
//!
//! It stands for the inside of one card, so it loses nothing and has no link layer. Its queue is
//! bounded by the windows of the connections that use it.

use std::collections::VecDeque;
use std::time::Duration;

use toroid_card::frame::{Advert, Header, Route};

use super::cable::Cable;
use super::parcel::Parcel;
use super::socket::Socket;
use crate::router::{Fate, Frame};

pub(super) struct Tether {
    socket: Socket,
    outgoing: VecDeque<(Route, Option<Parcel>)>,
    /// A packet that has come, and that the switch had no room for.
    pub held: Option<(Route, Option<Parcel>)>,
}

impl Tether {
    pub fn new(cable: Box<dyn Cable>) -> Tether {
        Tether { socket: Socket::new(cable), outgoing: VecDeque::new(), held: None }
    }

    pub fn is_live(&self) -> bool {
        self.socket.is_live()
    }

    pub fn send(&mut self, route: Route, parcel: Parcel) {
        self.outgoing.push_back((route, Some(parcel)));
    }

    pub fn advertise(&mut self, advert: Advert) {
        self.outgoing.push_back((Route::from_bits(advert.into_bits()), None));
    }

    pub fn transmit(&mut self) -> bool {
        if !self.is_live() {
            self.outgoing.clear();
        }
        while self.socket.has_room()
            && let Some((route, token)) = self.outgoing.pop_front()
        {
            let header = Header { route, ..Header::default() };
            self.socket.send(&Frame { header, freed: Default::default(), token }, Fate::Intact);
        }
        self.socket.flush()
    }

    /// A packet, or with no parcel an advert.
    pub fn receive(&mut self) -> Option<(Route, Option<Parcel>)> {
        let arrival = || self.socket.receive()?.ok().map(|frame| (frame.header.route, frame.token));
        self.held.take().or_else(arrival)
    }

    pub fn tick(&mut self, now: Duration, needed: bool) {
        self.socket.watch(now, needed || !self.outgoing.is_empty());
    }

    pub fn is_settled(&self) -> bool {
        self.outgoing.is_empty() && self.held.is_none()
    }
}
