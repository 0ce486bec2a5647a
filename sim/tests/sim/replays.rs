//! Real jobs, traced, summarised and replayed.

use std::path::PathBuf;
use std::time::Duration;

use nix::libc;
use tempfile::TempDir;
use toroid_lqcd::wilson::{Wilson, random_link, random_spinor};
use toroid_rdma::settings::Bytes;
use toroid_rdma::trace::mark;
use toroid_rdma::{
    Atomic, Axis, BufferId, Endpoint, Fabric, Lattice, Op, Operation, Options, Permission, Piece,
    Port, Rank, Result, Settings, Torus, run_as_threads,
};
use toroid_sim::replay::{Fit, Replay, Size};
use toroid_sim::trace::{Sample, Summary, write_perfetto};
use toroid_sim::{Machine, Outcome, Prediction, Profile};

use crate::support::assert_near;

struct Traced<T> {
    path: PathBuf,
    results: Vec<T>,
    _folder: TempDir,
}

fn settings(shape: &str) -> Settings {
    Settings::new(shape.parse::<Torus>().unwrap())
}

fn trace<T: Send>(
    mut settings: Settings,
    rank: impl Fn(&Endpoint) -> Result<T> + Sync,
) -> Traced<T> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.trace");
    settings.trace = Some(path.clone());
    let run = || {
        let endpoint = Endpoint::init()?;
        let result = rank(&endpoint)?;
        endpoint.finalize().map(|()| result)
    };
    let results = run_as_threads(settings, run).unwrap().into_iter().map(Result::unwrap).collect();
    Traced { path, results, _folder: folder }
}

impl<T> Traced<T> {
    fn summary(&self) -> Summary {
        Summary::of(&self.path).unwrap()
    }

    fn replay(&self, change: impl FnOnce(&mut Replay, &mut Machine)) -> Prediction {
        let mut replay = Replay::open(&self.path).unwrap();
        let mut machine = replay.machine(Profile::default());
        change(&mut replay, &mut machine);
        let prediction = machine.run(&mut replay, &mut |_| {}).unwrap();
        assert_eq!(prediction.outcome, Outcome::Converged, "{}", prediction.bottleneck);
        prediction
    }
}

fn expose(endpoint: &Endpoint, len: usize) -> Result<Vec<BufferId>> {
    endpoint.allgather(&endpoint.register(&endpoint.alloc(len)?, Permission::ReadWrite)?)
}

/// Keeps a core busy for so long, however many threads share it.
fn compute(time: Duration) {
    let used = || {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: there is room for the time.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut now) };
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    };
    let start = used();
    while used() - start < time {}
}

#[test]
fn a_solve_on_64_ranks_replays_with_exactly_the_bytes_that_each_link_counted() {
    let mut routed = settings("4x4x4");
    routed.fabric = Fabric::Routed;
    let run = trace(routed, |endpoint| {
        let mut wilson =
            Wilson::new(endpoint, [8, 8, 8, 4], |site, axis| random_link(1, site, axis))?;
        let source = wilson.field(|site| random_spinor(1, site));
        wilson.solve(0.1, &source, 1e-2)?;
        // Its puts go further than neighbours, and both ways round the rings.
        endpoint.world().all_to_all(&[0; 64 * 24], &mut [0; 64 * 24])?;
        endpoint.barrier()?;
        Ok(endpoint.card_report())
    });
    let prediction = run.replay(|_, _| {});
    for card in &run.results {
        let replayed = Port::ALL.map(|port| prediction.link(card.node, port).bytes);
        assert_eq!(replayed, card.links.map(|link| link.bytes), "{:?}", card.node);
        assert!(replayed.iter().all(|&bytes| bytes > 5000));
    }
    let sent: u64 = run.summary().traffic.iter().map(|flow| flow.bytes).sum();
    assert!(sent > 1 << 20 && sent <= prediction.delivered_bytes);
}

