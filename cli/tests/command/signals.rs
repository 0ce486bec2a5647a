//! However the launcher is ended, no process of the job is left.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, kill, killpg};

use crate::support::{Running, TOROID, assert_all_end, script};

/// A wrapper with a child, and an orphan in a session of its own. It lists them and the keeper.
const WRAPPER: &str =
    "sleep 600 & echo pids $PPID $$ $! $(setsid sleep 600 >/dev/null & echo $!); wait";

#[test]
fn a_signal_to_the_launcher_ends_every_descendant() {
    // A process that dies of a signal has no status.
    for (signal, status) in
        [(Signal::SIGKILL, None), (Signal::SIGTERM, Some(143)), (Signal::SIGHUP, Some(129))]
    {
        let mut job = Running::start(&mut script("-n 3", WRAPPER));
        let pids = job.pids(3);
        job.signal(signal);
        assert_all_end(&pids);
        let run = job.finish();
        assert_eq!((run.status, &*run.err), (status, ""), "{signal}");
    }
}

#[test]
fn killing_the_keeper_or_the_whole_process_group_does_too() {
    for whole_group in [false, true] {
        let mut job = Running::start(script("-n 3", WRAPPER).process_group(0));
        let pids = job.pids(3);
        match whole_group {
            true => killpg(job.pid(), Signal::SIGKILL).unwrap(),
            false => kill(pids[0], Signal::SIGKILL).unwrap(),
        }
        assert_all_end(&pids);
    }
}

#[test]
fn signals_are_passed_on_so_that_ranks_can_save_their_work() {
    let text = "trap 'echo checkpoint' USR1; trap 'sleep 0.2; echo saved; exit' TERM
                sleep 600 & echo ready; wait; wait";
    let mut job = Running::start(&mut script("", text));
    assert_eq!(job.line(), "ready");
    job.signal(Signal::SIGUSR1);
    assert_eq!(job.line(), "checkpoint");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().out, "saved\n");
}

#[test]
fn on_a_terminal_rank_0_reads_and_ctrl_c_ends_everything() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    let text = "[ $TOROID_RANK = 0 ] && read word && echo $word
                echo pids $PPID $$; sleep 600";
    let mut command = Command::new("env");
    command.args([
        "--default-signal=INT",
        "setsid",
        "--ctty",
        TOROID,
        "run",
        "-n",
        "2",
        "sh",
        "-c",
    ]);
    keyboard.write_all(b"pids\n").unwrap();
    let mut job = Running::start(command.arg(text).stdin(terminal.slave));
    let pids = job.pids(3);
    keyboard.write_all(b"\x03").unwrap();
    let run = job.finish();
    assert_eq!((run.status, &*run.err), (None, ""));
    assert_all_end(&pids);
}
