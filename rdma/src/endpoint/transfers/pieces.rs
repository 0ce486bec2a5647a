//! Strided and listed transfers, from the call to the card.

use std::sync::Arc;

use toroid_card::piece::{Extent, MAX_PIECES, Piece, Row};
use toroid_card::{Descriptor, Opcode};

use super::{State, addressed};
use crate::endpoint::tracing::Traced;
use crate::error::error;
use crate::firehose::is_paged;
use crate::foreign;
use crate::memory::{Heap, Local, Owner};
use crate::{Buffer, BufferId, Endpoint, Options, Result, Slice};

/// The pieces for blocks of `block` bytes in any number of nested loops, each a count and a stride
/// in bytes, the innermost first.
pub fn strided(block: u64, loops: &[(u32, u64)]) -> Result<Vec<Piece>> {
    if loops.iter().any(|&(count, _)| count == 0) {
        return Ok(Vec::new());
    }
    loops.iter().try_fold(vec![Piece::new(0, block)], |pieces, &(count, stride)| {
        if let [only] = pieces[..]
            && let Some(repeated) = only.try_repeat(count, stride)
        {
            return Ok(vec![repeated]);
        }
        check_count(pieces.len().saturating_mul(count as usize))?;
        let shifted = |turn: u64| {
            let start =
                move |piece: &Piece| piece.start.saturating_add(turn.saturating_mul(stride));
            pieces.iter().map(move |piece| Piece { start: start(piece), ..*piece })
        };
        Ok((0..count.into()).flat_map(shifted).collect())
    })
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_PIECES {
        return Err(error!(Invalid, "a transfer has at most {MAX_PIECES} pieces, not {count}"));
    }
    Ok(())
}

/// The extent of a list that the card can take, in memory of `len` bytes.
pub(in crate::endpoint) fn measure(pieces: &[Piece], len: usize) -> Result<Extent> {
    check_count(pieces.len())?;
    match Extent::of(pieces) {
        Some(extent) if extent.end <= len as u64 => Ok(extent),
        Some(Extent { end, .. }) => Err(error!(Bounds, "pieces reach byte {end} of only {len}")),
        None => Err(error!(Bounds, "the pieces overflow 64 bits")),
    }
}

/// The last two data words of a descriptor whose lists are at `offset` in `lists`. Like its first,
/// the address is a local pointer until it is posted.
pub(in crate::endpoint) fn list_words(
    lists: &Buffer,
    offset: usize,
    local: usize,
    remote: usize,
) -> [u64; 2] {
    [(lists.as_ptr().expose_provenance() + offset) as u64, local as u64 | (remote as u64) << 32]
}

/// The local and the remote list of a descriptor that has such words.
///
/// # Safety
/// The lists are kept, unchanged, for `'a`.
pub(in crate::endpoint) unsafe fn lists_of<'a>(descriptor: &Descriptor) -> [&'a [Piece]; 2] {
    let [.., start, counts] = descriptor.data;
    let (local, remote) = (counts as u32 as usize, (counts >> 32) as usize);
    let start = std::ptr::with_exposed_provenance(start as usize);
    // SAFETY: passed on from the caller. They lie in an allocation, which is aligned.
    unsafe { std::slice::from_raw_parts(start, local + remote) }.split_at(local).into()
}

