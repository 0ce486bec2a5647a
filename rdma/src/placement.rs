//! Ways to choose each rank's place, other than by its number: by host, from a map, and from the
//! cables. A *seat* is the number that a place's rank would have in a plain [`Layout`].

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use toroid_card::{Node, Port, Torus};

use crate::error::error;
use crate::{Error, Layout, Rank, Result};

/// The longest map file: 64 bytes for each rank of the largest job.
const MAX_MAP_BYTES: u64 = 64 << 20;

/// Gives the ranks of each host a compact block of the torus. `hosts` has each rank's.
///
/// Hosts with unequal shares get several blocks each, of a size that divides every share.
pub(crate) fn by_host(layout: Layout, hosts: &[u32]) -> Layout {
    let (torus, per_node) = (layout.torus(), layout.ranks_per_node());
    // For each host, its first rank and how many it has.
    let mut shares = HashMap::new();
    for (rank, host) in hosts.iter().enumerate() {
        shares.entry(host).or_insert((rank, 0)).1 += 1;
    }
    let divides = |nodes: &u32| shares.values().all(|(_, ranks)| ranks % (nodes * per_node) == 0);
    let smallest = shares.values().map(|(_, ranks)| ranks / per_node).min().unwrap_or(1);
    let block = best_block(torus, (1..=smallest).rev().find(divides).unwrap_or(1));

    let mut nodes: Vec<_> = torus.nodes().collect();
    nodes.sort_by_key(|&node| [2, 1, 0].map(|axis| torus.coords(node)[axis] / block[axis]));
    let mut ranks: Vec<_> = layout.ranks().collect();
    ranks.sort_by_key(|rank| shares[&hosts[rank.index()]].0);
    let mut seats = vec![0; ranks.len()];
    for (turn, rank) in (0..).zip(ranks) {
        seats[rank.index()] = layout.seat(nodes[(turn / per_node) as usize], turn % per_node);
    }
    layout.seated(seats)
}

/// The box of so many nodes that tiles the torus with the fewest cables between boxes.
fn best_block(torus: Torus, nodes: u32) -> [u32; 3] {
    let dims = torus.dims();
    let sides =
        |axis: usize| (1..=dims[axis]).rev().filter(move |&side| dims[axis].is_multiple_of(side));
    let boxes = sides(0).flat_map(|x| sides(1).map(move |y| [x, y, nodes / (x * y)]));
    let tiles = |&[x, y, z]: &[u32; 3]| x * y * z == nodes && dims[2].is_multiple_of(z);
    let cut = |block: &[u32; 3]| {
        (0..3).filter(|&axis| block[axis] < dims[axis]).map(|axis| nodes / block[axis]).sum::<u32>()
    };
    boxes.filter(tiles).min_by_key(cut).expect("a divisor of a product is a product of divisors")
}

/// Places ranks as a file says: a line for each, with its number and its x, y and z.
pub(crate) fn from_map(layout: Layout, path: &Path) -> Result<Layout> {
    let read =
        || std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, MAX_MAP_BYTES));
    let text =
        read().map_err(|cause| error!(Invalid, "cannot read {}: {cause}", path.display()))?;
    parse_map(layout, &text).map_err(|cause| error!(Invalid, "{}: {cause}", path.display()))
}

fn parse_map(layout: Layout, text: &str) -> Result<Layout> {
    let mut seats = vec![None; layout.size() as usize];
    let mut occupants = vec![0; layout.torus().node_count() as usize];
    let mut has_begun = false;
    // Where the rank, x, y and z are, and how many columns there are.
    let mut columns = ([0, 1, 2, 3], 4);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let line = line.split('#').next().unwrap_or_default();
        let fields = line.split([' ', '\t', ',', ';', '"']).filter(|field| !field.is_empty());
        let fields: Vec<_> = fields.collect();
        if !has_begun && !fields.iter().any(|field| field.parse::<f64>().is_ok()) {
            let named = |name: &str| fields.iter().position(|it| it.eq_ignore_ascii_case(name));
            if let [Some(rank), Some(x), Some(y), Some(z)] = ["rank", "x", "y", "z"].map(named) {
                columns = ([rank, x, y, z], fields.len());
            }
            continue;
        }
        let numbers = columns.0.map(|column| fields.get(column)?.parse::<u32>().ok());
        let is_title = !has_begun && numbers.iter().flatten().count() < 3;
        if fields.is_empty() || is_title {
            continue;
        }
        has_begun = true;
        let mut seat = || {
            let ([Some(rank), Some(x), Some(y), Some(z)], true) =
                (numbers, fields.len() == columns.1)
            else {
                return Err(error!(Invalid, "write a rank, then its x, y and z, as whole numbers"));
            };
            layout.place(Rank(rank))?;
            let (node, _) = layout.place(layout.rank_at([x, y, z], 0)?)?;
            let index = &mut occupants[usize::from(node.0)];
            if seats[rank as usize].replace(layout.seat(node, *index)).is_some() {
                return Err(error!(Invalid, "rank {rank} already has a place"));
            }
            *index += 1;
            match *index > layout.ranks_per_node() {
                true => Err(error!(Invalid, "the node at {:?} is already full", [x, y, z])),
                false => Ok(()),
            }
        };
        seat().map_err(|cause: Error| error!(Invalid, "line {number}: {cause}"))?;
    }
    match seats.iter().position(Option::is_none) {
        Some(rank) => Err(error!(Invalid, "rank {rank} has no place")),
        None => Ok(layout.seated(seats.into_iter().flatten().collect())),
    }
}

