//! Local memory that changes under the cache of pins.
//!
//! A model in the process copies by virtual address and cannot be stale, so there the counters show
//! what the cache believed. On a card the bytes show it too.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nix::libc::{self, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use toroid_rdma::PinReport;

use super::firehose::{LIMIT, expose, finish, limited};
use super::prelude::*;

/// A multiple of any page size.
const LEN: usize = 1 << 16;
const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS;

pub fn cases() -> Vec<Case> {
    [
        case!(r1_new_bytes_at_an_old_address_arrive),
        case!(r1_an_address_that_another_thread_is_still_unmapping_is_not_believed),
        case!(r1_memory_that_shmat_has_replaced_is_not_believed),
        case!(r1_memory_that_another_userfaultfd_has_is_never_cached),
        case!(a_source_that_spans_several_mappings_is_cached),
        case!(r1_memory_that_can_change_unseen_is_never_cached),
        case!(r1_a_short_source_is_copied_and_so_is_never_stale),
        case!(the_pins_of_freed_memory_are_undone_while_the_program_computes),
        case!(r2_a_transfer_outlives_the_discard_of_an_idle_page_of_its_region),
        case!(r3_freeing_512_mib_while_other_threads_register_does_not_deadlock),
        case!(r4_a_constant_and_a_read_only_file_can_be_sent),
        case!(r6_a_fork_shares_a_registered_page_and_harms_nothing),
    ]
    .map(|case| case.paths(&[Path::MALLOC]))
    .into()
}

/// An endpoint with a cache, and a window at the next rank to try memory against.
struct Probe {
    endpoint: Endpoint,
    there: BufferId,
    copy: Buffer,
}

impl Probe {
    fn new(m: &Member) -> Probe {
        let endpoint = limited(16 * LIMIT);
        let there = expose(m, &endpoint, &m.remote(2 * LEN));
        Probe { copy: endpoint.alloc(LEN).unwrap(), endpoint, there }
    }

    /// Puts the bytes at `start`, and checks that they arrive. Returns whether the cache had them.
    ///
    /// # Safety
    /// `LEN` bytes there are readable, and do not change.
    #[track_caller]
    unsafe fn put(&self, start: *const u8) -> bool {
        let hits = || self.endpoint.pin_report().unwrap().local_hits;
        let before = hits();
        // SAFETY: passed on from the caller.
        unsafe { self.endpoint.put_raw(start, LEN, self.there, 0, SILENT) }.unwrap();
        let was_cached = hits() > before;
        self.endpoint.get(&self.copy, self.there, 0, SILENT).unwrap();
        self.endpoint.flush().unwrap();
        // SAFETY: as above.
        let bytes = unsafe { std::slice::from_raw_parts(start, LEN) };
        assert!(self.copy.to_vec() == bytes, "stale bytes arrived");
        was_cached
    }

    /// Fills memory with new bytes, and does the same.
    ///
    /// # Safety
    /// `LEN` bytes at `start` are the caller's.
    #[track_caller]
    unsafe fn fill_and_put(&self, start: *mut u8, seed: usize) -> bool {
        // SAFETY: passed on from the caller.
        unsafe {
            start.write_bytes(seed as u8, LEN);
            self.put(start)
        }
    }
}

/// A container's default profile denies it.
fn userfaultfd() -> Option<File> {
    const USER_MODE_ONLY: i32 = 1;
    // SAFETY: it only makes a descriptor, which nothing else has.
    unsafe {
        let fd = libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY) as i32;
        (fd >= 0).then(|| File::from_raw_fd(fd))
    }
}

fn can_watch() -> bool {
    userfaultfd().is_some()
}

/// # Safety
/// With `MAP_FIXED`, the range is the caller's.
unsafe fn map(at: *mut u8, len: usize, flags: i32, fd: i32) -> Option<*mut u8> {
    // SAFETY: passed on from the caller.
    let start =
        unsafe { libc::mmap(at.cast(), len, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0) };
    (start != libc::MAP_FAILED).then_some(start.cast())
}

/// Fresh memory, far from where the kernel puts other mappings, so that a hole in it stays empty.
fn map_apart(len: usize) -> *mut u8 {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 36);
    let far = std::ptr::without_provenance_mut(NEXT.fetch_add(1 << 30, Relaxed));
    // SAFETY: the address is only a hint.
    unsafe { map(far, len, ANONYMOUS, -1) }.unwrap()
}

