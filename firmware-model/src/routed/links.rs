//! A router with its cables plugged in: frames as bytes, injected faults, and news of failed links.

use std::sync::Arc;
use std::time::Duration;

use toroid_card::frame::{Advert, Route};
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::registers::LinkState;
use toroid_card::{Class, Node, Port, Torus};

use super::cable::{Cable, Unreadable};
use super::parcel::Parcel;
use super::socket::Socket;
use crate::router::{Faults, Frame, Injector, Router, Routes, Survey};

/// Each lane holds 32 full packets: ranks take turns on cores, so a round trip can be long.
const BUFFER_WORDS: u16 = 32 * Route::data(Node(0), Node(0), Class::Request, MAX_PAYLOAD).words();

/// The most frames taken from one cable at a time, so that they are still in the cache when used.
const BURST: usize = 8;

pub(super) struct Links {
    pub router: Router<Parcel>,
    pub survey: Survey,
    /// Adverts that the station has yet to hear of.
    news: Vec<Advert>,
    routes_are_stale: bool,
    sockets: Vec<(Port, Socket, Injector)>,
    faults: Faults,
    /// Masks of ports: held down by a fault, and last advertised as down.
    cut: u8,
    down: u8,
    now: Duration,
    next_fault: Option<Duration>,
}

fn bit(port: Port) -> u8 {
    1 << port.index()
}

impl Links {
    pub fn new(torus: Torus, node: Node, faults: Faults) -> Links {
        Links {
            router: Router::new(node, Arc::new(Routes::new(torus, [])), BUFFER_WORDS),
            survey: Survey::new(torus),
            news: Vec::new(),
            routes_are_stale: false,
            sockets: Vec::new(),
            faults,
            cut: 0,
            down: 0,
            now: Duration::ZERO,
            next_fault: Some(Duration::ZERO),
        }
    }

    pub fn plug(&mut self, port: Port, cable: Box<dyn Cable>) {
        let injector = self.faults.injector(self.router.switch.node(), port);
        self.sockets.retain(|socket| socket.0 != port);
        self.sockets.push((port, Socket::new(cable), injector));
    }

    pub fn state(&self, port: Port) -> LinkState {
        match self.router.switch.routes().torus().neighbor(self.router.switch.node(), port) {
            None => LinkState::Absent,
            Some(_) if self.down & bit(port) == 0 => LinkState::Up,
            Some(_) => LinkState::Down,
        }
    }

    /// Takes frames from the cables. Returns whether there were any.
    pub fn receive(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.sockets.len() {
            for _ in 0..BURST {
                let (port, socket, _) = &mut self.sockets[index];
                let Some(frame) = socket.receive() else { break };
                moved = true;
                if self.cut & bit(*port) != 0 || !socket.is_live() {
                    continue;
                }
                let port = *port;
                // A packet on a detour follows the advert that explains it.
                if frame.as_ref().is_ok_and(|frame| frame.token.is_some()) {
                    self.refresh_routes();
                }
                match frame.map(|frame| self.router.receive(port, frame)) {
                    Ok(Ok(None)) => {}
                    Ok(Ok(Some(advert))) => self.learn(advert),
                    Err(Unreadable::Damaged) => self.router.receive_damaged(port),
                    Ok(Err(_)) | Err(Unreadable::Malformed) => self.sockets[index].1.shun(),
                }
            }
        }
        moved
    }

    /// Puts on the cables all that they have room for. Returns whether there was any.
    pub fn transmit(&mut self) -> bool {
        while self.router.switch.take_discarded().is_some() {}
        let busy = self.router.busy_ports().fold(0, |mask, port| mask | bit(port));
        self.send_each(busy, Router::transmit)
    }

    fn send_each(
        &mut self,
        ports: u8,
        next: impl Fn(&mut Router<Parcel>, Port) -> Option<Frame<Parcel>>,
    ) -> bool {
        let mut moved = false;
        for (port, socket, injector) in &mut self.sockets {
            while ports & !self.down & bit(*port) != 0
                && socket.has_room()
                && let Some(frame) = next(&mut self.router, *port)
            {
                socket
                    .send(&frame, self.faults.fate(injector, frame.header.route.kind(), self.now));
            }
            moved |= socket.flush();
        }
        moved
    }

    /// Passes an advert on to every neighbour, if it is news.
    pub fn learn(&mut self, advert: Advert) {
        if self.survey.learn(advert) {
            self.news.push(advert);
            self.routes_are_stale = true;
            for (port, ..) in self.sockets.iter().filter(|socket| self.down & bit(socket.0) == 0) {
                self.router.advertise(*port, advert);
            }
        }
    }

    /// Changes the routes if there is news, and returns it.
    pub fn reroute(&mut self) -> Vec<Advert> {
        self.refresh_routes();
        std::mem::take(&mut self.news)
    }

    fn refresh_routes(&mut self) {
        if std::mem::take(&mut self.routes_are_stale) {
            self.router.switch.set_routes(Arc::new(self.survey.routes()));
        }
    }

    /// Runs the link timers, pays small debts, and notices links that have gone down or come up.
    pub fn tick(&mut self, now: Duration) {
        let node = self.router.switch.node();
        self.now = now;
        if self.next_fault.is_some_and(|moment| moment <= now) {
            self.cut = self.faults.down_at(now).fold(0, |mask, (_, port)| mask | bit(port));
            self.next_fault = self.faults.next_change(now);
        }
        let mut down = self.cut;
        for (port, socket, _) in &mut self.sockets {
            self.router.tick(*port);
            socket.watch(now, !self.router.is_settled(*port));
            down |= if socket.is_live() { 0 } else { bit(*port) };
        }
        if down != self.down {
            let revived = std::mem::replace(&mut self.down, down) & !down;
            for port in Port::ALL.into_iter().filter(|&port| revived & bit(port) != 0) {
                self.survey.adverts().for_each(|advert| self.router.advertise(port, advert));
            }
            self.learn(self.survey.next_advert(node, down));
        }
        self.send_each(u8::MAX, Router::flush);
    }

    /// Whether no working link waits for its other end.
    pub fn are_settled(&self) -> bool {
        let settled = |port| self.down & bit(port) != 0 || self.router.is_settled(port);
        self.router.switch.is_empty() && self.sockets.iter().all(|socket| settled(socket.0))
    }

    pub fn next_fault(&self) -> Option<Duration> {
        self.next_fault
    }
}
