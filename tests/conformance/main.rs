//! The conformance suite: the same cases on every fabric and every kind of memory.
//!
//! A trial is one [`Case`] on one [`Target`] with one [`Path`], named
//! `target::topic::case::path`. Its ranks are this program, started again. It takes the arguments
//! of any Rust test program, and `TOROID_TEST_TARGETS` chooses the targets.
//!
//! The cases use the public API alone, and must not know which fabric they are on.

mod batch;
mod case;
mod cases;
mod member;
mod meter;
mod runner;
mod targets;

use std::process::ExitCode;

use case::{Case, Path};
use libtest_mimic::Arguments;
use targets::Target;

/// Names the trial that this process is a rank of.
const TRIAL: &str = "TOROID_TEST_TRIAL";

#[derive(Clone)]
struct Trial {
    name: String,
    target: &'static Target,
    case: Case,
    path: Path,
}

fn trials(target: &'static Target) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (topic, cases) in cases::topics() {
        for case in cases.into_iter().filter(|case| target.fits(case)) {
            trials.extend(case.paths.iter().map(|&path| {
                let name = format!("{}::{topic}::{}::{path}", target.name, case.name);
                Trial { name, target, case: case.clone(), path }
            }));
        }
    }
    trials
}

fn main() -> ExitCode {
    if let [_, flag, rest @ ..] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--batch"
    {
        batch::main(rest.first());
        return ExitCode::SUCCESS;
    }
    if let Ok(name) = std::env::var(TRIAL) {
        let trial = targets::ALL.iter().flat_map(trials).find(|trial| trial.name == name);
        member::play(&trial.expect("the runner names one of its own trials"));
        return ExitCode::SUCCESS;
    }
    let test = |trial: Trial| {
        libtest_mimic::Trial::test(trial.name.clone(), move || Ok(runner::run(&trial)?))
    };
    let tests = targets::chosen().into_iter().flat_map(trials).map(test).collect();
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}
