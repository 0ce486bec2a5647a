//! Which job another process was started in.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Rank, settings};

/// A process's place in a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// A number that the job's processes share. It does not give away the job's secret.
    pub job: u64,
    /// The process's rank.
    pub rank: Rank,
}

impl Membership {
    /// That of a process which a launcher started, if the caller may look at it.
    pub fn of(pid: u32) -> Option<Membership> {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let environment = String::from_utf8_lossy(&environment);
        let value = |name: &str| {
            environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        };
        let mut job = DefaultHasher::new();
        value(settings::JOB)?.hash(&mut job);
        Some(Membership { job: job.finish(), rank: Rank(value(settings::RANK)?.parse().ok()?) })
    }
}
