//! `toroid calibrate`: a profile of this host's `direct` fabric, for the simulator.

use std::hint::black_box;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use toroid_rdma::{
    Buffer, BufferId, Endpoint, Op, Options, Permission, Rank, Scalar, Torus, run_as_threads,
};
use toroid_sim::profile::Fabric;
use toroid_sim::{Nanos, Profile};

use crate::output;

/// Each figure is the median of so many samples.
const SAMPLES: usize = 1001;
/// The small puts in one sample, so that the clock is a small part of it.
const BURST: usize = 32;
/// Longer than the peer takes to post as many.
const PEER_CATCHES_UP: Duration = Duration::from_micros(20);
/// The length of a long put, which is that of a usual face.
const LONG: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The TOML file to write, for `toroid sim --profile` [default: print it]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    args.output.as_deref().map(output::check_path).transpose()?;
    let cpus = std::thread::available_parallelism()?.get();
    ensure!(
        cpus >= 2,
        "the ranks of a profile have a core each, and this process may use only one"
    );
    let profiles = run_as_threads(Torus::new([2, 1, 1])?, measure)?;
    let text = profiles.into_iter().collect::<Result<Vec<_>>>()?[0].to_string();
    match &args.output {
        Some(path) => output::write(path, &text)?,
        None => io::stdout().write_all(text.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}

struct Pair {
    endpoint: Endpoint,
    outbox: Buffer,
    inbox: Buffer,
    peer: BufferId,
}

/// The nanoseconds that `work` takes.
fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_nanos() as f64)
}

fn median(sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut all = std::iter::repeat_with(sample).take(SAMPLES).collect::<Result<Vec<_>>>()?;
    Ok(*all.select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1)
}

/// The same for one of [`BURST`] steps.
fn timed_each(mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    Ok(timed(|| (0..BURST).try_for_each(|_| step()))? / BURST as f64)
}

impl Pair {
    fn put(&self, len: usize) -> Result<()> {
        let options = Options::new().no_local_event();
        Ok(self.endpoint.put(self.outbox.slice(..len), self.peer, 0, options)?)
    }

    fn take(&self) -> Result<()> {
        Ok(self.endpoint.wait_event()?.ok().map(drop)?)
    }

    /// The time to post a small put, and to take an event that has arrived.
    fn burst(&self) -> Result<[f64; 2]> {
        let post = timed_each(|| self.put(8))?;
        let start = Instant::now();
        while start.elapsed() < PEER_CATCHES_UP {}
        Ok([post, timed_each(|| self.take())?])
    }

    fn round_trip(&self) -> Result<()> {
        match self.endpoint.rank() {
            Rank(0) => self.put(8).and_then(|()| self.take()),
            _ => self.take().and_then(|()| self.put(8)),
        }
    }

    /// As in a program, the source has just been written, and the target has read the last.
    fn long_put(&self, bytes: &mut [u8]) -> Result<f64> {
        self.outbox.write(0, &*bytes);
        self.endpoint.barrier()?;
        let time = timed(|| self.put(LONG))?;
        self.take()?;
        self.inbox.read(0, bytes);
        self.endpoint.flush()?;
        Ok(time)
    }
}

/// Ties the calling thread to its half of the CPUs, as `toroid run` would a rank.
fn bind(rank: Rank) -> Result<()> {
    let (thread, mut own) = (Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(thread)?;
    let cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
    let halves: [_; 2] = cpus.split_at(cpus.len() / 2).into();
    halves[rank.index()].iter().try_for_each(|&cpu| own.set(cpu))?;
    Ok(sched_setaffinity(thread, &own)?)
}

/// Both ranks run it.
fn measure() -> Result<Profile> {
    let endpoint = Endpoint::init()?;
    bind(endpoint.rank())?;
    let (outbox, inbox) = (endpoint.alloc(LONG)?, endpoint.alloc(LONG)?);
    let ids = endpoint.allgather(&endpoint.register(&inbox, Permission::ReadWrite)?)?;
    let pair = Pair { peer: ids[1 - endpoint.rank().index()], endpoint, outbox, inbox };

    let post = median(|| Ok(pair.burst()?[0]))?;
    let poll = median(|| Ok(pair.burst()?[1]))?;
    let one_way = median(|| timed_each(|| pair.round_trip()))? / 2.;
    let (mut bytes, terms) = (vec![0; LONG], vec![0; LONG]);
    let copy = median(|| pair.long_put(&mut bytes))?;
    let fold = median(|| {
        timed(|| {
            Scalar::F64.fold(Op::Sum, black_box(&mut bytes), black_box(&terms));
            Ok(())
        })
    })?;
    pair.endpoint.finalize()?;

    let rate = |nanos: f64| (100. * LONG as f64 / nanos).ceil() / 100.;
    let mut profile = Profile {
        name: "this-host".into(),
        fabric: Fabric::Direct,
        host_post: post.round() as Nanos,
        host_poll: poll.round() as Nanos,
        direct_latency: (one_way - post - poll).round() as Nanos,
        direct_rate: rate(copy),
        host_reduce_rate: rate(fold),
        ..Profile::default()
    };
    let keys = ["host.post", "host.poll", "host.reduce_rate", "direct.latency", "direct.rate"];
    profile.basis.extend(keys.map(|key| (key, "measured".into())));
    Ok(profile)
}
