//! Memory that the card may touch: where it comes from, who keeps it alive, and how it is mapped.

mod account;
mod alarm;
mod arena;
mod buffer;
mod cache;
mod heap;
mod mapping;
mod maps;
mod pool;
mod probe;
mod sheet;
mod watcher;

pub(crate) use account::{Account, Charge, Pin, Share};
pub(crate) use alarm::Alarm;
pub(crate) use arena::Arena;
pub(crate) use buffer::Owner;
pub use buffer::{Buffer, Slice, Source};
pub(crate) use heap::Heap;
pub(crate) use maps::foreign::Reach;
pub(crate) use maps::{Hold, Local, Maps, OwnMap};
pub(crate) use pool::{Pool, Side, Slot};
pub(crate) use probe::probe;
pub(crate) use rustix::param::page_size;
pub use sheet::PinReport;
