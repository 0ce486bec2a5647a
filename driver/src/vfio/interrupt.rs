//! MSI-X vectors, delivered on eventfds.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use toroid_card::pci::msix_vector;
use toroid_card::registers::{SETTLE_MILLIS, Vector};
use toroid_card::{BusError, ContextId, Interrupt};
use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_TYPE, vfio_irq_set,
};

/// In place of an eventfd: the vector stays masked.
const NOBODY: RawFd = -1;

nix::ioctl_write_ptr_bad!(
    set_irqs,
    nix::request_code_none!(VFIO_TYPE, VFIO_BASE + 10),
    vfio_irq_set
);

/// vfio-ioctls sets vectors only from 0 on, and only in the process that opened the device.
fn route(device: BorrowedFd<'_>, first: u32, eventfds: &[RawFd]) -> io::Result<()> {
    let size = (size_of::<vfio_irq_set>() + size_of_val(eventfds)) as u32;
    let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    let mut request = vec![size, flags, VFIO_PCI_MSIX_IRQ_INDEX, first, eventfds.len() as u32];
    request.extend(eventfds.iter().map(|&fd| fd as u32));
    // SAFETY: the words are a `vfio_irq_set` and its data, which the kernel only reads.
    match unsafe { set_irqs(device.as_raw_fd(), request.as_ptr().cast()) }? {
        0 => Ok(()),
        spare => Err(io::Error::other(format!("the host has only {spare} vectors to spare"))),
    }
}

/// Sizes the table once, with every vector masked, so that each context can take its own later.
pub(super) fn enable_msix(device: BorrowedFd<'_>, contexts: usize) -> Result<(), BusError> {
    route(device, 0, &vec![NOBODY; contexts * Vector::ALL.len()])
        .map_err(BusError::during("enable the card's interrupts"))
}

/// Masks a context's vectors.
pub(super) fn disconnect(device: BorrowedFd<'_>, context: ContextId) {
    // If this fails, the kernel signals an eventfd that nobody reads.
    let _ = route(device, msix_vector(context, Vector::Waiter), &Vector::ALL.map(|_| NOBODY));
}

/// One vector. Of the threads that wait for it, one polls the eventfd and wakes the rest.
pub(super) struct Line {
    eventfd: OwnedFd,
    longest_sleep: Option<Duration>,
    raised: AtomicU32,
    is_polled: Mutex<bool>,
    polled: Condvar,
}

impl Line {
    pub fn connect(
        device: BorrowedFd<'_>,
        context: ContextId,
        vector: Vector,
    ) -> Result<Line, BusError> {
        let connect = |line: Line| {
            route(device, msix_vector(context, vector), &[line.eventfd.as_raw_fd()]).map(|()| line)
        };
        Line::new(vector).and_then(connect).map_err(BusError::during("take a context's interrupts"))
    }

    fn new(vector: Vector) -> io::Result<Line> {
        Ok(Line {
            eventfd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            // A card that has left the bus raises nothing. The waiter finds out when it next arms.
            longest_sleep: (vector == Vector::Waiter).then(|| Duration::from_millis(SETTLE_MILLIS)),
            raised: AtomicU32::new(0),
            is_polled: Mutex::new(false),
            polled: Condvar::new(),
        })
    }
}

impl Interrupt for Line {
    fn ticket(&self) -> u32 {
        self.raised.load(Acquire)
    }

    fn wait(&self, ticket: u32, timeout: Option<Duration>) {
        let lock = || self.is_polled.lock().unwrap_or_else(PoisonError::into_inner);
        let timeout = timeout.into_iter().chain(self.longest_sleep).min();
        let mut is_polled = lock();
        if self.ticket() != ticket {
            return;
        }
        if std::mem::replace(&mut *is_polled, true) {
            return drop(self.polled.wait_timeout(is_polled, timeout.unwrap_or(Duration::MAX)));
        }
        drop(is_polled);
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        if poll(&mut [PollFd::new(&self.eventfd, PollFlags::IN)], timeout.as_ref()) == Ok(1) {
            let _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
            self.raised.fetch_add(1, Release);
        }
        *lock() = false;
        self.polled.notify_all();
    }

    fn raise(&self) {
        // It fails only when the count is full, and so already wakes.
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_interrupt_wakes_every_thread_that_held_a_ticket() {
        let line = Line::new(Vector::Service).unwrap();
        for round in 0..50 {
            let ticket = line.ticket();
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| {
                        while line.ticket() == ticket {
                            line.wait(ticket, None);
                        }
                    });
                }
                std::thread::sleep(Duration::from_micros(round * 10));
                line.raise();
            });
            assert_eq!(line.ticket(), ticket + 1);
        }
    }

    #[test]
    fn a_waiter_wakes_though_a_lost_card_raises_nothing() {
        let line = Line::new(Vector::Waiter).unwrap();
        line.wait(0, None);
        assert_eq!(line.ticket(), 0);
    }
}
