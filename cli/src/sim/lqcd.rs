//! `toroid sim lqcd`: a table of the Dslash on machines of each size.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use toroid_sim::lqcd::{Dslash, Row};
use toroid_sim::plot::{self, Chart, Scale};
use toroid_sim::report::percent;
use toroid_sim::units::show_time;

use super::Hardware;
use super::meter::Meter;
use super::study::columns;
use crate::bench::sizes::{Lattice, Sizes};
use crate::output;

#[derive(clap::Args)]
#[group(id = "dslash")]
pub struct Args {
    /// The whole lattice
    #[arg(long, value_name = "XxYxZxT", default_value = "64x64x64x128")]
    lattice: Lattice,
    /// Numbers of nodes: a list such as 16,48, or a doubling range such as 8:512 [default: those of
    /// 1:4096 that the lattice divides among]
    #[arg(long, value_name = "LIST")]
    nodes: Option<Sizes>,
    /// Numbers of GPUs a node
    #[arg(long, value_name = "LIST", default_value = "1,2,4")]
    gpus: Sizes,
    /// What one GPU sustains in the Dslash, in Gflop/s
    #[arg(long, value_name = "N", default_value_t = 150.)]
    gflops: f64,
    #[command(flatten)]
    hardware: Hardware,
    /// Decides the phases of the noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the figures, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<()> {
    args.plot.as_deref().map(output::check_plot_path).transpose()?;
    output::check_apart(&[args.plot.as_deref()], &args.hardware.paths())?;
    let (profile, noise) = args.hardware.load()?;
    let narrow = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    let (lattice, Sizes(nodes)) =
        (args.lattice.0.map(narrow), args.nodes.clone().map_or("1:4096".parse(), Ok)?);
    let mut cuts = Vec::new();
    for &gpus in &args.gpus.0 {
        for &count in &nodes {
            match Dslash::new(lattice, narrow(count), narrow(gpus)) {
                Err(_) if args.nodes.is_none() && count > 1 => {}
                cut => cuts.push(cut?),
            }
        }
    }
    Dslash::check_size(&cuts)?;
    let mut meter = Meter::new(cuts.len());
    let predict = |cut: &Dslash| {
        cut.predict(args.gflops, &profile, (noise.as_ref(), args.seed), &mut meter.next_run())
    };
    let rows = cuts.iter().map(predict).collect::<Result<Vec<_>, _>>()?;
    drop(meter);

    let (origin, gflops) = (profile.origin(), args.gflops);
    let notes = [
        format!("Wilson Dslash: {origin}"),
        format!("{} lattice, {gflops} Gflop/s a GPU", shape(lattice)),
    ];
    let plotted = args.plot.as_deref().map(|path| output::write(path, &draw(&rows, &notes)));
    if args.json {
        let (version, profile) = (env!("CARGO_PKG_VERSION"), profile.name);
        let all = json!({ "version": version, "origin": origin, "profile": profile, "lattice": lattice, "gflops": gflops, "rows": rows });
        writeln!(io::stdout(), "{all:#}")?;
    } else {
        write!(io::stdout(), "# {}\n{}", notes.join("\n# "), table(&rows))?;
    }
    plotted.unwrap_or(Ok(()))
}

fn shape(extents: [u32; 4]) -> String {
    extents.map(|extent| extent.to_string()).join("x")
}

fn table(rows: &[Row]) -> String {
    let headings = [
        "Nodes",
        "GPUs",
        "Torus",
        "On a GPU",
        "Messages",
        "Bytes",
        "Computing",
        "GB/s needed",
        "Dslash",
        "Efficiency",
        "Bottleneck",
    ];
    let cells = |row: &Row| {
        vec![
            row.nodes.to_string(),
            row.gpus_per_node.to_string(),
            row.torus.clone(),
            shape(row.local_lattice),
            row.messages.to_string(),
            row.message_bytes.to_string(),
            show_time(row.compute_ns as f64),
            format!("{:.2}", row.needed_gb_per_s),
            show_time(row.dslash_ns as f64),
            percent(row.efficiency),
            row.bottleneck.clone(),
        ]
    };
    columns(&headings, &rows.iter().map(cells).collect::<Vec<_>>())
}

fn draw(rows: &[Row], notes: &[String]) -> String {
    let chart = |title, y, figure: fn(&Row) -> f64| {
        let chart = Chart { notes: notes.into(), ..Chart::new(title, (Scale::Binary, "Nodes"), y) };
        rows.chunk_by(|a, b| a.gpus_per_node == b.gpus_per_node).fold(chart, |chart, rows| {
            let points = rows.iter().map(|row| (f64::from(row.nodes), figure(row)));
            chart.curve(&format!("GPUs a node: {}", rows[0].gpus_per_node), points)
        })
    };
    plot::svg(&[
        chart("Parallel efficiency", (Scale::Linear, "Efficiency (%)"), |row| {
            100. * row.efficiency
        }),
        chart("Bandwidth needed", (Scale::Linear, "GB/s from each node"), |row| {
            row.needed_gb_per_s
        }),
    ])
}
