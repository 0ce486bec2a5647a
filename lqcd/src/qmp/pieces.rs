//! Where a message's bytes lie, relative to a base address.

use std::sync::Arc;

/// `count` blocks of `len` bytes, the first at `offset` and the rest `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

#[derive(Clone, Debug)]
pub struct Pieces {
    len: usize,
    /// `None` for one block at the base.
    runs: Option<Arc<[Run]>>,
}

impl Pieces {
    pub fn contiguous(len: usize) -> Pieces {
        Pieces { len, runs: None }
    }

    /// `None` if the runs hold more bytes than memory can.
    #[inline(always)]
    pub fn new(runs: &[Run]) -> Option<Pieces> {
        let (mut len, mut is_contiguous) = (0isize, true);
        for run in runs.iter().filter(|run| run.len > 0 && run.count > 0) {
            is_contiguous &=
                run.offset == len && (run.count == 1 || run.stride == run.len as isize);
            len = len.checked_add_unsigned(run.len.checked_mul(run.count)?)?;
        }
        Some(Pieces { len: len as usize, runs: (!is_contiguous).then(|| runs.into()) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_contiguous(&self) -> bool {
        self.runs.is_none()
    }

    /// Calls `copy(offset, packed_offset, len)` for each block of the first `limit` bytes.
    #[inline]
    fn for_each(&self, limit: usize, mut copy: impl FnMut(isize, usize, usize)) {
        let whole = [Run { offset: 0, len: self.len, count: 1, stride: 0 }];
        let mut done = 0;
        for run in self.runs.as_deref().unwrap_or(&whole).iter().filter(|run| run.len > 0) {
            for block in 0..run.count as isize {
                if done == limit {
                    return;
                }
                let len = run.len.min(limit - done);
                copy(run.offset + block * run.stride, done, len);
                done += len;
            }
        }
    }

    /// # Safety
    /// The pieces at `base` are readable, and `packed` has room for them.
    pub unsafe fn pack(&self, base: *const u8, packed: *mut u8) {
        // SAFETY: passed on from the caller.
        self.for_each(self.len, |offset, at, len| unsafe {
            toroid_rdma::copy(base.wrapping_offset(offset), packed.add(at), len);
        });
    }

    /// Fills the first `len` bytes of the pieces.
    ///
    /// # Safety
    /// The pieces at `base` are writable, and `packed` has `len` bytes.
    pub unsafe fn unpack(&self, base: *mut u8, packed: *const u8, len: usize) {
        // SAFETY: passed on from the caller.
        self.for_each(len, |offset, at, len| unsafe {
            toroid_rdma::copy(packed.add(at), base.wrapping_offset(offset), len);
        });
    }
}
