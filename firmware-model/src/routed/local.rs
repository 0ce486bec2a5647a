//! A whole torus of cards in one process, cabled through their routers. It has no thread: whoever
//! polls any of its wires moves every card's packets.

use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use toroid_card::bus::Sweep;
use toroid_card::registers::link;
use toroid_card::{ContextId, Node, Port, Torus};

use super::ring_cable::{Inlets, RingCable, inlet_bytes};
use super::{Keeper, RoutedWire, Seat, Station, TICK};
use crate::router::Faults;
use crate::{LinkCounters, lock};

/// The wire of a context on a [`LocalTorus`].
pub type LocalWire = RoutedWire<LocalCard>;

struct Private(MmapRaw);

// SAFETY: an anonymous mapping is zeroed and aligned, and `at` stays inside it.
unsafe impl Inlets for Private {
    fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset + len <= self.0.len());
        NonNull::new(self.0.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not at zero")
    }

    fn is_alive(&self) -> bool {
        true
    }
}

struct Network {
    stations: Vec<Station>,
    clock: Box<dyn Fn() -> Duration + Send>,
    ticked: Duration,
    /// Something has moved since the last tick.
    stirred: bool,
}

impl Network {
    fn step(&mut self) -> bool {
        let moved = self.stations.iter_mut().fold(false, |moved, station| station.pump() | moved);
        self.stirred |= moved;
        let now = (self.clock)();
        if now < self.ticked + TICK {
            return moved;
        }
        self.stations.iter_mut().for_each(|station| station.tick(now));
        (self.ticked, self.stirred) = (now, false);
        let moved_since = self.stations.iter_mut().fold(false, |any, station| station.pump() | any);
        self.stirred = moved_since;
        moved || moved_since
    }
}

/// The cards' routers and the cables between them. Clones are the same torus.
#[derive(Clone)]
pub struct LocalTorus {
    torus: Torus,
    network: Arc<Mutex<Network>>,
}

impl LocalTorus {
    /// A torus whose faults count their time from now.
    pub fn new(torus: Torus, faults: Faults) -> io::Result<LocalTorus> {
        let start = Instant::now();
        LocalTorus::with_clock(torus, faults, move || start.elapsed())
    }

    /// A torus that reads the time from `clock`, and so does the same whenever that does.
    pub fn with_clock(
        torus: Torus,
        faults: Faults,
        clock: impl Fn() -> Duration + Send + 'static,
    ) -> io::Result<LocalTorus> {
        let map = |_| {
            let memory = Private(MmapMut::map_anon(inlet_bytes(Port::ALL.len()))?.into());
            memory.prepare(Port::ALL.len());
            Ok(Arc::new(memory))
        };
        let inlets = torus.nodes().map(map).collect::<io::Result<Vec<_>>>()?;
        let end = |node: Node, port: Port| (inlets[usize::from(node.0)].clone(), port.index());
        let now = clock();
        let station = |node| {
            let mut station = Station::new(Seat { torus, node, slot: 0, slots: 1 }, &faults);
            for port in Port::ALL {
                if let Some(far) = torus.neighbor(node, port) {
                    station.plug(
                        port,
                        Box::new(RingCable::new(end(node, port), end(far, port.opposite()))),
                    );
                }
            }
            station.tick(now);
            station
        };
        let stations = torus.nodes().map(station).collect();
        let network = Network { stations, clock: Box::new(clock), ticked: now, stirred: true };
        Ok(LocalTorus { torus, network: Arc::new(Mutex::new(network)) })
    }

    fn lock(&self) -> MutexGuard<'_, Network> {
        lock(&self.network)
    }

    /// The wire of one context. See [`RoutedWire::new`] for `wake`.
    ///
    /// # Panics
    /// If the torus has no such node.
    pub fn wire(
        &self,
        node: Node,
        context: ContextId,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> LocalWire {
        assert!(
            u32::from(node.0) < self.torus.node_count(),
            "{} has no node {}",
            self.torus,
            node.0
        );
        RoutedWire::new(LocalCard { torus: self.clone(), node }, context, wake)
    }

    /// Gives each router one turn. Returns whether anything moved.
    pub fn step(&self) -> bool {
        self.lock().step()
    }

    /// Moves every packet as far as it can go now, and says whether to call again in a while.
    pub fn settle(&self) -> Sweep {
        let mut network = self.lock();
        let progressed =
            std::iter::repeat_with(|| network.step()).take_while(|&moved| moved).count() > 0;
        Sweep {
            progressed,
            unfinished: network.stirred || network.stations.iter().any(Station::needs_ticks),
        }
    }

    /// Reads the register at `offset` in the block of one of `node`'s links.
    pub fn read_link(&self, node: Node, port: Port, offset: usize) -> u64 {
        self.settle();
        let (station, counters) =
            (&self.lock().stations[usize::from(node.0)], LinkCounters::default());
        station.publish(port, &counters);
        match offset {
            link::STATE => station.link_state(port) as u64,
            link::NEIGHBOR => self.torus.neighbor(node, port).map_or(0, |far| far.0.into()),
            _ => counters.read(offset),
        }
    }

    /// Zeroes `node`'s link counters, as a reset does. Its router goes on forwarding.
    pub fn reset(&self, node: Node) {
        self.lock().stations[usize::from(node.0)].clear_counters();
    }
}

/// One card of a [`LocalTorus`].
#[derive(Clone)]
pub struct LocalCard {
    torus: LocalTorus,
    node: Node,
}

impl Keeper for LocalCard {
    fn with<R>(&self, act: impl FnOnce(&mut Station) -> R) -> R {
        let mut network = self.torus.lock();
        network.stirred = true;
        act(&mut network.stations[usize::from(self.node.0)])
    }

    fn poll(&self) -> bool {
        self.torus.settle().progressed
    }

    fn sweep(&self) -> Sweep {
        self.torus.settle()
    }
}
