//! The collective block: it follows a list of steps as packets come, with no help from the host.
//!
//! A packet moves it on at once as far as the packet's own lane allows. A step that needs another
//! lane waits for the next sweep, which keeps the block out of the path of a put.

mod values;

use std::ops::RangeInclusive;
use std::ptr::NonNull;

use toroid_card::combine::{Action, COMBINE_STACK, CombineStep, MAX_COMBINE_STEPS};
use toroid_card::event::EventControl;
use toroid_card::host::INLINE_BYTES;
use toroid_card::inline::Inline;
use toroid_card::packet::PacketControl;
use toroid_card::{
    BufferKey, Class, Descriptor, Event, EventKind, Iova, Packet, PacketKind, Status, copy,
};
use zerocopy::IntoBytes;

use self::values::{Source, Store, Value};
use super::lane::Lane;
use super::report::Events;
use super::running::{Running, Shared};
use crate::{Host, Link, Wire};

/// The payloads that are worth fetching before their headers have come.
const EXPECTED: RangeInclusive<usize> = INLINE_BYTES + 1..=512;

#[derive(Default)]
pub(super) struct Block {
    /// Finished ones are kept for their memory.
    runs: Vec<Run>,
    store: Store,
    /// Some run could go on but for room, or for want of another lane.
    pub stalled: bool,
    /// The peer whose payload a run is waiting for, and about how long that is.
    pub awaited: Option<(u32, usize)>,
}

#[derive(Default)]
struct Run {
    active: bool,
    descriptor: Descriptor,
    /// A `Give` names a lane in place of its peer.
    steps: Vec<CombineStep>,
    next: usize,
    /// How much of its value the next step has sent.
    given: usize,
    /// The values above the top are kept for their memory.
    stack: [Value; COMBINE_STACK],
    top: usize,
    /// Two tags that differ, once they have been seen. Until then it is empty.
    clash: Value,
}

/// Why a run has stopped for now, or for good.
enum Pause {
    ForPacket,
    ForRoom,
    Failed(Status, u32),
}

impl Block {
    /// Takes a run as far as it can go, and returns whether it moved. `give` sends a value on a
    /// lane, behind a header, from a position on.
    #[inline(always)]
    fn advance<H: Host>(
        &mut self,
        index: usize,
        host: &H,
        events: &mut Events<H>,
        give: impl FnMut(usize, Packet, &Value, &mut usize) -> Result<(), Pause>,
    ) -> bool {
        let run = &mut self.runs[index];
        let before = (run.next, run.given);
        let (status, peer) = match run.follow(&mut self.store, give) {
            Ok(()) if events.has_room(host) => (run.deliver(host), 0),
            Err(Pause::Failed(status, peer)) if events.has_room(host) => (status, peer),
            pause => {
                let wants_packet = matches!(pause, Err(Pause::ForPacket));
                self.awaited = if wants_packet { run.expectation() } else { None };
                self.stalled |= !wants_packet;
                return (run.next, run.given) != before;
            }
        };
        let control = EventControl::new().with_status(status).with_peer(peer);
        events.raise(host, combined(control, run.descriptor.key, run.outcome().inline()));
        (run.active, self.awaited) = (false, None);
        true
    }
}

#[inline(always)]
fn combined(control: EventControl, key: BufferKey, value: Inline) -> Event {
    let (control, [offset, tag, length, retired]) = (control.with_kind(EventKind::Combined), value);
    Event { control, key, offset, tag, length, retired, ..Event::default() }
}

impl Run {
    #[inline(always)]
    fn top(&self) -> &Value {
        &self.stack[self.top]
    }

    #[inline(always)]
    fn has_clashed(&self) -> bool {
        self.clash.len() > 0
    }

    /// What it gives, or ends with.
    #[inline(always)]
    fn outcome(&self) -> &Value {
        if self.has_clashed() { &self.clash } else { self.top() }
    }

    #[inline(always)]
    fn awaits(&self, (peer, key): Source) -> bool {
        let take = CombineStep::new().with_action(Action::Take).with_peer(peer);
        self.active && self.descriptor.key == key && self.steps.get(self.next) == Some(&take)
    }

