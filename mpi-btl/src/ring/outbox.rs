//! The sender's end of the rings.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use toroid_rdma::{Buffer, BufferId, Endpoint, Operation, Options, Rank, Result};

use super::{
    BULK_AT, CELL, CELLS_AT, Geometry, LABEL, LINE, Label, MAX_HEADER, Message, Position, SHORT,
    SILENT, bulk_span, record_len, word,
};

/// The length of the header on most of ob1's messages.
pub(crate) const MATCH_HEADER: usize = 14;

/// The longest body that is put together with such a header in registers.
pub(crate) const CELL_BODY: usize = 8;

pub(crate) struct Outbox {
    /// Laid out like the area that it is put to. Each cell starts with the same word as there.
    mirror: Buffer,
    receiver: BufferId,
    /// Where this rank's area starts in the receiver's buffer.
    area: usize,
    written: Position,
    /// The credit, when last looked at.
    credited: Position,
    /// The last body was complete when its put returned, so the next needs no copy to wait in.
    prompt: bool,
    /// So was the first put of all, as where the card copies in the caller's thread.
    pub is_near: bool,
    geometry: Geometry,
    /// This rank's own areas, where the credit arrives.
    areas: Buffer,
}

impl Outbox {
    /// It raises an event at the receiver, which then starts to poll.
    pub fn new(
        endpoint: &Endpoint,
        geometry: Geometry,
        areas: Buffer,
        receiver: BufferId,
    ) -> Result<Outbox> {
        let (mirror, origin) = (endpoint.alloc(geometry.area_bytes())?, Position::ORIGIN);
        let area = geometry.area_of(endpoint.rank());
        areas.write(geometry.area_of(receiver.owner()), &origin.to_bits());
        endpoint.put(&[], receiver, 0, Options::new().no_local_event())?;
        let (written, credited, prompt) = (origin, origin, endpoint.is_flushed(receiver.owner()));
        let is_near = prompt;
        Ok(Outbox { mirror, receiver, area, written, credited, prompt, is_near, geometry, areas })
    }

    pub fn receiver(&self) -> Rank {
        self.receiver.owner()
    }

    /// Sends a message if there is room, and returns whether there was. Its bytes are free at once.
    #[inline(always)]
    pub fn send(&mut self, endpoint: &Endpoint, message: Message<'_>) -> Result<bool> {
        let Message { tag, header, body } = message;
        let len = header.len() + body.len();
        if len > SHORT {
            return self.send_long(endpoint, tag, header, body);
        }
        if !self.has_room(len, 0) {
            return Ok(false);
        }
        let label = Label::new(self.written, tag, len, 0);
        if let (Ok(header), ..=CELL_BODY) = (header.try_into(), body.len()) {
            return self.send_cell(endpoint, label, header, body).map(|()| true);
        }
        // SAFETY: there is room for the record, which is short.
        unsafe {
            let start = self.mirror.as_ptr().add(self.record() + LABEL);
            copy(header, start);
            start.add(header.len()).copy_from_nonoverlapping(body.as_ptr(), body.len());
        }
        self.publish(endpoint, label, 0).map(|()| true)
    }

    /// Shows the card where the next record will go, unless that would cost a packet.
    #[inline(always)]
    pub fn expect_record(&self, endpoint: &Endpoint) {
        if self.is_near {
            endpoint.expect_put(self.receiver, (self.area + self.record()) as u64);
        }
    }

