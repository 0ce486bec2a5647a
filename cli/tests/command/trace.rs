//! `toroid run --trace`, `toroid trace`, `toroid calibrate` and `toroid sim --trace`.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, raise};
use serde_json::{Value, json};
use toroid_rdma::{Endpoint, Options, Permission, Rank};

use crate::support::{Outcome, TOROID, outcome, this_test, toroid};

fn within(folder: &Path, words: &str) -> Outcome {
    outcome(toroid(words).current_dir(folder))
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Rank 1 makes 5000 puts of 100 bytes.
fn put_then(ending: impl FnOnce(Endpoint) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let endpoint = Endpoint::init()?;
    let buffer = endpoint.alloc(100)?;
    let ids = endpoint.allgather(&endpoint.register(&buffer, Permission::ReadWrite)?)?;
    let block = toroid_rdma::trace::mark("<script>\x1b", &[1.])?;
    for _ in 0..5000 {
        match endpoint.rank() {
            Rank(0) => drop(endpoint.wait_event()?),
            _ => endpoint.put(&buffer, ids[0], 0, Options::new().no_local_event())?,
        }
    }
    drop(block);
    ending(endpoint)
}

#[test]
fn a_run_is_summarised_drawn_exported_and_replayed() {
    let mut run = this_test("-n 2 --trace t", || put_then(|endpoint| Ok(endpoint.finalize()?)));
    let folder = tempfile::tempdir().unwrap();
    let here = |words: &str| within(folder.path(), words);
    outcome(run.current_dir(&folder)).success();

    let summary = parsed(&here("trace t --json").success());
    assert_eq!([&summary["puts"], &summary["put_bytes"]], [5000, 500_000]);
    assert_eq!(
        summary["traffic"],
        json!([{"from": 1, "to": 0, "bytes": 500_000, "transfers": 5000}])
    );
    let text = here("trace t --report t.html --perfetto t.json").success();
    assert!(text.contains(&format!("put  {}:", file!())) && !text.contains('\x1b'), "{text}");
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("t.html").contains("1 to 0: 500000 bytes") && !read("t.html").contains("<script"));
    assert!(parsed(&read("t.json"))["traceEvents"].as_array().unwrap().len() > 10_000);
    here("trace t --perfetto t").assert_refused("it is a trace");
    here("sim --trace t --report t").assert_refused("it is a trace");
    here("sim --pattern halo --report t").assert_refused("it is a trace");
    here("trace t --report both --perfetto ./both").assert_refused("twice");
    assert!(here("sim --trace t --print-settings").success().starts_with("# 2 ranks on 2x1x1"));

    let link_bytes = |flags: &str| {
        let prediction = parsed(&here(&format!("sim --trace t --json --links {flags}")).success());
        assert_eq!(prediction["outcome"], "converged");
        let links = prediction["links"].as_array().unwrap().iter();
        links.map(|link| link["bytes"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(link_bytes(""), 500_000);
    assert_eq!(link_bytes("--ranks-per-node 2"), 0);
    fs::write(folder.path().join("map.csv"), "task,x,y,z\n0,0,0,0\n1,2,1,0\n").unwrap();
    assert_eq!(link_bytes("--torus 4x4x4 --map map.csv"), 1_500_000);
    here("sim --trace t --torus 1x1x1 --ranks-per-node 1").assert_refused("has 2 ranks");
    here("trace --fit t").assert_refused("a fit needs 4 sets of parameters");

    here("calibrate --output host.toml").success();
    assert!(here("sim --trace t --profile host.toml").success().contains("profile this-host"));
}

#[test]
fn a_killed_rank_loses_none_of_its_calls() {
    let mut run = this_test("-n 2 --trace t", || {
        put_then(|endpoint| match endpoint.rank() {
            Rank(0) => Ok(endpoint.finalize()?),
            _ => Ok(raise(Signal::SIGKILL)?),
        })
    });
    let folder = tempfile::tempdir().unwrap();
    assert_ne!(outcome(run.current_dir(&folder)).status, Some(0));
    let Outcome { status, out, err } = within(folder.path(), "trace t --json");
    assert_eq!(
        (status, &parsed(&out)["puts"], &parsed(&out)["complete"]),
        (Some(0), &json!(5000), &json!(false))
    );
    assert!(err.contains("cut off before ranks 0, 1 finalized"), "{err}");
    for words in ["sim --trace t", "map t --torus 2"] {
        let Outcome { status, err, .. } = within(folder.path(), words);
        assert!(status == Some(0) && err.contains("cut off before"), "{words}: {err}");
    }
}

#[test]
fn a_trace_that_cannot_be_written_stops_the_job_before_it_starts() {
    let folder = tempfile::tempdir().unwrap();
    let here = |words| within(folder.path(), words);
    fs::write(folder.path().join("heat"), "a program").unwrap();
    here("run --trace heat echo started").assert_refused("exists and is not a trace");
    here("run --trace no/t echo started").assert_refused("cannot create the trace");
    here("bench --trace t").assert_refused("a trace holds one job");
    here("run --trace t true").success();
    here("trace t").assert_refused("no rank of its job opened an endpoint");
}

#[test]
fn a_trace_from_a_pipe_is_summarised_or_refused_as_one() {
    let folder = tempfile::tempdir().unwrap();
    within(folder.path(), "bench pingpong --sizes 8 --time 1ms --trace t").success();
    let piped = |source: &str, words: &str| {
        let line = format!("{source} 2>/dev/null | \"$0\" {words} /dev/stdin");
        outcome(Command::new("sh").args(["-c", &line, TOROID]).current_dir(&folder))
    };
    assert!(piped("cat t", "trace").success().contains("2 ranks"));
    piped("cat t", "trace --perfetto p.json").assert_refused("is a pipe, and --perfetto reads");
    piped("cat t", "sim --trace").assert_refused("is a pipe, and a replay reads");
    piped("cat t", "map --torus 2").assert_refused("save a trace as a file");
    piped("true", "trace").assert_refused("nothing came through the pipe");
}
