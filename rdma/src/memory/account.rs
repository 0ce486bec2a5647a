//! What a rank may pin, and what it has: one account for all its endpoints, rings and arenas.
//!
//! The budget is split into [`Share`]s that do not borrow from each other. Whoever waits for room
//! in one is then waiting only for transfers that already have all that they need.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use toroid_card::bus::{DmaBudget, HostRange};
use toroid_card::{ContextBus, Interrupt, Iova};

use super::page_size;
use super::sheet::{PinReport, Sheet};
use super::watcher::Watcher;
use crate::error::error;
use crate::thread::lock;
use crate::{Error, Result};

/// Buckets are as large as this, unless the budget would then hold fewer than [`FEWEST_BUCKETS`].
const LARGEST_BUCKET: u64 = 64 << 10;
const FEWEST_BUCKETS: u64 = 64;

/// Buffers leave room for the rings of this many more endpoints, and for half of their share at most.
const SPARE_RINGS: u64 = 4;

/// How often an endpoint that lacks room asks the others for theirs.
const APPEAL_PERIOD: Duration = Duration::from_millis(1);

/// The mapping entries of a model that is given a budget: VFIO's default.
const MODEL_ENTRIES: u32 = 65_535;

/// What a pin is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Share {
    /// What the card cannot do without, such as rings.
    Essential,
    /// Arenas and registrations that are pinned whole. They take from the same quarter.
    Whole,
    /// The local side of transfers: a quarter.
    Local,
    /// Regions of paged buffers: a half.
    Peers,
}

#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    bytes: u64,
    entries: u64,
}

pub(crate) struct Account {
    page: u64,
    limit: u64,
    /// By [`Share`].
    limits: [Amount; 4],
    used: Mutex<[Amount; 3]>,
    sheet: Sheet,
    /// Without one, private memory is pinned for each transfer.
    pub(super) watcher: Option<&'static Watcher>,
    endpoints: Mutex<Endpoints>,
    /// For each share, how many times an endpoint has asked the others to give back theirs.
    appeals: [AtomicU64; 4],
}

struct Endpoints {
    services: Vec<Weak<dyn Interrupt>>,
    last_appeal: Instant,
}

/// Part of an account, which goes back when this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    share: Share,
    pub bytes: u64,
}

/// A map that has been charged for. Dropping it is only right once its context is gone.
pub(crate) struct Pin {
    pub address: Iova,
    len: usize,
    pub charge: Charge,
}

impl Share {
    fn pool(self) -> usize {
        (self as usize).saturating_sub(1)
    }
}

impl Account {
    /// An account within the bus's budget and `limit`, or else within most of `1 / sharers` of the
    /// host's memory. `rings` is the memory of one endpoint's rings.
    pub fn new(
        budget: Option<DmaBudget>,
        limit: Option<u64>,
        sharers: u32,
        rings: usize,
    ) -> Result<Arc<Account>> {
        let (page, bytes, entries) = budget.map_or((page_size(), u64::MAX, MODEL_ENTRIES), |bus| {
            (bus.page_bytes, bus.bytes, bus.entries)
        });
        let host =
            nix::sys::sysinfo::sysinfo().map_err(Error::during("ask for the host's memory"))?;
        let limit = limit.unwrap_or(host.ram_total() / 4 * 3 / u64::from(sharers)).min(bytes);
        let page = page as u64;
        let (pages, rings) = (limit / page, (rings as u64).div_ceil(page));
        let fixed = (pages / 4).max(rings + 1);
        let local = pages.saturating_sub(fixed) / 3;
        // A segment of a transfer may straddle two pages.
        if local < 2 {
            return Err(too_little(limit, (rings + 7) * page));
        }
        let spare = (SPARE_RINGS * rings).min(fixed / 2);
        let quarter = u64::from(entries / 4).max(1);
        let limits = [
            (fixed, quarter),
            (fixed - spare, quarter - (2 * SPARE_RINGS).min(quarter / 2)),
            (local, quarter),
            (pages - fixed - local, 2 * quarter),
        ];
        Ok(Arc::new(Account {
            page,
            limit,
            limits: limits.map(|(pages, entries)| Amount { bytes: pages * page, entries }),
            used: Mutex::default(),
            sheet: Sheet::new(limit)?,
            watcher: Watcher::get(budget.is_some())?,
            endpoints: Mutex::new(Endpoints { services: Vec::new(), last_appeal: Instant::now() }),
            appeals: Default::default(),
        }))
    }

    /// The bytes in a share.
    pub fn capacity(&self, share: Share) -> u64 {
        self.limits[share as usize].bytes
    }

