//! Halo plans.

use toroid_rdma::{Block, Lattice, Packer, Piece, Routes};

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_fast_neighbour_cannot_overwrite_a_ghost).paths(Path::UNMIXED),
        case!(an_exchange_finishes_while_both_sides_compute).paths(Path::UNMIXED),
        case!(plans_that_do_not_match_are_refused_at_every_rank).on("3x1x1").once(),
        case!(a_packer_stands_between_the_field_and_the_card).on("3x1x1").paths(Path::UNMIXED),
        Case {
            victim: Some(Rank(1)),
            ..case!(a_death_ends_the_wait_for_a_halo).on("3x1x1").once()
        },
    ];
    for shape in ["1x1x1", "2x1x1", "3x2x1", "2x2x2"] {
        cases.push(case!(ghosts_match_a_serial_reference).on(shape).paths(Path::UNMIXED));
    }
    cases
}

/// Each site of the array, ghosts included, with its number in the lattice if it is one that the
/// block owns (`true`) or that the exchange fills.
fn sites(lattice: &Lattice, block: &Block) -> Vec<(usize, Option<(usize, bool)>)> {
    let dims = 0..block.extents.len();
    let describe = |offset: usize| {
        let (mut number, mut outside, mut exists) = (0, 0, true);
        for d in dims.clone().rev() {
            let (own, whole, depth) = (block.extents[d], lattice.extents[d], lattice.depth[d]);
            let at = (offset / block.strides[d] % (own + 2 * depth) as usize) as i32 - depth as i32;
            let global = block.origin[d] as i32 + at;
            outside += usize::from(!(0..own as i32).contains(&at));
            exists &= !lattice.open[d] || (0..whole as i32).contains(&global);
            number = number * whole as usize + global.rem_euclid(whole as i32) as usize;
        }
        (offset, (exists && (outside < 2 || lattice.corners)).then_some((number, outside == 0)))
    };
    (0..block.bytes).step_by(lattice.element).map(describe).collect()
}

fn ghosts_match_a_serial_reference(m: &Member) {
    let mut rng = fastrand::Rng::with_seed(m.size().into());
    for round in 0..m.count(15).max(5) {
        let mut extents: Vec<_> = (0..=round % 5).map(|_| rng.u32(2..=3)).collect();
        for extent in m.layout().torus().dims() {
            extents[rng.usize(..=round % 5)] *= extent;
        }
        let lattice = Lattice {
            depth: [(); 5].map(|()| rng.u32(0..=2)),
            open: [(); 5].map(|()| rng.u32(0..3) == 0),
            corners: rng.bool(),
            ..Lattice::new(&extents, rng.choice([1, 3, 8, 24, 100]).unwrap())
        };
        let block = lattice.block(m.layout(), m.rank()).unwrap();
        let (field, sites) = (m.remote(block.bytes), sites(&lattice, &block));
        let mut halo = m.halo(&lattice, &field).unwrap();
        for step in 0..2 {
            let mut expected = vec![0; block.bytes];
            for &(offset, site) in &sites {
                let Some((number, is_own)) = site else { continue };
                let value = pattern(2 * number + step, lattice.element);
                expected[offset..][..value.len()].copy_from_slice(&value);
                if is_own {
                    field.write(offset, &value[..]);
                }
            }
            halo.start().unwrap();
            halo.wait().unwrap();
            assert!(field.to_vec() == expected, "{lattice:?}");
        }
    }
}

/// The first `len` bytes go to the next rank's second `len`.
fn round_the_ring(m: &Member, len: u64) -> Routes {
    let previous = (m.rank().0 + m.size() - 1) % m.size();
    Routes {
        sends: vec![(m.next().0, Piece::new(0, len))],
        receives: vec![(previous, Piece::new(len, len))],
    }
}

fn a_fast_neighbour_cannot_overwrite_a_ghost(m: &Member) {
    let fields = [m.remote(16), m.remote(16)];
    let mut plans =
        fields.each_ref().map(|it| m.world().exchange(it, &round_the_ring(m, 8)).unwrap());
    assert_eq!(kind(plans[0].wait()), Err(ErrorKind::Invalid));
    for step in 1..=m.count(400) {
        (0..2).for_each(|which| fields[which].write(0, &[step as u32, which as u32]));
        plans[m.me()].start().unwrap();
        plans[1 - m.me()].start().unwrap();
        assert_eq!(kind(plans[0].start()), Err(ErrorKind::Invalid));
        plans.iter_mut().for_each(|plan| plan.wait().unwrap());
        if step % 20 == 10 * m.me() {
            assert_eq!(m.wait_event_timeout(Duration::from_millis(2)).unwrap(), None);
        }
        (0..2).for_each(|which| {
            assert_eq!(fields[which].load::<[u32; 2]>(8), [step as u32, which as u32])
        });
        if step % 3 == 0 {
            plans[0].release().unwrap();
        }
    }
}

