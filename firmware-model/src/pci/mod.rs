//! Modelled cards as PCI devices of a virtual machine, over the vfio-user protocol.
//!
//! Each card has a socket and a thread that answers it. Its contexts are the same
//! [`Engine`](crate::Engine)s as on the other fabrics, and its cables are a
//! [`LocalTorus`](crate::routed::LocalTorus). Every register access is a message, so a read
//! flushes earlier writes as it does on PCIe, and an idle card uses no CPU.

mod backend;
mod card;
mod config;
mod host;
mod memory;
mod rack;
mod wire;

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, thread};

use rustix::fs::{Mode, fchmod};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use toroid_card::pci::PciId;
use toroid_card::{BusError, Torus};

use crate::router::Faults;
use backend::Backend;
use rack::Rack;

/// The most cards in one server. A guest has no more PCI buses than this.
pub const MAX_CARDS: u32 = 256;

/// How many contexts each card has.
const CONTEXTS: u16 = 64;

/// A torus of cards that virtual machines may connect to, one at a time for each card. Its
/// threads last as long as the process; dropping it removes the sockets.
#[derive(Debug)]
pub struct CardServer {
    sockets: Vec<PathBuf>,
}

impl CardServer {
    /// Starts listening on `card0.sock` and so on in `folder`. Only this user can connect.
    pub fn start(
        torus: Torus,
        faults: Faults,
        id: PciId,
        folder: &Path,
    ) -> Result<CardServer, BusError> {
        if torus.node_count() > MAX_CARDS {
            return Err(BusError::Exhausted(format!(
                "a server has at most {MAX_CARDS} cards, and {torus} has {}",
                torus.node_count()
            )));
        }
        let rack = Rack::start(torus, faults, id).map_err(BusError::during("make the cards"))?;
        let mut server = CardServer { sockets: Vec::new() };
        for node in torus.nodes() {
            let path = folder.join(format!("card{}.sock", node.0));
            let action = format!("listen on {}", path.display());
            let listener = listen(&path).map_err(BusError::during(&action))?;
            server.sockets.push(path);
            let backend = Backend { rack: Arc::clone(&rack), node };
            let thread = thread::Builder::new().name(format!("card {}", node.0));
            thread.spawn(|| backend.serve(listener)).map_err(BusError::during(&action))?;
        }
        Ok(server)
    }

    /// Each card's socket, in the order of their nodes.
    pub fn sockets(&self) -> &[PathBuf] {
        &self.sockets
    }
}

impl Drop for CardServer {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

fn listen(path: &Path) -> io::Result<std::os::fd::OwnedFd> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused)
    {
        // A server that was killed left it.
        fs::remove_file(path)?;
    }
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The file takes its mode from the socket, and so is never open to others.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, 1)?;
    Ok(socket)
}
