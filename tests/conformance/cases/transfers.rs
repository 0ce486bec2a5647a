//! Puts and gets: their bytes, their events and their order.

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_put_changes_its_range_alone_and_both_ends_hear),
        case!(a_get_fills_its_range_alone_and_both_ends_hear),
        case!(each_flag_silences_its_own_end),
        case!(puts_of_mixed_lengths_land_and_are_heard_in_order),
        case!(a_get_sees_earlier_puts),
        case!(a_source_is_free_once_the_target_has_its_event),
        case!(a_get_has_landed_once_the_target_has_its_event).on("3x1x1"),
        case!(transfers_finish_while_both_sides_compute),
        case!(p1_length_0_with_null_pointers_completes_once),
    ]
}

fn a_put_changes_its_range_alone_and_both_ends_hear(m: &Member) {
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let (window, ids) = m.windows(len + 64);
        let (bytes, offset, tag) = (pattern(round, len + 3), round as u64 + 1, !(round as u64));
        let expected = (m.next(), tag, ids[1], offset, len as u64);
        if m.me() == 0 {
            m.put(m.holding(&bytes).slice(3..), ids[1], offset, LOUD.tag(tag)).unwrap();
            assert_eq!(fields(m.expect(PutDone)), expected);
        } else {
            assert_eq!(fields(m.expect(Written)), expected);
            assert_holds_only(&window, offset as usize, &bytes[3..]);
        }
    }
}

fn a_get_fills_its_range_alone_and_both_ends_hear(m: &Member) {
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let (window, ids) = m.windows(len + round);
        let (bytes, offset, tag) = (pattern(round, len + round), round as u64, !(round as u64));
        window.write(0, &bytes[..]);
        m.meet();
        let expected = (m.next(), tag, ids[1], offset, len as u64);
        if m.me() == 0 {
            let copy = m.local(len + 64);
            m.get(copy.slice(5..5 + len), ids[1], offset, LOUD.tag(tag)).unwrap();
            assert_eq!(fields(m.expect(GetDone)), expected);
            assert_holds_only(&copy, 5, &bytes[round..]);
        } else {
            assert_eq!(fields(m.expect(Read)), expected);
            // The get has finished reading, so this must not show in it.
            window.fill(.., 0);
        }
    }
}

fn each_flag_silences_its_own_end(m: &Member) {
    let (_window, ids) = m.windows(10_000);
    let local = m.local(10_000);
    for len in [8, 10_000] {
        for options in [LOUD, LOCAL, REMOTE, SILENT] {
            for kinds in [[PutDone, Written], [GetDone, Read], [SendDone, Received]] {
                let part = local.slice(..len);
                match (m.me(), kinds[0]) {
                    (0, PutDone) => m.put(part, ids[1], 0, options).unwrap(),
                    (0, GetDone) => m.get(part, ids[1], 0, options).unwrap(),
                    (0, _) => m.send(part, Rank(1), options).unwrap(),
                    (_, SendDone) => drop(m.inbox(len)),
                    _ => {}
                }
                m.settle();
                if [options.local_event, options.remote_event][m.me()] {
                    m.expect(kinds[m.me()]);
                }
                m.expect_nothing();
                m.meet();
            }
        }
    }
}

fn puts_of_mixed_lengths_land_and_are_heard_in_order(m: &Member) {
    // Runs of short puts and single long ones go by different ways, which must not overtake.
    let length =
        |put: usize| if put % 29 < 24 { 8 } else { [9, 33, 5000, 32, 70_000][put % 29 - 24] };
    let (puts, (window, ids)) = (m.count(600), m.windows(70_000));
    for options in [LOUD, REMOTE] {
        let mut expected = vec![0; window.len()];
        for put in 0..puts {
            let bytes = pattern(put, length(put));
            expected[..bytes.len()].copy_from_slice(&bytes);
            if m.me() == 0 {
                m.put(&m.holding(&bytes), ids[1], 0, options.tag(put as u64)).unwrap();
            }
        }
        if m.me() == 1 {
            (0..puts).for_each(|put| assert_eq!(m.expect(Written).tag, put as u64));
            assert_holds(&window, 0, &expected);
            window.fill(.., 0);
        } else if options.local_event {
            (0..puts).for_each(|put| assert_eq!(m.expect(PutDone).tag, put as u64));
        }
        m.settle();
    }
}

