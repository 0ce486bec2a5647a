//! A host with no driver: one context that is its own peer, and the memory that it is given.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use memmap2::{MmapMut, MmapRaw};
use toroid_card::bus::HostRange;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::host::{ORIGIN, PeerEntry, StatusBlock};
use toroid_card::registers::{ContextState, context};
use toroid_card::ring::{Consumer, Mapped, Producer};
use toroid_card::{
    Access, BufferKey, BufferKind, Bus, ContextBus, Descriptor, Event, Iova, Opcode, Status,
};
use toroid_firmware_model::direct::DirectBus;
use zerocopy::transmute;

pub const EVENTS: usize = 4;
const DESCRIPTORS: usize = 8;

const STATUS_BLOCK: usize = 0;
const PEER_TABLE: usize = 256;
const DESCRIPTOR_RING: usize = 1024;
const EVENT_RING: usize = 2048;
const CONTROL_BYTES: usize = 4096;
const RETIRED: usize = PEER_TABLE + offset_of!(PeerEntry, retired);
const FETCHED: usize = STATUS_BLOCK + offset_of!(StatusBlock, descriptors_fetched);
const CONSUMED: usize = STATUS_BLOCK + offset_of!(StatusBlock, events_consumed);
const COMMANDS: usize = STATUS_BLOCK + offset_of!(StatusBlock, commands_retired);

/// Memory that is filled with one byte, and mapped but for a margin at each end.
pub struct Region {
    memory: MmapRaw,
    pub address: Iova,
    pub len: u64,
}

const MARGIN: usize = 64;

impl Region {
    /// How many of its bytes, margins included, are `byte`.
    pub fn count(&self, byte: u8) -> u64 {
        self.bytes().iter().filter(|found| **found == byte).count() as u64
    }

    /// Whether all but its first `len` bytes are `byte`, margins included.
    pub fn is_filled_from(&self, len: usize, byte: u8) -> bool {
        self.bytes()[..MARGIN].iter().chain(&self.bytes()[MARGIN + len..]).all(|it| *it == byte)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the engine runs only when this thread calls it.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.memory.len()) }
    }

    fn at(&self, offset: usize) -> NonNull<u8> {
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(MARGIN + offset)).unwrap()
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the callers' offsets are aligned, and inside the region.
        unsafe { self.at(offset).cast().as_ref() }
    }
}

type Card = <DirectBus as Bus>::Context;

fn region(card: &mut impl ContextBus, len: usize, byte: u8, access: Access) -> Region {
    let mut memory = MmapMut::map_anon(len + 2 * MARGIN).unwrap();
    memory.fill(byte);
    let range = HostRange { start: memory[MARGIN..].as_mut_ptr(), len, access, file: None };
    // SAFETY: each test keeps its regions for as long as it runs the engine.
    let address = unsafe { card.dma_map(range) }.unwrap();
    Region { memory: memory.into(), address, len: len as u64 }
}

pub struct Bench<C = Card> {
    pub card: C,
    descriptors: Producer<Mapped>,
    events: Consumer<Mapped>,
    control: Region,
    slots: u32,
}

impl Bench {
    pub fn new() -> Bench {
        Bench::with(|_, value| value)
    }

    /// `tamper` is given each register of the set-up and its right value, and says what to write.
    pub fn with(tamper: impl Fn(usize, u64) -> u64) -> Bench {
        let mut card = DirectBus::new(1).claim_context().unwrap();
        let plug = card.wire_mut().plug();
        card.wire_mut().cable(vec![plug]).unwrap();
        Bench::on(card, tamper)
    }
}

impl<C: ContextBus> Bench<C> {
    /// The same on any context that has been cabled.
    pub fn on(mut card: C, tamper: impl Fn(usize, u64) -> u64) -> Self {
        let control = region(&mut card, CONTROL_BYTES, 0, Access::Write);
        for count in [RETIRED, FETCHED, CONSUMED, COMMANDS] {
            control.word(count).store(ORIGIN, std::sync::atomic::Ordering::Release);
        }
        let address = |offset: usize| control.address.offset(offset as u64).0;
        for (register, value) in [
            (context::PEER_COUNT, 1),
            (context::OWN_INDEX, 0),
            (context::PEER_TABLE, address(PEER_TABLE)),
            (context::STATUS_BLOCK, address(STATUS_BLOCK)),
            (context::DESCRIPTOR_RING, address(DESCRIPTOR_RING)),
            (context::EVENT_RING, address(EVENT_RING)),
            (context::DESCRIPTOR_ENTRIES, DESCRIPTORS as u64),
            (context::EVENT_ENTRIES, EVENTS as u64),
            (context::ENABLE, 1),
        ] {
            card.write(register, tamper(register, value));
        }
        // SAFETY: the rings and their counts are in `control`, which lives beside them.
        let ring = |ring, count| unsafe { Mapped::new(control.at(ring), control.at(count)) };
        let descriptors = Producer::new(ring(DESCRIPTOR_RING, FETCHED), DESCRIPTORS);
        let events = Consumer::new(ring(EVENT_RING, CONSUMED), EVENTS);
        Bench { card, descriptors, events, control, slots: 0 }
    }

    pub fn state(&mut self) -> ContextState {
        ContextState::from_bits(self.card.read(context::STATE) as u8)
    }

    pub fn region(&mut self, len: usize, byte: u8, access: Access) -> Region {
        region(&mut self.card, len, byte, access)
    }

    /// Writes a descriptor and the doorbell, and gives the card no other time.
    pub fn post(&mut self, descriptor: Descriptor) {
        assert!(self.descriptors.has_room());
        self.descriptors.push(transmute!(descriptor));
        self.card.write(context::DOORBELL, self.descriptors.count());
    }

    /// Lets the card do all that it can.
    pub fn wait(&mut self) {
        while self.card.sweep().progressed {}
    }

    /// Every event, until the card has no more.
    pub fn events(&mut self) -> Vec<Event> {
        let next = || {
            self.wait();
            self.events.pop().map(|entry| transmute!(entry))
        };
        std::iter::from_fn(next).collect()
    }

    /// Transfers retired so far.
    pub fn retired(&self) -> u64 {
        self.control.word(RETIRED).load(Acquire).wrapping_sub(ORIGIN)
    }

    /// Posts a descriptor, and returns the status of the one event that follows.
    #[track_caller]
    pub fn outcome(&mut self, descriptor: Descriptor) -> Status {
        self.post(descriptor);
        let events = self.events();
        assert_eq!(events.len(), 1, "{events:?}");
        events[0].control.status()
    }

    pub fn expose(&mut self, region: &Region, kind: BufferKind) -> BufferKey {
        self.expose_part(region, region.len, kind)
    }

    /// Exposes the region's first `len` bytes.
    pub fn expose_part(&mut self, region: &Region, len: u64, kind: BufferKind) -> BufferKey {
        self.slots += 1;
        let key = BufferKey::new().with_slot(self.slots).with_generation(1);
        assert_eq!(self.outcome(exposure(key, kind, region.address, len)), Status::Ok);
        key
    }
}

/// A signalled descriptor that raises no event at the target.
pub fn descriptor(opcode: Opcode, key: BufferKey, address: Iova, len: u64) -> Descriptor {
    let control = DescriptorControl::new().with_opcode(opcode).with_signal(true);
    Descriptor { control, key, offset: 0, tag: 0, data: Descriptor::pointing_at(address, len) }
}

pub fn exposure(key: BufferKey, kind: BufferKind, address: Iova, len: u64) -> Descriptor {
    let mut command = descriptor(Opcode::Expose, key, address, len);
    command.control.set_buffer_kind(kind);
    command
}
