//! The board, by which a run of short broadcasts, or of short all-to-alls, needs no meetings.
//!
//! It is the end of member 0's [shelf](super::shelf), and has an area for each member and a word for
//! each call of a run. A member that has bytes to give puts them in its area, and *signs* the word
//! with its call. Once all who should have signed, the call is *posted*, and each member gets what
//! it needs. Until then, a member that is in another call, or is tired of waiting, can turn the word
//! into a *meeting* in the block, where calls are compared, deaths are noticed and ranks can sleep.
//! So nobody waits long for a post that will never come.

use std::sync::atomic::{Ordering, fence};

use toroid_card::Opcode;
use toroid_card::atomic::AtomicOp;
use toroid_card::descriptor::DescriptorControl;
use zerocopy::FromBytes;

use super::block::Session;
use super::shelf::{MAX_MEMBERS, Place};
use super::shelved::LINE;
use super::{Call, Kind, Work};
use crate::Result;

/// The most that a member gives in one post.
const POST_BYTES: usize = 32 << 10;

/// What a root may post between two meetings.
const AREA_BYTES: usize = 4 * POST_BYTES;

/// The members meet at least once in so many calls, and then move to the other bank of words.
const BANK_WORDS: usize = 256;
const LINE_WORDS: usize = LINE / size_of::<Word>();

/// How many times a member looks for a post before it calls a meeting: some tens of microseconds.
const LOOKS: u32 = 512;

/// The same, for one that shares its core and offers it between looks.
const CROWDED_LOOKS: u32 = 64;

/// Where the area of a member starts. That of the one after the last is the board's end.
pub(super) fn area_of(member: u32) -> usize {
    2 * BANK_WORDS * size_of::<Word>() + member as usize * AREA_BYTES
}

#[bitfield_struct::bitfield(u64)]
#[derive(PartialEq, Eq, FromBytes)]
struct Word {
    /// Of the call.
    #[bits(45)]
    tag: u64,
    /// Where the signers' bytes start in their areas.
    #[bits(11)]
    line: usize,
    /// How many members have yet to sign.
    missing: u8,
}
const _: () = assert!(POST_BYTES < 1 << 16 && AREA_BYTES <= LINE << 11 && MAX_MEMBERS < 256);

const BLANK: Word = Word::new();
const MEETING: Word = Word::from_bits(u64::MAX).with_missing(0);

impl Word {
    fn is_settled(self) -> bool {
        self != BLANK && self.missing() == 0
    }
}

/// What a member does to the word of its call.
#[derive(Clone, Copy)]
enum Part {
    /// It starts the word so, if it is the first to sign.
    Sign(Word),
    Wait,
    Meet,
}

/// A member's place on the board. All members agree on it, but for `used` and `seen`.
#[derive(Clone, Copy, Default)]
pub(super) struct Board {
    /// The kind of the last call, if that suited the board.
    pub last: Option<Kind>,
    /// That call was like the one before it, so the next has a word.
    is_in_run: bool,
    /// The index of that word.
    next: usize,
    /// How much this member has broadcast from its area since the last meeting.
    used: usize,
    /// The last line of words that it read, after that line's number. A settled word stays so.
    seen: (usize, [Word; LINE_WORDS]),
}

impl Board {
    fn meet(&mut self) {
        *self = Board { next: self.next, ..Board::default() };
    }
}

