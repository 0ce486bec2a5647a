//! Traffic between rank 0 and the rank farthest from it. Any others only keep step.

use anyhow::Result;
use toroid_rdma::{Endpoint, Node, Rank};

use crate::bench::benchmark::Trial;
use crate::bench::mailbox::Mailbox;
use crate::bench::stopwatch::Timing;

/// The largest message of a pair.
pub const LARGEST: usize = 1 << 30;

/// The most messages, and unless one alone is larger the most bytes, that a stream has unanswered.
const WINDOW: usize = 64;
const WINDOW_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Role {
    Caller(Rank),
    Answerer(Rank),
    Bystander,
}

fn role(endpoint: &Endpoint) -> Role {
    let layout = endpoint.layout();
    let hops = |rank: &Rank| {
        layout.place(*rank).map_or(0, |(node, _)| layout.torus().distance(Node(0), node))
    };
    let farthest = layout.ranks().max_by_key(hops).unwrap_or_default();
    match endpoint.rank() {
        Rank(0) => Role::Caller(farthest),
        rank if rank == farthest => Role::Answerer(Rank(0)),
        _ => Role::Bystander,
    }
}

/// Times `count` messages of `len` bytes one way, and an answer of `answer` bytes the other.
#[inline(always)]
pub fn volley(trial: &Trial<'_>, count: usize, len: usize, answer: usize) -> Result<Timing> {
    let (mailbox, role) = (Mailbox::open(trial, count, len)?, role(trial.endpoint));
    let timing = trial.time(|step| match role {
        Role::Caller(peer) => {
            (0..count).try_for_each(|slot| mailbox.send(slot, len, peer, step))?;
            mailbox.receive(0, answer, peer, step)
        }
        Role::Answerer(peer) => {
            (0..count).try_for_each(|slot| mailbox.receive(slot, len, peer, step))?;
            mailbox.send(0, answer, peer, step)
        }
        Role::Bystander => Ok(()),
    })?;
    mailbox.close()?;
    Ok(timing)
}

/// Streams windows of messages. Returns the median and the slow end of the rate, in units of which
/// a message is `worth` so many, and the count of samples.
pub fn stream(trial: &Trial<'_>, len: usize, worth: f64) -> Result<Vec<f64>> {
    let window = (WINDOW_BYTES / len).clamp(1, WINDOW);
    let Timing { median, p99, samples } = volley(trial, window, len, 1)?;
    let each_step = window as f64 * worth;
    Ok(vec![each_step / median, each_step / p99, samples as f64])
}
