//! From one context to another and back: numbers, windows and resending, which hide what failed
//! links and changing routes do to packets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use toroid_card::frame::{Envelope, FLOW_WINDOW, FrameKind, Route};
use toroid_card::host::ORIGIN;
use toroid_card::{Class, Node, Status};
use zerocopy::IntoBytes;

use super::parcel::Parcel;

/// How long a peer that is needed may have no route before it counts as unreachable. A shorter cut
/// loses nothing, and a peer that has died is reported as dead first.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// The first wait before sending again. It doubles, up to [`PATIENCE`].
const FIRST_RESEND: Duration = Duration::from_millis(8);

/// What an engine asks at every poll, kept where it needs no lock.
#[derive(Debug, Default)]
pub(super) struct Gauges {
    pub ready: [AtomicBool; 2],
    pub full: [AtomicBool; 2],
    pub failure: AtomicU8,
    /// The engine is waiting for the peer.
    pub awaited: AtomicBool,
}

/// One class of packet, both ways.
struct Flow {
    /// Sent and not yet taken, oldest first. The first `injected` are in the network.
    kept: VecDeque<(Route, Parcel)>,
    injected: usize,
    /// The number of the first in `kept`.
    acknowledged: u64,
    /// From number `taken` on, with gaps for what is late.
    arrived: VecDeque<Option<Parcel>>,
    taken: u64,
    /// `taken` as the peer was last told it.
    told: u64,
}

pub(super) struct Connection {
    ends: (Node, Node),
    /// The addresses of every packet that it sends.
    envelope: Envelope,
    flows: [Flow; 2],
    pub gauges: Arc<Gauges>,
    /// Why it takes no more packets.
    refusal: Status,
    receipt_due: bool,
    resend_after: Duration,
    waiting_since: Option<Duration>,
    cut_since: Option<Duration>,
    /// Whether the transport has it in its list of those with something to inject.
    pub queued: bool,
}

/// A receipt that goes back to where `envelope` came from.
pub(super) fn refusal(route: Route, envelope: &Envelope, status: Status) -> (Route, Parcel) {
    let ends = (Node(route.destination()), Node(route.source()));
    receipt(ends, Envelope { status: status.into_bits(), taken: [ORIGIN; 2], ..reversed(envelope) })
}

pub(super) fn reversed(envelope: &Envelope) -> Envelope {
    Envelope {
        source: envelope.destination,
        destination: envelope.source,
        job_key: envelope.job_key,
        source_index: envelope.destination_index,
        destination_index: envelope.source_index,
        ..Envelope::default()
    }
}

fn receipt((from, to): (Node, Node), envelope: Envelope) -> (Route, Parcel) {
    let route = Route::data(from, to, Class::Reply, 0).with_kind(FrameKind::Receipt);
    (route, Parcel::holding(envelope.as_bytes()))
}

impl Connection {
    pub fn new(ends: (Node, Node), envelope: Envelope) -> Connection {
        let flow = |_| Flow {
            kept: VecDeque::new(),
            injected: 0,
            acknowledged: ORIGIN,
            arrived: VecDeque::new(),
            taken: ORIGIN,
            told: ORIGIN,
        };
        Connection {
            ends,
            envelope,
            flows: Class::ALL.map(flow),
            gauges: Arc::default(),
            refusal: Status::Ok,
            receipt_due: false,
            resend_after: FIRST_RESEND,
            waiting_since: None,
            cut_since: None,
            queued: false,
        }
    }

    pub fn far_node(&self) -> Node {
        self.ends.1
    }

    /// Numbers and keeps a packet whose parcel lacks only its envelope. There must be room.
    pub fn send(&mut self, class: Class, mut parcel: Parcel, payload_len: usize) {
        if self.has_failed() {
            return;
        }
        let mut envelope = self.stamp();
        let flow = &mut self.flows[class as usize];
        envelope.sequence = flow.acknowledged.wrapping_add(flow.kept.len() as u64);
        parcel.bytes_mut()[..size_of::<Envelope>()].copy_from_slice(envelope.as_bytes());
        flow.kept.push_back((Route::data(self.ends.0, self.ends.1, class, payload_len), parcel));
        self.gauges.full[class as usize].store(flow.kept.len() >= FLOW_WINDOW, Relaxed);
    }

    fn stamp(&mut self) -> Envelope {
        self.flows.iter_mut().for_each(|flow| flow.told = flow.taken);
        Envelope { taken: self.flows.each_ref().map(|flow| flow.taken), ..self.envelope }
    }

    /// The next packet of the class, in order.
    pub fn take(&mut self, class: Class) -> Option<Parcel> {
        let flow = &mut self.flows[class as usize];
        let parcel = flow.arrived.front_mut()?.take()?;
        flow.arrived.pop_front();
        flow.taken = flow.taken.wrapping_add(1);
        self.receipt_due |= flow.taken.wrapping_sub(flow.told) >= FLOW_WINDOW as u64 / 4;
        self.gauges.ready[class as usize]
            .store(matches!(flow.arrived.front(), Some(Some(_))), Relaxed);
        Some(parcel)
    }

