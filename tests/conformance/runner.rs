//! Runs one trial as a job, and turns a failed rank or a hang into a failure.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::RwLock;
use std::time::{Duration, Instant};

use toroid_rdma::{Coordinator, Rank};

use crate::case::Start;
use crate::{TRIAL, Trial};

/// Held alone by the trials that need the whole machine.
static MACHINE: RwLock<()> = RwLock::new(());

pub fn run(trial: &Trial) -> Result<(), String> {
    let _alone = trial.case.alone.then(|| MACHINE.write());
    let _shared = (!trial.case.alone).then(|| MACHINE.read());
    let settings = trial.target.settings(&trial.case);
    let coordinator = Coordinator::start(settings.clone()).unwrap();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let launched = trial.case.start == Start::Processes;
    let start = |rank| {
        let mut command = Command::new("/proc/self/exe");
        command.env(TRIAL, &trial.name).stdin(Stdio::null()).stderr(writer.try_clone().unwrap());
        command.envs(if launched {
            coordinator.environment(rank)
        } else {
            settings.to_environment()
        });
        (rank, command.spawn().unwrap())
    };
    let size = if launched { settings.layout.size() } else { 1 };
    let mut running: Vec<_> = (0..size).map(Rank).map(start).collect();
    drop(writer);
    let output = std::thread::spawn(move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text).unwrap()
    });
    let (deadline, mut failure) = (Instant::now() + trial.target.timeout, None);
    while !running.is_empty() && failure.is_none() {
        std::thread::sleep(Duration::from_millis(2));
        running.retain_mut(|(rank, child)| {
            let Some(status) = child.try_wait().unwrap() else { return true };
            coordinator.rank_exited(*rank);
            if !status.success() && (Some(*rank) != trial.case.victim || status.code().is_some()) {
                failure.get_or_insert(format!("rank {rank} ended with {status}"));
            }
            false
        });
        if Instant::now() > deadline {
            failure.get_or_insert(format!("it hung for {:?}", trial.target.timeout));
        }
    }
    for (_, mut child) in running {
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    let output = output.join().unwrap();
    failure.map_or(Ok(()), |failure| Err(format!("{failure}\n{output}")))
}
