//! Jobs: their shapes, the ways to start them, and the endpoints in them.

use toroid_rdma::{Axis, Port};

use super::prelude::*;
use crate::case::Start;

pub fn cases() -> Vec<Case> {
    let pairs = |shape| case!(p8_all_pairs_work).on(shape).paths(Path::UNMIXED);
    let started = |name, start| Case { start, ..Case::new(name, p8_all_pairs_work) };
    let mut cases = Vec::from(["1x1x1", "2x1x1", "2x2x2", "3x2x1", "2x3x4", "5x1x1"].map(pairs));
    cases.extend([
        pairs("2x1x1").per_node(3),
        started("all_pairs_of_threads_work", Start::Threads).on("3x2x1"),
        started("a_program_started_bare_is_a_job_of_one", Start::Bare).on("1x1x1"),
        case!(p8_the_two_links_of_a_dimension_of_2_stay_distinct).once(),
        case!(ranks_are_numbered_x_first).on("3x2x2").once(),
        case!(ranks_are_numbered_x_first).on("1x3x1").per_node(2).once(),
        case!(endpoints_have_their_own_events_buffers_and_flush),
        case!(finalize_completes_the_transfers_in_flight),
        case!(finalized_endpoints_leave_no_file_or_thread).once(),
    ]);
    cases
}

/// Each rank puts to, gets from and sends to every rank, itself included.
fn p8_all_pairs_work(m: &Member) {
    let size = m.size() as usize;
    for len in [8, 9000] {
        let block = |from: usize, to: usize| pattern(from * size + to, len);
        let inboxes: Vec<_> = (0..size).map(|_| m.inbox(len)).collect();
        let ((window, ids), copies) = (m.windows(size * len), m.local(size * len));
        for (to, &id) in ids.iter().enumerate() {
            let (source, offset) = (m.holding(&block(m.me(), to)), (m.me() * len) as u64);
            m.put(&source, id, offset, SILENT).unwrap();
            m.get(copies.slice(to * len..(to + 1) * len), id, offset, SILENT).unwrap();
            m.send(&source, id.owner(), REMOTE).unwrap();
        }
        m.settle();
        // Sends from different ranks may end in another order than they took their buffers.
        let received: Vec<_> = (0..size).map(|_| m.expect(Received)).collect();
        for rank in 0..size {
            let taken = received.iter().find(|event| event.peer.index() == rank).unwrap().buffer;
            let (inbox, _) = inboxes.iter().find(|(_, id)| *id == taken).unwrap();
            assert_holds(inbox, 0, &block(rank, m.me()));
            assert_holds(&window, rank * len, &block(rank, m.me()));
            assert_holds(&copies, rank * len, &block(m.me(), rank));
        }
    }
}

/// The even node sends by +x and the odd one by -x, and each cable is counted by itself.
fn p8_the_two_links_of_a_dimension_of_2_stay_distinct(m: &Member) {
    let (_window, ids) = m.windows(100_000);
    assert_eq!([1, -1].map(|step| m.neighbor(Axis::X, step)), [m.next(); 2]);
    m.put(&m.local(100_000), ids[m.next().index()], 0, SILENT).unwrap();
    m.settle();
    let links = m.card_report().links;
    let [used, other] = [m.me() == 0, m.me() != 0].map(|plus| links[Port::along(0, plus).index()]);
    assert!(used.bytes >= 100_000 && other.bytes < 10_000, "{links:?}");
    assert!(used.neighbor.is_some() && used.neighbor == other.neighbor);
    assert!(links[2..].iter().all(|link| link.neighbor.is_none()));
}

fn ranks_are_numbered_x_first(m: &Member) {
    let layout = m.layout();
    let (dims, per_node) = (layout.torus().dims(), layout.ranks_per_node());
    let number =
        |[x, y, z]: [u32; 3], index| Rank((x + dims[0] * (y + dims[1] * z)) * per_node + index);
    let (coords, index) = (layout.coords(m.rank()).unwrap(), m.rank().0 % per_node);
    assert!(m.allgather(&m.rank().0).unwrap().into_iter().eq(0..m.size()));
    assert_eq!([number(coords, index), layout.rank_at(coords, index).unwrap()], [m.rank(); 2]);
    for (axis, extent) in Axis::ALL.into_iter().zip(dims) {
        for step in [0, 1, -1, 7, i32::MIN, i32::MAX] {
            let mut there = coords;
            let moved = i64::from(coords[axis as usize]) + i64::from(step);
            there[axis as usize] = moved.rem_euclid(extent.into()) as u32;
            assert_eq!(m.neighbor(axis, step), number(there, index));
        }
    }
    for (coords, index) in [(dims, 0), ([0; 3], per_node)] {
        assert_eq!(kind(layout.rank_at(coords, index)), Err(ErrorKind::Invalid));
    }
}

fn endpoints_have_their_own_events_buffers_and_flush(m: &Member) {
    let other = Endpoint::init().unwrap();
    assert_eq!((other.rank(), other.size()), (m.rank(), m.size()));
    let ((window, ids), (inbox, _)) = (m.windows(5000), m.inbox(5000));
    let (source, there) = (m.holding(&pattern(0, 5000)), m.next().index());
    assert_eq!(kind(other.put(&source, ids[there], 0, LOUD)), Err(ErrorKind::Stale));
    assert_eq!(kind(other.unregister(ids[m.me()])), Err(ErrorKind::Stale));

    other.send(&source, m.next(), SILENT).unwrap();
    let other_ids = other.allgather(&other.register(&window, Permission::ReadWrite).unwrap());
    other.put(&source, other_ids.unwrap()[there], 0, REMOTE).unwrap();
    m.settle();
    m.expect_nothing();
    assert_eq!(other.wait_event().unwrap().kind, Written);
    assert_holds(&window, 0, &source.to_vec());
    other.finalize().unwrap();
    assert_holds_only(&inbox, 0, &[]);
}

fn finalize_completes_the_transfers_in_flight(m: &Member) {
    const PUTS: usize = 6000;
    let (endpoint, bytes) = (Endpoint::init().unwrap(), pattern(0, 100 * PUTS));
    let (window, source, copy) = (m.remote(bytes.len()), m.holding(&bytes), m.local(bytes.len()));
    let ids = endpoint.allgather(&endpoint.register(&window, Permission::ReadWrite).unwrap());
    let there = ids.unwrap()[m.next().index()];
    for at in (0..bytes.len()).step_by(100) {
        endpoint.put(source.slice(at..at + 100), there, at as u64, LOUD).unwrap();
    }
    endpoint.get(&copy, there, 0, LOUD).unwrap();
    endpoint.finalize().unwrap();
    for mut buffer in [window, copy] {
        assert!(buffer.get_mut().unwrap() == bytes);
    }
}

fn finalized_endpoints_leave_no_file_or_thread(m: &Member) {
    let held = || {
        ["fd", "task"].map(|what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count())
    };
    let cycle = || {
        let endpoint = Endpoint::init().unwrap();
        endpoint.event_fd().unwrap();
        endpoint.finalize().unwrap();
    };
    cycle();
    let before = held();
    // More than a card has contexts.
    (0..m.count(300)).for_each(|_| cycle());
    // A joined thread is still listed for a moment.
    compute_until(|| held().iter().zip(before).all(|(now, before)| *now <= before));
}
