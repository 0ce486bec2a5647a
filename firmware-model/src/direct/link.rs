//! The way to one peer on the `direct` fabric.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use toroid_card::packet::PacketControl;
use toroid_card::registers::Vector;
use toroid_card::{BufferKey, CACHED_BYTES, Class, Packet, PacketKind, Port, Status};

use super::Layout;
use super::channel::{Receiver, Sender};
use super::forecast::{Forecast, Span};
use super::lookout::Lookout;
use super::view::View;
use crate::process::{Panel, Signals};
use crate::{Link, LinkCounters, Remote, prefetch};

/// A peer that has taken no packet for this long is not polling, and its service thread is woken.
const PATIENCE: Duration = Duration::from_micros(100);

/// Packets from one measurement of the distance to the next.
const SURVEY_PERIOD: u64 = 512;

/// From a far core, a longer copy gains more from having many lines on their way at once.
const SHORT_FROM_AFAR: u64 = 8 << 10;

/// One end of a link: a panel, and its owner's index among the peers.
pub(super) struct End {
    pub panel: Arc<Panel>,
    pub index: u32,
}

/// The half of a link that is in the peer's panel.
struct PeerHalf {
    senders: [Sender; 2],
    signals: NonNull<Signals>,
    /// It also keeps the panel.
    view: View,
}

/// Two channels each way, and a view of the peer's buffers.
pub struct DirectLink {
    receivers: [Receiver; 2],
    /// What a peer sent before it died is still delivered, so this half stands alone.
    theirs: Result<PeerHalf, Status>,
    forecast: Forecast,
    lookout: Lookout,
    /// Ranks outnumber cores, so no time is idle and no line stays in a cache for long.
    is_crowded: bool,
    counters: NonNull<LinkCounters>,
    peer_occupancy: NonNull<AtomicU64>,
    /// The packets that had moved when the engine began to wait, and since when; `None` once the
    /// peer has been woken.
    stall: (u64, Option<Instant>),
    _own_panel: Arc<Panel>,
}

// SAFETY: the pointers are into the two panels, which the link keeps and any thread may use.
unsafe impl Send for DirectLink {}

impl DirectLink {
    pub(super) fn new(
        layout: Layout,
        own: End,
        peer: u32,
        theirs: Result<Arc<Panel>, Status>,
        port: Option<Port>,
        is_crowded: bool,
    ) -> DirectLink {
        // SAFETY: the link keeps both panels, and an engine opens one link to each peer.
        let (receivers, theirs) = unsafe {
            let receivers = Class::ALL.map(|c| Receiver::new(layout.channel(&own.panel, peer, c)));
            let theirs = theirs.map(|panel| PeerHalf {
                senders: Class::ALL.map(|c| Sender::new(layout.channel(&panel, own.index, c))),
                signals: (&panel.header().signals).into(),
                view: View::new(layout, panel, own.index),
            });
            (receivers, theirs)
        };
        DirectLink {
            receivers,
            theirs,
            forecast: Forecast::new(is_crowded),
            lookout: Lookout::default(),
            is_crowded,
            counters: own.panel.header().link(port).into(),
            peer_occupancy: layout.occupancy(&own.panel, peer),
            stall: (0, None),
            _own_panel: own.panel,
        }
    }

    #[inline(always)]
    fn counters(&self) -> &LinkCounters {
        // SAFETY: they are in its own panel.
        unsafe { self.counters.as_ref() }
    }
}

impl PeerHalf {
    #[inline(always)]
    fn signals(&self) -> &Signals {
        // SAFETY: they are in the view's panel.
        unsafe { self.signals.as_ref() }
    }
}

impl Link for DirectLink {
    /// Small enough that the peer copies one piece out while the next goes in, and large enough for
    /// `memcpy` to write whole lines without first fetching them from the peer.
    #[inline(always)]
    fn payload_limit(&self, total: u64) -> usize {
        let ring = self.theirs.as_ref().map_or(0, |theirs| theirs.senders[0].payload_bytes());
        (total as usize / 8 / 1024 * 1024).clamp(8 << 10, 16 << 10).min(ring / 4)
    }

    #[inline(always)]
    fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>> {
        let room = self.theirs.as_mut().ok()?.senders[class as usize].reserve(len);
        if room.is_none() {
            self.forecast.runway.cancel();
        }
        room
    }

    #[inline(always)]
    fn send(&mut self, class: Class, packet: Packet) {
        let Ok(theirs) = &mut self.theirs else { return };
        let (sender, len) = (&mut theirs.senders[class as usize], packet.payload_len());
        sender.send(packet);
        if len > 0 {
            self.forecast.runway.extend(len, sender.payload_place());
        }
        if class == Class::Request {
            self.lookout.spoke();
            let next_header = sender.next_header();
            // Cheaper than decoding the kind.
            let is_notice = packet.control == packet.control.with_kind(PacketKind::Written);
            match (is_notice, theirs.view.latest_start()) {
                (true, Some(start)) => {
                    let start = start.addr().get().wrapping_add(packet.offset as usize);
                    self.forecast
                        .sent_in_place(Span { start, len: packet.total() as usize }, next_header);
                }
                _ if len > 0 => self
                    .forecast
                    .sent_payload(Span { start: sender.next_payload(len), len }, next_header),
                _ => self.forecast.sent_inline(next_header),
            }
        }
        theirs.signals().raise_armed();
        self.counters().packets.add(1);
        self.counters().bytes.add(u64::from(packet.control.inline_len()) + len as u64);
    }

