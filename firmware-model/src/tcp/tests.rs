use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use memmap2::MmapOptions;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::{MemfdFlags, memfd_create};
use toroid_card::packet::PacketControl;
use toroid_card::{Class, Packet, PacketKind, Status};

use super::cable::Line;
use super::queue::Window;
use super::stream::Stream;
use super::switchboard::Switchboard;
use super::{Network, Plug};

const WINDOW: Window = Window(4096);

/// Packet `number` of a class, which says what its payload must be.
fn packet(class: Class, number: u64) -> (Packet, Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(number);
    let mut payload = vec![0; random.usize(..=WINDOW.max_payload()) * usize::from(random.bool())];
    random.fill(&mut payload);
    let kind = [PacketKind::Put, PacketKind::Data][class as usize];
    let control = PacketControl::new().with_kind(kind).with_payload_len(payload.len() as u32);
    (Packet { control, tag: number, data: [u64::MAX, 0, 0, 0], ..Packet::default() }, payload)
}

/// Sends numbered packets, and checks that they come once and in order.
#[derive(Default)]
struct Counter {
    sent: [u64; 2],
    taken: [u64; 2],
    /// The payloads that each outbox has borrowed, with their packets' numbers.
    lent: [Vec<(u64, Vec<u8>)>; 2],
}

impl Counter {
    fn send(&mut self, stream: &mut Stream, class: Class) {
        let number = self.sent[class as usize];
        let (packet, payload) = packet(class, number);
        let outbox = &mut stream.outboxes[class as usize];
        if let Some(room) = outbox.reserve(payload.len()) {
            if payload.len() % 2 == 0 {
                room.copy_from_slice(&payload);
            } else {
                // SAFETY: the counter keeps it, and is dropped after the last write.
                unsafe { outbox.borrow(payload[..].into(), number) };
                self.lent[class as usize].push((number, payload));
            }
            outbox.push(packet);
            self.sent[class as usize] += 1;
        }
    }

    /// Spoils every payload that the stream may no longer read, when so many requests have arrived.
    fn settle(&mut self, stream: &mut Stream, arrived: u64) {
        stream.outboxes[Class::Reply as usize].copy_loans();
        for (lent, end) in self.lent.iter_mut().zip([arrived, u64::MAX]) {
            lent.iter_mut().filter(|it| it.0 < end).for_each(|(_, payload)| payload.fill(0));
        }
    }

    fn take(&mut self, stream: &mut Stream, class: Class) {
        while let Some(found) = take(stream, class) {
            assert!(found == packet(class, self.taken[class as usize]));
            self.taken[class as usize] += 1;
        }
    }
}

fn take(stream: &mut Stream, class: Class) -> Option<(Packet, Vec<u8>)> {
    let inbox = &stream.inboxes[class as usize];
    let (packet, start) = inbox.is_ready().then(|| inbox.front())?;
    assert!(packet.payload_len() <= WINDOW.max_payload());
    // SAFETY: the inbox holds the payload until it is consumed.
    let payload = unsafe { std::slice::from_raw_parts(start.as_ptr(), packet.payload_len()) };
    let payload = payload.to_vec();
    stream.consume(class, payload.len());
    Some((packet, payload))
}

/// Carries at most `limit` bytes a call.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    limit: usize,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(&bytes[..bytes.len().min(self.limit)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Pipe {
    fn pour(&mut self, into: &mut Stream) -> io::Result<()> {
        let bytes: Vec<_> = self.bytes.drain(..self.limit.min(self.bytes.len())).collect();
        if bytes.is_empty() { Ok(()) } else { into.receive(&mut &bytes[..]).map(drop) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn packets_come_once_and_in_order_wherever_the_connection_breaks(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut streams = [(); 2].map(|()| Stream::new(WINDOW, 2));
        let (mut counters, mut pipes) = <([Counter; 2], [Pipe; 2])>::default();
        for step in 0.. {
            let (end, class, is_busy) = (random.usize(..2), Class::ALL[random.usize(..2)], step < 2000);
            let most = [40, 5000][random.usize(..2)];
            pipes[end].limit = random.usize(1..most);
            match random.u8(..100) {
                0 if is_busy => {
                    pipes = Default::default();
                    let [a, b] = streams.each_mut().map(Stream::interrupt);
                    streams[0].resume(b).and(streams[1].resume(a)).unwrap();
                }
                1..20 if is_busy => counters[end].send(&mut streams[end], class),
                20..23 => {
 let arrived = counters[1 - end].taken[Class::Request as usize];
 counters[end].settle(&mut streams[end], arrived);
 }
                23..60 => _ = streams[end].transmit(&mut pipes[end]).unwrap(),
                60..90 => pipes[end].pour(&mut streams[1 - end]).unwrap(),
                _ => counters[end].take(&mut streams[end], class),
            }
            if !is_busy && [0, 1].iter().all(|&end| counters[end].sent == counters[1 - end].taken) {
                break;
            }
            assert!(step < 100_000, "packets are stuck");
        }
    }

    #[test]
    fn damaged_frames_are_refused_or_give_packets_within_bounds(
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..100usize, any::<u8>()), 1..4),
        limit in 1..3000usize,
    ) {
        let [mut sender, mut receiver] = [(); 2].map(|()| Stream::new(WINDOW, 2));
        let (mut counter, mut frames) = (Counter::default(), vec![Vec::new(); 8]);
        for frame in &mut frames {
            Class::ALL.into_iter().for_each(|class| counter.send(&mut sender, class));
            sender.transmit(frame).unwrap();
        }
        for (frame, at, byte) in damage {
            frame.get_mut(&mut frames).get_mut(at).into_iter().for_each(|it| *it = byte);
        }
        let mut pipe = Pipe { bytes: frames.concat().into(), limit };
        while !pipe.bytes.is_empty() {
            if let Err(error) = pipe.pour(&mut receiver) {
                assert_eq!(error.kind(), io::ErrorKind::InvalidData);
                break;
            }
        }
        assert!(receiver.heard.iter().all(|&peer| peer < 2));
        sender.resume(receiver.interrupt()).ok();
        for class in Class::ALL {
            while let Some((packet, payload)) = take(&mut receiver, class) {
                assert_eq!(packet.control.kind().class(), Some(class));
                assert!(payload.is_empty() || !packet.control.inline());
            }
        }
    }
}

