//! The initiator's half: its hoses to one peer, and what it knows of that peer's paged buffers.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use toroid_card::ring::reached;
use toroid_card::{BufferKey, BufferKind, Status};

use super::message::LONGEST_RUN;
use super::{Message, Outline};

/// The number of no hose.
const NONE: u32 = 0;

/// Where the peer's queue of descriptors stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Marks {
    pub retired: u64,
    /// The mark at which the next descriptor will retire.
    pub next: u64,
}

/// How far into a range the next descriptor may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// So many bytes, which stay pinned until it retires.
    Bytes(u64),
    /// Nowhere until the peer answers.
    Pending,
    Refused(Status),
}

/// One of the peer's paged buffers.
struct Window {
    outline: Outline,
    /// The hose on each bucket. Only the pages of this that are used take memory.
    buckets: Vec<u32>,
    hoses: usize,
    /// A request is unanswered.
    pending: bool,
    refusal: Option<Status>,
}

#[derive(Clone, Default)]
struct Hose {
    key: BufferKey,
    buckets: Range<u64>,
    /// Its place in the queue, and its last use when it took that. `None` unless it is usable.
    turn: Option<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct Hoses {
    windows: FxHashMap<BufferKey, Window>,
    /// By number: the mark of the last descriptor through each. It is all that a hit writes.
    uses: Vec<u64>,
    hoses: Vec<Hose>,
    spare: Vec<u32>,
    /// The usable hoses, by turn. One that has been used since it took its turn gets another.
    queue: BTreeMap<u64, u32>,
    turns: u64,
    /// Recalled, and waiting for their transfers to retire.
    draining: Vec<u32>,
    /// The buckets that usable hoses point at, and how many the peer would like that to be.
    held: u64,
    quota: u64,
    unanswered: usize,
}

impl Hoses {
    /// Whether one hose covers the range. If so it is kept until `mark` has retired.
    #[inline(always)]
    pub fn hit(&mut self, key: BufferKey, offset: u64, len: u64, mark: u64) -> bool {
        let Some(Window { outline, buckets, .. }) = self.windows.get(&key) else { return false };
        let hose = |offset| buckets.get(outline.bucket(offset) as usize).copied().unwrap_or(NONE);
        let first = hose(offset);
        let covers = first != NONE && first == hose(offset.saturating_add(len.max(1) - 1));
        if covers {
            self.uses[first as usize] = mark;
        }
        covers
    }

    /// The buffer's outline, which is asked for if need be.
    pub fn outline(&mut self, key: BufferKey, tell: &mut impl FnMut(Message)) -> Option<Outline> {
        let Some(window) = self.windows.get(&key) else {
            // Nothing says when a buffer with no hose is unregistered.
            if self.windows.len() > 2 * self.hoses.len() + 16 {
                self.windows.retain(|_, window| window.hoses > 0 || window.pending);
            }
            let (outline, buckets) = (Outline::NONE, Vec::new());
            self.windows
                .insert(key, Window { outline, buckets, hoses: 0, pending: true, refusal: None });
            self.unanswered += 1;
            tell(Message::Ask { key });
            return None;
        };
        let outline = window.outline;
        if outline.kind == BufferKind::Invalid {
            if window.pending {
                return None;
            }
            self.windows.remove(&key);
        }
        Some(outline)
    }

    /// For bytes that the [`outline`](Self::outline) just given admits. A miss moves a hose.
    pub fn reach(
        &mut self,
        key: BufferKey,
        bytes: Range<u64>,
        marks: Marks,
        tell: &mut impl FnMut(Message),
    ) -> Reach {
        let window = self.window(key);
        let outline = window.outline;
        let (first, last) = (outline.bucket(bytes.start), outline.bucket(bytes.end - 1));
        let wanted = &window.buckets[first as usize..=last as usize];
        if wanted[0] != NONE {
            let hose = wanted[0] as usize;
            self.uses[hose] = marks.next;
            let end = outline.bytes(&self.hoses[hose].buckets).end;
            return Reach::Bytes(end.min(bytes.end) - bytes.start);
        }
        if let Some(status) = window.refusal.take() {
            return Reach::Refused(status);
        }
        if !std::mem::replace(&mut window.pending, true) {
            let run = wanted.iter().take(LONGEST_RUN.into()).take_while(|&&hose| hose == NONE);
            // A hose never takes more than a part of the quota, or each move would empty the table.
            let count = (run.count() as u64).min((self.quota / 4).max(2));
            let hose = self.free_hose(count, marks.retired, tell);
            self.hoses[hose as usize] = Hose { key, buckets: first..first, turn: None };
            self.uses[hose as usize] = marks.retired;
            self.unanswered += 1;
            tell(Message::Move { hose, key, first, count: count as u16 });
        }
        Reach::Pending
    }

