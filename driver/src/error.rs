//! What can go wrong between the driver and a card.

use toroid_card::registers::{CONTRACT_REVISION, SETTLE_MILLIS};
use toroid_card::{BusError, ContextId};

/// A card did not behave as its contract says, or could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// The bus failed.
    #[error(transparent)]
    Bus(#[from] BusError),
    /// Nothing answers register reads.
    #[error("the card's registers read as all ones: it has left the bus; reseat it or reboot")]
    Gone,
    /// Something else does.
    #[error("the device's ID register reads {0:#x}: it is not a Toroid card")]
    NotToroid(u64),
    /// The card follows another contract.
    #[error(
        "the card has revision {0} and this driver needs {CONTRACT_REVISION}: update one of them"
    )]
    Revision(u64),
    /// The card took too long.
    #[error("the card did not {0} within {SETTLE_MILLIS} ms: its gateware is stuck; reload it")]
    Stuck(&'static str),
    /// The card stopped a context.
    #[error("the card faulted context {}: it cannot reach the rings; check the IOMMU's log", .0.0)]
    Faulted(ContextId),
}