    /// Ends a `Take` whose value has been placed above the top.
    #[inline(always)]
    fn push(&mut self, tag: u64, status: Status) {
        (self.top, self.next) = (self.top + 1, self.next + 1);
        if status != Status::Ok {
            self.clash.set_inline(self.top().inline(), INLINE_BYTES as u64);
        } else if tag != self.descriptor.tag {
            self.clash.set_inline([self.descriptor.tag, tag, 0, 0], INLINE_BYTES as u64);
        }
    }

    /// Where peers swap short values, the one that it waits for is about as long as its own.
    #[inline(always)]
    fn expectation(&self) -> Option<(u32, usize)> {
        let (d, len) = (&self.descriptor, self.top().len());
        let is_whole = self.joins() && len as u64 == d.data[2];
        (EXPECTED.contains(&len) && !is_whole).then(|| (self.steps[self.next].peer(), len))
    }

    #[inline(always)]
    fn joins(&self) -> bool {
        !self.descriptor.control.inline() && self.descriptor.data[3] == 1
    }

    /// Writes the result, unless it rides in the event.
    #[inline(always)]
    fn deliver(&self, host: &impl Host) -> Status {
        let (d, bytes) = (&self.descriptor, self.top().bytes());
        match () {
            _ if self.has_clashed() => Status::Mismatch,
            _ if d.control.inline() => Status::Ok,
            _ if bytes.len() as u64 > d.data[2] => Status::Unsupported,
            // SAFETY: the length is that of the slice.
            _ => unsafe { host.write(d.address(), bytes.as_ptr(), bytes.len()) }
                .map_or(Status::Fault, |()| Status::Ok),
        }
    }

