//! `toroid sim --trace`: a recorded program on the simulated machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use toroid_rdma::map_file::MapFile;
use toroid_sim::replay::{BlockTime, Fit, Replay};
use toroid_sim::report::percent;
use toroid_sim::trace::Summary;
use toroid_sim::units::show_time;
use toroid_sim::{Machine, Prediction};

use super::meter::Meter;
use super::study::{Figure, Run, Study};
use crate::trace::{Fitting, warn};

/// Polls in vain are not replayed, which is worth a warning from this share of a rank's time.
const NOTABLE_IDLING: f64 = 0.2;

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Args {
    /// Replay what `toroid run --trace` has recorded, by default where it ran
    #[arg(long, value_name = "FILE", conflicts_with = "patterns")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    fitting: Fitting,
}

impl super::Args {
    pub(super) fn replay(&self, path: &Path) -> Result<()> {
        let mut replay = Replay::open(path)?;
        let machine = self.place(&replay)?;
        if self.print_settings {
            return self.outputs.show_settings(&machine);
        }
        let fits = self.replay.fitting.fits()?;
        replay.predict_blocks(fits.clone(), self.replay.fitting.block.clone())?;
        warn(&replay.summary().warnings);
        warn(idling(replay.summary()).as_slice());
        let prediction = machine.run(&mut replay, &mut Meter::new(1).next_run())?;
        let runs = vec![Run { figures: figures(&replay, &fits, &prediction), prediction }];
        let title = format!("Replay of {}", path.display());
        Study { title, machine, runs, charts: Vec::new() }.show(&self.outputs)
    }

    fn place(&self, replay: &Replay) -> Result<Machine> {
        let traced = replay.summary().layout;
        let (machine, ranks) = (self.machine(traced)?, traced.size());
        let (count, torus, per_node) = self.shape.given();
        ensure!(
            count.is_none_or(|count| count == ranks),
            "the trace has {ranks} ranks: leave out -n"
        );
        let (torus, placement) = match &self.map {
            Some(path) => {
                let map = MapFile::open(path)?;
                let torus = torus.map_or_else(|| map.torus(), Ok)?;
                (torus, map.nodes(torus, &Vec::from_iter(0..ranks))?)
            }
            None => replay.place(torus, per_node)?,
        };
        Ok(Machine { torus, placement, ..machine })
    }
}

impl Args {
    pub fn refuse_without_trace(&self) -> Result<()> {
        ensure!(self.fitting.fit.is_empty(), "--fit is for the blocks of a --trace");
        Ok(())
    }
}

fn idling(summary: &Summary) -> Option<String> {
    let rank = summary.by_rank.iter().max_by_key(|rank| rank.idle_ns)?;
    let share = rank.idle_ns as f64 / summary.elapsed_ns as f64;
    (share > NOTABLE_IDLING).then(|| {
        let (rank, share) = (rank.rank, percent(share.min(1.)));
        format!("rank {rank} polled for {share} of the run and got no event: that is not replayed")
    })
}

fn figures(replay: &Replay, fits: &[Fit], prediction: &Prediction) -> Vec<Figure> {
    let (measured, blocks) = (replay.summary().elapsed_ns, replay.blocks());
    let mean = |time: fn(&toroid_sim::prediction::RankTime) -> u64| {
        let times = prediction.ranks.iter().map(|rank| time(rank) as f64);
        times.sum::<f64>() / prediction.ranks.len() as f64
    };
    let [computing, waiting] = [mean(|it| it.computing_ns), mean(|it| it.waiting_ns)];
    let time = |key, name, nanos: f64| Figure::new(key, nanos, name, show_time(nanos));
    let mut figures = vec![
        Figure::new(
            "measured_ns",
            measured,
            "Traced run",
            show_time(measured as f64) + " measured",
        ),
        time("mean_computing_ns", "A rank computes", computing),
        time("mean_waiting_ns", "A rank waits", waiting),
        Figure::hidden("complete", replay.summary().complete),
        Figure::hidden("by_rank", json!(prediction.ranks)),
        Figure::hidden("blocks", json!(blocks)),
        Figure::hidden("fits", json!(fits)),
    ];
    figures.extend(blocks.iter().map(|BlockTime { name, measured_ns, predicted_ns, .. }| {
        let [measured, predicted] = [*measured_ns, *predicted_ns].map(show_time);
        let words = format!("{name}: {predicted} predicted, {measured} in the traced run");
        Figure::remark("Block", words)
    }));
    figures.extend(fits.iter().map(|fit| {
        let [mean, worst] = [fit.held_out_mean_error, fit.held_out_max_error].map(percent);
        let words = format!("{}: {}; held-out error {mean}, at worst {worst}", fit.name, fit.model);
        Figure::remark("Fit", words)
    }));
    figures
}
