//! One rank of a trial: its endpoint, and what the cases keep needing.

use std::ops::Deref;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use toroid_rdma::{
    Buffer, BufferId, Endpoint, ErrorKind, Event, EventKind, Options, Permission, Rank, Result,
    run_as_threads,
};

use crate::Trial;
use crate::case::{Memory, Path, Start};
use crate::targets::Target;

/// Events at both ends.
pub const LOUD: Options = Options::new();
/// An event at the initiator only.
pub const LOCAL: Options = LOUD.no_remote_event();
/// An event at the target only.
pub const REMOTE: Options = LOUD.no_local_event();
/// No event.
pub const SILENT: Options = LOCAL.no_local_event();

/// Long enough for something that should not happen to show itself, most of the time.
pub const MOMENT: Duration = Duration::from_millis(20);

/// Lengths on both sides of each change of method: inline, one packet, several, a ring's worth.
pub const LENGTHS: [usize; 14] =
    [0, 1, 7, 8, 31, 32, 33, 255, 2049, 4096, 4097, 65_537, 300_000, (1 << 20) + 3];

pub struct Member {
    endpoint: Endpoint,
    path: Path,
    target: &'static Target,
    /// From before the library was first called.
    pub signals_at_start: SignalState,
}

/// Runs this process's part in a trial. A case reads all its events, and leaves none behind.
pub fn play(trial: &Trial) {
    let Trial { target, ref case, path, .. } = *trial;
    // A rank that hangs ends by this signal, whatever has become of the runner.
    nix::unistd::alarm::set(target.timeout.as_secs() as u32);
    let (name, report) = (trial.name.clone(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        eprint!("\nin {name}:");
        report(panic);
        // Other threads, and so other ranks, may be waiting for this one.
        std::process::exit(101);
    }));
    let rank = || {
        let signals_at_start = signal_state();
        let member = Member { endpoint: Endpoint::init().unwrap(), path, target, signals_at_start };
        (case.body)(&member);
        if case.victim.is_some() {
            assert_eq!(kind(member.endpoint.finalize()), Err(ErrorKind::PeerDead));
        } else {
            member.settle();
            member.expect_nothing();
            member.endpoint.finalize().unwrap();
        }
    };
    match case.start {
        Start::Threads => drop(run_as_threads(target.settings(case), rank).unwrap()),
        Start::Processes | Start::Bare => rank(),
    }
}

impl Deref for Member {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Member {
    pub fn me(&self) -> usize {
        self.rank().index()
    }

    /// The next rank round a ring: in a job of two, the other.
    pub fn next(&self) -> Rank {
        Rank((self.rank().0 + 1) % self.size())
    }

    /// `count`, or fewer on a slow target.
    pub fn count(&self, count: usize) -> usize {
        count.div_ceil(self.target.thinning)
    }

    /// Zeroed memory of the initiator's kind.
    pub fn local(&self, len: usize) -> Buffer {
        self.memory(self.path.local, len)
    }

    /// Zeroed memory of the target's kind.
    pub fn remote(&self, len: usize) -> Buffer {
        self.memory(self.path.remote, len)
    }

    /// Memory of the initiator's kind that holds `bytes`.
    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let buffer = self.local(bytes.len());
        buffer.write(0, bytes);
        buffer
    }

    fn memory(&self, kind: Memory, len: usize) -> Buffer {
        match kind {
            Memory::Alloc => self.alloc(len).unwrap(),
            Memory::Malloc => vec![0; len].into(),
        }
    }

    /// Every rank registers `len` bytes. Returns this rank's, and everyone's ids.
    pub fn windows(&self, len: usize) -> (Buffer, Vec<BufferId>) {
        let window = self.remote(len);
        let ids = self.share(self.register(&window, Permission::ReadWrite).unwrap());
        (window, ids)
    }

    /// Posts a new receive buffer.
    pub fn inbox(&self, len: usize) -> (Buffer, BufferId) {
        let inbox = self.remote(len);
        let id = self.post_receive(&inbox).unwrap();
        (inbox, id)
    }

    pub fn share(&self, id: BufferId) -> Vec<BufferId> {
        self.allgather(&id).unwrap()
    }

    pub fn meet(&self) {
        self.barrier().unwrap();
    }

    /// Waits until every rank's transfers are complete, and none has failed.
    pub fn settle(&self) {
        self.flush().unwrap();
        self.meet();
    }

    /// The next event, which is a success of the given kind.
    #[track_caller]
    pub fn expect(&self, kind: EventKind) -> Event {
        let event = self.wait_event().unwrap();
        assert_eq!((event.kind, event.status), (kind, Ok(())), "{event:?}");
        event
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        assert_eq!(self.wait_event_timeout(Duration::from_millis(1)).unwrap(), None);
    }

    /// How the only outstanding transfer ended: refused at once, or failed in its event and at
    /// the next flush. It must have asked for a local event, unless it fails.
    #[track_caller]
    pub fn outcome(&self, posted: Result<()>) -> Result<(), ErrorKind> {
        kind(posted)?;
        let event = self.wait_event().unwrap();
        assert!(event.kind.is_completion(), "{event:?}");
        assert_eq!(kind(self.flush()), event.status);
        event.status
    }
}

pub fn kind<T>(result: Result<T>) -> Result<(), ErrorKind> {
    result.map(drop).map_err(|error| error.kind())
}

/// Bytes that differ for each seed, and never repeat within a transfer.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// `buffer` holds `bytes` at `offset`.
#[track_caller]
pub fn assert_holds(buffer: &Buffer, offset: usize, bytes: &[u8]) {
    let mut found = vec![0; bytes.len()];
    buffer.read(offset, &mut found[..]);
    if found != bytes {
        let first = found.iter().zip(bytes).position(|(found, wanted)| found != wanted).unwrap();
        panic!("byte {first} of the {} at {offset} in {buffer:?} is wrong", bytes.len());
    }
}

/// `buffer` holds `bytes` at `offset`, and zeros elsewhere.
#[track_caller]
pub fn assert_holds_only(buffer: &Buffer, offset: usize, bytes: &[u8]) {
    let mut whole = vec![0; buffer.len()];
    whole[offset..][..bytes.len()].copy_from_slice(bytes);
    assert_holds(buffer, 0, &whole);
}

/// Waits as a program that is computing would: with no call to the library.
pub fn compute_until(done: impl Fn() -> bool) {
    while !done() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// What an event says, apart from its kind and status.
pub fn fields(event: Event) -> (Rank, u64, BufferId, u64, u64) {
    (event.peer, event.tag, event.buffer, event.offset, event.len)
}

/// The bytes of this process's pages that no other has.
pub fn own_memory() -> usize {
    let summary = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = summary.lines().find_map(|line| line.strip_prefix("Private_Dirty:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// The calling thread's signal mask, and the handler and flags of each signal.
pub fn signal_state() -> SignalState {
    let disposition = |signal: Signal| {
        // SAFETY: zeros are a `sigaction`, and with no new action the call changes nothing.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            assert_eq!(libc::sigaction(signal as i32, std::ptr::null(), &mut action), 0);
            (action.sa_sigaction, action.sa_flags)
        }
    };
    let blocked = SigSet::thread_get_mask().unwrap().iter().collect();
    (blocked, Signal::iterator().map(disposition).collect())
}

pub type SignalState = (Vec<Signal>, Vec<(libc::sighandler_t, libc::c_int)>);
