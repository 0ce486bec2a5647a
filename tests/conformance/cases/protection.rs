//! Transfers that are not entitled to the memory that they name.

use memmap2::MmapMut;
use nix::libc;

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(p9_a_range_past_the_end_or_wrapping_is_refused),
        case!(p9_a_forged_id_is_refused),
        case!(p9_an_id_stays_dead_when_its_slot_is_reused),
        case!(a_receive_buffer_takes_no_put_or_get),
        case!(a_read_only_buffer_serves_gets_alone),
        case!(a_failure_names_its_transfer_and_spares_its_neighbours),
        case!(no_byte_lands_after_unregister_returns),
        case!(only_its_owner_unregisters_a_buffer_and_only_once).once(),
        case!(unusable_memory_cannot_be_registered).paths(&[Path::MALLOC]),
        case!(a_rank_out_of_range_is_invalid).once(),
    ]
}

/// A put and a get of the range both fail, with or without events, and the get changes nothing.
#[track_caller]
fn assert_refused(m: &Member, id: BufferId, offset: u64, len: usize, why: ErrorKind) {
    let bytes = vec![0xee; len];
    let local = m.holding(&bytes);
    for options in [LOUD, SILENT] {
        assert_eq!(m.outcome(m.put(&local, id, offset, options)), Err(why), "{len} at {offset}");
        assert_eq!(m.outcome(m.get(&local, id, offset, options)), Err(why), "{len} at {offset}");
    }
    assert_holds(&local, 0, &bytes);
}

fn p9_a_range_past_the_end_or_wrapping_is_refused(m: &Member) {
    const LEN: usize = 1 << 20;
    let window = m.remote(3 * LEN);
    let ids = m.share(m.register(window.slice(LEN..2 * LEN), Permission::ReadWrite).unwrap());
    for len in [0, 1, 32, 33, LEN, LEN + 1] {
        let wraps_to_1 = 1u64.wrapping_sub(len as u64).max(u64::MAX / 2);
        for offset in [(LEN + 1 - len) as u64, 1 << 32, wraps_to_1, u64::MAX] {
            assert_refused(m, ids[m.next().index()], offset, len, ErrorKind::Bounds);
        }
    }
    m.meet();
    assert_holds_only(&window, 0, &[]);
}

fn p9_a_forged_id_is_refused(m: &Member) {
    let (window, ids) = m.windows(100);
    let real = ids[m.next().index()].to_bits();
    let flipped = (0..128).map(|bit| {
        let mut bits = real;
        bits[bit / 64] ^= 1 << (bit % 64);
        bits
    });
    for bits in flipped.chain([[0, 0], [!0, !0], [0, real[1]], [!0, real[1]]]) {
        for len in [8, 100] {
            assert_refused(m, BufferId::from_bits(bits), 0, len, ErrorKind::Stale);
        }
    }
    m.meet();
    assert_holds_only(&window, 0, &[]);
}

fn p9_an_id_stays_dead_when_its_slot_is_reused(m: &Member) {
    let (window, first) = m.windows(5000);
    let (mut ids, there) = (first.clone(), m.next().index());
    for _ in 0..4 {
        m.put(&m.local(5000), ids[there], 0, SILENT).unwrap();
        m.settle();
        m.unregister(ids[m.me()]).unwrap();
        let old = ids[there];
        ids = m.share(m.register(&window, Permission::ReadWrite).unwrap());
        for (id, len) in [(old, 8), (old, 5000), (first[there], 0)] {
            assert_refused(m, id, 0, len, ErrorKind::Stale);
        }
        m.meet();
        assert_holds_only(&window, 0, &[]);
    }
}

fn a_receive_buffer_takes_no_put_or_get(m: &Member) {
    let (inbox, id) = m.inbox(100);
    let there = m.share(id)[m.next().index()];
    [8, 100].into_iter().for_each(|len| assert_refused(m, there, 0, len, ErrorKind::Stale));
    m.meet();
    assert_holds_only(&inbox, 0, &[]);
}

fn a_read_only_buffer_serves_gets_alone(m: &Member) {
    let (window, bytes) = (m.remote(1 << 20), pattern(0, 1 << 20));
    window.write(0, &bytes[..]);
    let there = m.share(m.register(&window, Permission::ReadOnly).unwrap())[m.next().index()];
    for len in [0, 8, 33, 1 << 20] {
        let local = m.local(len);
        assert_eq!(m.outcome(m.put(&local, there, 0, LOUD)), Err(ErrorKind::Access));
        assert_eq!(m.outcome(m.get(&local, there, 0, LOCAL)), Ok(()));
        assert_holds(&local, 0, &bytes[..len]);
    }
    m.meet();
    assert_holds(&window, 0, &bytes);
}

