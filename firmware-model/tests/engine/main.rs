//! The engine as a host sees it: through its registers and mapped memory, and nothing else.

mod bench;
mod hostile;

use bench::{Bench, EVENTS, descriptor, exposure};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toroid_card::host::{INLINE_BYTES, MAX_BUFFERS, PEER_WINDOW};
use toroid_card::registers::{ContextState, Vector, context};
use toroid_card::{
    Access, BufferKey, BufferKind, ContextBus, Descriptor, EventKind, Iova, Opcode, Status,
};

/// One packet, and more than the link holds.
const LENGTHS: [usize; 2] = [8, 1 << 20];

#[test]
fn mapped_memory_is_copied_and_counted() {
    for len in LENGTHS {
        let mut bench = Bench::new();
        let [from, window, to] = [1, 2, 3].map(|byte| bench.region(len, byte, Access::Write));
        let key = bench.expose(&window, BufferKind::ReadWrite);
        assert_eq!(bench.outcome(descriptor(Opcode::Put, key, from.address, from.len)), Status::Ok);
        assert_eq!(bench.outcome(descriptor(Opcode::Get, key, to.address, to.len)), Status::Ok);
        assert_eq!((window.count(1), to.count(1), bench.retired()), (from.len, from.len, 2));
        let counters = [context::DOORBELLS, context::TRANSFERS, context::BYTES, context::EVENTS];
        assert_eq!(counters.map(|register| bench.card.read(register)), [3, 2, 2 * from.len, 3]);
    }
}

#[test]
fn unmapped_local_memory_gives_a_fault_and_no_byte_changes() {
    for len in LENGTHS {
        let mut bench = Bench::new();
        let [local, unmapped] = [(); 2].map(|()| bench.region(len, 1, Access::Write));
        let (window, constant) =
            (bench.region(len, 2, Access::Write), bench.region(len, 1, Access::Read));
        let key = bench.expose(&window, BufferKind::ReadWrite);
        bench.expose(&window, BufferKind::Receive);
        bench.card.dma_unmap(unmapped.address, len);
        for address in [Iova(0), Iova(u64::MAX), unmapped.address, local.address.offset(1)] {
            for opcode in [Opcode::Put, Opcode::Get, Opcode::Send] {
                assert_eq!(
                    bench.outcome(descriptor(opcode, key, address, local.len)),
                    Status::Fault
                );
            }
        }
        let get = descriptor(Opcode::Get, key, constant.address, constant.len);
        assert_eq!(bench.outcome(get), Status::Fault);
        assert_eq!([window.count(1), local.count(2), unmapped.count(2), constant.count(2)], [0; 4]);
        assert_eq!(bench.card.read(context::FAILURES), 13);
    }
}

#[test]
fn a_buffer_that_has_lost_its_map_gives_a_fault_and_no_byte_changes() {
    for len in LENGTHS {
        let mut bench = Bench::new();
        let [local, window] = [1, 2].map(|byte| bench.region(len, byte, Access::Write));
        let key = bench.expose(&window, BufferKind::ReadWrite);
        bench.expose(&window, BufferKind::Receive);
        bench.card.dma_unmap(window.address, len);
        for opcode in [Opcode::Put, Opcode::Get] {
            assert_eq!(
                bench.outcome(descriptor(opcode, key, local.address, local.len)),
                Status::Fault
            );
        }
        bench.post(descriptor(Opcode::Send, key, local.address, local.len));
        let events = bench.events();
        let heard: Vec<_> = events.iter().map(|e| (e.control.kind(), e.control.status())).collect();
        assert_eq!(
            heard,
            [EventKind::Received, EventKind::Completed].map(|kind| (kind, Status::Fault))
        );
        assert_eq!([window.count(1), local.count(2)], [0; 2]);
    }
}

#[test]
fn a_malformed_transfer_is_unsupported_and_the_context_runs_on() {
    let mut bench = Bench::new();
    let window = bench.region(1000, 2, Access::Write);
    let key = bench.expose(&window, BufferKind::ReadWrite);
    for (opcode, len) in [(Opcode::Invalid, 8), (Opcode::Get, 8)] {
        let mut malformed = descriptor(opcode, key, Iova(0), 0);
        malformed.control =
            malformed.control.with_inline(true).with_inline_len(len).with_signal(false);
        assert_eq!(bench.outcome(malformed), Status::Unsupported, "{opcode:?}");
    }
    assert_eq!((bench.state(), bench.retired(), window.count(0)), (ContextState::Running, 2, 0));
}

