//! The switch for a driver that follows events, as the simulator does, and does not poll every port.

use toroid_card::frame::{LANES, Route};
use toroid_card::{Node, Port};

use super::{Departure, HOST, Hop, Switch, host_queue};

/// What became of a packet that was [offered](Switch::offer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offered<T> {
    /// It has left already, by a port or else to the host.
    Passed(Option<Port>, Departure<T>),
    /// It waits in its queue, or has been discarded.
    Queued,
    /// Its queue has no room for it.
    Refused(T),
}

impl<T> Switch<T> {
    /// Takes a packet from a link or from the host. If nothing waits for its output, and the driver
    /// says that that `is_free`, the packet leaves at once, exactly as it would have been granted.
    #[inline(always)]
    pub fn offer(
        &mut self,
        input: Option<Port>,
        route: Route,
        token: T,
        is_free: impl Fn(Option<Port>) -> bool,
    ) -> Offered<T> {
        let queue = match input {
            Some(port) => port.index() * LANES + route.lane(),
            None => host_queue(self.first_hop(Node(route.destination())), route),
        };
        let words = route.words();
        if self.queues.is_empty(queue) && self.fits(0, words) {
            let (output, lane) = match self.routes.hop_from((self.node, self.coords), input, route)
            {
                Hop::Forward(port, lane) => (Some(port), lane),
                Hop::Deliver => (None, route.class() as usize * LANES / 2),
                Hop::Discard => return self.offer_to_queue(queue, route, token),
            };
            let side = output.map_or(HOST, Port::index);
            let has_credit = self.fits(self.outputs[side].held(lane), words);
            if !((self.requested & 1 << side == 0) & has_credit & is_free(output)) {
                self.queues.push(queue, route, token);
                self.request(queue, side, lane);
                return Offered::Queued;
            }
            if output.is_some() {
                self.outputs[side].spend(lane, words);
            }
            self.outputs[side].turn[lane] = queue as u8 + 1;
            self.queues.pass(queue, words);
            self.stirred |= input.map_or(0, |port| 1 << port.index());
            return Offered::Passed(output, Departure { route: route.with_lane(lane), token });
        }
        self.offer_to_queue(queue, route, token)
    }

    fn offer_to_queue(&mut self, queue: usize, route: Route, token: T) -> Offered<T> {
        self.enqueue(queue, route, token).map_or_else(Offered::Refused, |()| Offered::Queued)
    }

    /// Whether it would take a packet from the host that leaves by `first_hop` on a healthy torus.
    #[inline]
    pub fn has_room(&self, first_hop: Option<Port>, route: Route) -> bool {
        self.fits(self.queues.words_held(host_queue(first_hop, route)), route.words())
    }

    /// Whether a packet wants to leave by `port`.
    #[inline]
    pub fn is_requested(&self, port: Port) -> bool {
        self.requested & 1 << port.index() != 0
    }

    /// Whether a packet waits to be [ejected](Self::eject).
    #[inline]
    pub fn has_arrivals(&self) -> bool {
        self.requested & 1 << HOST != 0
    }

    /// An output that has had a request, or been [roused](Self::rouse), since it was last returned:
    /// a port, or `None` for the host. A driver that follows events need look at no other.
    #[inline]
    pub fn take_roused(&mut self) -> Option<Option<Port>> {
        let side = (self.roused != 0).then(|| self.roused.trailing_zeros())?;
        self.roused &= self.roused - 1;
        Some(Port::ALL.get(side as usize).copied())
    }

    /// Has [`take_roused`](Self::take_roused) return an output.
    #[inline]
    pub fn rouse(&mut self, output: Option<Port>) {
        self.roused |= 1 << output.map_or(HOST, Port::index);
    }

    /// Takes credit for `words` more that have left one lane at the other end of `port`.
    #[inline]
    pub fn credit_lane(&mut self, port: Port, lane: usize, words: u16) {
        let freed = &mut self.outputs[port.index()].freed[lane];
        *freed = freed.wrapping_add(words);
    }
}