/// Each side is a list of [`Piece`]s: the local ones count from the start of the local memory, and
/// the remote ones from `offset`. The lists may differ in shape, but hold as many bytes. The whole
/// is one transfer, with one event at each end, whose `len` is those bytes.
impl Endpoint {
    /// A [`put`](Self::put) that gathers and scatters.
    #[track_caller]
    pub fn put_pieces<'a>(
        &self,
        (source, local): (impl Into<Slice<'a>>, &[Piece]),
        (target, offset, remote): (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        let local = (source.into().into(), local);
        // SAFETY: the slice's owner keeps it valid and unreferenced.
        unsafe { self.post_pieces(Opcode::PutPieces, local, (target, offset, remote), options) }
    }

    /// A [`get`](Self::get) that gathers and scatters.
    #[track_caller]
    pub fn get_pieces<'a>(
        &self,
        (destination, local): (impl Into<Slice<'a>>, &[Piece]),
        (source, offset, remote): (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        let local = (destination.into().into(), local);
        // SAFETY: as in `put_pieces`.
        unsafe { self.post_pieces(Opcode::GetPieces, local, (source, offset, remote), options) }
    }

    /// [`put_pieces`](Self::put_pieces) from memory that the caller manages.
    ///
    /// # Safety
    /// As for [`put_raw`](Self::put_raw), from `start` to the end of the furthest piece.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn put_pieces_raw(
        &self,
        (start, local): (*const u8, &[Piece]),
        remote: (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        let local = (Local::raw(start, isize::MAX as usize), local);
        // SAFETY: passed on from the caller.
        unsafe { self.post_pieces(Opcode::PutPieces, local, remote, options) }
    }

    /// [`get_pieces`](Self::get_pieces) into memory that the caller manages.
    ///
    /// # Safety
    /// As for [`get_raw`](Self::get_raw), from `start` to the end of the furthest piece.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn get_pieces_raw(
        &self,
        (start, local): (*mut u8, &[Piece]),
        remote: (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        let local = (Local::raw(start, isize::MAX as usize), local);
        // SAFETY: passed on from the caller.
        unsafe { self.post_pieces(Opcode::GetPieces, local, remote, options) }
    }

    /// # Safety
    /// `memory` has an owner, or what `local` covers of it is valid until the transfer is complete.
    #[inline(always)]
    #[track_caller]
    unsafe fn post_pieces(
        &self,
        opcode: Opcode,
        (memory, local): (Local<'_>, &[Piece]),
        (target, offset, remote): (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        // SAFETY: passed on from the caller, and the row is within the memory.
        unsafe {
            if let Some(row) = Row::of([local, remote])
                && let [len, reach] = row.spans()
                && len <= memory.len as u64
            {
                let memory = Local { len: len as usize, ..memory };
                if row.count == 1 {
                    let plain = if opcode.fetches() { Opcode::Get } else { Opcode::Put };
                    return self.inner.transfer(plain, memory, target, offset, options);
                }
                let [strides, shape] = row.to_words();
                let control = addressed(opcode, target.owner(), options);
                let data = [memory.start.expose_provenance() as u64, row.bytes(), strides, shape];
                let descriptor =
                    Descriptor { control, key: target.key, offset, tag: options.tag, data };
                if !is_paged(target.key)
                    && self.inner.post_quickly(memory, (target, offset, reach), move || descriptor)
                {
                    return Ok(());
                }
            }
            self.post_lists(opcode, (memory, local), (target, offset, remote), options)
        }
    }

    /// # Safety
    /// As for [`post_pieces`](Self::post_pieces).
    #[inline(never)]
    #[track_caller]
    unsafe fn post_lists(
        &self,
        opcode: Opcode,
        (memory, local): (Local<'_>, &[Piece]),
        (target, offset, remote): (BufferId, u64, &[Piece]),
        options: Options,
    ) -> Result<()> {
        let (here, there) = (measure(local, memory.len)?, measure(remote, usize::MAX)?);
        if here.bytes != there.bytes {
            let (here, there) = (here.bytes, there.bytes);
            return Err(error!(
                Invalid,
                "the local pieces hold {here} bytes, and the remote {there}"
            ));
        }
        let what = || Traced::new(opcode, target, here.bytes as usize, options);
        self.inner.traced_transfer(what, || {
            let mut state = self.inner.state.lock();
            state.check_target(target, offset, there.end as usize)?;
            let control = addressed(opcode, target.owner(), options);
            let data = [memory.start.expose_provenance() as u64, here.bytes, 0, 0];
            let descriptor =
                Descriptor { control, key: target.key, offset, tag: options.tag, data };
            let memory = Local { len: here.end as usize, ..memory };
            // SAFETY: passed on from the caller.
            unsafe { state.start_listed(&self.inner.job.heap, descriptor, memory, [local, remote]) }
        })
    }
}

impl State {
    /// Copies the lists to where the card can read them, and starts the transfer.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    unsafe fn start_listed(
        &mut self,
        heap: &Arc<Heap>,
        mut descriptor: Descriptor,
        memory: Local<'_>,
        [local, remote]: [&[Piece]; 2],
    ) -> Result<()> {
        let room = size_of_val(local) + size_of_val(remote);
        let (lists, place) = match self.lists.take(room) {
            Some(found) => found,
            None => {
                let block = heap.allocate(room.max(LIST_PAGE))?;
                self.adopt(&block.arena);
                (Buffer::from_block(block, room.max(LIST_PAGE)), 0)
            }
        };
        lists.write(place, local);
        lists.write(place + size_of_val(local), remote);
        descriptor.data[2..].copy_from_slice(&list_words(&lists, place, local.len(), remote.len()));
        let written = Local::from(lists.slice(place..place + room));
        let both = memory
            .owner
            .map(|owner| Arc::new(Owner::Listed { _parts: (lists.clone(), Some(owner.clone())) }));
        let memory = Local { owner: both.as_ref().or(written.owner), ..memory };
        let address = self
            .maps
            .find_in_latest(written)
            .filter(|_| !is_paged(descriptor.key) && !foreign::may_be_loaded());
        let is_posted = address.is_some_and(|address| {
            let mut mapped = descriptor;
            mapped.data[2] = address.0;
            // SAFETY: passed on from the caller, and the owner keeps the lists.
            unsafe { self.post_on_allowance(mapped, memory) }
        });
        let outcome = if is_posted { Ok(()) } else { self.accept(descriptor, memory) };
        if lists.len() == LIST_PAGE {
            self.lists = ListPage { page: Some(lists), used: place + room };
        }
        outcome
    }
}

const LIST_PAGE: usize = 4096;

/// Memory that the lists of many short transfers share, so that each needs no allocation.
#[derive(Default)]
pub(in crate::endpoint) struct ListPage {
    page: Option<Buffer>,
    used: usize,
}

impl ListPage {
    /// The page and a place in it with room for `len` bytes, if it has one.
    fn take(&mut self, len: usize) -> Option<(Buffer, usize)> {
        let mut page = self.page.take_if(|_| len <= LIST_PAGE)?;
        if self.used + len <= LIST_PAGE {
            return Some((page, self.used));
        }
        page.get_mut()?;
        Some((page, 0))
    }
}