fn r1_new_bytes_at_an_old_address_arrive(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(2 * LEN));
    // SAFETY: the memory is this function's, and so is the top of the heap while it is checked to be.
    unsafe {
        let refill = |flags| map(start, LEN, ANONYMOUS | flags, -1) == Some(start);
        let (moving, beside) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, start.add(LEN));
        let changes: [(&str, &dyn Fn() -> bool); 5] = [
            ("munmap", &|| libc::munmap(start.cast(), LEN) == 0 && refill(MAP_FIXED_NOREPLACE)),
            ("mremap", &|| {
                libc::mremap(start.cast(), LEN, LEN, moving, beside) == beside.cast()
                    && refill(MAP_FIXED_NOREPLACE)
            }),
            ("MAP_FIXED", &|| refill(MAP_FIXED)),
            ("MADV_DONTNEED", &|| libc::madvise(start.cast(), LEN, libc::MADV_DONTNEED) == 0),
            ("MADV_FREE", &|| libc::madvise(start.cast(), LEN, libc::MADV_FREE) == 0),
        ];
        let check = |name: &str, start, change: &dyn Fn() -> bool| {
            probe.fill_and_put(start, 1);
            assert_eq!(probe.fill_and_put(start, 2), can_watch(), "before {name}");
            let has_changed = change();
            assert!(!(has_changed && probe.fill_and_put(start, 3)), "a hit after {name}");
            has_changed
        };
        changes
            .into_iter()
            .for_each(|(name, change)| assert!(check(name, start, change), "{name}"));

        let shrank = (0..10).any(|_| {
            let (bottom, len) = (libc::sbrk(2 * LEN as isize).cast::<u8>(), 2 * LEN as isize);
            check("brk", bottom.add(bottom.align_offset(LEN)), &|| {
                libc::sbrk(0) == bottom.offset(len).cast()
                    && libc::sbrk(-len) != libc::MAP_FAILED
                    && libc::sbrk(len) == bottom.cast()
            })
        });
        assert!(shrank);
    }
    assert!(finish(probe.endpoint).invalidations >= 6 || !can_watch());
}

/// The kernel frees the addresses before it tells the watcher.
fn r1_an_address_that_another_thread_is_still_unmapping_is_not_believed(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(LEN));
    let address = start.expose_provenance();
    for round in 0..m.count(300) {
        // SAFETY: the memory is this function's, and is not used between its unmap and its map.
        std::thread::scope(|scope| unsafe {
            probe.put(start);
            scope.spawn(|| libc::munmap(std::ptr::with_exposed_provenance_mut(address), LEN));
            while map(start, LEN, ANONYMOUS | MAP_FIXED_NOREPLACE, -1).is_none() {
                std::thread::yield_now();
            }
            assert!(!probe.fill_and_put(start, round), "a hit in round {round}");
        });
    }
    finish(probe.endpoint);
}

/// The kernel sends no event for that.
fn r1_memory_that_shmat_has_replaced_is_not_believed(m: &Member) {
    let probe = Probe::new(m);
    for is_detached in [false, true] {
        let start = map_apart(2 * LEN);
        // SAFETY: the memory and the segment are this function's.
        unsafe {
            probe.fill_and_put(start, 1);
            let segment = libc::shmget(libc::IPC_PRIVATE, 2 * LEN, 0o600);
            let attached = libc::shmat(segment, start.cast(), libc::SHM_REMAP);
            libc::shmctl(segment, libc::IPC_RMID, null_mut());
            assert_eq!(attached, start.cast());
            if is_detached {
                // Another part of the new mapping has all of it watched.
                assert_eq!(libc::shmdt(attached), 0);
                map(start, 2 * LEN, ANONYMOUS | MAP_FIXED_NOREPLACE, -1).unwrap();
                (2..4).for_each(|seed| _ = probe.fill_and_put(start.add(LEN), seed));
            }
            assert!(!probe.fill_and_put(start, 4), "a hit after shmat");
            assert_eq!(probe.fill_and_put(start, 5), is_detached && can_watch());
        }
    }
    finish(probe.endpoint);
}

fn r1_memory_that_another_userfaultfd_has_is_never_cached(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(LEN));
    if let Some(other) = userfaultfd() {
        let (api, write_protect) = (0xaa, 2);
        // UFFDIO_API and UFFDIO_REGISTER, with their lengths in words.
        let requests = [(0x3f, 3, [api, 0, 0, 0]), (0, 4, [start.addr(), LEN, write_protect, 0])];
        for (number, words, mut argument) in requests {
            let request = nix::request_code_readwrite!(api, number, 8 * words);
            // SAFETY: the argument is long enough, and nothing is ever protected.
            assert_eq!(unsafe { libc::ioctl(other.as_raw_fd(), request, &raw mut argument) }, 0);
        }
        // SAFETY: the memory is this function's.
        assert_eq!([1, 2, 3].map(|seed| unsafe { probe.fill_and_put(start, seed) }), [false; 3]);
    }
    finish(probe.endpoint);
}

