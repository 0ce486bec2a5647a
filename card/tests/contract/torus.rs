//! Shapes, and the routes of a healthy torus.

use std::collections::{HashMap, VecDeque};

use proptest::prelude::*;
use toroid_card::registers::Shape;
use toroid_card::torus::{MAX_NODES, ShapeError};
use toroid_card::{Node, Port, Torus};

fn torus(shape: &str) -> Torus {
    shape.parse().unwrap()
}

fn ports(torus: Torus, from: u16, to: u16) -> Vec<Port> {
    torus.route(Node(from), Node(to)).map(|(_, port)| port).collect()
}

/// A torus, and a node in it.
fn places() -> impl Strategy<Value = (Torus, Node)> {
    ([1..7u32, 1..7u32, 1..7u32], any::<prop::sample::Index>()).prop_map(|(dims, index)| {
        let torus = Torus::new(dims).unwrap();
        (torus, Node(index.index(torus.node_count() as usize) as u16))
    })
}

/// The fewest hops to each node, by a search that knows only the cables.
fn distances(torus: Torus, from: Node) -> HashMap<Node, u32> {
    let (mut found, mut frontier) = (HashMap::new(), VecDeque::from([(from, 0)]));
    while let Some((node, hops)) = frontier.pop_front() {
        found.entry(node).or_insert_with(|| {
            let neighbors = Port::ALL.into_iter().filter_map(|port| torus.neighbor(node, port));
            frontier.extend(neighbors.map(|neighbor| (neighbor, hops + 1)));
            hops
        });
    }
    found
}

#[test]
fn a_tie_goes_plus_from_an_even_coordinate_and_minus_from_an_odd_one() {
    assert_eq!(ports(torus("4"), 0, 2), [Port::XPlus; 2]);
    assert_eq!(ports(torus("4"), 1, 3), [Port::XMinus; 2]);
    assert_eq!(ports(torus("1x6"), 4, 1), [Port::YPlus; 3]);
    assert_eq!(ports(torus("1x1x6"), 5, 2), [Port::ZMinus; 3]);
}

#[test]
fn p8_a_dimension_of_2_has_two_cables_and_one_of_1_has_none() {
    let neighbors = Port::ALL.map(|port| torus("2x1x2").neighbor(Node(0), port).map(|node| node.0));
    assert_eq!(neighbors, [Some(1), Some(1), None, None, Some(2), Some(2)]);
    assert_eq!(ports(torus("2x1x2"), 0, 3), [Port::ZPlus, Port::XPlus]);
    assert_eq!(ports(torus("2x1x2"), 3, 0), [Port::ZMinus, Port::XMinus]);
}

#[test]
fn shapes_are_read_as_people_write_them() {
    for (text, dims) in [("8", [8, 1, 1]), ("4X2", [4, 2, 1]), (" 2 × 3 x 4 ", [2, 3, 4])] {
        assert_eq!(torus(text).dims(), dims);
    }
    for text in ["", "2:1", "2x", "x2", "-2", "1x1x1x1", "2.5", "99999999999"] {
        assert_eq!(text.parse::<Torus>(), Err(ShapeError::Syntax(text.into())));
    }
    for dims in [[0, 1, 1], [MAX_NODES + 1, 1, 1], [MAX_NODES; 3]] {
        assert_eq!(Torus::new(dims), Err(ShapeError::Size(dims)));
    }
}

#[test]
fn the_largest_shapes_fit_their_register_and_their_node_numbers() {
    for largest in ["65536", "1x65536", "1x1x65536", "64x32x32"].map(torus) {
        assert_eq!(Shape::from(largest).torus(), Some(largest));
        assert_eq!(largest.node_at(largest.dims().map(|extent| extent - 1)), Some(Node(u16::MAX)));
        assert!(ports(largest, 0, u16::MAX).iter().all(|port| !port.is_plus()));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn routes_are_shortest_and_correct_z_then_y_then_x((torus, from) in places()) {
        let distances = distances(torus, from);
        for to in torus.nodes() {
            let ports = ports(torus, from.0, to.0);
            let end = ports.iter().try_fold(from, |at, &port| torus.neighbor(at, port));
            prop_assert_eq!(end, Some(to));
            prop_assert_eq!([ports.len() as u32, torus.distance(from, to)], [distances[&to]; 2]);
            prop_assert!(ports.is_sorted_by(|a, b| a == b || a.axis() > b.axis()), "{:?}", ports);
        }
    }

    #[test]
    fn a_cable_leads_back_by_the_opposite_port((torus, node) in places()) {
        for port in Port::ALL {
            let back = torus.neighbor(node, port).and_then(|far| torus.neighbor(far, port.opposite()));
            prop_assert_eq!(back, (torus.dims()[port.axis()] > 1).then_some(node));
        }
    }

    #[test]
    fn nodes_are_numbered_x_first_and_shapes_survive_text((torus, node) in places()) {
        let ([x, y, z], dims) = (torus.coords(node), torus.dims());
        prop_assert_eq!(x + dims[0] * (y + dims[1] * z), u32::from(node.0));
        prop_assert_eq!(torus.node_at([x, y, z]), Some(node));
        prop_assert_eq!(torus.node_at([dims[0], y, z]), None);
        prop_assert_eq!(torus.to_string().parse(), Ok(torus));
    }

    #[test]
    fn no_shape_is_closer_to_a_cube_than_the_balanced_one((other, _) in places()) {
        let balanced = Torus::balanced(other.node_count()).unwrap();
        let girth = |torus: Torus| torus.dims().iter().sum::<u32>();
        prop_assert_eq!(balanced.node_count(), other.node_count());
        prop_assert!(girth(balanced) <= girth(other) && balanced.dims().is_sorted_by(|a, b| a >= b));
    }
}