    /// The commonest message is put together in registers: reading it back from the mirror would
    /// wait for every store before it.
    #[inline(always)]
    fn send_cell(
        &mut self,
        endpoint: &Endpoint,
        label: Label,
        header: &[u8; MATCH_HEADER],
        body: &[u8],
    ) -> Result<()> {
        let word_at =
            |at: usize| u64::from_le_bytes(header[at..at + 8].try_into().expect("8 bytes"));
        let body = match body.try_into() {
            Ok(whole) => u64::from_le_bytes(whole),
            Err(_) => body.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        let rest = [word_at(0), word_at(MATCH_HEADER - 8) >> 16 | body << 48, body >> 16];
        let cell = [label.0, rest[0].to_le(), rest[1].to_le(), rest[2].to_le()];
        let offset = (self.area + self.advance(endpoint, label, 0)?) as u64;
        // SAFETY: so few bytes are copied before the put returns.
        unsafe { endpoint.put_raw(cell.as_ptr().cast(), CELL, self.receiver, offset, SILENT) }
    }

    #[inline(never)]
    fn send_long(
        &mut self,
        endpoint: &Endpoint,
        tag: u8,
        header: &[u8],
        body: &[u8],
    ) -> Result<bool> {
        assert!(header.len() <= MAX_HEADER && body.len() <= self.geometry.max_message);
        let span = bulk_span(header.len(), body.len());
        if !self.has_room(header.len(), span) {
            return Ok(false);
        }
        let at =
            BULK_AT + self.written.bulk_offset(self.geometry) + header.len().next_multiple_of(LINE);
        let rank = self.receiver.owner();
        let in_place = self.prompt && endpoint.is_flushed(rank);
        let label = Label::new(self.written, tag, header.len(), body.len());
        // SAFETY: the header's record has room. A body in place is flushed below, and what is in
        // the mirror stays there until it is credited.
        unsafe {
            copy(header, self.mirror.as_ptr().add(self.record() + LABEL));
            if in_place {
                let offset = (self.area + at) as u64;
                endpoint.put_raw(body.as_ptr(), body.len(), self.receiver, offset, SILENT)?;
                self.publish(endpoint, label, span)?;
            } else {
                self.mirror.write(at, body);
                let record = self.advance(endpoint, label, span)?;
                // A card that is not prompt is also dear to ring: between hosts, a system call.
                let parts = [(at, body.len()), (record, record_len(header.len()))];
                endpoint.batch(&parts.map(|(at, len)| {
                    let (start, offset) = (self.mirror.as_ptr().add(at), (self.area + at) as u64);
                    Operation::put_raw(start, len, self.receiver, offset, SILENT)
                }))?;
            }
        }
        self.prompt = endpoint.is_flushed(rank);
        if in_place && !self.prompt {
            endpoint.flush_rank(rank, None)?;
        }
        Ok(true)
    }

    /// Where the next record starts in the area.
    #[inline(always)]
    fn record(&self) -> usize {
        CELLS_AT + self.written.cell_offset(self.geometry)
    }

    /// The cell after a record must be free too: see [`advance`](Self::advance).
    #[inline(always)]
    fn has_room(&mut self, here: usize, bulk: usize) -> bool {
        let (end, Geometry { cell_ring, bulk_ring, .. }) =
            (self.written.after(here, bulk), self.geometry);
        let fits = |credited| {
            let (cells, in_bulk) = end.since(credited);
            cells + CELL <= cell_ring && (bulk == 0 || in_bulk <= bulk_ring)
        };
        fits(self.credited) || {
            // SAFETY: an area starts with its credit.
            let credit = unsafe { word(&self.areas, self.geometry.area_of(self.receiver.owner())) };
            self.credited = Position::from_bits(credit.load(Acquire));
            fits(self.credited)
        }
    }

    /// Puts the record that is in the mirror but for its label.
    #[inline(always)]
    fn publish(&mut self, endpoint: &Endpoint, label: Label, bulk: usize) -> Result<()> {
        let record = self.advance(endpoint, label, bulk)?;
        // SAFETY: the record stays until it is credited.
        unsafe { self.put(endpoint, record, record_len(label.here())) }
    }

    /// Labels the next record in the mirror, moves past it, and returns where it starts.
    #[inline(always)]
    fn advance(&mut self, endpoint: &Endpoint, label: Label, bulk: usize) -> Result<usize> {
        let record = self.record();
        self.written = self.written.after(label.here(), bulk);
        // SAFETY: both words start a cell.
        let [own, next] = [record, self.record()].map(|at| unsafe { word(&self.mirror, at) });
        // The receiver looks there next, and must not take an old message's bytes for a label.
        if Label(next.load(Relaxed)).is_stamped(self.written) {
            self.spoil_next_label(endpoint)?;
        }
        own.store(label.0, Relaxed);
        Ok(record)
    }

    #[cold]
    fn spoil_next_label(&self, endpoint: &Endpoint) -> Result<()> {
        let record = self.record();
        self.mirror.write(record, &!self.mirror.load::<u64>(record));
        // SAFETY: so few bytes are copied before the put returns.
        unsafe { self.put(endpoint, record, LABEL) }
    }

    /// Puts part of the mirror to its place in the area.
    ///
    /// # Safety
    /// The range is in the mirror, and stays unchanged until the receiver has it.
    #[inline(always)]
    unsafe fn put(&self, endpoint: &Endpoint, at: usize, len: usize) -> Result<()> {
        let offset = (self.area + at) as u64;
        // SAFETY: passed on from the caller.
        unsafe {
            endpoint.put_raw(self.mirror.as_ptr().add(at), len, self.receiver, offset, SILENT)
        }
    }
}

/// Copies in line the size of a header, for which a call would cost the most.
///
/// # Safety
/// `to` has room for the bytes, and does not overlap them.
#[inline(always)]
unsafe fn copy(bytes: &[u8], to: *mut u8) {
    // SAFETY: passed on from the caller.
    unsafe {
        match bytes.len() {
            MATCH_HEADER => to.copy_from_nonoverlapping(bytes.as_ptr(), MATCH_HEADER),
            len => to.copy_from_nonoverlapping(bytes.as_ptr(), len),
        }
    }
}
