//! Jobs that lose ranks, hang, run in a bare container, or grow large.

use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::libc;
use nix::sys::signal::{SIGKILL, raise};
use toroid_rdma::{
    Axis, Buffer, Endpoint, ErrorKind, EventKind, Options, Permission, Rank, settings,
};

use crate::support::{Running, outcome, this_test, toroid};

fn number(variable: &str) -> u64 {
    std::env::var(variable).unwrap().parse().unwrap()
}

/// Puts, gets and sends of all sizes on both kinds of memory, and collectives, until one fails.
fn traffic(random: &mut fastrand::Rng) -> toroid_rdma::Result<std::convert::Infallible> {
    const LEN: usize = 1 << 20;
    let endpoint = Endpoint::init()?;
    let local = endpoint.alloc(LEN)?;
    loop {
        let mut ids = Vec::new();
        for window in [endpoint.alloc(LEN)?, Buffer::from(vec![0; LEN])] {
            ids.extend(endpoint.allgather(&endpoint.register(&window, Permission::ReadWrite)?)?);
        }
        endpoint.post_receive(&endpoint.alloc(LEN)?)?;
        endpoint.send(
            local.slice(..random.usize(..LEN)),
            endpoint.neighbor(Axis::X, 1),
            Options::new(),
        )?;
        for _ in 0..20 {
            let (part, id) =
                (local.slice(..LEN >> random.u32(..21)), ids[random.usize(..ids.len())]);
            match random.bool() {
                true => endpoint.put(part, id, 0, Options::new()),
                false => endpoint.get(part, id, 0, Options::new()),
            }?;
        }
        endpoint.flush()?;
        endpoint.barrier()?;
        while let Some(event) = endpoint.poll_event()? {
            event.ok()?;
        }
        ids.iter()
            .filter(|id| id.owner() == endpoint.rank())
            .try_for_each(|id| endpoint.unregister(*id))?;
    }
}

#[test]
fn j2_200_kills_at_random_moments_hang_and_crash_no_survivor() {
    const VICTIM: u64 = 1;
    let rank = || {
        nix::unistd::alarm::set(60);
        let (rank, round) = (number(settings::RANK), number("KILL_ROUND"));
        let mut random = fastrand::Rng::with_seed(3 * round + rank);
        if rank == VICTIM {
            // From the middle of start-up to well into the traffic.
            let delay = Duration::from_micros(random.u64(..40_000) >> random.u32(..5));
            std::thread::spawn(move || {
                std::thread::sleep(delay);
                raise(SIGKILL)
            });
        }
        let Err(error) = traffic(&mut random);
        assert_eq!(error.kind(), ErrorKind::PeerDead, "{error}");
        println!("survived: {error}");
        Ok(())
    };
    for round in 0..200 {
        let fabric = if round % 4 == 0 { "routed" } else { "direct" };
        let mut job = this_test(&format!("-n 3 --keep-going --fabric {fabric}"), rank);
        let ended = outcome(job.env("KILL_ROUND", round.to_string()));
        let survivors: Vec<_> =
            ended.out.lines().filter(|line| line.contains("survived")).collect();
        // The later of the two may first hear of the other's leaving.
        let named = survivors.iter().any(|line| line.contains("rank 1"));
        assert!(
            ended.status == Some(128 + 9) && survivors.len() == 2 && named,
            "round {round}: {ended:?}"
        );
    }
}

/// Makes the calling process one of `nobody`, unless it is unprivileged already, in which the system
/// calls that containers commonly deny fail.
fn enter_a_bare_container() -> std::io::Result<()> {
    let statement = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let denied = [
        libc::SYS_process_vm_readv,
        libc::SYS_process_vm_writev,
        libc::SYS_userfaultfd,
        libc::SYS_pidfd_getfd,
    ];
    let test = |index: usize| {
        statement(libc::BPF_JMP | libc::BPF_JEQ, 4 - index as u8, denied[index] as u32)
    };
    let mut filter = [
        statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        test(0),
        test(1),
        test(2),
        test(3),
        statement(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        statement(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the program is valid, and the kernel copies it.
    nix::Error::result(unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)
    })?;
    Ok(())
}

#[test]
fn j4_a_bare_container_is_enough() {
    const LEN: usize = 96 << 20;
    const NOBODY: u32 = 65534;
    let rank = || -> Result<()> {
        assert!(!nix::unistd::geteuid().is_root());
        let endpoint = Endpoint::init()?;
        let source = Buffer::from(vec![7; LEN]);
        for window in [endpoint.alloc(LEN)?, Buffer::from(vec![0; LEN])] {
            let ids = endpoint.allgather(&endpoint.register(&window, Permission::ReadWrite)?)?;
            let next = ids[endpoint.neighbor(Axis::X, 1).index()];
            endpoint.put(&source, next, 0, Options::new().no_local_event())?;
            // Nobody polls until the bytes are in.
            while window.load::<u8>(LEN - 1) != 7 {
                std::thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(endpoint.wait_event()?.ok()?.kind, EventKind::Written);
            assert!(window.to_vec() == source.to_vec());
        }
        // So the size of /dev/shm cannot matter.
        assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("/dev/shm"));
        Ok(endpoint.finalize()?)
    };
    // The folders above the two programs may be closed to another user; their descriptors are not.
    let usual = this_test("-n 2", rank);
    let programs = [usual.get_program().into(), std::env::current_exe().unwrap()];
    let [launcher, test] = programs.map(|path| {
        let fd = nix::fcntl::open(&path, nix::fcntl::OFlag::O_PATH, nix::sys::stat::Mode::empty())
            .unwrap();
        (format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&fd)), fd)
    });
    let mut job = std::process::Command::new(&launcher.0);
    job.args(["run", "-n", "2", "--", &test.0]).args(usual.get_args().skip(5)).current_dir("/");
    if nix::unistd::geteuid().is_root() {
        job.uid(NOBODY).gid(NOBODY);
    }
    // SAFETY: the closure only makes system calls.
    unsafe { job.pre_exec(enter_a_bare_container) };
    outcome(&mut job).success();
}

