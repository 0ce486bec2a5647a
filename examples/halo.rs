//! Exchanges the six faces of a block with the neighbours on the torus.
//!
//! ```text
//! cargo build --release -p toroid-rdma --example halo
//! toroid run --torus 2x2x2 -- target/release/examples/halo
//! ```

use toroid_rdma::{Axis, Endpoint, Options, Permission, Rank, Result};

const FACES: usize = 6;
const STEPS: usize = 100;
type Face = [f64; 32 * 32];
const FACE_BYTES: usize = size_of::<Face>();

fn face(rank: Rank, side: usize, step: usize) -> Face {
    std::array::from_fn(|site| {
        (((rank.index() * FACES + side) * STEPS + step) * 10_000 + site) as f64
    })
}

fn main() -> Result<()> {
    let endpoint = Endpoint::init()?;
    let neighbor = |side: usize| endpoint.neighbor(Axis::ALL[side / 2], [1, -1][side % 2]);

    // A neighbour can be one step ahead, so even and odd steps have ghosts of their own.
    let boundary = endpoint.alloc(FACES * FACE_BYTES)?;
    let ghosts = endpoint.alloc(2 * FACES * FACE_BYTES)?;
    let ids = endpoint.allgather(&endpoint.register(&ghosts, Permission::ReadWrite)?)?;

    let mut arrived = [0, 0];
    for step in 0..STEPS {
        let parity = step % 2;
        let ghost = |side: usize| (parity * FACES + side) * FACE_BYTES;
        let options = Options::new().tag(parity as u64).no_local_event();
        for side in 0..FACES {
            let start = side * FACE_BYTES;
            boundary.write(start, &face(endpoint.rank(), side, step));
            let source = boundary.slice(start..start + FACE_BYTES);
            endpoint.put(source, ids[neighbor(side).index()], ghost(side ^ 1) as u64, options)?;
        }

        // The bulk would be computed here, while the faces travel.

        while arrived[parity] < FACES {
            arrived[endpoint.wait_event()?.ok()?.tag as usize] += 1;
        }
        arrived[parity] = 0;
        endpoint.flush()?; // the boundary may be written again

        for side in 0..FACES {
            let right = ghosts.load::<Face>(ghost(side)) == face(neighbor(side), side ^ 1, step);
            assert!(right, "a wrong ghost in step {step}");
        }
    }

    if endpoint.rank() == Rank(0) {
        println!("{STEPS} halo exchanges on {} ranks: every ghost is right", endpoint.size());
    }
    endpoint.finalize()
}
