//! What a program sees on the `routed` fabric when links and nodes fail.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use toroid_card::registers::LinkState;
use toroid_rdma::{
    Buffer, BufferId, Endpoint, ErrorKind, EventKind, Fabric, Layout, LinkReport, Options,
    Permission, Port, Rank, Settings, run_as_threads,
};

const SILENT: Options = Options::new().no_local_event().no_remote_event();

fn routed(shape: &str, ranks_per_node: u32, faults: &[&str]) -> Settings {
    let mut settings = Settings::new(Layout::new(shape.parse().unwrap(), ranks_per_node).unwrap());
    settings.fabric = Fabric::Routed;
    settings.faults = faults.iter().map(|spec| spec.parse().unwrap()).collect();
    settings
}

/// An endpoint, its registered buffer, and every rank's id.
fn open(len: usize) -> (Endpoint, Buffer, Vec<BufferId>) {
    let endpoint = Endpoint::init().unwrap();
    let window = endpoint.alloc(len).unwrap();
    let id = endpoint.register(&window, Permission::ReadWrite).unwrap();
    let ids = endpoint.allgather(&id).unwrap();
    (endpoint, window, ids)
}

fn link(endpoint: &Endpoint, port: Port) -> LinkReport {
    endpoint.card_report().links[port.index()]
}

