//! The rings that carry messages from one rank to another.
//!
//! Each rank registers one buffer, with an *area* in it for each peer to put into:
//!
//! | part | holds |
//! |---|---|
//! | credit | how far that peer has read the rings that go the other way |
//! | cells | records: a [`Label`] and a short message, or the header of a long one |
//! | bulk | the bodies of long messages, each after a gap into which the receiver copies its header |
//!
//! The receiver polls the next record's label, which lands last, so a message raises no event and
//! a short one is a single put. What starts near the end of a ring runs on into an overhang.

mod inbox;
mod outbox;

use std::sync::atomic::AtomicU64;

use toroid_rdma::{Buffer, INLINE_BYTES, Options, POLLABLE_BYTES, Rank};

pub(crate) use inbox::Inbox;
pub(crate) use outbox::{CELL_BODY, MATCH_HEADER, Outbox};

/// The longest message, header included.
pub const MAX_MESSAGE: usize = (1 << 20) - 1;

/// The longest header of a message that also has a body.
pub const MAX_HEADER: usize = 256;

const LINE: usize = 64;
/// Records are made of these, so that the shortest is an inline put.
const CELL: usize = INLINE_BYTES;
const LABEL: usize = size_of::<u64>();
/// The longest ring of cells. Every page of one is soon touched, so with more peers each is shorter.
const CELL_RING: usize = 64 << 10;
/// A message of up to this many bytes is all in its record.
const SHORT: usize = 1024 + CELL - LABEL;
const _: () = assert!(LABEL + SHORT <= POLLABLE_BYTES as usize);

/// CPUs fetch cache lines in pairs, and a peer writes the credit while the cells are polled.
const CELLS_AT: usize = 2 * LINE;
const CELLS_BYTES: usize = CELL_RING + (LABEL + SHORT).next_multiple_of(2 * LINE);
const BULK_AT: usize = CELLS_AT + CELLS_BYTES;

/// A bulk ring is as large as pays, until the rings from all peers would pass this together.
const BULK_BUDGET: usize = 8 << 20;
const BULK_RING: usize = 512 << 10;

const SILENT: Options = Options::new().no_local_event().no_remote_event();

/// A message, which arrives as its two parts end to end.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// Chooses the receiver's handler.
    pub tag: u8,
    /// At most [`MAX_HEADER`] bytes.
    pub header: &'a [u8],
    /// The rest.
    pub body: &'a [u8],
}

/// The sizes that a job's ranks agree on.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub max_message: usize,
    cell_ring: usize,
    bulk_ring: usize,
}

impl Geometry {
    /// Ranks that share cores share their caches too, and a long ring is never in one.
    pub fn new(max_message: usize, ranks: u32, is_crowded: bool) -> Geometry {
        // Up to a quarter of a ring may be read and not yet credited, and a message must still fit.
        let least = (bulk_span(MAX_HEADER, max_message) * 4).div_ceil(3);
        let ranks = (ranks as usize).next_power_of_two();
        let cell_ring = (2 * CELL_RING / ranks).clamp(CELL_RING / 4, CELL_RING);
        let share = if is_crowded { 0 } else { BULK_BUDGET / ranks };
        let bulk_ring = least.max(share.min(BULK_RING)).next_power_of_two();
        Geometry { max_message, cell_ring, bulk_ring }
    }

    /// The same rings, for bodies of up to half of one.
    pub fn widened(self) -> Geometry {
        Geometry {
            max_message: (self.bulk_ring / 2 + LINE).clamp(self.max_message, MAX_MESSAGE),
            ..self
        }
    }

    fn bulk_bytes(self) -> usize {
        self.bulk_ring + bulk_span(MAX_HEADER, self.max_message)
    }

    pub fn area_bytes(self) -> usize {
        (BULK_AT + self.bulk_bytes()).next_multiple_of(2 * LINE)
    }

