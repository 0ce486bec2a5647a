//! The collective block: it follows a list of steps as packets come, with no help from the host.
//!
//! A packet moves it on at once as far as the packet's own lane allows. A step that needs another
//! lane waits for the next sweep, which keeps the block out of the path of a put.

use toroid_card::combine::{Action, COMBINE_STACK, CombineStep, MAX_COMBINE_STEPS};
use toroid_card::event::EventControl;
use toroid_card::inline::Inline;
use toroid_card::packet::PacketControl;
use toroid_card::{
    BufferKey, Class, Descriptor, Event, EventKind, Iova, Packet, PacketKind, Status,
};
use zerocopy::IntoBytes;

use super::lane::Lane;
use super::report::Events;
use super::running::{Running, Shared};
use crate::{Host, Link, Wire};

#[derive(Default)]
pub(super) struct Block {
    /// Finished ones are kept for their memory.
    runs: Vec<Run>,
    /// Packets that no step has taken yet, with their senders.
    arrivals: Vec<(u32, BufferKey, Contribution)>,
    /// Some run could go on but for room, or for want of another lane.
    pub stalled: bool,
}

#[derive(Clone, Copy)]
struct Contribution {
    tag: u64,
    status: Status,
    value: Inline,
}

#[derive(Default)]
struct Run {
    active: bool,
    descriptor: Descriptor,
    /// A `Give` names a lane in place of its peer.
    steps: Vec<CombineStep>,
    next: usize,
    stack: Vec<Inline>,
    /// Two tags that differ, once they have been seen.
    clash: Option<Inline>,
}

/// Why a run has stopped for now, or for good.
enum Pause {
    ForPacket,
    ForRoom,
    Failed(Status, u32),
}

impl Block {
    /// `give` sends a packet on a lane.
    fn advance<H: Host>(
        &mut self,
        host: &H,
        events: &mut Events<H>,
        mut give: impl FnMut(usize, Packet) -> Result<(), Pause>,
    ) -> bool {
        let mut progressed = false;
        self.stalled = false;
        for run in self.runs.iter_mut().filter(|run| run.active) {
            let before = run.next;
            let outcome = run.follow(&mut self.arrivals, &mut give);
            progressed |= run.next != before;
            let (status, peer) = match outcome {
                Err(Pause::ForPacket) => continue,
                Ok(()) if events.has_room(host) => (run.status(), 0),
                Err(Pause::Failed(status, peer)) if events.has_room(host) => (status, peer),
                _ => {
                    self.stalled = true;
                    continue;
                }
            };
            let control = EventControl::new().with_status(status).with_peer(peer);
            events.raise(host, combined(control, run.descriptor.key, run.value()));
            (run.active, progressed) = (false, true);
        }
        progressed
    }
}

fn combined(control: EventControl, key: BufferKey, value: Inline) -> Event {
    let (control, [offset, tag, length, retired]) = (control.with_kind(EventKind::Combined), value);
    Event { control, key, offset, tag, length, retired, ..Event::default() }
}

impl Run {
    fn status(&self) -> Status {
        if self.clash.is_some() { Status::Mismatch } else { Status::Ok }
    }

    fn value(&self) -> Inline {
        self.clash.or(self.stack.last().copied()).unwrap_or_default()
    }

