//! What a rank is waiting for, written where `toroid info --job` can read it.
//!
//! Each rank keeps a memfd of text. Reading it needs nothing of the rank, which may be stuck or
//! stopped, and the kernel shows it only to the same user.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::thread::lock;
use crate::{Error, Rank, Result};

/// Ends the text. What follows it is left over from a longer one.
const END: char = '\0';

pub(crate) struct Board {
    file: File,
    heading: String,
    /// The next note's number, and the notes that are up.
    notes: Mutex<(u64, BTreeMap<u64, String>)>,
}

/// A line on the board, until it is dropped.
pub(crate) struct Note<'a> {
    board: &'a Board,
    number: u64,
}

impl Board {
    pub fn new(job_key: u32, rank: Rank, size: u32) -> Result<Board> {
        let fd = memfd_create(RankStatus::FILE_NAME, MFdFlags::MFD_CLOEXEC);
        let file = File::from(fd.map_err(Error::during("make a rank's status file"))?);
        let heading = format!("{job_key} {rank} {size} {}", std::process::id());
        let board = Board { file, heading, notes: Mutex::default() };
        board.change(|_| ());
        Ok(board)
    }

    pub fn post(&self, text: impl Into<String>) -> Note<'_> {
        let number = self.change(|(next, notes)| {
            *next += 1;
            notes.insert(*next, text.into());
            *next
        });
        Note { board: self, number }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut (u64, BTreeMap<u64, String>)) -> T) -> T {
        let mut notes = lock(&self.notes);
        let result = edit(&mut notes);
        let lines = [&self.heading].into_iter().chain(notes.1.values());
        let text: String = lines.flat_map(|line| [line, "\n"]).collect();
        // A job does not fail for want of a status.
        let _ = self.file.write_all_at(format!("{text}{END}").as_bytes(), 0);
        result
    }
}

impl Drop for Note<'_> {
    fn drop(&mut self) {
        self.board.change(|(_, notes)| notes.remove(&self.number));
    }
}

/// A rank of a running job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankStatus {
    /// A number that the ranks of one job share.
    pub job_key: u32,
    /// Which rank it is.
    pub rank: Rank,
    /// How many ranks its job has.
    pub size: u32,
    /// Its process.
    pub pid: u32,
    /// In words, each call that it has been waiting in for some time, and what it has outstanding.
    pub notes: Vec<String>,
}

impl RankStatus {
    /// The name of the memfd in which each rank keeps its status.
    pub const FILE_NAME: &str = "toroid-rank";

    /// Reads such a file, which process `holder` has open.
    pub fn read(holder: u32, path: &str) -> Option<RankStatus> {
        let text = fs::read_to_string(path).ok()?;
        let mut lines = text.split(END).next()?.lines();
        let numbers: Vec<u32> = lines.next()?.split(' ').flat_map(str::parse).collect();
        let [job_key, rank, size, pid] = numbers.try_into().ok()?;
        let notes = lines.map(String::from).collect();
        // A forked child holds its parent's file.
        (pid == holder).then_some(RankStatus { job_key, rank: Rank(rank), size, pid, notes })
    }
}
