//! The torus router: a deterministic state machine with no I/O, no clock and no payloads.
//!
//! A driver owns the cables and the time. It gives a [`Router`] the frames that arrive, asks it
//! for one whenever a cable is free, and calls [`Router::tick`] now and then while a link is not
//! [settled](Router::is_settled). The `routed` fabric does so with bytes and a simulator with time.
//! Packets are tokens that mean something only to the driver.
//!
//! On links that stay up, every packet arrives once, and in order with the others of its class
//! between the same nodes. When [`Routes`] change, packets can be overtaken, discarded, or left in
//! a failed link until it comes back. Making that good is the job of the two ends.

mod deadlock;
mod fault;
mod link;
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
pub use switch::{Departure, Switch};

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
    links: [(Link<T>, LinkStats); 6],
    /// The credit that may wait for a frame going the same way.
    lazy_words: u16,
}

impl<T: Clone> Router<T> {
    /// A router whose links have carried nothing. See [`Switch::new`].
    pub fn new(node: Node, routes: Arc<Routes>, buffer_words: u16) -> Self {
        Router {
            switch: Switch::new(node, routes, buffer_words),
            links: std::array::from_fn(|_| (Link::new(), LinkStats::default())),
            lazy_words: buffer_words / 4,
        }
    }

    /// The next frame for a cable that is free: a retry, an advert, a packet, or an urgent status.
    #[inline]
    pub fn transmit(&mut self, port: Port) -> Option<Frame<T>> {
        let (link, counters) = &mut self.links[port.index()];
        if link.is_ready()
            && let Some(Departure { route, token }) = self.switch.grant(port)
        {
            counters.packets += u64::from(route.kind() == FrameKind::Data);
            counters.bytes += route.payload_len() as u64;
            link.push(route, Some(token));
        }
        let freed = self.switch.freed(port);
        match link.next(freed) {
            Some((route, link, token)) => {
                Some(Frame { header: Header { route, link }, freed, token })
            }
            None => self.status(port, self.lazy_words),
        }
    }

    /// A status frame, if any acknowledgement or credit is owed. Left alone, small debts wait for a
    /// frame going the same way, or for the other end to poll.
    #[inline]
    pub fn flush(&mut self, port: Port) -> Option<Frame<T>> {
        self.status(port, 0)
    }

    #[inline]
    fn status(&mut self, port: Port, lazy_words: u16) -> Option<Frame<T>> {
        let (link, freed) = (&mut self.links[port.index()].0, self.switch.freed(port));
        link.owes_status(freed, lazy_words).then(|| {
            let header = Header { route: Route::new(), link: link.stamp(freed) };
            Frame { header, freed, token: None }
        })
    }

    /// Takes a frame that passed its CRC. Returns the advert in it, for a [`Survey`].
    #[inline]
    pub fn receive(&mut self, port: Port, frame: Frame<T>) -> Result<Option<Advert>, Violation> {
        let (link, route) = (&mut self.links[port.index()].0, frame.header.route);
        if !link.is_plausible(frame.header.link) {
            return Err(Violation("acknowledges what was never sent"));
        }
        self.switch.credit(port, frame.freed);
        if !link.receive(frame.header.link, route.kind() != FrameKind::Status) {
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
        let (link, counters) = &mut self.links[port.index()];
        counters.crc_errors += 1;
        link.poll();
    }

    /// Queues an advert for the neighbour on `port`.
    pub fn advertise(&mut self, port: Port, advert: Advert) {
        self.links[port.index()].0.push(Route::from_bits(advert.into_bits()), None);
    }

    /// Marks the passing of about a round trip. Ticking too often costs only status frames.
    pub fn tick(&mut self, port: Port) {
        self.links[port.index()].0.tick(self.switch.is_stalled(port));
    }

    /// Whether `port` waits for nothing from the other end, and so needs no ticks.
    #[inline]
    pub fn is_settled(&self, port: Port) -> bool {
        self.links[port.index()].0.unacknowledged().is_empty() && !self.switch.is_stalled(port)
    }

    /// The packets sent on `port` that may not have arrived. If the link has failed they stay here,
    /// and go on when it comes back.
    pub fn unacknowledged(&self, port: Port) -> impl Iterator<Item = (Route, &T)> {
        let frames = self.links[port.index()].0.unacknowledged().iter();
        frames.filter_map(|(route, token)| Some((*route, token.as_ref()?)))
    }

    /// Zeroes every link's counters.
    pub fn clear_counters(&mut self) {
        self.switch.clear_stalls();
        for (link, counters) in &mut self.links {
            (link.retries, *counters) = Default::default();
        }
    }

    /// What `port` has done.
    pub fn counters(&self, port: Port) -> LinkStats {
        let (link, counters) = &self.links[port.index()];
        LinkStats { stalls: self.switch.stalls(port), retries: link.retries, ..*counters }
    }
}
