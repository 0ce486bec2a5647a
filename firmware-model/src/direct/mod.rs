//! The `direct` fabric: every card on one host is one step from every other.
//!
//! A doorbell runs the engine in the caller's thread. Where the target's buffer is in a memfd, the
//! engine copies straight into it; otherwise the bytes go through a ring in the target's panel,
//! and its own engine copies them out while more are on their way.

mod attach;
mod channel;
mod directory;
mod forecast;
mod imports;
mod layout;
mod link;
mod lookout;
mod runway;
mod view;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use toroid_card::{Bus, BusError, ContextId};

use crate::process::{ModelContext, Panel};
use crate::{CardRegisters, LinkCounters, MODEL_CONTEXTS};
use layout::Layout;
pub use link::DirectLink;
pub use wire::DirectWire;

/// One rank's view of its modelled card.
pub struct DirectBus {
    card: Arc<Card>,
    layout: Layout,
}

struct Card(Mutex<CardState>);

struct CardState {
    registers: CardRegisters,
    contexts: Vec<Option<Arc<Panel>>>,
    /// What contexts that are gone have sent.
    past: [LinkCounters; 6],
    is_crowded: bool,
}

impl Card {
    fn lock(&self) -> MutexGuard<'_, CardState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn release(&self, context: ContextId) {
        let mut state = self.lock();
        if let Some(panel) = state.contexts[usize::from(context.0)].take() {
            state.past.iter().zip(&panel.header().links).for_each(|(past, own)| past.absorb(own));
        }
    }
}

impl DirectBus {
    /// A card whose contexts will each have `peers` peers.
    pub fn new(peers: u32) -> DirectBus {
        let state = CardState {
            registers: CardRegisters::new(MODEL_CONTEXTS),
            contexts: vec![None; MODEL_CONTEXTS.into()],
            past: Default::default(),
            is_crowded: false,
        };
        DirectBus { card: Arc::new(Card(Mutex::new(state))), layout: Layout::new(peers) }
    }

    /// Says how many ranks share each core. Links and buffers that are made later act on it.
    pub fn set_crowding(&self, ranks_per_core: u32) {
        self.card.lock().is_crowded = ranks_per_core > 1;
    }
}

impl Bus for DirectBus {
    type Context = ModelContext<DirectWire>;

    fn read(&self, offset: usize) -> u64 {
        let state = self.card.lock();
        state.registers.read(offset, |port, offset| {
            let live = state.contexts.iter().flatten().map(|panel| &panel.header().links[..6]);
            let counted =
                live.chain([&state.past[..]]).map(|links| links[port.index()].read(offset));
            state.registers.healthy_link(port, offset).unwrap_or_else(|| counted.sum())
        })
    }

    fn write(&self, offset: usize, value: u64) {
        let mut state = self.card.lock();
        if state.registers.write(offset, value) {
            state.past.iter().for_each(LinkCounters::clear);
        }
    }

    fn claim_context(&self) -> Result<Self::Context, BusError> {
        let (id, panel, wire) = self.claim_wire()?;
        Ok(ModelContext::new(id, panel, wire))
    }
}

impl DirectBus {
    pub(crate) fn claim_wire(&self) -> Result<(ContextId, Arc<Panel>, DirectWire), BusError> {
        let mut state = self.card.lock();
        let free = state.contexts.iter().position(Option::is_none);
        let free = free.ok_or_else(|| crate::card::contexts_exhausted(MODEL_CONTEXTS))?;
        let (id, place) = (ContextId(free as u16), state.registers.place());
        let panel = Arc::new(Panel::create("direct", place, id, self.layout.bytes())?);
        state.contexts[free] = Some(panel.clone());
        let wire = DirectWire::new(self.card.clone(), id, place, panel.clone(), self.layout);
        Ok((id, panel, wire))
    }
}
