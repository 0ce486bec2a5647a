//! Waiting for events: timeouts, the pollable descriptor, and what an idle rank costs.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SIGUSR1, SigSet, kill};
use nix::sys::time::TimeValLike;

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    let idle = case!(j1_idle_ranks_use_no_cpu_and_little_memory).once();
    vec![
        case!(a_wait_with_no_event_lasts_its_timeout).once(),
        case!(a_sleeping_rank_wakes_for_each_kind_of_event).paths(Path::UNMIXED),
        case!(the_descriptor_is_readable_while_there_are_events).paths(Path::UNMIXED),
        case!(an_event_loop_misses_no_event).paths(Path::UNMIXED),
        idle.clone(),
        idle.on("4x4x4"),
        case!(j7_signal_dispositions_are_unchanged).once(),
    ]
}

fn a_wait_with_no_event_lasts_its_timeout(m: &Member) {
    for timeout in [Duration::ZERO, Duration::from_nanos(1), MOMENT] {
        let start = Instant::now();
        assert_eq!(m.wait_event_timeout(timeout).unwrap(), None);
        assert!(start.elapsed() >= timeout);
    }
}

fn a_sleeping_rank_wakes_for_each_kind_of_event(m: &Member) {
    let ((_window, ids), local) = (m.windows(100), m.local(100));
    if m.me() == 0 {
        let pause = || std::thread::sleep(2 * MOMENT);
        pause();
        m.put(&local, ids[1], 0, REMOTE).unwrap();
        pause();
        m.get(&local, ids[1], 0, REMOTE).unwrap();
        m.flush().unwrap();
        pause();
        m.send(&local, Rank(1), REMOTE).unwrap();
        pause();
        m.inbox(100);
    } else {
        m.inbox(100);
        m.send(&local, Rank(0), LOCAL).unwrap();
        for kind in [Written, Read, Received, SendDone] {
            assert_eq!(m.wait_event_timeout(Duration::MAX).unwrap().unwrap().kind, kind);
        }
    }
}

fn is_readable(m: &Member, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(m.event_fd().unwrap(), PollFlags::POLLIN)], timeout).unwrap() == 1
}

fn the_descriptor_is_readable_while_there_are_events(m: &Member) {
    let (_window, ids) = m.windows(8);
    // The first pair of events is there before the descriptor is.
    for _ in 0..3 {
        (0..2).for_each(|_| m.put(&[1], ids[m.next().index()], 0, REMOTE).unwrap());
        m.settle();
        for _ in 0..2 {
            assert!(is_readable(m, PollTimeout::NONE));
            assert_eq!(m.poll_event().unwrap().unwrap().kind, Written);
        }
        assert_eq!(m.poll_event().unwrap(), None);
        m.meet();
        assert!(!is_readable(m, MOMENT.try_into().unwrap()));
        m.meet();
    }
}

fn an_event_loop_misses_no_event(m: &Member) {
    let ((_window, ids), source, turns) = (m.windows(600_000), m.local(600_000), m.count(300));
    let play = |turn: usize| {
        let part = source.slice(..[8, 8, 100, 8, 600_000][turn % 5]);
        m.put(part, ids[m.next().index()], 0, LOUD).unwrap();
    };
    if m.me() == 0 {
        play(0);
    }
    let (mut written, mut done) = (0, 0);
    while (written, done) != (turns, turns) {
        assert!(is_readable(m, PollTimeout::NONE));
        while let Some(event) = m.poll_event().unwrap() {
            *if event.kind == Written { &mut written } else { &mut done } += 1;
            if event.kind == Written && written < turns + m.me() {
                play(written);
            }
        }
    }
}

/// The processor time that this process has used, and how often its threads have gone to sleep.
fn activity() -> (i64, i64) {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (
        (usage.user_time() + usage.system_time()).num_microseconds(),
        usage.voluntary_context_switches(),
    )
}

fn j1_idle_ranks_use_no_cpu_and_little_memory(m: &Member) {
    const SPELL: Duration = Duration::from_millis(400);
    let (_window, ids) = m.windows(8);
    m.put(&[1], ids[m.next().index()], 0, SILENT).unwrap();
    m.send(&[1], m.next(), SILENT).unwrap();
    (0..m.count(500)).for_each(|_| m.meet());
    // Half of the ranks wait in the library, and half outside it. Its threads take a while to park.
    let is_idle = |_: &u32| {
        let before = activity();
        match m.me() % 2 {
            0 => assert_eq!(m.wait_event_timeout(SPELL).unwrap(), None),
            _ => std::thread::sleep(SPELL),
        }
        let after = activity();
        after.0 - before.0 < SPELL.as_micros() as i64 / 20 && after.1 - before.1 <= 4
    };
    let mut spells = 0..20;
    while spells.next().filter(is_idle).is_none() {
        assert!(!spells.is_empty(), "never idle");
    }
    let own = own_memory();
    assert!(own <= 4 << 20, "{own} bytes");
    m.inbox(1);
}

fn j7_signal_dispositions_are_unchanged(m: &Member) {
    let (_window, ids) = m.windows(8);
    assert_eq!(m.outcome(m.put(&[1], ids[m.next().index()], 0, LOCAL)), Ok(()));
    assert_eq!(signal_state(), m.signals_at_start);

    // No thread of the library takes a signal that the program has blocked.
    let mut signals = SigSet::empty();
    signals.add(SIGUSR1);
    signals.thread_block().unwrap();
    kill(nix::unistd::getpid(), SIGUSR1).unwrap();
    std::thread::sleep(MOMENT);
    assert_eq!(signals.wait(), Ok(SIGUSR1));
}
