//! What a real card would pay to pin memory, for a model that is asked to pay it too.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use humantime::{format_duration, parse_duration};

/// The page that the cost of pinning is given for.
const PAGE_BYTES: usize = 4096;

/// The longest that either cost may be.
const LONGEST: Duration = Duration::from_secs(1);

/// How long a map and an unmap keep the processor busy, written as `40us,6ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinCost {
    /// For each 4 KiB that is mapped.
    pub pin_page: Duration,
    /// For each map that is removed.
    pub unpin: Duration,
}

impl PinCost {
    /// What Bell and Bonachea measured on Myrinet.
    pub const MYRINET: PinCost =
        PinCost { pin_page: Duration::from_micros(40), unpin: Duration::from_millis(6) };

    #[cold]
    pub(super) fn pay_for_map(&self, len: usize) {
        spin(self.pin_page.mul_f64(len.div_ceil(PAGE_BYTES) as f64));
    }

    #[cold]
    pub(super) fn pay_for_unmap(&self) {
        spin(self.unpin);
    }
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

impl FromStr for PinCost {
    type Err = String;

    fn from_str(text: &str) -> Result<PinCost, String> {
        let time = |text: &str| parse_duration(text.trim()).ok().filter(|time| *time <= LONGEST);
        let parse = |(pin, unpin)| Some(PinCost { pin_page: time(pin)?, unpin: time(unpin)? });
        text.split_once(',').and_then(parse).ok_or_else(|| {
            format!(
                "`{text}` is not a cost of pinning: write the time to pin a page and the time to \
                 unpin a range, each up to 1s, such as {}",
                PinCost::MYRINET
            )
        })
    }
}

impl fmt::Display for PinCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", format_duration(self.pin_page), format_duration(self.unpin))
    }
}