fn an_exchange_finishes_while_both_sides_compute(m: &Member) {
    const LEN: usize = 300_000;
    let field = m.remote(2 * LEN);
    let mut plan = m.world().exchange(&field, &round_the_ring(m, LEN as u64)).unwrap();
    field.fill(..LEN, 1);
    std::thread::sleep(MOMENT * m.rank().0);
    plan.start().unwrap();
    compute_until(|| field.load::<u8>(2 * LEN - 1) == 1);
    plan.wait().unwrap();
    assert_holds(&field, LEN, &[1; LEN]);
}

fn plans_that_do_not_match_are_refused_at_every_rank(m: &Member) {
    let mut field = m.remote(32);
    let uneven = m.world().exchange(&field, &round_the_ring(m, 8 + u64::from(m.me() == 1)));
    assert_eq!(kind(uneven), Err(ErrorKind::Invalid));
    let short = m.world().exchange(field.slice(..32 - m.me() % 2), &round_the_ring(m, 16));
    assert_eq!(kind(short), Err([ErrorKind::Invalid, ErrorKind::Bounds][m.me() % 2]));
    drop(m.world().exchange(&field, &round_the_ring(m, 16)).unwrap());
    assert!(field.get_mut().is_some());
}

/// For pieces of one block each.
struct Copier {
    field: Buffer,
    staging: Buffer,
    /// For the boundary and the ghosts: offsets in the field and the staging area, and lengths.
    moves: [Vec<[usize; 3]>; 2],
}

impl Packer for Copier {
    fn prepare(
        &mut self,
        boundary: &[Piece],
        ghosts: &[Piece],
        bytes: [usize; 2],
    ) -> toroid_rdma::Result<*mut u8> {
        let mut end = 0;
        for (moves, pieces) in self.moves.iter_mut().zip([boundary, ghosts]) {
            for piece in pieces {
                moves.push([piece.start as usize, end, piece.block as usize]);
                end += piece.block as usize;
            }
        }
        assert!(end == bytes[0] + bytes[1] && end <= self.staging.len());
        Ok(self.staging.as_ptr())
    }

    fn pack(&mut self) -> toroid_rdma::Result<()> {
        let field = self.field.to_vec();
        self.moves[0]
            .iter()
            .for_each(|&[from, to, len]| self.staging.write(to, &field[from..][..len]));
        Ok(())
    }

    fn unpack(&mut self) -> toroid_rdma::Result<()> {
        let staged = self.staging.to_vec();
        self.moves[1]
            .iter()
            .for_each(|&[to, from, len]| self.field.write(to, &staged[from..][..len]));
        Ok(())
    }
}

fn a_packer_stands_between_the_field_and_the_card(m: &Member) {
    let block = Lattice::new(&[6], 4).block(m.layout(), m.rank()).unwrap();
    let (field, first) = (m.local(block.bytes), block.origin[0]);
    field.write(block.first, &[first, first + 1]);
    let packer = Copier { field: field.clone(), staging: m.remote(16), moves: Default::default() };
    // SAFETY: the packer owns its staging area, and checks its length.
    let mut plan = unsafe { m.world().exchange_packed(Box::new(packer), &block.routes) }.unwrap();
    plan.start().unwrap();
    plan.wait().unwrap();
    assert_eq!(field.load::<[u32; 4]>(0), [5, 6, 7, 8].map(|ahead| (first + ahead) % 6));
}

fn a_death_ends_the_wait_for_a_halo(m: &Member) {
    let mut plan = m.world().exchange(&m.remote(16), &round_the_ring(m, 8)).unwrap();
    m.meet();
    if m.me() == 1 {
        std::thread::sleep(MOMENT);
        std::process::exit(0);
    }
    let error = plan.start().and_then(|()| plan.wait()).unwrap_err();
    assert!(error.kind() == ErrorKind::PeerDead && error.to_string().contains("rank 1"), "{error}");
}
