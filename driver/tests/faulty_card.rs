//! The driver against a fake card that keeps state, takes its time, and can fail at any point.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use toroid_card::bus::HostRange;
use toroid_card::registers::{
    CARD_ID, CONTRACT_REVISION, ContextState, LinkState, SETTLE_MILLIS, Shape, Vector, card,
    context, link, link_block,
};
use toroid_card::{
    Bus, BusError, ContextBus, ContextId, Descriptor, Interrupt, Iova, Node, Port, Torus,
};
use toroid_driver::{Card, Context, DriverError, Membership, PeerAddress, Queue};

const NEVER: u64 = u64::MAX;
const CONTEXT_PAGE: usize = toroid_card::registers::context_page(ContextId(0));

struct State {
    registers: HashMap<usize, u64>,
    /// A register that takes a new value after so many more reads.
    pending: Option<(usize, u64, u64)>,
    /// How many reads a reset takes, and how many starting or stopping the context does.
    reset_reads: u64,
    enable_reads: u64,
    starts_as: ContextState,
    /// After this many reads it has left the bus.
    lifetime: u64,
    reads: u64,
    writes: Vec<usize>,
    /// The context's state at the time that it lost its maps.
    released_while: Option<u64>,
}

#[derive(Clone)]
struct Fake(Arc<Mutex<State>>);