fn sleep_until(done: impl Fn() -> bool) {
    while !done() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn ranks_that_sleep_forward_and_each_link_counts_what_it_carried() {
    let asleep = Barrier::new(10);
    let bytes = run_as_threads(routed("5", 2, &[]), || {
        let (endpoint, _window, ids) = open(100_000);
        asleep.wait();
        let before = link(&endpoint, Port::XPlus).bytes;
        asleep.wait();
        if endpoint.rank() == Rank(1) {
            endpoint.put(&endpoint.alloc(100_000).unwrap(), ids[5], 0, SILENT).unwrap();
            endpoint.flush().unwrap();
            // The ranks that share a router see its counters as of its last tick.
            sleep_until(|| link(&endpoint, Port::XPlus).bytes > before + 99_999);
        }
        asleep.wait();
        let carried = link(&endpoint, Port::XPlus).bytes - before;
        endpoint.finalize().unwrap();
        carried
    });
    assert!(bytes.unwrap().into_iter().step_by(2).eq([100_000, 100_000, 0, 0, 0]));
}

#[test]
fn puts_keep_their_order_while_links_fail_and_heal_under_them() {
    let outage = |n: usize| {
        format!("down={},{},0:{}@{}ms..{}ms", n % 3, n % 2, Port::ALL[n % 4], 7 * n, 7 * n + 20)
    };
    let mut faults: Vec<_> = (0..100).map(outage).collect();
    faults.push("corrupt=0.02".into());
    let faults: Vec<_> = faults.iter().map(String::as_str).collect();
    run_as_threads(routed("3x2", 2, &faults), || {
        let (endpoint, _window, ids) = open(10_000);
        let (source, start) = (endpoint.alloc(10_000).unwrap(), Instant::now());
        let target = ids[(endpoint.rank().index() + 5) % ids.len()];
        let mut tags = 0..50;
        while endpoint.allgather(&start.elapsed().as_millis()).unwrap()[0] < 700 {
            for tag in tags.clone() {
                endpoint.put(&source, target, 0, Options::new().no_local_event().tag(tag)).unwrap();
            }
            for tag in tags.clone() {
                let event = endpoint.wait_event().unwrap();
                assert_eq!(
                    (event.kind, event.tag, event.status),
                    (EventKind::Written, tag, Ok(()))
                );
            }
            tags = tags.end..tags.end + 50;
        }
        endpoint.flush().unwrap();
        assert_eq!(endpoint.poll_event().unwrap(), None);
        endpoint.finalize().unwrap();
    })
    .unwrap();
}

#[test]
fn a_torus_cut_in_two_fails_transfers_and_collectives_that_cross_the_cut() {
    let settings = routed("4", 1, &["down=1,0,0:+x@1s", "down=3,0,0:+x@1s"]);
    let together = Barrier::new(4);
    run_as_threads(settings, || {
        let (endpoint, _window, ids) = open(8);
        let me = endpoint.rank().index();
        // With no buffer for it, this waits at home, with nothing in the network.
        endpoint.send(&[0u8; 8], Rank(me as u32 ^ 3), SILENT).unwrap();
        let port = if me % 2 == 1 { Port::XPlus } else { Port::XMinus };
        sleep_until(|| link(&endpoint, port).state == LinkState::Down);
        together.wait();
        let outcomes = [me ^ 1, me ^ 2].map(|peer| {
            endpoint.put(&[0u8; 8], ids[peer], 0, SILENT).unwrap();
            endpoint.flush_rank(Rank(peer as u32), None).map_err(|error| error.kind())
        });
        assert_eq!(outcomes, [Ok(()), Err(ErrorKind::Unreachable)]);
        assert_eq!(endpoint.flush().unwrap_err().kind(), ErrorKind::Unreachable);
        assert_eq!(endpoint.barrier().unwrap_err().kind(), ErrorKind::Unreachable);
        together.wait();
    })
    .unwrap();
}

#[test]
fn a_barrier_alone_notices_a_cut() {
    let together = Barrier::new(3);
    run_as_threads(routed("3", 1, &["down=2,0,0"]), || {
        let endpoint = Endpoint::init().unwrap();
        assert_eq!(endpoint.barrier().unwrap_err().kind(), ErrorKind::Unreachable);
        together.wait();
    })
    .unwrap();
}

#[test]
fn packets_go_round_a_dead_rank() {
    let (everyone, survivors) = (Barrier::new(5), Barrier::new(4));
    run_as_threads(routed("5", 1, &[]), || {
        let (endpoint, window, ids) = open(8);
        let me = endpoint.rank().index();
        everyone.wait();
        if me == 1 {
            return;
        }
        assert_eq!(endpoint.wait_event().unwrap().kind, EventKind::PeerDead);
        // Its card outlives its endpoint by a moment.
        while me == 0 && link(&endpoint, Port::XPlus).state == LinkState::Up {
            endpoint.put(&[0u8; 8], ids[2], 0, SILENT).unwrap();
            endpoint.flush().unwrap();
        }
        if me == 0 {
            endpoint.put(&[7u8; 8], ids[2], 0, SILENT).unwrap();
            endpoint.flush().unwrap();
        }
        survivors.wait();
        assert_eq!(window.to_vec(), [if me == 2 { 7 } else { 0 }; 8]);
    })
    .unwrap();
}

#[test]
fn a_rank_whose_router_died_with_another_is_unreachable_both_ways() {
    let (everyone, survivors) = (Barrier::new(4), Barrier::new(3));
    run_as_threads(routed("2", 2, &[]), || {
        let (endpoint, _window, ids) = open(8);
        let me = endpoint.rank().index();
        everyone.wait();
        if me == 0 {
            return;
        }
        assert_eq!(endpoint.wait_event().unwrap().kind, EventKind::PeerDead);
        let put = || {
            endpoint
                .put(&[0u8; 8], ids[if me == 1 { 2 } else { 1 }], 0, SILENT)
                .and_then(|()| endpoint.flush())
        };
        let error = std::iter::repeat_with(put).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        survivors.wait();
    })
    .unwrap();
}

#[test]
fn faults_that_cannot_be_injected_are_refused() {
    let mut direct = routed("2", 1, &["drop=0.01"]);
    direct.fabric = Fabric::Direct;
    for (settings, cause) in [
        (direct, "direct fabric cannot inject the fault `drop=0.01`: use --fabric routed"),
        (routed("2", 1, &["down=2,0,0:+x"]), "2x1x1 torus has no such node"),
        (routed("1", 1025, &[]), "at most 1024 ranks"),
    ] {
        let error = run_as_threads(settings, || ()).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
}