    fn follow(
        &mut self,
        arrivals: &mut Vec<(u32, BufferKey, Contribution)>,
        give: &mut impl FnMut(usize, Packet) -> Result<(), Pause>,
    ) -> Result<(), Pause> {
        let Descriptor { control, key, tag, .. } = self.descriptor;
        while let Some(&step) = self.steps.get(self.next) {
            match (step.action(), &mut self.stack[..]) {
                (Action::Give, _) => {
                    let control = PacketControl::new()
                        .with_kind(PacketKind::Combine)
                        .with_last(true)
                        .with_inline(true)
                        .with_inline_len(control.inline_len())
                        .with_status(self.status());
                    let packet = Packet { control, key, offset: 0, tag, data: self.value() };
                    give(step.peer() as usize, packet)?;
                }
                (Action::Take, stack) if stack.len() < COMBINE_STACK => {
                    let index = arrivals.iter().position(|it| (it.0, it.1) == (step.peer(), key));
                    let (.., theirs) = arrivals.swap_remove(index.ok_or(Pause::ForPacket)?);
                    if theirs.status != Status::Ok {
                        self.clash = Some(theirs.value);
                    } else if theirs.tag != tag {
                        self.clash = Some([tag, theirs.tag, 0, 0]);
                    }
                    self.stack.push(theirs.value);
                }
                (action @ (Action::Fold | Action::FoldReversed), [.., second, top]) => {
                    if action == Action::FoldReversed {
                        std::mem::swap(second, top);
                    }
                    control.scalar().fold(control.op(), second.as_mut_bytes(), top.as_bytes());
                    self.stack.pop();
                }
                _ => return Err(Pause::Failed(Status::Unsupported, 0)),
            }
            self.next += 1;
        }
        Ok(())
    }
}

impl<H: Host, L: Link> Lane<H, L> {
    pub(super) fn serve_combine(&mut self, host: &H, shared: &mut Shared<H>, packet: &Packet) {
        let (tag, status, value) = (packet.tag, packet.control.status(), packet.data);
        let block = &mut shared.block;
        block.arrivals.push((self.peer, packet.key, Contribution { tag, status, value }));
        let awaited = CombineStep::new().with_action(Action::Take).with_peer(self.peer);
        if block.runs.iter().any(|run| run.active && run.steps.get(run.next) == Some(&awaited)) {
            block.advance(host, &mut shared.events, |_, _| Err(Pause::ForRoom));
        }
    }

    fn give(&mut self, packet: Packet) -> Result<(), Pause> {
        match self.broken.or(self.link.failure()) {
            // It may have done its part before it went, and the others can finish.
            Some(Status::PeerDead) => Ok(()),
            Some(status) => Err(Pause::Failed(status, self.peer)),
            None if self.try_send(Class::Request, packet) => Ok(()),
            None => {
                self.link.hurry();
                Err(Pause::ForRoom)
            }
        }
    }
}

impl<H: Host, W: Wire> Running<H, W> {
    /// Starts a `Combine`.
    pub(super) fn combine(&mut self, host: &H, wire: &mut W, d: &Descriptor) -> Result<(), Status> {
        let count = d.control.peer() as usize;
        if count > MAX_COMBINE_STEPS {
            return Err(Status::Unsupported);
        }
        let runs = &mut self.shared.block.runs;
        let index = runs.iter().position(|run| !run.active).unwrap_or_else(|| {
            runs.push(Run::default());
            runs.len() - 1
        });
        let mut steps = std::mem::take(&mut runs[index].steps);
        steps.resize(count, CombineStep::new());
        let bytes = steps.as_mut_bytes();
        // SAFETY: the length is that of the slice.
        unsafe { host.read(Iova(d.offset), bytes.as_mut_ptr(), bytes.len()) }?;
        for step in steps.iter_mut().filter(|step| step.action() == Action::Give) {
            step.set_peer(self.lane(host, wire, step.peer()).or(Err(Status::Unsupported))? as u32);
        }
        let run = &mut self.shared.block.runs[index];
        (run.active, run.descriptor, run.steps, run.next, run.clash) = (true, *d, steps, 0, None);
        run.stack.clear();
        run.stack.push(d.data);
        self.advance_block(host);
        Ok(())
    }

    /// Returns whether anything moved.
    pub(super) fn advance_block(&mut self, host: &H) -> bool {
        let Shared { block, events, .. } = &mut self.shared;
        block.advance(host, events, |lane, packet| self.lanes[lane].give(packet))
    }
}