#[test]
fn an_overlong_inline_length_moves_no_more_than_a_descriptor_holds() {
    for (opcode, kind) in
        [(Opcode::Put, BufferKind::ReadWrite), (Opcode::Send, BufferKind::Receive)]
    {
        let mut bench = Bench::new();
        let window = bench.region(1000, 2, Access::Write);
        let mut overlong = descriptor(opcode, bench.expose(&window, kind), Iova(0), 0);
        overlong.control = overlong.control.with_inline(true).with_inline_len(255);
        bench.post(overlong);
        assert_eq!(bench.events().pop().unwrap().length, INLINE_BYTES as u64);
        assert_eq!(window.count(0), INLINE_BYTES as u64);
    }
}

#[test]
fn a_malformed_exposure_is_refused() {
    let mut bench = Bench::new();
    let (window, constant) = (bench.region(8, 0, Access::Write), bench.region(8, 0, Access::Read));
    let taken = bench.expose(&window, BufferKind::ReadWrite);
    let (free, writable) = (taken.with_slot(9), BufferKind::ReadWrite);
    for (key, kind, region, len, status) in [
        (taken.with_generation(2), writable, &window, 8, Status::Unsupported),
        (free.with_generation(0), writable, &window, 8, Status::Unsupported),
        (free.with_slot(MAX_BUFFERS), writable, &window, 8, Status::Unsupported),
        (free, BufferKind::Invalid, &window, 8, Status::Unsupported),
        (free, writable, &window, 9, Status::Fault),
        (free, writable, &window, u64::MAX, Status::Fault),
        (free, writable, &constant, 8, Status::Fault),
    ] {
        assert_eq!(bench.outcome(exposure(key, kind, region.address, len)), status);
        assert_eq!(bench.outcome(descriptor(Opcode::Put, key, window.address, 1)), Status::Stale);
    }
    assert_eq!(bench.outcome(descriptor(Opcode::Put, taken, window.address, 1)), Status::Ok);
}

#[test]
fn a_malformed_register_faults_the_context_until_it_is_stopped() {
    let faults = |register: usize, wrong: &dyn Fn(u64) -> u64| {
        let mut bench = Bench::with(|at, right| if at == register { wrong(right) } else { right });
        assert_eq!(bench.state(), ContextState::Faulted, "register {register:#x}");
        bench.post(Descriptor::default());
        assert_eq!(bench.events(), []);
        bench.card.write(context::ENABLE, 0);
        assert_eq!(bench.state(), ContextState::Stopped);
    };
    for register in
        [context::DESCRIPTOR_RING, context::EVENT_RING, context::STATUS_BLOCK, context::PEER_TABLE]
    {
        faults(register, &|address| address + 8);
        faults(register, &|address| address + 4096);
        faults(register, &|_| 0);
    }
    for register in [context::DESCRIPTOR_ENTRIES, context::EVENT_ENTRIES, context::PEER_COUNT] {
        [0, 3, 1024, (1 << 32) + 1, 1 << 63]
            .into_iter()
            .for_each(|count| faults(register, &|_| count));
    }
    [1, 1 << 32].into_iter().for_each(|index| faults(context::OWN_INDEX, &|_| index));
}

#[test]
fn a_peer_beyond_the_table_faults_the_context() {
    for opcode in [Opcode::Put, Opcode::Abandon] {
        let (mut bench, mut astray) =
            (Bench::new(), descriptor(opcode, BufferKey::new(), Iova(0), 0));
        astray.control.set_peer(1);
        bench.post(astray);
        assert_eq!(bench.state(), ContextState::Faulted);
    }
}

#[test]
fn overrunning_the_window_faults_the_context() {
    // Sends wait for their answers, and failures for room in the event ring.
    for opcode in [Opcode::Send, Opcode::Invalid] {
        let mut bench = Bench::new();
        let transfer = descriptor(opcode, BufferKey::new(), Iova(0), 0);
        for posted in 1.. {
            assert_eq!(bench.state(), ContextState::Running);
            bench.post(transfer);
            if posted - bench.retired() > PEER_WINDOW {
                break;
            }
        }
        assert_eq!(bench.state(), ContextState::Faulted, "{opcode:?}");
    }
}

