//! The receiver's end of the rings.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use toroid_rdma::{Buffer, BufferId, Distance, Endpoint, Rank, Result};

use super::{
    BULK_AT, CELL, CELLS_AT, Geometry, LABEL, LINE, Label, Position, SILENT, bulk_span, word,
};

/// How much of a message is fetched while its header is being matched.
const HEAD: usize = 32 * LINE;

pub(crate) struct Inbox {
    areas: Buffer,
    /// Where the sender's area starts in those.
    area: usize,
    read: Position,
    credited: Position,
    geometry: Geometry,
    /// The sender's own areas.
    sender: BufferId,
    distance: Distance,
    /// How long the next message is likely to be, if it is worth asking for meanwhile.
    expected: usize,
}

impl Inbox {
    pub fn new(geometry: Geometry, areas: Buffer, sender: BufferId) -> Inbox {
        let (area, origin) = (geometry.area_of(sender.owner()), Position::ORIGIN);
        assert!(area + geometry.area_bytes() <= areas.len());
        Inbox {
            areas,
            area,
            read: origin,
            credited: origin,
            geometry,
            sender,
            distance: Distance::default(),
            expected: 0,
        }
    }

    #[inline(always)]
    pub fn is_far(&self) -> bool {
        self.distance.is_far()
    }

    /// Passes the oldest message to `deliver`, with its sender and tag. Returns whether there was one.
    #[inline(always)]
    pub fn receive(
        &mut self,
        endpoint: &Endpoint,
        deliver: impl FnOnce(Rank, u8, &[u8]),
    ) -> Result<bool> {
        let record = self.area + CELLS_AT + self.read.cell_offset(self.geometry);
        // SAFETY: it is a cell of the ring.
        let label = Label(unsafe { word(&self.areas, record) }.load(Acquire));
        if !label.is_stamped(self.read) {
            self.prefetch(record + LABEL, self.expected);
            return Ok(false);
        }
        let (here, in_bulk) = (label.here(), label.in_bulk());
        // SAFETY: the sender's outbox keeps a message inside its ring and the overhang, and leaves
        // it and the gap before its body alone until they are credited.
        let (bytes, bulk) = unsafe {
            let mut start = self.areas.as_ptr().add(record + LABEL);
            let mut bulk = 0;
            if in_bulk > 0 {
                let gap = self.area + BULK_AT + self.read.bulk_offset(self.geometry);
                let header = self.areas.as_ptr().add(gap + here.next_multiple_of(LINE) - here);
                header.copy_from_nonoverlapping(start, here);
                (start, bulk) = (header, bulk_span(here, in_bulk));
            }
            (std::slice::from_raw_parts(start, here + in_bulk), bulk)
        };
        self.prefetch(bytes.as_ptr().addr() - self.areas.as_ptr().addr(), bytes.len().min(HEAD));
        self.expected = if self.distance.favours_watching(here) { here } else { 0 };
        endpoint.trace_heard(self.sender.owner());
        deliver(self.sender.owner(), label.tag(), bytes);
        self.read = self.read.after(here, bulk);
        let (cells, bulk) = self.read.since(self.credited);
        if cells >= self.geometry.cell_ring / 4 || bulk >= self.geometry.bulk_ring / 4 {
            self.credit(endpoint)?;
        }
        Ok(true)
    }

    /// Starts to fetch a message of `len` bytes, but for what shares a cell with its label.
    #[inline(always)]
    fn prefetch(&self, at: usize, len: usize) {
        if len > CELL {
            toroid_rdma::prefetch(self.areas.as_ptr().wrapping_add(at + CELL), len - CELL);
        }
    }

    #[inline(never)]
    fn credit(&mut self, endpoint: &Endpoint) -> Result<()> {
        if !endpoint.is_crowded() {
            // SAFETY: an area starts with its credit, which a peer in conversation keeps writing.
            self.distance.sample(|| unsafe { word(&self.areas, self.area) }.load(Relaxed));
        }
        self.credited = self.read;
        let offset = self.geometry.area_of(endpoint.rank()) as u64;
        endpoint.put(&self.read.to_bits().to_ne_bytes(), self.sender, offset, SILENT)
    }
}