#[test]
fn each_kind_of_malformed_frame_is_refused_and_the_stream_resumes() {
    // The mark, a dead peer, a length, a count taken; then a packet's kind, inline bit and length.
    for (at, byte) in
        [(0, 0), (4, 3), (10, 1), (16, 1), (32, 0), (32, 14), (32, 20), (32, 130), (38, 1)]
    {
        let [mut sender, mut receiver] = [(); 2].map(|()| Stream::new(WINDOW, 2));
        let first = (0..).find(|&number| !packet(Class::Request, number).1.is_empty()).unwrap();
        let (mut counter, mut frame) =
            (Counter { sent: [first, 0], taken: [first, 0], ..Default::default() }, Vec::new());
        counter.send(&mut sender, Class::Request);
        sender.transmit(&mut frame).unwrap();
        frame[at] = byte;
        assert!(receiver.receive(&mut &frame[..]).is_err() && !receiver.has_packets(), "byte {at}");

        frame.clear();
        sender.interrupt();
        sender.resume(receiver.interrupt()).unwrap();
        sender.transmit(&mut frame).unwrap();
        receiver.receive(&mut &frame[..]).unwrap();
        counter.take(&mut receiver, Class::Request);
        assert_eq!(counter.taken, counter.sent);
    }
}

#[test]
fn a_refused_payload_is_not_read_again() {
    let [mut sender, mut receiver] = [(); 2].map(|()| Stream::new(WINDOW, 2));
    let payloads = [[1; 100], [2; 100]];
    for (number, payload) in (1..).zip(&payloads) {
        lend(&mut sender, payload[..].into(), number);
    }
    sender.outboxes[Class::Request as usize].forget_loans(1);
    let mut frame = Vec::new();
    sender.transmit(&mut frame).unwrap();
    receiver.receive(&mut &frame[..]).unwrap();
    let arrived = [(); 2].map(|()| take(&mut receiver, Class::Request).unwrap().1);
    assert_eq!(arrived, [[0; 100], [2; 100]]);
}

/// Sends a put of a borrowed payload.
fn lend(stream: &mut Stream, payload: NonNull<[u8]>, number: u64) {
    let control =
        PacketControl::new().with_kind(PacketKind::Put).with_payload_len(payload.len() as u32);
    let outbox = &mut stream.outboxes[Class::Request as usize];
    // SAFETY: each test keeps the memory mapped for as long as it writes.
    unsafe { outbox.borrow(payload, number) };
    outbox.push(Packet { control, data: [u64::MAX, 0, 0, 0], ..Packet::default() });
}

/// Each is a host of its own, on loopback.
fn job(size: u32) -> Vec<Switchboard> {
    let (address, patience) = (Ipv4Addr::LOCALHOST, Duration::from_secs(60));
    let network = |host| Network { host, address: address.into(), patience };
    let mut boards: Vec<_> = (0..size).flat_map(|host| Switchboard::new(network(host))).collect();
    let plug = |(host, board): (u32, &Switchboard)| Plug {
        panel: Default::default(),
        host,
        address: address.to_ipv6_mapped().octets(),
        port: board.door.address().unwrap().port().into(),
        secret: [7; 16],
    };
    let plugs: Vec<_> = (0..).zip(&boards).map(plug).collect();
    for (own, board) in (0..).zip(&mut boards) {
        board.plugs = plugs.clone();
        board.start(own);
    }
    boards
}

