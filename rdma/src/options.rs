//! The choices that come with a transfer or a registration.

/// A transfer's tag, and which ends hear of it. By default the tag is 0 and both do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    /// Copied to the events at both ends.
    pub tag: u64,
    /// Whether the initiator gets an event on success. It hears of a failure regardless.
    pub local_event: bool,
    /// Whether the target gets an event.
    pub remote_event: bool,
}

impl Options {
    /// The defaults.
    #[inline]
    pub const fn new() -> Options {
        Options { tag: 0, local_event: true, remote_event: true }
    }

    /// With this tag.
    #[inline]
    pub const fn tag(self, tag: u64) -> Options {
        Options { tag, ..self }
    }

    /// With no event at the initiator, unless it fails.
    #[inline]
    pub const fn no_local_event(self) -> Options {
        Options { local_event: false, ..self }
    }

    /// With no event at the target.
    #[inline]
    pub const fn no_remote_event(self) -> Options {
        Options { remote_event: false, ..self }
    }
}

impl Default for Options {
    fn default() -> Options {
        Options::new()
    }
}

/// What peers may do to a registered buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Put and get.
    ReadWrite,
    /// Only get.
    ReadOnly,
}
