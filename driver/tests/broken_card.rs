//! Cards that fail in ways that the model does not.

use std::collections::HashMap;
use std::sync::Mutex;

use toroid_card::bus::HostRange;
use toroid_card::registers::{
    CARD_ID, CONTRACT_REVISION, LinkState, Vector, card, context, link, link_block,
};
use toroid_card::{Bus, BusError, ContextBus, ContextId, Interrupt, Iova, Node, Port, Torus};
use toroid_driver::{Card, Context, DriverError, Membership, PeerAddress};

/// Registers that keep what is written, until a write to `leaves_at` takes the card off the bus.
#[derive(Default)]
struct Fake {
    registers: Mutex<HashMap<usize, u64>>,
    leaves_at: Option<usize>,
}

impl Fake {
    fn with(changes: &[(usize, u64)]) -> Fake {
        let healthy = [(card::ID, CARD_ID), (card::REVISION, CONTRACT_REVISION), (card::READY, 1)];
        Fake {
            registers: Mutex::new(healthy.iter().chain(changes).copied().collect()),
            leaves_at: None,
        }
    }
}

impl Bus for Fake {
    type Context = Fake;

    fn read(&self, offset: usize) -> u64 {
        let registers = self.registers.lock().unwrap();
        match self.leaves_at {
            Some(trigger) if registers.contains_key(&trigger) => u64::MAX,
            _ => registers.get(&offset).copied().unwrap_or(0),
        }
    }

    fn write(&self, offset: usize, value: u64) {
        self.registers.lock().unwrap().insert(offset, value);
    }

    fn claim_context(&self) -> Result<Fake, BusError> {
        Ok(Fake { leaves_at: self.leaves_at, ..Fake::default() })
    }
}

impl ContextBus for Fake {
    fn id(&self) -> ContextId {
        ContextId(0)
    }

    fn read(&mut self, offset: usize) -> u64 {
        Bus::read(self, offset)
    }

    fn write(&mut self, offset: usize, value: u64) {
        Bus::write(self, offset, value);
    }

    unsafe fn dma_map(&mut self, range: HostRange) -> Result<Iova, BusError> {
        Ok(Iova(range.start.addr() as u64))
    }

    fn dma_unmap(&mut self, _: Iova, _: usize) {}

    fn interrupt(&self, _: Vector) -> std::sync::Arc<dyn Interrupt> {
        unreachable!("no context gets that far")
    }
}

fn start(fake: Fake) -> DriverError {
    let steps = || {
        let card = Card::identify(fake)?;
        card.reset(Torus::SINGLE, Node(0))?;
        let peers = &[PeerAddress { node: Node(0), context: ContextId(0) }];
        Context::start(card.bus().claim_context()?, Membership { peers, own_index: 0, job_key: 1 })
    };
    steps().err().expect("the card is broken")
}

#[test]
fn a_card_that_reads_all_ones_is_gone_at_any_step() {
    for trigger in [card::ID, card::RESET, card::NODE, context::ENABLE] {
        let error = start(Fake { leaves_at: Some(trigger), ..Fake::with(&[]) });
        assert!(matches!(error, DriverError::Gone), "{error}");
    }
}

#[test]
fn a_reset_that_never_ends_is_given_up() {
    assert!(matches!(
        start(Fake::with(&[(card::READY, 0)])),
        DriverError::Stuck("finish its reset")
    ));
}

#[test]
fn a_context_that_never_starts_is_given_up() {
    assert!(matches!(start(Fake::with(&[])), DriverError::Stuck("start a context")));
}

#[test]
fn an_unknown_revision_or_device_is_refused() {
    assert!(matches!(start(Fake::with(&[(card::REVISION, 7)])), DriverError::Revision(7)));
    assert!(matches!(start(Fake::with(&[(card::ID, 5)])), DriverError::NotToroid(5)));
}

#[test]
fn a_missing_or_crossed_cable_is_named_and_a_dead_link_is_not() {
    let check = |state: LinkState, neighbor| {
        let [plus, minus] = [Port::XPlus, Port::XMinus].map(link_block);
        let fake = Fake::with(&[
            (plus + link::STATE, LinkState::Up as u64),
            (plus + link::NEIGHBOR, 1),
            (minus + link::STATE, state as u64),
            (minus + link::NEIGHBOR, neighbor),
        ]);
        let outcome = Card::identify(fake).unwrap().check_cables("3".parse().unwrap(), Node(0));
        outcome.map_err(|error| error.to_string())
    };
    assert_eq!(check(LinkState::Up, 2), Ok(()));
    assert_eq!(check(LinkState::Down, 0), Ok(()));
    assert!(check(LinkState::Up, 1).unwrap_err().contains("link -x of node 0 leads to node 2"));
    assert!(check(LinkState::Absent, 0).unwrap_err().contains("has no cable"));
}