fn sweep_until(boards: &mut [Switchboard], mut done: impl FnMut(&mut [Switchboard]) -> bool) {
    let start = Instant::now();
    while !done(boards) {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        boards.iter_mut().for_each(|board| _ = board.sweep());
    }
}

#[test]
fn a_cable_is_made_again_whichever_end_drops_it() {
    let (mut boards, mut counters) = (job(2), <[Counter; 2]>::default());
    let (cables, mut drops) = ([boards[0].connect(1), boards[1].connect(0)], 0);
    sweep_until(&mut boards, |_| {
        for (cable, counter) in cables.iter().zip(&mut counters) {
            let stream = &mut cable.lock().stream;
            Class::ALL.into_iter().for_each(|class| counter.take(stream, class));
            if stream.unsent() < 1000 {
                Class::ALL.into_iter().for_each(|class| counter.send(stream, class));
            }
        }
        if counters.iter().all(|counter| counter.taken[0] > 500 * (drops + 1)) {
            cables[drops as usize % 2].lock().hang_up();
            drops += 1;
        }
        drops == 10
    });
    assert!(boards.iter().all(|board| board.unmourned.is_empty()));
}

#[test]
fn a_payload_that_the_kernel_cannot_read_fails_the_cable() {
    let mut boards = job(2);
    let cable = boards[0].connect(1);
    // A mapping past the end of its file.
    let empty = File::from(memfd_create("empty", MemfdFlags::CLOEXEC).unwrap());
    let hole = MmapOptions::new().len(100).map_raw(&empty).unwrap();
    let payload = NonNull::slice_from_raw_parts(NonNull::new(hole.as_mut_ptr()).unwrap(), 100);
    lend(&mut cable.lock().stream, payload, 1);
    sweep_until(&mut boards, |_| cable.lock().failure == Some(Status::Fault));
    assert!(boards[1].callers.is_empty());
}

#[test]
fn a_caller_without_the_secret_gets_a_nonce_and_nothing_more() {
    let mut boards = job(2);
    boards[1].plugs[0].secret[15] ^= 1;
    let cables = [boards[0].connect(1), boards[1].connect(0)];
    let mut counter = Counter::default();
    counter.send(&mut cables[1].lock().stream, Class::Request);
    let mut stranger = TcpStream::connect(boards[0].plugs[0].socket_address()).unwrap();
    stranger.write_all(&[0; 72]).and(stranger.set_nonblocking(true)).unwrap();
    let mut heard = Vec::new();
    sweep_until(&mut boards, |_| {
        assert!(cables.iter().all(|cable| !matches!(cable.lock().line, Line::Up(_))));
        stranger.read_to_end(&mut heard).is_ok()
            && cables.iter().all(|cable| cable.lock().failing_since.is_some())
    });
    assert_eq!(heard.len(), 16);
    assert!(!cables[0].lock().stream.has_packets());
}

#[test]
fn silent_strangers_do_not_keep_a_peer_out() {
    let mut boards = job(2);
    let call = |board: &Switchboard| TcpStream::connect(board.door.address().unwrap()).unwrap();
    let mut strangers = Vec::new();
    for _ in 0..150 {
        strangers.push(call(&boards[0]));
        boards[0].sweep();
    }
    let cable = boards[1].connect(0);
    sweep_until(&mut boards, |_| matches!(cable.lock().line, Line::Up(_)));
}

#[test]
fn a_peer_that_keeps_sending_a_malformed_packet_is_dead_to_all() {
    let mut boards = job(3);
    let cable = boards[1].connect(0);
    cable.lock().stream.outboxes[0].push(Packet::default());
    sweep_until(&mut boards, |boards| [0, 2].iter().all(|&own| boards[own].unmourned == [1]));
    assert!(boards[0].callers.is_empty());
}

#[test]
fn all_hear_of_neighbours_that_die_together() {
    let mut boards = job(6);
    boards.drain(2..4);
    sweep_until(&mut boards, |boards| boards.iter().all(|board| board.unmourned.len() >= 2));
    assert!(boards.iter().all(|board| board.unmourned == [2, 3] || board.unmourned == [3, 2]));
}

/// A team or a halo plan keeps a dropped endpoint's context, and a forked child its sockets.
#[test]
fn a_stopped_context_is_dead_though_its_sockets_are_still_held() {
    let mut boards = job(2);
    let cables = [boards[0].connect(1), boards[1].connect(0)];
    sweep_until(&mut boards, |_| cables.iter().all(|it| matches!(it.lock().line, Line::Up(_))));
    let _held = match &cables[1].lock().line {
        Line::Up(socket) => socket.stream.try_clone().unwrap(),
        _ => unreachable!(),
    };
    boards[1].stop();
    sweep_until(&mut boards[..1], |boards| boards[0].unmourned == [1]);
}
