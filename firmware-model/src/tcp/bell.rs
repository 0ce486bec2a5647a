//! Turns what happens on the network into a context's interrupts, and reports deaths.
//!
//! Its thread listens to the sockets only while a thread of the context sleeps, so a rank that
//! polls never loses its core to it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};

use crate::process::Panel;

const NO_TOKEN: EventData = EventData::new_u64(0);

struct Shared {
    epoll: OwnedFd,
    nudge: OwnedFd,
}

pub(super) struct Bell {
    shared: Arc<Shared>,
    sockets: Arc<OwnedFd>,
    /// `None` tells the thread to end.
    deaths: mpsc::Sender<Option<u32>>,
    inbox: Option<mpsc::Receiver<Option<u32>>>,
}

impl Bell {
    /// A bell for the `epoll` that has the sockets.
    pub fn new(sockets: Arc<OwnedFd>) -> io::Result<Bell> {
        let (epoll, nudge) =
            (epoll::create(CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        epoll::add(&epoll, &nudge, NO_TOKEN, EventFlags::IN | EventFlags::ET)?;
        epoll::add(&epoll, &sockets, NO_TOKEN, EventFlags::IN | EventFlags::ONESHOT)?;
        let (deaths, inbox) = mpsc::channel();
        Ok(Bell { shared: Arc::new(Shared { epoll, nudge }), sockets, deaths, inbox: Some(inbox) })
    }

    /// Rings once, as soon as a socket has something.
    pub fn listen(&self) {
        let once = EventFlags::IN | EventFlags::ONESHOT;
        epoll::modify(&self.shared.epoll, &self.sockets, NO_TOKEN, once)
            .expect("the sockets were added at start-up");
    }

    pub fn toll(&self, peer: u32) {
        self.post(Some(peer));
    }

    fn post(&self, message: Option<u32>) {
        // These fail only if the thread has ended.
        let _ = self.deaths.send(message);
        let _ = rustix::io::write(&self.shared.nudge, &1u64.to_ne_bytes());
    }

    /// The body of the thread, the first time that it is asked for.
    pub fn ringer<M: Fn(u32) + Send>(
        &mut self,
        panel: Arc<Panel>,
        mourn: M,
    ) -> Option<impl FnOnce() + Send + use<M>> {
        let (shared, inbox) = (self.shared.clone(), self.inbox.take()?);
        Some(move || {
            loop {
                let mut events = [MaybeUninit::<epoll::Event>::uninit(); 2];
                // An interrupted wait only rings for nothing.
                let _ = epoll::wait(&shared.epoll, &mut events, None);
                panel.header().signals.raise_armed();
                for message in inbox.try_iter() {
                    let Some(peer) = message else { return };
                    mourn(peer);
                }
            }
        })
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.post(None);
    }
}
