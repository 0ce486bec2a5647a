//! Pieces: memory in equal blocks at regular strides, and the order of their bytes.

constants! {
    "pieces";
    /// The most entries in each of a descriptor's two lists of pieces.
    MAX_PIECES: usize = 1 << 14;
}

layout! {
    /// Equal blocks at regular strides, in up to four nested loops. Its bytes are in the order of
    /// those loops, the first innermost.
    Piece {
        /// Where the first block is.
        start: u64,
        /// The bytes in a block.
        block: u64,
        /// The turns of each loop, 32 bits each; 1 for one that is not used.
        counts: [u32; 4],
        /// The bytes from each turn of a loop to its next, 64 bits each.
        strides: [u64; 4],
    }
}

impl Piece {
    /// One block of `len` bytes at `start`.
    pub const fn new(start: u64, len: u64) -> Piece {
        Piece { start, block: len, counts: [1; 4], strides: [0; 4] }
    }

    /// All of it `count` times, `stride` bytes apart; `None` if that needs a fifth loop.
    #[inline]
    pub fn try_repeat(mut self, count: u32, stride: u64) -> Option<Piece> {
        let used = self.counts.iter().rposition(|&count| count != 1).map_or(0, |last| last + 1);
        match self.block.checked_mul(count.into()) {
            _ if count == 1 => {}
            Some(block) if used == 0 && stride == self.block => self.block = block,
            _ => (*self.counts.get_mut(used)?, self.strides[used]) = (count, stride),
        }
        Some(self)
    }

    /// All of it `count` times, `stride` bytes apart.
    ///
    /// # Panics
    /// If that needs a fifth loop. A list of pieces has any number of dimensions.
    #[must_use]
    #[track_caller]
    pub fn repeat(self, count: u32, stride: u64) -> Piece {
        self.try_repeat(count, stride).expect("a piece has at most four loops")
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.block == 0 || self.counts.into_iter().any(|count| count == 0)
    }

    /// Of its first so many loops. It is not empty.
    #[inline(always)]
    fn extent<const LOOPS: usize>(&self) -> Option<Extent> {
        let (mut bytes, mut end) = (self.block, self.start.checked_add(self.block)?);
        for (count, stride) in self.counts.into_iter().zip(self.strides).take(LOOPS) {
            bytes = bytes.checked_mul(count.into())?;
            end = end.checked_add(stride.checked_mul(u64::from(count) - 1)?)?;
        }
        Some(Extent { bytes, end })
    }
}

/// How much a list of pieces holds, and how far it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The bytes in all its blocks.
    pub bytes: u64,
    /// Where the furthest one ends.
    pub end: u64,
}

impl Extent {
    /// `None` if either overflows.
    #[inline]
    pub fn of(pieces: &[Piece]) -> Option<Extent> {
        pieces.iter().try_fold(Extent::default(), |all, piece| {
            let Extent { bytes, end } = match piece.counts {
                _ if piece.is_empty() => return Some(all),
                [_, 1, 1, 1] => piece.extent::<1>()?,
                _ => piece.extent::<4>()?,
            };
            Some(Extent { bytes: all.bytes.checked_add(bytes)?, end: all.end.max(end) })
        })
    }
}

/// Blocks that two lists have in step. Each pair gives the first list's figure, then the second's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where the first block is.
    pub starts: [u64; 2],
    /// From one block to the next.
    pub strides: [u64; 2],
    /// The bytes in a block; not zero.
    pub block: u64,
    /// How many blocks; not zero.
    pub count: u64,
}

/// Marks the last data word of a descriptor that holds its one row, and points at no lists.
const IN_DESCRIPTOR: u64 = 1 << 63;

impl Row {
    /// The row that two lists are, if it fits in a descriptor.
    #[inline(always)]
    pub fn of([first, second]: [&[Piece]; 2]) -> Option<Row> {
        let ([first], [second]) = (first, second) else { return None };
        let (block, count) = (first.block, u64::from(first.counts[0]));
        let strides = [first.strides[0], second.strides[0]];
        let is_row = |piece: &Piece| {
            (piece.start, piece.block, piece.counts) == (0, block, [count as u32, 1, 1, 1])
        };
        let fits = block > 0 && count > 0 && (block | count | strides[0] | strides[1]) >> 31 == 0;
        (fits && is_row(first) && is_row(second)).then_some(Row {
            starts: [0; 2],
            strides,
            block,
            count,
        })
    }

