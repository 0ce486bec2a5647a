//! How lattices are laid on tori.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toroid_rdma::{Lattice, Layout, Node, Rank, Torus};

fn layout(shape: &str) -> Layout {
    shape.parse::<Torus>().unwrap().into()
}

fn refusal(lattice: &Lattice, layout: Layout) -> String {
    lattice.block(layout, Rank(0)).unwrap_err().to_string()
}

/// The shape that follows `words` in an error.
fn shape_after<'a>(error: &'a str, words: &str) -> Option<&'a str> {
    error.rsplit_once(words)?.1.split([' ', ',']).next()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    #[test]
    fn blocks_tile_the_lattice_or_the_refusal_names_shapes_that_do(
        dims in [1u32..=5, 1..=3, 1..=2], per_node in 1u32..=2,
        extents in prop::collection::vec(1u32..=12, 1..=5), depth in prop::array::uniform5(0u32..=2),
    ) {
        let layout = Layout::new(Torus::new(dims).unwrap(), per_node).unwrap();
        let mut lattice = Lattice { depth, ..Lattice::new(&extents, 8) };
        if let Err(error) = lattice.block(layout, Rank(0)) {
            let error = error.to_string();
            if let Some(torus) = shape_after(&error, "or the torus ") {
                prop_assert!(lattice.block(Layout::new(torus.parse().unwrap(), per_node).unwrap(), Rank(0)).is_ok());
            }
            let larger = shape_after(&error, ": the lattice ").unwrap();
            lattice.extents = larger.split('x').map(|extent| extent.parse().unwrap()).collect();
        }
        let blocks: Vec<_> = layout.ranks().map(|rank| lattice.block(layout, rank).unwrap()).collect();
        let origins: BTreeSet<_> = blocks.iter().map(|block| &block.origin).collect();
        let own = &blocks[0].extents;
        prop_assert_eq!(origins.len() as u32 * own.iter().product::<u32>(), lattice.extents.iter().product::<u32>());
        prop_assert!(origins.iter().all(|at| (0..own.len()).all(|d| at[d] % own[d] == 0 && at[d] < lattice.extents[d])));
    }
}

#[test]
fn every_face_travels_at_most_one_hop() {
    let layout = layout("4x3x5");
    for rank in layout.ranks() {
        let block = Lattice::new(&[10, 12, 7, 8], 96).block(layout, rank).unwrap();
        assert_eq!(block.extents, [2, 4, 7, 2]);
        let hops = |to: u32| layout.torus().distance(Node(rank.0 as u16), Node(to as u16));
        assert!(block.routes.sends.iter().all(|&(to, _)| hops(to) <= 1));
    }
}

#[test]
fn the_longest_and_then_the_slowest_dimension_is_cut() {
    for (whole, own) in [([8, 16, 8], [8, 8, 8]), ([8, 8, 8], [8, 8, 4])] {
        assert_eq!(Lattice::new(&whole, 8).block(layout("2"), Rank(1)).unwrap().extents, own);
    }
}

#[test]
fn a_split_that_is_asked_for_is_kept_or_refused() {
    let split = |ranks: &[u32]| Lattice { ranks: Some(ranks.into()), ..Lattice::new(&[6, 4], 8) };
    assert_eq!(split(&[3, 2]).block(layout("6"), Rank(4)).unwrap().origin, [2, 2]);
    assert!(refusal(&split(&[2, 3]), layout("6")).ends_with("as 2x3: 3x2 or 6x1 would work"));
}

#[test]
fn impossible_lattices_are_refused_in_words() {
    let seven = refusal(&Lattice::new(&[7, 7, 7], 8), layout("2x2"));
    assert!(
        seven.ends_with("the lattice 7x7x8 would work, or the torus 1x1x1, or the torus 7x1x1"),
        "{seven}"
    );
    assert!(refusal(&Lattice::new(&[2; 6], 8), layout("1")).contains("1 to 5 dimensions"));
    assert!(refusal(&Lattice::new(&[4, 0], 8), layout("1")).contains("no size of zero"));
    assert!(refusal(&Lattice::new(&[u32::MAX; 5], 8), layout("1")).contains("more bytes"));
}
