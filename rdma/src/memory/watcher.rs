//! Learns from the kernel when private anonymous memory is unmapped, moved or discarded.
//!
//! Mappings are registered with a userfaultfd in write-protect mode, with nothing protected, so no
//! access ever faults. A thread that changes one sleeps until the monitor has read the event. That
//! may be inside `free`, so neither the monitor nor any holder of its lock allocates or frees.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER};
use memmap2::{MmapMut, UncheckedAdvice};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use super::mapping::Mapping;
use super::{Alarm, page_size};
use crate::Result;
use crate::settings::{KEEP_PINS, variable};
use crate::thread::{lock, spawn};

/// How many changes are remembered. A reader that falls further behind must forget everything.
const LOG: usize = 256;

/// Service threads are woken this long after a change, to undo its pins. A program that is using its
/// endpoint has undone them by then.
const ALARM_MILLIS: u8 = 100;

/// In a debug build, this variable makes the watcher miss every change once it has been tested, to
/// show that the tests of staleness can fail.
const BLIND: &str = "TOROID_TEST_BLIND_WATCHER";

pub(super) struct Watcher {
    fd: OwnedFd,
    /// Rises before the event is read, and so before the call that caused it returns.
    changes: AtomicU64,
    log: Mutex<[(usize, usize); LOG]>,
    /// The kernel has been seen to answer [`Standing::Unsettled`] while an event was unread.
    shows_unread: AtomicBool,
    blind: AtomicBool,
}

/// One of the process's mappings.
pub(super) struct Area {
    pub range: Range<usize>,
    pub is_watched: bool,
}

/// What the kernel says of some pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// By some userfaultfd. Only registering them shows that it is this one.
    Watched,
    Unwatched,
    /// A change has begun somewhere, and its event is unread. The kernel frees a range first, so
    /// another thread can map the same addresses and fill them before the monitor has woken.
    Unsettled,
}

