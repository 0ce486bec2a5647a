//! A context's attachment to peers on its own host and on others.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use toroid_card::bus::Sweep;
use toroid_card::host::PeerEntry;
use toroid_card::packet::PacketControl;
use toroid_card::{BufferKey, BufferKind, BusError, Class, Packet, Port, Status};

use super::bell::Bell;
use super::cable::{Due, SharedCable};
use super::handshake::random;
use super::switchboard::Switchboard;
use super::{Network, Plug};
use crate::direct::{DirectLink, DirectWire};
use crate::process::Panel;
use crate::{Backing, Identity, Link, Remote, Wire};

/// More traffic is expected for this long after some, so a rank that computes is woken for it.
const AFTERGLOW: Duration = Duration::from_millis(5);

/// A shorter payload is quicker to copy than to give the kernel as a part of its own.
const SHORTEST_LOAN: usize = 4 << 10;

/// Reaches peers on this host by their panels, and the others by TCP.
pub struct TcpWire {
    direct: DirectWire,
    switchboard: Switchboard,
    due: Arc<Due>,
    bell: Bell,
    panel: Arc<Panel>,
    plug: Plug,
    patience: Duration,
    last_traffic: Instant,
}

impl TcpWire {
    pub(super) fn new(direct: DirectWire, panel: Arc<Panel>, network: Network) -> io::Result<Self> {
        let switchboard = Switchboard::new(network)?;
        let address = match network.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let plug = Plug {
            panel: direct.plug(),
            host: network.host,
            address: address.octets(),
            port: switchboard.door.address()?.port().into(),
            secret: random()?,
        };
        let (bell, patience) = (Bell::new(switchboard.epoll.clone())?, network.patience);
        let (due, last_traffic) = (Arc::default(), Instant::now());
        Ok(TcpWire { direct, switchboard, due, bell, panel, plug, patience, last_traffic })
    }

    /// What each peer must be given to reach this context.
    pub fn plug(&self) -> Plug {
        self.plug
    }

    /// Gives the context its peers' plugs, in the order of its peer table, and tries the one after
    /// its own: a network that keeps hosts apart is better reported now than as a death.
    pub fn cable(&mut self, plugs: Vec<Plug>) -> Result<(), BusError> {
        let own = self.plug;
        let is_near = |plug: &Plug| plug.host == own.host;
        let from_own = plugs.iter().skip_while(|it| !(is_near(it) && it.panel == own.panel));
        if let Some(next) = from_own.chain(plugs.first()).nth(1).filter(|next| !is_near(next)) {
            let (from, to) = (own.socket_address().ip(), next.socket_address());
            TcpStream::connect_timeout(&to, self.patience)
                .map_err(BusError::during(&format!("reach the host at {to} from {from}")))?;
        }
        let panels = plugs.iter().map(|plug| if is_near(plug) { plug.panel } else { own.panel });
        self.direct.cable(panels.collect())?;
        self.switchboard.plugs = plugs;
        Ok(())
    }

    /// The caller runs the result on a thread of its own, which wakes the context for packets, and
    /// calls `mourn` with each peer that dies. It ends with the wire. There is only one.
    pub fn bell<M: Fn(u32) + Send>(&mut self, mourn: M) -> Option<impl FnOnce() + Send + use<M>> {
        self.bell.ringer(self.panel.clone(), mourn)
    }
}

impl Wire for TcpWire {
    type Link = TcpLink;

    fn start(&mut self, identity: Identity) -> bool {
        let started = self.direct.start(identity);
        if started {
            self.switchboard.start(identity.index);
        }
        started
    }

    fn stop(&mut self) {
        self.due.write();
        self.direct.stop();
        self.switchboard.stop();
    }

    fn connect(&mut self, peer: u32, address: PeerEntry) -> TcpLink {
        if self.switchboard.is_near(peer) {
            return TcpLink(Way::Near(Box::new(self.direct.connect(peer, address))));
        }
        let (cable, panel) = (self.switchboard.connect(peer), self.panel.clone());
        cable.lock().is_known = true;
        let (due, port) = (self.due.clone(), self.direct.port_to(address));
        TcpLink(Way::Far(FarLink { cable, due, panel, port }))
    }

    #[inline]
    fn caller(&mut self) -> Option<u32> {
        self.direct.caller().or_else(|| self.switchboard.callers.pop())
    }

    #[inline]
    fn poll(&mut self) -> bool {
        self.switchboard.poll()
    }

    #[inline]
    fn after_sending(&mut self) {
        self.due.write();
    }

    fn sweep(&mut self) -> Sweep {
        self.due.write();
        let (progressed, waiting) = self.switchboard.sweep();
        self.switchboard.unmourned.drain(..).for_each(|peer| self.bell.toll(peer));
        if self.panel.header().signals.is_armed() {
            self.bell.listen();
        }
        let now = Instant::now();
        if progressed | std::mem::take(&mut self.switchboard.has_polled_traffic) {
            self.last_traffic = now;
        }
        Sweep { progressed, unfinished: waiting || now - self.last_traffic < AFTERGLOW }
    }

