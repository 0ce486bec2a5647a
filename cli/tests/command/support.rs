//! Runs the command, and looks at what it did.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use toroid_rdma::settings;

pub const TOROID: &str = env!("CARGO_BIN_EXE_toroid");

/// The command with these words as its first arguments, and none of the caller's settings.
pub fn toroid(words: &str) -> Command {
    let mut command = Command::new(TOROID);
    command.args(words.split_whitespace()).stdin(Stdio::null());
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"TOROID_")) {
        command.env_remove(name);
    }
    command
}

/// `toroid run` of a shell script.
pub fn script(flags: &str, text: &str) -> Command {
    let mut command = toroid(&format!("run {flags} -- sh -c"));
    command.arg(text);
    command
}

/// `toroid run` of the calling test. In the ranks, it runs `rank` and exits.
pub fn this_test(flags: &str, rank: impl FnOnce() -> anyhow::Result<()>) -> Command {
    if std::env::var_os(settings::JOB).is_some() {
        std::process::exit(rank().map_or(9, |()| 0));
    }
    let mut command = toroid(&format!("run {flags} --"));
    command.arg(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", "-q", std::thread::current().name().unwrap()]);
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    /// The output of a run that must have gone well.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.status, &*self.err), (Some(0), ""), "{}", self.out);
        self.out
    }

    #[track_caller]
    pub fn sorted_lines(self) -> Vec<String> {
        let mut lines: Vec<_> = self.success().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn assert_failed(&self, status: i32, complaints: &str) {
        assert_eq!((self.status, &*self.err), (Some(status), complaints));
    }

    /// It failed before doing anything, and said `cause` once.
    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        let refused = matches!(self.status, Some(1 | 2)) && self.out.is_empty();
        assert!(refused && self.err.matches(cause).count() == 1, "not `{cause}`: {self:?}");
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Outcome {
        let [out, err] = [output.stdout, output.stderr].map(|raw| String::from_utf8(raw).unwrap());
        Outcome { status: output.status.code(), out, err }
    }
}

pub fn outcome(command: &mut Command) -> Outcome {
    command.output().unwrap().into()
}

/// A command in the background, which is killed if the test ends first.
pub struct Running {
    child: Option<Child>,
    out: Option<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { out: child.stdout.take().map(BufReader::new), child: Some(child) }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.as_ref().unwrap().id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn line(&mut self) -> String {
        self.out.as_mut().unwrap().lines().next().expect("the output ended").unwrap()
    }

    /// The numbers on the next `count` lines that start with "pids".
    pub fn pids(&mut self, count: usize) -> Vec<Pid> {
        let lines = std::iter::repeat_with(|| self.line());
        let lists = lines.filter_map(|line| Some(line.strip_prefix("pids")?.to_owned()));
        let all = lists.take(count).collect::<String>();
        all.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap())).collect()
    }

    pub fn close_output(&mut self) {
        self.out = None;
    }

    pub fn finish(mut self) -> Outcome {
        let out = self.out.take().map(|out| std::io::read_to_string(out).unwrap());
        let outcome = self.child.take().unwrap().wait_with_output().unwrap().into();
        Outcome { out: out.unwrap_or_default(), ..outcome }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[track_caller]
pub fn assert_all_end(pids: &[Pid]) {
    let is_alive = |pid: &&Pid| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
    };
    let start = Instant::now();
    while let Some(pid) = pids.iter().find(is_alive) {
        assert!(start.elapsed() < Duration::from_secs(20), "process {pid} of {pids:?} is left");
        std::thread::sleep(Duration::from_millis(10));
    }
}
