//! Which collective a member is in, as one word that the card compares among all members.

use std::fmt;

use toroid_card::combine::{Op, Scalar};

use crate::Error;
use crate::error::error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    AllToAll,
    /// The team has been dropped.
    Free,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub kind: Kind,
    pub scalar: Scalar,
    pub op: Op,
    pub root: u32,
    pub len: u64,
}

impl Call {
    #[inline]
    pub fn new(kind: Kind, len: usize) -> Call {
        Call { kind, scalar: Scalar::U64, op: Op::Or, root: 0, len: len as u64 }
    }

    #[inline]
    pub fn reduces(self) -> bool {
        matches!(self.kind, Kind::Reduce | Kind::Allreduce)
    }

    /// It keeps the low 35 bits of the length.
    #[inline]
    pub fn tag(self) -> u64 {
        let Call { kind, scalar, op, root, len } = self;
        kind as u64 | (scalar as u64) << 3 | (op as u64) << 6 | u64::from(root) << 9 | len << 29
    }

    /// The error for members that are in the calls with these tags.
    #[cold]
    pub fn mismatch(tags: [u64; 2]) -> Error {
        let [one, other] = tags.map(Call::from_tag);
        error!(Invalid, "one rank is in {one}, but another is in {other}")
    }

    fn from_tag(tag: u64) -> Call {
        use Kind::*;
        let field = |shift: u32| (tag >> shift) as u8 & 7;
        let kinds = [Barrier, Broadcast, Reduce, Allreduce, Allgather, AllToAll, Free];
        Call {
            kind: kinds.get(usize::from(field(0))).copied().unwrap_or(Barrier),
            scalar: Scalar::from_bits(field(3)),
            op: Op::from_bits(field(6)),
            root: (tag >> 9) as u32 & 0xf_ffff,
            len: tag >> 29,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Call { kind, scalar, op, root, len } = *self;
        let count = len / scalar.bytes() as u64;
        match kind {
            Kind::Barrier => write!(f, "a barrier or finalize"),
            Kind::Broadcast => write!(f, "a broadcast of {len} bytes from member {root}"),
            Kind::Reduce => write!(f, "a reduce ({op:?}) of {count} {scalar:?} to member {root}"),
            Kind::Allreduce => write!(f, "an allreduce ({op:?}) of {count} {scalar:?}"),
            Kind::Allgather => write!(f, "an allgather of {len} bytes each"),
            Kind::AllToAll => write!(f, "an all-to-all of {len} bytes each"),
            Kind::Free => write!(f, "none, having freed the team"),
        }
    }
}