    /// Takes the peer's answer or recall. A transfer that waited for an answer should be tried
    /// before the next message is heard, so that a recall cannot take its hose unused.
    pub fn hear(&mut self, message: Message) {
        match message {
            Message::Outline { key, outline } => {
                self.unanswered -= 1;
                let window = self.window(key);
                window.buckets = vec![NONE; outline.buckets() as usize];
                (window.outline, window.pending) = (outline, false);
            }
            Message::Moved { hose, count, status, quota } => {
                (self.unanswered, self.quota) = (self.unanswered - 1, quota);
                let Hose { key, buckets, .. } = &mut self.hoses[hose as usize];
                buckets.end += u64::from(count);
                let (key, buckets) = (*key, buckets.start as usize..buckets.end as usize);
                let window = self.window(key);
                window.pending = false;
                if status != Status::Ok {
                    window.refusal = Some(status);
                    return self.spare.push(hose);
                }
                window.buckets[buckets].fill(hose);
                window.hoses += 1;
                self.held += u64::from(count);
                self.enqueue(hose);
            }
            // A hose that is not usable has been moved or released since, which answers the recall.
            Message::Recall { hose } if self.hoses[hose as usize].turn.is_some() => {
                self.detach(hose);
                self.draining.push(hose);
            }
            _ => {}
        }
    }

    /// Releases the recalled hoses whose transfers have retired.
    pub fn drain(&mut self, retired: u64, tell: &mut impl FnMut(Message)) {
        for hose in self.draining.extract_if(.., |hose| reached(retired, self.uses[*hose as usize]))
        {
            self.spare.push(hose);
            tell(Message::Release { hose });
        }
    }

    pub fn is_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    pub fn awaits_answer(&self) -> bool {
        self.unanswered > 0
    }

    fn window(&mut self, key: BufferKey) -> &mut Window {
        self.windows.get_mut(&key).expect("a window is kept while it is in use")
    }

    /// A hose for `count` more buckets: the longest idle if the quota is used up, or else a spare.
    /// With none idle it passes the quota, and the peer recalls what it must.
    fn free_hose(&mut self, count: u64, retired: u64, tell: &mut impl FnMut(Message)) -> u32 {
        let mut chosen = None;
        while self.held + count > self.quota
            && let Some(victim) = self.longest_idle(retired)
        {
            self.detach(victim);
            if let Some(hose) = chosen.replace(victim) {
                self.spare.push(hose);
                tell(Message::Release { hose });
            }
        }
        chosen.or_else(|| self.spare.pop()).unwrap_or_else(|| {
            let hose = self.hoses.len().max(NONE as usize + 1);
            self.hoses.resize(hose + 1, Hose::default());
            self.uses.resize(hose + 1, 0);
            hose as u32
        })
    }

    fn longest_idle(&mut self, retired: u64) -> Option<u32> {
        for _ in 0..2 * self.queue.len() {
            let (turn, hose) = self.queue.pop_first()?;
            let used = self.uses[hose as usize];
            if self.hoses[hose as usize].turn == Some((turn, used)) && reached(retired, used) {
                return Some(hose);
            }
            self.enqueue(hose);
        }
        None
    }

    fn enqueue(&mut self, hose: u32) {
        self.turns += 1;
        self.hoses[hose as usize].turn = Some((self.turns, self.uses[hose as usize]));
        self.queue.insert(self.turns, hose);
    }

    /// No later transfer will go through the hose.
    fn detach(&mut self, hose: u32) {
        let Hose { key, buckets, turn } = std::mem::take(&mut self.hoses[hose as usize]);
        self.queue.remove(&turn.expect("the hose is usable").0);
        self.held -= buckets.end - buckets.start;
        let window = self.window(key);
        window.buckets[buckets.start as usize..buckets.end as usize].fill(NONE);
        window.hoses -= 1;
    }
}
