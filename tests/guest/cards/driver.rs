//! The driver alone, doing what the API never would.

use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use toroid_card::bus::HostRange;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::registers::{ContextState, Vector, context};
use toroid_card::{
    Access, BufferKey, BufferKind, Bus, BusError, ContextBus, Descriptor, Iova, Node, Opcode,
    Status,
};
use toroid_driver::vfio::{Device, Obstacle, Share, VfioBus, VfioContext};
use toroid_driver::{Card, Context, DriverError, Membership, PeerAddress, Queue};

const KEY: BufferKey = BufferKey::new().with_generation(1);
const LEN: usize = 40_000;
const LONG: Duration = Duration::from_secs(10);

fn open(node: usize) -> Result<Device, DriverError> {
    Device::open(&toroid_rdma::settings::pci_tree().unwrap().cards()[node], Duration::ZERO)
}

fn lone_context() -> VfioContext {
    open(0).unwrap().identify().unwrap().bus().claim_context().unwrap()
}

/// Bytes that start and end inside a page.
struct Memory(MmapRaw);

impl Memory {
    fn filled(byte: u8) -> Memory {
        let mut pages = MmapMut::map_anon(LEN + 3).unwrap();
        pages.fill(byte);
        Memory(pages.into())
    }

    fn map(&self, bus: &mut VfioContext, access: Access) -> Result<Iova, BusError> {
        let start = self.0.as_mut_ptr().wrapping_add(3);
        // SAFETY: the pages stay pinned, and Rust only reads them between transfers.
        unsafe { bus.dma_map(HostRange { start, len: LEN, access, file: None }) }
    }

    fn is_all(&self, byte: u8) -> bool {
        // SAFETY: the bytes are inside the mapping.
        (3..LEN + 3).all(|at| unsafe { self.0.as_ptr().add(at).read_volatile() } == byte)
    }
}

/// A context on each card.
struct Pair {
    near: Context<VfioContext>,
    far: Context<VfioContext>,
    /// The other share of the far card.
    neighbor: VfioBus,
    transfers: Queue,
    commands: Queue,
}

impl Pair {
    fn new() -> Pair {
        let lent = open(1).unwrap();
        let (grant, fds) = lent.lend();
        let borrowed = Device::borrowed(grant, fds.map(|fd| fd.try_clone_to_owned().unwrap()));
        let share = |device, index| VfioBus::new(device, Share { index, count: 2 }).unwrap();
        let neighbor = share(lent, 0);
        let cards =
            [open(0).unwrap().identify().unwrap(), Card::identify(share(borrowed, 1)).unwrap()];
        let buses = [0, 1].map(|node| {
            cards[usize::from(node)].reset("2x1x1".parse().unwrap(), Node(node)).unwrap();
            (node, cards[usize::from(node)].bus().claim_context().unwrap())
        });
        let peers = &buses
            .each_ref()
            .map(|(node, bus)| PeerAddress { node: Node(*node), context: bus.id() });
        let [near, far] = buses.map(|(node, bus)| {
            Context::start(bus, Membership { peers, own_index: node.into(), job_key: 5 }).unwrap()
        });
        Pair { near, far, neighbor, transfers: Queue::for_peer(1), commands: Queue::for_commands() }
    }

    fn expose(&mut self, address: Iova) -> Status {
        let control = DescriptorControl::new().with_buffer_kind(BufferKind::ReadWrite);
        complete(&mut self.far, &mut self.commands, control.with_opcode(Opcode::Expose), address)
    }

    fn transfer(&mut self, opcode: Opcode, local: Iova) -> Status {
        let control = DescriptorControl::new().with_opcode(opcode).with_peer(1);
        complete(&mut self.near, &mut self.transfers, control, local)
    }

    /// Exposes zeros on the far card, and maps ones on the near.
    fn ready(&mut self) -> [(Memory, Iova); 2] {
        let (source, target) = (Memory::filled(1), Memory::filled(0));
        let from = source.map(self.near.bus(), Access::Write).unwrap();
        let to = target.map(self.far.bus(), Access::Write).unwrap();
        assert_eq!(self.expose(to), Status::Ok);
        [(source, from), (target, to)]
    }
}

fn complete(
    on: &mut Context<VfioContext>,
    queue: &mut Queue,
    control: DescriptorControl,
    at: Iova,
) -> Status {
    let (control, data) = (control.with_signal(true), Descriptor::pointing_at(at, LEN as u64));
    on.post(queue, Descriptor { control, key: KEY, data, ..Descriptor::default() }).unwrap();
    let began = Instant::now();
    loop {
        match on.next_event() {
            Some(event) => return event.control.status(),
            None => assert!(began.elapsed() < LONG, "no event came"),
        }
    }
}

