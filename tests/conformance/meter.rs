//! Counts one thread's allocations and system calls.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

use nix::libc;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn counted<T>(result: T) -> T {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    result
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        counted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        counted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: passed on from the caller.
        counted(unsafe { System.realloc(start, layout, len) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

/// How many times the calling thread has allocated.
pub fn allocations() -> u64 {
    ALLOCATIONS.get()
}

/// A seccomp filter that reports each system call of one thread to another, which counts it and
/// lets it go on. It lasts as long as the process, so make one only.
pub struct SystemCalls(());

static LISTENER: AtomicI32 = AtomicI32::new(-1);
static CALLS: AtomicU64 = AtomicU64::new(0);

impl SystemCalls {
    pub fn of_this_thread() -> SystemCalls {
        // Started first, so that it does not inherit the filter.
        std::thread::spawn(count_calls);
        nix::sys::prctl::set_no_new_privs().unwrap();
        let code = (libc::BPF_RET | libc::BPF_K) as u16;
        let mut report = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
        let program = libc::sock_fprog { len: 1, filter: &mut report };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the program is valid, and the kernel copies it.
        let listener = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        assert!(listener >= 0, "no seccomp listener: {}", std::io::Error::last_os_error());
        LISTENER.store(listener as i32, SeqCst);

        let (meter, before) = (SystemCalls(()), (CALLS.load(SeqCst), allocations()));
        std::hint::black_box(Box::new(nix::unistd::getppid()));
        assert!(meter.count() > before.0 && allocations() > before.1, "a meter does not move");
        meter
    }

    pub fn count(&self) -> u64 {
        CALLS.load(SeqCst)
    }
}

fn count_calls() {
    crate::member::compute_until(|| LISTENER.load(SeqCst) >= 0);
    let listener = LISTENER.load(SeqCst);
    loop {
        // SAFETY: zeros are a request, and each structure is the one that its ioctl takes.
        unsafe {
            let mut request: libc::seccomp_notif = std::mem::zeroed();
            if libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) == 0 {
                CALLS.fetch_add(1, SeqCst);
                let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                let answer = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags };
                libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
            }
        }
    }
}
