//! Allocating and registering, and who keeps memory alive.

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    let regrown = case!(a_peer_follows_large_allocations_as_they_are_freed_and_made);
    vec![
        case!(allocations_are_zeroed_and_page_aligned).once(),
        Case { bytes: 128 << 20, ..regrown.once() },
        case!(many_overlapping_buffers_at_any_alignment_each_work),
        case!(unowned_memory_and_constants_need_no_registration).paths(Path::UNMIXED),
        case!(r8_dropping_or_forgetting_the_buffer_of_a_pending_get_only_leaks),
        case!(r8_a_registered_buffer_outlives_its_handle_and_lends_no_reference),
    ]
}

fn allocations_are_zeroed_and_page_aligned(m: &Member) {
    for len in LENGTHS.into_iter().chain(LENGTHS) {
        let buffer = m.alloc(len).unwrap();
        assert!(buffer.len() == len && buffer.as_ptr().addr().is_multiple_of(4096));
        assert_holds_only(&buffer, 0, &[]);
        buffer.fill(.., 0xff);
    }
    for len in [1 << 60, usize::MAX] {
        assert_eq!(kind(m.alloc(len)), Err(ErrorKind::NoMemory));
    }
}

fn a_peer_follows_large_allocations_as_they_are_freed_and_made(m: &Member) {
    for round in 1..=6 {
        let (window, ids) = m.windows((100 << 20) + round);
        let end = window.len() - 5000;
        m.put(&m.holding(&pattern(round, 5000)), ids[m.next().index()], end as u64, SILENT)
            .unwrap();
        m.settle();
        assert_holds(&window, end, &pattern(round, 5000));
        m.unregister(ids[m.me()]).unwrap();
    }
}

fn many_overlapping_buffers_at_any_alignment_each_work(m: &Member) {
    let count = m.count(3000);
    let (window, bytes) = (m.remote(count + 50), pattern(0, count + 50));
    let register = |at| m.register(window.slice(at..at + 51), Permission::ReadWrite).unwrap();
    let own: Vec<_> = (0..count).map(register).collect();
    let source = m.holding(&bytes);
    for (at, &id) in own.iter().enumerate() {
        let there = m.share(id)[m.next().index()];
        m.put(source.slice(at..at + 51), there, 0, SILENT).unwrap();
    }
    m.settle();
    assert_holds(&window, 0, &bytes);
    own.into_iter().for_each(|id| m.unregister(id).unwrap());
}

fn unowned_memory_and_constants_need_no_registration(m: &Member) {
    static CONSTANT: [u8; 10_000] = [0x5a; 10_000];
    let (window, ids) = m.windows(20_000);
    let (mut stack, there) = ([0u8; 20_000], ids[m.next().index()]);
    m.put(&pattern(0, 10_000)[..], there, 10_000, SILENT).unwrap();
    // SAFETY: both outlive the flush, and nothing refers to `stack` until then.
    unsafe {
        m.put_raw(CONSTANT.as_ptr(), CONSTANT.len(), there, 0, SILENT).unwrap();
        m.get_raw(stack.as_mut_ptr(), stack.len(), there, 0, SILENT).unwrap();
    }
    m.settle();
    assert!(stack[..10_000] == CONSTANT && stack[10_000..] == pattern(0, 10_000));
    assert_holds(&window, 0, &stack);
}

/// That a registered vector cannot be resized is a `compile_fail` example on `Buffer`.
fn r8_dropping_or_forgetting_the_buffer_of_a_pending_get_only_leaks(m: &Member) {
    const LEN: usize = 100_000;
    let (window, ids) = m.windows(LEN);
    window.fill(.., 0xff);
    m.meet();
    let there = ids[m.next().index()];
    // Each of these would take the memory of the get before it, if that had been freed.
    let get_and_drop = |_| {
        m.get(&m.local(LEN), there, 0, SILENT).unwrap();
        m.local(LEN)
    };
    let successors: Vec<_> = (0..50).map(get_and_drop).collect();
    let forgotten = m.local(LEN);
    m.get(&forgotten, there, 0, SILENT).unwrap();
    std::mem::forget(forgotten);
    m.flush().unwrap();
    successors.iter().for_each(|buffer| assert_holds_only(buffer, 0, &[]));
}

fn r8_a_registered_buffer_outlives_its_handle_and_lends_no_reference(m: &Member) {
    let (mut window, ids) = m.windows(5000);
    assert!(window.get_mut().is_none());
    drop(window);
    let (successor, bytes, copy) = (m.remote(5000), pattern(0, 5000), m.local(5000));
    m.meet();
    m.put(&m.holding(&bytes), ids[m.next().index()], 0, SILENT).unwrap();
    m.get(&copy, ids[m.next().index()], 0, SILENT).unwrap();
    m.settle();
    assert_holds(&copy, 0, &bytes);
    assert_holds_only(&successor, 0, &[]);
}
