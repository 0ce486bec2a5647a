//! The budget for pinned memory: its flags, its counters and its benchmarks.

use serde_json::Value;
use toroid_rdma::{Buffer, Endpoint, Options, Permission};

use crate::support::{Running, outcome, this_test, toroid};

#[test]
fn info_shows_what_a_limited_job_has_pinned() {
    let mut job = Running::start(&mut this_test("-n 2 --pin-limit 1MiB", || {
        let (endpoint, buffer) = (Endpoint::init()?, Buffer::from(vec![0; 4 << 20]));
        let ids = endpoint.allgather(&endpoint.register(&buffer, Permission::ReadWrite)?)?;
        endpoint.put(
            buffer.slice(..2 << 20),
            ids[1 - endpoint.rank().index()],
            2 << 20,
            Options::new(),
        )?;
        endpoint.flush()?;
        endpoint.pin_report();
        println!("pids {}", std::process::id());
        loop {
            std::thread::park();
        }
    }));
    let pids = job.pids(2);
    let info: Value = serde_json::from_str(&outcome(&mut toroid("info --json")).success()).unwrap();
    for pid in pids {
        let all = info["pins"].as_array().unwrap();
        let pins = all.iter().find(|pins| pins["pid"] == pid.as_raw()).unwrap();
        let count = |name: &str| pins[name].as_u64().unwrap();
        assert_eq!([count("misses"), count("limit_bytes")], [1, 1 << 20], "{pins}");
        assert!(count("moves") > 4 && count("evictions") > 0, "{pins}");
        assert!(0 < count("pinned_bytes") && count("peak_bytes") <= 1 << 20, "{pins}");
    }
    assert!(outcome(&mut toroid("info")).success().contains("Pinned memory"));
}

#[test]
fn a_bad_limit_or_cost_is_refused_by_name() {
    for (flags, words) in
        [("--pin-limit lots", "`lots` is not a size"), ("--pin-cost 5", "40us,6ms")]
    {
        let refusal = outcome(&mut toroid(&format!("run {flags} -- true")));
        assert!(refusal.status != Some(0) && refusal.err.contains(words), "{}", refusal.err);
    }
}

#[test]
fn the_comparison_says_what_the_model_pays_for_pinning() {
    let command = "bench firehose --sizes 256K,8M --time 1ms --pin-cost 10ns,1us";
    let table = outcome(&mut toroid(command)).success();
    assert!(table.contains("pinning modelled as 10ns a page and 1us to unpin"), "{table}");
    let table = outcome(&mut toroid("bench small-puts hit-cost --sizes 8 --time 1ms")).success();
    assert_eq!(table.matches("40us a page and 6ms to unpin").count(), 1, "{table}");
}

#[test]
fn a_working_set_that_fits_has_the_published_hit_rates() {
    let report = outcome(&mut toroid("bench hit-rates --sizes 1M --json")).success();
    let row = &serde_json::from_str::<Value>(&report).unwrap()["benchmarks"][0]["rows"][0];
    assert!(row["cannon_hit_percent"].as_f64() >= Some(99.8), "{row}");
    assert!(row["bitonic_hit_percent"].as_f64() >= Some(99.98), "{row}");
}