fn a_failure_names_its_transfer_and_spares_its_neighbours(m: &Member) {
    let ((_window, ids), source) = (m.windows(50_000), m.local(50_000));
    // Enough failures to use up every credit, if one kept its own.
    let puts = m.count(15_000) as u64;
    let fails = |put: &u64| put % 32 >= 20;
    let len = |put: u64| if put.is_multiple_of(101) { 50_000 } else { 8 };
    if m.me() == 1 {
        let good = (0..puts).filter(|put| !fails(put));
        return good.for_each(|put| assert_eq!(m.expect(Written).tag, put));
    }
    for put in 0..puts {
        let offset = if fails(&put) { 50_000 } else { 0 };
        m.put(source.slice(..len(put) as usize), ids[1], offset, REMOTE.tag(put)).unwrap();
    }
    for put in (0..puts).filter(fails) {
        let event = m.wait_event().unwrap();
        assert_eq!((event.kind, event.status), (PutDone, Err(ErrorKind::Bounds)));
        assert_eq!(fields(event), (Rank(1), put, ids[1], 50_000, len(put)));
    }
    assert_eq!(kind(m.flush()), Err(ErrorKind::Bounds));
}

fn no_byte_lands_after_unregister_returns(m: &Member) {
    for len in [8, 4000, 2 << 20].into_iter().cycle().take(m.count(12).max(3)) {
        let (window, ids) = m.windows(len);
        if m.me() == 0 {
            let (source, mut flushed) = (m.holding(&vec![1; len]), Ok(()));
            while flushed.is_ok() {
                (0..4).for_each(|_| m.put(&source, ids[1], 0, SILENT).unwrap());
                flushed = kind(m.flush());
            }
            while let Some(event) = m.poll_event().unwrap() {
                assert_eq!(event.status, Err(ErrorKind::Stale));
            }
            assert_refused(m, ids[1], 0, len, ErrorKind::Stale);
        } else {
            compute_until(|| window.load::<u8>(0) == 1);
            m.unregister(ids[1]).unwrap();
            // From the end, which a put under way has still to reach.
            (0..len).step_by(4096).rev().for_each(|at| window.fill(at..len.min(at + 4096), 0));
        }
        m.meet();
        assert_holds_only(&window, 0, &[]);
    }
}

fn only_its_owner_unregisters_a_buffer_and_only_once(m: &Member) {
    let (_window, ids) = m.windows(8);
    for id in [ids[m.next().index()], BufferId::default()] {
        assert_eq!(kind(m.unregister(id)), Err(ErrorKind::Stale));
    }
    m.unregister(ids[m.me()]).unwrap();
    assert_eq!(kind(m.unregister(ids[m.me()])), Err(ErrorKind::Stale));
}

fn unusable_memory_cannot_be_registered(m: &Member) {
    // A multiple of any page size.
    const PART: usize = 1 << 16;
    let mut memory = MmapMut::map_anon(3 * PART).unwrap();
    let (start, middle) = (memory.as_mut_ptr(), memory[PART..].as_mut_ptr());
    // SAFETY: no peer is told of any of these buffers, and the memory is this function's.
    unsafe {
        let register = |start, len, permission| {
            kind(m.register_raw(start, len, permission).and_then(|id| m.unregister(id)))
        };
        let refused = Err(ErrorKind::Invalid);
        assert_eq!(register(std::ptr::null_mut(), 8, Permission::ReadOnly), refused);
        assert_eq!(register(start, usize::MAX, Permission::ReadOnly), refused);
        assert_eq!(libc::mprotect(middle.cast(), PART, libc::PROT_READ), 0);
        assert_eq!(register(middle, PART, Permission::ReadOnly), Ok(()));
        assert_eq!(register(middle, PART, Permission::ReadWrite), refused);
        assert_eq!(kind(m.post_receive_raw(middle, 1)), refused);
        assert_eq!(libc::mprotect(middle.cast(), PART, libc::PROT_NONE), 0);
        assert_eq!(register(middle, 1, Permission::ReadOnly), refused);
        assert_eq!(libc::munmap(middle.cast(), PART), 0);
        assert_eq!(register(start, 3 * PART, Permission::ReadOnly), refused);
        assert_eq!(register(start, PART, Permission::ReadWrite), Ok(()));
    }
    // The hole may be another's by the time that the rest would be unmapped.
    std::mem::forget(memory);
}

fn a_rank_out_of_range_is_invalid(m: &Member) {
    for rank in [Rank(m.size()), Rank(u32::MAX)] {
        let failures =
            [m.send(&[0], rank, LOUD), m.flush_rank(rank, None), m.layout().coords(rank).map(drop)];
        for error in failures.map(Result::unwrap_err) {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains(&rank.to_string()), "{error}");
        }
    }
}
