//! Transfers of pieces at their initiator.

use std::collections::VecDeque;
use std::ptr::NonNull;

use toroid_card::piece::{Cursor, Extent, MAX_PIECES, Piece, Row};
use toroid_card::{Access, Class, Descriptor, Iova, Opcode, Packet, PacketKind, Status};
use zerocopy::IntoBytes;

use super::{Lane, Shared, Shortcut, request};
use crate::engine::pieces::Walk;
use crate::{Host, Link};

const LINE: u64 = crate::prefetch::LINE as u64;

/// Fewer blocks than this are written in place however far apart they are.
const SPARSE_BLOCKS: u32 = 64;

#[inline(always)]
fn row_in(d: &Descriptor) -> Option<Row> {
    Row::from_words([d.data[2], d.data[3]])
}

#[derive(Default)]
pub(super) struct Lists {
    /// Those of the descriptor that is being sent.
    local: Walk,
    remote: Vec<Piece>,
    /// The local lists of the gets that await their bytes.
    awaited: VecDeque<Walk>,
}

impl Lists {
    /// The local and the remote list of the descriptor that is being sent.
    pub fn both(&self) -> [&[Piece]; 2] {
        [&self.local.pieces, &self.remote]
    }

    /// Reads and checks a descriptor's lists. Returns where the remote one ends.
    #[inline(always)]
    fn load(&mut self, host: &impl Host, d: &Descriptor, access: Access) -> Result<u64, Status> {
        self.local.cursor = Cursor::default();
        let Some(row) = row_in(d).filter(|row| row.bytes() == d.length() && !d.control.inline())
        else {
            return self.read(host, d, access);
        };
        for (list, piece) in
            [&mut self.local.pieces, &mut self.remote].into_iter().zip(row.pieces())
        {
            list.clear();
            list.push(piece);
        }
        let [local_end, remote_end] = row.spans();
        host.check(d.address(), local_end, access)?;
        Ok(remote_end)
    }

    #[inline(never)]
    fn read(&mut self, host: &impl Host, d: &Descriptor, access: Access) -> Result<u64, Status> {
        let (mut at, counts) = (Iova(d.data[2]), [d.data[3] as u32, (d.data[3] >> 32) as u32]);
        let mut read = |list: &mut Vec<Piece>, count: u32| {
            if count as usize > MAX_PIECES || d.control.inline() {
                return Err(Status::Unsupported);
            }
            list.resize(count as usize, Piece::default());
            let bytes = list.as_mut_bytes();
            // SAFETY: the length is that of the slice.
            unsafe { host.read(at, bytes.as_mut_ptr(), bytes.len()) }?;
            at = at.offset(bytes.len() as u64);
            let extent = Extent::of(list).ok_or(Status::Bounds)?;
            if extent.bytes == d.length() { Ok(extent.end) } else { Err(Status::Unsupported) }
        };
        host.check(d.address(), read(&mut self.local.pieces, counts[0])?, access)?;
        read(&mut self.remote, counts[1])
    }

    /// Whether the remote blocks are many, and so short and far apart that packing them moves far
    /// fewer cache lines to the peer than writing them in place.
    fn are_sparse(&self) -> bool {
        matches!(self.remote[..], [Piece { block, counts, strides, .. }]
            if counts.into_iter().fold(1, u32::saturating_mul) >= SPARSE_BLOCKS
                && 3 * block.min(LINE) <= strides[0].min(block.min(LINE) + LINE))
    }

    /// Takes a reply to the oldest get that awaits its bytes.
    pub fn take_reply(
        &mut self,
        host: &impl Host,
        d: &Descriptor,
        reply: &Packet,
        payload: NonNull<u8>,
    ) -> Status {
        let stored = match (reply.control.status(), self.awaited.front_mut()) {
            (Status::Ok, Some(walk)) => walk.scatter(host, d.address(), reply, payload),
            (status, _) => Err(status),
        };
        if reply.control.last() {
            self.awaited.pop_front();
        }
        stored.err().unwrap_or(Status::Ok)
    }
}

