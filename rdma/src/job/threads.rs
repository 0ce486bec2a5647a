//! A whole job as threads of one process.

use std::panic::resume_unwind;
use std::thread::Builder;

use super::{Coordinator, Job, THREAD_JOB};
use crate::{Error, Rank, Result, Settings};

/// Runs `program` once for each rank of a job, each on a thread of its own, and returns the results
/// in rank order. It is meant for unit tests: jobs run this way do not disturb each other.
///
/// On those threads [`Endpoint::init`](crate::Endpoint::init) joins this job, as it would under
/// `toroid run`. A rank that returns or panics without finalizing is dead to the others.
///
/// # Panics
/// If a rank does, once all have ended.
pub fn run_as_threads<T: Send>(
    settings: impl Into<Settings>,
    program: impl Fn() -> T + Sync,
) -> Result<Vec<T>> {
    let settings = settings.into();
    let coordinator = Coordinator::start(settings.clone())?;
    let run_rank = |rank| {
        let _exit = Exit { coordinator: &coordinator, rank };
        THREAD_JOB.set(Some(Job::join(settings.clone(), rank, &coordinator.invitation)));
        program()
    };
    let mut outcomes = std::thread::scope(|scope| {
        let start = |rank: Rank| {
            let thread = Builder::new().name(format!("rank {rank}"));
            let started = thread.spawn_scoped(scope, move || run_rank(rank));
            started.inspect_err(|_| coordinator.rank_exited(rank))
        };
        let threads: std::io::Result<Vec<_>> = settings.layout.ranks().map(start).collect();
        threads.map(|threads| threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>())
    })
    .map_err(Error::during("start a thread for each rank"))?;
    // The first rank to go is the likely cause of the others' panics.
    if let Some(first) = coordinator.first_loss().filter(|rank| outcomes[rank.index()].is_err()) {
        outcomes.swap(0, first.index());
    }
    Ok(outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
        .collect())
}

struct Exit<'a> {
    coordinator: &'a Coordinator,
    rank: Rank,
}

impl Drop for Exit<'_> {
    fn drop(&mut self) {
        self.coordinator.rank_exited(self.rank);
        THREAD_JOB.take();
    }
}
