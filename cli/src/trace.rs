//! `toroid trace`: what a traced run did, or a fit of its marked blocks.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;
use toroid_sim::replay::{Fit, Size};
use toroid_sim::report::percent;
use toroid_sim::trace::{Summary, write_perfetto};
use toroid_sim::units::show_time;

use crate::output;
use crate::sim::columns;

#[derive(clap::Args)]
pub struct Args {
    /// What `toroid run --trace` or TOROID_TRACE has recorded
    #[arg(value_name = "FILE", required_unless_present = "fit", conflicts_with_all = ["fit", "block"])]
    file: Option<PathBuf>,
    /// The most rows of each table. JSON has all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also write one HTML page, with the traffic matrix
    #[arg(long, value_name = "FILE", conflicts_with = "fit")]
    report: Option<PathBuf>,
    /// Also write a timeline for Perfetto, as JSON
    #[arg(long, value_name = "FILE", conflicts_with = "fit")]
    perfetto: Option<PathBuf>,
    #[command(flatten)]
    fitting: Fitting,
}

/// A regression on marked blocks.
#[derive(clap::Args)]
pub struct Fitting {
    /// Traces of small runs, on which to fit the time of each marked block
    #[arg(long, value_name = "RUN", num_args = 1..)]
    pub fit: Vec<PathBuf>,
    /// Predict a fitted block with these parameters, such as stencil=256,256,256
    #[arg(long, value_name = "NAME=P1,P2", requires = "fit")]
    pub block: Vec<Size>,
}

impl Fitting {
    /// Says why any block has no fit.
    pub fn fits(&self) -> Result<Vec<Fit>> {
        if self.fit.is_empty() {
            return Ok(Vec::new());
        }
        let (fits, refusals) = Fit::of_runs(&self.fit)?;
        warn(&refusals);
        Ok(fits)
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| crate::complain(format_args!("warning: {warning}")));
}

pub fn main(args: Args) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    match &args.file {
        Some(path) => args.summarise(path, &mut out)?,
        None => args.fit(&mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn summarise(&self, path: &Path, out: &mut impl Write) -> Result<()> {
        let outputs = [self.report.as_deref(), self.perfetto.as_deref()];
        outputs.into_iter().flatten().try_for_each(output::check_path)?;
        output::check_apart(&outputs, &[Some(path)])?;
        if self.perfetto.is_some() {
            toroid_rdma::trace::check_rereadable(path, "--perfetto")?;
        }
        let summary = Summary::of(path)?;
        warn(&summary.warnings);
        let title = format!("Trace {}", path.display());
        if let Some(report) = &self.report {
            output::write(report, &summary.page(&title).to_string())?;
        }
        if let Some(timeline) = &self.perfetto {
            let export = || {
                let mut file = BufWriter::new(File::create(timeline)?);
                write_perfetto(path, &summary, &mut file)?;
                file.flush()
            };
            export().with_context(|| format!("cannot write `{}`", timeline.display()))?;
        }
        if self.json {
            serde_json::to_writer_pretty(&mut *out, &summary).map_err(io::Error::from)?;
            return Ok(writeln!(out)?);
        }
        writeln!(out, "# {title}: {}", summary.conditions())?;
        summary.facts().iter().try_for_each(|(name, value)| writeln!(out, "{name:<17} {value}"))?;
        for table in summary.tables(self.top) {
            write!(out, "\n# {}\n{}", table.title, columns(&table.headings, &table.rows))?;
        }
        Ok(())
    }

    fn fit(&self, out: &mut impl Write) -> Result<()> {
        let (fits, sizes) = (self.fitting.fits()?, &self.fitting.block);
        let times = sizes.iter().map(|size| size.predict(&fits)).collect::<Result<Vec<_>, _>>()?;
        let predictions = sizes.iter().zip(times);
        if self.json {
            let entry = |(size, time): (&Size, f64)| json!({ "name": size.name, "parameters": size.parameters, "predicted_ns": time });
            let all =
                json!({ "fits": fits, "predictions": predictions.map(entry).collect::<Vec<_>>() });
            return Ok(writeln!(out, "{all:#}")?);
        }
        let row = |fit: &Fit| {
            let [mean, worst] = [fit.held_out_mean_error, fit.held_out_max_error].map(percent);
            vec![fit.name.clone(), fit.sizes.to_string(), mean, worst, fit.model.to_string()]
        };
        let headings = ["Block", "Sizes", "Mean error", "Worst error", "Model"];
        writeln!(out, "# Fitted on measured runs. The errors are on runs held out of the fit.")?;
        write!(out, "{}", columns(&headings, &fits.iter().map(row).collect::<Vec<_>>()))?;
        for (Size { name, parameters }, time) in predictions {
            let parameters: Vec<_> = parameters.iter().map(f64::to_string).collect();
            writeln!(out, "{name} at {}: {} predicted", parameters.join(","), show_time(time))?;
        }
        Ok(())
    }
}