#[test]
fn a_full_event_ring_holds_work_back_and_calls_for_service_and_loses_nothing() {
    let mut bench = Bench::new();
    let window = bench.region(100, 0, Access::Write);
    let key = bench.expose(&window, BufferKind::ReadWrite);
    let service = bench.card.interrupt(Vector::Service);
    let ticket = service.ticket();
    for tag in 0..100 {
        let opcode = [Opcode::Put, Opcode::Get][tag as usize % 2];
        let mut transfer = Descriptor { tag, ..descriptor(opcode, key, window.address, 100) };
        transfer.control.set_notify(true);
        bench.post(transfer);
    }
    bench.wait();
    assert!(bench.retired() <= EVENTS as u64 && service.ticket() != ticket);
    let events = bench.events();
    let tags = |kind| {
        events.iter().filter(move |event| event.control.kind() == kind).map(|event| event.tag)
    };
    assert!(tags(EventKind::Completed).eq(0..100));
    assert!(tags(EventKind::Written).eq((0..100).step_by(2)));
    assert!(tags(EventKind::Read).eq((1..100).step_by(2)));
    assert_eq!(bench.retired(), 100);
}

#[test]
fn an_armed_vector_is_raised_once() {
    let mut bench = Bench::new();
    let waiter = bench.card.interrupt(Vector::Waiter);
    let ticket = waiter.ticket();
    bench.outcome(Descriptor::default());
    assert_eq!(waiter.ticket(), ticket);
    bench.card.write(context::ARM, Vector::Waiter.bit());
    (0..2).for_each(|_| _ = bench.outcome(Descriptor::default()));
    assert_eq!(waiter.ticket(), ticket + 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_descriptors_each_retire_once_and_write_only_mapped_memory(
        noise in prop::collection::vec((any::<u32>(), 0..4u32, [0..70u64, 0..70u64, 0..70u64]), 1..30),
    ) {
        let mut bench = Bench::new();
        let window = bench.region(64, 0xaa, Access::Write);
        let constant = bench.region(64, 0xbb, Access::Read);
        let key = bench.expose(&window, BufferKind::ReadWrite);
        for &(bits, slot, [offset, start, len]) in &noise {
            let address = if slot == 3 { constant.address } else { window.address }.offset(start);
            let mut any = descriptor(Opcode::Invalid, key.with_slot(slot), address, len);
            (any.control, any.offset) = (u64::from(bits & 0x00ff_3ffe).into(), offset);
            any.control.set_signal(true);
            bench.post(any);
        }
        let events = bench.events();
        let completed = events.iter().filter(|event| event.control.kind() == EventKind::Completed);
        prop_assert_eq!(completed.count(), noise.len());
        prop_assert!(window.count(0xaa) >= 128 && constant.count(0xbb) == 192);
    }
}

#[test]
fn a_paged_buffer_faults_wherever_no_one_extent_holds_the_range() {
    const LEN: u64 = 5000;
    let mut bench = Bench::new();
    let [local, low, high] = [1, 2, 3].map(|byte| bench.region(LEN as usize, byte, Access::Write));
    let key = BufferKey::new().with_generation(1);
    let mut paged = exposure(key, BufferKind::ReadWrite, Iova(0), 3 * LEN);
    paged.control.set_paged(true);
    assert_eq!(bench.outcome(paged), Status::Ok);
    let mut at = |opcode, offset, address| {
        bench.outcome(Descriptor { offset, ..descriptor(opcode, key, address, LEN) })
    };
    assert_eq!(at(Opcode::Put, 0, local.address), Status::NotPresent);
    assert_eq!(
        [at(Opcode::Map, 0, low.address), at(Opcode::Map, LEN, high.address)],
        [Status::Ok; 2]
    );
    assert_eq!(at(Opcode::Map, 2 * LEN + 1, high.address), Status::Bounds);
    assert_eq!(at(Opcode::Map, 2 * LEN, Iova(0)), Status::Fault);
    assert_eq!(at(Opcode::Put, LEN, local.address), Status::Ok);
    assert_eq!(at(Opcode::Put, 1, local.address), Status::NotPresent);
    assert_eq!(at(Opcode::Invalidate, 0, Iova(0)), Status::Ok);
    for opcode in [Opcode::Put, Opcode::Get] {
        let statuses =
            [0, LEN, LEN + 1, 2 * LEN + 1].map(|offset| at(opcode, offset, local.address));
        assert_eq!(statuses, [Status::NotPresent, Status::Ok, Status::NotPresent, Status::Bounds]);
    }
    assert_eq!([low.count(1), high.count(1), local.count(2)], [0, LEN, 0]);
}
