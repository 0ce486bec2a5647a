//! One PCI function: configuration space, and BAR 0 with an engine behind each context's page.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use toroid_card::bus::Sweep;
use toroid_card::pci::PciId;
use toroid_card::registers::{PAGE_BYTES, Vector};
use toroid_card::{ContextId, Node, Port, Torus};

use super::CONTEXTS;
use super::config::ConfigSpace;
use super::host::{PciHost, Slot};
use super::wire::CabledWire;
use crate::routed::LocalTorus;
use crate::{CardRegisters, Engine, Host, lock};

type Context = Engine<PciHost, CabledWire>;

pub(super) struct PciCard {
    pub config: ConfigSpace,
    pub slot: Arc<Mutex<Slot>>,
    pub registers: Arc<Mutex<CardRegisters>>,
    /// Those that have been touched since the last reset, by page.
    contexts: BTreeMap<usize, Context>,
    network: LocalTorus,
    place: (Torus, Node),
}

impl PciCard {
    pub fn new(id: PciId, network: LocalTorus, place: (Torus, Node)) -> PciCard {
        PciCard {
            config: ConfigSpace::new(id),
            slot: Arc::default(),
            registers: Arc::new(Mutex::new(CardRegisters::new(CONTEXTS))),
            contexts: BTreeMap::new(),
            network,
            place,
        }
    }

    /// A function-level reset. Maps and eventfds are the virtual machine's, and stay.
    pub fn reset(&mut self) {
        self.stop();
        *lock(&self.registers) = CardRegisters::new(CONTEXTS);
        self.config.reset();
        lock(&self.slot).memory.is_bus_master = false;
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        if self.config.write(offset, data) {
            self.reset();
        }
        lock(&self.slot).memory.is_bus_master = self.config.is_bus_master();
        if !self.config.is_bus_master() {
            self.contexts.values_mut().for_each(Context::stop);
        }
    }

    /// Reads a register in BAR 0. `link` answers for a port and an offset in its block.
    pub fn read(&mut self, offset: usize, link: impl FnOnce(Port, usize) -> u64) -> u64 {
        match offset / PAGE_BYTES {
            _ if !self.config.answers_memory() => u64::MAX,
            0 => lock(&self.registers).read(offset, link),
            page => self.context(page).map_or(0, |context| context.read(offset % PAGE_BYTES)),
        }
    }

    pub fn write(&mut self, offset: usize, value: u64) {
        match offset / PAGE_BYTES {
            _ if !self.config.answers_memory() => {}
            0 => {
                if lock(&self.registers).write(offset, value) {
                    self.stop();
                }
            }
            page => {
                if let Some(context) = self.context(page) {
                    context.write(offset % PAGE_BYTES, value);
                    check_rings(context);
                }
            }
        }
    }

    /// Gives every context a turn.
    pub fn sweep(&mut self) -> impl Iterator<Item = Sweep> {
        self.contexts.values_mut().map(|context| {
            let sweep = context.sweep();
            check_rings(context);
            sweep
        })
    }

    fn stop(&mut self) {
        self.contexts.clear();
        self.network.reset(self.place.1);
    }

    fn context(&mut self, page: usize) -> Option<&mut Context> {
        let id = ContextId(u16::try_from(page - 1).ok().filter(|&number| number < CONTEXTS)?);
        Some(self.contexts.entry(page).or_insert_with(|| {
            let wire = self.network.wire(self.place.1, id, || {});
            let wire = CabledWire { wire, place: self.place, registers: self.registers.clone() };
            Engine::new(PciHost::new(self.slot.clone(), id), wire)
        }))
    }
}

fn check_rings(context: &mut Context) {
    if context.host().has_lost_a_ring() {
        context.break_down();
        Vector::ALL.into_iter().for_each(|vector| context.host().raise(vector));
    }
}