impl Fake {
    fn new(change: impl FnOnce(&mut State)) -> Fake {
        let mut state = State {
            registers: [(card::ID, CARD_ID), (card::REVISION, CONTRACT_REVISION), (card::READY, 1)]
                .into(),
            pending: None,
            reset_reads: 3,
            enable_reads: 3,
            starts_as: ContextState::Running,
            lifetime: NEVER,
            reads: 0,
            writes: Vec::new(),
            released_while: None,
        };
        change(&mut state);
        Fake(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// All of "Start-up" in the hardware manual.
    fn start(&self) -> Result<Context<FakeContext>, DriverError> {
        let card = Card::identify(self.clone())?;
        card.reset("4x3x2".parse().unwrap(), Node(5))?;
        let peers = &[PeerAddress { node: Node(5), context: ContextId(0) }];
        Context::start(card.bus().claim_context()?, Membership { peers, own_index: 0, job_key: 1 })
    }
}

impl Bus for Fake {
    type Context = FakeContext;

    fn read(&self, offset: usize) -> u64 {
        let state = &mut *self.state();
        state.reads += 1;
        state.pending = match state.pending {
            Some((register, value, 0)) => state.registers.insert(register, value).and(None),
            pending => pending.map(|(register, value, reads)| (register, value, reads - 1)),
        };
        if state.reads > state.lifetime {
            u64::MAX
        } else {
            *state.registers.get(&offset).unwrap_or(&0)
        }
    }

    fn write(&self, offset: usize, value: u64) {
        const ENABLE: usize = CONTEXT_PAGE + context::ENABLE;
        let state = &mut *self.state();
        state.writes.push(offset);
        match offset {
            // A card in reset ignores writes.
            _ if state.registers[&card::READY] == 0 => {}
            card::RESET => {
                state.registers.insert(card::READY, 0);
                state.pending = Some((card::READY, 1, state.reset_reads));
            }
            ENABLE => {
                let next = if value == 1 { state.starts_as } else { ContextState::Stopped };
                state.pending =
                    Some((CONTEXT_PAGE + context::STATE, next as u64, state.enable_reads));
            }
            _ => drop(state.registers.insert(offset, value)),
        }
    }

    fn claim_context(&self) -> Result<FakeContext, BusError> {
        Ok(FakeContext(self.clone()))
    }
}

/// It never fetches a descriptor.
struct FakeContext(Fake);

impl ContextBus for FakeContext {
    fn id(&self) -> ContextId {
        ContextId(0)
    }

    fn read(&mut self, offset: usize) -> u64 {
        self.0.read(CONTEXT_PAGE + offset)
    }

    fn write(&mut self, offset: usize, value: u64) {
        self.0.write(CONTEXT_PAGE + offset, value);
    }

    unsafe fn dma_map(&mut self, _range: HostRange) -> Result<Iova, BusError> {
        Ok(Iova(1 << 30))
    }

    fn dma_unmap(&mut self, _address: Iova, _len: usize) {}

    fn interrupt(&self, _vector: Vector) -> Arc<dyn Interrupt> {
        unreachable!("the driver leaves waiting to its caller")
    }
}

impl Drop for FakeContext {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.released_while = state.registers.get(&(CONTEXT_PAGE + context::STATE)).copied();
    }
}

/// `action` gives up, after as long as the contract allows the card, and says at what.
#[track_caller]
fn assert_stuck<T>(at: &str, action: impl FnOnce() -> Result<T, DriverError>) {
    let start = Instant::now();
    let error = action().err().expect("the card never answers");
    assert!(matches!(error, DriverError::Stuck(_)) && error.to_string().contains(at), "{error}");
    assert!(start.elapsed() >= Duration::from_millis(SETTLE_MILLIS));
}

#[test]
fn a_slow_card_is_waited_for_and_enabled_last() {
    let fake = Fake::new(|_| {});
    let _context = fake.start().unwrap();
    let state = fake.state();
    assert_eq!(Shape::from(state.registers[&card::SHAPE]).torus(), Torus::new([4, 3, 2]).ok());
    assert_eq!(state.registers[&card::NODE], 5);
    assert_eq!(state.registers[&(CONTEXT_PAGE + context::STATE)], ContextState::Running as u64);
    assert_eq!(state.writes.last(), Some(&(CONTEXT_PAGE + context::ENABLE)));
}

#[test]
fn a_context_has_stopped_before_it_loses_its_maps() {
    let fake = Fake::new(|_| {});
    drop(fake.start().unwrap());
    assert_eq!(fake.state().released_while, Some(ContextState::Stopped as u64));
}

#[test]
fn v4_all_ones_at_any_read_of_start_up_means_that_the_card_is_gone() {
    let healthy = Fake::new(|_| {});
    let _context = healthy.start().unwrap();
    let reads = healthy.state().reads;
    for lifetime in 0..reads {
        let result = Fake::new(|state| state.lifetime = lifetime).start();
        assert!(matches!(result, Err(DriverError::Gone)), "after {lifetime} reads");
    }
}

#[test]
fn v4_a_card_that_goes_later_is_reported_in_place_of_a_wait() {
    let fake = Fake::new(|_| {});
    let mut context = fake.start().unwrap();
    fake.state().lifetime = 0;
    assert!(matches!(context.arm(Vector::Waiter), Err(DriverError::Gone)));
    assert!(matches!(context.stop(), Err(DriverError::Gone)));
}

#[test]
fn v4_an_unknown_revision_or_device_is_named_and_left_alone() {
    for (register, value, words) in
        [(card::REVISION, 77, "revision 77"), (card::ID, 0x8086, "0x8086")]
    {
        let fake = Fake::new(|state| _ = state.registers.insert(register, value));
        let error = fake.start().err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
        assert!(fake.state().writes.is_empty());
    }
}

#[test]
fn v4_a_reset_that_never_ends_is_given_up() {
    assert_stuck("reset", || Fake::new(|state| state.reset_reads = NEVER).start());
}

#[test]
fn a_context_that_never_starts_is_given_up() {
    assert_stuck("start a context", || Fake::new(|state| state.enable_reads = NEVER).start());
}

#[test]
fn a_context_that_faults_is_reported() {
    let result = Fake::new(|state| state.starts_as = ContextState::Faulted).start();
    assert!(matches!(result, Err(DriverError::Faulted(ContextId(0)))));
}

#[test]
fn a_post_is_one_write_and_no_read_until_the_card_stops_fetching() {
    let fake = Fake::new(|_| {});
    let (mut context, mut queue) = (fake.start().unwrap(), Queue::for_commands());
    let entries = fake.state().registers[&(CONTEXT_PAGE + context::DESCRIPTOR_ENTRIES)] as usize;
    fake.state().writes.clear();
    let reads = fake.state().reads;
    (0..entries).for_each(|_| context.post(&mut queue, Descriptor::default()).unwrap());
    assert_eq!(fake.state().writes, vec![CONTEXT_PAGE + context::DOORBELL; entries]);
    assert_eq!(fake.state().reads, reads);

    let mark = queue.mark();
    assert_stuck("fetch", || context.post(&mut queue, Descriptor::default()));
    assert_eq!(queue.mark(), mark);
}

#[test]
fn a_missing_or_crossed_cable_is_named_and_a_dead_link_is_not() {
    let check = |minus: (LinkState, u64)| {
        let fake = Fake::new(|state| {
            for (port, (link, neighbor)) in
                [(Port::XPlus, (LinkState::Up, 1)), (Port::XMinus, minus)]
            {
                state.registers.insert(link_block(port) + link::STATE, link as u64);
                state.registers.insert(link_block(port) + link::NEIGHBOR, neighbor);
            }
        });
        let outcome = Card::identify(fake).unwrap().check_cables("3".parse().unwrap(), Node(0));
        outcome.map_err(|error| error.to_string())
    };
    assert_eq!(check((LinkState::Up, 2)), Ok(()));
    assert_eq!(check((LinkState::Down, 0)), Ok(()));
    assert!(check((LinkState::Up, 1)).unwrap_err().contains("link -x of node 0 leads to node 2"));
    assert!(check((LinkState::Absent, 0)).unwrap_err().contains("has no cable"));
}