#[test]
fn long_gets_between_ranks_on_one_core_are_the_same_with_and_without_cross_memory_attach() {
    const LEN: usize = 300_000;
    let rank = || -> Result<()> {
        let endpoint = Endpoint::init()?;
        assert!(endpoint.is_crowded());
        let mut bytes: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
        let (window, copy) = (Buffer::from(bytes.clone()), Buffer::from(vec![0; LEN - 7]));
        let own = endpoint.register(&window, Permission::ReadWrite)?;
        let next = endpoint.allgather(&own)?[endpoint.neighbor(Axis::X, 1).index()];
        let remote = Options::new().no_local_event();
        for round in 0..3 {
            endpoint.put(&[round; 100], next, 1000, remote.no_remote_event())?;
            bytes[1000..1100].fill(round);
            endpoint.get(&copy, next, 7, remote)?;
            endpoint.flush()?;
            assert!(copy.to_vec() == bytes[7..]);
            assert_eq!(endpoint.wait_event()?.ok()?.kind, EventKind::Read);
        }
        endpoint.unregister(own)?;
        endpoint.barrier()?;
        endpoint.get(&copy, next, 0, remote)?;
        assert_eq!(endpoint.flush().unwrap_err().kind(), toroid_rdma::ErrorKind::Stale);
        assert!(copy.to_vec() == bytes[7..]);
        Ok(endpoint.finalize()?)
    };
    for is_denied in [false, true] {
        let mut job = this_test("-n 2", rank);
        let confine = move || {
            let mut one_core = nix::sched::CpuSet::new();
            one_core.set(nix::sched::sched_getcpu()?)?;
            nix::sched::sched_setaffinity(nix::unistd::Pid::this(), &one_core)?;
            if is_denied { enter_a_bare_container() } else { Ok(()) }
        };
        // SAFETY: the closure only makes system calls.
        unsafe { job.pre_exec(confine) };
        outcome(&mut job).success();
    }
}

#[test]
fn j5_a_ranks_memory_and_descriptors_barely_grow_with_the_job() {
    let rank = || -> Result<()> {
        let endpoint = Endpoint::init()?;
        let window = endpoint.alloc(4096)?;
        let ids = endpoint.allgather(&endpoint.register(&window, Permission::ReadWrite)?)?;
        for (axis, step) in Axis::ALL.into_iter().flat_map(|axis| [(axis, 1), (axis, -1)]) {
            let neighbor = ids[endpoint.neighbor(axis, step).index()];
            endpoint.put(window.slice(..1024), neighbor, 1024, Options::new().no_local_event())?;
        }
        (0..6).try_for_each(|_| endpoint.wait_event()?.ok().map(drop))?;
        if endpoint.rank() == Rank(1) {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let kib = |name| {
                status.lines().find_map(|line| {
                    line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u64>().ok()
                })
            };
            let memory: u64 = ["RssAnon:", "RssShmem:", "VmPTE:"].into_iter().filter_map(kib).sum();
            println!("holds {memory} {}", std::fs::read_dir("/proc/self/fd")?.count());
        }
        Ok(endpoint.finalize()?)
    };
    let holdings = |torus: &str| -> Vec<u64> {
        let out = outcome(&mut this_test(&format!("--torus {torus}"), rank)).success();
        let line = out.lines().find_map(|line| line.split_once("holds ")).unwrap().1;
        println!("{torus}: KiB and descriptors: {line}");
        line.split(' ').flat_map(str::parse).collect()
    };
    let large = std::env::var("LARGE_TORUS").unwrap_or("8x8x8".into());
    let (small, large) = (holdings("2x2x2"), holdings(&large));
    assert!(large[0] < small[0] + 2048 && large[1] <= small[1] + 1, "{small:?} and {large:?}");
}

#[test]
fn j6_one_command_shows_what_each_rank_of_a_hung_job_waits_for() {
    let mut job = Running::start(&mut this_test("-n 5", || {
        let endpoint = Endpoint::init()?;
        println!("pids {}", std::process::id());
        match endpoint.rank().0 {
            0 => endpoint.barrier()?,
            1 => drop(endpoint.wait_event()?),
            2 => endpoint.send(b"lost", Rank(1), Options::new()).and_then(|()| endpoint.flush())?,
            3 => drop(Endpoint::init()?),
            _ => std::thread::sleep(Duration::MAX),
        }
        Ok(())
    }));
    let command = format!("info --job {}", job.pids(5)[0]);
    let wanted = [
        "endpoint 1 waits for the other ranks, in a collective, a halo exchange or finalize",
        "endpoint 1 waits for an event",
        "endpoint 1 waits for its transfers to finish; sends with no receive buffer at rank 1: 1",
        "endpoint 2 waits for every rank to open it",
        "running",
    ];
    let start = Instant::now();
    loop {
        let shown = outcome(&mut toroid(&command)).success();
        let says = |(rank, text): (usize, &&str)| {
            shown
                .lines()
                .any(|line| line.starts_with(&format!("  rank {rank} ")) && line.contains(text))
        };
        if wanted.iter().enumerate().all(says) {
            break;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "{shown}");
        std::thread::sleep(Duration::from_millis(100));
    }
    outcome(&mut toroid("info --job 1")).assert_refused("process 1 is not a rank");
}
