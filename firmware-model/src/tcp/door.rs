//! The listening port, and the callers who have proved nothing yet.

use std::collections::VecDeque;
use std::io::ErrorKind::WouldBlock;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::handshake::{Claim, Greeting, Secret, random};
use super::socket::{Socket, lacks_descriptors};

/// The token of the listener and of those who have called it. A cable's is its peer's index.
pub(super) const DOOR: u64 = u64::MAX;

/// How many callers may be unproven at once, and for how long. The oldest makes way.
const MAX_STRANGERS: usize = 128;
const STRANGER_TIME: Duration = Duration::from_secs(5);

pub(super) struct Door {
    listener: TcpListener,
    epoll: Arc<OwnedFd>,
    strangers: VecDeque<(Greeting, Instant)>,
    /// Lent to a caller when the process has no other descriptor, so that it can be told so.
    spare: Option<OwnedFd>,
}

impl Door {
    pub fn open(address: IpAddr, epoll: Arc<OwnedFd>) -> io::Result<Door> {
        let listener = TcpListener::bind((address, 0))?;
        listener.set_nonblocking(true)?;
        // Every rank of a large job may call at once.
        rustix::net::listen(&listener, i32::MAX)?;
        epoll::add(&epoll, &listener, EventData::new_u64(DOOR), EventFlags::IN)?;
        let spare = Some(epoll.try_clone()?);
        Ok(Door { listener, epoll, strangers: VecDeque::new(), spare })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Takes one new call, and returns the callers who have now proved the secret to `own`.
    pub fn answer(&mut self, secret: &Secret, own: u32) -> Vec<(Greeting, Claim)> {
        let mut proven = Vec::new();
        for (mut call, since) in std::mem::take(&mut self.strangers) {
            match call.check(secret, own) {
                Ok(claim) => proven.push((call, claim)),
                Err(error) if error.kind() == WouldBlock => self.strangers.push_back((call, since)),
                Err(_) => {}
            }
        }
        if let Ok(call) = self.accept() {
            if self.strangers.len() == MAX_STRANGERS {
                self.strangers.pop_front();
            }
            self.strangers.push_back((call, Instant::now()));
        }
        proven
    }

    /// Takes the spare descriptor back if it was lent. Until that works, no caller may stay.
    pub fn has_room(&mut self) -> bool {
        self.spare = self.spare.take().or_else(|| self.epoll.try_clone().ok());
        self.spare.is_some()
    }

    /// Hangs up on those who have had their time. Returns whether any are left.
    pub fn sweep(&mut self) -> bool {
        self.strangers.retain(|(_, since)| since.elapsed() < STRANGER_TIME);
        self.has_room();
        !self.strangers.is_empty()
    }

    /// Refuses every call from now on, whoever still has the port open.
    pub fn close(&mut self) {
        let _ = epoll::delete(&self.epoll, &self.listener);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.strangers.clear();
    }

    fn accept(&mut self) -> io::Result<Greeting> {
        let mut accepted = self.listener.accept();
        if accepted.as_ref().is_err_and(lacks_descriptors) {
            self.spare = None;
            accepted = self.listener.accept();
        }
        let mut socket = Socket::adopt(accepted?.0, &self.epoll, DOOR)?;
        let challenge = random()?;
        socket.write_all(&challenge)?;
        Ok(Greeting::new(socket, Some(challenge)))
    }
}