impl<H: Host, L: Link> Lane<H, L> {
    /// Sends as much as there is room for. Returns whether that was all.
    #[inline(never)]
    pub(super) fn transmit_pieces(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
    ) -> bool {
        let is_get = d.control.opcode() == Opcode::GetPieces;
        if self.outgoing.position == 0 {
            let local_access = if is_get { Access::Write } else { Access::Read };
            let outcome = match self.outgoing.lists.load(host, d, local_access) {
                Ok(_) if !is_get && self.would_rather_pack(host, d) => Shortcut::Closed,
                Ok(end) => self.copy_pieces_in_place(host, shared, d, (end, local_access)),
                Err(status) => Shortcut::Ended(status),
            };
            match outcome {
                Shortcut::Ended(status) => {
                    self.finish(host, shared, d, status);
                    return true;
                }
                Shortcut::Later => return false,
                Shortcut::Closed => {}
            }
        }
        let asked = is_get || self.outgoing.wants_answer(d);
        let mut lists = std::mem::take(&mut self.outgoing.lists);
        let is_sent = self.send_pieces(host, d, &mut lists, asked);
        if is_sent && is_get && self.outgoing.refusal.is_none() {
            lists.awaited.push_back(std::mem::take(&mut lists.local));
        }
        self.outgoing.lists = lists;
        if is_sent {
            self.sent_whole(host, shared, d, asked);
        }
        is_sent
    }

    #[inline(always)]
    fn would_rather_pack(&mut self, host: &H, d: &Descriptor) -> bool {
        if !self.outgoing.lists.are_sparse() {
            self.outgoing.packet_streak = 0;
            return false;
        }
        // A peer device's driver copies a whole row in one call, and would need one a packet.
        let is_in_reach = self.link.enter(d.key).is_some_and(|remote| remote.start.is_some());
        self.link.leave(0);
        is_in_reach && host.lend(d.address(), 1).is_some() && self.outgoing.prefers_packet(d)
    }

    #[inline(always)]
    fn copy_pieces_in_place(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        (end, local_access): (u64, Access),
    ) -> Shortcut {
        let access = if local_access == Access::Read { Access::Write } else { Access::Read };
        self.act_in_place(host, shared, d, (end, access), |lane, there| {
            let Lists { local, remote, .. } = &mut lane.outgoing.lists;
            // SAFETY: the buffer admits the whole remote list.
            unsafe {
                match row_in(d) {
                    Some(row) => {
                        Ok(host.copy_row(d.address(), local_access, there.as_ptr(), row)?)
                    }
                    None => local.copy(host, (d.address(), local_access), (there, remote)),
                }
            }
        })
    }

    /// The remote list, and then the bytes of a put.
    #[inline(never)]
    fn send_pieces(&mut self, host: &H, d: &Descriptor, lists: &mut Lists, asked: bool) -> bool {
        let (is_get, list) = (d.control.opcode() == Opcode::GetPieces, lists.remote.as_bytes());
        let mut header = request(d, PacketKind::Pieces);
        header.control.set_answer(asked);
        header.data = [d.length(), 0, lists.remote.len() as u64, is_get.into()];
        let list_len = list.len() as u64;
        let total = list_len.saturating_add(if is_get { 0 } else { d.length() });
        let (mut position, refusal) = (self.outgoing.position, self.outgoing.refusal);
        let is_sent = loop {
            let at = position;
            let fill = |payload: NonNull<u8>, len: u64| {
                refusal.map_or(Ok(()), Err)?;
                let listed = list.get(at as usize..).unwrap_or_default();
                let listed = &listed[..listed.len().min(len as usize)];
                let bytes = [Piece::new(listed.len() as u64, len - listed.len() as u64)];
                // SAFETY: the payload has room for `len` bytes.
                unsafe {
                    payload.as_ptr().copy_from(listed.as_ptr(), listed.len());
                    lists.local.copy(host, (d.address(), Access::Read), (payload, &bytes))
                }
            };
            match self.send_filled((Class::Request, header), &mut position, total, fill) {
                Ok(Some(_)) => break true,
                Ok(None) if !self.link.is_ready(Class::Reply) => {}
                Ok(None) | Err(_) => break false,
            }
        };
        self.outgoing.position = position;
        is_sent
    }
}
