//! Teams, and the calls that their members make together. `schedule` says who sends what to whom.

mod block;
mod board;
mod call;
mod exchange;
mod foreign;
mod mailbox;
mod runner;
mod shelf;
mod shelved;
mod short;
mod tracing;
mod work;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use toroid_card::combine::{Op, Scalar};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::lifecycle::Inner;
use crate::biased::Biased;
use crate::error::error;
use crate::schedule::{self, Grid};
use crate::trace::CollectiveKind;
use crate::{Rank, Result};
use block::Session;
use call::{Call, Kind};
pub use exchange::{Exchange, Packer, Routes};
pub(super) use mailbox::Mailbox;
use work::Work;

/// A number that can be reduced: an integer or a float of 32 or 64 bits.
pub trait Number: Copy + FromBytes + IntoBytes + Immutable {
    /// Which.
    const SCALAR: Scalar;
}

macro_rules! numbers {
    ($($type:ty = $scalar:ident),*) => {$(
        impl Number for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}
numbers!(i32 = I32, u32 = U32, i64 = I64, u64 = U64, f32 = F32, f64 = F64);

/// Some ranks of a job, numbered from 0, that make collective calls together.
///
/// The members make the same calls in the same order. If they do not, all are told, except those
/// that agree with a broadcast that has already returned at its root. Different teams' calls are
/// independent, and may run in different threads. A collective raises no event, takes none, and
/// flushes nothing.
pub struct Team {
    inner: Arc<Inner>,
    /// Tells its traffic from that of all other teams.
    id: u64,
    /// `None` for the whole job in rank order.
    ranks: Option<Arc<[Rank]>>,
    grid: Grid,
    index: u32,
    session: Biased<block::Progress>,
}

impl Team {
    pub(super) fn world(inner: Arc<Inner>) -> Team {
        let (grid, index) = (inner.job.settings.layout.into(), inner.job.rank.0);
        Team { inner, id: 0, ranks: None, grid, index, session: Biased::new(Default::default()) }
    }

    /// This rank's number in the team.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// How many members it has.
    pub fn size(&self) -> u32 {
        self.grid.size()
    }

    /// The rank of a member.
    pub fn rank_of(&self, member: u32) -> Result<Rank> {
        let size = self.size();
        if member >= size {
            return Err(error!(Invalid, "there is no member {member} in a team of {size}"));
        }
        Ok(self.rank(member))
    }

    fn rank(&self, member: u32) -> Rank {
        self.ranks.as_ref().map_or(Rank(member), |ranks| ranks[member as usize])
    }

    #[inline]
    fn ranks(&self) -> impl Iterator<Item = Rank> + Clone {
        (0..self.size()).map(|member| self.rank(member))
    }

    /// The same members under another id.
    fn renamed(&self, id: u64) -> Team {
        let (inner, ranks, grid) = (self.inner.clone(), self.ranks.clone(), self.grid.clone());
        Team { inner, id, ranks, grid, index: self.index, session: Biased::new(Default::default()) }
    }

    /// The ids of its messages: that a put may be sent, and that one has landed.
    #[inline]
    fn message_ids(&self) -> [u64; 2] {
        [self.id << 1, self.id << 1 | 1]
    }

    /// Makes a team of the members that give the same `color`, numbered by `key` and then by their
    /// numbers here. It is collective. Dropping a team is not.
    #[track_caller]
    pub fn split(&self, color: u32, key: i32) -> Result<Team> {
        let all = self.allgather(&[color, key as u32, fresh_number()])?;
        let mut members: Vec<u32> =
            (0..self.size()).filter(|&member| all[member as usize][0] == color).collect();
        members.sort_by_key(|&member| all[member as usize][1] as i32);
        let index = members.iter().position(|&member| member == self.index);
        let id = unique_id(self.rank(members[0]), all[members[0] as usize][2]);
        let ranks: Vec<_> = members.iter().map(|&member| self.rank(member)).collect();
        let is_copy = members.iter().copied().eq(0..self.size());
        Ok(Team {
            inner: self.inner.clone(),
            id,
            grid: if is_copy { self.grid.clone() } else { Grid::factored(ranks.len() as u32) },
            ranks: Some(ranks.into()),
            index: index.expect("a member has its own color") as u32,
            session: Biased::new(Default::default()),
        })
    }

    /// Waits for every member to call it, or [`barrier_notify`](Self::barrier_notify).
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let call = Call::new(Kind::Barrier, 0);
        self.traced(call, || self.session()?.meet(call))
    }

    /// The first half of a barrier, which does not wait. The card does the rest meanwhile.
    #[track_caller]
    pub fn barrier_notify(&self) -> Result<()> {
        self.traced_half(CollectiveKind::BarrierNotify, || self.session()?.notify())
    }

    /// The second half: waits until every member has done the first.
    #[track_caller]
    pub fn barrier_wait(&self) -> Result<()> {
        self.traced_half(CollectiveKind::BarrierWait, || self.await_barrier())
    }

    /// Replaces each member's `values` by their reduction over the team, element by element. The
    /// bits are the same at every member and in every run.
    #[track_caller]
    pub fn allreduce<T: Number>(&self, values: &mut [T], op: Op) -> Result<()> {
        let (start, count) = (values.as_mut_ptr().cast(), values.len());
        // SAFETY: the values are borrowed for the call.
        unsafe { self.reduce_raw(start, start, count, (T::SCALAR, op), None) }
    }

    /// The same, but only the `values` of member `root` change.
    #[track_caller]
    pub fn reduce<T: Number>(&self, values: &mut [T], op: Op, root: u32) -> Result<()> {
        let (start, count) = (values.as_mut_ptr().cast(), values.len());
        // SAFETY: as in `allreduce`.
        unsafe { self.reduce_raw(start, start, count, (T::SCALAR, op), Some(root)) }
    }

    /// The sum of every member's `value`.
    #[track_caller]
    pub fn sum<T: Number>(&self, mut value: T) -> Result<T> {
        self.allreduce(std::slice::from_mut(&mut value), Op::Sum).map(|()| value)
    }

    /// Replaces each member's `data` by that of member `root`. It may return before other members
    /// have called it.
    #[track_caller]
    pub fn broadcast<T: FromBytes + IntoBytes + ?Sized>(
        &self,
        data: &mut T,
        root: u32,
    ) -> Result<()> {
        let bytes = data.as_mut_bytes();
        // SAFETY: the bytes are borrowed for the call.
        unsafe { self.broadcast_raw(bytes.as_mut_ptr(), bytes.len(), root) }
    }

    /// Every member's value, in their order.
    #[track_caller]
    pub fn allgather<T: FromBytes + IntoBytes + Immutable>(&self, mine: &T) -> Result<Vec<T>> {
        let mut all: Vec<T> = (0..self.size()).map(|_| T::new_zeroed()).collect();
        self.allgather_into(mine.as_bytes(), all.as_mut_bytes())?;
        Ok(all)
    }

    /// Fills `all` with every member's bytes, in their order. Every member gives as many.
    #[track_caller]
    pub fn allgather_into(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        self.check_fit(mine.len(), all.len())?;
        // SAFETY: both are borrowed for the call, and the lengths agree.
        unsafe { self.allgather_raw(mine.as_ptr(), all.as_mut_ptr(), mine.len()) }
    }

    /// Both slices are one equal block for each member. Block `j` of the `input` of member `i`
    /// becomes block `i` of the `output` of member `j`.
    #[track_caller]
    pub fn all_to_all(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        let each = input.len() / self.size() as usize;
        self.check_fit(each, input.len()).and(self.check_fit(each, output.len()))?;
        // SAFETY: as in `allgather_into`.
        unsafe { self.all_to_all_raw(input.as_ptr(), output.as_mut_ptr(), each) }
    }

    fn check_fit(&self, each: usize, room: usize) -> Result<()> {
        let size = self.size();
        if total(size as usize, each)? != room {
            return Err(error!(
                Invalid,
                "{size} ranks of {each} bytes each do not fill {room} bytes"
            ));
        }
        Ok(())
    }
}

/// The same calls on memory that the caller manages, at any alignment. A null pointer is fine with
/// a length of 0.
impl Team {
    /// [`reduce`](Self::reduce), or [`allreduce`](Self::allreduce) with no root. `input` and
    /// `output` may overlap.
    ///
    /// # Safety
    /// `input` is readable for `count` numbers, and `output` writable where the result is due.
    #[track_caller]
    pub unsafe fn reduce_raw(
        &self,
        input: *const u8,
        output: *mut u8,
        count: usize,
        (scalar, op): (Scalar, Op),
        root: Option<u32>,
    ) -> Result<()> {
        if matches!((scalar, op), (Scalar::F32 | Scalar::F64, Op::And | Op::Or | Op::Xor)) {
            return Err(error!(Invalid, "{op:?} is for integers, and {scalar:?} is not one"));
        }
        root.map(|root| self.rank_of(root)).transpose()?;
        let len = total(count, scalar.bytes())?;
        let kind = if root.is_some() { Kind::Reduce } else { Kind::Allreduce };
        let call = Call { scalar, op, root: root.unwrap_or(0), ..Call::new(kind, len) };
        let (count, width) = (count as u64, scalar.bytes() as u64);
        let work = Work {
            call,
            own: (input, 0..len),
            input: None,
            output: root.is_none_or(|root| root == self.index).then_some(output),
            len,
        };
        // SAFETY: passed on from the caller.
        unsafe {
            self.perform(work, || match root {
                None => schedule::allreduce(&self.grid, self.index, count, width),
                Some(root) => schedule::reduce(&self.grid, self.index, count, width, root),
            })
        }
    }

    /// [`broadcast`](Self::broadcast).
    ///
    /// # Safety
    /// `data` is readable for `len` bytes, and writable but at the root.
    #[track_caller]
    pub unsafe fn broadcast_raw(&self, data: *mut u8, len: usize, root: u32) -> Result<()> {
        self.rank_of(root)?;
        let is_root = root == self.index;
        let work = Work {
            call: Call { root, ..Call::new(Kind::Broadcast, len) },
            own: (data, 0..if is_root { len } else { 0 }),
            input: None,
            output: (!is_root).then_some(data),
            len,
        };
        let schedule = || schedule::broadcast(&self.grid, self.index, len as u64, root);
        // SAFETY: passed on from the caller.
        unsafe { self.perform(work, schedule) }
    }

    /// [`allgather_into`](Self::allgather_into). `mine` may lie inside `all`.
    ///
    /// # Safety
    /// `mine` is readable for `each` bytes, and `all` writable for that many for each member.
    #[track_caller]
    pub unsafe fn allgather_raw(&self, mine: *const u8, all: *mut u8, each: usize) -> Result<()> {
        let (len, at) = (total(self.size() as usize, each)?, self.index as usize * each);
        let call = Call::new(Kind::Allgather, each);
        let work = Work { call, own: (mine, at..at + each), input: None, output: Some(all), len };
        let schedule = || schedule::allgather(&self.grid, self.index, each as u64);
        // SAFETY: passed on from the caller.
        unsafe { self.perform(work, schedule) }
    }

    /// [`all_to_all`](Self::all_to_all). Ranges that overlap are refused.
    ///
    /// # Safety
    /// `input` is readable, and `output` writable, for `each` bytes for each member.
    #[track_caller]
    pub unsafe fn all_to_all_raw(
        &self,
        input: *const u8,
        output: *mut u8,
        each: usize,
    ) -> Result<()> {
        let (len, at) = (total(self.size() as usize, each)?, self.index as usize * each);
        if input.addr().abs_diff(output.addr()) < len {
            return Err(error!(Invalid, "the input and the output of an all-to-all overlap"));
        }
        let (call, own) =
            (Call::new(Kind::AllToAll, each), (input.wrapping_add(at), at..at + each));
        let work = Work { call, own, input: Some(input), output: Some(output), len };
        let schedule = || schedule::all_to_all(&self.grid, self.index, each as u64);
        // SAFETY: passed on from the caller.
        unsafe { self.perform(work, schedule) }
    }
}

fn total(count: usize, each: usize) -> Result<usize> {
    let total = count.checked_mul(each).filter(|total| *total <= isize::MAX as usize);
    total.ok_or_else(|| error!(Invalid, "{count} times {each} bytes overflow"))
}

/// A number that this process has not given out before.
fn fresh_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// An id of 52 bits that is unique in the job, from a rank and one of its fresh numbers.
fn unique_id(rank: Rank, number: u32) -> u64 {
    u64::from(rank.0) << 32 | u64::from(number)
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Team(member {} of {})", self.index, self.size())
    }
}
