//! Long collectives by way of [shelves](super::shelf), a batch of bytes in each round.

use std::iter;
use std::ops::Range;

use toroid_card::copy;

use super::block::Session;
use super::shelf::{Place, longest_batch};
use super::{Kind, Work};
use crate::{Result, schedule};

/// A cache line, which no two readers should share.
pub(super) const LINE: usize = 64;

/// What stays in a core's cache between being written and being read.
const CACHED: usize = 128 << 10;

/// A broadcast is cut into eight batches, but none shorter than this.
const LEAST_BATCH: usize = 16 << 10;

/// Up to here a round costs two members more than doing the arithmetic twice.
const PAIR_BYTES: usize = 32 << 10;

/// A reduction has no more members do the arithmetic than leaves each this many bytes.
const LEAST_SHARE: usize = 4 << 10;

/// A member's input and output.
type Ends = (*const u8, *mut u8);

fn batches(whole: Range<usize>, batch: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(batch).map(move |start| start..whole.end.min(start + batch))
}

impl Session<'_> {
    /// # Safety
    /// The pointers in `work` are valid for what it says.
    pub unsafe fn perform_on_shelves(&mut self, work: &Work) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let (call, own) = (work.call, work.own.1.len());
            let source = || work.output.map_or(work.own.0, |output| work.source_beside(output));
            match (call.kind, work.input, work.output) {
                (Kind::Broadcast, ..) => self.broadcast(work),
                (Kind::Allgather, _, Some(output)) => {
                    let input = source();
                    self.lending(call, (input, own), |it, lent| {
                        it.allgather(work, (input, output), lent)
                    })
                }
                (_, Some(input), Some(output)) => {
                    self.lending(call, (input, work.len), |it, lent| {
                        it.all_to_all(work, (input, output), lent)
                    })
                }
                _ => {
                    let input = source();
                    self.lending(call, (input, own), |it, lent| it.reduce(work, input, lent))
                }
            }
        }
    }

    /// The most that a member stocks in a round. It should stay in the cache, unless a round costs
    /// a turn of every rank.
    fn batch(&self) -> usize {
        if self.team.inner.cards_share_cores { longest_batch(self.team.size()) } else { CACHED }
    }

    /// The other members, each starting with a different one.
    fn others(&self) -> impl Iterator<Item = u32> + use<> {
        let (me, size) = (self.team.index, self.team.size());
        (me + 1..size).chain(0..me)
    }

    unsafe fn broadcast(&mut self, work: &Work) -> Result<()> {
        // The root stocks one batch while the others get the last, from the cache.
        let batch = match self.team.inner.cards_share_cores {
            true => longest_batch(1),
            false => (work.len / 8).next_multiple_of(4096).clamp(LEAST_BATCH, self.batch()),
        };
        for bytes in batches(0..work.len, batch) {
            // SAFETY: the bytes are within the data.
            unsafe {
                if work.output.is_none() {
                    self.stock(0, work.own.0.add(bytes.start), bytes.len());
                }
                self.turn(work.call)?;
                if let Some(output) = work.output {
                    self.get([(
                        work.call.root,
                        Place::Shelf(0),
                        output.add(bytes.start),
                        bytes.len(),
                    )])?;
                }
            }
        }
        Ok(())
    }

    unsafe fn allgather(&mut self, work: &Work, (input, output): Ends, lent: bool) -> Result<()> {
        let each = work.call.len as usize;
        for bytes in batches(0..each, self.batch()) {
            let (at, len) = (bytes.start, bytes.len());
            // SAFETY: the bytes are within the input, and within a block of the output.
            unsafe {
                let (source, own) = (input.add(at), output.add(work.own.1.start + at));
                if source != own {
                    copy(source, own, len);
                }
                if !lent {
                    self.stock(0, source, len);
                    self.turn(work.call)?;
                }
                let place = if lent { Place::Input(at) } else { Place::Shelf(0) };
                let run = |from: u32| (from, place, output.add(from as usize * each + at), len);
                self.get(self.others().map(run))?;
            }
        }
        Ok(())
    }

    unsafe fn all_to_all(&mut self, work: &Work, (input, output): Ends, lent: bool) -> Result<()> {
        let (each, me) = (work.call.len as usize, self.team.index);
        let batch =
            if lent { each } else { self.batch() / (self.team.size() as usize - 1) / LINE * LINE };
        for bytes in batches(0..each, batch) {
            let (len, block) = (bytes.len(), |member: u32| member as usize * each + bytes.start);
            // A shelf has no slot for its own member.
            let slot = |from: u32, to: u32| {
                (to - u32::from(to > from)) as usize * len.next_multiple_of(LINE)
            };
            // SAFETY: the bytes are within a block of the input or the output.
            unsafe {
                if !lent {
                    self.others()
                        .for_each(|to| self.stock(slot(me, to), input.add(block(to)), len));
                    self.turn(work.call)?;
                }
                copy(input.add(block(me)), output.add(block(me)), len);
                self.get(self.others().map(|from| {
                    let place =
                        if lent { Place::Input(block(me)) } else { Place::Shelf(slot(from, me)) };
                    (from, place, output.add(block(from)), len)
                }))?;
            }
        }
        Ok(())
    }

    /// A batch is shared out, and each share is reduced by one member. A round's shelves hold the
    /// operands of one batch, and behind them the results of the one before.
    unsafe fn reduce(&mut self, work: &Work, input: *const u8, lent: bool) -> Result<()> {
        let (me, size) = (self.team.index, self.team.size() as usize);
        if size == 2 && work.len <= PAIR_BYTES {
            // SAFETY: passed on from the caller.
            return unsafe { self.reduce_in_pair(work, input) };
        }
        let batch = self.batch().min(work.len.next_multiple_of(LINE));
        let share = batch.div_ceil(size).next_multiple_of(LINE).max(LEAST_SHARE);
        let share_of = |member: u32, bytes: &Range<usize>| {
            let edge = |member: u32| bytes.end.min(bytes.start + member as usize * share);
            edge(member)..edge(member + 1)
        };
        let mut before = 0..0;
        // SAFETY: every share is within the vector. A byte of the output is written only after the
        // same byte of the input has been read.
        unsafe {
            for bytes in batches(0..work.len, batch).chain(iter::once(work.len..work.len)) {
                let own = share_of(me, &bytes);
                for part in [bytes.start..own.start, own.end..bytes.end].iter().filter(|_| !lent) {
                    self.stock(part.start - bytes.start, input.add(part.start), part.len());
                }
                self.turn(work.call)?;
                if let Some(output) = work.output {
                    let shares = self.others().map(|from| (from, share_of(from, &before)));
                    self.get(shares.filter(|(_, share)| !share.is_empty()).map(
                        |(from, share)| {
                            (from, Place::Shelf(batch), output.add(share.start), share.len())
                        },
                    ))?;
                }
                for part in batches(own.clone(), self.part()) {
                    let operands = match lent {
                        true => Place::Input(part.start),
                        false => Place::Shelf(part.start - bytes.start),
                    };
                    let result = batch + part.start - own.start;
                    self.reduce_part(work, input, part, operands, Some(result))?;
                }
                before = bytes;
            }
        }
        Ok(())
    }

    /// Two members move no more if each reduces everything, and that takes one round.
    unsafe fn reduce_in_pair(&mut self, work: &Work, input: *const u8) -> Result<()> {
        // SAFETY: the vector fits a shelf, and the caller vouches for the rest.
        unsafe {
            self.stock(0, input, work.len);
            self.turn(work.call)?;
            for part in batches(0..work.len, self.part()).filter(|_| work.output.is_some()) {
                self.reduce_part(work, input, part.clone(), Place::Shelf(part.start), None)?;
            }
        }
        Ok(())
    }

    /// How many bytes of each operand are reduced at once.
    fn part(&self) -> usize {
        (CACHED / self.team.size() as usize / LINE * LINE).max(2 * LEAST_SHARE)
    }

    /// Reduces bytes of the vector into the output, and to a place on the shelf if one is given.
    unsafe fn reduce_part(
        &mut self,
        work: &Work,
        input: *const u8,
        part: Range<usize>,
        operands: Place,
        result_at: Option<usize>,
    ) -> Result<()> {
        let (team, call, width) = (self.team, work.call, work.call.scalar.bytes());
        let (pitch, scratch) = (part.len().next_multiple_of(LINE), &mut self.shelf().scratch);
        scratch.resize(scratch.len().max(pitch * team.size() as usize + LINE), 0);
        let scratch = scratch.as_mut_ptr().map_addr(|address| address.next_multiple_of(LINE));
        // SAFETY: the scratch memory has a row for each member, and the caller vouches for the rest.
        unsafe {
            let operand =
                |member: u32, at: usize| scratch.add(member as usize * pitch + at - part.start);
            let run = |from| (from, operands, operand(from, part.start), part.len());
            self.get(self.others().map(run))?;
            copy(input.add(part.start), operand(team.index, part.start), part.len());
            let (vector, mut at) = (((work.len / width) as u64, width as u64), part.start);
            while at < part.end {
                let len_of = |numbers: &Range<u64>| part.end.min(numbers.end as usize * width) - at;
                let fold = |numbers: &Range<u64>, left, right| {
                    let [left, right] = [left, right].map(|member| {
                        std::slice::from_raw_parts_mut(operand(member, at), len_of(numbers))
                    });
                    call.scalar.fold(call.op, left, right);
                };
                let (numbers, owner) =
                    schedule::folds(&team.grid, vector, (at / width) as u64, fold);
                let (result, len) = (operand(owner, at), len_of(&numbers));
                result_at.inspect(|first| self.stock(first + at - part.start, result, len));
                work.output.inspect(|output| copy(result, output.add(at), len));
                at += len;
            }
        }
        Ok(())
    }
}

impl Work {
    /// Where to read the member's own bytes while `output` is being written. If they lie in it, they
    /// are moved to their place first.
    ///
    /// # Safety
    /// As for [`seed`](Self::seed).
    unsafe fn source_beside(&self, output: *mut u8) -> *const u8 {
        let (source, place) = &self.own;
        if source.addr() + place.len() <= output.addr() || output.addr() + self.len <= source.addr()
        {
            return *source;
        }
        // SAFETY: passed on from the caller.
        unsafe {
            self.seed(output);
            output.add(place.start)
        }
    }
}
