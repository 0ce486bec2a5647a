//! `toroid sim`.

use serde_json::Value;

use crate::support::{outcome, toroid};

fn json(flags: &str) -> Value {
    serde_json::from_str(&outcome(&mut toroid(&format!("sim {flags} --json"))).success()).unwrap()
}

#[test]
fn one_seed_gives_one_result() {
    let run = |seed| {
        json(&format!("--torus 4x4 --pattern uniform --packets 5000 --fault drop=1% --seed {seed}"))
    };
    let first = run(1);
    assert_eq!(first, run(1));
    assert_ne!(first["packet_hops"], run(2)["packet_hops"]);
    assert_eq!(
        (&first["outcome"], &first["origin"]),
        (&"converged".into(), &"predicted for the profile apenet+".into())
    );
    for key in [
        "delivered_packets",
        "mean_hops",
        "mean_latency_ns",
        "accepted_load",
        "simulated_ns",
        "retries",
    ] {
        assert!(first[key].as_f64().unwrap() > 0., "{key}");
    }
}

#[test]
fn a_halo_puts_six_faces_on_six_links() {
    let found = json("--torus 3x3x2 --pattern halo --bytes 10000 --iterations 2 --links");
    assert_eq!(
        (&found["delivered_packets"], &found["mean_hops"]),
        (&(18 * 6 * 3 * 2).into(), &1.0.into())
    );
    let links = found["links"].as_array().unwrap();
    assert_eq!(
        links.iter().map(|link| link["bytes"].as_u64().unwrap()).sum::<u64>(),
        18 * 6 * 20_000
    );
}

#[test]
fn the_printed_settings_are_a_profile_to_edit() {
    let folder = tempfile::tempdir().unwrap();
    let (path, printed) =
        (folder.path().join("slow.toml"), outcome(&mut toroid("sim --print-settings")).success());
    std::fs::write(&path, printed.replace("\"260 ns\"", "\"1.26 us\"")).unwrap();
    assert_eq!(
        json(&format!("--pattern pingpong --profile {}", path.display()))["mean_latency_ns"],
        7500.
    );
}

#[test]
fn the_printed_settings_may_be_json() {
    let found = json("--print-settings --torus 4x2");
    let latency = serde_json::json!({ "value": "260 ns", "basis": "published" });
    assert_eq!((&found["settings"]["link.latency"], &found["torus"]), (&latency, &"4x2x1".into()));
}

#[test]
fn no_percentile_exceeds_the_longest_latency() {
    let found = json("--torus 2 --pattern pingpong");
    for key in ["mean_latency_ns", "median_latency_ns", "p99_latency_ns"] {
        assert_eq!(found[key].as_f64(), Some(6500.), "{key}");
    }
}

#[test]
fn an_empty_recording_or_name_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, text, cause) in
        [("noise", "run_ns,pause_ns", "no row"), ("profile", "name = ''", "is empty")]
    {
        std::fs::write(folder.path().join(flag), text).unwrap();
        outcome(toroid(&format!("sim --pattern halo --{flag} {flag}")).current_dir(&folder))
            .assert_refused(cause);
    }
}

#[test]
fn a_sweep_gives_a_table_a_plot_and_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "sim --torus 8x2 --pattern tornado --load 0.1:0.7:0.3 --packets 2000 --plot a.svg --report a.html";
    let table = outcome(toroid(flags).current_dir(&folder)).success();
    assert_eq!((table.matches("converged").count(), table.matches("saturated").count()), (1, 2));
    let [plot, page] =
        ["a.svg", "a.html"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
    assert!(plot.contains("Channel-load bound") && !page.contains("http"));
    for part in ["Link use on the torus", "Link use over time", "Latency distribution", "0,0,0:+x"]
    {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_report_replaces_no_input_and_no_plot() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, text) in [("profile", "name = 'a'"), ("noise", "900,100"), ("map", "0,0,0,0")] {
        std::fs::write(folder.path().join(flag), text).unwrap();
        let flags = format!("sim --pattern halo --{flag} {flag} --report ./{flag}");
        outcome(toroid(&flags).current_dir(&folder)).assert_refused("it is an input");
        assert_eq!(std::fs::read_to_string(folder.path().join(flag)).unwrap(), text);
    }
    let flags = "sim --pattern halo --plot a.svg --report a.svg";
    outcome(toroid(flags).current_dir(&folder)).assert_refused("twice");
}

#[test]
fn recorded_noise_can_be_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("noise.csv").display().to_string();
    outcome(&mut toroid(&format!("sim noise --time 10ms --output {path}"))).success();
    let found = json(&format!("--torus 2 --pattern allreduce --compute 1ms --noise {path}"));
    assert!(found["simulated_ns"].as_u64().unwrap() > 10_000_000 && found["noise"].is_string());
}

#[test]
fn the_dslash_has_a_row_for_each_machine() {
    let found = json("lqcd --lattice 64x64x64x128 --nodes 1,16 --gpus 2");
    let rows = found["rows"].as_array().unwrap();
    assert_eq!(
        (rows.len(), &rows[0]["efficiency"], &rows[1]["messages"]),
        (2, &1.0.into(), &14.into())
    );
}

#[test]
fn what_cannot_be_simulated_is_refused_by_name() {
    for (flags, cause) in [
        ("--torus 2:1 --pattern halo", "`2:1` is not a torus shape"),
        ("--pattern halo --load 0.2", "halo takes --bytes and --iterations"),
        ("--pattern uniform --load nan", "a load is from"),
        ("--pattern uniform --load 0.1:1:1e-9", "at most 1000 loads"),
        ("--pattern uniform --bytes 8K", "a packet holds 4096 bytes"),
        ("--pattern halo --bytes 1T", "a simulation takes at most"),
        ("--pattern alltoall --torus 32x32x32", "at most 4096 ranks"),
        ("--pattern pingpong --torus 1", "it takes two ranks"),
        ("--pattern halo --profile v5", "neither a file nor a built-in profile"),
        ("--pattern halo --noise 5/100", "`5` has no unit"),
        ("--pattern halo --fault down=9,0,0", "has no such node"),
        ("--pattern halo --report /nowhere/a.html", "its folder does not exist"),
        ("--pattern halo --report .", "it is a folder"),
        ("--pattern uniform --ranks-per-node 2", "it takes no --ranks-per-node"),
        ("--print-settings --plot a.svg", "cannot be used with"),
        ("lqcd --lattice 4096x4096x4096x4096", "a simulation takes at most"),
        ("lqcd --nodes 3", "does not divide into 3 blocks"),
    ] {
        outcome(&mut toroid(&format!("sim {flags}"))).assert_refused(cause);
    }
}
