//! System noise: the pauses in which a core works for something other than its rank.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use toroid_rdma::table::{Columns, Table};

use crate::error::ensure;
use crate::units::{TIME, show_time};
use crate::{Error, Nanos, Result};

/// A gap between two readings of the clock counts as a pause from this length on.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1);

const LONGEST_PERIOD: Nanos = 86_400_000_000_000;
const COLUMNS: Columns = Columns { names: &[&["run_ns"], &["pause_ns"]], required: 2 };

/// Stretches of work, each followed by a pause, repeated for ever. Its [`Display`](fmt::Display) is
/// the CSV that [`find`](Self::find) reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Noise {
    /// Where each stretch starts, in time and in work done. The last entry is the whole period.
    starts: Vec<(Nanos, Nanos)>,
}

impl Noise {
    /// From the lengths of each stretch of work and of the pause after it.
    pub fn new(stretches: impl IntoIterator<Item = (Nanos, Nanos)>) -> Result<Noise> {
        let (mut starts, mut time, mut work) = (vec![(0, 0)], 0u64, 0u64);
        for (run, pause) in stretches {
            (time, work) =
                (time.saturating_add(run).saturating_add(pause), work.saturating_add(run));
            starts.push((time, work));
        }
        ensure!(time <= LONGEST_PERIOD, "noise repeats after a day at most");
        ensure!(work > 0 && work >= time / 1000, "the noise leaves no time to compute");
        Ok(Noise { starts })
    }

    /// `PAUSE/PERIOD`, such as `25us/1ms`, or else the name of a recording.
    pub fn find(spec: &str) -> Result<Noise> {
        if Path::new(spec).exists() {
            return Noise::read(&Table::open(spec.as_ref())?);
        }
        let is_time = |text: &str| text.starts_with(|it: char| it.is_ascii_digit());
        let (pause, period) = spec.split_once('/').filter(|it| is_time(it.0)).ok_or_else(|| {
            Error(format!("noise `{spec}` is neither a file nor PAUSE/PERIOD, such as 25us/1ms"))
        })?;
        let time = |text| TIME.parse(text).map(|nanos| nanos.round() as Nanos);
        let (pause, period) = (time(pause)?, time(period)?);
        Noise::new([(period.saturating_sub(pause), pause)])
    }

    /// Reads a recording.
    pub fn read(table: &Table) -> Result<Noise> {
        let mut stretches = Vec::new();
        table.for_each_row(COLUMNS, |row| {
            stretches.push((row.whole(0, LONGEST_PERIOD)?, row.whole(1, LONGEST_PERIOD)?));
            Ok(())
        })?;
        if stretches.is_empty() {
            return Err(table.refuse("it has no row of run_ns,pause_ns").into());
        }
        Ok(Noise::new(stretches).map_err(|cause| table.refuse(cause))?)
    }

    /// Reads this host's clock over and over for `time`, and notes the gaps.
    pub fn record(time: Duration) -> Result<Noise> {
        let nanos = |span: Duration| span.as_nanos() as Nanos;
        let (mut stretches, start) = (Vec::new(), Instant::now());
        let (mut resumed, mut last) = (start, start);
        while last - start < time {
            let now = Instant::now();
            if now - last >= SHORTEST_PAUSE {
                stretches.push((nanos(last - resumed), nanos(now - last)));
                resumed = now;
            }
            last = now;
        }
        Noise::new(stretches.into_iter().chain([(nanos(last - resumed), 0)]))
    }

    /// After how long it repeats.
    pub fn period(&self) -> Nanos {
        self.whole().0
    }

    fn whole(&self) -> (Nanos, Nanos) {
        self.starts[self.starts.len() - 1]
    }

    fn stretches(&self) -> impl Iterator<Item = (Nanos, Nanos)> {
        let lengths = self.starts.windows(2).map(|two| (two[1].0 - two[0].0, two[1].1 - two[0].1));
        lengths.map(|(time, work)| (work, time - work))
    }

    /// In a few words.
    pub fn summary(&self) -> String {
        let pauses = || self.stretches().map(|(_, pause)| pause).filter(|&pause| pause > 0);
        let [period, longest] =
            [self.period(), pauses().max().unwrap_or(0)].map(|it| show_time(it as f64));
        let lost = 100. * pauses().sum::<Nanos>() as f64 / self.period() as f64;
        match pauses().count() {
            1 => format!("a pause of {longest} every {period}, {lost:.2}% of the time"),
            count => {
                format!("{count} pauses of up to {longest} in {period}, {lost:.2}% of the time")
            }
        }
    }

    /// When `work` is done, if it is started at `start`.
    pub fn finish(&self, start: Nanos, work: Nanos) -> Nanos {
        if work == 0 {
            return start;
        }
        let (period, whole) = self.whole();
        let offset = start % period;
        let index = self.starts.partition_point(|&(time, _)| time <= offset) - 1;
        let (began, before) = self.starts[index];
        let last = (before + offset - began).min(self.starts[index + 1].1) + work - 1;
        let (periods, rest) = (last / whole, last % whole);
        let (began, before) = self.starts[self.starts.partition_point(|it| it.1 <= rest) - 1];
        periods.saturating_mul(period).saturating_add(start - offset + began + (rest - before) + 1)
    }
}

impl fmt::Display for Noise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", COLUMNS.names.concat().join(","))?;
        self.stretches().try_for_each(|(run, pause)| writeln!(f, "{run},{pause}"))
    }
}