    fn publish(&mut self, key: BufferKey, kind: BufferKind, len: u64, at: Option<Backing>) {
        self.direct.publish(key, kind, len, at);
    }

    fn recall_replies(&mut self) {
        self.switchboard.recall_replies();
    }

    fn leave(&mut self) {
        self.direct.leave();
    }

    fn withdraw(&mut self, key: BufferKey) -> bool {
        self.direct.withdraw(key)
    }
}

/// The way to one peer, on this host or another.
pub struct TcpLink(Way);

enum Way {
    Near(Box<DirectLink>),
    Far(FarLink),
}

/// Writes each method of [`Link`] as a call of the same on whichever link it is.
macro_rules! forward {
    ($(fn $name:ident([$($borrow:tt)+] $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(self: $($borrow)+ Self $(, $argument: $type)*) $(-> $result)? {
            match $($borrow)+ self.0 {
                Way::Near(link) => link.$name($($argument),*),
                Way::Far(link) => link.$name($($argument),*),
            }
        }
    )*};
}

impl Link for TcpLink {
    unsafe fn borrow(&mut self, class: Class, payload: NonNull<[u8]>, number: u64) {
        if let Way::Far(link) = &self.0 {
            // SAFETY: a cable ends its loans, or stops writing, at each call that ends the caller's
            // promise. It recalls only replies, so a request's is not read once it has arrived.
            unsafe { link.cable.lock().stream.outboxes[class as usize].borrow(payload, number) };
        }
    }

    forward! {
        fn payload_limit([&], total: u64) -> usize;
        fn reserve([&mut], class: Class, len: usize) -> Option<NonNull<u8>>;
        fn would_borrow([&], class: Class, len: usize) -> bool;
        fn answered([&mut], number: u64);
        fn abandon([&mut], status: Status);
        fn send([&mut], class: Class, packet: Packet);
        fn is_ready([&], class: Class) -> bool;
        fn next_request([&mut]) -> Option<PacketControl>;
        fn peek_found_request([&mut]) -> Option<(Packet, NonNull<u8>)>;
        fn peek([&mut], class: Class) -> Option<(Packet, NonNull<u8>)>;
        fn consume([&mut], class: Class, payload_len: usize);
        fn expect_payload([&], len: usize);
        fn is_close_at_hand([&], total: u64) -> bool;
        fn placed_here([&mut], bytes: NonNull<[u8]>);
        fn failure([&]) -> Option<Status>;
        fn hurry([&mut]);
        fn enter([&mut], key: BufferKey) -> Option<Remote>;
        fn expect_request([&mut]);
        fn placed_silently([&mut], start: NonNull<u8>, len: usize);
        fn leave([&mut], moved: u64);
        fn entered_on_peer([&]) -> Option<NonNull<u8>>;
        fn tidy([&mut]) -> bool;
        fn ask_to_tidy([&mut]);
        fn is_inside([&], key: BufferKey) -> bool;
    }
}

struct FarLink {
    cable: SharedCable,
    due: Arc<Due>,
    panel: Arc<Panel>,
    port: Option<Port>,
}

impl Link for FarLink {
    fn payload_limit(&self, _total: u64) -> usize {
        self.cable.lock().stream.window.usual_payload()
    }

    fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>> {
        self.cable.lock().reserve(class, len)
    }

    fn would_borrow(&self, _class: Class, len: usize) -> bool {
        len >= SHORTEST_LOAN
    }

    fn answered(&mut self, number: u64) {
        self.cable.lock().stream.outboxes[Class::Request as usize].forget_loans(number);
    }

    fn abandon(&mut self, status: Status) {
        self.cable.lock().failure.get_or_insert(status);
    }

    fn send(&mut self, class: Class, packet: Packet) {
        let is_due = self.cable.lock().send(class, packet);
        if is_due {
            self.due.add(self.cable.clone());
        }
        let counters = self.panel.header().link(self.port);
        counters.packets.add(1);
        counters.bytes.add(u64::from(packet.control.inline_len()) + packet.payload_len() as u64);
    }

    fn is_ready(&self, class: Class) -> bool {
        self.cable.lock().is_ready(class)
    }

    fn peek(&mut self, class: Class) -> Option<(Packet, NonNull<u8>)> {
        let cable = self.cable.lock();
        cable.is_ready(class).then(|| cable.stream.inboxes[class as usize].front())
    }

    fn consume(&mut self, class: Class, payload_len: usize) {
        self.cable.lock().consume(class, payload_len);
    }

    /// A death goes to the context's owner, who abandons the peer.
    fn failure(&self) -> Option<Status> {
        self.cable.lock().failure
    }
}
