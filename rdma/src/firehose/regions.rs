//! The target's half: the regions of its paged buffers that are pinned, and whose hoses are on them.
//!
//! A region is a run of buckets that is pinned as one. When its last hose leaves it stays pinned, in
//! a FIFO of victims, until its room is needed. With no victim left, the oldest are recalled.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use toroid_card::{BufferKey, Status};

use super::message::LONGEST_RUN;
use super::{Message, Outline};
use crate::Rank;

/// Why memory was not pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The budget has no room for it.
    Full,
    /// Not until earlier unpins have finished.
    Later,
    /// The system refused, perhaps for want of room.
    Failed(Status),
}

/// What [`Regions`] acts through.
pub(crate) trait Pinner<P> {
    /// Pins bytes of a buffer and gives them to the card, in place of any pins within them.
    fn pin(&mut self, key: BufferKey, bytes: Range<u64>) -> Result<P, Refusal>;

    /// Takes bytes from the card, and unpins them.
    fn evict(&mut self, key: BufferKey, bytes: Range<u64>, pin: P);

    /// Undoes a pin that has been replaced, or whose buffer is gone.
    fn discard(&mut self, pin: P);

    /// Whether mapping entries are running out, so that neighbours are worth pinning again as one.
    fn lacks_entries(&self) -> bool;

    fn tell(&mut self, rank: Rank, message: Message);
}

/// A buffer's key, and a bucket in it.
type Place = (u64, u64);

struct Region<P> {
    end: u64,
    pin: P,
    hoses: Vec<(Rank, u32)>,
    /// Its place in its queue.
    turn: u64,
    queue: Queue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Queue {
    Victims,
    Held,
    Recalled,
}

#[derive(Clone, Copy)]
struct Request {
    rank: Rank,
    hose: u32,
    key: BufferKey,
    first: u64,
    count: u16,
}

pub(crate) struct Regions<P> {
    /// How many buckets the budget holds.
    capacity: u64,
    outlines: FxHashMap<BufferKey, Outline>,
    /// By first bucket. They do not overlap.
    regions: BTreeMap<Place, Region<P>>,
    /// The regions of each [`Queue`], oldest first.
    queues: [BTreeMap<u64, Place>; 3],
    turns: u64,
    /// A bucket under each hose, for the peers that have any.
    hoses: FxHashMap<Rank, FxHashMap<u32, Place>>,
    /// Served in order, so that no peer starves.
    requests: VecDeque<Request>,
    /// The peers that have moved a hose in this era and in the last. An era is `capacity` moves.
    movers: [FxHashSet<Rank>; 2],
    moves: u64,
}

impl<P> Regions<P> {
    pub fn new(capacity: u64) -> Regions<P> {
        Regions {
            capacity,
            outlines: FxHashMap::default(),
            regions: BTreeMap::new(),
            queues: Default::default(),
            turns: 0,
            hoses: FxHashMap::default(),
            requests: VecDeque::new(),
            movers: Default::default(),
            moves: 0,
        }
    }

    pub fn open(&mut self, key: BufferKey, outline: Outline) {
        self.outlines.insert(key, outline);
    }

    /// The card has let go of a buffer, so its pins go at once.
    pub fn close(&mut self, key: BufferKey, pinner: &mut impl Pinner<P>) {
        self.outlines.remove(&key);
        while let Some((&place, _)) = self.regions.range(everywhere_in(key)).next() {
            let region = self.remove(place);
            for (rank, hose) in region.hoses {
                self.unlist(rank, hose);
                pinner.tell(rank, Message::Recall { hose });
            }
            pinner.discard(region.pin);
        }
    }

    /// Takes a peer's message. Moves wait for [`serve`](Self::serve).
    pub fn hear(&mut self, rank: Rank, message: Message, pinner: &mut impl Pinner<P>) {
        match message {
            Message::Ask { key } => {
                let outline = self.outlines.get(&key).copied().unwrap_or(Outline::NONE);
                pinner.tell(rank, Message::Outline { key, outline });
            }
            Message::Move { hose, key, first, count } => {
                self.release(rank, hose);
                self.requests.push_back(Request { rank, hose, key, first, count });
            }
            Message::Release { hose } => self.release(rank, hose),
            _ => {}
        }
    }