pub fn dma_to_an_unmapped_address_is_an_error_event_and_writes_nothing() {
    let mut pair = Pair::new();
    let [(source, from), (target, to)] = pair.ready();
    pair.near.bus().dma_unmap(from, LEN);
    for address in [from, Iova(0), Iova(0xfee0_0000), Iova(u64::MAX - 9)] {
        assert_eq!(pair.transfer(Opcode::Get, address), Status::Fault);
        assert_eq!(pair.transfer(Opcode::Put, address), Status::Fault);
    }
    assert!(source.is_all(1) && target.is_all(0));

    let from = source.map(pair.near.bus(), Access::Read).unwrap();
    assert_eq!(pair.transfer(Opcode::Put, from), Status::Ok);
    assert!(target.is_all(1));

    pair.far.bus().dma_unmap(to, LEN);
    let later = Memory::filled(2);
    let from = later.map(pair.near.bus(), Access::Read).unwrap();
    assert_eq!(pair.transfer(Opcode::Put, from), Status::Fault);
    assert!(target.is_all(1));
}

pub fn the_iommu_keeps_the_card_from_writing_a_read_only_map() {
    let mut pair = Pair::new();
    let [(source, _), _target] = pair.ready();
    let read_only = source.map(pair.near.bus(), Access::Read).unwrap();
    assert_eq!(pair.transfer(Opcode::Get, read_only), Status::Fault);
    assert!(source.is_all(1));
}

pub fn a_context_whose_rings_are_unmapped_faults() {
    let (mut bus, memory) = (lone_context(), Memory::filled(0));
    let mapped = memory.map(&mut bus, Access::Write).unwrap();
    let places =
        [context::DESCRIPTOR_RING, context::EVENT_RING, context::STATUS_BLOCK, context::PEER_TABLE];
    (1..)
        .zip(places)
        .for_each(|(n, place)| bus.write(place, mapped.0.next_multiple_of(64) + n * 1024));
    let counts =
        [context::DESCRIPTOR_ENTRIES, context::EVENT_ENTRIES, context::PEER_COUNT, context::ENABLE];
    counts.into_iter().for_each(|register| bus.write(register, 1));
    assert_eq!(bus.read(context::STATE), ContextState::Running as u64);
    bus.dma_unmap(mapped, LEN);
    bus.write(context::DOORBELL, 0);
    assert_eq!(bus.read(context::STATE), ContextState::Faulted as u64);
}

pub fn an_armed_vector_interrupts_once_and_no_other_does() {
    let mut pair = Pair::new();
    let [(_source, from), _target] = pair.ready();
    let lines = [pair.near.bus(), pair.far.bus()].map(|bus| Vector::ALL.map(|v| bus.interrupt(v)));
    let lines = lines.as_flattened();
    for (armed, expected) in [
        (Some(Vector::Waiter), [1, 0, 0, 0]),
        (None, [1, 0, 0, 0]),
        (Some(Vector::Service), [1, 1, 0, 0]),
    ] {
        armed.into_iter().for_each(|vector| pair.near.arm(vector).unwrap());
        assert_eq!(pair.transfer(Opcode::Put, from), Status::Ok);
        for (line, expected) in lines.iter().zip(expected) {
            let ticket = line.ticket();
            line.wait(
                ticket,
                Some(if ticket < expected { LONG } else { Duration::from_millis(10) }),
            );
            assert_eq!(line.ticket(), expected);
        }
    }
}

pub fn an_evicted_share_is_stopped_and_unmapped() {
    let mut pair = Pair::new();
    let [(_source, from), (target, _)] = pair.ready();
    pair.neighbor.evict(1).unwrap();
    assert_eq!(pair.transfer(Opcode::Put, from), Status::PeerDead);
    assert!(target.is_all(0));
    let bus = pair.far.bus();
    assert_eq!(bus.read(context::STATE), ContextState::Stopped as u64);
    bus.write(context::ENABLE, 1);
    assert_eq!(
        bus.read(context::STATE),
        ContextState::Faulted as u64,
        "its rings are still mapped"
    );
}

pub fn v2_a_39_bit_iommu_bounds_the_budget() {
    let budget = lone_context().dma_budget().unwrap();
    // Less the first page, and the megabyte of interrupt messages.
    assert_eq!(budget.bytes, (1 << 39) - budget.page_bytes as u64 - (1 << 20));
    assert_eq!((budget.entries, budget.entries_used, budget.bytes_used), (65535, 0, 0));
}

pub fn r7_the_memlock_limit_is_named() {
    let (mut bus, memory) = (lone_context(), Memory::filled(0));
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
    setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, hard).unwrap();
    let outcomes = [(); 2].map(|()| memory.map(&mut bus, Access::Write));
    setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard).unwrap();
    let [Ok(_), Err(BusError::Exhausted(message))] = &outcomes else { panic!("{outcomes:?}") };
    assert!(
        ["80 KiB", "64 KiB", "ulimit -l"].iter().all(|part| message.contains(part)),
        "{message}"
    );
}

pub fn a_card_in_use_is_refused_by_name() {
    let holder = open(0).unwrap();
    assert!(matches!(open(0), Err(DriverError::Obstacle(Obstacle::InUse { .. }))));
    drop(holder);
    open(0).unwrap();
}
