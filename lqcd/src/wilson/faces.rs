//! The projected faces, and the ghosts that a neighbour's become.

use std::array::from_fn;
use std::ops::Range;

use toroid_rdma::{Buffer, Endpoint, Exchange, Piece, Result, Routes};

use super::kernel::Half;
use super::partition::{HOPS, Partition};

const HALF: usize = size_of::<Half>();

pub struct Faces {
    pub exchange: Exchange,
    /// The faces, and then the ghosts in the same order.
    memory: Buffer,
    /// For each axis, the room in a face.
    lens: [usize; 4],
}

fn place(lens: &[usize; 4], axis: usize, way: usize) -> Range<usize> {
    let start = 2 * lens[..axis].iter().sum::<usize>() + way * lens[axis];
    start..start + lens[axis]
}

impl Faces {
    /// Every rank calls it.
    pub fn new(endpoint: &Endpoint, partition: &Partition) -> Result<Faces> {
        let lens: [usize; 4] = from_fn(|axis| partition.face_len(axis));
        let total = 2 * lens.iter().sum::<usize>();
        let origins = endpoint.allgather(&partition.origin)?;
        let route = |axis, way, toward, first: usize| {
            let wanted = partition.neighbor(axis, toward);
            let rank = origins.iter().position(|&origin| origin == wanted);
            let start = first + place(&lens, axis, way).start;
            let piece = Piece::new((start * HALF) as u64, (lens[axis] * HALF) as u64);
            (rank.expect("every rank was given the same lattice") as u32, piece)
        };
        let crossing = || HOPS.into_iter().filter(|&(axis, _)| lens[axis] > 0);
        let routes = Routes {
            sends: crossing().map(|(axis, way)| route(axis, way, 1 - way, 0)).collect(),
            receives: crossing().map(|(axis, way)| route(axis, way, way, total)).collect(),
        };
        let memory = endpoint.alloc(2 * total * HALF)?;
        Ok(Faces { exchange: endpoint.world().exchange(&memory, &routes)?, memory, lens })
    }

    /// Where a face lies among the faces, and among the ghosts.
    pub fn place(&self, axis: usize, way: usize) -> Range<usize> {
        place(&self.lens, axis, way)
    }

    /// The faces if `half` is 0, and the ghosts if it is 1. The memory is aligned to a page.
    fn half(&self, half: usize) -> *mut [Half] {
        let len = self.memory.len() / HALF / 2;
        let start = self.memory.as_ptr().cast::<Half>().wrapping_add(half * len);
        std::ptr::slice_from_raw_parts_mut(start, len)
    }

    /// Has `write(axis, way, face)` write each face.
    ///
    /// # Safety
    /// The exchange is not under way.
    pub unsafe fn fill(&mut self, mut write: impl FnMut(usize, usize, &mut [Half])) {
        // SAFETY: passed on from the caller.
        let faces = unsafe { &mut *self.half(0) };
        HOPS.into_iter()
            .for_each(|(axis, way)| write(axis, way, &mut faces[self.place(axis, way)]));
    }

    /// # Safety
    /// The ghosts have not been released since the last wait.
    pub unsafe fn ghosts(&self) -> &[Half] {
        // SAFETY: passed on from the caller.
        unsafe { &*self.half(1) }
    }
}
