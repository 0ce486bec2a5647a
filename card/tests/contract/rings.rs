//! The ring protocol on real memory, one step at a time, against a queue.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use toroid_card::host::{MAX_RING_ENTRIES, ORIGIN};
use toroid_card::ring::{Consumer, Entry, Mapped, Producer, reached};

struct Ring {
    producer: Producer<Mapped>,
    consumer: Consumer<Mapped>,
    /// The consumed count, then the entries.
    words: Vec<AtomicU64>,
}

impl Ring {
    fn new(entries: usize) -> Ring {
        let words: Vec<_> =
            [ORIGIN].into_iter().chain(vec![0; 8 * entries]).map(AtomicU64::new).collect();
        // SAFETY: the words are atomics, and live beside both ends.
        let memory = unsafe {
            Mapped::new(NonNull::from(&words[1..]).cast(), NonNull::from(&words[0]).cast())
        };
        Ring {
            producer: Producer::new(memory, entries),
            consumer: Consumer::new(memory, entries),
            words,
        }
    }
}

fn entry(number: u64) -> Entry {
    std::array::from_fn(|word| {
        number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(word as u32) << u32::from(word == 0)
    })
}

#[test]
fn slots_and_phases_are_those_of_the_manual() {
    let mut ring = Ring::new(4);
    for number in (0..10_000).map(|turn| ORIGIN.wrapping_add(turn)) {
        assert!(ring.producer.has_room());
        ring.producer.push(entry(number));
        let phase = u64::from((number / 4).is_multiple_of(2));
        assert_eq!(
            ring.words[1 + 8 * (number % 4) as usize].load(Relaxed),
            entry(number)[0] | phase
        );
        ring.consumer.pop().unwrap();
        assert_eq!(ring.words[0].load(Relaxed), number.wrapping_add(1));
    }
}

#[test]
fn a_look_ahead_finds_just_the_entries_that_are_waiting() {
    let mut ring = Ring::new(8);
    for waiting in (0..=8).cycle().take(100) {
        for _ in 0..waiting {
            assert!(ring.producer.has_room());
            ring.producer.push(entry(0));
        }
        assert!((0..8).all(|ahead| ring.consumer.is_ready_ahead(ahead) == (ahead < waiting)));
        while ring.consumer.pop().is_some() {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn p5_a_ring_is_a_bounded_queue_through_the_wrap(
        entries in (0..=MAX_RING_ENTRIES.ilog2()).prop_map(|order| 1usize << order),
        bursts in prop::collection::vec((1..600usize, 1..600usize), 1..12),
    ) {
        let (mut ring, mut queue) = (Ring::new(entries), VecDeque::new());
        for (pushes, pops) in bursts.into_iter().cycle() {
            for _ in 0..pushes {
                prop_assert_eq!(ring.producer.has_room(), queue.len() < entries);
                if queue.len() == entries {
                    break;
                }
                queue.push_back(entry(ring.producer.count()));
                ring.producer.push(entry(ring.producer.count()));
            }
            for _ in 0..pops.min(queue.len() + 1) {
                prop_assert_eq!(ring.consumer.is_ready(), !queue.is_empty());
                prop_assert_eq!(ring.consumer.peek(), queue.front().copied());
                prop_assert_eq!(ring.consumer.pop(), queue.pop_front());
            }
            if reached(ring.consumer.count(), 2 * entries as u64) {
                break;
            }
        }
        prop_assert!(ring.consumer.count() < ORIGIN);
    }

    #[test]
    fn a_mark_is_reached_on_either_side_of_the_wrap(mark in -50..50i64, lead in -100..100i64) {
        prop_assert_eq!(reached((mark + lead) as u64, mark as u64), lead >= 0);
    }
}
