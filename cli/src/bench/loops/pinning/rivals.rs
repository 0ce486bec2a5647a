//! Firehose against the four strategies that Bell and Bonachea compared it with.

use std::time::Instant;

use anyhow::{Result, ensure};
use toroid_rdma::{Buffer, BufferId, Endpoint, Options, Permission, Rank};

use super::{BUCKET, BUDGET, Window};
use crate::bench::benchmark::{Benchmark, Column, Scale, Trial};

pub const WORKING_SETS: Benchmark = Benchmark {
    name: "firehose",
    title: "Registration strategies",
    method: "Mean time in us of a 64 KiB put, each awaited, at random in a working set of malloc memory.\n\
             Firehose may pin 8 MiB. Pinning all and keeping pins ignore that budget.",
    by_default: false,
    fewest_ranks: 2,
    scale: Scale::WorkingSet,
    sizes: "1M:32M",
    largest: 1 << 30,
    columns: &[
        Column::new("pin_all_us", "Pin all", 1).drawn_as("pin everything"),
        Column::new("bounce_us", "Bounce", 1).drawn_as("bounce buffers"),
        Column::new("rendezvous_us", "Rdv, keeping", 1).drawn_as("rendezvous, never unpinning"),
        Column::new("rendezvous_unpin_us", "Rdv, unpin", 1).drawn_as("rendezvous, unpinning"),
        Column::new("firehose_us", "Firehose", 1).drawn_as("Firehose"),
    ],
    quantity: "Time for a 64 KiB put (us)",
    measure: |trial, set| {
        use Strategy::*;
        let all =
            [PinAll, Bounce, Rendezvous { unpins: false }, Rendezvous { unpins: true }, Firehose];
        all.into_iter().map(|strategy| time(trial, strategy, BUCKET, set)).collect()
    },
};

pub const SMALL_PUTS: Benchmark = Benchmark {
    name: "small-puts",
    title: "Small puts to unpinned memory",
    method: "Mean time of a put, each awaited, at random in 2 MiB of malloc memory that has been used before.",
    by_default: false,
    fewest_ranks: 2,
    scale: Scale::Bytes,
    sizes: "8,256,4K",
    largest: BUCKET,
    columns: &[
        Column::new("rendezvous_us", "Rendezvous (us)", 2).drawn_as("rendezvous, never unpinning"),
        Column::new("firehose_us", "Firehose (us)", 2).drawn_as("Firehose"),
    ],
    quantity: "Time for a put (us)",
    measure: |trial, len| {
        let both = [Strategy::Rendezvous { unpins: false }, Strategy::Firehose];
        both.into_iter().map(|strategy| time(trial, strategy, len, BUDGET / 4)).collect()
    },
};

const INITIATOR: Rank = Rank(0);
const TARGET: Rank = Rank(1);

/// A mean of hits and misses needs this many puts, however slow.
const FEWEST_PUTS: u32 = 128;

/// The tag of the last notice. Any other is the number of a slot.
const STOP: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strategy {
    /// The whole working set is pinned at the start.
    PinAll,
    /// The bytes go to a pinned buffer, and the target copies them into place.
    Bounce,
    /// The target is asked to pin each slot before each put.
    Rendezvous {
        unpins: bool,
    },
    Firehose,
}

/// One rank's side of a strategy. The working set is slots of [`BUCKET`] bytes.
struct Player {
    strategy: Strategy,
    endpoint: Endpoint,
    window: Window,
    /// Every rank's window, if the strategy registers it.
    windows: Vec<BufferId>,
    /// Takes notices, ids and bounced bytes.
    inbox: Buffer,
    inboxes: Vec<BufferId>,
    source: Buffer,
}