    #[inline(always)]
    fn is_ready(&self, class: Class) -> bool {
        self.receivers[class as usize].is_ready()
    }

    #[inline(always)]
    fn next_request(&mut self) -> Option<PacketControl> {
        self.forecast.polled();
        let requests = &self.receivers[Class::Request as usize];
        let Some(control) = requests.first_word() else {
            self.lookout.idle();
            self.forecast.runway.idle();
            return None;
        };
        self.lookout.request_seen(requests);
        self.forecast.request_seen(self.lookout.distance);
        if PacketControl::from(control).answer()
            && let Ok(theirs) = &self.theirs
        {
            prefetch::for_writing(theirs.senders[Class::Reply as usize].next_header(), 1);
        }
        Some(control.into())
    }

    #[inline(always)]
    fn peek(&mut self, class: Class) -> Option<(Packet, NonNull<u8>)> {
        let receiver = &self.receivers[class as usize];
        receiver.is_ready().then(|| receiver.front())
    }

    #[inline(always)]
    fn peek_found_request(&mut self) -> Option<(Packet, NonNull<u8>)> {
        Some(self.receivers[Class::Request as usize].front())
    }

    #[inline(always)]
    fn consume(&mut self, class: Class, payload_len: usize) {
        let receiver = &mut self.receivers[class as usize];
        if receiver.consume(payload_len)
            && let Ok(theirs) = &self.theirs
        {
            theirs.signals().raise_armed();
            if class == Class::Request && payload_len > 0 {
                let start = receiver.next_payload(payload_len);
                self.lookout.expect(Span { start, len: payload_len });
            }
            if receiver.taken().is_multiple_of(SURVEY_PERIOD) && !self.is_crowded {
                self.lookout
                    .distance
                    .sample(|| theirs.view.panel.header().counters.doorbells.get());
            }
        }
        // After a reply, too, this side is likely to speak next.
        self.forecast.request_served();
    }

    #[inline(always)]
    fn placed_here(&mut self, bytes: NonNull<[u8]>) {
        self.lookout.placed(Span { start: bytes.addr().get(), len: bytes.len() });
    }

    /// Its lines then come beside the header's, and not after it.
    #[inline(always)]
    fn expect_payload(&self, len: usize) {
        prefetch::for_reading(self.receivers[Class::Request as usize].next_payload(len), len);
    }

    #[inline(always)]
    fn is_close_at_hand(&self, total: u64) -> bool {
        total <= if self.lookout.distance.is_far() { SHORT_FROM_AFAR } else { CACHED_BYTES as u64 }
    }

    #[inline(always)]
    fn rest(&self) {
        self.lookout.distance.rest();
    }

    fn failure(&self) -> Option<Status> {
        self.theirs.as_ref().err().copied()
    }

    fn hurry(&mut self) {
        let Ok(theirs) = &self.theirs else { return };
        let taken = theirs
            .senders
            .iter()
            .map(Sender::taken)
            .chain(self.receivers.iter().map(Receiver::taken));
        let moved = taken.fold(0, u64::wrapping_add);
        match self.stall {
            (before, _) if before != moved => self.stall = (moved, Some(Instant::now())),
            (_, Some(since)) if since.elapsed() > PATIENCE => {
                theirs.signals().raise(Vector::Service);
                self.counters().stalls.add(1);
                self.stall.1 = None;
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn enter(&mut self, key: BufferKey) -> Option<Remote> {
        Some(self.theirs.as_mut().ok()?.view.enter(key))
    }

    #[inline(always)]
    fn expect_request(&mut self) {
        if let Ok(theirs) = &self.theirs {
            prefetch::for_writing(theirs.senders[Class::Request as usize].next_header(), 1);
        }
    }

    #[inline(always)]
    fn placed_silently(&mut self, start: NonNull<u8>, len: usize) {
        self.forecast.placed_silently(Span { start: start.addr().get(), len });
    }

    #[inline(always)]
    fn leave(&mut self, moved: u64) {
        if let Ok(theirs) = &self.theirs {
            theirs.view.leave();
        }
        self.counters().bytes.add(moved);
    }

    #[inline(always)]
    fn entered_on_peer(&self) -> Option<NonNull<u8>> {
        self.theirs.as_ref().ok()?.view.on_peer
    }

    #[inline(always)]
    fn can_read_entered(&self, len: u64) -> bool {
        self.theirs.as_ref().is_ok_and(|theirs| theirs.view.can_read(len))
    }

    unsafe fn read_entered(&mut self, offset: u64, to: NonNull<[u8]>) -> bool {
        // SAFETY: passed on from the caller.
        self.theirs.as_mut().is_ok_and(|theirs| unsafe { theirs.view.read(offset, to) })
    }

    fn tidy(&mut self) -> bool {
        self.theirs.as_mut().is_ok_and(|theirs| theirs.view.imports.tidy())
    }

    fn ask_to_tidy(&mut self) {
        self.theirs.iter().for_each(|theirs| theirs.signals().raise(Vector::Service));
    }

    fn is_inside(&self, key: BufferKey) -> bool {
        // SAFETY: it is in its own panel.
        unsafe { self.peer_occupancy.as_ref() }.load(Acquire) == key.into_bits()
    }
}