impl Session<'_> {
    /// Two members hear from each other sooner in the block. An all-to-all saves a turn of member 0,
    /// which is dear only where ranks share cores.
    #[inline(always)]
    pub fn suits_board(&self, work: &Work) -> bool {
        let (team, kind) = (self.team, work.call.kind);
        team.size() > 2
            && work.len <= POST_BYTES
            && (kind == Kind::Broadcast || kind == Kind::AllToAll && team.inner.cards_share_cores)
    }

    /// Performs a call that suits the board by a post if it can, and otherwise by `together`.
    ///
    /// # Safety
    /// The pointers in `work` are valid for what it says.
    #[inline(never)]
    pub unsafe fn perform_in_run(
        &mut self,
        work: &Work,
        together: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (call, Board { last, is_in_run, .. }) = (work.call, self.progress.board);
        let follows = last == Some(call.kind);
        // SAFETY: passed on from the caller.
        if !(follows && is_in_run && self.has_shelves(call)? && unsafe { self.post(work) }?) {
            together(self)?;
        }
        (self.progress.board.last, self.progress.board.is_in_run) = (Some(call.kind), follows);
        Ok(())
    }

    /// Has the others meet this member in the block, unless a root has posted its own call.
    #[inline(never)]
    pub fn end_run(&mut self, call: Call) -> Result<()> {
        let has_word = self.progress.board.is_in_run && self.progress.shelves.are_open();
        // The others learn of a freed team at their next meeting, and may need the board until then.
        if has_word && call.kind != Kind::Free {
            self.team.check_company()?;
            self.settle(call, Part::Meet)?;
        }
        self.progress.board.meet();
        Ok(())
    }

    /// Returns whether the call was posted.
    unsafe fn post(&mut self, work: &Work) -> Result<bool> {
        let (team, call, board) = (self.team, work.call, &self.progress.board);
        team.check_company()?;
        let (source, signers, place) = match work.input {
            // No member is two all-to-alls ahead of another.
            Some(input) => (Some(input), 0..team.size(), board.next % 2 * POST_BYTES),
            None => {
                (work.output.is_none().then_some(work.own.0), call.root..call.root + 1, board.used)
            }
        };
        let part = match source {
            None => Part::Wait,
            Some(_) if place + work.len.max(1) > AREA_BYTES => Part::Meet,
            Some(source) => {
                let put = DescriptorControl::new().with_opcode(Opcode::Put);
                let (to, len) = (Place::Board(area_of(team.index) + place), work.len);
                // SAFETY: the caller vouches for the bytes, which a put only reads.
                unsafe {
                    self.reach(put, [0; 2], (len > 0).then_some((0, to, source.cast_mut(), len)))
                }?;
                self.progress.board.used = place + len.next_multiple_of(LINE);
                let first = Word::new().with_tag(call.tag()).with_line(place / LINE);
                Part::Sign(first.with_missing(signers.len() as u8))
            }
        };
        let Some(place) = self.settle(call, part)? else { return Ok(false) };
        if let Some(output) = work.output.filter(|_| work.len > 0) {
            let (each, place) = (call.len as usize, place + work.own.1.start);
            let run = |(index, from)| {
                (0, Place::Board(area_of(from) + place), output.wrapping_add(index * each), each)
            };
            fence(Ordering::Acquire);
            // SAFETY: the output has a block for each signer.
            unsafe { self.get(signers.enumerate().map(run)) }?;
        }
        Ok(true)
    }

    /// Uses up this call's word. Returns where the bytes are in the signers' areas, or `None` for a
    /// meeting.
    fn settle(&mut self, call: Call, part: Part) -> Result<Option<usize>> {
        let index = self.progress.board.next;
        self.progress.board.next = (index + 1) % (2 * BANK_WORDS);
        let starts_bank = index.is_multiple_of(BANK_WORDS);
        if starts_bank && self.team.index == 0 {
            // All left this bank before the other's first meeting, and none enters it before this.
            self.shelf().write_board(index * size_of::<Word>(), &[BLANK.into_bits(); BANK_WORDS]);
        }
        let word = if starts_bank { MEETING } else { self.play(index, part)? };
        if word == MEETING {
            self.progress.board.meet();
            return Ok(None);
        }
        if word.tag() != call.tag() {
            return Err(Call::mismatch([call.tag(), word.tag()]));
        }
        Ok(Some(word.line() * LINE))
    }

    /// Plays a part until the word is settled.
    fn play(&mut self, index: usize, mut part: Part) -> Result<Word> {
        let (line, column, seen) =
            (index / LINE_WORDS, index % LINE_WORDS, &self.progress.board.seen);
        if seen.0 == line && seen.1[column].is_settled() {
            return Ok(seen.1[column]);
        }
        let (mut word, mut looks, is_crowded) = (BLANK, 0, self.team.inner.crowded);
        while !word.is_settled() {
            let new = match part {
                Part::Sign(first) if word == BLANK => first.with_missing(first.missing() - 1),
                Part::Sign(first) if word.tag() == first.tag() => {
                    word.with_missing(word.missing() - 1)
                }
                Part::Wait if looks < if is_crowded { CROWDED_LOOKS } else { LOOKS } => {
                    // One that has just signed knows that others have not.
                    if is_crowded && (looks > 0 || word != BLANK) {
                        std::thread::yield_now();
                    }
                    looks += 1;
                    let get = DescriptorControl::new().with_opcode(Opcode::Get);
                    self.progress.board.seen =
                        (line, self.fetch(get, line * LINE_WORDS, [BLANK; 2])?);
                    word = self.progress.board.seen.1[column];
                    continue;
                }
                _ => MEETING,
            };
            let swap = DescriptorControl::new().with_opcode(Opcode::Atomic);
            match self.fetch::<Word>(swap.with_atomic(AtomicOp::CompareSwap), index, [new, word])? {
                old if old == word => (word, part) = (new, Part::Wait),
                old => word = old,
            }
        }
        Ok(word)
    }

    /// What the words from `index` on held before a get or an atomic.
    fn fetch<Words: Default + FromBytes>(
        &mut self,
        control: DescriptorControl,
        index: usize,
        operands: [Word; 2],
    ) -> Result<Words> {
        let (mut old, at) = (Words::default(), Place::Board(index * size_of::<Word>()));
        let run = (0, at, (&raw mut old).cast(), size_of::<Words>());
        // SAFETY: `old` outlives the call.
        unsafe { self.reach(control, operands.map(Word::into_bits), [run]) }?;
        Ok(old)
    }
}
