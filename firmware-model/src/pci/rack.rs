//! All of a server's cards behind one lock, so that no DMA is under way while a message is handled.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use toroid_card::bus::Sweep;
use toroid_card::pci::PciId;
use toroid_card::registers::link;
use toroid_card::{Node, Port, Torus};

use super::card::PciCard;
use crate::lock;
use crate::routed::LocalTorus;
use crate::router::Faults;

/// Sweeps after a write, in the thread that took it. They see a small transfer there and back.
const PROMPT_SWEEPS: usize = 4;

/// How often the cards look at what waits on a timer, or on room in an event ring.
const TICK: Duration = Duration::from_micros(500);

pub(super) struct Rack {
    cards: Mutex<Vec<PciCard>>,
    /// Held while waiting for the cards, so that the worker cannot take them twice in a row.
    turnstile: Mutex<()>,
    torus: Torus,
    network: LocalTorus,
    worker: OnceLock<Thread>,
}

impl Rack {
    pub fn start(torus: Torus, faults: Faults, id: PciId) -> io::Result<Arc<Rack>> {
        let network = LocalTorus::new(torus, faults)?;
        let cards = torus.nodes().map(|node| PciCard::new(id, network.clone(), (torus, node)));
        let (cards, turnstile, worker) =
            (Mutex::new(cards.collect()), Mutex::new(()), OnceLock::new());
        let rack = Arc::new(Rack { cards, turnstile, torus, network, worker });
        let worked = rack.clone();
        let worker = thread::Builder::new().name("cards".into()).spawn(move || worked.work())?;
        rack.worker.get_or_init(|| worker.thread().clone());
        Ok(rack)
    }

    /// Acts on a card in a way that gives it no work.
    pub fn with<R>(&self, node: Node, act: impl FnOnce(&mut PciCard) -> R) -> R {
        act(&mut self.cards()[usize::from(node.0)])
    }

    /// Acts on a card, and sees to the work that follows.
    pub fn stir(&self, node: Node, act: impl FnOnce(&mut PciCard)) {
        let mut cards = self.cards();
        act(&mut cards[usize::from(node.0)]);
        let at_rest =
            (0..PROMPT_SWEEPS).map(|_| self.sweep(&mut cards)).find(|sweep| !sweep.progressed);
        drop(cards);
        if at_rest.is_none_or(|sweep| sweep.unfinished) {
            self.worker.wait().unpark();
        }
    }

    pub fn read(&self, node: Node, offset: usize) -> u64 {
        let mut cards = self.cards();
        let number = |far: Node| lock(&cards[usize::from(far.0)].registers).place().1.0;
        let neighbors = Port::ALL.map(|port| self.torus.neighbor(node, port).map_or(0, number));
        let mut settled = false;
        let value = cards[usize::from(node.0)].read(offset, |port, register| match register {
            link::NEIGHBOR => neighbors[port.index()].into(),
            _ => {
                settled = true;
                self.network.read_link(node, port, register)
            }
        });
        if settled {
            // Reading a link moves packets, which the contexts must then take.
            self.worker.wait().unpark();
        }
        value
    }

    fn cards(&self) -> MutexGuard<'_, Vec<PciCard>> {
        let _turn = lock(&self.turnstile);
        lock(&self.cards)
    }

    fn sweep(&self, cards: &mut [PciCard]) -> Sweep {
        let before = self.network.settle();
        let contexts = cards.iter_mut().flat_map(PciCard::sweep);
        let after = std::iter::once_with(|| self.network.settle());
        contexts.chain(after).fold(Sweep { unfinished: false, ..before }, |total, part| Sweep {
            progressed: total.progressed | part.progressed,
            unfinished: total.unfinished | part.unfinished,
        })
    }

    fn work(&self) {
        loop {
            let sweep = self.sweep(&mut self.cards());
            match (sweep.progressed, sweep.unfinished) {
                (true, _) => {}
                (false, true) => thread::park_timeout(TICK),
                (false, false) => thread::park(),
            }
        }
    }
}
