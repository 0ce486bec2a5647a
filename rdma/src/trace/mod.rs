//! Traces: what each rank called, when, from where, and how long it computed in between.
//!
//! A job records one if [`Settings::trace`](crate::Settings::trace) names a file. [`Reader`]
//! streams it back as [`Record`]s. `docs/trace-format.md` gives the bytes, and every later release
//! must open what this one writes: to change them, raise [`VERSION`] and keep the old decoder.

mod block;
mod clock;
mod codec;
mod file;
mod numbering;
mod reader;
mod record;
mod recorder;
mod sites;
mod stack;
mod writer;

pub use block::{Marked, mark, unmark};
pub use file::{Header, VERSION, check_rereadable, fingerprint, is_pipe, is_trace, make_room};
pub use reader::{Entry, RankInfo, Reader, Streams};
pub use record::*;
pub(crate) use recorder::{Destination, Tracer};
pub(crate) use sites::Caller;
pub use writer::Writer;
