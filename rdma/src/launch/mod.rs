//! Starts a job's ranks as processes on this host, and sees them to their end.
//!
//! ```
//! use toroid_rdma::launch::Launch;
//!
//! let mut launch = Launch::new("2x1x1".parse::<toroid_rdma::Torus>()?, "sh");
//! launch.args = vec!["-c".into(), "exit $((TOROID_RANK * 7))".into()];
//! let mut notices = Vec::new();
//! assert_eq!(launch.run(|notice| notices.push(notice.to_string()))?, 7);
//! assert_eq!(notices, ["rank 1 exited with status 7"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod binding;
mod family;
mod keeper;
mod membership;
mod spawn;
mod supervisor;
mod verdict;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::{Result, Settings};
pub use binding::Binding;
pub use keeper::Keeper;
pub use membership::Membership;
use supervisor::Supervisor;
pub use verdict::{Ending, Notice};

/// A job to start. Its ranks share this process's output, and rank 0 has its input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The torus, the fabric and all else that the ranks must agree on.
    pub settings: Settings,
    /// What each rank runs. A bare name is looked up in `PATH`.
    pub program: OsString,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables to add to each rank's environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Where the ranks' standard output goes instead.
    pub output: Option<Arc<OwnedFd>>,
    /// Which CPUs each rank may run on.
    pub binding: Binding,
    /// Whether the other ranks live on when one fails.
    pub keep_going: bool,
}

impl Launch {
    /// A job that runs `program` with no arguments.
    pub fn new(settings: impl Into<Settings>, program: impl Into<OsString>) -> Launch {
        Launch {
            settings: settings.into(),
            program: program.into(),
            args: Vec::new(),
            environment: Vec::new(),
            output: None,
            binding: Binding::default(),
            keep_going: false,
        }
    }

    /// Runs the job and returns its exit status: 0, or that of the first rank to fail.
    ///
    /// It leaves signals and other children alone, so tests may call it from several threads. The
    /// ranks die with the caller, but what they start may not: for that, see [`Keeper`].
    pub fn run(&self, mut tell: impl FnMut(Notice)) -> Result<u8> {
        Supervisor::run(self, None, &mut tell)
    }

    /// Like [`run`](Self::run), but passes signals on, and leaves no process behind.
    pub fn run_under(&self, keeper: &Keeper, mut tell: impl FnMut(Notice)) -> Result<u8> {
        Supervisor::run(self, Some(keeper), &mut tell)
    }
}
