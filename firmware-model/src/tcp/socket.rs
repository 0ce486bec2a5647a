//! TCP sockets that never block, raise no signal, and fail when the other host falls silent.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

/// The kernel probes an idle connection this often, and ends one that is silent for twice as long.
const PROBE: Duration = Duration::from_secs(1);

/// Whether the process, or the system, has no descriptor left.
pub(super) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// A connection, which `epoll` reports by a token for as long as it lives.
pub(super) struct Socket {
    pub stream: TcpStream,
    epoll: Arc<OwnedFd>,
}

impl Socket {
    pub fn adopt(stream: TcpStream, epoll: &Arc<OwnedFd>, token: u64) -> io::Result<Socket> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, PROBE)?;
        sockopt::set_tcp_keepintvl(&stream, PROBE)?;
        sockopt::set_tcp_user_timeout(&stream, 2 * PROBE.as_millis() as u32)?;
        epoll::add(epoll, &stream, EventData::new_u64(token), EventFlags::IN)?;
        Ok(Socket { stream, epoll: epoll.clone() })
    }

    /// Starts to connect. A failure may show only at the first read.
    pub fn dial(to: SocketAddr, epoll: &Arc<OwnedFd>, token: u64) -> io::Result<Socket> {
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let fd = net::socket_with(family, SocketType::STREAM, flags, None)?;
        match net::connect(&fd, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Socket::adopt(fd.into(), epoll, token),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.stream.peer_addr().is_ok()
    }

    pub fn rename(&self, token: u64) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, &self.stream, EventData::new_u64(token), EventFlags::IN)?)
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(net::recv(&self.stream, into, RecvFlags::empty())?.0)
    }

    fn read_vectored(&mut self, parts: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        match parts {
            [first, second] if first.is_empty() => self.read(second),
            _ => self.stream.read_vectored(parts),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(net::sendmsg(&self.stream, parts, &mut Default::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    /// Closing is not enough while a forked child has the socket too.
    fn drop(&mut self) {
        let _ = epoll::delete(&self.epoll, &self.stream);
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
