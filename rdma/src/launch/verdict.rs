//! Tells the rank that caused a failure from those that followed it. It has no I/O and no clock.

use std::fmt;

use nix::sys::signal::Signal;

use crate::Rank;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// By itself, with this status.
    Exited(u8),
    /// By the signal of this number.
    Killed(i32),
}

impl Ending {
    /// The status as a shell gives it: a signal counts from 128.
    pub fn status(self) -> u8 {
        match self {
            Ending::Exited(status) => status,
            Ending::Killed(signal) => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ending::Exited(status) => write!(f, "exited with status {status}"),
            Ending::Killed(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// What a job's user should be told. Causes come before their consequences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    /// A rank failed.
    Failed(Rank, Ending),
    /// A rank left without finalizing, though not by failing, and the others were not done.
    Deserted(Rank),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Notice::Failed(rank, ending) => write!(f, "rank {rank} {ending}"),
            Notice::Deserted(rank) => write!(f, "rank {rank} left the job without finalizing"),
        }
    }
}

/// The notices that `endings` call for, with the first rank to leave an open endpoint in front.
pub(super) fn notices(endings: &[(Rank, Ending)], first_loss: Option<Rank>) -> Vec<Notice> {
    let failures = endings.iter().filter(|(_, ending)| ending.status() != 0);
    let (cause, rest): (Vec<_>, _) = failures.partition(|(rank, _)| Some(*rank) == first_loss);
    let deserter = first_loss.filter(|_| cause.is_empty()).map(Notice::Deserted);
    let failures =
        cause.into_iter().chain(rest).map(|&(rank, ending)| Notice::Failed(rank, ending));
    deserter.into_iter().chain(failures).collect()
}

#[cfg(test)]
mod tests {
    use super::{Ending::*, Notice::*, *};

    #[test]
    fn the_cause_comes_first_even_if_it_ended_last() {
        let endings = [(Rank(0), Exited(1)), (Rank(1), Exited(0)), (Rank(2), Killed(11))];
        let [follower, crash] = [Failed(Rank(0), Exited(1)), Failed(Rank(2), Killed(11))];
        assert_eq!(notices(&endings, None), [follower, crash]);
        assert_eq!(notices(&endings, Some(Rank(2))), [crash, follower]);
        assert_eq!(notices(&endings, Some(Rank(1))), [Deserted(Rank(1)), follower, crash]);
    }
}
