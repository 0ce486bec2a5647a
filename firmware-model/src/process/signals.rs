//! A modelled context's interrupts: futex words that its peers can reach.
//!
//! Whoever gives a context work publishes it and then reads `armed`, with no fence between. The
//! side that is going to sleep pays for both, with `membarrier`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, futex, membarrier};
use toroid_card::Interrupt;
use toroid_card::registers::Vector;

use super::Panel;

/// The interrupt state of one context.
#[derive(Debug)]
#[repr(C)]
pub struct Signals {
    armed: AtomicU32,
    raised: [AtomicU32; 2],
}

impl Signals {
    /// Lets other processes' [`fence_peers`](Self::fence_peers) reach this one. It is quickest
    /// while the process has one thread.
    pub fn accept_fences() -> io::Result<()> {
        Ok(membarrier(MembarrierCommand::RegisterGlobalExpedited)?)
    }

    /// Runs a full memory barrier on every thread of every process that has a modelled card.
    pub fn fence_peers() {
        membarrier(MembarrierCommand::GlobalExpedited).expect("membarrier worked at start-up");
    }

    pub(super) fn arm(&self, vectors: u64) {
        let vectors = vectors as u32 & 0b11;
        if self.armed.fetch_or(vectors, SeqCst) & vectors != vectors {
            Signals::fence_peers();
        }
    }

    /// Whether a thread of the context is asleep, or about to be.
    pub fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) != 0
    }

    /// Wakes whoever has armed a vector. Call it after publishing work for the context.
    #[inline(always)]
    pub fn raise_armed(&self) {
        compiler_fence(SeqCst);
        if self.armed.load(Relaxed) != 0 {
            self.disarm_and_raise();
        }
    }

    #[cold]
    fn disarm_and_raise(&self) {
        let armed = u64::from(self.armed.swap(0, AcqRel));
        Vector::ALL.into_iter().filter(|v| armed & v.bit() != 0).for_each(|v| self.raise(v));
    }

    /// Wakes whoever waits for `vector`, armed or not.
    pub fn raise(&self, vector: Vector) {
        let raised = &self.raised[vector as usize];
        raised.fetch_add(1, Release);
        let _ = futex::wake(raised, futex::Flags::empty(), i32::MAX as u32);
    }
}

pub(super) struct Line {
    pub panel: Arc<Panel>,
    pub vector: Vector,
}

impl Line {
    fn word(&self) -> &AtomicU32 {
        &self.panel.header().signals.raised[self.vector as usize]
    }
}

impl Interrupt for Line {
    fn ticket(&self) -> u32 {
        self.word().load(Acquire)
    }

    fn wait(&self, ticket: u32, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // Raised, timed out or interrupted: the caller looks for itself.
        let _ = futex::wait(self.word(), futex::Flags::empty(), ticket, timeout.as_ref());
    }

    fn raise(&self) {
        self.panel.header().signals.raise(self.vector);
    }
}