impl Watcher {
    /// The process's watcher, unless the kernel has none to give or it fails its test.
    ///
    /// Installing a guard region and removing it gives memory new pages, with no event and no trace.
    /// So where the kernel can do that, a bus that `holds_pages` needs the user's word that the
    /// program does not.
    pub fn get(holds_pages: bool) -> Result<Option<&'static Watcher>> {
        static WATCHER: LazyLock<Option<Arc<Watcher>>> = LazyLock::new(Watcher::start);
        let is_vouched_for = variable::<u8>(KEEP_PINS)?.is_some_and(|flag| flag > 0);
        let is_sound = !holds_pages || is_vouched_for || !has_guard_regions();
        Ok(is_sound.then(|| WATCHER.as_deref()).flatten())
    }

    fn start() -> Option<Arc<Watcher>> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: no fault is ever handled through it.
        let fd = unsafe { userfaultfd(flags) }.ok()?;
        let events =
            UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
        // This only rules out old kernels. Before 5.15 one finished change hid others from `standing`.
        let features = events | UFFD_FEATURE_EXACT_ADDRESS;
        let watcher = Arc::new(Watcher {
            fd,
            changes: AtomicU64::new(0),
            log: Mutex::new([(0, 0); LOG]),
            shows_unread: AtomicBool::new(false),
            blind: AtomicBool::new(false),
        });
        let api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        watcher.control(UFFDIO_API, api).ok()?;
        let monitored = watcher.clone();
        // Until the monitor is running it may free memory, so nothing may be watched.
        let (running, started) = (Arc::new(AtomicBool::new(false)), std::thread::current());
        let signal = running.clone();
        spawn("toroid-watcher", move || {
            signal.store(true, SeqCst);
            started.unpark();
            monitored.monitor();
        })
        .ok()?;
        while !running.load(SeqCst) {
            std::thread::park();
        }
        watcher.passes_its_test()?;
        watcher.blind.store(cfg!(debug_assertions) && std::env::var_os(BLIND).is_some(), SeqCst);
        Some(watcher)
    }

    fn passes_its_test(&self) -> Option<()> {
        let page = MmapMut::map_anon(page_size()).ok()?;
        let (range, mut seen) = (page.as_ptr().addr()..page.as_ptr().addr() + page.len(), 0);
        (self.standing(range.clone()) == Standing::Unwatched).then_some(())?;
        self.register(&range)?;
        let mut saw_it = |standing| {
            let mut changes = Vec::new();
            self.catch_up(&mut seen, |changed| changes.push(changed));
            (changes == [range.clone()] && self.standing(range.clone()) == standing).then_some(())
        };
        // SAFETY: nothing refers to the page.
        unsafe { page.unchecked_advise(UncheckedAdvice::DontNeed) }.ok()?;
        saw_it(Standing::Watched)?;
        drop(page);
        saw_it(Standing::Unwatched)?;
        self.shows_unread.load(SeqCst).then_some(())
    }

    fn monitor(&self) -> ! {
        let mut alarm_due = None::<Instant>;
        loop {
            let timeout = PollTimeout::from(alarm_due.map(|_| ALARM_MILLIS));
            let ready = poll(&mut [PollFd::new(self.fd.as_fd(), PollFlags::POLLIN)], timeout);
            alarm_due.take_if(|due| *due <= Instant::now() && Alarm::try_ring());
            if ready == Ok(0) {
                continue;
            }
            alarm_due.get_or_insert(Instant::now() + Duration::from_millis(ALARM_MILLIS.into()));
            if !self.shows_unread.load(SeqCst) {
                self.shows_unread.store(self.standing(0..0) == Standing::Unsettled, SeqCst);
            }
            self.note(|| self.read_event().unwrap_or_default());
        }
    }

    fn read_event(&self) -> Option<(usize, usize)> {
        let mut bytes = [0; size_of::<uffd_msg>()];
        nix::unistd::read(&self.fd, &mut bytes).ok().filter(|_| !self.blind.load(SeqCst))?;
        // SAFETY: any bytes are a message, and any member of its union.
        let (start, end) = unsafe {
            let uffd_msg { event, arg, .. } = bytes.as_ptr().cast::<uffd_msg>().read_unaligned();
            match event.into() {
                UFFD_EVENT_REMAP => (arg.remap.from, arg.remap.from + arg.remap.len),
                _ => (arg.remove.start, arg.remove.end),
            }
        };
        Some((start as usize, end as usize))
    }

    /// Whether pages that were watched still are, and every change so far can be had from
    /// [`catch_up`](Self::catch_up). Pages that are not watched count as changed from now on:
    /// `shmat` replaces a mapping with no event.
    pub fn vouches_for(&self, pages: Range<usize>) -> bool {
        let standing = self.standing(pages.clone());
        if standing == Standing::Unwatched {
            self.note(|| (pages.start, pages.end));
        }
        standing == Standing::Watched
    }

    /// The request is one that anonymous memory always refuses, in constant time. Its reason is
    /// the answer.
    fn standing(&self, pages: Range<usize>) -> Standing {
        let request = uffdio_continue { range: span(&pages), mode: 0, mapped: 0 };
        match self.control(UFFDIO_CONTINUE, request) {
            Err(Errno::EINVAL) => Standing::Watched,
            Err(Errno::EAGAIN) => Standing::Unsettled,
            // They may lie in several mappings.
            Err(Errno::ENOENT) if pages.len() > page_size() => {
                let middle = (pages.start + pages.len() / 2).next_multiple_of(page_size());
                match self.standing(pages.start..middle) {
                    Standing::Watched => self.standing(middle..pages.end),
                    other => other,
                }
            }
            _ => Standing::Unwatched,
        }
    }

    fn note(&self, change: impl FnOnce() -> (usize, usize)) {
        let mut log = lock(&self.log);
        let turn = self.changes.fetch_add(1, SeqCst);
        log[turn as usize % LOG] = change();
    }

    /// How many changes there have been.
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    /// Gives the ranges that have changed since the count was `seen`.
    #[inline]
    pub fn catch_up(&self, seen: &mut u64, changed: impl FnMut(Range<usize>)) {
        if self.changes() != *seen {
            self.replay(seen, changed);
        }
    }

    #[cold]
    fn replay(&self, seen: &mut u64, mut changed: impl FnMut(Range<usize>)) {
        let guard = lock(&self.log);
        let (log, now) = (*guard, self.changes());
        drop(guard);
        let turns = std::mem::replace(seen, now)..now;
        if turns.end - turns.start > LOG as u64 {
            return changed(0..usize::MAX);
        }
        turns.map(|turn| log[turn as usize % LOG]).for_each(|(start, end)| changed(start..end));
    }

    /// The mapping that holds `address`, watched from now on if it can be. It is watched whole: the
    /// kernel would otherwise split it, and its owner's `mremap` would fail.
    pub fn watch(&self, address: usize) -> Option<Area> {
        let first = find_area(address)?;
        if !first.is_watched {
            return Some(first);
        }
        // Once it is registered, nothing would show that it has taken the place of watched memory.
        if self.standing(first.range.clone()) != Standing::Watched {
            self.note(|| (first.range.start, first.range.end));
        }
        if self.register(&first.range).is_none() {
            return Some(Area { is_watched: false, ..first });
        }
        // Its other pages may have changed hands meanwhile. What is one with it now is watched too.
        find_area(address)
    }

    fn register(&self, range: &Range<usize>) -> Option<()> {
        let (range, mode) = (span(range), UFFDIO_REGISTER_MODE_WP.into());
        self.control(UFFDIO_REGISTER, uffdio_register { range, mode, ioctls: 0 }).ok()
    }

    fn control<T>(&self, request: u32, mut argument: T) -> nix::Result<()> {
        // SAFETY: each caller gives the structure that its request takes.
        let result = unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, &raw mut argument) };
        Errno::result(result).map(drop)
    }
}

fn span(range: &Range<usize>) -> uffdio_range {
    uffdio_range { start: range.start as u64, len: range.len() as u64 }
}

/// They came with Linux 6.13.
fn has_guard_regions() -> bool {
    // SAFETY: advice on no bytes is only checked for being known.
    unsafe { libc::madvise(std::ptr::null_mut(), 0, MADV_GUARD_INSTALL as i32) == 0 }
}

/// Here `is_watched` says whether it can be. Memory with a file behind it can be truncated with no
/// event, and read-only memory can get other pages by being made writable.
fn find_area(address: usize) -> Option<Area> {
    let Mapping { range, is_writable, is_anonymous, .. } =
        Mapping::covering(address..address + 1).ok()?.pop()?;
    Some(Area { range, is_watched: is_writable && is_anonymous })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_keeps_no_private_pins_where_a_guard_region_can_replace_their_pages() {
        let mut page = MmapMut::map_anon(page_size()).unwrap();
        page[0] = 1;
        for advice in [MADV_GUARD_INSTALL, MADV_GUARD_REMOVE] {
            // SAFETY: nothing refers to the page.
            unsafe { libc::madvise(page.as_mut_ptr().cast(), page.len(), advice as i32) };
        }
        let [on_model, on_card] = [false, true].map(|it| Watcher::get(it).unwrap().is_some());
        assert_eq!(on_card, on_model && page[0] == 1);
    }
}