    /// A peer is gone, and its hoses with it.
    pub fn forget(&mut self, rank: Rank) {
        self.requests.retain(|request| request.rank != rank);
        let hoses = self.hoses.get(&rank).into_iter().flat_map(|hoses| hoses.keys());
        hoses.copied().collect::<Vec<_>>().into_iter().for_each(|hose| self.release(rank, hose));
    }

    /// Answers the moves that there is room for. Returns whether there were any.
    pub fn serve(&mut self, pinner: &mut impl Pinner<P>) -> bool {
        let waiting = self.requests.len();
        while let Some(&Request { rank, hose, key, first, count }) = self.requests.front() {
            let wanted = first..first + u64::from(count);
            let (count, status) = match self.cover(key, wanted.clone(), pinner) {
                Ok(place) => {
                    let region = self.regions.get_mut(&place).expect("it was just found");
                    region.hoses.push((rank, hose));
                    let count = region.end.min(wanted.end) - first;
                    self.hoses.entry(rank).or_default().insert(hose, (place.0, first));
                    self.requeue(place, Queue::Held);
                    (count as u16, Status::Ok)
                }
                Err(Refusal::Failed(status)) => (0, status),
                Err(Refusal::Full | Refusal::Later) => break,
            };
            self.requests.pop_front();
            let quota = self.quota_after_move(rank);
            pinner.tell(rank, Message::Moved { hose, count, status, quota });
        }
        self.requests.len() != waiting
    }

