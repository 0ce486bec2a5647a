//! Broadcast and allgather: both ways round the rings of each axis in turn, between neighbours.

use super::{Grid, Schedule, Step};

/// A broadcast is passed on in pieces this long, so that all its links work at once.
const SEGMENT: u64 = 128 << 10;

/// Copies the `len` bytes of the output of `root` to every member's.
pub fn broadcast(grid: &Grid, member: u32, len: u64, root: u32) -> Schedule {
    let (mut parent, mut children) = (None, Vec::new());
    // The bytes come along the last axis in which this member differs from the root.
    for (ring, origin) in grid.rings(member).into_iter().zip(grid.rings(root)).rev() {
        for (way, reach) in ring.reaches() {
            let gone = way * (i64::from(ring.place) - i64::from(origin.place));
            let gone = gone.rem_euclid(ring.extent.into()) as u32;
            if gone < reach {
                children.push(ring.member_after(way));
            }
            if (1..=reach).contains(&gone) {
                parent = Some(ring.member_after(-way));
            }
        }
        if parent.is_some() {
            break;
        }
    }
    let mut steps = Vec::new();
    for start in (0..len).step_by(SEGMENT as usize) {
        steps.extend(parent.map(|from| Step::Await { from }));
        let segment = start..len.min(start + SEGMENT);
        steps.extend(children.iter().rev().map(|&child| Step::share(child, segment.clone())));
    }
    steps.into()
}

/// Gives every member the `each` bytes that each has at its own place in its output.
pub fn allgather(grid: &Grid, member: u32, each: u64) -> Schedule {
    let mut steps = Vec::new();
    for ring in grid.rings(member) {
        // Each member of this ring has the blocks of all the axes before it, and they are adjacent.
        let held_by = |member: u32| {
            let first = u64::from(member - member % ring.stride);
            first * each..(first + u64::from(ring.stride)) * each
        };
        for round in 0..ring.extent / 2 {
            let ways = ring.reaches().into_iter().filter(|&(_, reach)| round < reach);
            steps.extend(ways.clone().map(|(way, _)| {
                let origin = ring.member_after(-way * i64::from(round));
                Step::share(ring.member_after(way), held_by(origin))
            }));
            steps.extend(ways.map(|(way, _)| Step::Await { from: ring.member_after(-way) }));
        }
    }
    steps.into()
}
