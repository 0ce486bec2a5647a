//! The contexts of one station, and their connections.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use toroid_card::frame::{Envelope, FrameKind, Route};
use toroid_card::host::PeerEntry;
use toroid_card::{Node, Status};
use zerocopy::FromBytes;

use super::connection::{Connection, Gauges, refusal, reversed};
use super::parcel::Parcel;
use crate::Identity;

/// Refusals that may wait for room. Beyond that a sender hears of it by its next packet.
const MAX_REFUSALS: usize = 1024;

/// A context and its job key, which tells one use of the context from the next.
pub(super) type Owner = (u16, u32);

/// A connection's owner and the index of its peer.
pub(super) type Key = (Owner, u32);

/// How a station gets a context's attention.
pub(super) struct Attention {
    pub has_callers: AtomicBool,
    pub partitioned: AtomicBool,
    pub wake: Box<dyn Fn() + Send + Sync>,
}

struct Context {
    identity: Identity,
    attention: Arc<Attention>,
    callers: VecDeque<u32>,
}

pub(super) struct Transport {
    node: Node,
    contexts: BTreeMap<Owner, Context>,
    /// Those of a stopped context stay until they have delivered what it sent.
    connections: BTreeMap<Key, Connection>,
    /// Connections with something to inject, in turn.
    queue: VecDeque<Key>,
    refusals: VecDeque<(Route, Parcel)>,
}

fn enqueue(queue: &mut VecDeque<Key>, key: Key, connection: &mut Connection) {
    if !connection.queued && connection.has_output() {
        connection.queued = true;
        queue.push_back(key);
    }
}

impl Transport {
    pub fn new(node: Node) -> Transport {
        let (contexts, connections, queue, refusals) = Default::default();
        Transport { node, contexts, connections, queue, refusals }
    }

    pub fn start(&mut self, context: u16, identity: Identity, attention: Arc<Attention>) -> Owner {
        let owner = (context, identity.job_key);
        self.connections.retain(|key, _| key.0 != owner);
        self.contexts.insert(owner, Context { identity, attention, callers: VecDeque::new() });
        owner
    }

    pub fn stop(&mut self, owner: Owner) {
        self.contexts.remove(&owner);
        for (&key, connection) in self.connections.range_mut((owner, 0)..=(owner, u32::MAX)) {
            connection.close();
            enqueue(&mut self.queue, key, connection);
        }
    }

    pub fn connect(&mut self, key @ (owner, peer): Key, index: u32, to: PeerEntry) -> Arc<Gauges> {
        let envelope = Envelope {
            source: owner.0,
            destination: to.context,
            job_key: owner.1,
            source_index: index,
            destination_index: peer,
            ..Envelope::default()
        };
        let open = || Connection::new((self.node, Node(to.node)), envelope);
        self.connections.entry(key).or_insert_with(open).gauges.clone()
    }

    pub fn next_caller(&mut self, owner: Owner) -> Option<u32> {
        let context = self.contexts.get_mut(&owner)?;
        context.attention.has_callers.store(context.callers.len() > 1, Relaxed);
        context.callers.pop_front()
    }

    /// Acts on a connection, and queues it if that gave it something to send.
    pub fn with<R>(&mut self, key: Key, act: impl FnOnce(&mut Connection) -> R) -> Option<R> {
        let connection = self.connections.get_mut(&key)?;
        let result = act(connection);
        enqueue(&mut self.queue, key, connection);
        Some(result)
    }

    /// Takes a packet or receipt that has crossed the network.
    pub fn deliver(&mut self, route: Route, envelope: Envelope, parcel: Parcel) {
        let (owner, peer) = ((envelope.destination, envelope.job_key), envelope.source_index);
        let is_data = route.kind() == FrameKind::Data;
        let mut context = self.contexts.get_mut(&owner);
        let connection = match (self.connections.get_mut(&(owner, peer)), &mut context) {
            (Some(connection), _) => connection,
            (None, Some(context)) if is_data && peer < context.identity.peers => {
                context.callers.push_back(peer);
                context.attention.has_callers.store(true, Relaxed);
                let connection =
                    Connection::new((self.node, Node(route.source())), reversed(&envelope));
                self.connections.entry((owner, peer)).or_insert(connection)
            }
            _ if is_data && self.refusals.len() < MAX_REFUSALS => {
                return self.refusals.push_back(refusal(route, &envelope, Status::PeerDead));
            }
            _ => return,
        };
        let news = connection.receive(route, &envelope, parcel);
        enqueue(&mut self.queue, (owner, peer), connection);
        if let Some(context) = context.filter(|_| news) {
            (context.attention.wake)();
        }
    }

    /// Offers `network` all that is waiting to go. Returns whether it took any.
    pub fn inject(&mut self, mut network: impl FnMut(Route, Parcel) -> bool) -> bool {
        let mut moved = false;
        while self.refusals.front().is_some_and(|(route, parcel)| network(*route, parcel.clone())) {
            self.refusals.pop_front();
            moved = true;
        }
        // Those that got nothing in stay at the front, so that none is starved.
        let mut index = 0;
        for _ in 0..self.queue.len() {
            let key = self.queue[index];
            let mut connection = self.connections.get_mut(&key);
            if connection.as_mut().is_some_and(|it| !it.inject(&mut network) && it.has_output()) {
                index += 1;
                continue;
            }
            self.queue.remove(index);
            moved = true;
            if let Some(connection) = connection {
                connection.queued = false;
                enqueue(&mut self.queue, key, connection);
            }
        }
        moved
    }

    pub fn has_output(&self) -> bool {
        !(self.queue.is_empty() && self.refusals.is_empty())
    }

    pub fn is_delivered(&self) -> bool {
        !self.has_output() && self.connections.values().all(Connection::is_delivered)
    }

    pub fn report_partition(&self, partitioned: bool) {
        for Context { attention, .. } in self.contexts.values() {
            if attention.partitioned.load(Relaxed) != partitioned {
                attention.partitioned.store(partitioned, Relaxed);
                (attention.wake)();
            }
        }
    }

    pub fn routes_changed(&mut self) {
        self.connections.values_mut().for_each(Connection::routes_changed);
    }

    /// See [`Connection::tick`].
    pub fn tick(&mut self, now: Duration, connected: impl Fn(Node) -> bool, disturbed: bool) {
        self.connections.retain(|&key, connection| {
            let failed = connection.tick(now, connected(connection.far_node()), disturbed);
            enqueue(&mut self.queue, key, connection);
            let context = self.contexts.get(&key.0);
            if let Some(context) = context.filter(|_| failed) {
                (context.attention.wake)();
            }
            context.is_some() || connection.queued || !connection.is_delivered()
        });
    }
}

/// The envelope at the start of a parcel.
pub(super) fn envelope_of(parcel: &Parcel) -> Envelope {
    Envelope::read_from_prefix(parcel.bytes()).map(|(envelope, _)| envelope).unwrap_or_default()
}