    /// Unpins every victim, and recalls every hose: someone else needs the budget.
    pub fn surrender(&mut self, pinner: &mut impl Pinner<P>) {
        while self.evict(pinner) {}
        self.recall(u64::MAX, pinner);
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn has_hoses_of(&self, rank: Rank) -> bool {
        self.hoses.contains_key(&rank)
    }

    /// Counts a peer's move, and returns its quota. Only the peers that have moved lately share the
    /// budget, so the hoses of the others grow old and are recalled. An eighth is left to victims.
    fn quota_after_move(&mut self, rank: Rank) -> u64 {
        self.moves += 1;
        if self.moves.is_multiple_of(self.capacity) {
            self.movers.swap(0, 1);
            self.movers[0].clear();
        }
        self.movers[0].insert(rank);
        (self.capacity - self.capacity / 8) / self.movers[0].len().max(self.movers[1].len()) as u64
    }

    /// The region that holds the first of some buckets, which is pinned if need be.
    fn cover(
        &mut self,
        key: BufferKey,
        wanted: Range<u64>,
        pinner: &mut impl Pinner<P>,
    ) -> Result<Place, Refusal> {
        let outline = self.outlines.get(&key).filter(|outline| wanted.start < outline.buckets());
        let outline = *outline.ok_or(Refusal::Failed(Status::Stale))?;
        let start = (key.into_bits(), wanted.start);
        if let Some(place) = self.region_at(start) {
            return Ok(place);
        }
        let next = self.regions.range(start..=*everywhere_in(key).end()).next();
        let end = next.map_or(outline.buckets(), |(place, _)| place.1);
        let run = wanted.start..wanted.end.min(end).min(wanted.start + self.longest_region());
        loop {
            let merged = Some(self.with_neighbours(key, &run))
                .filter(|merged| *merged != run && pinner.lacks_entries());
            let mut pin = |run: Range<u64>| Ok((pinner.pin(key, outline.bytes(&run))?, run));
            let merged = merged.and_then(|merged| pin(merged).ok());
            let refusal = match merged.map_or_else(|| pin(run.clone()), Ok) {
                Ok((pin, run)) => return Ok(self.insert(start.0, run, pin, pinner)),
                Err(refusal) => refusal,
            };
            match refusal {
                Refusal::Later => return Err(refusal),
                Refusal::Full | Refusal::Failed(Status::Exhausted) if self.evict(pinner) => {}
                Refusal::Full | Refusal::Failed(Status::Exhausted) if !self.regions.is_empty() => {
                    self.recall(run.end - run.start, pinner);
                    return Err(Refusal::Later);
                }
                _ => return Err(refusal),
            }
        }
    }

    fn longest_region(&self) -> u64 {
        (self.capacity / 4).clamp(1, LONGEST_RUN.into())
    }

    /// A run that is not pinned, and as many of the two regions beside it as fit in one.
    fn with_neighbours(&self, key: BufferKey, run: &Range<u64>) -> Range<u64> {
        let (key, longest) = (key.into_bits(), self.longest_region());
        let before = run.start.checked_sub(1).and_then(|bucket| self.region_at((key, bucket)));
        let start = before.map(|place| place.1).filter(|start| run.end - start <= longest);
        let start = start.unwrap_or(run.start);
        let after = self.regions.get(&(key, run.end)).map(|region| region.end);
        start..after.filter(|end| end - start <= longest).unwrap_or(run.end)
    }

    /// Adds a region, which takes over from those within it.
    fn insert(&mut self, key: u64, run: Range<u64>, pin: P, pinner: &mut impl Pinner<P>) -> Place {
        let (place, mut hoses) = ((key, run.start), Vec::new());
        while let Some((&part, _)) = self.regions.range(place..(key, run.end)).next() {
            let part = self.remove(part);
            hoses.extend(part.hoses);
            pinner.discard(part.pin);
        }
        self.regions
            .insert(place, Region { end: run.end, pin, hoses, turn: 0, queue: Queue::Held });
        place
    }

    fn remove(&mut self, place: Place) -> Region<P> {
        let region = self.regions.remove(&place).expect("the caller found it");
        self.queues[region.queue as usize].remove(&region.turn);
        region
    }

    fn region_at(&self, (key, bucket): Place) -> Option<Place> {
        let (&place, region) = self.regions.range((key, 0)..=(key, bucket)).next_back()?;
        (bucket < region.end).then_some(place)
    }

    fn requeue(&mut self, place: Place, queue: Queue) {
        let region = self.regions.get_mut(&place).expect("the caller found it");
        self.queues[region.queue as usize].remove(&region.turn);
        self.turns += 1;
        (region.turn, region.queue) = (self.turns, queue);
        self.queues[queue as usize].insert(self.turns, place);
    }

    fn release(&mut self, rank: Rank, hose: u32) {
        let Some(bucket) = self.unlist(rank, hose) else { return };
        let place = self.region_at(bucket).expect("a hose keeps its region");
        let hoses = &mut self.regions.get_mut(&place).expect("it was just found").hoses;
        hoses.retain(|other| *other != (rank, hose));
        if hoses.is_empty() {
            self.requeue(place, Queue::Victims);
        }
    }

    fn unlist(&mut self, rank: Rank, hose: u32) -> Option<Place> {
        let hoses = self.hoses.get_mut(&rank)?;
        let bucket = hoses.remove(&hose);
        if hoses.is_empty() {
            self.hoses.remove(&rank);
        }
        bucket
    }

    /// Unpins the oldest victim. Returns whether there was one.
    fn evict(&mut self, pinner: &mut impl Pinner<P>) -> bool {
        let Some(&place) = self.queues[Queue::Victims as usize].values().next() else {
            return false;
        };
        let (key, region) = (BufferKey::from(place.0), self.remove(place));
        pinner.evict(key, self.outlines[&key].bytes(&(place.1..region.end)), region.pin);
        true
    }

    /// Recalls the oldest regions, until so many buckets are on their way back.
    fn recall(&mut self, buckets: u64, pinner: &mut impl Pinner<P>) {
        let recalled = self.queues[Queue::Recalled as usize].values();
        let mut coming: u64 = recalled.map(|place| self.regions[place].end - place.1).sum();
        while coming < buckets
            && let Some(&place) = self.queues[Queue::Held as usize].values().next()
        {
            let region = &self.regions[&place];
            coming += region.end - place.1;
            for &(rank, hose) in &region.hoses {
                pinner.tell(rank, Message::Recall { hose });
            }
            self.requeue(place, Queue::Recalled);
        }
    }
}

fn everywhere_in(key: BufferKey) -> std::ops::RangeInclusive<Place> {
    (key.into_bits(), 0)..=(key.into_bits(), u64::MAX)
}
