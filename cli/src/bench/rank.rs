//! The life of a benchmark's rank, and what passes between it and the command that started it.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toroid_rdma::{Endpoint, Rank, settings};

use super::benchmark::Trial;
use super::loops;
use super::mailbox::Memory;

/// What the ranks are to measure.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub sizes: Vec<usize>,
    pub memory: Memory,
    pub time: Duration,
    pub lattice: [usize; 4],
    pub seed: u64,
}

/// A line of a rank's output. Only failures come from ranks other than 0.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Ready { modelled: bool },
    Row(usize, Vec<f64>),
    Failure(u32, String),
}

pub fn main(plan: &Plan) -> Result<ExitCode> {
    let Err(error) = measure(plan, |_, message| send(&message)) else {
        return Ok(ExitCode::SUCCESS);
    };
    let rank = std::env::var(settings::RANK)?.parse()?;
    // With nobody listening, the status still says that the job must end.
    let _ = send(&Message::Failure(rank, format!("{error:#}")));
    Ok(ExitCode::FAILURE)
}

/// Rank 0 gives its messages to `tell`.
pub fn measure(plan: &Plan, mut tell: impl FnMut(&Endpoint, Message) -> Result<()>) -> Result<()> {
    let benchmark = loops::named(&plan.name)?;
    let endpoint = Endpoint::init()?;
    let mut report =
        |message| if endpoint.rank() == Rank(0) { tell(&endpoint, message) } else { Ok(()) };
    report(Message::Ready { modelled: endpoint.card_report().capabilities.modelled() })?;
    let Plan { memory, time, lattice, seed, .. } = *plan;
    let trial = Trial { endpoint: &endpoint, memory, time, lattice, seed };
    for &size in &plan.sizes {
        report(Message::Row(size, (benchmark.measure)(&trial, size)?))?;
    }
    Ok(endpoint.finalize()?)
}

fn send(message: &Message) -> Result<()> {
    Ok(io::stdout().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}
