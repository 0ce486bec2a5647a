//! Remote atomics.

use toroid_rdma::Atomic;

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_atomic_changes_its_word_alone_and_returns_the_old_value),
        case!(an_atomic_keeps_its_place_among_puts),
        case!(a_refused_atomic_changes_nothing),
        case!(no_update_is_lost_when_all_ranks_count_on_one_word).on("2x2x1").paths(Path::UNMIXED),
    ]
}

macro_rules! check_each_op {
    ($m:expr, $word:ty) => {{
        let (m, width) = ($m, size_of::<$word>());
        let ((window, ids), old) = (m.windows(24), m.local(width));
        let top = <$word>::MAX;
        let steps = [
            (Atomic::Swap(top - 1), top - 1),
            (Atomic::Add(7), 5),
            (Atomic::CompareSwap { expected: 4, new: 9 }, 5),
            (Atomic::CompareSwap { expected: 5, new: top }, top),
            (Atomic::And(top << 2), top << 2),
            (Atomic::Xor(top - 1), 2),
            (Atomic::Or(6), 6),
        ];
        let (target, mut before) = (ids[m.next().index()], 0);
        for (tag, (update, after)) in (0..).zip(steps) {
            m.fetch_atomic(update, &old, target, 8, LOUD.tag(tag)).unwrap();
            let mut heard = [(); 2].map(|()| m.wait_event().unwrap().ok().unwrap());
            heard.sort_by_key(|event| event.kind != AtomicDone);
            assert_eq!(heard.map(|event| event.kind), [AtomicDone, Written]);
            assert_eq!(fields(heard[0]), (m.next(), tag, target, 8, width as u64));
            assert_eq!(fields(heard[1]), (m.next(), tag, ids[m.me()], 8, width as u64));
            assert_eq!(old.load::<$word>(0), before);
            assert_holds_only(&window, 8, &after.to_ne_bytes());
            before = after;
            m.meet();
        }
    }};
}

fn each_atomic_changes_its_word_alone_and_returns_the_old_value(m: &Member) {
    check_each_op!(m, u32);
    check_each_op!(m, u64);
}

fn an_atomic_keeps_its_place_among_puts(m: &Member) {
    let ((_window, ids), rounds) = (m.windows(8), m.count(2000));
    let (target, olds) = (ids[m.next().index()], m.local(8 * rounds));
    for round in 0..rounds {
        m.put(&round.to_ne_bytes(), target, 0, REMOTE).unwrap();
        m.atomic(Atomic::Add(-1i64), target, 0, SILENT).unwrap();
        m.fetch_atomic(
            Atomic::Swap(77i64),
            olds.slice(8 * round..8 * round + 8),
            target,
            0,
            SILENT,
        )
        .unwrap();
    }
    m.flush().unwrap();
    for round in 0..rounds {
        assert_eq!(olds.load::<i64>(8 * round), round as i64 - 1);
        m.expect(Written);
    }
}

fn a_refused_atomic_changes_nothing(m: &Member) {
    let ((window, ids), old) = (m.windows(20), m.holding(&[9; 8]));
    let read_only = m.share(m.register(&window, Permission::ReadOnly).unwrap());
    let [target, read_only] = [ids, read_only].map(|ids| ids[m.next().index()]);
    for (target, offset, why) in [
        (target, 4, ErrorKind::Invalid),
        (target, 16, ErrorKind::Bounds),
        (target, u64::MAX - 3, ErrorKind::Bounds),
        (read_only, 0, ErrorKind::Access),
        (BufferId::default(), 0, ErrorKind::Stale),
    ] {
        assert_eq!(m.outcome(m.atomic(Atomic::Add(1u64), target, offset, REMOTE)), Err(why));
        let posted = m.fetch_atomic(Atomic::Add(1u64), &old, target, offset, LOUD);
        assert_eq!(m.outcome(posted), Err(why));
    }
    let short = m.fetch_atomic(Atomic::Add(1u64), old.slice(..4), target, 0, LOUD);
    assert_eq!(kind(short), Err(ErrorKind::Invalid));
    m.meet();
    assert_holds_only(&window, 0, &[]);
    assert_holds(&old, 0, &[9; 8]);
}

fn no_update_is_lost_when_all_ranks_count_on_one_word(m: &Member) {
    let ((window, ids), each) = (m.windows(16), m.count(5000));
    let tickets = m.local(4 * each);
    for turn in 0..each {
        m.atomic(Atomic::Add(3u64), ids[0], 0, SILENT).unwrap();
        let ticket = tickets.slice(4 * turn..4 * turn + 4);
        m.fetch_atomic(Atomic::Add(1u32), ticket, ids[0], 8, SILENT).unwrap();
    }
    m.settle();
    let mut all = vec![0; ids.len() * tickets.len()];
    m.allgather_into(&tickets.to_vec(), &mut all).unwrap();
    let mut all: Vec<_> = all.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
    all.sort_unstable();
    assert!(all.iter().copied().eq(0..all.len() as u32), "a ticket was given twice");
    assert!(m.me() != 0 || window.load::<usize>(0) == 3 * all.len());
}