    /// Where in each rank's buffer `sender` puts.
    fn area_of(self, sender: Rank) -> usize {
        sender.index() * self.area_bytes()
    }
}

/// What a long message takes of the bulk ring.
#[inline(always)]
fn bulk_span(header: usize, body: usize) -> usize {
    header.next_multiple_of(LINE) + body.next_multiple_of(LINE)
}

/// The whole cells of a record with so many bytes after its label.
#[inline(always)]
fn record_len(bytes: usize) -> usize {
    (LABEL + bytes + CELL - 1) & !(CELL - 1)
}

/// How many bytes have passed through each ring. Sent back, it is the credit.
#[derive(Clone, Copy)]
struct Position {
    cells: u32,
    bulk: u32,
}

impl Position {
    /// Just before both wrap, so that a mistake about wrapping shows at once.
    const ORIGIN: Position = Position {
        cells: (2 * CELL_RING as u32).wrapping_neg(),
        bulk: (1u32 << 22).wrapping_neg(),
    };

    fn to_bits(self) -> u64 {
        u64::from(self.cells) | u64::from(self.bulk) << 32
    }

    fn from_bits(bits: u64) -> Position {
        Position { cells: bits as u32, bulk: (bits >> 32) as u32 }
    }

    /// Past a record with so many bytes after its label, and so much of the bulk ring. One of
    /// several cells runs to the end of a line, so that a series of them share none.
    #[inline(always)]
    fn after(self, here: usize, bulk: usize) -> Position {
        let cells = match record_len(here) {
            CELL => CELL,
            len => len + (self.cells as usize + len) % LINE,
        };
        Position {
            cells: self.cells.wrapping_add(cells as u32),
            bulk: self.bulk.wrapping_add(bulk as u32),
        }
    }

    /// The bytes of each ring between `earlier` and here.
    #[inline(always)]
    fn since(self, earlier: Position) -> (usize, usize) {
        let cells = self.cells.wrapping_sub(earlier.cells);
        (cells as usize, self.bulk.wrapping_sub(earlier.bulk) as usize)
    }

    #[inline(always)]
    fn cell_offset(self, geometry: Geometry) -> usize {
        self.cells as usize & (geometry.cell_ring - 1)
    }

    #[inline(always)]
    fn bulk_offset(self, geometry: Geometry) -> usize {
        self.bulk as usize & (geometry.bulk_ring - 1)
    }
}

/// A record's first word: from the top, the length of a body in the bulk ring (20 bits), the bytes
/// in the record (12), the tag (8), and a stamp made of the record's position (24).
#[derive(Clone, Copy)]
struct Label(u64);

impl Label {
    const STAMP: u32 = (1 << 24) - 1;

    #[inline(always)]
    fn new(at: Position, tag: u8, here: usize, in_bulk: usize) -> Label {
        let stamp = u64::from((at.cells / CELL as u32) & Label::STAMP);
        Label((in_bulk as u64) << 44 | (here as u64) << 32 | u64::from(tag) << 24 | stamp)
    }

    #[inline(always)]
    fn is_stamped(self, at: Position) -> bool {
        (self.0 as u32 ^ (at.cells / CELL as u32)) & Label::STAMP == 0
    }

    #[inline(always)]
    fn tag(self) -> u8 {
        (self.0 >> 24) as u8
    }

    #[inline(always)]
    fn here(self) -> usize {
        (self.0 >> 32) as usize & 0xfff
    }

    #[inline(always)]
    fn in_bulk(self) -> usize {
        (self.0 >> 44) as usize
    }
}

/// A word of a buffer that peers put into.
///
/// # Safety
/// `offset` is in the buffer, and a multiple of 8.
#[inline(always)]
unsafe fn word(buffer: &Buffer, offset: usize) -> &AtomicU64 {
    // SAFETY: passed on from the caller; the buffer starts on a page.
    unsafe { AtomicU64::from_ptr(buffer.as_ptr().add(offset).cast()) }
}
