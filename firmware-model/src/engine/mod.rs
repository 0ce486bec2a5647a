//! One context of the card: its register page, and the engines behind it.

mod buffers;
mod collective;
mod commands;
mod fifo;
mod initiator;
mod lane;
mod mmu;
mod pieces;
mod report;
mod running;
mod target;

use toroid_card::Iova;
use toroid_card::bus::Sweep;
use toroid_card::registers::{ContextState, context};

use crate::{Host, Identity, Wire};
use running::{Breakdown, Running};

/// What the host has written to the registers that `ENABLE` reads.
#[derive(Clone, Copy, Debug, Default)]
struct Setup {
    descriptor_ring: Iova,
    descriptor_entries: u64,
    event_ring: Iova,
    event_entries: u64,
    status_block: Iova,
    peer_table: Iova,
    identity: Identity,
}

/// One context. It has no thread: it works when a register is written or it is polled.
pub struct Engine<H: Host, W: Wire> {
    running: Option<Running<H, W>>,
    host: H,
    wire: W,
    setup: Setup,
    faulted: bool,
}

impl<H: Host, W: Wire> Engine<H, W> {
    /// A stopped context.
    pub fn new(host: H, wire: W) -> Self {
        Engine { running: None, host, wire, setup: Setup::default(), faulted: false }
    }

    /// Its side of the bus.
    pub fn host(&self) -> &H {
        &self.host
    }

    /// Its side of the bus, to change its maps.
    #[inline(always)]
    pub fn host_mut(&mut self) -> &mut H {
        &mut self.host
    }

    /// Its side of the network.
    pub fn wire_mut(&mut self) -> &mut W {
        &mut self.wire
    }

    /// Reads a register in the context's page.
    pub fn read(&mut self, offset: usize) -> u64 {
        let value = match offset {
            context::STATE if self.running.is_some() => ContextState::Running as u64,
            context::STATE if self.faulted => ContextState::Faulted as u64,
            context::STATE => ContextState::Stopped as u64,
            _ => self.host.counters().read(offset),
        };
        self.host.counters().register_reads.add(1);
        value
    }

    /// Writes a register in the context's page.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, value: u64) {
        match offset {
            context::DOORBELL => self.doorbell(),
            _ => self.configure(offset, value),
        }
    }

    /// Takes at most one request from each peer, and whatever replies have come. Returns whether
    /// anything moved.
    #[inline(never)]
    pub fn poll(&mut self) -> bool {
        let Some(running) = &mut self.running else { return false };
        let progressed = running.poll(&self.host, &mut self.wire);
        if progressed {
            self.host.raise_armed();
        }
        progressed
    }

    /// Does all that can be done now, and chases the peers that it is waiting for.
    pub fn sweep(&mut self) -> Sweep {
        let Some(running) = &mut self.running else { return Sweep::default() };
        let sweep = running.sweep(&self.host, &mut self.wire);
        if sweep.progressed {
            self.host.raise_armed();
        }
        sweep
    }

    /// Stops the context, as a write of 0 to `ENABLE` does.
    pub fn stop(&mut self) {
        self.faulted = false;
        if let Some(running) = self.running.take() {
            running.dismantle(&mut self.wire);
            self.wire.stop();
        }
    }

    // Not inlined, so that a profile shows where the host's work ends and the card's begins.
    #[inline(never)]
    fn doorbell(&mut self) {
        let Some(running) = &mut self.running else { return };
        if !running.fetch_one(&self.host, &mut self.wire) {
            self.fetch();
        }
        self.host.counters().doorbells.add(1);
        self.host.raise_armed();
    }

    #[inline(never)]
    fn fetch(&mut self) {
        if let Some(running) = &mut self.running
            && let Err(Breakdown) = running.fetch(&self.host, &mut self.wire)
        {
            self.break_down();
        }
    }

    /// Stops the context and leaves it `Faulted`.
    #[cold]
    pub fn break_down(&mut self) {
        self.stop();
        self.faulted = true;
    }

    fn configure(&mut self, offset: usize, value: u64) {
        let setup = &mut self.setup;
        let narrow = u32::try_from(value).unwrap_or(u32::MAX);
        match offset {
            context::ARM => self.host.arm(value),
            context::ENABLE if value == 0 => self.stop(),
            context::ENABLE if self.running.is_none() => {
                self.running = Running::start(&self.host, &mut self.wire, setup).ok();
                self.faulted = self.running.is_none();
            }
            context::DESCRIPTOR_RING => setup.descriptor_ring = Iova(value),
            context::DESCRIPTOR_ENTRIES => setup.descriptor_entries = value,
            context::EVENT_RING => setup.event_ring = Iova(value),
            context::EVENT_ENTRIES => setup.event_entries = value,
            context::STATUS_BLOCK => setup.status_block = Iova(value),
            context::PEER_TABLE => setup.peer_table = Iova(value),
            context::PEER_COUNT => setup.identity.peers = narrow,
            context::OWN_INDEX => setup.identity.index = narrow,
            context::JOB_KEY => setup.identity.job_key = value as u32,
            _ => {}
        }
    }
}

impl<H: Host, W: Wire> Drop for Engine<H, W> {
    fn drop(&mut self) {
        self.stop();
    }
}
