//! Every pair has a route, and no set of routes can wait in a cycle.

use std::collections::HashSet;

use petgraph::algo::{has_path_connecting, is_cyclic_directed};
use petgraph::graphmap::{DiGraphMap, UnGraphMap};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toroid_card::frame::{LANES, Route};
use toroid_card::{Class, Node, Port, Torus};
use toroid_firmware_model::router::{Hop, Routes, Survey};

type Channel = (Node, Port, usize);
type Links = Vec<(Node, Port)>;

/// The channels that a packet takes from `at`, and whether it then arrives.
fn follow(
    routes: &Routes,
    mut at: Node,
    mut input: Option<Port>,
    mut route: Route,
) -> (Vec<Channel>, bool) {
    let mut path = Vec::new();
    while let Hop::Forward(port, lane) = routes.hop(at, input, route) {
        path.push((at, port, lane));
        assert!(path.len() < 1000, "the route has a loop");
        route.set_lane(lane);
        (at, input) = (routes.torus().neighbor(at, port).unwrap(), Some(port.opposite()));
    }
    (path, at.0 == route.destination())
}

fn path(routes: &Routes, from: Node, to: Node, class: Class) -> (Vec<Channel>, bool) {
    follow(routes, from, None, Route::data(from, to, class, 0))
}

fn pairs(torus: Torus) -> impl Iterator<Item = (Node, Node)> {
    torus.nodes().flat_map(move |from| torus.nodes().map(move |to| (from, to)))
}

/// Starts every packet of `before` at every point of its path, as after a change of routes.
fn can_deadlock(before: &Routes, after: &Routes) -> bool {
    let (torus, mut waits) = (after.torus(), DiGraphMap::<Channel, ()>::new());
    let mut seen = HashSet::new();
    for (from, to) in pairs(torus) {
        let [old, new] = [before, after].map(|routes| path(routes, from, to, Class::Request).0);
        for held @ (node, port, lane) in old.into_iter().chain(new) {
            if seen.insert((held, to)) {
                let route = Route::data(from, to, Class::Request, 0).with_lane(lane);
                let next = torus.neighbor(node, port).unwrap();
                let (rest, _) = follow(after, next, Some(port.opposite()), route);
                waits.extend(std::iter::once(held).chain(rest.clone()).zip(rest));
            }
        }
    }
    is_cyclic_directed(&waits)
}

fn shapes() -> impl Strategy<Value = Torus> {
    let ring = (1..=12u32, 1..=3u32).prop_map(|(x, y)| [x, y, 1]);
    prop_oneof![[1..=5u32, 1..=4, 1..=4], ring].prop_map(|dims| Torus::new(dims).unwrap())
}

fn dead_links(torus: Torus) -> impl Strategy<Value = Links> {
    let ports: Vec<_> = Port::ALL
        .into_iter()
        .filter(|port| port.axis() == 0 || torus.dims()[port.axis()] > 1)
        .collect();
    let link = ((0..torus.node_count() as u16).prop_map(Node), prop::sample::select(ports));
    prop::collection::vec(link, 0..=5)
}

fn damaged() -> impl Strategy<Value = (Torus, Links, Links)> {
    shapes().prop_flat_map(|torus| (Just(torus), dead_links(torus), dead_links(torus)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_healthy_torus_uses_shortest_paths_on_its_own_classes_lanes(torus in shapes()) {
        let routes = Routes::new(torus, []);
        for ((from, to), class) in pairs(torus).zip(Class::ALL.into_iter().cycle()) {
            let (path, arrived) = path(&routes, from, to, class);
            prop_assert!(arrived);
            prop_assert_eq!(path.len() as u32, torus.distance(from, to));
            prop_assert!(path.iter().all(|(_, _, lane)| lane / (LANES / 2) == class as usize));
        }
    }

    #[test]
    fn every_connected_pair_has_a_route_over_working_links((torus, dead, _) in damaged()) {
        let routes = Routes::new(torus, dead.iter().copied());
        let working = |node, port: Port| {
            let other = torus.neighbor(node, port)?;
            (!dead.contains(&(node, port)) && !dead.contains(&(other, port.opposite()))).then_some((node, other))
        };
        let links = torus.nodes().flat_map(|node| Port::ALL.map(|port| working(node, port)));
        let cables: UnGraphMap<Node, ()> = links.flatten().chain(torus.nodes().map(|n| (n, n))).collect();
        for (from, to) in pairs(torus) {
            let (path, arrived) = path(&routes, from, to, Class::Reply);
            let connected = has_path_connecting(&cables, from, to, None);
            prop_assert_eq!((arrived, routes.connects(from, to)), (connected, connected));
            prop_assert!(path.iter().all(|&(node, port, lane)| working(node, port).is_some() && lane >= LANES / 2));
        }
    }

    #[test]
    fn channels_never_wait_in_a_cycle_even_as_routes_change((torus, before, after) in damaged()) {
        prop_assert!(!can_deadlock(&Routes::new(torus, before), &Routes::new(torus, after)));
    }
}

#[test]
fn a_ring_can_deadlock_without_its_second_lane() {
    let routes = Routes::new("5".parse().unwrap(), []).without_deadlock_avoidance();
    assert!(can_deadlock(&routes, &routes));
}

#[test]
fn a_dimension_of_two_falls_back_on_its_other_cable() {
    let routes = Routes::new("2".parse().unwrap(), [(Node(0), Port::XPlus)]);
    let (path, _) = path(&routes, Node(0), Node(1), Class::Request);
    assert_eq!(path, [(Node(0), Port::XMinus, 2)]);
}

#[test]
fn a_survey_keeps_each_nodes_newest_advert() {
    let mut survey = Survey::new("2".parse().unwrap());
    let cut = survey.next_advert(Node(1), 0b11);
    assert!(survey.learn(cut) && !survey.routes().connects(Node(0), Node(1)));
    assert!(survey.learn(survey.next_advert(Node(1), 0)));
    assert!(!survey.learn(cut) && !survey.learn(cut.with_node(2)));
    assert!(survey.routes().connects(Node(0), Node(1)));
}
