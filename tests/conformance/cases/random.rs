//! A seeded mix of operations and lengths, checked against plain copies between vectors.
//!
//! Every rank can work out what every other does, and each initiator has its own window at each
//! target, so the reference needs no order between ranks.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use toroid_rdma::EventKind;

use super::prelude::*;

/// The bytes in a window.
const WINDOW: usize = 200_000;
const STEPS_PER_ROUND: usize = 150;

pub fn cases() -> Vec<Case> {
    let mix = case!(a_seeded_mix_matches_the_reference);
    vec![mix.clone(), mix.on("3x1x1").paths(Path::UNMIXED)]
}

struct Step {
    /// The events that it raises at the initiator and at the target.
    kinds: [EventKind; 2],
    to: usize,
    offset: usize,
    len: usize,
    options: Options,
}

impl Step {
    fn is_out_of_bounds(&self) -> bool {
        self.offset + self.len > WINDOW && self.kinds[0] != SendDone
    }

    fn bytes(&self) -> Vec<u8> {
        pattern(self.options.tag as usize, self.len)
    }
}

/// What `from` does in a round. A put may overtake a get, so it never changes what one has read.
fn script(round: usize, from: usize, size: usize) -> Vec<Step> {
    let mut rng = Rng::with_seed((round * size + from) as u64);
    let mut steps: Vec<Step> = Vec::new();
    while steps.len() < STEPS_PER_ROUND {
        let (to, options) =
            (rng.usize(..size), rng.choice([LOUD, LOCAL, REMOTE, REMOTE, SILENT]).unwrap());
        let kinds = [[PutDone, Written], [PutDone, Written], [GetDone, Read], [SendDone, Received]];
        let (kinds, longest) =
            (rng.choice(kinds).unwrap(), 1 << rng.choice([3, 5, 6, 12, 16]).unwrap());
        for _ in 0..if longest <= 32 && rng.bool() { 12 } else { 1 } {
            let (offset, len) = (rng.usize(..WINDOW), rng.usize(..=longest));
            let overlaps_get = |get: &Step| {
                (get.kinds[0], get.to) == (GetDone, to)
                    && get.offset < offset + len
                    && offset < get.offset + get.len
            };
            if kinds[0] != PutDone || !steps.iter().any(overlaps_get) {
                steps.push(Step { kinds, to, offset, len, options: options.tag(rng.u64(..)) });
            }
        }
    }
    steps
}

/// Applies a put or get to a window, and returns what a get brings back.
fn apply(step: &Step, part: &mut [u8]) -> Vec<u8> {
    match (step.kinds[0], part.get_mut(step.offset..step.offset + step.len)) {
        (GetDone, Some(range)) => return range.to_vec(),
        (PutDone, Some(range)) => range.copy_from_slice(&step.bytes()),
        _ => {}
    }
    step.bytes()
}

fn a_seeded_mix_matches_the_reference(m: &Member) {
    let (me, size) = (m.me(), m.size() as usize);
    let windows: Vec<_> = (0..size).map(|_| m.windows(WINDOW)).collect();
    let mut parts = vec![vec![vec![0; WINDOW]; size]; size];
    for round in 0..m.count(40) {
        let scripts: Vec<_> = (0..size).map(|from| script(round, from, size)).collect();
        let mut due: HashMap<_, VecDeque<&Step>> = HashMap::new();
        let (mut locals, mut sends_here) = (Vec::new(), 0);
        for (from, step) in scripts
            .iter()
            .enumerate()
            .flat_map(|(from, steps)| steps.iter().map(move |step| (from, step)))
        {
            let afterwards = apply(step, &mut parts[from][step.to]);
            if from == me {
                locals.push((post(m, step, windows[me].1[step.to]), afterwards));
                if step.options.local_event || step.is_out_of_bounds() {
                    due.entry((step.kinds[0], step.to)).or_default().push_back(step);
                }
            }
            if step.to == me && step.options.remote_event && !step.is_out_of_bounds() {
                due.entry((step.kinds[1], from)).or_default().push_back(step);
            }
            sends_here += usize::from(step.to == me && step.kinds[0] == SendDone);
        }
        let inboxes: HashMap<_, _> =
            (0..sends_here).map(|_| m.inbox(1 << 16)).map(|(inbox, id)| (id, inbox)).collect();
        for _ in 0..due.values().map(VecDeque::len).sum() {
            let event = m.wait_event().unwrap();
            let step = due.get_mut(&(event.kind, event.peer.index())).and_then(VecDeque::pop_front);
            let step = step.unwrap_or_else(|| panic!("round {round} has no {event:?}"));
            let status = if step.is_out_of_bounds() { Err(ErrorKind::Bounds) } else { Ok(()) };
            assert_eq!(
                (event.tag, event.len, event.status),
                (step.options.tag, step.len as u64, status)
            );
            if event.kind == Received {
                assert_holds_only(&inboxes[&event.buffer], 0, &step.bytes());
            }
        }
        assert_eq!(m.flush().is_err(), scripts[me].iter().any(Step::is_out_of_bounds));
        m.meet();
        locals.iter().for_each(|(local, afterwards)| assert_holds(local, 0, afterwards));
        (0..size).for_each(|from| assert_holds(&windows[from].0, 0, &parts[from][me]));
        m.meet();
    }
}

fn post(m: &Member, step: &Step, id: BufferId) -> Buffer {
    let (local, offset) = (m.holding(&step.bytes()), step.offset as u64);
    match step.kinds[0] {
        PutDone => m.put(&local, id, offset, step.options),
        GetDone => m.get(&local, id, offset, step.options),
        _ => m.send(&local, id.owner(), step.options),
    }
    .unwrap();
    local
}