#[test]
fn every_kind_of_transfer_is_counted_at_its_line_and_replays() {
    let run = trace(settings("3x1x1"), |endpoint| {
        let (next, local) = (endpoint.neighbor(Axis::X, 1), endpoint.alloc(4096)?);
        let (target, options) = (expose(endpoint, 4096)?[next.index()], Options::new());
        endpoint.post_receive(&endpoint.alloc(300)?)?;
        let first = line!() + 1;
        (1..=10).try_for_each(|n| endpoint.put(local.slice(..10 * n), target, 0, options))?;
        endpoint.get(local.slice(1024..1224), target, 0, options)?;
        endpoint.send(local.slice(..300), next, options)?;
        endpoint.atomic(Atomic::Add(1u64), target, 2048, options)?;
        endpoint.batch(&[Operation::put(&[0; 8], target, 0, options); 2])?;
        let pieces = &[Piece::new(0, 16).repeat(4, 32)];
        endpoint.put_pieces((&local, pieces), (target, 0, pieces), options)?;
        (0..32).try_for_each(|_| endpoint.wait_event()?.ok().map(drop))?;
        endpoint.flush()?;
        assert!(endpoint.send(&[], Rank(3), options).is_err());
        endpoint.world().allreduce(&mut [0f64; 1999], Op::Sum)?;
        Ok(first)
    });
    let (summary, first) = (run.summary(), run.results[0]);
    let totals = summary.totals;
    assert_eq!([totals.puts, totals.put_bytes], [3 * 13, 3 * (550 + 16 + 64)]);
    assert_eq!([totals.gets, totals.get_bytes, totals.sends, totals.atomics], [3, 600, 3, 3]);
    for (offset, operation, calls, sizes) in [
        (0, "put", 30, Some((10, 100))),
        (1, "get", 3, Some((200, 200))),
        (2, "send", 3, Some((300, 300))),
        (3, "atomic", 3, Some((8, 8))),
        (4, "put", 6, Some((8, 8))),
        (6, "put", 3, Some((64, 64))),
        (7, "wait for arrival", 48, None),
        (7, "wait for completion", 48, None),
        (8, "flush", 3, None),
        (10, "allreduce", 3, Some((15992, 15992))),
    ] {
        let source = format!("{}:{}", file!(), first + offset);
        let line = summary.lines.iter().find(|it| it.source == source && it.operation == operation);
        let found = line.map(|line| (line.calls, line.min_bytes.zip(line.max_bytes)));
        assert_eq!(found, Some((calls, sizes)), "{operation} at {source}");
    }
    assert!(summary.complete && summary.lines.iter().all(|line| line.source.starts_with(file!())));
    let sent: u64 = summary.traffic.iter().map(|flow| flow.bytes).sum();
    assert_eq!(sent, 3 * (630 + 200 + 300 + 8) + 4 * 15992);
    run.replay(|_, _| {});

    let mut timeline = Vec::new();
    write_perfetto(&run.path, &summary, &mut timeline).unwrap();
    let timeline: serde_json::Value = serde_json::from_slice(&timeline).unwrap();
    let arrows = |end: &str| {
        let events = timeline["traceEvents"].as_array().unwrap().iter();
        let ids = events.filter(|it| it[end] == true).map(|it| it["bind_id"].to_string());
        ids.collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((arrows("flow_out").len(), arrows("flow_out")), (48, arrows("flow_in")));
}

#[test]
fn ranks_that_share_cores_are_charged_their_own_computing_and_the_slow_one_is_named() {
    let work = |rank| Duration::from_millis(if rank == 5 { 60 } else { 2 });
    let run = trace(settings("2x2x2"), |endpoint| {
        compute(work(endpoint.rank().0));
        std::thread::sleep(work(endpoint.rank().0) * 4);
        endpoint.barrier()
    });
    let ranks = run.summary().by_rank;
    for rank in &ranks {
        assert_near(rank.computing_ns as f64, work(rank.rank).as_nanos() as f64, 0.25);
        assert!(rank.rank == 5 || rank.imbalance_ns > ranks[5].imbalance_ns);
    }
    assert!(ranks[5].last_arrivals >= 1);
    assert_near(run.replay(|_, _| {}).simulated_ns as f64, 60e6, 0.05);
}

#[test]
fn a_root_that_runs_ahead_is_not_early_for_longer_than_it_waits() {
    let run = trace(settings("3x1x1"), |endpoint| {
        (0..100).try_for_each(|turn| {
            if turn == 4 && endpoint.rank() != Rank(0) {
                std::thread::sleep(Duration::from_millis(20));
            }
            endpoint.world().broadcast(&mut 0u64, 0)
        })
    });
    let root = &run.summary().by_rank[0];
    assert!((1..=root.waiting_ns).contains(&root.imbalance_ns), "{root:?}");
    run.replay(|_, _| {});
}

#[test]
fn a_replay_keeps_a_chain_of_dependencies_on_any_placement_fault_and_noise() {
    let run = trace(settings("4x1x1"), |endpoint| {
        let next = expose(endpoint, 8)?[endpoint.neighbor(Axis::X, 1).index()];
        for lap in 0..100 {
            // Polling is waiting, not computing.
            while (lap, endpoint.rank()) != (0, Rank(0)) && endpoint.poll_event()?.is_none() {}
            endpoint.put(&[0; 8], next, 0, Options::new().no_local_event())?;
        }
        Ok(())
    });
    let slow = |hops: u64, machine: &mut Machine| {
        machine.profile.link_latency = 1_000_000;
        machine.torus = Torus::new([4 * hops as u32, 2, 1]).unwrap();
        machine.placement.iter_mut().for_each(|node| node.0 *= hops as u16);
    };
    let time = |change: &dyn Fn(&mut Machine)| run.replay(|_, it| change(it)).simulated_ns as f64;
    let near = time(&|machine| slow(1, machine));
    assert_near(near, 410e6, 0.05);
    assert_near(time(&|machine| slow(3, machine)), 3. * near, 0.05);
    let detour = time(&|machine| {
        slow(1, machine);
        machine.faults = vec!["down=0,0,0:+x".parse().unwrap()];
    });
    assert!(detour > 1.4 * near);
    let noisy = time(&|it| it.noise = Some(toroid_sim::Noise::find("500us/1ms").unwrap()));
    assert!(noisy > 1.5 * time(&|_| {}));
}

#[test]
fn an_exchange_goes_on_while_its_ranks_compute_or_wait_for_something_else() {
    let run = trace(settings("2x1x1"), |endpoint| {
        let lattice = Lattice::new(&[4, 1 << 16], 64);
        let lattice = Lattice { ranks: Some(vec![2, 1]), depth: [1, 0, 0, 0, 0], ..lattice };
        let field = endpoint.alloc(lattice.block(endpoint.layout(), endpoint.rank())?.bytes)?;
        let mut halo = endpoint.halo(&lattice, &field)?;
        halo.start()?;
        compute(Duration::from_millis(10));
        halo.wait()?;
        // Rank 0 is in the barrier when rank 1 releases its ghosts, which it must then fill.
        let is_late = endpoint.rank() == Rank(1);
        compute(Duration::from_millis(is_late.into()));
        halo.start()?;
        if is_late {
            halo.wait().and(endpoint.barrier())
        } else {
            endpoint.barrier().and(halo.wait())
        }
    });
    let prediction = run.replay(|_, _| {});
    let (late, one) = (prediction.ranks[1], prediction.link(toroid_rdma::Node(0), Port::ALL[0]));
    let each = one.busy_ns as f64 / 2.;
    assert!(each > 2e6 && (late.waiting_ns as f64) < 1.6 * each, "{late:?}, {each}");
}

#[test]
fn firehose_misses_are_those_that_the_endpoints_counted() {
    let mut limited = settings("2x1x1");
    limited.pin_limit = Some(Bytes(4 << 20));
    let run = trace(limited, |endpoint| {
        let heap = toroid_rdma::Buffer::from(vec![0; 32 << 20]);
        let ids = endpoint.allgather(&endpoint.register(&heap, Permission::ReadWrite)?)?;
        for offset in [0, 0, 8 << 20, 8 << 20, 16 << 20] {
            endpoint.put(&[1; 8], ids[1 - endpoint.rank().index()], offset, Options::new())?;
            endpoint.flush()?;
        }
        Ok(endpoint.pin_report().unwrap().misses)
    });
    let summary = run.summary();
    let by_line: u64 = summary.lines.iter().map(|line| line.firehose_misses).sum();
    assert_eq!([summary.totals.firehose_misses, by_line], [run.results.iter().sum::<u64>(); 2]);
    assert_eq!(by_line, 6);
}

/// Times that are off by up to 3%, each in a run of its own.
fn fit(sizes: &[&[f64]], time: impl Fn(&[f64]) -> f64) -> toroid_sim::Result<Fit> {
    let mut dice = fastrand::Rng::with_seed(3);
    let sample = |size: &&[f64]| {
        [Sample {
            parameters: size.to_vec(),
            count: 1,
            mean_ns: time(size) * (0.97 + 0.06 * dice.f64()),
        }]
    };
    let runs: Vec<_> = sizes.iter().map(sample).collect();
    Fit::new("block", &runs.iter().map(|run| &run[..]).collect::<Vec<_>>())
}

#[test]
fn a_regression_on_small_runs_predicts_a_large_one() {
    let edges: &[&[f64]] = &[&[4.], &[6.], &[8.], &[12.], &[16.], &[24.], &[32.]];
    let laws: [fn(&[f64]) -> f64; 5] = [
        |_| 5000.,
        |p| 900. + 70. * p[0],
        |p| 2.5 * p[0].powi(3),
        |p| 400. * p[0] + 3. * p[0].powi(4),
        |p| 50. * p[0] * p[0].log2(),
    ];
    for law in laws {
        let fit = fit(edges, law).unwrap();
        assert_near(fit.model.predict(&[256.]).unwrap(), law(&[256.]), 0.1);
        assert!(fit.held_out_mean_error < 0.1, "{fit:?}");
    }
    let boxes: &[&[f64]] = &[
        &[4., 4., 4.],
        &[8., 4., 6.],
        &[4., 16., 8.],
        &[6., 8., 20.],
        &[16., 12., 4.],
        &[20., 20., 20.],
    ];
    let volume = fit(boxes, |p| 3. * p.iter().product::<f64>()).unwrap();
    assert!(volume.model.to_string().ends_with(" p1 p2 p3 ns"), "{}", volume.model);
    assert!(fit(&edges[..3], laws[1]).unwrap_err().0.contains("needs 4 sets of parameters"));
}

#[test]
fn runs_that_follow_no_law_show_it_in_their_held_out_error() {
    let sizes: &[&[f64]] = &[&[1.], &[2.], &[3.], &[4.], &[5.], &[6.]];
    assert!(
        fit(sizes, |p| if p[0] % 2. == 0. { 9000. } else { 1000. }).unwrap().held_out_max_error
            > 0.8
    );
}

#[test]
fn a_fitted_block_takes_its_predicted_time_in_a_replay() {
    let job = |sites: u64, works: bool| {
        trace(settings("1x1x1"), |endpoint| {
            let _step = mark("step", &[])?;
            let block = mark("stencil", &[sites as f64])?;
            compute(Duration::from_millis(if works { sites } else { 0 }));
            drop(block);
            endpoint.barrier()
        })
    };
    let small = [2, 4, 8, 16].map(|sites| job(sites, true));
    let (fits, refusals) = Fit::of_runs(&small.each_ref().map(|run| run.path.clone())).unwrap();
    assert_eq!((fits.len(), refusals.len()), (1, 0));
    let skeleton = job(1000, false);
    let time = |sizes: Vec<Size>| {
        skeleton
            .replay(|replay, _| replay.predict_blocks(fits.clone(), sizes).unwrap())
            .simulated_ns as f64
    };
    assert_near(time(vec![]), 1e9, 0.15);
    assert_near(time(vec!["stencil=500".parse().unwrap()]), 0.5e9, 0.15);
    // A fit that cannot stand in must not leave the skeleton's own time as the prediction.
    let renamed = Fit { name: "other".into(), ..fits[0].clone() };
    let samples =
        [1., 2., 3., 4.].map(|n| Sample { parameters: vec![n, 1.], count: 1, mean_ns: n });
    let wider = Fit::new("stencil", &[&samples]).unwrap();
    for (fit, cause) in [(renamed, "marks none of the blocks"), (wider, "2 parameters, not 1")] {
        let refusal = Replay::open(&skeleton.path).unwrap().predict_blocks(vec![fit], vec![]);
        assert!(refusal.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert!("stencil=-5".parse::<Size>().is_err() && fits[0].predict(&[1e308]).is_err());
    assert!(mark("", &[]).is_err() && mark("stencil", &[f64::NAN]).is_err());
}
