//! One rank's card on the `routed` fabric. Its cables are rings in its neighbours' panels.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use toroid_card::bus::Sweep;
use toroid_card::registers::{LinkState, link};
use toroid_card::{Bus, BusError, ContextId, Node, Port};

use super::keeper::Kept;
use super::ring_cable::{Inlets, RingCable, inlet_bytes};
use super::{Keeper, RoutedWire, Seat, Station};
use crate::process::{FileAddress, ModelContext, Panel};
use crate::router::Faults;
use crate::{CardRegisters, lock};

/// The context number on the panel that holds a station's rings and link registers.
pub const ROUTER_PANEL: ContextId = ContextId(u16::MAX);

const FABRIC: &str = "routed";

// SAFETY: a panel's wire part is zeroed and aligned, and on a router's panel it has no other use.
unsafe impl Inlets for Panel {
    fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        self.wire_part(offset, len)
    }

    fn is_alive(&self) -> bool {
        use std::io::ErrorKind::{NotFound, PermissionDenied};
        !Panel::open(self.address())
            .is_err_and(|error| matches!(error.kind(), NotFound | PermissionDenied))
    }
}

/// Stops the router's thread when the bus and its last context have gone.
struct Card(Arc<Kept>);

impl Drop for Card {
    fn drop(&mut self) {
        self.0.stop();
    }
}

struct Claims {
    registers: CardRegisters,
    /// The panel of each context, which lives as long as the context.
    contexts: Vec<Weak<Panel>>,
}

/// One rank's view of its modelled card.
pub struct RoutedBus {
    seat: Seat,
    card: Arc<Card>,
    /// The panel of the node's router, if another rank runs that.
    router: OnceLock<Arc<Panel>>,
    claims: Mutex<Claims>,
}

impl RoutedBus {
    /// A card with no cables yet.
    pub fn new(seat: Seat, faults: Faults) -> Result<RoutedBus, BusError> {
        // A ring for each port, then one for each tether.
        let rings = Port::ALL.len() + usize::from(if seat.slot == 0 { seat.slots - 1 } else { 1 });
        let panel =
            Panel::create(FABRIC, (seat.torus, seat.node), ROUTER_PANEL, inlet_bytes(rings))?;
        panel.prepare(rings);
        let kept = Kept::new(Station::new(seat, &faults), Arc::new(panel));
        let claims = Claims {
            registers: CardRegisters::new(seat.contexts() * seat.slots),
            contexts: (0..seat.contexts()).map(|_| Weak::new()).collect(),
        };
        let card = Arc::new(Card(Arc::new(kept)));
        Ok(RoutedBus { seat, card, router: OnceLock::new(), claims: Mutex::new(claims) })
    }

    /// What its neighbours must be given to reach it.
    pub fn plug(&self) -> FileAddress {
        self.card.0.panel.address()
    }

    /// Plugs in the cables, once, given the plug of any node and slot. The faults' time starts here.
    ///
    /// The caller runs the result on a thread of its own, which forwards packets while the rank
    /// computes or sleeps, and ends when the bus and its contexts have been dropped.
    pub fn cable(
        &self,
        plug_of: impl Fn(Node, u16) -> FileAddress,
    ) -> Result<impl FnOnce() + Send + 'static, BusError> {
        let (Seat { torus, node, slot, slots }, kept) = (self.seat, self.card.0.clone());
        let open = |node, slot| Panel::reach(plug_of(node, slot)).map(Arc::new);
        let cable = |near, far| Box::new(RingCable::new((kept.panel.clone(), near), far));
        let tether_ring = |guest: u16| Port::ALL.len() + usize::from(guest) - 1;
        kept.with(|station| {
            if slot > 0 {
                let router = open(node, 0)?;
                station.tether(cable(tether_ring(1), (router.clone(), tether_ring(slot))));
                let _ = self.router.set(router);
                return Ok(());
            }
            for port in Port::ALL {
                if let Some(far) = torus.neighbor(node, port) {
                    station
                        .plug(port, cable(port.index(), (open(far, 0)?, port.opposite().index())));
                }
            }
            for guest in 1..slots {
                station.tether(cable(tether_ring(guest), (open(node, guest)?, tether_ring(1))));
            }
            Ok::<_, BusError>(())
        })?;
        kept.start();
        Ok(move || kept.serve())
    }

    /// Slows the timers down where ranks share cores, so that they leave the cores to the packets.
    pub fn set_crowding(&self, ranks_per_core: u32) {
        self.card.0.set_crowding(ranks_per_core);
    }

    fn claims(&self) -> MutexGuard<'_, Claims> {
        lock(&self.claims)
    }
}

impl Bus for RoutedBus {
    type Context = ModelContext<RoutedWire<RankKeeper>>;

    fn read(&self, offset: usize) -> u64 {
        let registers = &self.claims().registers;
        registers.read(offset, |port, offset| {
            self.card.0.publish();
            let header = self.router.get().unwrap_or(&self.card.0.panel).header();
            if offset == link::STATE && header.links_down.get() & 1 << port.index() != 0 {
                return LinkState::Down as u64;
            }
            registers
                .healthy_link(port, offset)
                .unwrap_or_else(|| header.links[port.index()].read(offset))
        })
    }

    fn write(&self, offset: usize, value: u64) {
        if self.claims().registers.write(offset, value) {
            self.card.0.with(Station::clear_counters);
        }
    }

    fn claim_context(&self) -> Result<Self::Context, BusError> {
        let (mut claims, seat) = (self.claims(), self.seat);
        let free = claims.contexts.iter().position(|panel| panel.strong_count() == 0);
        let free = free.ok_or_else(|| crate::card::contexts_exhausted(seat.contexts()))?;
        let id = ContextId(seat.slot * seat.contexts() + free as u16);
        let panel = Arc::new(Panel::create(FABRIC, (seat.torus, seat.node), id, 0)?);
        claims.contexts[free] = Arc::downgrade(&panel);
        let keeper = RankKeeper { card: self.card.clone(), panel: panel.clone() };
        let woken = panel.clone();
        let wire = RoutedWire::new(keeper, id, move || woken.header().signals.raise_armed());
        Ok(ModelContext::new(id, panel, wire))
    }
}

/// One context's hold on its rank's station.
#[derive(Clone)]
pub struct RankKeeper {
    card: Arc<Card>,
    panel: Arc<Panel>,
}

impl Keeper for RankKeeper {
    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut Station) -> R) -> R {
        self.card.0.with(act)
    }

    #[inline]
    fn poll(&self) -> bool {
        self.card.0.poll()
    }

    fn sweep(&self) -> Sweep {
        let leaving = self.panel.header().signals.is_armed();
        Sweep { progressed: self.card.0.sweep(leaving), unfinished: false }
    }
}