    #[inline(always)]
    fn follow(
        &mut self,
        store: &mut Store,
        mut give: impl FnMut(usize, Packet, &Value, &mut usize) -> Result<(), Pause>,
    ) -> Result<(), Pause> {
        while let Some(&step) = self.steps.get(self.next) {
            let Descriptor { key, tag, .. } = self.descriptor;
            match step.action() {
                Action::Give => {
                    let (status, value) = match self.has_clashed() {
                        true => (Status::Mismatch, &self.clash),
                        false => (Status::Ok, &self.stack[self.top]),
                    };
                    let control =
                        PacketControl::new().with_kind(PacketKind::Combine).with_status(status);
                    let header = Packet { control, key, tag, ..Packet::default() };
                    give(step.peer() as usize, header, value, &mut self.given)?;
                    (self.next, self.given) = (self.next + 1, 0);
                }
                Action::Take if let Some(place) = self.stack.get_mut(self.top + 1) => {
                    let theirs = store.take((step.peer(), key), place);
                    let (tag, status) = theirs.ok_or(Pause::ForPacket)?;
                    self.push(tag, status);
                }
                action @ (Action::Fold | Action::FoldReversed) if self.top > 0 => {
                    self.fold(action == Action::FoldReversed)
                        .map_err(|status| Pause::Failed(status, 0))?;
                }
                _ => return Err(Pause::Failed(Status::Unsupported, 0)),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn fold(&mut self, is_reversed: bool) -> Result<(), Status> {
        let (control, joins, has_clashed) =
            (self.descriptor.control, self.joins(), self.has_clashed());
        let [.., second, top] = &mut self.stack[..=self.top] else { unreachable!() };
        if is_reversed {
            std::mem::swap(second, top);
        }
        if joins && second.len() == 0 {
            std::mem::swap(second, top);
        } else if top.len() > 0 && !has_clashed {
            match joins {
                true => second.join(top.bytes())?,
                false => control.scalar().fold(control.op(), second.bytes_mut(), top.bytes()),
            }
        }
        (self.top, self.next) = (self.top - 1, self.next + 1);
        Ok(())
    }
}

impl<H: Host, L: Link> Lane<H, L> {
    #[inline(never)]
    pub(super) fn serve_combine(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        packet: &Packet,
        payload: NonNull<u8>,
    ) {
        let (block, from) = (&mut shared.block, (self.peer, packet.key));
        // SAFETY: the link holds that many bytes there.
        let payload =
            unsafe { NonNull::slice_from_raw_parts(payload, packet.payload_len()).as_ref() };
        let Some(index) = block.runs.iter().position(|run| run.awaits(from)) else {
            return block.store.keep(from, packet, payload);
        };
        let run = &mut block.runs[index];
        match run.stack.get_mut(run.top + 1) {
            Some(place) if packet.position() == 0 && packet.control.last() => {
                place.receive(packet, payload);
                run.push(packet.tag, packet.control.status());
            }
            _ => block.store.keep(from, packet, payload),
        }
        block.advance(index, host, &mut shared.events, |_, _, _, _| Err(Pause::ForRoom));
    }

    #[inline(always)]
    fn give(&mut self, header: Packet, value: &Value, given: &mut usize) -> Result<(), Pause> {
        match self.broken.or(self.link.failure()) {
            // It may have done its part before it went, and the others can finish.
            Some(Status::PeerDead) => Ok(()),
            Some(status) => Err(Pause::Failed(status, self.peer)),
            None if self.send_value(header, value, given) => Ok(()),
            None => {
                self.link.hurry();
                Err(Pause::ForRoom)
            }
        }
    }

    /// Sends as much as there is room for. Returns whether that was all.
    #[inline(always)]
    fn send_value(&mut self, header: Packet, value: &Value, given: &mut usize) -> bool {
        let (bytes, total) = (value.bytes(), value.len() as u64);
        if bytes.len() <= INLINE_BYTES {
            let control = header.control.with_last(true).with_inline(true);
            let (control, data) = (control.with_inline_len(total as u8), value.inline());
            return self.try_send(Class::Request, Packet { control, data, ..header });
        }
        for part in bytes[*given..].chunks(self.link.payload_limit(total)) {
            let Some(payload) = self.link.reserve(Class::Request, part.len()) else { return false };
            // SAFETY: the link has reserved that many bytes there.
            unsafe { copy(part.as_ptr(), payload.as_ptr(), part.len()) };
            let data = [total, *given as u64, 0, 0];
            *given += part.len();
            let control = header.control.with_payload_len(part.len() as u32);
            let control = control.with_last(*given == bytes.len());
            self.link.send(Class::Request, Packet { control, data, ..header });
        }
        true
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
        let index = runs.iter().position(|run| !run.active).unwrap_or_else(|| add_run(runs));
        let Run { stack: [value, ..], steps, .. } = &mut runs[index];
        if d.control.inline() {
            value.set_inline(d.data, d.length());
        } else {
            let len = d.length() as usize;
            value.clear();
            // SAFETY: the read writes them all, and there is room for them.
            unsafe { value.append(len, |start| Ok(host.read(d.address(), start, len)?)) }?;
        }
        steps.resize(count, CombineStep::new());
        let bytes = steps.as_mut_bytes();
        // SAFETY: the length is that of the slice.
        unsafe { host.read(Iova(d.offset), bytes.as_mut_ptr(), bytes.len()) }?;
        let mut steps = std::mem::take(steps);
        for step in steps.iter_mut().filter(|step| step.action() == Action::Give) {
            step.set_peer(self.lane(host, wire, step.peer()).or(Err(Status::Unsupported))? as u32);
        }
        let run = &mut self.shared.block.runs[index];
        (run.active, run.descriptor, run.steps) = (true, *d, steps);
        (run.next, run.given, run.top) = (0, 0, 0);
        run.clash.clear();
        self.advance_run(host, index);
        Ok(())
    }

    /// Takes up the runs that have stalled. Returns whether anything moved.
    pub(super) fn advance_block(&mut self, host: &H) -> bool {
        self.shared.block.stalled = false;
        (0..self.shared.block.runs.len()).fold(false, |moved, index| {
            moved | (self.shared.block.runs[index].active && self.advance_run(host, index))
        })
    }

    #[inline(always)]
    fn advance_run(&mut self, host: &H, index: usize) -> bool {
        let Shared { block, events, .. } = &mut self.shared;
        block.advance(index, host, events, |lane, header, value, given| {
            self.lanes[lane].give(header, value, given)
        })
    }
}

#[cold]
fn add_run(runs: &mut Vec<Run>) -> usize {
    runs.push(Run::default());
    runs.len() - 1
}
