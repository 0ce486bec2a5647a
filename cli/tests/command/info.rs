//! `toroid info`.

use serde_json::{Value, json};
use toroid_rdma::{Axis, Endpoint, Options, Permission};

use crate::support::{Running, outcome, this_test, toroid};

/// The lowest process id in a job of three that has printed them, and its cards.
fn cards_of(job: &mut Running) -> (i32, Vec<Value>) {
    let first = job.pids(3).into_iter().min().unwrap().as_raw();

    let info: Value = serde_json::from_str(&outcome(&mut toroid("info --json")).success()).unwrap();
    let cards = info["cards"].as_array().unwrap().iter().filter(|card| card["job"] == first);
    let cards: Vec<_> = cards.cloned().collect();
    assert_eq!(cards.len(), 3, "{info:#}");
    (first, cards)
}

#[test]
fn injected_faults_reach_the_ranks_and_show_on_their_links() {
    let flags = "-n 3 --fabric routed --fault corrupt=0.2 --fault down=0,0,0:+x --seed 5";
    let mut job = Running::start(&mut this_test(flags, || {
        let endpoint = Endpoint::init()?;
        (0..100).try_for_each(|_| endpoint.barrier())?;
        endpoint.card_report();
        println!("pids {}", std::process::id());
        loop {
            std::thread::park();
        }
    }));
    let links = &cards_of(&mut job).1[0]["links"];
    assert_eq!((&links[0]["state"], &links[0]["packets"]), (&json!("down"), &json!(0)));
    assert!(links[1]["crc_errors"].as_u64() > Some(0) && links[1]["retries"].as_u64() > Some(0));

    for command in ["run -n 2 --fault drop=0.1 -- true", "bench --fault drop=0.1"] {
        outcome(&mut toroid(command)).assert_refused("use --fabric routed");
    }
}

#[test]
fn a_running_jobs_cards_show_its_traffic_and_are_marked_as_models() {
    for fabric in ["direct", "routed"] {
        let mut job =
            Running::start(&mut this_test(&format!("--torus 1x3x1 --fabric {fabric}"), || {
                let endpoint = Endpoint::init()?;
                let buffer = endpoint.alloc(200_000)?;
                let ids =
                    endpoint.allgather(&endpoint.register(&buffer, Permission::ReadWrite)?)?;
                let next = ids[endpoint.neighbor(Axis::Y, 1).index()];
                endpoint.put(buffer.slice(..100_000), next, 100_000, Options::new())?;
                endpoint.flush()?;
                // A routed card publishes its links' counts when they are read, or at its next tick.
                endpoint.card_report();
                println!("pids {}", std::process::id());
                loop {
                    std::thread::park();
                }
            }));
        let (first, cards) = cards_of(&mut job);
        for (node, card) in cards.into_iter().enumerate() {
            let (links, contexts) = (&card["links"], card["contexts"].as_array().unwrap());
            assert_eq!((&card["modelled"], &card["coords"]), (&json!(true), &json!([0, node, 0])));
            assert_eq!((&links[0]["state"], &links[2]["state"]), (&json!("absent"), &json!("up")));
            assert_eq!(links[2]["neighbor"], (node + 1) % 3);
            assert!(links[2]["bytes"].as_u64() >= Some(100_000), "{card:#}");
            assert!(links[3]["bytes"].as_u64() < Some(100_000), "{card:#}");
            assert_eq!((contexts.len(), &contexts[0]["rank"]), (1, &json!(node)));
            assert!(contexts[0]["bytes"].as_u64() >= Some(100_000), "{card:#}");
        }
        let heading = format!(
            "Modelled card (software, not hardware): node 2 at (0,2,0) of 1x3x1, {fabric} fabric, job {first}"
        );
        assert!(outcome(&mut toroid("info")).success().contains(&heading));
    }
}
