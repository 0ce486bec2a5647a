//! Flushing: what it waits for, and what it reports.

use std::sync::atomic::{AtomicU64, Ordering};

use toroid_rdma::POLLABLE_BYTES;

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(flush_completes_silent_transfers_and_frees_their_memory),
        case!(flush_keeps_the_events_that_it_passes),
        case!(flush_reports_the_first_failure_once).on("3x1x1").paths(Path::UNMIXED),
        case!(flush_rank_reports_the_failures_of_its_rank_alone).paths(Path::UNMIXED),
        case!(flush_rank_times_out_on_a_waiting_send_and_ignores_other_ranks).once(),
        case!(a_rank_is_not_flushed_while_a_send_to_it_waits).once(),
        case!(the_first_word_of_a_small_put_vouches_for_the_rest).paths(Path::UNMIXED),
    ]
}

fn flush_completes_silent_transfers_and_frees_their_memory(m: &Member) {
    m.flush().unwrap();
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let (bytes, (inbox, _)) = (pattern(round, len), m.inbox(len));
        let (window, ids) = m.windows(len);
        let (mut source, mut copy) = (m.holding(&bytes), m.local(len));
        m.put(&source, ids[m.next().index()], 0, SILENT).unwrap();
        m.get(&copy, ids[m.next().index()], 0, SILENT).unwrap();
        m.send(&source, m.next(), SILENT).unwrap();
        if round % 2 == 0 { m.flush() } else { m.flush_rank(m.next(), None) }.unwrap();
        source.get_mut().unwrap().fill(0);
        assert!(copy.get_mut().unwrap() == bytes);
        m.meet();
        assert_holds(&window, 0, &bytes);
        assert_holds(&inbox, 0, &bytes);
    }
}

/// Both ranks flush before either reads an event, with more events than any ring holds.
fn flush_keeps_the_events_that_it_passes(m: &Member) {
    let ((_window, ids), source, puts) = (m.windows(64), m.local(64), m.count(20_000) as u64);
    for put in 0..puts {
        m.put(&source, ids[m.next().index()], 0, LOUD.tag(put)).unwrap();
    }
    m.flush().unwrap();
    let mut next = [0, 0];
    for _ in 0..2 * puts {
        let event = m.wait_event().unwrap().ok().unwrap();
        let next = &mut next[usize::from(event.kind == PutDone)];
        assert_eq!(event.tag, std::mem::replace(next, *next + 1));
    }
    assert_eq!(next, [puts; 2]);
}

/// Posts a put that fails, and waits until it has.
fn fail(m: &Member, id: BufferId, offset: u64, why: ErrorKind) {
    m.put(&m.local(8), id, offset, SILENT.tag(4242)).unwrap();
    assert_eq!(m.wait_event().unwrap().status, Err(why));
}

fn read_only_windows(m: &Member) -> Vec<BufferId> {
    m.share(m.register(&m.remote(8), Permission::ReadOnly).unwrap())
}

fn flush_reports_the_first_failure_once(m: &Member) {
    let (writable, read_only) = (m.windows(8).1, read_only_windows(m));
    for (first, id) in writable.into_iter().enumerate() {
        fail(m, id, 1, ErrorKind::Bounds);
        read_only.iter().for_each(|&id| fail(m, id, 0, ErrorKind::Access));
        let error = m.flush().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Bounds);
        let words = error.to_string();
        assert!(words.contains("4242") && words.contains(&format!("rank {first}")), "{words}");
        m.flush().unwrap();
    }
}

fn flush_rank_reports_the_failures_of_its_rank_alone(m: &Member) {
    let (writable, read_only) = (m.windows(8).1, read_only_windows(m));
    fail(m, writable[0], 1, ErrorKind::Bounds);
    m.flush_rank(Rank(1), None).unwrap();
    fail(m, read_only[1], 0, ErrorKind::Access);
    assert_eq!(kind(m.flush_rank(Rank(1), None)), Err(ErrorKind::Access));
    m.flush_rank(Rank(1), None).unwrap();
    assert_eq!(kind(m.flush()), Err(ErrorKind::Bounds));
}

fn flush_rank_times_out_on_a_waiting_send_and_ignores_other_ranks(m: &Member) {
    m.flush_rank(m.next(), Some(Duration::ZERO)).unwrap();
    m.send(&[1], m.next(), SILENT).unwrap();
    for timeout in [Duration::ZERO, MOMENT] {
        let start = Instant::now();
        assert_eq!(kind(m.flush_rank(m.next(), Some(timeout))), Err(ErrorKind::TimedOut));
        assert!(start.elapsed() >= timeout);
    }
    m.flush_rank(m.rank(), None).unwrap();
    m.meet();
    m.inbox(1);
    // Polling alone is enough to finish it.
    while kind(m.flush_rank(m.next(), Some(Duration::ZERO))) == Err(ErrorKind::TimedOut) {}
    m.flush_rank(m.next(), Some(Duration::MAX)).unwrap();
}

fn a_rank_is_not_flushed_while_a_send_to_it_waits(m: &Member) {
    m.send(&[1u8; 8], m.next(), SILENT).unwrap();
    assert!(!m.is_flushed(m.next()));
    m.barrier().unwrap();
    let _inbox = m.inbox(8);
    m.flush().unwrap();
    m.barrier().unwrap();
    m.flush().unwrap();
    assert!(m.is_flushed(m.next()));
}

/// The target polls memory, and may find any round: but none of the other words from an earlier one.
fn the_first_word_of_a_small_put_vouches_for_the_rest(m: &Member) {
    let ((window, ids), rounds) = (m.windows(POLLABLE_BYTES as usize), m.count(4_000) as u64);
    let word = |at: usize| {
        // SAFETY: the window is aligned, and outlives the reference.
        unsafe { AtomicU64::from_ptr(window.as_ptr().add(at).cast()) }.load(Ordering::Acquire)
    };
    for (turn, len) in (0..).zip([16, 32, 64, POLLABLE_BYTES as usize]) {
        let look = || {
            let first = word(0);
            let rest = (8..len).step_by(8).rev();
            assert!(first <= turn * rounds || rest.map(word).all(|word| word >= first));
            first
        };
        for round in turn * rounds + 1..=(turn + 1) * rounds {
            let bytes = vec![round.to_ne_bytes(); len / 8];
            m.put(bytes.as_flattened(), ids[m.next().index()], 0, SILENT).unwrap();
            look();
        }
        compute_until(|| m.poll_event().is_ok() && look() == (turn + 1) * rounds);
        m.meet();
    }
}
