//! `toroid doctor`: what is wrong with this host, and the cure.

mod cards;
mod gpu;
mod host;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toroid_rdma::settings;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Jobs run, but something is missing or slower.
    Note,
    /// A card that is here cannot be used.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    topic: &'static str,
    verdict: Verdict,
    finding: String,
    cure: Option<String>,
}

impl Finding {
    fn ok(topic: &'static str, finding: impl Into<String>) -> Finding {
        Finding { topic, verdict: Verdict::Ok, finding: finding.into(), cure: None }
    }

    fn note(topic: &'static str, finding: impl Into<String>, cure: impl Into<String>) -> Finding {
        Finding { verdict: Verdict::Note, cure: Some(cure.into()), ..Finding::ok(topic, finding) }
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    let mut findings = cards::examine(&settings::pci_tree()?);
    findings.extend(host::examine());
    findings.push(gpu::examine());
    let is_well = findings.iter().all(|finding| finding.verdict != Verdict::Problem);
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{:#}", json!({ "findings": findings }))?;
    } else {
        for Finding { topic, verdict, finding, cure } in &findings {
            let verdict = json!(verdict);
            writeln!(out, "{:8} {topic:20} {finding}", verdict.as_str().unwrap_or_default())?;
            cure.iter().try_for_each(|cure| writeln!(out, "{:29} cure: {cure}", ""))?;
        }
        if is_well {
            writeln!(out, "\nNo problem was found. Jobs run here, and a note's cure is optional.")?;
        }
    }
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