    /// Takes a packet or a receipt from the peer. Returns whether the engine has new work.
    pub fn receive(&mut self, route: Route, envelope: &Envelope, parcel: Parcel) -> bool {
        let mut news = false;
        for (class, flow) in self.flows.iter_mut().enumerate() {
            let count = envelope.taken[class].wrapping_sub(flow.acknowledged) as usize;
            if (1..=flow.kept.len()).contains(&count) {
                news |= flow.kept.len() >= FLOW_WINDOW;
                flow.kept.drain(..count);
                flow.injected = flow.injected.saturating_sub(count);
                flow.acknowledged = envelope.taken[class];
                self.gauges.full[class].store(false, Relaxed);
                (self.waiting_since, self.resend_after) = (None, FIRST_RESEND);
            }
        }
        if route.kind() == FrameKind::Receipt {
            let status = Status::from_bits(envelope.status);
            return news | (status != Status::Ok && self.fail(status));
        }
        let class = route.class() as usize;
        let flow = &mut self.flows[class];
        let place = envelope.sequence.wrapping_sub(flow.taken) as usize;
        if place >= FLOW_WINDOW || self.refusal != Status::Ok {
            self.receipt_due = true;
            return news;
        }
        flow.arrived.resize(flow.arrived.len().max(place + 1), None);
        flow.arrived[place] = Some(parcel);
        if place == 0 {
            self.gauges.ready[class].store(true, Relaxed);
        }
        news || place == 0
    }

    pub fn has_output(&self) -> bool {
        self.receipt_due || self.flows.iter().any(|flow| flow.injected < flow.kept.len())
    }

    /// Offers the network what is waiting to go, until it declines. Returns whether any went.
    pub fn inject(&mut self, network: &mut impl FnMut(Route, Parcel) -> bool) -> bool {
        let mut moved = false;
        for flow in &mut self.flows {
            while flow
                .kept
                .get(flow.injected)
                .is_some_and(|(route, parcel)| network(*route, parcel.clone()))
            {
                flow.injected += 1;
                moved = true;
            }
        }
        if self.receipt_due {
            let envelope = Envelope { status: self.refusal.into_bits(), ..self.stamp() };
            let (route, parcel) = receipt(self.ends, envelope);
            self.receipt_due = !network(route, parcel);
            moved |= !self.receipt_due;
        }
        moved
    }

    /// Whether every packet has been taken, or never will be.
    pub fn is_delivered(&self) -> bool {
        self.flows.iter().all(|flow| flow.kept.is_empty())
    }

    fn has_failed(&self) -> bool {
        self.gauges.failure.load(Relaxed) != Status::Ok.into_bits()
    }

    /// Gives the peer up. A dead one's last packets may still be on their way, and are taken.
    fn fail(&mut self, status: Status) -> bool {
        if self.has_failed() {
            return false;
        }
        self.gauges.failure.store(status.into_bits(), Relaxed);
        for (flow, full) in self.flows.iter_mut().zip(&self.gauges.full) {
            flow.kept.clear();
            flow.injected = 0;
            full.store(false, Relaxed);
        }
        if status == Status::Unreachable {
            self.refusal = status;
        }
        true
    }

    /// Its context has stopped. What it sent is still delivered.
    pub fn close(&mut self) {
        self.refusal = Status::PeerDead;
        for flow in &mut self.flows {
            self.receipt_due |= !std::mem::take(&mut flow.arrived).is_empty();
        }
    }

    /// Packets may just have been lost, or a way may have opened to tell the peer of a failure.
    pub fn routes_changed(&mut self) {
        self.resend_after = FIRST_RESEND;
        self.receipt_due |= self.refusal == Status::Unreachable;
    }

    /// Runs the timers. Only a `disturbed` network loses packets, so a healthy one never resends
    /// however slow the peer. Returns whether the peer has just become unreachable.
    pub fn tick(&mut self, now: Duration, connected: bool, disturbed: bool) -> bool {
        self.receipt_due |= self.flows.iter().any(|flow| flow.taken != flow.told);
        if connected {
            self.cut_since = None;
        } else if self.gauges.awaited.swap(false, Relaxed) | !self.is_delivered() {
            return now - *self.cut_since.get_or_insert(now) >= PATIENCE
                && self.fail(Status::Unreachable);
        }
        if disturbed
            && !self.is_delivered()
            && now - *self.waiting_since.get_or_insert(now) >= self.resend_after
        {
            self.flows.iter_mut().for_each(|flow| flow.injected = 0);
            (self.waiting_since, self.resend_after) =
                (Some(now), PATIENCE.min(2 * self.resend_after));
        }
        false
    }
}
