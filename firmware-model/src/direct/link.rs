//! The way to one peer on the `direct` fabric.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};
use std::time::{Duration, Instant};

use toroid_card::packet::PacketControl;
use toroid_card::registers::Vector;
use toroid_card::{BufferKey, BufferKind, CACHED_BYTES, Class, Packet, PacketKind, Port, Status};

use super::channel::{Receiver, Sender};
use super::directory::{Directory, Seal};
use super::forecast::{Forecast, Span};
use super::imports::Imports;
use super::lookout::Lookout;
use super::{Layout, attach};
use crate::process::{FileAddress, Panel, SharedMemory, Signals, passport_at};
use crate::{Backing, Home, Link, LinkCounters, Remote, prefetch};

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
struct Far {
    senders: [Sender; 2],
    signals: NonNull<Signals>,
    directory: Directory,
    occupancy: NonNull<AtomicU64>,
    /// The buffer last entered.
    latest: Option<(BufferKey, Seal, Remote)>,
    /// The peer's memfds that have been visited.
    files: Vec<(FileAddress, SharedMemory)>,
    imports: Imports,
    /// Where the buffer last entered starts, if it is on a peer device.
    on_peer: Option<NonNull<u8>>,
    /// Where it starts in the peer's process, if the kernel may read it there.
    in_process: Option<usize>,
    attach_is_denied: bool,
    panel: Arc<Panel>,
}

/// Two channels each way, and a view of the peer's buffers.
pub struct DirectLink {
    receivers: [Receiver; 2],
    /// What a peer sent before it died is still delivered, so the near half stands alone.
    far: Result<Far, Status>,
    forecast: Forecast,
    lookout: Lookout,
    /// Ranks outnumber cores, so no time is idle and no line stays in a cache for long.
    is_crowded: bool,
    counters: NonNull<LinkCounters>,
    peer_occupancy: NonNull<AtomicU64>,
    /// The packets that had moved when the engine began to wait, and since when; `None` once the
    /// peer has been woken.
    stall: (u64, Option<Instant>),
    _near: Arc<Panel>,
}

// SAFETY: the pointers are into the two panels, which the link keeps and any thread may use.
unsafe impl Send for DirectLink {}

impl DirectLink {
    pub(super) fn new(
        layout: Layout,
        near: End,
        peer: u32,
        far: Result<Arc<Panel>, Status>,
        port: Option<Port>,
        is_crowded: bool,
    ) -> DirectLink {
        // SAFETY: the link keeps both panels, and an engine opens one link to each peer.
        let (receivers, far) = unsafe {
            let receivers = Class::ALL.map(|c| Receiver::new(layout.channel(&near.panel, peer, c)));
            let far = far.map(|panel| Far {
                senders: Class::ALL.map(|c| Sender::new(layout.channel(&panel, near.index, c))),
                signals: (&panel.header().signals).into(),
                directory: layout.directory(&panel),
                occupancy: layout.occupancy(&panel, near.index),
                latest: None,
                files: Vec::new(),
                imports: Imports::default(),
                on_peer: None,
                in_process: None,
                attach_is_denied: false,
                panel,
            });
            (receivers, far)
        };
        DirectLink {
            receivers,
            far,
            forecast: Forecast::new(is_crowded),
            lookout: Lookout::default(),
            is_crowded,
            counters: near.panel.header().link(port).into(),
            peer_occupancy: layout.occupancy(&near.panel, peer),
            stall: (0, None),
            _near: near.panel,
        }
    }

    #[inline(always)]
    fn counters(&self) -> &LinkCounters {
        // SAFETY: they are in the near panel.
        unsafe { self.counters.as_ref() }
    }
}

impl Far {
    #[inline(always)]
    fn signals(&self) -> &Signals {
        // SAFETY: they are in `self.panel`.
        unsafe { self.signals.as_ref() }
    }

    #[inline(always)]
    fn occupancy(&self) -> &AtomicU64 {
        // SAFETY: it is in `self.panel`.
        unsafe { self.occupancy.as_ref() }
    }

    #[inline(never)]
    fn look_up(&mut self, key: BufferKey) -> Remote {
        (self.latest, self.on_peer, self.in_process) = (None, None, None);
        let Some(found) = self.directory.visit(key) else {
            // A peer that is leaving answers for itself: any range is let through to it.
            return match self.panel.header().leaving.load(Acquire) {
                0 => Remote { kind: BufferKind::Invalid, len: 0, start: None },
                _ => Remote { kind: BufferKind::ReadWrite, len: u64::MAX, start: None },
            };
        };
        let mut remote = Remote { kind: found.kind, len: found.len, start: None };
        match found.backing {
            Some(at @ Backing { home: Home::File, offset, .. }) => {
                remote.start =
                    self.file(at).map(|file| file.at(offset as usize, found.len as usize));
            }
            Some(at @ Backing { home: Home::Peer, offset, .. }) => {
                if let Some((passport, offset)) = self.file(at).map(|all| passport_at(all, offset))
                {
                    let start = self.imports.reach(passport, found.seal);
                    self.on_peer =
                        start.map(|start| start.map_addr(|at| at.saturating_add(offset)));
                }
            }
            Some(Backing { home: Home::Process, offset, .. }) => {
                self.in_process = (!self.attach_is_denied).then_some(offset as usize);
            }
            None => {}
        }
        self.latest = Some((key, found.seal, remote));
        remote
    }

