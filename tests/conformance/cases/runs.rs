//! Runs of broadcasts and of all-to-alls, whose members need not meet.

use toroid_rdma::{Result, Team};

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_root_runs_ahead_of_members_that_compute).on("3x1x1").once(),
        case!(runs_match_a_serial_reference_whoever_is_late).on("5x1x1").once(),
        case!(a_member_in_another_call_is_reported_and_the_run_goes_on).on("3x1x1").once(),
        Case { victim: Some(Rank(1)), ..case!(a_death_ends_a_run).on("3x1x1").once() },
    ]
}

fn broadcast(team: &Team, root: usize, seed: usize, len: usize) -> Result<()> {
    let mut bytes = pattern(seed + team.index() as usize, len);
    team.broadcast(&mut bytes[..], root as u32)?;
    assert!(bytes == pattern(seed + root, len), "broadcast {seed}, of {len} bytes");
    Ok(())
}

fn all_to_all(team: &Team, seed: usize, each: usize) -> Result<()> {
    let (me, size) = (team.index() as usize, team.size() as usize);
    let block = |from: usize, to: usize| pattern(seed + from * size + to, each);
    let input: Vec<_> = (0..size).flat_map(|to| block(me, to)).collect();
    let mut output = vec![0; input.len()];
    team.all_to_all(&input, &mut output)?;
    assert!(output.into_iter().eq((0..size).flat_map(|from| block(from, me))), "{seed}: {each}");
    Ok(())
}

fn a_root_runs_ahead_of_members_that_compute(m: &Member) {
    let ((window, ids), team) = (m.windows(1), m.world().split(0, 0).unwrap());
    (0..3).for_each(|seed| broadcast(&team, 1, seed, 8).unwrap());
    if m.me() != 1 {
        compute_until(|| window.load::<u8>(0) == 1);
    }
    (0..100).for_each(|seed| broadcast(&team, 1, seed, 10 * seed).unwrap());
    if m.me() == 1 {
        drop(team);
        ids.iter().for_each(|&id| m.put(&[1], id, 0, SILENT).unwrap());
    }
}

fn runs_match_a_serial_reference_whoever_is_late(m: &Member) {
    let (team, size, mut rng) = (m.world(), m.size() as usize, fastrand::Rng::with_seed(1));
    let (mut is_broadcast, mut root) = (true, 0);
    for seed in 0..m.count(2400) {
        is_broadcast ^= rng.usize(..40) == 0;
        root = if rng.usize(..10) == 0 { rng.usize(..size) } else { root };
        let len = rng.usize(..=32 << 10) >> rng.usize(..16);
        if rng.usize(..50 * size) == m.me() {
            std::thread::sleep(Duration::from_millis(1));
        }
        match rng.usize(..100) {
            0 => assert_eq!(team.sum(1).unwrap(), m.size()),
            1 => team.barrier_notify().and_then(|()| team.barrier_wait()).unwrap(),
            2 => broadcast(team, root, seed, (32 << 10) + len).unwrap(),
            _ if is_broadcast => broadcast(team, root, seed, len).unwrap(),
            _ => all_to_all(team, seed, len / size).unwrap(),
        }
    }
}

fn a_member_in_another_call_is_reported_and_the_run_goes_on(m: &Member) {
    type Call<'a> = &'a dyn Fn() -> Result<()>;
    let (team, me) = (m.world(), m.me());
    let from = |root: usize| team.broadcast(&mut 0u64, root as u32);
    let runs: [Call; 2] = [&|| broadcast(team, 1, 0, 8), &|| all_to_all(team, 0, 8)];
    let strays: [Call; 7] = [
        &|| from(0),
        &|| from(2),
        &|| broadcast(team, 1, 0, 9),
        &|| broadcast(team, 1, 0, 100_000),
        &|| all_to_all(team, 0, 9),
        &|| team.sum(1.0).map(drop),
        &|| team.barrier(),
    ];
    let check = |run: Call, call: Call, late: usize| {
        (0..4).for_each(|_| run().unwrap());
        if me == late {
            std::thread::sleep(Duration::from_micros(300));
        }
        let error = call().err();
        (0..3).for_each(|_| run().unwrap());
        assert!(m.allgather(&u8::from(error.is_some())).unwrap().contains(&1));
        assert!(error.is_none_or(|error| error.to_string().contains("but another is in")));
    };
    for (run, odd, late) in (0..18).map(|case| (runs[case % 2], case / 2 % 3, case / 6)) {
        strays.iter().for_each(|&stray| check(run, if me == odd { stray } else { run }, late));
    }
    for late in 0..3 {
        check(runs[0], &|| from(me), late);
        check(runs[0], &|| from((me + 1) % 3), late);
    }
}

/// One run waits for the dead rank, and the other runs ahead of it.
fn a_death_ends_a_run(m: &Member) {
    let teams = [0, 1].map(|_| m.world().split(0, 0).unwrap());
    let step = |root: usize| broadcast(&teams[root], root, 0, 8);
    (0..6).for_each(|index| step(index / 3).unwrap());
    Endpoint::init().unwrap().finalize().unwrap();
    if m.me() == 1 {
        std::process::exit(0);
    }
    for root in [0, 1] {
        let error = std::iter::repeat_with(|| step(root)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::PeerDead, "{error}");
    }
}
