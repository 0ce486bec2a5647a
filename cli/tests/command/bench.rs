//! `toroid bench`: what it reports, not how fast that is.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Running, outcome, toroid};

fn bench(words: &str) -> std::process::Command {
    toroid(&format!("bench --time 2ms {words}"))
}

fn benchmarks(words: &str) -> Vec<Value> {
    let text = outcome(&mut bench(&format!("--json {words}"))).success();
    serde_json::from_str::<Value>(&text).unwrap()["benchmarks"].as_array().unwrap().clone()
}

#[test]
fn bare_it_runs_all_four_on_each_fabric_and_kind_of_memory() {
    for (fabric, memory) in [("direct", "alloc"), ("direct", "malloc"), ("routed", "alloc")] {
        let all =
            benchmarks(&format!("--sizes 1,5000 --edges 2,5 --fabric {fabric} --memory {memory}"));
        let names: Vec<_> = all.iter().map(|benchmark| &benchmark["name"]).collect();
        assert_eq!(names, ["pingpong", "bandwidth", "rate", "halo"]);
        for benchmark in &all {
            assert_eq!([&benchmark["fabric"], &benchmark["memory"]], [fabric, memory]);
            assert_eq!(benchmark["origin"], "measured on this host, on modelled cards");
        }
        let figure = |benchmark: usize, key| all[benchmark]["rows"][1][key].as_f64().unwrap();
        assert!(0. < figure(0, "median_us") && figure(0, "median_us") <= figure(0, "p99_us"));
        assert!(figure(1, "median_mb_per_s") >= figure(1, "p99_mb_per_s"));
        assert!(figure(2, "median_messages_per_s") > 0.);
        assert_eq!((figure(2, "bytes"), figure(3, "face_bytes")), (5000., 24. * 125.));
        assert!((0. ..=100.).contains(&figure(3, "hidden_percent")));
    }
}

#[test]
fn it_runs_on_any_torus() {
    for (words, ranks) in [
        ("pingpong --sizes 8 --torus 3x2", 6),
        ("halo --edges 3 --torus 3x1x2", 6),
        ("halo --edges 3 -n 1", 1),
        ("collectives --sizes 200 -n 3 --memory malloc", 3),
    ] {
        let halo = &benchmarks(words)[0];
        assert_eq!((&halo["ranks"], halo["rows"].as_array().unwrap().len()), (&ranks.into(), 1));
    }
}

#[test]
fn a_seed_gives_dslash_the_same_solution_on_any_torus() {
    let norms = ["1 -n 1", "1 --torus 3x2x1", "1 -n 2 --fabric routed", "2 -n 1"].map(|words| {
        let row = &benchmarks(&format!("dslash --lattice 4x4x4x6 --seed {words}"))[0]["rows"][0];
        let figure = |key| row[key].as_f64().unwrap();
        assert!(figure("gflops") > 0. && (1e-8..1e-5).contains(&figure("true_residual")));
        figure("solution_norm")
    });
    assert_eq!(norms.map(|norm| (norm / norms[0] - 1.).abs() < 1e-6), [true, true, true, false]);
}

#[test]
fn tables_have_comments_and_a_row_for_each_size_and_the_plot_a_panel_for_each_table() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = bench("pingpong rate --sizes 1K:4K --plot speed.svg");
    let text = outcome(command.current_dir(&folder)).success();
    assert!(text.starts_with("# Ping-pong latency: measured on this host, on modelled cards\n"));
    let rows = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let numbers = |row: &str| row.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
    let shapes: Vec<_> = rows.map(numbers).map(|row: Vec<f64>| (row[0], row.len())).collect();
    assert_eq!(shapes, [(1024., 4), (2048., 4), (4096., 4)].repeat(2));

    let svg = std::fs::read_to_string(folder.path().join("speed.svg")).unwrap();
    assert!(svg.contains("Ping-pong latency") && svg.contains("Message rate"));
    assert_eq!((svg.matches("<circle").count(), svg.matches("modelled cards").count()), (12, 2));
}

#[test]
fn bad_input_is_refused_before_any_measuring() {
    for (words, cause) in [
        ("pongping", "invalid value 'pongping'"),
        ("--sizes 0", "`0` is not a size"),
        ("--sizes 8,,16", "`` is not a size"),
        ("--sizes 4K:8", "runs backwards"),
        ("--sizes 2G", "takes --sizes up to 1073741824"),
        ("--edges 65", "halo takes --edges up to 64"),
        ("halo --sizes 8", "halo does not take --sizes"),
        ("halo --lattice 4x4x4x4", "halo does not take --lattice"),
        ("dslash --lattice 4x4x4", "write four extents"),
        ("dslash --lattice 4x4x4x5", "each extent must be 2, 4, 6"),
        ("dslash --lattice 9000x9000x9000x9000", "sites for each rank"),
        ("dslash -n 3", "the lattice 8x8x8x16 does not divide"),
        ("-n 1", "pingpong needs at least 2 ranks"),
        ("--memory stack", "invalid value 'stack'"),
        ("--plot speed.png", "plots are SVG"),
        ("--plot nowhere/speed.svg", "its folder does not exist"),
    ] {
        outcome(&mut bench(words)).assert_refused(cause);
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut run = Running::start(&mut toroid("bench"));
    run.line();
    run.close_output();
    run.finish().success();
}

#[test]
fn a_signal_ends_it_without_blaming_a_rank() {
    let mut run = Running::start(&mut toroid("bench --time 1h"));
    run.line();
    run.signal(Signal::SIGTERM);
    run.finish().assert_failed(143, "");
}
