//! Whole tori under load.

use std::collections::{HashMap, VecDeque};

use toroid_card::frame::Route;
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::{Class, Node, Port, Torus};
use toroid_firmware_model::router::{Departure, Faults, LinkStats, Routes, WaitCycle};

use crate::lockstep::Lockstep;

#[derive(Default)]
struct Host {
    requests: VecDeque<(Route, u32)>,
    /// As on a card, no request is taken while the reply to the last has no room.
    reply: Option<(Route, u32)>,
    /// The last token from each node, in each class.
    latest: HashMap<(u16, Class), u32>,
}

/// Every node offers `each` puts and gets at once, to random nodes. Returns how many were never
/// answered, once the network has stopped moving.
fn saturate(network: &mut Lockstep, each: u32) -> usize {
    let (nodes, mut dice) = (network.routers.len() as u16, fastrand::Rng::with_seed(4));
    let mut request = |from| {
        let len = dice.choice([0, 40, MAX_PAYLOAD, MAX_PAYLOAD]).unwrap();
        Route::data(Node(from), Node(dice.u16(..nodes)), Class::Request, len)
    };
    let host = |node| Host {
        requests: (1..=each).map(|n| (request(node), n)).collect(),
        ..Host::default()
    };
    let mut hosts: Vec<Host> = (0..nodes).map(host).collect();
    let (mut unanswered, mut still) = (hosts.len() * each as usize, 0);
    while unanswered > 0 && still < 2000 {
        for (host, router) in hosts.iter_mut().zip(&mut network.routers) {
            let switch = &mut router.switch;
            while host.requests.front().is_some_and(|&(route, n)| switch.inject(route, n).is_ok()) {
                host.requests.pop_front();
            }
            host.reply.take_if(|&mut (route, n)| switch.inject(route, n).is_ok());
            let request = host.reply.is_none().then(|| switch.eject(Class::Request)).flatten();
            for Departure { route, token } in request.into_iter().chain(switch.eject(Class::Reply))
            {
                assert_eq!(route.destination(), switch.node().0);
                let earlier = host.latest.insert((route.source(), route.class()), token);
                assert!(earlier < Some(token), "a packet was doubled or overtaken");
                let (back, len) = (Node(route.source()), MAX_PAYLOAD - route.payload_len());
                match route.class() {
                    Class::Request => {
                        host.reply =
                            Some((Route::data(switch.node(), back, Class::Reply, len), token))
                    }
                    Class::Reply => unanswered -= 1,
                }
            }
        }
        still = if network.step() == 0 { still + 1 } else { 0 };
    }
    unanswered
}

fn cube(extent: u32) -> Torus {
    Torus::new([extent; 3]).unwrap()
}

fn total(network: &Lockstep, counter: fn(LinkStats) -> u64) -> u64 {
    network
        .routers
        .iter()
        .flat_map(|router| Port::ALL.map(|port| counter(router.counters(port))))
        .sum()
}

fn wait_cycle(network: &Lockstep, torus: Torus) -> Option<WaitCycle> {
    WaitCycle::find(torus, |node| &network.routers[usize::from(node.0)].switch)
}

#[test]
fn a_saturated_8x8x8_torus_drains() {
    let mut network = Lockstep::new(Routes::new(cube(8), []), Faults::default());
    assert_eq!(saturate(&mut network, 400), 0);
    assert!(total(&network, |link| link.stalls) > 100_000, "the load did not saturate it");
    assert_eq!(total(&network, |link| link.retries), 0);
    assert_eq!(wait_cycle(&network, cube(8)), None);
}

#[test]
fn without_avoidance_it_stops_and_the_wait_cycle_is_reported() {
    let routes = Routes::new(cube(8), []).without_deadlock_avoidance();
    let mut network = Lockstep::new(routes, Faults::default());
    assert!(saturate(&mut network, 400) > 0);
    let cycle = wait_cycle(&network, cube(8)).unwrap();
    let first = cycle.channels[0];
    for (steps, channel) in (0..).zip(&cycle.channels) {
        let steps = if first.port.is_plus() { steps } else { -steps };
        assert_eq!(
            (channel.node, channel.port),
            (cube(8).shifted(first.node, first.port.axis(), steps), first.port)
        );
    }
    assert!(cycle.to_string().starts_with("deadlock: 8 full channels each wait for the next: "));
}

#[test]
fn a_saturated_torus_drains_round_dead_links() {
    let dead = [0, 1, 77, 100, 215].into_iter().map(Node).zip(Port::ALL);
    let mut network = Lockstep::new(Routes::new(cube(6), dead.clone()), Faults::default());
    assert_eq!(saturate(&mut network, 200), 0);
    for (node, port) in dead {
        assert_eq!(network.routers[usize::from(node.0)].counters(port).packets, 0);
    }
}

#[test]
fn damaged_packets_and_credits_cost_only_time_and_a_seed_repeats_them() {
    let run = |specs: &[&str], seed| {
        let faults: Vec<_> = specs.iter().map(|spec| spec.parse().unwrap()).collect();
        let faults = Faults::new(cube(3), &faults, seed).unwrap();
        let mut network = Lockstep::new(Routes::new(cube(3), []), faults);
        assert_eq!(saturate(&mut network, 500), 0);
        [
            total(&network, |l| l.bytes),
            total(&network, |l| l.crc_errors),
            total(&network, |l| l.retries),
        ]
    };
    let damage = ["corrupt=0.1", "drop=0.1"];
    let [bytes, crc_errors, retries] = run(&damage, 1);
    assert_eq!(run(&[], 1), [bytes, 0, 0]);
    assert!(crc_errors > 1000 && retries > 1000);
    assert_eq!(run(&damage, 1), [bytes, crc_errors, retries]);
    assert_ne!(run(&damage, 2), [bytes, crc_errors, retries]);
}

#[test]
fn a_link_keeps_order_as_its_counts_wrap() {
    let torus = "2".parse().unwrap();
    let faults = Faults::new(torus, &["drop=0.02".parse().unwrap()], 1).unwrap();
    let mut network = Lockstep::new(Routes::new(torus, []), faults);
    assert_eq!(saturate(&mut network, 150_000), 0);
    assert!(network.routers[0].counters(Port::XPlus).packets > 1 << 17);
}
