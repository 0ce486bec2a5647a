//! What `toroid run` gives its ranks, and what it refuses.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use toroid_rdma::Endpoint;

use crate::support::{TOROID, outcome, script, this_test, toroid};

const PLACE: &str = "echo $TOROID_RANK $TOROID_TORUS $TOROID_RANKS_PER_NODE";

#[test]
fn the_flags_decide_the_layout() {
    for (flags, ranks, shape) in [
        ("", 1, "1x1x1 1"),
        ("-n 8", 8, "2x2x2 1"),
        ("--torus 1x3", 3, "1x3x1 1"),
        ("-n 6 --ranks-per-node 2", 6, "3x1x1 2"),
        ("-n 4 --torus 1x1x2 --ranks-per-node 2", 4, "1x1x2 2"),
    ] {
        let expected: Vec<_> = (0..ranks).map(|rank| format!("{rank} {shape}")).collect();
        assert_eq!(outcome(&mut script(flags, PLACE)).sorted_lines(), expected);
    }
}

#[test]
fn variables_stand_in_for_flags_unless_empty() {
    let variables = [("TOROID_TORUS", "1x2x1"), ("TOROID_FABRIC", ""), ("TOROID_KEEP_GOING", "1")];
    let run = |flags| outcome(script(flags, PLACE).envs(variables)).sorted_lines();
    assert_eq!(run(""), ["0 1x2x1 1", "1 1x2x1 1"]);
    assert_eq!(run("--torus 1"), ["0 1x1x1 1"]);
}

#[test]
fn a_misspelt_variable_gets_a_warning() {
    let run = outcome(script("", "true").envs([("TOROID_FABIRC", "x"), ("TOROID_HOME", "/")]));
    let warning = "toroid: warning: TOROID_FABIRC has no effect; did you mean TOROID_FABRIC?\n";
    assert_eq!((run.status, &*run.err), (Some(0), warning));
}

#[test]
fn bad_input_gets_one_error_that_names_it() {
    for (words, cause) in [
        ("-n 4 -- no-such-program", "cannot run `no-such-program`: No such file"),
        ("-n 4 -- Cargo.toml", "try `./Cargo.toml`"),
        ("-n 4 -- ./Cargo.toml", "cannot run `./Cargo.toml`: Permission denied"),
        ("-n 4", "required arguments"),
        ("-n 0 true", "a whole number from 1 up"),
        ("-n 70000 true", "a torus has 1 to 65536 nodes"),
        ("--torus 2by2 true", "is not a torus shape"),
        ("--torus 2x0x2 true", "a torus has 1 to 65536 nodes"),
        ("-n 7 --torus 2x2x2 true", "-n 7 contradicts --torus 2x2x2, which holds 8 ranks"),
        ("-n 7 --ranks-per-node 2 true", "not a multiple of --ranks-per-node 2"),
        ("--fabric ether true", "there is no fabric `ether`"),
        ("--bind tight true", "there is no binding `tight`"),
    ] {
        outcome(&mut toroid(&format!("run {words}"))).assert_refused(cause);
    }
}

#[test]
fn arguments_reach_the_program_unchanged() {
    let mut command = toroid("run printf %s| -n --help");
    let output = command.args(["a b", ""]).arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"-n|--help|a b||\xff|");
}

#[test]
fn only_rank_0_has_the_input_and_all_have_the_outputs() {
    let (input, mut typed) = std::io::pipe().unwrap();
    typed.write_all(b"hello").unwrap();
    drop(typed);
    let text = "[ $TOROID_RANK = 0 ] && sleep 0.2; echo $TOROID_RANK:$(cat); echo oh >&2";
    let mut run = outcome(script("-n 2", text).stdin(input));
    assert_eq!(std::mem::take(&mut run.err), "oh\noh\n");
    assert_eq!(run.sorted_lines(), ["0:hello", "1:"]);
}

#[test]
fn ranks_are_bound_inside_the_launchers_own_mask() {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).unwrap();
    let cpus = (0..CpuSet::count()).rev().filter(|cpu| allowed.is_set(*cpu).unwrap());
    let (mut mask, mut singles) = (CpuSet::new(), Vec::new());
    for cpu in cpus.take(2) {
        mask.set(cpu).unwrap();
        sched_setaffinity(this_thread, &mask).unwrap();
        singles.push(cpu.to_string());
        singles.sort();
        let ranks = singles.len();
        let own_cpus = "grep Cpus_allowed_list /proc/self/status | cut -f2";
        assert_eq!(outcome(&mut script(&format!("-n {ranks}"), own_cpus)).sorted_lines(), singles);
        let unbound = outcome(&mut script("-n 2 --bind none", "nproc")).sorted_lines();
        assert_eq!(unbound, vec![ranks.to_string(); 2]);
    }
}

#[test]
fn ranks_start_with_the_callers_signal_state() {
    let state = ["-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    // The C library keeps its own two signals, above the 31 standard ones, to itself.
    let standard = |command: &mut Command| {
        let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff;
        outcome(command.args(state)).success().lines().map(mask).collect::<Vec<_>>()
    };
    assert_eq!(standard(&mut toroid("run grep")), standard(&mut Command::new("grep")));
}

#[test]
fn sixty_four_ranks_meet_though_the_file_limit_is_lower() {
    let job = this_test("-n 64", || {
        let endpoint = Endpoint::init()?;
        (0..500).try_for_each(|_| endpoint.barrier())?;
        anyhow::ensure!(endpoint.allgather(&endpoint.rank().0)? == Vec::from_iter(0..64));
        Ok(endpoint.finalize()?)
    });
    let limited = |limit: &str| {
        let text = format!("ulimit {limit} && exec \"$@\"");
        outcome(Command::new("sh").args(["-c", &text, "sh", TOROID]).args(job.get_args()))
    };
    limited("-Sn 48").success();
    limited("-n 48").assert_refused("64 ranks need 128 open files, and the limit is 48");
}
