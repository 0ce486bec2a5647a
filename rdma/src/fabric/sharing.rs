//! Several ranks on one card: passing its descriptors, and clearing up after a rank that dies.
//!
//! Once the card is lent its owner has no duties. Every rank watches all the others, so the death
//! of any one, the owner included, stops that rank's DMA and nobody else's.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use toroid_driver::vfio::{Device, Grant, VfioBus};
use zerocopy::IntoBytes;

use crate::job::{Invitation, is_same_user};
use crate::{Error, Result, thread};

const RIGHTS_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

/// The owner's socket. Its secret travels only by the job's own allgather.
pub(super) struct Lender {
    listener: UnixListener,
    secret: u128,
}

impl Lender {
    pub fn listen(invitation: Invitation) -> Result<Lender> {
        let listen = || {
            let listener = UnixListener::bind_addr(&invitation.address()?)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Lender { listener, secret: invitation.secret })
        };
        listen().map_err(Error::during("listen for the other ranks on the card"))
    }

    /// Answers those of `pids` that have already asked. It waits for nobody.
    pub fn lend(self, device: &Device, pids: &[u32]) -> Result<()> {
        let (grant, fds) = device.lend();
        self.answer(grant, fds, pids).map_err(Error::during("lend the card"))
    }

    fn answer(self, grant: Grant, fds: [BorrowedFd<'_>; 2], pids: &[u32]) -> io::Result<()> {
        loop {
            let mut line = match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            line.set_nonblocking(true)?;
            let mut secret = 0u128;
            if !(is_same_user(&line)
                && line.read_exact(secret.as_mut_bytes()).is_ok()
                && secret == self.secret)
            {
                continue;
            }
            if !socket_peercred(&line)
                .is_ok_and(|peer| pids.contains(&(peer.pid.as_raw_pid() as u32)))
            {
                return Err(io::Error::other("ranks that share it must share a PID namespace"));
            }
            let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(&fds));
            sendmsg(&line, &[IoSlice::new(grant.as_bytes())], &mut rights, SendFlags::NOSIGNAL)?;
        }
    }
}

/// Another rank's line to the owner.
pub(super) struct Borrower(UnixStream);

impl Borrower {
    pub fn ask(invitation: Invitation) -> Result<Borrower> {
        let ask = || {
            let line = UnixStream::connect_addr(&invitation.address()?)?;
            if !is_same_user(&line) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            send(&line, invitation.secret.as_bytes(), SendFlags::NOSIGNAL)?;
            io::Result::Ok(Borrower(line))
        };
        ask().map_err(Error::during("reach the rank that owns the card"))
    }

    pub fn receive(self) -> Result<Device> {
        let (grant, fds) = self.answer().map_err(Error::during("borrow the card"))?;
        Ok(Device::borrowed(grant, fds))
    }

    fn answer(self) -> io::Result<(Grant, [OwnedFd; 2])> {
        let (mut grant, mut space) = (Grant::default(), [MaybeUninit::uninit(); RIGHTS_BYTES]);
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            let body = &mut [IoSliceMut::new(grant.as_mut_bytes())];
            recvmsg(&self.0, body, &mut rights, RecvFlags::CMSG_CLOEXEC)
        })?;
        let fds = match rights.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
            _ => Vec::new(),
        };
        let refused = |_| {
            io::Error::other("its owner sent no descriptors, or `ulimit -n` has no room for them")
        };
        Ok((grant, fds.try_into().map_err(refused)?))
    }
}

/// A rank's share of its card.
pub(crate) struct SharedCard {
    bus: VfioBus,
    /// The thread that watches the other ranks, and the pipe that dismisses it.
    vigil: Option<(io::PipeWriter, JoinHandle<()>)>,
}

impl SharedCard {
    /// `pids` has the process of each share. One that is this process clears up after itself.
    pub(super) fn new(bus: VfioBus, pids: &[u32]) -> Result<SharedCard> {
        let failed = || Error::during::<io::Error>("watch the other ranks on the card");
        let others = (0..).zip(pids).filter(|(_, pid)| **pid != std::process::id());
        let watch = |(share, &pid): (u32, &u32)| {
            let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidData)?;
            Ok((share, pidfd_open(pid, PidfdFlags::empty())?))
        };
        let mates = others.map(watch).collect::<io::Result<Vec<_>>>().map_err(failed())?;
        if mates.is_empty() {
            return Ok(SharedCard { bus, vigil: None });
        }
        let ((dismissal, dismiss), card) = (io::pipe().map_err(failed())?, bus.clone());
        let thread = thread::spawn("toroid-card", move || keep_vigil(&card, mates, &dismissal))?;
        Ok(SharedCard { bus, vigil: Some((dismiss, thread)) })
    }
}

fn keep_vigil(card: &VfioBus, mut mates: Vec<(u32, OwnedFd)>, dismissal: &io::PipeReader) {
    loop {
        let mut watched: Vec<_> =
            mates.iter().map(|(_, pidfd)| PollFd::new(pidfd, PollFlags::IN)).collect();
        watched.push(PollFd::new(dismissal, PollFlags::IN));
        // Whatever went wrong, nothing is ready and it is tried again.
        let _ = poll(&mut watched, None);
        match watched.iter().position(|fd| !fd.revents().is_empty()) {
            // A card that fails here fails this rank's own calls too.
            Some(dead) if dead < mates.len() => _ = card.evict(mates.swap_remove(dead).0),
            Some(_) => return,
            None => {}
        }
    }
}

impl std::ops::Deref for SharedCard {
    type Target = VfioBus;

    fn deref(&self) -> &VfioBus {
        &self.bus
    }
}

impl Drop for SharedCard {
    fn drop(&mut self) {
        if let Some((dismiss, thread)) = self.vigil.take() {
            let _ = io::Write::write(&mut &dismiss, &[0]);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn descriptors_go_only_to_those_who_know_the_secret() {
        let invitation = Invitation::random().unwrap();
        let lender = Lender::listen(invitation).unwrap();
        let silent = Borrower(UnixStream::connect_addr(&invitation.address().unwrap()).unwrap());
        let wrong = Borrower::ask(Invitation { secret: !invitation.secret, ..invitation }).unwrap();
        let right = Borrower::ask(invitation).unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        lender
            .answer(Grant::default(), [reader.as_fd(), writer.as_fd()], &[std::process::id()])
            .unwrap();
        assert!(silent.answer().is_err() && wrong.answer().is_err());

        let (_, [_, borrowed]) = right.answer().unwrap();
        rustix::io::write(borrowed, &[7]).unwrap();
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [7]);
    }
}
