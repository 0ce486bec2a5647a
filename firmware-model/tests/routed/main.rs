//! What a wire through the router promises an engine, on a torus in one process.

mod soak;

use std::time::Duration;

use soak::{Bench, LocalLink, receive, send, soak};
use toroid_card::Class::{Reply, Request};
use toroid_card::frame::FLOW_WINDOW;
use toroid_card::registers::{LinkState, link};
use toroid_card::{Node, Port, Status};
use toroid_firmware_model::routed::PATIENCE;
use toroid_firmware_model::{Link, Wire};

const MOMENT: Duration = Duration::from_millis(5);

/// A ring of four, and both ends of the way between nodes 0 and 1.
fn ring(faults: &[&str]) -> (Bench, LocalLink, LocalLink) {
    let mut bench = Bench::new("4".parse().unwrap(), faults, 1);
    let (near, far) = (bench.connect(0, 1), bench.connect(1, 0));
    (bench, near, far)
}

#[test]
fn nothing_is_lost_doubled_or_reordered_as_links_fail_and_heal() {
    for (shape, seed) in [("3x3x3", 1), ("2x2x2", 2), ("4x3x2", 3)] {
        let report = soak(shape.parse().unwrap(), 30_000, seed);
        assert!(
            report.outages > 20 && report.crc_errors > 500 && report.retries > 500,
            "{report:?}"
        );
    }
}

#[test]
fn a_seed_repeats_a_run() {
    let run = |seed| soak("2x2x2".parse().unwrap(), 4000, seed);
    assert_eq!(run(5), run(5));
    assert_ne!(run(5), run(6));
}

#[test]
fn a_slow_receiver_holds_up_one_class_and_causes_no_resend() {
    let (bench, mut near, mut far) = ring(&[]);
    assert_eq!((0..).take_while(|&number| send(&mut near, Request, number)).count(), FLOW_WINDOW);
    assert!(send(&mut near, Reply, 9));
    bench.run_for(2 * PATIENCE);
    assert_eq!(receive(&mut far, Reply), Some(9));
    assert!(!send(&mut near, Request, 0));
    assert_eq!(
        [link::PACKETS, link::RETRIES].map(|it| bench.total(it)),
        [FLOW_WINDOW as u64 + 1, 0]
    );
    assert_eq!(receive(&mut far, Request), Some(0));
    bench.run_for(MOMENT);
    assert!(send(&mut near, Request, 0));
}

#[test]
fn packets_go_round_a_failed_link_and_use_it_again_when_it_is_back() {
    let (bench, mut near, mut far) = ring(&["down=0,0,0:+x@0ms..8ms"]);
    let read = |register| bench.network.read_link(Node(0), Port::XPlus, register);
    for (number, state, hops) in [(0, LinkState::Down, 3), (1, LinkState::Up, 4)] {
        assert!(send(&mut near, Request, number));
        bench.run_for(MOMENT);
        assert_eq!(receive(&mut far, Request), Some(number));
        assert_eq!([read(link::STATE), read(link::PACKETS)], [state as u64, number]);
        assert_eq!(bench.total(link::PACKETS), hops);
        bench.run_for(MOMENT);
    }
}

#[test]
fn a_short_cut_loses_nothing() {
    let (bench, mut near, mut far) = ring(&["down=1,0,0@0ms..900ms"]);
    assert!(send(&mut near, Request, 0));
    bench.run_for(PATIENCE);
    assert_eq!((receive(&mut far, Request), near.failure()), (Some(0), None));
}

#[test]
fn a_long_cut_fails_both_ends_of_a_busy_connection_and_spares_an_idle_one() {
    let (mut bench, mut near, mut far) = ring(&["down=1,0,0@0ms..1500ms"]);
    let (mut idle, mut idle_far) = (bench.connect(2, 1), bench.connect(1, 2));
    assert!(send(&mut near, Request, 0));
    bench.run_for(PATIENCE + MOMENT);
    assert_eq!(near.failure(), Some(Status::Unreachable));
    bench.run_for(PATIENCE);
    assert_eq!((receive(&mut far, Request), far.failure()), (None, Some(Status::Unreachable)));
    assert!(send(&mut idle, Request, 0));
    bench.run_for(MOMENT);
    assert_eq!(receive(&mut idle_far, Request), Some(0));
}

#[test]
fn a_stopped_context_delivers_what_it_sent_and_then_is_dead() {
    let (mut bench, mut near, mut far) = ring(&["drop=0.2"]);
    let sent = (0..).take_while(|&number| send(&mut near, Request, number)).count() as u64;
    drop(near);
    bench.wires[0].stop();
    assert!(send(&mut far, Request, 0));
    bench.run_for(20 * MOMENT);
    assert_eq!(far.failure(), Some(Status::PeerDead));
    assert!(std::iter::from_fn(|| receive(&mut far, Request)).eq(0..sent));
}

#[test]
fn a_first_packet_announces_its_sender() {
    let (mut bench, ..) = ring(&[]);
    assert!(send(&mut bench.connect(0, 2), Request, 5));
    bench.run_for(MOMENT);
    assert_eq!([bench.wires[2].caller(), bench.wires[2].caller()], [Some(0), None]);
    assert_eq!(receive(&mut bench.connect(2, 0), Request), Some(5));
}
