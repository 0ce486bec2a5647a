//! Time, and the share of it spent communicating.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::{Instant, UNIX_EPOCH};

static LEVEL: AtomicI32 = AtomicI32::new(0);
static NANOSECONDS: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn timed<T>(work: impl FnOnce() -> T) -> T {
    let start = (LEVEL.load(Relaxed) > 0).then(Instant::now);
    let value = work();
    if let Some(start) = start {
        NANOSECONDS.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
    }
    value
}

#[unsafe(no_mangle)]
extern "C" fn QMP_profcontrol(level: c_int) -> c_int {
    LEVEL.swap(level, Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn QMP_get_total_qmp_time() -> f64 {
    NANOSECONDS.load(Relaxed) as f64 * 1e-9
}

#[unsafe(no_mangle)]
extern "C" fn QMP_reset_total_qmp_time() {
    NANOSECONDS.store(0, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn QMP_time() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
