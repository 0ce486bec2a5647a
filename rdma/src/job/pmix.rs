//! Start-up under `mpirun` and `srun --mpi=pmix`.
//!
//! Those launchers end a job when one of its ranks dies or exits with PMIx open. So PMIx stays open
//! for as long as a group does, and a rank that leaves without finalizing is named by the launcher.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, OnceLock};

use toroid_card::Torus;

use super::libpmix::Session;
use super::{Bootstrap, Group};
use crate::error::error;
use crate::network::boot_id;
use crate::settings::{RANKS_PER_NODE, TORUS, variable};
use crate::thread::lock;
use crate::{Layout, Rank, Result};

/// PMIx is the process's, and its fences have no name: they pair up by their order.
static LINE: Mutex<Line> = Mutex::new(Line { session: None, open: BTreeSet::new(), exchanges: 0 });

/// The process that opened PMIx, whose forked children must not close it.
static OPENER: OnceLock<u32> = OnceLock::new();

struct Line {
    session: Option<Session>,
    open: BTreeSet<u32>,
    exchanges: u64,
}

impl Line {
    fn session(&mut self) -> Result<&Session> {
        let session = self.session.take().map_or_else(Session::open, Ok)?;
        OPENER.get_or_init(|| {
            // SAFETY: the library is never unloaded.
            unsafe { nix::libc::atexit(hang_up) };
            std::process::id()
        });
        Ok(self.session.insert(session))
    }
}

extern "C" fn hang_up() {
    if OPENER.get() == Some(&std::process::id())
        && let Ok(mut line) = LINE.try_lock()
        && line.open.is_empty()
    {
        line.session = None;
    }
}

pub(super) struct Pmix {
    pub rank: Rank,
    size: u32,
    job_key: u32,
    hosts: Option<Vec<u32>>,
}

impl Pmix {
    /// `None` unless a PMIx launcher started this process.
    pub fn connect() -> Result<Option<Pmix>> {
        if variable::<String>("PMIX_NAMESPACE")?.is_none() {
            return Ok(None);
        }
        let mut line = lock(&LINE);
        let session = line.session()?;
        let (size, here) =
            (session.job_number("pmix.job.size")?, session.job_number("pmix.local.size")?);
        let hosts = (here != size).then(|| number_hosts(session, size)).transpose()?;
        let job_key = BuildHasherDefault::<DefaultHasher>::new().hash_one(session.namespace());
        Ok(Some(Pmix { rank: session.rank(), size, job_key: job_key as u32, hosts }))
    }

    /// The torus that the environment names, or else the one closest to a cube.
    pub fn layout(&self, per_node: u32) -> Result<Layout> {
        let size = self.size;
        if !size.is_multiple_of(per_node) {
            return Err(error!(
                Invalid,
                "{RANKS_PER_NODE} is {per_node}, which does not divide the job's {size} ranks"
            ));
        }
        let torus = variable(TORUS)?.map_or_else(|| Torus::balanced(size / per_node), Ok)?;
        let layout = Layout::new(torus, per_node)?;
        match layout.size() {
            room if room == size => Ok(layout),
            room => Err(error!(
                Invalid,
                "{TORUS}={torus} holds {room} ranks at {per_node} a node, but the job has {size}"
            )),
        }
    }
}

/// For each rank, the first that has the same kernel and host name. Not every launcher numbers hosts.
fn number_hosts(session: &Session, size: u32) -> Result<Vec<u32>> {
    const KEY: &str = "toroid.host";
    let system = nix::sys::utsname::uname().map_err(crate::Error::during("name this host"))?;
    session.exchange(KEY, &[&boot_id()?, system.nodename().as_encoded_bytes()].concat())?;
    let mut firsts = HashMap::new();
    (0..size)
        .map(|rank| Ok(*firsts.entry(session.published(Rank(rank), KEY)?).or_insert(rank)))
        .collect()
}

impl Bootstrap for Pmix {
    fn job_key(&self) -> u32 {
        self.job_key
    }

    fn hosts(&self) -> Option<&[u32]> {
        self.hosts.as_deref()
    }

    fn allgather(&self, group: Group, blob: &[u8]) -> Result<Vec<u8>> {
        let mut line = lock(&LINE);
        line.open.insert(group.0);
        line.exchanges += 1;
        let (key, label) = (format!("toroid.{}", line.exchanges), group.0.to_le_bytes());
        let session = line.session()?;
        session.exchange(&key, &[&label, blob].concat())?;
        let mut all = Vec::with_capacity(blob.len() * self.size as usize);
        for rank in (0..self.size).map(Rank) {
            match session.published(rank, &key)?.strip_prefix(&label) {
                Some(theirs) if theirs.len() == blob.len() => all.extend(theirs),
                _ => {
                    return Err(error!(
                        Invalid,
                        "rank {rank} is out of step: give every rank the same TOROID_ settings, \
                         and open and finalize endpoints in the same order on each"
                    ));
                }
            }
        }
        Ok(all)
    }

    fn close(&self, group: Group) -> Result<()> {
        self.allgather(group, &[])?;
        let mut line = lock(&LINE);
        line.open.remove(&group.0);
        // `MPI_Finalize` is then the end of PMIx, as it is without Toroid. A session that is only
        // Toroid's lasts until exit, since a launcher need not take a rank back.
        if line.open.is_empty() {
            line.session.take_if(|session| session.shared);
        }
        Ok(())
    }
}