/// The mean time in microseconds of a put of `len` bytes.
fn time(trial: &Trial<'_>, strategy: Strategy, len: usize, set: usize) -> Result<f64> {
    let endpoint = match strategy {
        Strategy::Firehose => Endpoint::init_with_pin_limit(BUDGET as u64),
        _ => Endpoint::init(),
    }?;
    let slots = set.div_ceil(BUCKET);
    let (window, inbox) = (Window::new(slots * BUCKET), endpoint.alloc(BUCKET)?);
    window.memory.fill(.., 0);
    let inboxes = endpoint.allgather(&endpoint.register(&inbox, Permission::ReadWrite)?)?;
    let windows = match strategy {
        Strategy::PinAll | Strategy::Firehose => window.share(&endpoint)?,
        _ => Vec::new(),
    };
    let source = endpoint.alloc(len)?;
    let player = Player { strategy, endpoint, window, windows, inbox, inboxes, source };
    let (mut micros, mut stamps) = (0., vec![0; slots]);
    match player.endpoint.rank() {
        INITIATOR => micros = player.initiate(trial, &mut stamps)?,
        TARGET => player.serve(slots)?,
        _ => {}
    }
    let mut all = vec![0; slots * player.endpoint.size() as usize];
    trial.endpoint.allgather_into(&stamps, &mut all)?;
    let Window { memory, start } = &player.window;
    let has_arrived = |slot| memory.load::<u8>(start + slot * BUCKET + len - 1) == all[slot];
    ensure!(player.endpoint.rank() != TARGET || (0..slots).all(has_arrived), "a put was lost");
    player.endpoint.finalize()?;
    Ok(micros)
}

impl Player {
    /// Notes in `stamps` the last byte that each slot was given.
    fn initiate(&self, trial: &Trial<'_>, stamps: &mut [u8]) -> Result<f64> {
        let (slots, mut random) = (stamps.len(), fastrand::Rng::with_seed(1));
        let mut put = |slot: usize| {
            stamps[slot] = stamps[slot].wrapping_add(1);
            self.source.write(self.source.len() - 1, &stamps[slot]);
            self.put(slot)
        };
        // Long enough to fill whatever keeps pins.
        let warm = match self.strategy {
            Strategy::Rendezvous { unpins: true } => 1,
            Strategy::Firehose => slots.min(BUDGET / BUCKET),
            _ => slots,
        };
        (0..warm).try_for_each(&mut put)?;
        let (start, mut puts) = (Instant::now(), 0);
        while start.elapsed() < trial.time || puts == 0 {
            (0..FEWEST_PUTS).try_for_each(|_| put(random.usize(..slots)))?;
            puts += FEWEST_PUTS;
        }
        let micros = start.elapsed().as_secs_f64() * 1e6 / f64::from(puts);
        self.notify(TARGET, &[], STOP)?;
        Ok(micros)
    }

    /// Returns when the bytes are in the slot.
    fn put(&self, slot: usize) -> Result<()> {
        let (endpoint, target, options) = (&self.endpoint, TARGET.index(), Options::new());
        let (id, offset, options) = match self.strategy {
            Strategy::PinAll | Strategy::Firehose => {
                (self.windows[target], slot * BUCKET, options.no_remote_event())
            }
            Strategy::Bounce => (self.inboxes[target], 0, options.no_local_event()),
            Strategy::Rendezvous { unpins } => {
                self.notify(TARGET, &[], slot as u64)?;
                endpoint.wait_event()?.ok()?;
                (self.inbox.load(0), 0, Options { remote_event: unpins, ..options })
            }
        };
        endpoint.put(&self.source, id, offset as u64, options.tag(slot as u64))?;
        Ok(endpoint.wait_event()?.ok().map(drop)?)
    }

    fn serve(&self, slots: usize) -> Result<()> {
        let (endpoint, mut pinned) = (&self.endpoint, vec![None; slots]);
        loop {
            let event = endpoint.wait_event()?.ok()?;
            let (slot, len) = (event.tag as usize, event.len as usize);
            if event.tag == STOP {
                return Ok(());
            } else if self.strategy == Strategy::Bounce {
                // SAFETY: nothing else touches the inbox until the notice has been sent.
                let bytes = unsafe { std::slice::from_raw_parts(self.inbox.as_ptr(), len) };
                self.window.memory.write(self.window.start + slot * BUCKET, bytes);
                self.notify(INITIATOR, &[], 0)?;
            } else if let Some(id) = pinned[slot].take_if(|id| *id == event.buffer) {
                endpoint.unregister(id)?;
            } else {
                let part = self.window.part(slot * BUCKET, BUCKET);
                let id = pinned[slot]
                    .map_or_else(|| endpoint.register(part, Permission::ReadWrite), Ok)?;
                self.notify(INITIATOR, zerocopy::IntoBytes::as_bytes(pinned[slot].insert(id)), 0)?;
            }
        }
    }

    fn notify(&self, rank: Rank, bytes: &[u8], tag: u64) -> Result<()> {
        let options = Options::new().no_local_event().tag(tag);
        Ok(self.endpoint.put(bytes, self.inboxes[rank.index()], 0, options)?)
    }
}
