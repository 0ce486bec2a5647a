//! One simulation or a sweep of them, as text, JSON, a plot and a page.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};
use toroid_sim::page::Page;
use toroid_sim::plot::{self, Chart};
use toroid_sim::prediction::node_name;
use toroid_sim::{Machine, Prediction};

use crate::output;

#[derive(clap::Args)]
pub struct Outputs {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Add each link's counters to the JSON
    #[arg(long, requires = "json")]
    links: bool,
    /// Also draw the figures, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Also write one HTML page, with link use and the latency distribution
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Outputs {
    pub fn check(&self, inputs: &[Option<&Path>]) -> Result<()> {
        let (plot, report) = (self.plot.as_deref(), self.report.as_deref());
        plot.map(output::check_plot_path).transpose()?;
        report.map(output::check_path).transpose()?;
        output::check_apart(&[plot, report], inputs)
    }

    /// Prints the machine alone. As text, it is a profile to edit.
    pub fn show_settings(&self, machine: &Machine) -> Result<()> {
        let profile = &machine.profile;
        if !self.json {
            return Ok(write!(io::stdout(), "# {}\n{profile}", machine.conditions())?);
        }
        let entry =
            |[key, value, basis]: [String; 3]| (key, json!({ "value": value, "basis": basis }));
        let settings: Map<_, _> = profile.settings().map(entry).collect();
        let all = json!({ "fabric": profile.fabric.to_string(), "settings": settings });
        Ok(writeln!(io::stdout(), "{:#}", with_machine(all, machine))?)
    }
}

/// Adds to a JSON object what was simulated on.
fn with_machine(mut all: Value, machine: &Machine) -> Value {
    let Machine { profile, torus, placement, faults, noise, seed, .. } = machine;
    let faults: Vec<_> = faults.iter().map(ToString::to_string).collect();
    for (key, value) in [
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("origin", json!(profile.origin())),
        ("profile", json!(profile.name)),
        ("torus", json!(torus.to_string())),
        ("ranks", json!(placement.len())),
        ("faults", json!(faults)),
        ("noise", json!(noise.as_ref().map(|noise| noise.summary()))),
        ("seed", json!(seed)),
    ] {
        all[key] = value;
    }
    all
}

/// Something to say about a run, beside what every prediction has.
pub struct Figure {
    pub key: &'static str,
    pub value: Value,
    /// Its name and its value for people, unless only JSON has it.
    pub shown: Option<(&'static str, String)>,
}

impl Figure {
    pub fn new(
        key: &'static str,
        value: impl Into<Value>,
        name: &'static str,
        text: String,
    ) -> Figure {
        Figure { key, value: value.into(), shown: Some((name, text)) }
    }

    /// One that JSON does not have.
    pub fn remark(name: &'static str, text: String) -> Figure {
        Figure::new("", Value::Null, name, text)
    }

    pub fn hidden(key: &'static str, value: impl Into<Value>) -> Figure {
        Figure { key, value: value.into(), shown: None }
    }
}

pub struct Run {
    pub figures: Vec<Figure>,
    pub prediction: Prediction,
}

pub struct Study {
    /// What was simulated.
    pub title: String,
    pub machine: Machine,
    /// At least one.
    pub runs: Vec<Run>,
    /// Across the runs, if there are several.
    pub charts: Vec<Chart>,
}

impl Run {
    fn shown(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.figures.iter().filter_map(|figure| figure.shown.clone())
    }

    fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.shown().chain(self.prediction.facts())
    }

    /// Its line in the table of a sweep.
    fn cells(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Prediction { accepted_load, mean_latency_ns, outcome, bottleneck, .. } =
            &self.prediction;
        self.shown().chain([
            ("Accepted load", format!("{accepted_load:.4}")),
            ("Mean latency", toroid_sim::units::show_time(*mean_latency_ns)),
            ("Outcome", outcome.to_string()),
            ("Bottleneck", bottleneck.clone()),
        ])
    }

    fn json(&self, with_links: bool) -> Result<Map<String, Value>> {
        let mut all: Map<_, _> = serde_json::from_value(json!(self.prediction))?;
        let keyed = self.figures.iter().filter(|figure| !figure.key.is_empty());
        all.extend(keyed.map(|it| (it.key.into(), it.value.clone())));
        if with_links {
            let links = self.prediction.cabled_links().map(|(node, port, counters)| {
                let mut link = json!(counters);
                link["link"] = format!("{}:{port}", node_name(self.prediction.torus, node)).into();
                link
            });
            all.insert("links".into(), links.collect());
        }
        Ok(all)
    }
}

impl Study {
    pub fn show(&self, outputs: &Outputs) -> Result<()> {
        // Each is tried even if another fails, since the figures took time to get.
        let plotted = outputs.plot.as_deref().map(|path| output::write(path, &self.plot()));
        let reported = outputs.report.as_deref().map(|path| output::write(path, &self.page()));
        let text =
            if outputs.json { format!("{:#}\n", self.json(outputs.links)?) } else { self.text() };
        let printed = io::stdout().write_all(text.as_bytes());
        plotted.into_iter().chain(reported).collect::<Result<()>>().and(Ok(printed?))
    }

    fn heading(&self) -> String {
        format!("{}: {}", self.title, self.machine.profile.origin())
    }

    fn table(&self) -> (Vec<&'static str>, Vec<Vec<String>>) {
        let headings = self.runs[0].cells().map(|(name, _)| name).collect();
        (
            headings,
            self.runs.iter().map(|run| run.cells().map(|(_, cell)| cell).collect()).collect(),
        )
    }

    fn text(&self) -> String {
        let body = match &self.runs[..] {
            [run] => run.facts().map(|(name, value)| format!("{name:<20} {value}\n")).collect(),
            _ => {
                let (headings, rows) = self.table();
                columns(&headings, &rows)
            }
        };
        format!("# {}\n# {}\n{body}", self.heading(), self.machine.conditions())
    }

    fn json(&self, with_links: bool) -> Result<Value> {
        let mut runs =
            self.runs.iter().map(|run| run.json(with_links)).collect::<Result<Vec<_>>>()?;
        let all = match runs.len() {
            1 => runs.remove(0).into(),
            _ => json!({ "runs": runs }),
        };
        Ok(with_machine(all, &self.machine))
    }

    fn plot(&self) -> String {
        let mut charts = match &self.runs[..] {
            [run] => run.prediction.charts().into(),
            _ => self.charts.clone(),
        };
        charts.iter_mut().for_each(|it| it.notes = vec![self.heading(), self.machine.conditions()]);
        plot::svg(&charts)
    }

    fn page(&self) -> String {
        let mut page = Page::new(&self.heading());
        page.paragraph(&self.machine.conditions());
        if self.runs.len() > 1 {
            let (headings, rows) = self.table();
            page.charts(&self.charts).table(&headings, rows).heading("The last run");
        }
        let last = &self.runs[self.runs.len() - 1];
        last.prediction.illustrate(&self.machine, page.facts(last.facts()));
        page.to_string()
    }
}

/// A table whose last column is words, and whose others are set to the right.
pub fn columns(headings: &[&str], rows: &[Vec<String>]) -> String {
    let headings: Vec<_> = headings.iter().map(|heading| heading.to_string()).collect();
    let lines = || std::iter::once(&headings).chain(rows);
    let width = |column: usize| lines().map(|cells| cells[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..headings.len() - 1).map(width).chain([0]).collect();
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}"));
        cells.collect::<Vec<_>>().join("  ") + "\n"
    };
    lines().map(line).collect()
}
