//! Transfers in place whose target is on a peer device: one copy by that device's driver.

use toroid_card::host::is_pollable;
use toroid_card::piece::Cursor;
use toroid_card::{Access, Descriptor, Status};

use super::Lane;
use crate::peer::{self, Move};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    /// Makes the `access` of a put or a get, plain or listed, in the buffer just entered.
    ///
    /// # Safety
    /// The target's buffer admits the transfer.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn copy_on_peer(
        &mut self,
        host: &H,
        d: &Descriptor,
        access: Access,
    ) -> Result<(), Status> {
        let start = self.link.entered_on_peer().ok_or(Status::Fault)?;
        let (there, len) = (start.as_ptr().wrapping_add(d.offset as usize), d.length() as usize);
        let own_access = if access == Access::Write { Access::Read } else { Access::Write };
        if d.control.opcode().is_listed() {
            let [local, remote] = self.outgoing.lists.both();
            let cursors = (&mut Cursor::default(), &mut Cursor::default());
            return Ok(Cursor::pair((cursors.0, local), (cursors.1, remote), |row| {
                let [span, _] = row.spans();
                let here = host.pointer(d.address().offset(row.starts[0]), span, own_access)?;
                let mut ends = [
                    (here, row.strides[0] as usize),
                    (there.wrapping_add(row.starts[1] as usize), row.strides[1] as usize),
                ];
                if access == Access::Read {
                    ends.reverse();
                }
                // SAFETY: one end is mapped, and the caller vouches for the other.
                unsafe { peer::copy_blocks(ends, row.block as usize, row.count as usize) }
            })?);
        }
        let here = match d.control.inline() {
            true => d.data.as_ptr().cast_mut().cast(),
            false => host.pointer(d.address(), len as u64, own_access)?,
        };
        let (from, to) = if access == Access::Write { (here, there) } else { (there, here) };
        let is_polled = access == Access::Write && is_pollable(d.control.notify(), len as u64);
        let last = if is_polled { 8 } else { 0 };
        let rest =
            Move { from: from.wrapping_add(last), to: to.wrapping_add(last), len: len - last };
        // SAFETY: as above.
        Ok(unsafe { peer::copy(&[rest, Move { from, to, len: last }]) }?)
    }
}
