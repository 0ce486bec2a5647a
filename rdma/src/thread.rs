//! The library's own threads.

use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{Error, Result};

/// Starts a thread that takes no signals, so that the program's reach the program.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(name.into()).stack_size(512 << 10).spawn(body))?
        .map_err(Error::during("start a thread"))
}

/// Calls `start` with every signal blocked, which any thread that it starts inherits.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> Result<T> {
    let mask = SigSet::all()
        .thread_swap_mask(SigmaskHow::SIG_SETMASK)
        .map_err(Error::during("block signals"))?;
    let started = start();
    mask.thread_set_mask().map_err(Error::during("restore the signal mask"))?;
    Ok(started)
}

/// Locks a mutex whose data stays valid if a holder panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
