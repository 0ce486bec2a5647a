//! `toroid info --job`: what each rank of a running job waits for.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use toroid_firmware_model::process::find_memfds;
use toroid_rdma::RankStatus;

#[derive(Serialize)]
struct Job {
    /// The lowest process id among its ranks.
    job: u32,
    size: u32,
    ranks: Vec<Rank>,
}

#[derive(Serialize)]
struct Rank {
    rank: u32,
    /// None for a rank that has not joined, has exited, or is on another host.
    pid: Option<u32>,
    notes: Vec<String>,
}

/// Shows the job that has process `pid` among its ranks, or every job.
pub fn show(out: &mut impl Write, pid: Option<u32>, as_json: bool) -> Result<()> {
    let mut by_job = BTreeMap::<_, Vec<_>>::new();
    let files = find_memfds(RankStatus::FILE_NAME);
    for rank in files.filter_map(|(file, _)| RankStatus::read(file.pid, &file.path())) {
        by_job.entry((rank.job_key, rank.size)).or_default().push(rank);
    }
    by_job.retain(|_, ranks| pid.is_none_or(|pid| ranks.iter().any(|rank| rank.pid == pid)));
    if let (Some(pid), true) = (pid, by_job.is_empty()) {
        bail!("process {pid} is not a rank of one of your jobs: `toroid info --job` lists them");
    }
    let jobs: Vec<_> = by_job.into_iter().map(|((_, size), ranks)| job(size, ranks)).collect();
    if as_json {
        return Ok(writeln!(out, "{:#}", json!({ "jobs": jobs }))?);
    }
    if jobs.is_empty() {
        writeln!(out, "No job is running.")?;
    }
    for Job { job, size, ranks } in jobs {
        writeln!(out, "Job {job}, ranks: {size}")?;
        for Rank { rank, pid, notes } in ranks {
            let Some(pid) = pid else {
                writeln!(out, "  rank {rank}: has not joined, has exited, or is on another host")?;
                continue;
            };
            let running = ["running: computing, polling, or in a short wait".to_owned()];
            for note in if notes.is_empty() { &running[..] } else { &notes } {
                writeln!(out, "  rank {rank} (pid {pid}): {note}")?;
            }
        }
    }
    Ok(())
}

fn job(size: u32, found: Vec<RankStatus>) -> Job {
    let job = found.iter().map(|status| status.pid).min().unwrap_or(0);
    let mut found: BTreeMap<_, _> =
        found.into_iter().map(|status| (status.rank.0, status)).collect();
    let rank = |rank| {
        let (pid, notes) = found.remove(&rank).map(|status| (status.pid, status.notes)).unzip();
        Rank { rank, pid, notes: notes.unwrap_or_default() }
    };
    Job { job, size, ranks: (0..size).map(rank).collect() }
}
