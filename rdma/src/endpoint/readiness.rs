//! The descriptor that event loops poll. The service thread sets it; an empty poll clears it.

use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use toroid_card::registers::Vector;

use super::lifecycle::Inner;
use super::state::State;
use crate::{Error, Event, Result};

pub(super) struct Readiness {
    fd: Arc<EventFd>,
    signalled: bool,
}

impl Inner {
    pub fn event_fd(&self) -> Result<&EventFd> {
        let mut state = self.state.lock();
        if let Some(fd) = self.event_fd.get() {
            return Ok(fd);
        }
        let fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(Error::during("make a descriptor for events"))?;
        state.context.arm(Vector::Service)?;
        let fd = self.event_fd.get_or_init(|| Arc::new(fd));
        state.readiness = Some(Readiness { fd: fd.clone(), signalled: false });
        state.sweep();
        state.signal_readiness();
        Ok(fd)
    }
}

impl State {
    /// Whether an event loop may be waiting for the next event.
    pub fn awaits_readiness(&self) -> bool {
        self.readiness.as_ref().is_some_and(|readiness| !readiness.signalled)
    }

    pub fn signal_readiness(&mut self) {
        if let Some(readiness) = &mut self.readiness
            && !readiness.signalled
            && !self.store.is_empty()
        {
            readiness.signalled = readiness.fd.write(1).is_ok();
        }
    }

    /// Clears the descriptor, unless an event has come after all, which is then returned.
    pub fn clear_readiness(&mut self) -> Result<Option<Event>> {
        self.context.arm(Vector::Service)?;
        self.sweep();
        if !self.store.is_empty() {
            self.signal_readiness();
            return Ok(self.take_event());
        }
        if let Some(readiness) = &mut self.readiness
            && std::mem::take(&mut readiness.signalled)
        {
            // It fails only if the program has read it, which leaves it clear as well.
            let _ = readiness.fd.read();
        }
        Ok(None)
    }
}
