//! The torus router: a deterministic state machine with no I/O, no clock and no payloads.
//!
//! A driver owns the cables and the time. It gives a [`Router`] the frames that arrive, asks it
//! for one whenever a cable is free, and calls [`Router::tick`] now and then while a link is not
//! [settled](Router::is_settled). The `routed` fabric does so with bytes. The simulator drives a
//! [`Switch`] alone, with time.
//! Packets are tokens that mean something only to the driver.
//!
//! On links that stay up, every packet arrives once, and in order with the others of its class
//! between the same nodes. When [`Routes`] change, packets can be overtaken, discarded, or left in
//! a failed link until it comes back. Making that good is the job of the two ends.

mod deadlock;
mod fault;
mod link;
mod queues;
mod routes;
mod survey;
mod switch;

use std::sync::Arc;

use toroid_card::frame::{Advert, FrameKind, Header, LANES, Route};
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::{Node, Port};

pub use deadlock::{Channel, WaitCycle};
pub use fault::{Fate, FaultError, FaultSpec, Faults, Injector};
use link::Link;
pub use routes::{Hop, Routes};
pub use survey::Survey;
pub use switch::{Departure, Offered, Switch};

/// A frame, with a token in place of its body and without its CRC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<T> {
    /// As on the cable.
    pub header: Header,
    /// The credits of the footer.
    pub freed: [u16; LANES],
    /// Present if the frame is routed.
    pub token: Option<T>,
}

/// A frame that passed its CRC and that no working router would send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the neighbour sent a frame that {0}")]
pub struct Violation(pub &'static str);

/// What one link has done: its registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    /// `Data` frames sent, not counting retries.
    pub packets: u64,
    /// The payload bytes in them.
    pub bytes: u64,
    /// Packets that waited for credit.
    pub stalls: u64,
    /// Frames received with a bad CRC.
    pub crc_errors: u64,
    /// Frames sent again.
    pub retries: u64,
}

/// One node's [`Switch`] and the link layer of its six ports.
#[derive(Debug)]
pub struct Router<T> {
    /// The host injects, ejects and changes routes here. The link side is the router's own.
    pub switch: Switch<T>,
    links: [Link<T>; 6],
    /// The credit that may wait for a frame going the same way.
    lazy_words: u16,
}

impl<T: Clone> Router<T> {
    /// A router whose links have carried nothing. See [`Switch::new`].
    pub fn new(node: Node, routes: Arc<Routes>, buffer_words: u16) -> Self {
        Router {
            switch: Switch::new(node, routes, buffer_words),
            links: std::array::from_fn(|_| Link::new()),
            lazy_words: buffer_words / 4,
        }
    }

    /// The ports for which [`transmit`](Self::transmit) may have a frame. It has none for the others.
    #[inline]
    pub fn busy_ports(&self) -> impl Iterator<Item = Port> + use<T> {
        switch::ports_in(self.switch.requested | self.switch.stirred)
    }

    /// The next frame for a cable that is free: a retry, an advert, a packet, or an urgent status.
    #[inline]
    pub fn transmit(&mut self, port: Port) -> Option<Frame<T>> {
        let link = &mut self.links[port.index()];
        let next = match link.is_ready() {
            true => self.switch.grant(port).map(|Departure { route, token }| {
                link.stats.packets += u64::from(route.kind() == FrameKind::Data);
                link.stats.bytes += route.payload_len() as u64;
                link.push(route, Some(token.clone()));
                (route, Some(token))
            }),
            false => link.backlog(),
        };
        let freed = self.switch.freed(port);
        let frame = next.map(|(route, token)| Frame {
            header: Header { route, link: link.number(freed) },
            freed,
            token,
        });
        self.switch.stirred &= !(u8::from(link.is_ready()) << port.index());
        frame.or_else(|| self.status(port, self.lazy_words))
    }

    /// A status frame, if any acknowledgement or credit is owed. Left alone, small debts wait for a
    /// frame going the same way, or for the other end to poll.
    #[inline]
    pub fn flush(&mut self, port: Port) -> Option<Frame<T>> {
        self.status(port, 0)
    }

    #[inline]
    fn status(&mut self, port: Port, lazy_words: u16) -> Option<Frame<T>> {
        let (link, freed) = (&mut self.links[port.index()], self.switch.freed(port));
        link.owes_status(freed, lazy_words).then(|| {
            let header = Header { route: Route::new(), link: link.stamp(freed) };
            Frame { header, freed, token: None }
        })
    }

    /// Takes a frame that passed its CRC. Returns the advert in it, for a [`Survey`].
    #[inline]
    pub fn receive(&mut self, port: Port, frame: Frame<T>) -> Result<Option<Advert>, Violation> {
        let (link, route) = (&mut self.links[port.index()], frame.header.route);
        if !link.is_plausible(frame.header.link) {
            return Err(Violation("acknowledges what was never sent"));
        }
        self.switch.credit(port, frame.freed);
        let is_next = link.receive(frame.header.link, route.kind() != FrameKind::Status);
        self.switch.stirred |= u8::from(link.is_pressing(self.lazy_words)) << port.index();
        if !is_next {
            return Ok(None);
        }
        if route.kind() == FrameKind::Advert {
            return Ok(Some(Advert::from_bits(route.into_bits())));
        }
        let nodes = self.switch.routes().torus().node_count();
        let valid = u32::from(route.source().max(route.destination())) < nodes
            && route.lane() < LANES
            && route.payload_len() <= MAX_PAYLOAD;
        let token = frame.token.filter(|_| valid).ok_or(Violation("has an impossible route"))?;
        self.switch.accept(port, route, token).map_err(|_| Violation("had no credit"))?;
        Ok(None)
    }

    /// Notes a frame that failed its CRC.
    pub fn receive_damaged(&mut self, port: Port) {
        let link = &mut self.links[port.index()];
        link.stats.crc_errors += 1;
        link.poll();
        self.switch.stirred |= 1 << port.index();
    }

    /// Queues an advert for the neighbour on `port`.
    pub fn advertise(&mut self, port: Port, advert: Advert) {
        self.links[port.index()].push(Route::from_bits(advert.into_bits()), None);
        self.switch.stirred |= 1 << port.index();
    }

    /// Marks the passing of about a round trip. Ticking too often costs only status frames.
    pub fn tick(&mut self, port: Port) {
        let link = &mut self.links[port.index()];
        link.tick(self.switch.is_stalled(port));
        self.switch.stirred |= u8::from(link.is_pressing(self.lazy_words)) << port.index();
    }

    /// Whether `port` waits for nothing from the other end, and so needs no ticks.
    #[inline]
    pub fn is_settled(&self, port: Port) -> bool {
        self.links[port.index()].is_acknowledged() && !self.switch.is_stalled(port)
    }

    /// Zeroes every link's counters.
    pub fn clear_counters(&mut self) {
        self.switch.clear_stalls();
        self.links.iter_mut().for_each(|link| link.stats = LinkStats::default());
    }

    /// What `port` has done.
    pub fn counters(&self, port: Port) -> LinkStats {
        LinkStats { stalls: self.switch.stalls(port), ..self.links[port.index()].stats }
    }
}
