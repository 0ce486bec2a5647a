//! All-to-all: one put to each other member, in an order that loads the links evenly.

use super::{Area, Grid, Schedule, Step};

/// Block `j` of the input of member `i` goes to block `i` of the output of member `j`. Blocks have
/// `each` bytes.
///
/// All members go through the same displacements in the same order, so none is a hot spot.
/// Displacements that are mirror images or rotations of each other are adjacent, and together
/// they load all links alike.
pub fn all_to_all(grid: &Grid, member: u32, each: u64) -> Schedule {
    let mut displacements: Vec<u32> = (1..grid.size()).collect();
    displacements.sort_by_cached_key(|&displacement| {
        let rings = grid.rings(displacement);
        let mut hops: Vec<_> =
            rings.iter().map(|ring| ring.place.min(ring.extent - ring.place)).collect();
        hops.sort_unstable();
        (hops, displacement.min(displaced(grid, 0, displacement, -1)))
    });
    let block = |member: u32| u64::from(member) * each;
    let puts = displacements.iter().map(|&displacement| {
        let to = displaced(grid, member, displacement, 1);
        let source = (Area::Input, block(to)..block(to + 1));
        Step::Put { to, source, target: (Area::Output, block(member)) }
    });
    let senders = displacements.iter().map(|&by| displaced(grid, member, by, -1));
    puts.chain(senders.map(|from| Step::Await { from })).collect::<Vec<_>>().into()
}

/// The member that is as far from `member`, forwards or backwards, as `by` is from member 0.
fn displaced(grid: &Grid, member: u32, by: u32, way: i64) -> u32 {
    let rings = grid.rings(member).into_iter().zip(grid.rings(by));
    rings.map(|(ring, by)| ring.place_after(way * i64::from(by.place)) * ring.stride).sum()
}
