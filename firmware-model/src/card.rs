//! Page 0 of BAR 0: the registers of the card as a whole.

use toroid_card::host::MAX_BUFFERS;
use toroid_card::registers::{
    CARD_ID, CONTRACT_REVISION, Capabilities, LINK_BLOCK_BYTES, LINK_BLOCKS, LinkState,
    SCRATCH_REGISTERS, Shape, card, link,
};
use toroid_card::{BusError, Node, Port, Torus};

/// How many contexts a modelled card has, unless its fabric says otherwise.
pub const MODEL_CONTEXTS: u16 = 256;

/// The state behind the card registers.
#[derive(Debug)]
pub struct CardRegisters {
    contexts: u16,
    shape: u64,
    node: u64,
    scratch: [u64; SCRATCH_REGISTERS],
}

impl CardRegisters {
    /// A card with so many contexts, fresh from reset.
    pub fn new(contexts: u16) -> CardRegisters {
        CardRegisters { contexts, shape: 0, node: 0, scratch: [0; SCRATCH_REGISTERS] }
    }

    /// The torus and the place in it that the host has written.
    pub fn place(&self) -> (Torus, Node) {
        (Shape::from(self.shape).torus().unwrap_or(Torus::SINGLE), Node(self.node as u16))
    }

    /// Reads a register. The fabric answers for links, given the port and the offset in its block.
    pub fn read(&self, offset: usize, link: impl FnOnce(Port, usize) -> u64) -> u64 {
        match offset {
            card::ID => CARD_ID,
            card::REVISION => CONTRACT_REVISION,
            card::CAPABILITIES => Capabilities::new()
                .with_contexts(self.contexts)
                .with_buffers(MAX_BUFFERS)
                .with_atomics(true)
                .with_paging(true)
                .with_collectives(true)
                .with_pieces(true)
                .with_modelled(true)
                .into(),
            card::READY => 1,
            card::SHAPE => self.shape,
            card::NODE => self.node,
            LINK_BLOCKS.. => Port::ALL
                .get((offset - LINK_BLOCKS) / LINK_BLOCK_BYTES)
                .map_or(0, |&port| link(port, offset % LINK_BLOCK_BYTES)),
            _ => scratch_index(offset).map_or(0, |index| self.scratch[index]),
        }
    }

    /// The `STATE` or `NEIGHBOR` register of a link that cannot fail; `None` for other registers.
    pub fn healthy_link(&self, port: Port, offset: usize) -> Option<u64> {
        let (torus, node) = self.place();
        match (offset, torus.neighbor(node, port)) {
            (link::STATE, Some(_)) => Some(LinkState::Up as u64),
            (link::STATE, None) => Some(LinkState::Absent as u64),
            (link::NEIGHBOR, neighbor) => Some(neighbor.map_or(0, |node| node.0.into())),
            _ => None,
        }
    }

    /// Writes a register. Returns whether that was a reset, which the fabric must complete.
    #[must_use]
    pub fn write(&mut self, offset: usize, value: u64) -> bool {
        match offset {
            card::RESET if value == 1 => {
                *self = CardRegisters::new(self.contexts);
                return true;
            }
            card::SHAPE => self.shape = value,
            card::NODE => self.node = value,
            _ => {
                if let Some(index) = scratch_index(offset) {
                    self.scratch[index] = value;
                }
            }
        }
        false
    }
}

pub(crate) fn contexts_exhausted(contexts: u16) -> BusError {
    BusError::Exhausted(format!(
        "all {contexts} contexts of the card are in use: finalize an endpoint first"
    ))
}

fn scratch_index(offset: usize) -> Option<usize> {
    offset
        .checked_sub(card::SCRATCH)
        .map(|bytes| bytes / 8)
        .filter(|&index| index < SCRATCH_REGISTERS)
}
