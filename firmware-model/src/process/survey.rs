//! Finds the modelled contexts that this user's processes are running.

use std::fs;
use std::os::unix::fs::MetadataExt;

use toroid_card::registers::CONTRACT_REVISION;
use toroid_card::{ContextId, Node, Torus};

use super::panel::FILE_PREFIX;
use super::{FileAddress, Panel};

/// A live context.
#[derive(Debug)]
pub struct Sighting {
    /// The name of its fabric.
    pub fabric: String,
    /// The process that runs it.
    pub pid: u32,
    /// The torus that its card is in.
    pub torus: Torus,
    /// The card's place there.
    pub node: Node,
    /// Which of the card's contexts it is.
    pub context: ContextId,
    /// Its counters, as they change.
    pub panel: Panel,
}

/// The memfds that the caller may look at whose names start with `prefix`, each with the rest of
/// its name.
pub fn find_memfds(prefix: &str) -> impl Iterator<Item = (FileAddress, String)> {
    let numbered = |folder: String| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok())
    };
    let open_files = move |pid| numbered(format!("/proc/{pid}/fd")).map(move |fd| (pid, fd));
    numbered("/proc".into()).flat_map(open_files).filter_map(move |(pid, fd)| {
        let address = FileAddress { pid, fd: fd as i32, inode: 0 };
        let target = fs::read_link(address.path()).ok()?;
        let rest = target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(prefix)?;
        let inode = fs::metadata(address.path()).ok()?.ino() as u32;
        Some((FileAddress { inode, ..address }, rest.trim_end_matches(" (deleted)").to_owned()))
    })
}

/// Every modelled context on this host that the caller may look at.
pub fn survey() -> Vec<Sighting> {
    find_memfds(FILE_PREFIX).filter_map(|(address, fabric)| sight(address, fabric)).collect()
}

fn sight(address: FileAddress, fabric: String) -> Option<Sighting> {
    let (pid, panel) = (address.pid, Panel::open(address).ok()?);
    let label = panel.header().label;
    // A peer holds another's panel open for a moment, and a forked child for longer.
    (label.revision == CONTRACT_REVISION && label.pid == pid).then_some(Sighting {
        fabric,
        pid,
        torus: label.shape.torus()?,
        node: Node(label.node),
        context: ContextId(label.context),
        panel,
    })
}
