//! Barrier and allgather.

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(collectives_raise_no_event_take_none_and_wait_for_no_send).once(),
        case!(ranks_in_different_collectives_are_told).once(),
        case!(a_collective_finishes_while_another_thread_takes_the_events).once(),
    ];
    for shape in ["1x1x1", "2x1x1", "3x1x1", "7x1x1", "3x2x2"] {
        cases.push(case!(no_rank_leaves_a_barrier_before_all_have_come).on(shape).once());
        cases.push(case!(allgather_gives_every_block_in_rank_order).on(shape).paths(Path::UNMIXED));
    }
    cases
}

fn no_rank_leaves_a_barrier_before_all_have_come(m: &Member) {
    let (window, ids) = m.windows(8);
    let seen = m.local(8);
    for round in 1..=m.count(50).max(ids.len()) {
        let late = round % ids.len();
        if late == m.me() {
            std::thread::sleep(Duration::from_micros(300));
            window.write(0, &round);
        }
        m.meet();
        m.get(&seen, ids[late], 0, SILENT).unwrap();
        m.flush().unwrap();
        assert!(seen.load::<usize>(0) >= round);
    }
}

fn allgather_gives_every_block_in_rank_order(m: &Member) {
    let size = m.size() as usize;
    for each in [0, 1, 3, 32, 33, 4097, 300_001] {
        let expected: Vec<u8> = (0..size).flat_map(|rank| pattern(each + rank, each)).collect();
        let (mine, mut all) = (pattern(each + m.me(), each), m.remote(size * each + 2));
        m.allgather_into(&mine, &mut all.get_mut().unwrap()[1..=size * each]).unwrap();
        assert_holds_only(&all, 1, &expected);

        all.fill(.., 0);
        all.write(m.me() * each, &mine[..]);
        // SAFETY: `all` has room for every block, and this rank's is among them.
        unsafe { m.allgather_raw(all.as_ptr().add(m.me() * each), all.as_ptr(), each) }.unwrap();
        assert_holds_only(&all, 0, &expected);
    }
    assert_eq!(kind(m.allgather_into(&[0; 2], &mut [0; 1])), Err(ErrorKind::Invalid));
}

fn collectives_raise_no_event_take_none_and_wait_for_no_send(m: &Member) {
    let (_window, ids) = m.windows(8);
    m.send(&[1], m.next(), SILENT).unwrap();
    // More than a peer may raise without being granted more.
    let puts = m.count(5000) as u64;
    (0..puts).for_each(|put| m.put(&[1], ids[m.next().index()], 0, REMOTE.tag(put)).unwrap());
    for round in 0..m.count(1000) {
        m.meet();
        assert_eq!(m.allgather(&(round + m.me())).unwrap(), [round, round + 1]);
    }
    (0..puts).for_each(|put| assert_eq!(m.expect(Written).tag, put));
    m.inbox(1);
}

fn ranks_in_different_collectives_are_told(m: &Member) {
    let mine = vec![0; 1 + m.me()];
    let error = m.allgather_into(&mine, &mut vec![0; 2 * mine.len()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("allgather of 2 bytes"), "{error}");
}

fn a_collective_finishes_while_another_thread_takes_the_events(m: &Member) {
    let (_window, ids) = m.windows(8);
    std::thread::scope(|scope| {
        scope.spawn(|| m.expect(Written));
        for round in 0..m.count(300) {
            // Now and then the others have time to fall asleep.
            if round % 100 == 50 * m.me() {
                std::thread::sleep(MOMENT);
            }
            m.meet();
        }
        m.put(&[1], ids[m.next().index()], 0, REMOTE).unwrap();
    });
}
