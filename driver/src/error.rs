//! What can go wrong between the driver and a card.

use toroid_card::registers::{CONTRACT_REVISION, SETTLE_MILLIS};
use toroid_card::{BusError, ContextId, Node, Port, Torus};

use crate::vfio::Obstacle;

/// A card did not behave as its contract says, or could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// The bus failed.
    #[error(transparent)]
    Bus(#[from] BusError),
    /// The host is not set up for the card.
    #[error("{0}; {cure}", cure = .0.cure())]
    Obstacle(#[from] Obstacle),
    /// A cable does not lead where the torus needs it to.
    #[error(
        "in a {torus} torus, link {port} of node {} leads to node {}, but here it {}: give the \
         shape that is cabled, and the cards in the order of their nodes",
        .node.0,
        .expected.0,
        .found.map_or("has no cable".into(), |far| format!("leads to a card that calls itself node {}", far.0))
    )]
    #[allow(missing_docs)]
    Miscabled { torus: Torus, node: Node, port: Port, expected: Node, found: Option<Node> },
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