fn a_get_sees_earlier_puts(m: &Member) {
    let (_window, ids) = m.windows(LENGTHS[13]);
    let there = ids[m.next().index()];
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let (mut bytes, copy) = (pattern(round, len.max(20)), m.local(len.max(20)));
        m.put(&m.holding(&bytes), there, 0, SILENT).unwrap();
        for (offset, byte) in (0..).zip(&mut bytes[..20]) {
            *byte = !*byte;
            m.put(&[*byte], there, offset, REMOTE).unwrap();
        }
        m.get(&copy, there, 0, LOCAL).unwrap();
        let kinds: Vec<_> = (0..21).map(|_| m.wait_event().unwrap().ok().unwrap().kind).collect();
        assert_eq!(kinds.iter().filter(|kind| **kind == GetDone).count(), 1);
        assert_holds(&copy, 0, &bytes);
        m.meet();
    }
}

fn a_source_is_free_once_the_target_has_its_event(m: &Member) {
    let ((window, ids), source) = (m.windows(100_000), m.local(100_000));
    for round in 0..m.count(200) {
        let bytes = pattern(round, [8, 40, 100_000][round % 3]);
        if round % 2 == m.me() {
            source.write(0, &bytes[..]);
            m.put(source.slice(..bytes.len()), ids[m.next().index()], 0, REMOTE).unwrap();
        } else {
            m.expect(Written);
            assert_holds(&window, 0, &bytes);
        }
    }
}

/// Rank 0 gets from rank 1, and hears of that rank's event by way of rank 2.
fn a_get_has_landed_once_the_target_has_its_event(m: &Member) {
    let ((window, ids), copy) = (m.windows(100_000), m.local(100_000));
    let bytes = pattern(0, window.len());
    window.write(0, &bytes[..]);
    m.meet();
    for round in 0..m.count(400) {
        let len = [8, 5000, 100_000][round % 3];
        if m.me() == 0 {
            copy.fill(.., 0);
            m.get(copy.slice(..len), ids[1], 0, REMOTE).unwrap();
            m.expect(Written);
            assert_holds(&copy, 0, &bytes[..len]);
        } else {
            m.expect(if m.me() == 1 { Read } else { Written });
            m.put(&[], ids[m.next().index()], 0, REMOTE).unwrap();
        }
    }
}

fn transfers_finish_while_both_sides_compute(m: &Member) {
    const LEN: usize = 2 << 20;
    let ((window, ids), (inbox, _)) = (m.windows(2 * LEN), m.inbox(LEN));
    let (bytes, there) = (pattern(1, LEN), ids[m.next().index()]);
    let (source, copy) = (m.holding(&bytes), m.local(LEN));
    window.write(LEN, &bytes[..]);
    m.meet();
    // Long enough for the library's threads to go to sleep.
    std::thread::sleep(5 * MOMENT);
    if m.me() == 0 {
        m.put(&source, there, 0, SILENT).unwrap();
        m.get(&copy, there, LEN as u64, SILENT).unwrap();
        m.send(&source, m.next(), SILENT).unwrap();
        compute_until(|| copy.to_vec() == bytes && window.load::<u8>(0) == 1);
    } else {
        compute_until(|| window.to_vec()[..LEN] == bytes && inbox.to_vec() == bytes);
        m.put(&[1], there, 0, SILENT).unwrap();
        m.send(&[1], m.next(), SILENT).unwrap();
    }
    compute_until(|| m.me() == 1 || inbox.load::<u8>(0) == 1);
}

fn p1_length_0_with_null_pointers_completes_once(m: &Member) {
    let null = std::ptr::null_mut();
    let (window, ids) = m.windows(16);
    assert!(m.alloc(0).unwrap().is_empty());
    // SAFETY: no call below names any byte.
    unsafe {
        m.allgather_raw(null, null, 0).unwrap();
        let empty = m.share(m.register_raw(null, 0, Permission::ReadWrite).unwrap());
        let places = [(empty[1], 0), (ids[1], 0), (ids[1], 16)];
        for (id, offset) in places {
            if m.me() == 0 {
                assert_eq!(m.outcome(m.put_raw(null, 0, id, offset, LOUD)), Ok(()));
                assert_eq!(m.outcome(m.get_raw(null, 0, id, offset, LOUD)), Ok(()));
            } else {
                assert_eq!([m.expect(Written).len, m.expect(Read).len], [0, 0]);
            }
        }
        if m.me() == 0 {
            assert_eq!(m.outcome(m.send_raw(null, 0, Rank(1), LOUD)), Ok(()));
        } else {
            let id = m.post_receive_raw(null, 0).unwrap();
            assert_eq!(fields(m.expect(Received)), (Rank(0), 0, id, 0, 0));
        }
        m.meet();
        m.unregister(empty[m.me()]).unwrap();
    }
    assert_holds_only(&window, 0, &[]);
}
