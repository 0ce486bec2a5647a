//! A context's attachment to the `direct` fabric.

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use toroid_card::host::PeerEntry;
use toroid_card::{BufferKey, BufferKind, BusError, ContextId, Node, Port, Status, Torus};

use super::directory::Directory;
use super::link::{DirectLink, End};
use super::{Card, Layout, attach};
use crate::process::{FileAddress, Panel, PanelHeader, Signals};
use crate::{Backing, Home, Identity, Wire};

/// Reaches peers by mapping their panels.
pub struct DirectWire {
    header: NonNull<PanelHeader>,
    /// How many callers have been reported.
    answered: u32,
    directory: Directory,
    panel: Arc<Panel>,
    layout: Layout,
    plugs: Vec<FileAddress>,
    own_index: u32,
    /// Given up for a moment if the program has taken every other descriptor. A peer that cannot be
    /// answered would wait for ever.
    spare: Option<File>,
    place: (Torus, Node),
    card: Arc<Card>,
    id: ContextId,
}

// SAFETY: the pointers are into `panel`, which any thread may use.
unsafe impl Send for DirectWire {}

impl DirectWire {
    pub(super) fn new(
        card: Arc<Card>,
        id: ContextId,
        place: (Torus, Node),
        panel: Arc<Panel>,
        layout: Layout,
    ) -> DirectWire {
        // SAFETY: the wire keeps the panel.
        let directory = unsafe { layout.directory(&panel) };
        let header = panel.header().into();
        let plugs = Vec::new();
        DirectWire {
            header,
            answered: 0,
            directory,
            panel,
            layout,
            plugs,
            own_index: 0,
            spare: File::open("/").ok(),
            place,
            card,
            id,
        }
    }

    /// What each peer must be given to reach this context.
    pub fn plug(&self) -> FileAddress {
        self.panel.address()
    }

    /// Gives the context its peers' plugs, in the order of its peer table, and tries the one after
    /// its own: a host that keeps ranks apart is better reported now than at the first transfer.
    pub fn cable(&mut self, plugs: Vec<FileAddress>) -> Result<(), BusError> {
        let own = plugs.iter().position(|plug| *plug == self.plug()).unwrap_or(0);
        if let Some(&next) = plugs.get((own + 1) % plugs.len().max(1)) {
            Panel::reach(next)?;
        }
        self.plugs = plugs;
        Ok(())
    }

    /// The port by which packets for a peer leave, unless it is on this card.
    pub(crate) fn port_to(&self, peer: PeerEntry) -> Option<Port> {
        let (torus, node) = self.place;
        torus.next_hop(node, Node(peer.node))
    }

    fn call(&mut self, peer: u32) -> io::Result<Arc<Panel>> {
        let plug = self.plugs[peer as usize];
        let panel = Panel::open(plug).or_else(|_| {
            drop(self.spare.take());
            let second_try = Panel::open(plug);
            self.spare = File::open("/").ok();
            second_try
        })?;
        let turn = panel.header().callers.fetch_add(1, AcqRel);
        if let Some(entry) = self.layout.callers(&panel).get(turn as usize) {
            entry.store(self.own_index + 1, Release);
        }
        Ok(Arc::new(panel))
    }

    /// The next caller. One that has taken a turn and not yet signed is skipped over, and kept for
    /// later, so that a rank killed between the two holds up no other.
    #[cold]
    fn next_caller(&mut self, calls: u32) -> Option<u32> {
        let list = self.layout.callers(&self.panel);
        let entry = list.iter().take(calls as usize).find(|entry| entry.load(Acquire) != 0)?;
        self.answered += 1;
        Some(entry.swap(0, Relaxed) - 1)
    }
}

impl Wire for DirectWire {
    type Link = DirectLink;

    fn start(&mut self, identity: Identity) -> bool {
        self.own_index = identity.index;
        identity.peers as usize == self.layout.peers && self.plugs.len() == self.layout.peers
    }

    /// The channels cannot be used a second time.
    fn stop(&mut self) {
        self.plugs.clear();
    }

    fn connect(&mut self, peer: u32, address: PeerEntry) -> DirectLink {
        let far = self.call(peer).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Status::PeerDead,
            _ => Status::Exhausted,
        });
        let near = End { panel: self.panel.clone(), index: self.own_index };
        DirectLink::new(
            self.layout,
            near,
            peer,
            far,
            self.port_to(address),
            self.card.lock().is_crowded,
        )
    }

    #[inline(always)]
    fn caller(&mut self) -> Option<u32> {
        // SAFETY: the header is in `self.panel`.
        let calls = unsafe { self.header.as_ref() }.callers.load(Acquire);
        if calls == self.answered { None } else { self.next_caller(calls) }
    }

    fn publish(&mut self, key: BufferKey, kind: BufferKind, len: u64, at: Option<Backing>) {
        let is_worth_reading = || len >= attach::SHORTEST && self.card.lock().is_crowded;
        let at = at.filter(|at| at.home != Home::Process || is_worth_reading());
        self.directory.publish(key, kind, len, at);
    }

    fn leave(&mut self) {
        self.panel.header().leaving.store(1, Release);
    }

    fn withdraw(&mut self, key: BufferKey) -> bool {
        match self.directory.withdraw(key) {
            None => return false,
            // Its readers make a system call anyway, and fence for themselves.
            Some(Home::Process) => fence(SeqCst),
            Some(Home::File | Home::Peer) => Signals::fence_peers(),
        }
        true
    }
}

impl Drop for DirectWire {
    fn drop(&mut self) {
        self.card.release(self.id);
    }
}
