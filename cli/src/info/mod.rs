//! `toroid info`: cards, their links and their counters.

mod jobs;
mod models;
mod pci;
mod pins;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toroid_card::registers::{self, LinkState};
use toroid_rdma::{CardReport, ContextReport, LinkReport, Node, Torus};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Show what each rank waits for: in every job, or in the one that has this process as a rank
    #[arg(long, value_name = "PID")]
    job: Option<Option<u32>>,
}

#[derive(Serialize)]
struct Card {
    modelled: bool,
    fabric: String,
    /// The lowest process id in the job that uses it.
    job: Option<u32>,
    torus: String,
    node: u16,
    coords: [u32; 3],
    /// Known only where the card's registers were read.
    capabilities: Option<Capabilities>,
    links: Vec<Link>,
    contexts: Vec<Context>,
}

#[derive(Serialize)]
struct Capabilities {
    contexts: u16,
    buffers: u32,
    features: Vec<&'static str>,
}

#[derive(Serialize)]
struct Link {
    port: String,
    state: &'static str,
    neighbor: Option<u16>,
    packets: u64,
    bytes: u64,
    stalls: u64,
    crc_errors: u64,
    retries: u64,
}

#[derive(Serialize)]
struct Context {
    context: u16,
    pid: u32,
    rank: Option<u32>,
    #[serde(flatten, with = "Counters")]
    counters: ContextReport,
}

#[derive(Serialize)]
#[serde(remote = "ContextReport")]
struct Counters {
    doorbells: u64,
    register_reads: u64,
    transfers: u64,
    bytes: u64,
    events: u64,
    failures: u64,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let mut out = io::stdout().lock();
    if let Some(pid) = args.job {
        return jobs::show(&mut out, pid, args.json).map(|()| ExitCode::SUCCESS);
    }
    let mut cards = models::of_running_jobs();
    let functions = pci::functions()?;
    let pins = pins::of_running_jobs();
    if cards.is_empty() && functions.is_empty() {
        cards.push(models::of_a_new_job()?);
        if !args.json {
            writeln!(out, "No job is running. A job started now would get this card.\n")?;
        }
    }
    if args.json {
        writeln!(out, "{:#}", json!({ "cards": cards, "pci_cards": functions, "pins": pins }))?;
    } else {
        let mut gaps = std::iter::once("").chain(std::iter::repeat("\n"));
        for (function, gap) in functions.iter().zip(&mut gaps) {
            write!(out, "{gap}")?;
            function.print(&mut out)?;
        }
        for (card, gap) in cards.iter().zip(gaps) {
            write!(out, "{gap}")?;
            card.print(&mut out)?;
        }
        pins::print(&mut out, &pins)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Card {
    /// A modelled card that no job is known to use, with no context yet.
    fn new(fabric: &str, torus: Torus, node: Node, links: [LinkReport; 6]) -> Card {
        Card {
            modelled: true,
            fabric: fabric.into(),
            job: None,
            torus: torus.to_string(),
            node: node.0,
            coords: torus.coords(node),
            capabilities: None,
            links: links.map(Link::from).into(),
            contexts: Vec::new(),
        }
    }

    /// A card as the driver reads it.
    fn read(report: &CardReport, torus: Torus) -> Card {
        Card {
            modelled: report.capabilities.modelled(),
            capabilities: Some(report.capabilities.into()),
            ..Card::new(report.fabric.name(), torus, report.node, report.links)
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Card { fabric, torus, node, coords: [x, y, z], .. } = self;
        let kind = kind(self.modelled);
        let job = self.job.map(|job| format!(", job {job}")).unwrap_or_default();
        writeln!(out, "{kind}: node {node} at ({x},{y},{z}) of {torus}, {fabric} fabric{job}")?;
        self.capabilities.iter().try_for_each(|able| able.print(out))?;
        let links =
            ["port", "state", "neighbor", "packets", "bytes", "stalls", "crc_errors", "retries"];
        print_table(out, &links, &self.links)?;
        let contexts = [
            "context",
            "pid",
            "rank",
            "transfers",
            "bytes",
            "events",
            "failures",
            "doorbells",
            "register_reads",
        ];
        print_table(out, &contexts, &self.contexts)
    }
}

fn kind(modelled: bool) -> &'static str {
    if modelled { "Modelled card (software, not hardware)" } else { "Card" }
}

impl From<registers::Capabilities> for Capabilities {
    fn from(able: registers::Capabilities) -> Capabilities {
        let features = [
            ("atomics", able.atomics()),
            ("pieces", able.pieces()),
            ("paging", able.paging()),
            ("collectives", able.collectives()),
        ];
        let features = features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
        Capabilities { contexts: able.contexts(), buffers: able.buffers(), features }
    }
}

impl Capabilities {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Capabilities { contexts, buffers, features } = self;
        let features: String = features.iter().flat_map(|feature| [", ", feature]).collect();
        writeln!(out, "  {contexts} contexts, {buffers} buffers each{features}")
    }
}

/// Prints the named fields of each row, under their names.
fn print_table(out: &mut impl Write, fields: &[&str], rows: &[impl Serialize]) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let cell = |value: &serde_json::Value| match value {
        serde_json::Value::Null => "-".into(),
        serde_json::Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    let mut lines = vec![fields.iter().map(|field| field.replace('_', " ")).collect::<Vec<_>>()];
    for row in rows.iter().map(|row| json!(row)) {
        lines.push(fields.iter().map(|field| cell(&row[field])).collect());
    }
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..fields.len()).map(width).collect();
    for line in &lines {
        line.iter().zip(&widths).try_for_each(|(cell, width)| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    Ok(())
}

impl From<LinkReport> for Link {
    fn from(report: LinkReport) -> Link {
        let LinkReport { port, state, neighbor, packets, bytes, stalls, crc_errors, retries } =
            report;
        let state = match state {
            LinkState::Absent => "absent",
            LinkState::Up => "up",
            LinkState::Down => "down",
        };
        let (port, neighbor) = (port.to_string(), neighbor.map(|node| node.0));
        Link { port, state, neighbor, packets, bytes, stalls, crc_errors, retries }
    }
}