    /// The base 2 logarithm of the bytes in a bucket of this rank's paged buffers.
    pub fn bucket_shift(&self) -> u8 {
        let bucket = (self.capacity(Share::Peers) / FEWEST_BUCKETS).min(LARGEST_BUCKET);
        bucket.max(self.page).ilog2() as u8
    }

    /// Whether half of a share's mapping entries are in use.
    pub fn lacks_entries(&self, share: Share) -> bool {
        2 * lock(&self.used)[share.pool()].entries >= self.limits[share as usize].entries
    }

    /// Takes the pages of a range, and one mapping entry, if the share has room.
    pub fn charge(self: &Arc<Self>, share: Share, start: usize, len: usize) -> Option<Charge> {
        let bytes = (start as u64 % self.page + len as u64).next_multiple_of(self.page);
        let (mut pools, limit) = (lock(&self.used), self.limits[share as usize]);
        let used = &mut pools[share.pool()];
        if used.bytes + bytes > limit.bytes || used.entries >= limit.entries {
            return None;
        }
        *used = Amount { bytes: used.bytes + bytes, entries: used.entries + 1 };
        self.sheet.set_pinned(pools.iter().map(|used| used.bytes).sum());
        Some(Charge { account: self.clone(), share, bytes })
    }

    /// Maps a range, if the share has room.
    ///
    /// # Safety
    /// As for [`ContextBus::dma_map`].
    pub unsafe fn pin(
        self: &Arc<Self>,
        bus: &mut impl ContextBus,
        share: Share,
        range: HostRange,
    ) -> Result<Option<Pin>> {
        let Some(charge) = self.charge(share, range.start.addr(), range.len) else {
            return Ok(None);
        };
        // SAFETY: passed on from the caller.
        Ok(Some(Pin { address: unsafe { bus.dma_map(range) }?, len: range.len, charge }))
    }

    /// The error for `len` essential bytes that there was no room for.
    pub fn overdrawn(&self, len: usize) -> crate::Error {
        let used = lock(&self.used)[Share::Essential.pool()].bytes;
        too_little(self.limit, (4 * (used + len as u64 + self.page)).max(self.limit + self.page))
    }

    /// Has an endpoint's service thread woken by appeals, for as long as it lives.
    pub fn enrol(&self, service: &Arc<dyn Interrupt>) {
        let services = &mut lock(&self.endpoints).services;
        services.retain(|service| service.strong_count() > 0);
        services.push(Arc::downgrade(service));
    }

    /// An endpoint that has `own` bytes of a share found it full. If that is far less than its part,
    /// the others are asked for theirs. `heard` is its count of appeals, which its own is added to.
    pub fn appeal(&self, share: Share, own: u64, heard: &mut u64) {
        let mut endpoints = lock(&self.endpoints);
        let count = endpoints.services.len() as u64;
        if count > 1
            && own < self.capacity(share) / (2 * count)
            && endpoints.last_appeal.elapsed() > APPEAL_PERIOD
        {
            endpoints.last_appeal = Instant::now();
            self.appeals[share as usize].fetch_add(1, Relaxed);
            *heard += 1;
            endpoints.services.iter().flat_map(Weak::upgrade).for_each(|service| service.raise());
        }
    }

    /// Whether another endpoint has appealed since `heard` was last brought up to date.
    pub fn is_wanted(&self, share: Share, heard: &mut u64) -> bool {
        let appeals = self.appeals[share as usize].load(Relaxed);
        std::mem::replace(heard, appeals) != appeals
    }

    /// Adds an endpoint's counts to the rank's, and zeroes them.
    pub fn post(&self, counts: &mut PinReport) {
        if *counts != PinReport::default() {
            self.sheet.add(std::mem::take(counts));
        }
    }

    pub fn report(&self) -> PinReport {
        self.sheet.read()
    }
}

fn too_little(limit: u64, need: u64) -> crate::Error {
    let (limit, need) = (limit >> 10, need.div_ceil(1 << 10));
    error!(
        NoMemory,
        "this rank may pin {limit} KiB, and needs {need} KiB: raise its memlock limit with \
         `ulimit -l unlimited`, and {} if that is set",
        crate::settings::PIN_LIMIT
    )
}

impl Pin {
    pub fn release(self, bus: &mut impl ContextBus) {
        bus.dma_unmap(self.address, self.len);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut pools = lock(&self.account.used);
        let used = &mut pools[self.share.pool()];
        *used = Amount { bytes: used.bytes - self.bytes, entries: used.entries - 1 };
        self.account.sheet.set_pinned(pools.iter().map(|used| used.bytes).sum());
    }
}
