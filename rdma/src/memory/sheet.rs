//! A rank's counts of pinning, kept where `toroid info` can read them.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::{Error, Result};

/// What pinning has cost a rank, over all its endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
#[non_exhaustive]
pub struct PinReport {
    /// Transfers to peers' paged buffers that found all their pages pinned.
    pub hits: u64,
    /// Those that had to wait for a peer to pin some.
    pub misses: u64,
    /// Requests to a peer to move a firehose.
    pub moves: u64,
    /// Times that the local side of a transfer was found in the cache.
    pub local_hits: u64,
    /// Times that it had to be pinned.
    pub local_misses: u64,
    /// Idle pins that were undone to make room.
    pub evictions: u64,
    /// Cached pins that were undone because their memory was unmapped or discarded.
    pub invalidations: u64,
    /// The bytes pinned now, rings included. A page counts once for each pin of it.
    pub pinned_bytes: u64,
    /// The most that there have been.
    pub peak_bytes: u64,
    /// The most that there may be.
    pub limit_bytes: u64,
}

const WORDS: usize = size_of::<PinReport>() / size_of::<u64>();

impl PinReport {
    /// The name of the memfd in which a rank keeps its report.
    pub const FILE_NAME: &str = "toroid-pins";

    /// Reads another process's, given that file's path under `/proc`. Counts may be a tick late.
    pub fn read_from(path: &Path) -> io::Result<PinReport> {
        let mut report = PinReport::default();
        File::open(path)?.read_exact_at(report.as_mut_bytes(), 0).map(|()| report)
    }
}

/// A [`PinReport`] in a memfd.
pub(super) struct Sheet {
    memory: MmapRaw,
    _file: File,
}

impl Sheet {
    pub fn new(limit_bytes: u64) -> Result<Sheet> {
        let create = || {
            let file = File::from(memfd_create(PinReport::FILE_NAME, MFdFlags::MFD_CLOEXEC)?);
            file.write_all_at(PinReport { limit_bytes, ..PinReport::default() }.as_bytes(), 0)?;
            io::Result::Ok(Sheet { memory: MmapRaw::map_raw(&file)?, _file: file })
        };
        create().map_err(Error::during("make the counters of pinned memory"))
    }

    pub fn add(&self, counts: PinReport) {
        let counts: [u64; WORDS] = transmute!(counts);
        for (word, count) in self.words().iter().zip(counts).filter(|(_, count)| *count > 0) {
            word.fetch_add(count, Relaxed);
        }
    }

    pub fn set_pinned(&self, bytes: u64) {
        let word = |offset: usize| &self.words()[offset / size_of::<u64>()];
        word(offset_of!(PinReport, pinned_bytes)).store(bytes, Relaxed);
        word(offset_of!(PinReport, peak_bytes)).fetch_max(bytes, Relaxed);
    }

    pub fn read(&self) -> PinReport {
        transmute!(self.words().each_ref().map(|word| word.load(Relaxed)))
    }

    fn words(&self) -> &[AtomicU64; WORDS] {
        // SAFETY: the mapping is aligned and as long as a report, and is only reached from here.
        unsafe { &*self.memory.as_ptr().cast() }
    }
}
