//! Events: what a context tells its host.

use crate::{BufferKey, Opcode};

codes! {
    /// How an operation ended.
    Status else Unsupported {
        /// It worked.
        Ok = 0,
        /// The range passes the buffer's end, or overflows.
        Bounds = 1,
        /// The buffer table has no such key, or it is that of a `Receive` buffer.
        Stale = 2,
        /// The buffer is read-only.
        Access = 3,
        /// The send was longer than the buffer that took it, which holds its first bytes.
        Truncated = 4,
        /// The send found no `Receive` buffer, or followed one that found none.
        NoBuffer = 5,
        /// The bus refused an access to host memory, at either end.
        Fault = 6,
        /// No one extent of a paged buffer holds the whole range.
        NotPresent = 7,
        /// The host abandoned the peer, or its context is gone.
        PeerDead = 8,
        /// Failed links leave no route.
        Unreachable = 9,
        /// The descriptor is malformed, or needs a feature that the card lacks.
        Unsupported = 10,
        /// The card ran out of memory or another resource.
        Exhausted = 11,
        /// The address of an atomic's word is not a multiple of its length.
        Misaligned = 12,
        /// The parties to a `Combine` gave different tags.
        Mismatch = 13,
    }
}

codes! {
    /// What an event reports.
    EventKind else Invalid {
        /// Never written.
        Invalid = 0,
        /// One of this context's descriptors retired, and was signalled or failed. The fields are
        /// the descriptor's.
        Completed = 1,
        /// A peer's put or atomic has landed, whole.
        Written = 2,
        /// A peer's get has finished reading, and its bytes are in that peer's memory.
        Read = 3,
        /// A peer's send has used up a `Receive` buffer; `length` is the bytes stored. It is
        /// raised whether or not the send had `notify`.
        Received = 4,
        /// A peer's `Message`.
        Message = 5,
        /// A peer that answered a send with `NoBuffer` has exposed a `Receive` buffer. If `key`
        /// is not zero, it has set that one aside, which has `length` bytes.
        Ready = 6,
        /// The `Combine` with this `key` has ended. Its result is the four words from `offset`.
        Combined = 7,
        /// With `Unreachable`: some node has had no route from this one for a second. With `Ok`:
        /// every node has one again.
        Partition = 8,
    }
}

word! {
    /// The first word of an [`Event`].
    EventControl {
        /// The ring's phase bit.
        phase: bool = 1,
        /// An `EventKind`.
        kind: EventKind = 7,
        /// A `Status`.
        status: Status = 8,
        /// For `Completed`: the descriptor's `Opcode`.
        opcode: Opcode = 4,
        /// For `Completed`: the descriptor's `mark`.
        mark: bool = 1,
        /// For `Completed` and `Received`: the descriptor's `notify`.
        notify: bool = 1,
        /// For `Completed`: the descriptor was a `Segment`.
        segment: bool = 1,
        /// Zero.
        __: u16 = 9,
        /// The other end's index in the peer table.
        peer: u32 = 32,
    }
}

layout! {
    /// One entry of the event ring.
    Event {
        /// An `EventControl`.
        control: EventControl,
        /// The buffer that the transfer named or took.
        key: BufferKey,
        /// Where in that buffer the transfer began.
        offset: u64,
        /// The initiator's tag.
        tag: u64,
        /// The length of the transfer.
        length: u64,
        /// For `Completed`: the count that its retirement brings the peer, or the commands, to.
        retired: u64,
        /// Zero.
        _reserved: [u64; 2],
    }
}
