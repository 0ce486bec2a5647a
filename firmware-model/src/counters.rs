//! The counters behind the statistics registers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use toroid_card::registers::{context, link};

/// A count with one writer at a time, which any thread or process may read.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds without a locked instruction, which would wait for the stores of the transfer counted.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Replaces the count.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// The count.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($(#[$about:meta])* $name:ident in $block:ident { $($field:ident = $register:ident,)* }) => {
        $(#[$about])*
        #[derive(Debug, Default)]
        #[repr(C)]
        pub struct $name {
            $(#[doc = concat!("See [`", stringify!($block), "::", stringify!($register), "`].")] pub $field: Counter,)*
        }

        impl $name {
            /// Reads the register at `offset`, or zero if that is not a counter.
            pub fn read(&self, offset: usize) -> u64 {
                match offset {
                    $($block::$register => self.$field.get(),)*
                    _ => 0,
                }
            }

            /// Adds each of `other`'s counts to this one's.
            pub fn absorb(&self, other: &Self) {
                $(self.$field.add(other.$field.get());)*
            }

            /// Zeroes every count.
            pub fn clear(&self) {
                $(self.$field.set(0);)*
            }
        }
    };
}

counters! {
    /// What one context has done.
    ContextCounters in context {
        doorbells = DOORBELLS,
        register_reads = REGISTER_READS,
        transfers = TRANSFERS,
        bytes = BYTES,
        events = EVENTS,
        failures = FAILURES,
    }
}

counters! {
    /// What one link has carried.
    LinkCounters in link {
        packets = PACKETS,
        bytes = BYTES,
        stalls = STALLS,
        crc_errors = CRC_ERRORS,
        retries = RETRIES,
    }
}
