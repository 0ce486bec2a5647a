//! Ranks that share a card are killed while all are putting to all.
//!
//! The kernel keeps a dead rank's pages pinned for as long as any process holds the card. Its
//! window is in huge pages, so their return to the pool shows that the card can reach them no more.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use toroid_rdma::{Coordinator, Endpoint, ErrorKind, EventKind, Options, Permission, Rank};

const HUGE_PAGES: usize = 2;
const WINDOW: usize = HUGE_PAGES << 21;

/// Says "streaming", then which rank died once it has reached all the others, then waits to be killed.
pub fn be_a_rank() -> ! {
    let endpoint = Endpoint::init().unwrap();
    assert_eq!(endpoint.card_report().counters.doorbells, 0, "the last job left its mark");
    let window = endpoint.alloc(WINDOW).unwrap();
    let id = endpoint.register(&window, Permission::ReadWrite).unwrap();
    let ids = endpoint.allgather(&id).unwrap();
    let silent = Options::new().no_local_event().no_remote_event();
    let put =
        |rank: Rank| endpoint.put(window.slice(..256 << 10), ids[rank.index()], 1 << 20, silent);
    let round = |ranks: &[Rank]| {
        ranks.iter().try_for_each(|&rank| put(rank)).and_then(|()| endpoint.flush())
    };

    let mut ranks: Vec<_> = endpoint.layout().ranks().collect();
    round(&ranks).unwrap();
    println!("streaming");
    let error = std::iter::repeat_with(|| round(&ranks)).find_map(Result::err).unwrap();
    assert_eq!(error.kind(), ErrorKind::PeerDead, "{error}");

    let mut events = std::iter::repeat_with(|| endpoint.wait_event().unwrap());
    let dead = events.find(|event| event.kind == EventKind::PeerDead).unwrap().peer;
    ranks.retain(|&rank| rank != dead);
    // This takes the failures that are left.
    let _ = endpoint.flush();
    round(&ranks).unwrap();
    println!("rank {dead} died");
    loop {
        // Until this rank is killed too.
        let _ = round(&ranks);
    }
}

struct Process(Child);

impl Process {
    fn expect(&mut self, expected: &str) {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim(), expected);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn free_huge_pages() -> usize {
    let count = std::fs::read_to_string("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
    count.unwrap().trim().parse().unwrap()
}

#[track_caller]
fn await_free_huge_pages(expected: usize) {
    let began = Instant::now();
    while free_huge_pages() != expected && began.elapsed() < Duration::from_secs(5) {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(free_huge_pages(), expected);
}

fn kill_in_mid_transfer(victim: Rank) {
    let settings = crate::two_on_each_card();
    let (coordinator, before) = (Coordinator::start(settings.clone()).unwrap(), free_huge_pages());
    let start = |rank| {
        let mut command = Command::new("/proc/self/exe");
        Process(command.envs(coordinator.environment(rank)).stdout(Stdio::piped()).spawn().unwrap())
    };
    let mut ranks: Vec<_> = settings.layout.ranks().map(start).collect();
    ranks.iter_mut().for_each(|rank| rank.expect("streaming"));
    assert_eq!(free_huge_pages(), before - 4 * HUGE_PAGES);

    drop(ranks.remove(victim.index()));
    ranks.iter_mut().for_each(|rank| rank.expect(&format!("rank {victim} died")));
    await_free_huge_pages(before - 3 * HUGE_PAGES);
    drop(ranks);
    await_free_huge_pages(before);
}

pub fn a_killed_borrower_is_unpinned_while_the_others_go_on() {
    kill_in_mid_transfer(Rank(1));
}

/// It runs second, and so also finds the cards as a job that was killed left them.
pub fn a_killed_owner_is_unpinned_while_the_others_go_on() {
    kill_in_mid_transfer(Rank(0));
}
