//! A context's way into the rack's torus. The host numbers the nodes as it likes, and a packet
//! arrives wherever the cables on its route lead.

use std::sync::{Arc, Mutex};

use toroid_card::host::PeerEntry;
use toroid_card::{Node, Torus};

use crate::routed::LocalWire;
use crate::{CardRegisters, Identity, Wire, lock};

/// It leaves polling to the rack, so that one context's traffic raises no other's interrupts.
pub(super) struct CabledWire {
    pub wire: LocalWire,
    /// How the cards are cabled, and which this is.
    pub place: (Torus, Node),
    pub registers: Arc<Mutex<CardRegisters>>,
}

impl CabledWire {
    fn destination(&self, to: Node) -> Option<Node> {
        let ((cabled, here), (told, from)) = (self.place, lock(&self.registers).place());
        let mut route =
            (u32::from(from.max(to).0) < told.node_count()).then(|| told.route(from, to))?;
        route.try_fold(here, |at, (_, port)| cabled.neighbor(at, port))
    }
}

impl Wire for CabledWire {
    type Link = <LocalWire as Wire>::Link;

    fn start(&mut self, identity: Identity) -> bool {
        self.wire.start(identity)
    }

    fn stop(&mut self) {
        self.wire.stop();
    }

    fn connect(&mut self, peer: u32, mut address: PeerEntry) -> Self::Link {
        (address.node, address.context) = match self.destination(Node(address.node)) {
            Some(node) => (node.0, address.context),
            // No card has that context, so the peer is found to be gone.
            None => (self.place.1.0, u16::MAX),
        };
        self.wire.connect(peer, address)
    }

    fn caller(&mut self) -> Option<u32> {
        self.wire.caller()
    }
}
