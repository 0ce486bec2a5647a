//! A context's attachment to a station.

use std::ptr::NonNull;
use std::sync::Arc;

use std::sync::atomic::Ordering::Relaxed;

use toroid_card::bus::Sweep;
use toroid_card::frame::{Envelope, PAYLOAD_START, WORD_BYTES};
use toroid_card::host::{MAX_PAYLOAD, PeerEntry};
use toroid_card::{Class, ContextId, Packet, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::Station;
use super::connection::Gauges;
use super::parcel::Parcel;
use super::transport::{Attention, Key, Owner};
use crate::{Identity, Link, Wire};

/// Whoever holds a [`Station`], pumps it and ticks it.
pub trait Keeper: Clone {
    /// Acts on the station, which may then have new work.
    fn with<R>(&self, act: impl FnOnce(&mut Station) -> R) -> R;

    /// See [`Wire::poll`].
    fn poll(&self) -> bool;

    /// See [`Wire::sweep`].
    fn sweep(&self) -> Sweep;
}

/// Reaches peers through the router.
pub struct RoutedWire<K: Keeper> {
    keeper: K,
    context: ContextId,
    /// While the context runs: who it is, and its index.
    running: Option<(Owner, u32)>,
    attention: Arc<Attention>,
}

impl<K: Keeper> RoutedWire<K> {
    /// The wire of one context. `wake` is called, with the station held, when the context has new
    /// work; it must not use the station.
    pub fn new(keeper: K, context: ContextId, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (has_callers, partitioned) = Default::default();
        let attention = Attention { has_callers, partitioned, wake: Box::new(wake) };
        RoutedWire { keeper, context, running: None, attention: Arc::new(attention) }
    }
}

impl<K: Keeper> Wire for RoutedWire<K> {
    type Link = RoutedLink<K>;

    fn start(&mut self, identity: Identity) -> bool {
        let attention = self.attention.clone();
        let owner = self
            .keeper
            .with(|station| station.transport.start(self.context.0, identity, attention));
        self.running = Some((owner, identity.index));
        true
    }

    fn stop(&mut self) {
        if let Some((owner, _)) = self.running.take() {
            self.keeper.with(|station| station.transport.stop(owner));
        }
    }

    fn connect(&mut self, peer: u32, address: PeerEntry) -> RoutedLink<K> {
        let (owner, index) = self.running.expect("only a running context connects");
        let key = (owner, peer);
        let gauges = self.keeper.with(|station| station.transport.connect(key, index, address));
        RoutedLink {
            keeper: self.keeper.clone(),
            key,
            gauges,
            reserved: None,
            peeked: [None, None],
        }
    }

    #[inline]
    fn caller(&mut self) -> Option<u32> {
        let (owner, _) = self.running.filter(|_| self.attention.has_callers.load(Relaxed))?;
        self.keeper.with(|station| station.transport.next_caller(owner))
    }

    #[inline]
    fn poll(&mut self) -> bool {
        self.keeper.poll()
    }

    fn sweep(&mut self) -> Sweep {
        self.keeper.sweep()
    }

    fn is_partitioned(&self) -> bool {
        self.attention.partitioned.load(Relaxed)
    }
}

impl<K: Keeper> Drop for RoutedWire<K> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The way to and from one peer, through the router.
pub struct RoutedLink<K> {
    keeper: K,
    key: Key,
    gauges: Arc<Gauges>,
    /// The parcel that the engine is filling, and the length of its payload.
    reserved: Option<(Parcel, usize)>,
    peeked: [Option<Parcel>; 2],
}

impl<K: Keeper> Link for RoutedLink<K> {
    fn payload_limit(&self, _total: u64) -> usize {
        MAX_PAYLOAD
    }

    fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>> {
        if self.gauges.full[class as usize].load(Relaxed) {
            return None;
        }
        let end = PAYLOAD_START + len.next_multiple_of(WORD_BYTES);
        let (parcel, _) = self.reserved.insert((Parcel::new(end), len));
        let payload = &mut parcel.bytes_mut()[PAYLOAD_START..end];
        payload[len..].fill(0);
        Some(NonNull::from(payload).cast())
    }

    fn send(&mut self, class: Class, mut packet: Packet) {
        let (mut parcel, len) =
            self.reserved.take().expect("a packet is reserved before it is sent");
        packet.control.set_payload_len(len as u32);
        parcel.bytes_mut()[size_of::<Envelope>()..PAYLOAD_START].copy_from_slice(packet.as_bytes());
        self.keeper.with(|station| {
            station.transport.with(self.key, |connection| connection.send(class, parcel, len));
            station.push();
        });
    }

    #[inline]
    fn is_ready(&self, class: Class) -> bool {
        self.gauges.ready[class as usize].load(Relaxed) || self.peeked[class as usize].is_some()
    }

    fn peek(&mut self, class: Class) -> Option<(Packet, NonNull<u8>)> {
        let peeked = &mut self.peeked[class as usize];
        if peeked.is_none() && self.gauges.ready[class as usize].load(Relaxed) {
            let take =
                |station: &mut Station| station.transport.with(self.key, |it| it.take(class));
            *peeked = self.keeper.with(take).flatten();
        }
        let bytes = &peeked.as_ref()?.bytes()[size_of::<Envelope>()..];
        let (packet, payload) = Packet::read_from_prefix(bytes).ok()?;
        Some((packet, NonNull::from(payload).cast()))
    }

    fn consume(&mut self, class: Class, _payload_len: usize) {
        self.peeked[class as usize] = None;
    }

    fn failure(&self) -> Option<Status> {
        Some(Status::from_bits(self.gauges.failure.load(Relaxed))).filter(|&it| it != Status::Ok)
    }

    fn hurry(&mut self) {
        self.gauges.awaited.store(true, Relaxed);
    }
}
