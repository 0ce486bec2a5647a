//! The running totals.

use std::ops::Range;

use hdrhistogram::Histogram;

use crate::Nanos;

/// The timeline is thinned to half when it has this many samples.
const MAX_SAMPLES: usize = 256;

pub(super) struct Tally {
    /// When loads and latencies are measured.
    pub window: Range<Nanos>,
    /// When a rank or a transfer last did something.
    pub end: Nanos,
    pub packets: u64,
    pub bytes: u64,
    pub hops: u64,
    pub control_packets: u64,
    /// In the window: the packets delivered or found unreachable, and the link time of the former.
    pub disposed: u64,
    pub accepted: Nanos,
    pub latencies: Histogram<u64>,
    pub latency_sum: u128,
    longest_latency: Nanos,
    /// For each port, the time for which its links have been taken.
    pub busy: [Nanos; 6],
    pub timeline: Vec<(Nanos, [Nanos; 6])>,
    interval: Nanos,
    pub next_sample: Nanos,
}

impl Tally {
    pub fn new(window: Range<Nanos>) -> Tally {
        Tally {
            window,
            end: 0,
            packets: 0,
            bytes: 0,
            hops: 0,
            control_packets: 0,
            disposed: 0,
            accepted: 0,
            latencies: Histogram::new(2).expect("two figures are within its range"),
            latency_sum: 0,
            longest_latency: 0,
            busy: [0; 6],
            timeline: vec![(0, [0; 6])],
            interval: 64,
            next_sample: 64,
        }
    }

    #[inline]
    pub fn note_packet(&mut self, now: Nanos, hops: u16, frame: Nanos) {
        self.packets += 1;
        self.hops += u64::from(hops);
        if self.window.contains(&now) {
            self.disposed += 1;
            self.accepted += frame;
        }
    }

    pub fn note_unreachable(&mut self, now: Nanos) {
        self.disposed += u64::from(self.window.contains(&now));
    }

    #[inline]
    pub fn note_message(&mut self, now: Nanos, bytes: u64, latency: Nanos) {
        self.bytes += bytes;
        self.end = self.end.max(now);
        if self.window.contains(&now) {
            self.latencies.record(latency).expect("the histogram grows");
            self.latency_sum += u128::from(latency);
            self.longest_latency = self.longest_latency.max(latency);
        }
    }

    /// The histogram gives the top of a bucket, which may be more than any message took.
    pub fn latency_at(&self, quantile: f64) -> Nanos {
        self.latencies.value_at_quantile(quantile).min(self.longest_latency)
    }

    /// Takes the samples that are due by `now`.
    pub fn sample(&mut self, now: Nanos) {
        while self.next_sample <= now {
            self.timeline.push((self.next_sample, self.busy));
            if self.timeline.len() > MAX_SAMPLES {
                self.interval *= 2;
                self.timeline.retain(|(time, _)| time.is_multiple_of(self.interval));
            }
            self.next_sample += self.interval;
        }
    }
}
