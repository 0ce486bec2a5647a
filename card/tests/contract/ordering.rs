//! The real ring code under loom, which tries every order that the memory model allows.
//!
//! An entry's body is plain memory, so loom fails if the two ends could touch it at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use toroid_card::host::ORIGIN;
use toroid_card::ring::{Consumer, Producer, RingMemory};

struct Shared {
    slots: Vec<(AtomicU64, UnsafeCell<[u64; 8]>)>,
    consumed: AtomicU64,
}

/// One end's view of the ring, in which one kind of fence may do nothing.
struct End {
    shared: Arc<Shared>,
    weakened: Option<Ordering>,
}

impl RingMemory for End {
    fn load(&self, slot: usize, word: usize) -> u64 {
        let (first, body) = &self.shared.slots[slot];
        // SAFETY: loom runs one thread at a time.
        if word == 0 { first.load(Relaxed) } else { body.with(|body| unsafe { (*body)[word] }) }
    }

    fn store(&self, slot: usize, word: usize, value: u64) {
        let (first, body) = &self.shared.slots[slot];
        match word {
            0 => first.store(value, Relaxed),
            // SAFETY: as in `load`.
            _ => body.with_mut(|body| unsafe { (*body)[word] = value }),
        }
    }

    fn load_consumed(&self) -> u64 {
        self.shared.consumed.load(Relaxed)
    }

    fn store_consumed(&self, count: u64) {
        self.shared.consumed.store(count, Relaxed);
    }

    fn fence(&self, ordering: Ordering) {
        if self.weakened != Some(ordering) {
            fence(ordering);
        }
    }
}

/// Passes one more entry than the ring has slots, so that a slot is used again.
fn model(entries: usize, in_producer: Option<Ordering>, in_consumer: Option<Ordering>) {
    loom::model(move || {
        let slots = (0..entries).map(|_| (AtomicU64::new(0), UnsafeCell::new([0; 8]))).collect();
        #[allow(clippy::arc_with_non_send_sync, reason = "loom's threads need no Send")]
        let shared = Arc::new(Shared { slots, consumed: AtomicU64::new(ORIGIN) });
        let mut producer =
            Producer::new(End { shared: shared.clone(), weakened: in_producer }, entries);
        let mut consumer = Consumer::new(End { shared, weakened: in_consumer }, entries);
        let sent = move || (1..=entries as u64 + 1).map(|number| [2 * number; 8]);
        loom::thread::spawn(move || {
            for entry in sent() {
                while !producer.has_room() {
                    loom::thread::yield_now();
                }
                producer.push(entry);
            }
        });
        for entry in sent() {
            let taken = loop {
                match consumer.pop() {
                    Some(taken) => break taken,
                    None => loom::thread::yield_now(),
                }
            };
            assert_eq!(taken, entry);
        }
    });
}

#[test]
fn entries_arrive_whole_and_in_order() {
    model(1, None, None);
    model(2, None, None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn p7_it_fails_without_the_fence_before_publishing() {
    model(1, Some(Release), None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn p7_it_fails_without_the_fence_before_reading() {
    model(1, None, Some(Acquire));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn p7_it_fails_without_the_fence_before_giving_a_slot_back() {
    model(1, None, Some(Release));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn p7_it_fails_without_the_fence_before_reusing_a_slot() {
    model(1, Some(Acquire), None);
}
