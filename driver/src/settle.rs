//! Waiting for the card, for no longer than the contract allows it.

use std::time::{Duration, Instant};

use toroid_card::registers::SETTLE_MILLIS;

use crate::DriverError;

/// Repeats `done` until it holds. `action` follows "the card did not".
pub(crate) fn settle(
    action: &'static str,
    mut done: impl FnMut() -> Result<bool, DriverError>,
) -> Result<(), DriverError> {
    let deadline = Instant::now() + Duration::from_millis(SETTLE_MILLIS);
    loop {
        // Read first, so that a thread that lost the CPU for a while still gets a last look.
        let late = Instant::now() > deadline;
        match (done()?, late) {
            (true, _) => return Ok(()),
            (false, true) => return Err(DriverError::Stuck(action)),
            (false, false) => std::thread::yield_now(),
        }
    }
}

/// A value read from a register, unless it is what a missing card gives.
pub(crate) fn present(value: u64) -> Result<u64, DriverError> {
    if value == u64::MAX { Err(DriverError::Gone) } else { Ok(value) }
}