    /// The last two data words of a descriptor that holds a row from [`of`](Self::of).
    #[inline(always)]
    pub const fn to_words(self) -> [u64; 2] {
        [self.strides[0] | self.strides[1] << 32, self.block | self.count << 32 | IN_DESCRIPTOR]
    }

    /// The row that those words hold, if they do.
    #[inline(always)]
    pub fn from_words([strides, shape]: [u64; 2]) -> Option<Row> {
        let halves = |word: u64| [word & 0xffff_ffff, word >> 32];
        let [block, count] = halves(shape.checked_sub(IN_DESCRIPTOR)?);
        (block > 0 && count > 0).then(|| Row {
            starts: [0; 2],
            strides: halves(strides),
            block,
            count,
        })
    }

    /// The bytes in all its blocks.
    #[inline(always)]
    pub const fn bytes(self) -> u64 {
        self.block * self.count
    }

    /// From the start of its first block to the end of its last, in each list.
    #[inline(always)]
    pub fn spans(self) -> [u64; 2] {
        self.strides.map(|stride| (self.count - 1) * stride + self.block)
    }

    /// It as a piece of each list.
    #[inline(always)]
    pub fn pieces(self) -> [Piece; 2] {
        [0, 1].map(|list| Piece {
            start: self.starts[list],
            block: self.block,
            counts: [self.count as u32, 1, 1, 1],
            strides: [self.strides[list], 0, 0, 0],
        })
    }
}

/// A place among the bytes of a list of pieces that has an [`Extent`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    piece: usize,
    turns: [u32; 4],
    /// From the piece's start to the block, and from there to the place.
    block_at: u64,
    within: u64,
}

impl Cursor {
    /// Walks two lists in step, until either ends or `visit` fails.
    #[inline]
    pub fn pair<E>(
        (first, first_list): (&mut Cursor, &[Piece]),
        (second, second_list): (&mut Cursor, &[Piece]),
        mut visit: impl FnMut(Row) -> Result<(), E>,
    ) -> Result<(), E> {
        while let (Some(a), Some(b)) = (first.current(first_list), second.current(second_list)) {
            let block = (a.block - first.within).min(b.block - second.within);
            let (one, other) = (first.row(a, block), second.row(b, block));
            let count = one.2.min(other.2);
            visit(Row { starts: [one.0, other.0], strides: [one.1, other.1], block, count })?;
            first.advance(a, block, count);
            second.advance(b, block, count);
        }
        Ok(())
    }

    #[inline(always)]
    fn current<'a>(&mut self, list: &'a [Piece]) -> Option<&'a Piece> {
        while list.get(self.piece)?.is_empty() {
            self.piece += 1;
        }
        list.get(self.piece)
    }

    /// The start, stride and number of the blocks of this size that lie ahead.
    #[inline(always)]
    fn row(&self, piece: &Piece, block: u64) -> (u64, u64, u64) {
        let start = piece.start + self.block_at + self.within;
        if block == piece.block {
            (start, piece.strides[0], (piece.counts[0] - self.turns[0]).into())
        } else {
            (start, block, (piece.block - self.within) / block)
        }
    }

    #[inline(always)]
    fn advance(&mut self, piece: &Piece, block: u64, count: u64) {
        let mut turns = count as u32;
        if block != piece.block {
            self.within += block * count;
            if self.within < piece.block {
                return;
            }
            (self.within, turns) = (0, 1);
        }
        for level in 0..4 {
            let (turn, stride) = (&mut self.turns[level], piece.strides[level]);
            if *turn + turns < piece.counts[level] {
                *turn += turns;
                self.block_at += u64::from(turns) * stride;
                return;
            }
            self.block_at -= u64::from(std::mem::take(turn)) * stride;
            turns = 1;
        }
        self.piece += 1;
    }
}
