//! TCP sockets that never block, raise no signal, and fail when the other host falls silent.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::libc;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

/// The kernel probes an idle connection this often, and ends one that is silent for twice as long.
const PROBE: Duration = Duration::from_secs(1);

/// A frame this long is part of a stream. So many writes with none between them are a conversation.
const LONG_FRAME: usize = 64 << 10;
const CONVERSATION: u64 = 64;

/// Whether the process, or the system, has no descriptor left.
pub(super) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// A connection, which `epoll` reports by a token for as long as it lives.
pub(super) struct Socket {
    pub stream: TcpStream,
    epoll: Arc<OwnedFd>,
    /// Writes since a long frame came.
    turns: u64,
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
        Ok(Socket { stream, epoll: epoll.clone(), turns: 0 })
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

    /// Called after each write, with the longest frame to come since the last.
    ///
    /// Linux acknowledges segments as they arrive only if that leaves its window as wide, and
    /// otherwise inside the read, which holds up the answer. So a conversation gets a window with
    /// room to spare. A stream gets all there is.
    pub fn fit_window(&mut self, longest_frame: usize) {
        if longest_frame < LONG_FRAME {
            self.turns += 1;
            if self.turns.is_multiple_of(CONVERSATION) {
                self.clamp_window(2);
            }
        } else if std::mem::take(&mut self.turns) >= CONVERSATION {
            self.clamp_window(1);
        }
    }

    /// The kernel lifts the clamp whenever it resizes its buffer. A failure costs only speed.
    fn clamp_window(&self, divisor: usize) {
        let Ok(buffer) = sockopt::socket_recv_buffer_size(&self.stream) else { return };
        let (fd, clamp) = (self.stream.as_raw_fd(), (buffer / divisor) as libc::c_int);
        let (value, len) = ((&raw const clamp).cast(), size_of_val(&clamp) as libc::socklen_t);
        // SAFETY: the option is an integer, and `value` points at one.
        unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_WINDOW_CLAMP, value, len) };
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