    /// A memfd that cannot be mapped is no failure: the bytes go through the channel instead.
    fn file(&mut self, Backing { fd, inode, .. }: Backing) -> Option<&SharedMemory> {
        let address = FileAddress { fd, inode, ..self.panel.address() };
        if let Some(index) = self.files.iter().position(|(known, _)| *known == address) {
            return Some(&self.files[index].1);
        }
        // The peer has closed whichever file had this descriptor before.
        self.files.retain(|(known, _)| known.fd != fd);
        self.files.push((address, SharedMemory::open(address).ok()?));
        self.files.last().map(|(_, memory)| memory)
    }
}

impl Link for DirectLink {
    /// Small enough that the peer copies one piece out while the next goes in, and large enough for
    /// `memcpy` to write whole lines without first fetching them from the peer.
    #[inline(always)]
    fn payload_limit(&self, total: u64) -> usize {
        let ring = self.far.as_ref().map_or(0, |far| far.senders[0].payload_bytes());
        (total as usize / 8 / 1024 * 1024).clamp(8 << 10, 16 << 10).min(ring / 4)
    }

    #[inline(always)]
    fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>> {
        let room = self.far.as_mut().ok()?.senders[class as usize].reserve(len);
        if room.is_none() {
            self.forecast.runway.cancel();
        }
        room
    }

    #[inline(always)]
    fn send(&mut self, class: Class, packet: Packet) {
        let Ok(far) = &mut self.far else { return };
        let (sender, len) = (&mut far.senders[class as usize], packet.payload_len());
        sender.send(packet);
        if len > 0 {
            self.forecast.runway.extend(len, sender.payload_place());
        }
        if class == Class::Request {
            self.lookout.spoke();
            let next_header = sender.next_header();
            // Cheaper than decoding the kind.
            let is_notice = packet.control == packet.control.with_kind(PacketKind::Written);
            match (is_notice, &far.latest) {
                (true, Some((.., Remote { start: Some(start), .. }))) => {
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
        far.signals().raise_armed();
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
            && let Ok(far) = &self.far
        {
            prefetch::for_writing(far.senders[Class::Reply as usize].next_header(), 1);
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
            && let Ok(far) = &self.far
        {
            far.signals().raise_armed();
            if class == Class::Request && payload_len > 0 {
                let start = receiver.next_payload(payload_len);
                self.lookout.expect(Span { start, len: payload_len });
            }
            if receiver.taken().is_multiple_of(SURVEY_PERIOD) && !self.is_crowded {
                self.lookout.distance.sample(|| far.panel.header().counters.doorbells.get());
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
        self.far.as_ref().err().copied()
    }

    fn hurry(&mut self) {
        let Ok(far) = &self.far else { return };
        let taken =
            far.senders.iter().map(Sender::taken).chain(self.receivers.iter().map(Receiver::taken));
        let moved = taken.fold(0, u64::wrapping_add);
        match self.stall {
            (before, _) if before != moved => self.stall = (moved, Some(Instant::now())),
            (_, Some(since)) if since.elapsed() > PATIENCE => {
                far.signals().raise(Vector::Service);
                self.counters().stalls.add(1);
                self.stall.1 = None;
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn enter(&mut self, key: BufferKey) -> Option<Remote> {
        let far = self.far.as_mut().ok()?;
        far.occupancy().store(key.into_bits(), Relaxed);
        compiler_fence(SeqCst);
        match far.latest {
            Some((latest, seal, remote)) if latest == key && seal.is_intact() => Some(remote),
            _ => Some(far.look_up(key)),
        }
    }

    #[inline(always)]
    fn expect_request(&mut self) {
        if let Ok(far) = &self.far {
            prefetch::for_writing(far.senders[Class::Request as usize].next_header(), 1);
        }
    }

    #[inline(always)]
    fn placed_silently(&mut self, start: NonNull<u8>, len: usize) {
        self.forecast.placed_silently(Span { start: start.addr().get(), len });
    }

    #[inline(always)]
    fn leave(&mut self, moved: u64) {
        if let Ok(far) = &self.far {
            far.occupancy().store(0, Release);
        }
        self.counters().bytes.add(moved);
    }

    #[inline(always)]
    fn entered_on_peer(&self) -> Option<NonNull<u8>> {
        self.far.as_ref().ok()?.on_peer
    }

    #[inline(always)]
    fn can_read_entered(&self, len: u64) -> bool {
        len >= attach::SHORTEST && self.far.as_ref().is_ok_and(|far| far.in_process.is_some())
    }

    unsafe fn read_entered(&mut self, offset: u64, to: NonNull<[u8]>) -> bool {
        let Ok(far) = &mut self.far else { return false };
        fence(SeqCst);
        let is_listed = far.latest.is_some_and(|(_, seal, _)| seal.is_intact());
        let Some(start) = far.in_process.filter(|_| is_listed) else { return false };
        // SAFETY: passed on from the caller.
        let outcome = unsafe { attach::read(far.panel.address(), start + offset as usize, to) };
        if outcome.is_err() {
            (far.attach_is_denied, far.in_process) = (true, None);
        }
        outcome == Ok(true)
    }

    fn tidy(&mut self) -> bool {
        self.far.as_mut().is_ok_and(|far| far.imports.tidy())
    }

    fn ask_to_tidy(&mut self) {
        self.far.iter().for_each(|far| far.signals().raise(Vector::Service));
    }

    fn is_inside(&self, key: BufferKey) -> bool {
        // SAFETY: it is in the near panel.
        unsafe { self.peer_occupancy.as_ref() }.load(Acquire) == key.into_bits()
    }
}