/// Advice on part of an array splits its mapping, and NumPy gives some for every large one.
fn a_source_that_spans_several_mappings_is_cached(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(2 * LEN));
    // SAFETY: the memory is this function's.
    unsafe {
        assert_eq!(libc::madvise(start.add(LEN).cast(), LEN, libc::MADV_DONTDUMP), 0);
        let hits = [1, 2].map(|seed| probe.fill_and_put(start.add(LEN / 3), seed));
        assert_eq!(hits, [false, can_watch()]);
    }
    finish(probe.endpoint);
}

fn r1_memory_that_can_change_unseen_is_never_cached(m: &Member) {
    let probe = Probe::new(m);
    for flags in [MAP_SHARED, MAP_PRIVATE] {
        let file = File::from(memfd_create("truncated", MFdFlags::empty()).unwrap());
        // SAFETY: the memory is this function's, and its file is long enough whenever it is used.
        unsafe {
            let start = map(null_mut(), LEN, flags, file.as_raw_fd()).unwrap();
            for round in 1..=3 {
                [0, LEN as u64].into_iter().for_each(|len| file.set_len(len).unwrap());
                assert!(!probe.fill_and_put(start, round));
            }
        }
    }
    finish(probe.endpoint);
}

fn r1_a_short_source_is_copied_and_so_is_never_stale(m: &Member) {
    // Together they are more than may be pinned.
    let lengths = || [33, 64, 1000, 4096].into_iter().cycle().take(m.count(1600).max(400));
    let total = lengths().sum();
    let (endpoint, window, bytes) = (limited(LIMIT / 4), m.remote(total), pattern(0, total));
    let (there, file) = (expose(m, &endpoint, &window), memfd_create("cut", MFdFlags::empty()));
    let file = File::from(file.unwrap());
    // SAFETY: the memory is this function's, and changes only once its transfers are complete.
    unsafe {
        let start = map(null_mut(), total, MAP_SHARED, file.as_raw_fd()).unwrap();
        for bytes in [&vec![1; total], &bytes] {
            [0, total as u64].into_iter().for_each(|len| file.set_len(len).unwrap());
            start.copy_from(bytes.as_ptr(), total);
            lengths().fold(0, |at, len| {
                endpoint.put_raw(start.add(at), len, there, at as u64, SILENT).unwrap();
                at + len
            });
            endpoint.flush().unwrap();
        }
    }
    m.meet();
    assert_holds(&window, 0, &bytes);
    finish(endpoint);
}

fn the_pins_of_freed_memory_are_undone_while_the_program_computes(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(LEN));
    let large = probe.endpoint.alloc(64 << 20).unwrap();
    // SAFETY: the memory is this function's.
    unsafe {
        probe.put(start);
        probe.put(large.as_ptr());
    }
    // Asking the endpoint would be a call. The other account, if there is one, has no local pins.
    let invalidations = || -> u64 {
        let files = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let is_sheet = |file: &std::path::PathBuf| {
            file.read_link().is_ok_and(|to| to.to_string_lossy().contains(PinReport::FILE_NAME))
        };
        let reports = files.filter(is_sheet).map(|file| PinReport::read_from(&file).unwrap());
        reports.map(|report| report.invalidations).sum()
    };
    let once_parked = |free: Box<dyn FnOnce()>, pins: u64| {
        m.meet();
        std::thread::sleep(3 * MOMENT);
        let before = invalidations();
        free();
        compute_until(|| invalidations() >= before + pins);
    };
    once_parked(Box::new(|| drop(large)), 1);
    // SAFETY: its transfer is complete.
    once_parked(Box::new(|| _ = unsafe { libc::munmap(start.cast(), LEN) }), can_watch().into());
    finish(probe.endpoint);
}

