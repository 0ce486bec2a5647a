//! Ranks that die, or leave without finalizing.

use nix::sys::signal::{SIGKILL, raise};

use super::prelude::*;

const VICTIM: Rank = Rank(1);

pub fn cases() -> Vec<Case> {
    let fatal = |case: Case| Case { victim: Some(VICTIM), ..case };
    vec![
        fatal(case!(a_death_fails_what_waited_for_the_dead_rank)),
        fatal(case!(a_death_in_mid_transfer_hangs_nothing)),
        fatal(case!(survivors_still_reach_each_other).on("3x1x1").once()),
        fatal(case!(a_rank_that_exits_without_finalizing_ends_a_barrier).on("5x1x1").once()),
        case!(a_dropped_endpoint_is_dead_to_its_peers_and_harms_no_other).paths(Path::UNMIXED),
        case!(transfers_to_an_endpoint_that_is_being_dropped_fail_as_dead_not_stale)
            .paths(Path::UNMIXED),
        case!(an_endpoint_can_be_dropped_in_the_middle_of_a_split_barrier).once(),
    ]
}

fn die() -> ! {
    panic!("still alive: {:?}", raise(SIGKILL))
}

/// The victim dies once every other rank has got this far.
fn meet_and_die(m: &Member) {
    Endpoint::init().unwrap().finalize().unwrap();
    if m.rank() == VICTIM {
        die();
    }
}

/// Reads events until the death has been reported and `transfers` have ended. Returns how.
fn mourn(endpoint: &Endpoint, transfers: usize) -> Vec<Result<(), ErrorKind>> {
    let events = (0..=transfers).map(|_| endpoint.wait_event().unwrap());
    let (deaths, ends): (Vec<_>, Vec<_>) = events.partition(|event| event.kind == PeerDead);
    assert_eq!(deaths.iter().map(|death| death.peer).collect::<Vec<_>>(), [VICTIM]);
    ends.iter().map(|event| event.status).collect()
}

fn a_death_fails_what_waited_for_the_dead_rank(m: &Member) {
    let ((_window, ids), mut local) = (m.windows(5000), m.local(5000));
    (0..3).for_each(|_| m.send(&local, m.next(), SILENT).unwrap());
    meet_and_die(m);
    assert_eq!(kind(m.flush()), Err(ErrorKind::PeerDead));
    assert_eq!(mourn(m, 3), [Err(ErrorKind::PeerDead); 3]);
    assert!(local.get_mut().is_some());
    assert_eq!(m.outcome(m.put(&local, ids[1], 0, LOUD)), Err(ErrorKind::PeerDead));
    assert_eq!(m.outcome(m.get(&local, ids[1], 0, LOUD)), Err(ErrorKind::PeerDead));
    assert_eq!(m.outcome(m.send(&local, VICTIM, LOUD)), Err(ErrorKind::PeerDead));
    let error = m.barrier().unwrap_err();
    assert!(error.kind() == ErrorKind::PeerDead && error.to_string().contains("rank 1"), "{error}");
}

fn a_death_in_mid_transfer_hangs_nothing(m: &Member) {
    const LEN: usize = 4 << 20;
    let ((window, ids), local) = (m.windows(LEN), m.holding(&vec![1; LEN]));
    let there = ids[m.next().index()];
    if m.rank() == VICTIM {
        std::thread::spawn(move || {
            compute_until(|| window.load::<u8>(0) == 1);
            std::thread::sleep(MOMENT);
            die()
        });
    }
    let copy = m.local(LEN);
    let round = || {
        m.put(&local, there, 0, SILENT)?;
        m.get(&copy, there, 0, SILENT)?;
        m.flush()
    };
    let error = std::iter::repeat_with(round).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::PeerDead);
    while m.wait_event().unwrap().kind != PeerDead {}
    // The dead rank will never say that it has left the buffer.
    m.unregister(ids[0]).unwrap();
}

fn survivors_still_reach_each_other(m: &Member) {
    let (window, ids) = m.windows(8);
    meet_and_die(m);
    mourn(m, 0);
    // Rank 0 stays until rank 2, which has had its put and answered it, has gone.
    if m.me() == 0 {
        m.put(&[1], ids[2], 0, SILENT).unwrap();
        assert_eq!(m.wait_event().unwrap().peer, Rank(2));
        assert_eq!(window.load::<u8>(0), 1);
    } else {
        compute_until(|| window.load::<u8>(0) == 1);
        assert_eq!(m.outcome(m.put(&[1], ids[0], 0, LOCAL)), Ok(()));
    }
}

fn a_rank_that_exits_without_finalizing_ends_a_barrier(m: &Member) {
    if m.rank() == VICTIM {
        std::thread::sleep(MOMENT);
        std::process::exit(0);
    }
    let error = m.barrier().unwrap_err();
    assert!(error.kind() == ErrorKind::PeerDead && error.to_string().contains("rank 1"), "{error}");
    assert_eq!(m.wait_event().unwrap().peer, VICTIM);
}

fn a_dropped_endpoint_is_dead_to_its_peers_and_harms_no_other(m: &Member) {
    let (endpoint, mut window) = (Endpoint::init().unwrap(), m.remote(8));
    endpoint.register(&window, Permission::ReadWrite).unwrap();
    m.meet();
    if m.rank() == VICTIM {
        drop(endpoint);
    } else {
        mourn(&endpoint, 0);
        assert_eq!(kind(endpoint.finalize()), Err(ErrorKind::PeerDead));
    }
    assert!(window.get_mut().is_some());
    Endpoint::init().unwrap().finalize().unwrap();
}

fn transfers_to_an_endpoint_that_is_being_dropped_fail_as_dead_not_stale(m: &Member) {
    let (endpoint, window) = (Endpoint::init().unwrap(), m.remote(100));
    let ids =
        endpoint.allgather(&endpoint.register(&window, Permission::ReadWrite).unwrap()).unwrap();
    if m.rank() == VICTIM {
        // The first buffer is then long gone when the peers are told.
        (0..m.count(2000))
            .for_each(|_| _ = endpoint.register(window.slice(..0), Permission::ReadWrite).unwrap());
        compute_until(|| window.load::<u8>(0) == 1);
        return drop(endpoint);
    }
    let ones = m.holding(&[1; 100]);
    let round = || endpoint.put(&ones, ids[1], 0, SILENT).and_then(|()| endpoint.flush());
    let error = std::iter::repeat_with(round).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::PeerDead, "{error}");
}

fn an_endpoint_can_be_dropped_in_the_middle_of_a_split_barrier(m: &Member) {
    let endpoint = Endpoint::init().unwrap();
    m.meet();
    if m.rank() == VICTIM {
        endpoint.world().barrier_notify().unwrap();
    } else {
        mourn(&endpoint, 0);
    }
    drop(endpoint);
    m.meet();
}
