//! Numbered packets between random contexts of one torus, over links that damage frames and keep
//! going down and coming up. The clock is simulated, so a seed gives one result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use toroid_card::host::{MAX_PAYLOAD, PeerEntry};
use toroid_card::registers::link;
use toroid_card::{Class, ContextId, Node, Packet, Port, Torus};
use toroid_firmware_model::routed::{LocalCard, LocalTorus, LocalWire, RoutedLink};
use toroid_firmware_model::router::Faults;
use toroid_firmware_model::{Identity, Link, Wire};

pub type LocalLink = RoutedLink<LocalCard>;

const STEP: Duration = Duration::from_micros(50);

/// A torus with one running context on each node.
pub struct Bench {
    pub network: LocalTorus,
    pub wires: Vec<LocalWire>,
    steps: Arc<AtomicU64>,
}

impl Bench {
    pub fn new(torus: Torus, faults: &[impl AsRef<str>], seed: u64) -> Bench {
        let faults: Vec<_> = faults.iter().map(|spec| spec.as_ref().parse().unwrap()).collect();
        let steps = Arc::new(AtomicU64::new(0));
        let count = steps.clone();
        let clock = move || STEP * count.load(Relaxed) as u32;
        let faults = Faults::new(torus, &faults, seed).unwrap();
        let network = LocalTorus::with_clock(torus, faults, clock).unwrap();
        let start = |node: Node| {
            let mut wire = network.wire(node, ContextId(0), || ());
            wire.start(Identity { index: node.0.into(), peers: torus.node_count(), job_key: 7 });
            wire
        };
        Bench { wires: torus.nodes().map(start).collect(), network, steps }
    }

    pub fn connect(&mut self, from: usize, to: usize) -> LocalLink {
        let address = PeerEntry { node: to as u16, ..PeerEntry::default() };
        self.wires[from].connect(to as u32, address)
    }

    pub fn now(&self) -> Duration {
        STEP * self.steps.load(Relaxed) as u32
    }

    pub fn run_for(&self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            self.steps.fetch_add(1, Relaxed);
            self.network.step();
        }
    }

    /// The sum of one register over every link.
    pub fn total(&self, register: usize) -> u64 {
        let links =
            (0..self.wires.len() as u16).flat_map(|n| Port::ALL.map(|port| (Node(n), port)));
        links.map(|(node, port)| self.network.read_link(node, port, register)).sum()
    }
}

/// The payload of packet `number`: mostly short, sometimes of any length.
fn contents(number: u64) -> &'static [u8] {
    static NOISE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut dice = fastrand::Rng::with_seed(1);
        (0..2 * MAX_PAYLOAD).map(|_| dice.u8(..)).collect()
    });
    let mut dice = fastrand::Rng::with_seed(number);
    let len = [0, 8, 100, MAX_PAYLOAD, dice.usize(..MAX_PAYLOAD)][dice.usize(..5)];
    &NOISE[dice.usize(..MAX_PAYLOAD)..][..len]
}

/// Returns whether there was room.
pub fn send(link: &mut LocalLink, class: Class, number: u64) -> bool {
    let bytes = contents(number);
    let Some(payload) = link.reserve(class, bytes.len()) else { return false };
    // SAFETY: the link has reserved as many bytes.
    unsafe { payload.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    link.send(class, Packet { tag: number, ..Packet::default() });
    true
}

/// The number of the next packet, whose payload must be right.
pub fn receive(link: &mut LocalLink, class: Class) -> Option<u64> {
    let (packet, payload) = link.peek(class)?;
    // SAFETY: the link holds as many bytes until `consume`.
    let bytes = unsafe { std::slice::from_raw_parts(payload.as_ptr(), packet.payload_len()) };
    assert!(bytes == contents(packet.tag), "packet {} was changed", packet.tag);
    link.consume(class, packet.payload_len());
    Some(packet.tag)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub outages: u64,
    pub hops: u64,
    pub crc_errors: u64,
    pub retries: u64,
}

/// # Panics
/// If a packet is lost, doubled, changed or out of order.
pub fn soak(torus: Torus, packets: u64, seed: u64) -> Report {
    let (mut dice, nodes) = (fastrand::Rng::with_seed(seed), torus.node_count() as usize);
    // Every 2 ms a link, or one time in eight a whole node, goes down for up to 20 ms.
    let outages = packets / nodes as u64 / 40;
    let mut faults = vec!["corrupt=0.02".to_owned(), "drop=0.01".to_owned()];
    faults.extend((0..outages).map(|outage| {
        let [x, y, z] = torus.coords(Node(dice.usize(..nodes) as u16));
        let port = if dice.u8(..8) == 0 {
            String::new()
        } else {
            format!(":{}", Port::ALL[dice.usize(..6)])
        };
        format!("down={x},{y},{z}{port}@{}ms..{}ms", 2 * outage, 2 * outage + dice.u64(1..20))
    }));
    let mut bench = Bench::new(torus, &faults, seed);
    // Each link, and how many packets of each class it has sent and received.
    let mut links: Vec<_> = (0..nodes * nodes)
        .map(|pair| (bench.connect(pair / nodes, pair % nodes), [0; 2], [0; 2]))
        .collect();
    let (mut sent, mut received, mut moved_at) = (0, 0, Duration::ZERO);
    // It goes on for a while after the last packet, in case one comes twice.
    while bench.now() < moved_at + Duration::from_millis(if received < packets { 3000 } else { 50 })
    {
        for _ in 0..nodes.min((packets - sent) as usize) {
            let ((link, next, _), class) =
                (&mut links[dice.usize(..nodes * nodes)], dice.usize(..2));
            let took = u64::from(send(link, Class::ALL[class], next[class]));
            (next[class], sent) = (next[class] + took, sent + took);
        }
        bench.run_for(STEP);
        for (link, _, expected) in &mut links {
            for class in Class::ALL {
                while let Some(number) = receive(link, class) {
                    assert_eq!(number, expected[class as usize], "doubled or out of order");
                    expected[class as usize] += 1;
                    (received, moved_at) = (received + 1, bench.now());
                }
            }
        }
    }
    assert_eq!((sent, received), (packets, packets), "packets were lost");
    assert!(links.iter().all(|(link, ..)| link.failure().is_none()));
    let [hops, crc_errors, retries] =
        [link::PACKETS, link::CRC_ERRORS, link::RETRIES].map(|it| bench.total(it));
    Report { outages, hops, crc_errors, retries }
}