fn r2_a_transfer_outlives_the_discard_of_an_idle_page_of_its_region(m: &Member) {
    let (probe, start) = (Probe::new(m), map_apart(2 * LEN));
    let (endpoint, inbox) = (&probe.endpoint, m.remote(LEN));
    endpoint.post_receive(&inbox).unwrap();
    m.meet();
    // SAFETY: the memory is this function's, and the half that is discarded is in no transfer.
    unsafe {
        start.write_bytes(9, 2 * LEN);
        endpoint.put_raw(start, 2 * LEN, probe.there, 0, SILENT).unwrap();
        endpoint.flush().unwrap();
        let before = endpoint.pin_report().unwrap();
        endpoint.send_raw(start, LEN, m.next(), SILENT).unwrap();
        assert_eq!(libc::madvise(start.add(LEN).cast(), LEN, libc::MADV_DONTNEED), 0);
        endpoint.flush().unwrap();
        m.meet();
        assert_holds(&inbox, 0, &[9; LEN]);
        let (after, cached) = (endpoint.pin_report().unwrap(), u64::from(can_watch()));
        assert_eq!(after.local_hits - before.local_hits, cached);
        assert_eq!(after.invalidations - before.invalidations, cached);
        assert!(before.pinned_bytes - after.pinned_bytes >= cached * 2 * LEN as u64);
        assert!(!probe.fill_and_put(start.add(LEN), 5));
    }
    finish(probe.endpoint);
}

fn r3_freeing_512_mib_while_other_threads_register_does_not_deadlock(m: &Member) {
    const BLOCK: usize = 64 << 20;
    let (probe, done) = (Probe::new(m), AtomicBool::new(false));
    let endpoint = &probe.endpoint;
    let churn = || {
        while !done.load(Relaxed) {
            let buffer = m.local(4 * LEN);
            endpoint.put(buffer.slice(..100), probe.there, LEN as u64, SILENT).unwrap();
            endpoint
                .unregister(endpoint.register(&buffer, Permission::ReadWrite).unwrap())
                .unwrap();
        }
    };
    std::thread::scope(|scope| {
        let _threads = [scope.spawn(churn), scope.spawn(churn)];
        for round in 0..m.count(8) {
            let mut blocks = [(); 8].map(|()| vec![0u8; BLOCK]);
            for block in &mut blocks {
                // SAFETY: the block outlives its transfer.
                unsafe { probe.fill_and_put(block.as_mut_ptr(), round) };
            }
        }
        done.store(true, Relaxed);
    });
    endpoint.flush().unwrap();
    assert!(finish(probe.endpoint).invalidations > 0 || !can_watch());
}

fn r4_a_constant_and_a_read_only_file_can_be_sent(m: &Member) {
    static CONSTANT: [u8; LEN] = [0x5a; LEN];
    let (probe, mut file) =
        (Probe::new(m), File::from(memfd_create("text", MFdFlags::empty()).unwrap()));
    file.write_all(&pattern(4, LEN)).unwrap();
    let read_only = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
    let frozen = map_apart(LEN);
    // SAFETY: nothing changes any of them.
    unsafe {
        let text = memmap2::Mmap::map(&read_only).unwrap();
        // It is watched, but no longer in the cache, when it stops being writable.
        probe.fill_and_put(frozen, 1);
        assert_eq!(libc::madvise(frozen.cast(), LEN, libc::MADV_DONTNEED), 0);
        frozen.write_bytes(2, LEN);
        probe.endpoint.pin_report();
        assert_eq!(libc::mprotect(frozen.cast(), LEN, libc::PROT_READ), 0);
        for start in [CONSTANT.as_ptr(), text.as_ptr(), frozen.cast_const()].repeat(2) {
            probe.put(start);
        }
    }
    finish(probe.endpoint);
}

fn r6_a_fork_shares_a_registered_page_and_harms_nothing(m: &Member) {
    const HALF: usize = 2048;
    let (probe, page) = (Probe::new(m), map_apart(2 * LEN));
    // SAFETY: the memory is this function's and is never unmapped. The child only uses it and exits.
    unsafe {
        let (source, other_half) = (page.add(LEN), page.add(HALF));
        let id = probe.endpoint.register_raw(page, HALF, Permission::ReadWrite).unwrap();
        let there = m.share(id)[m.next().index()];
        for round in 1..=3u8 {
            other_half.write(round);
            probe.fill_and_put(source, 0);
            if round == 2 {
                assert_eq!(libc::system(c"exit 0".as_ptr()), 0);
            } else if let ForkResult::Parent { child } = fork().unwrap() {
                // Writing now would give the parent new pages, if the pinned ones were shared.
                other_half.write(0);
                probe.fill_and_put(source, round.into());
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, round.into())));
            } else {
                let inherited = other_half.replace(0xff);
                libc::munmap(page.cast(), 2 * LEN);
                libc::_exit(inherited.into());
            }
            m.meet();
            probe.endpoint.put(&[round; HALF], there, 0, SILENT).unwrap();
            probe.fill_and_put(source, 100);
            m.meet();
            assert!(page.cast::<[u8; HALF]>().read() == [round; HALF] && other_half.read() != 0xff);
        }
    }
    finish(probe.endpoint);
}
