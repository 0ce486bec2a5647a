//! The tables as one SVG picture, with a panel for each.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Table;
use crate::bench::benchmark::Scale;

const PANEL: (u32, u32) = (640, 440);
/// They stay apart for readers with any common colour blindness.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
];

/// Refuses before the measuring what would fail after it.
pub fn check_plot_path(path: &Path) -> Result<()> {
    let name = path.display();
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "cannot plot to `{name}`: plots are SVG, so end the name with .svg");
    let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
    ensure!(has_folder, "cannot plot to `{name}`: its folder does not exist");
    Ok(())
}

pub(super) fn draw(tables: &[Table], path: &Path) -> Result<()> {
    let (down, across) = (tables.len().div_ceil(2), tables.len().min(2));
    let mut svg = String::new();
    {
        let size = (PANEL.0 * across as u32, PANEL.1 * down as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (table, panel) in tables.iter().zip(page.split_evenly((down, across))) {
            draw_panel(table, &panel)?;
        }
        page.present()?;
    }
    std::fs::write(path, svg).with_context(|| format!("cannot write `{}`", path.display()))
}

fn draw_panel(table: &Table, panel: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
    let benchmark = table.benchmark;
    let points = |column: usize| {
        let all = table.rows.iter().map(move |(size, figures)| (*size as f64, figures[column]));
        all.filter(|(_, figure)| *figure > 0.).collect::<Vec<_>>()
    };
    let columns = benchmark.columns.iter().enumerate();
    let curves: Vec<_> =
        columns.filter_map(|(at, column)| Some((column.curve?, points(at)))).collect();
    let all = || curves.iter().flat_map(|(_, points)| points);

    let conditions = table.conditions();
    let panel = panel
        .margin(12, 8, 8, 24)
        .titled(benchmark.title, ("sans-serif", 24))?
        .titled(table.origin(), ("sans-serif", 15))?
        .titled(&conditions, ("sans-serif", (1200 / conditions.len() as u32).min(15)))?;
    let sizes = span(all().map(|point| point.0), 2.).log_scale().base(2.);
    let mut chart = ChartBuilder::on(&panel)
        .margin_top(8)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(sizes, span(all().map(|point| point.1), 10.).log_scale())?;
    chart
        .configure_mesh()
        .x_max_light_lines(0)
        .light_line_style(BLACK.mix(0.04))
        .bold_line_style(BLACK.mix(0.15))
        .label_style(("sans-serif", 15))
        .x_labels(12)
        .x_desc(match benchmark.scale {
            Scale::Bytes => "Message size (bytes)",
            Scale::Edge => "Lattice edge L",
            Scale::Sites => "Sites",
            Scale::WorkingSet => "Working set (bytes)",
            Scale::Entries => "Entries",
        })
        .y_desc(benchmark.quantity)
        .x_label_formatter(&|size| abbreviate(*size, 1024., ["", "K", "M", "G"]))
        .y_label_formatter(&|figure| abbreviate(*figure, 1000., ["", "k", "M", "G"]))
        .draw()?;
    for ((name, points), colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let line = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), line))?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], line));
        chart.draw_series(points.iter().map(|point| Circle::new(*point, 3, colour.filled())))?;
    }
    let first_curve = curves.first().map_or(&[][..], |(_, points)| points);
    let falls = matches!(first_curve, [first, .., last] if last.1 < first.1);
    chart
        .configure_series_labels()
        .position(if falls {
            SeriesLabelPosition::LowerLeft
        } else {
            SeriesLabelPosition::UpperLeft
        })
        .label_font(("sans-serif", 15))
        .background_style(WHITE.mix(0.85))
        .draw()?;
    Ok(())
}

/// From one power of `base` to another, round all the values.
fn span(values: impl Iterator<Item = f64> + Clone, base: f64) -> Range<f64> {
    let low = values.clone().reduce(f64::min).unwrap_or(1.).log(base).floor();
    let high = (values.reduce(f64::max).unwrap_or(1.).log(base) - 1e-9).ceil().max(low + 1.);
    // The margin keeps rounding from losing the outer labels.
    base.powf(low) * 0.99..base.powf(high) * 1.01
}

fn abbreviate(value: f64, base: f64, suffixes: [&str; 4]) -> String {
    let power = ((value.log(base) + 1e-9) as usize).min(suffixes.len() - 1);
    format!("{}{}", (value / base.powi(power as i32)) as f32, suffixes[power])
}