/// Moves the ranks of each card to where its cables put it, counting from the card at node 0.
/// `neighbors` has, for each node of `layout`, the node that each of its ports hears.
///
/// `None` if following the cables does not give every card a place of its own.
pub(crate) fn from_cables(layout: Layout, neighbors: &[[Option<Node>; 6]]) -> Option<Layout> {
    let torus = layout.torus();
    let (mut places, mut is_taken) = (vec![None; neighbors.len()], vec![false; neighbors.len()]);
    let mut reached = VecDeque::from([(Node(0), Node(0))]);
    while let Some((card, node)) = reached.pop_front() {
        let (card, place) = (usize::from(card.0), usize::from(node.0));
        if places.get(card)?.is_none() && !std::mem::replace(&mut is_taken[place], true) {
            places[card] = Some(node);
            let follow = |port: Port| neighbors[card][port.index()].zip(torus.neighbor(node, port));
            reached.extend(Port::ALL.into_iter().filter_map(follow));
        }
    }
    let seat = |rank| {
        let (card, index) = layout.place(rank).ok()?;
        Some(layout.seat(places[usize::from(card.0)]?, index))
    };
    Some(layout.seated(layout.ranks().map(seat).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(shape: &str, per_node: u32) -> Layout {
        Layout::new(shape.parse().unwrap(), per_node).unwrap()
    }

    /// The extents of the box round a host's ranks.
    fn extents(shape: &str, per_node: u32, host_of: impl Fn(u32) -> u32, host: u32) -> [usize; 3] {
        let plain = layout(shape, per_node);
        let hosts: Vec<_> = (0..plain.size()).map(host_of).collect();
        let placed = by_host(plain, &hosts);
        for rank in placed.ranks() {
            let (node, index) = placed.place(rank).unwrap();
            assert_eq!(placed.rank_on(node, index), rank);
        }
        let own = placed.ranks().filter(|rank| hosts[rank.index()] == host);
        [0, 1, 2].map(|axis| {
            let along = own.clone().map(|rank| placed.coords(rank).unwrap()[axis]);
            along.collect::<std::collections::BTreeSet<_>>().len()
        })
    }

    #[test]
    fn a_host_gets_the_block_that_cuts_fewest_cables_however_its_ranks_are_numbered() {
        assert_eq!(extents("6x6x6", 1, |rank| rank / 8, 5), [2, 2, 2]);
        assert_eq!(extents("6x6x6", 1, |rank| rank % 27, 5), [2, 2, 2]);
        assert_eq!(extents("6x6x6", 2, |rank| rank % 27, 26), [2, 2, 2]);
        assert_eq!(extents("3x2x1", 1, |rank| rank / 2, 1), [1, 2, 1]);
        assert_eq!(extents("4x4x4", 1, |rank| rank / 32, 1), [4, 4, 2]);
        assert_eq!(extents("4x2x2", 1, |rank| u32::from(rank >= 4), 0), [1, 2, 2]);
        assert_eq!(extents("5x1x1", 1, |rank| rank % 3, 1), [2, 1, 1]);
        assert_eq!(extents("2x1x1", 3, |rank| rank / 2, 1), [2, 1, 1]);
    }

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        let plain = layout("2x1x1", 2);
        let clean = parse_map(plain, "0 1 0 0\n1 0 0 0\n2 1 0 0\n3 0 0 0").unwrap();
        assert_eq!(clean.place(Rank(2)).unwrap(), (Node(1), 1));
        assert_eq!(clean.neighbor(Rank(2), crate::Axis::X, 1).unwrap(), Rank(3));
        let saved =
            "\u{feff}Rank;X;Y;Z\r\n0;1;0;0\r\n;;;\r\n1, 0, 0, 0 # a\r\n2\t1\t0\t0\r\n3 0 0 0\r\n";
        assert_eq!(parse_map(plain, saved).unwrap(), clean);
        let reordered = "Host,Z,Y,X,Rank\ra,0,0,1,0\ra,0,0,0,1\rb,0,0,1,2\rb,0,0,0,3";
        assert_eq!(parse_map(plain, reordered).unwrap(), clean);
    }

    #[test]
    fn a_wrong_map_is_refused_by_line() {
        for (text, cause) in [
            ("0 0 0 0", "rank 1 has no place"),
            ("0 0 0 0\n0 1 0 0", "line 2: rank 0 already has"),
            ("0 0 0 0\n1 0 0 0", "line 2: the node at [0, 0, 0] is already full"),
            ("0 0 1 0", "line 1: there is no rank 0 at [0, 1, 0]"),
            ("2 0 0 0", "line 1: there is no rank 2"),
            ("0 0 0 0\none 1 0 0", "line 2: write a rank"),
        ] {
            let error = parse_map(layout("2x1x1", 1), text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn cards_are_placed_by_their_cables_even_with_a_link_down() {
        let plain = layout("4x3x2", 1);
        let torus = plain.torus();
        let mut nodes: Vec<_> = torus.nodes().collect();
        nodes[1..].reverse();
        let card_at = |node| Node(nodes.iter().position(|&it| it == node).unwrap() as u16);
        let hears = |&node: &Node| Port::ALL.map(|port| torus.neighbor(node, port).map(card_at));
        let mut neighbors: Vec<_> = nodes.iter().map(hears).collect();
        neighbors[0][0] = None;
        let placed = from_cables(plain, &neighbors).unwrap();
        assert!(placed.ranks().map(|rank| placed.place(rank).unwrap().0).eq(nodes));
        assert_eq!(from_cables(plain, &[[None; 6]; 24]), None);
    }
}
