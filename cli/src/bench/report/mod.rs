//! Figures as tables while they come, or as JSON at the end.

mod plot;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value, json};
use toroid_rdma::settings::Bytes;
use toroid_rdma::{PinCost, Settings};

use super::benchmark::{Benchmark, Column, Scale};
use super::mailbox::Memory;

pub struct Report {
    json: bool,
    cpus: Option<usize>,
    tables: Vec<Table>,
    /// It draws on standard error, and only if that is a terminal.
    progress: ProgressBar,
}

struct Table {
    benchmark: &'static Benchmark,
    settings: Settings,
    memory: Memory,
    modelled: bool,
    cpus: Option<usize>,
    rows: Vec<(usize, Vec<f64>)>,
}

impl Report {
    /// A report that will have so many rows in all, of jobs that share `cpus`, if that is known.
    pub fn new(json: bool, rows: usize, cpus: Option<usize>) -> Report {
        let style = ProgressStyle::with_template("{msg:12} {wide_bar} {pos}/{len}");
        let progress = ProgressBar::new(rows as u64)
            .with_style(style.expect("the template is well formed"))
            .with_finish(ProgressFinish::AndClear);
        Report { json, cpus, tables: Vec::new(), progress }
    }

    pub fn begin(
        &mut self,
        benchmark: &'static Benchmark,
        settings: &Settings,
        memory: Memory,
        modelled: bool,
    ) -> Result<()> {
        let (settings, cpus) = (settings.clone(), self.cpus);
        let table = Table { benchmark, settings, memory, modelled, cpus, rows: vec![] };
        self.progress.set_message(benchmark.name);
        let gap = if self.tables.is_empty() { "" } else { "\n" };
        self.print(&format!("{gap}{}", table.heading()))?;
        self.tables.push(table);
        Ok(())
    }

    pub fn row(&mut self, size: usize, figures: Vec<f64>) -> Result<()> {
        let table = self.tables.last_mut().context("figures came before their heading")?;
        let cells = table.benchmark.columns.iter().zip(&figures);
        let line = table.line(size, cells.map(|(column, figure)| column.show(*figure)));
        table.rows.push((size, figures));
        self.progress.inc(1);
        self.print(&line)
    }

    /// Makes way for an error message.
    pub fn abandon(&self) {
        self.progress.finish_and_clear();
    }

    pub fn finish(self, plot: Option<&Path>) -> Result<()> {
        self.progress.finish_and_clear();
        // Each is tried even if the other fails, since the figures took time to get.
        let drawn = plot.map_or(Ok(()), |path| plot::draw(&self.tables, path));
        let printed = self.json.then(|| {
            let benchmarks: Vec<_> = self.tables.iter().map(Table::json).collect();
            let all = json!({ "version": env!("CARGO_PKG_VERSION"), "benchmarks": benchmarks });
            writeln!(io::stdout(), "{all:#}")
        });
        drawn.and(printed.unwrap_or(Ok(())).map_err(Into::into))
    }

    fn print(&self, text: &str) -> Result<()> {
        if !self.json {
            self.progress.suspend(|| writeln!(io::stdout(), "{text}"))?;
        }
        Ok(())
    }
}

impl Table {
    fn origin(&self) -> &'static str {
        if self.modelled {
            "measured on this host, on modelled cards"
        } else {
            "measured on a card"
        }
    }

    fn conditions(&self) -> String {
        let Settings { fabric, layout, faults, .. } = &self.settings;
        let (ranks, torus) = (layout.size(), layout.torus());
        let memory = match self.memory {
            Memory::Alloc => "alloc",
            Memory::Malloc => "malloc",
        };
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        let ranks = ranks as usize;
        let mut text =
            format!("{fabric} fabric, {ranks} rank{} on {torus}, {memory} memory", plural(ranks));
        if let Some(cpus) = self.cpus.filter(|&cpus| cpus < ranks) {
            text += &format!(", taking turns on {cpus} CPU{}", plural(cpus));
        }
        text.extend(faults.iter().map(|fault| format!(", fault {fault}")));
        if let Some(Bytes(limit)) = self.settings.pin_limit {
            text += &format!(", {limit} bytes may be pinned");
        }
        if let Some(PinCost { pin_page, unpin }) = self.settings.pin_cost {
            let [pin, unpin] = [pin_page, unpin].map(humantime::format_duration);
            text += &format!(", pinning modelled as {pin} a page and {unpin} to unpin");
        }
        if cfg!(debug_assertions) {
            text += ", debug build";
        }
        text
    }

    fn heading(&self) -> String {
        let Benchmark { title, method, columns, .. } = self.benchmark;
        let headings = columns.iter().map(|column| column.heading.to_owned());
        let size = match self.benchmark.scale {
            Scale::Bytes => "# Size",
            Scale::Edge => "# L",
            Scale::Sites => "# Sites",
            Scale::WorkingSet => "# Set",
            Scale::Entries => "# Entries",
        };
        format!(
            "# {title}: {}\n# {}\n# {}\n{}",
            self.origin(),
            self.conditions(),
            method.replace('\n', "\n# "),
            self.line(size, headings)
        )
    }

    fn line(&self, size: impl std::fmt::Display, cells: impl Iterator<Item = String>) -> String {
        let columns = self.benchmark.columns;
        let least = if columns.len() > 4 { 13 } else { 19 };
        let widths = columns.iter().map(|column| column.heading.len().max(least));
        let cells = cells.zip(widths);
        cells.fold(format!("{size:<10}"), |line, (cell, width)| format!("{line} {cell:>width$}"))
    }

    fn json(&self) -> Value {
        let size_key = match self.benchmark.scale {
            Scale::Bytes => "bytes",
            Scale::Edge => "edge",
            Scale::Sites => "sites",
            Scale::WorkingSet => "working_set_bytes",
            Scale::Entries => "entries",
        };
        let row = |(size, figures): &(usize, Vec<f64>)| {
            let cells = self.benchmark.columns.iter().zip(figures);
            let cells = cells.map(|(column, figure)| (column.key.into(), column.json(*figure)));
            cells.chain([(size_key.into(), json!(size))]).collect::<Map<_, _>>()
        };
        let Settings { fabric, layout, faults, .. } = &self.settings;
        json!({
            "name": self.benchmark.name,
            "origin": self.origin(),
            "modelled": self.modelled,
            "debug_build": cfg!(debug_assertions),
            "fabric": fabric.name(),
            "faults": faults.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "pin_limit": self.settings.pin_limit.map(|limit| limit.0),
            "modelled_pin_cost": self.settings.pin_cost.map(|cost| cost.to_string()),
            "torus": layout.torus().to_string(),
            "ranks": layout.size(),
            "cpus": self.cpus,
            "memory": self.memory,
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
        })
    }
}

impl Column {
    fn show(&self, figure: f64) -> String {
        format!("{figure:.*}", self.decimals)
    }

    fn json(&self, figure: f64) -> Value {
        if self.decimals == 0 { json!(figure.round() as u64) } else { json!(figure) }
    }
}
