//! The card in software.
//!
//! It sees what a card would, register accesses and mapped memory, and knows nothing of the driver
//! or the API. One [`Engine`] is one context: it stands between a [`Host`], which is its side of
//! the bus, and a [`Wire`], which carries its packets. A fabric is a choice of those two.

pub mod direct;
pub mod pci;
pub mod peer;
pub mod process;
pub mod routed;
pub mod router;
pub mod tcp;

mod card;
mod counters;
mod distance;
mod engine;
mod host;
pub mod prefetch;
mod wire;

pub use card::{CardRegisters, MODEL_CONTEXTS};
pub use counters::{ContextCounters, Counter, LinkCounters};
pub use distance::Distance;
pub use engine::Engine;
pub use host::{Backing, Fault, Home, Host};
pub use wire::{Identity, Link, Remote, Wire};

/// Locks a mutex whose data stays valid if a holder panics.
#[inline]
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
