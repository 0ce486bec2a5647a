//! A running context: it fetches descriptors and gives each lane its turn.

use std::borrow::Borrow;
use std::mem::offset_of;

use toroid_card::bus::Sweep;
use toroid_card::event::EventControl;
use toroid_card::host::{MAX_PEERS, MAX_RING_ENTRIES, PeerEntry, StatusBlock};
use toroid_card::ring::{Consumer, Producer};
use toroid_card::{Access, Descriptor, Event, EventKind, Iova, Status};
use zerocopy::{IntoBytes, transmute, transmute_ref};

use super::Setup;
use super::buffers::Buffers;
use super::collective::Block;
use super::commands::Commands;
use super::lane::Lane;
use super::report::{Events, Retired};
use crate::{Fault, Host, Link, Wire};

/// The most packets that one sweep takes from one peer, so that a flood cannot hold it for ever.
const SWEEP_PACKETS: usize = 256;

/// The host broke the contract, and the context stops.
pub(super) struct Breakdown;

impl From<Fault> for Breakdown {
    fn from(_: Fault) -> Breakdown {
        Breakdown
    }
}

/// What the lanes of a context share.
pub(super) struct Shared<H: Host> {
    pub events: Events<H>,
    pub buffers: Buffers,
    pub block: Block,
}

pub(super) struct Running<H: Host, W: Wire> {
    descriptors: Consumer<H::Ring>,
    pub shared: Shared<H>,
    pub lanes: Vec<Lane<H, W::Link>>,
    /// For each peer, one more than the index of its lane; zero until first use.
    lane_numbers: Vec<u32>,
    peer_table: Iova,
    pub own_index: u32,
    pub commands: Commands<H>,
    /// What the host was last told.
    partitioned: bool,
}

impl<H: Host, W: Wire> Running<H, W> {
    pub fn start(host: &H, wire: &mut W, setup: &Setup) -> Result<Self, Breakdown> {
        let identity = setup.identity;
        let addresses =
            [setup.descriptor_ring, setup.event_ring, setup.status_block, setup.peer_table];
        let sizes = [setup.descriptor_entries, setup.event_entries];
        if !(addresses.iter().all(|address| address.0.is_multiple_of(64))
            && sizes.iter().all(|&size| size.is_power_of_two() && size <= MAX_RING_ENTRIES as u64)
            && identity.index < identity.peers
            && identity.peers <= MAX_PEERS)
        {
            return Err(Breakdown);
        }
        let table_bytes = u64::from(identity.peers) * size_of::<PeerEntry>() as u64;
        host.check(setup.peer_table, table_bytes, Access::Write)?;
        host.check(setup.status_block, size_of::<StatusBlock>() as u64, Access::Write)?;
        let status = |field: usize| setup.status_block.offset(field as u64);
        let [descriptor_entries, event_entries] = sizes.map(|size| size as usize);
        let fetched = status(offset_of!(StatusBlock, descriptors_fetched));
        let consumed = status(offset_of!(StatusBlock, events_consumed));
        let descriptors = host.ring(setup.descriptor_ring, descriptor_entries, fetched)?;
        let events = host.ring(setup.event_ring, event_entries, consumed)?;
        let commands_retired =
            Retired::new(host, status(offset_of!(StatusBlock, commands_retired)))?;
        if !wire.start(identity) {
            return Err(Breakdown);
        }
        Ok(Running {
            descriptors: Consumer::new(descriptors, descriptor_entries),
            shared: Shared {
                events: Events::new(Producer::new(events, event_entries)),
                buffers: Buffers::default(),
                block: Block::default(),
            },
            lanes: Vec::new(),
            lane_numbers: vec![0; identity.peers as usize],
            peer_table: setup.peer_table,
            own_index: identity.index,
            partitioned: false,
            commands: Commands::new(commands_retired),
        })
    }

    /// Takes every buffer off the wire.
    pub fn dismantle(self, wire: &mut W) {
        for key in self.shared.buffers.keys() {
            wire.withdraw(key);
        }
    }

    /// A lone transfer is by far the commonest case, above all a put that goes at once. Returns
    /// whether it was that; if not, [`fetch`](Self::fetch) must follow.
    #[inline(always)]
    pub fn fetch_one(&mut self, host: &H, wire: &mut W) -> bool {
        if !self.descriptors.is_ready() {
            return false;
        }
        let entry = self.descriptors.front();
        let descriptor: &Descriptor = transmute_ref!(entry.borrow());
        let number = self.lane_numbers.get(descriptor.control.peer() as usize);
        let Some(lane) =
            number.and_then(|&number| self.lanes.get_mut((number as usize).wrapping_sub(1)))
        else {
            return false;
        };
        if !lane.try_put(host, &mut self.shared, descriptor)
            && (descriptor.control.opcode().is_command()
                || lane.submit(host, &mut self.shared, descriptor).is_err())
        {
            return false;
        }
        count(host, descriptor);
        drop(entry);
        self.descriptors.advance();
        let was_last = !self.descriptors.is_ready();
        if was_last {
            wire.after_sending();
        }
        was_last
    }

    pub fn fetch(&mut self, host: &H, wire: &mut W) -> Result<(), Breakdown> {
        while let Some(entry) = self.descriptors.pop() {
            let descriptor: Descriptor = transmute!(entry);
            if descriptor.control.opcode().is_command() {
                self.command(host, wire, descriptor)?;
            } else {
                let lane = self.lane(host, wire, descriptor.control.peer())?;
                self.lanes[lane].submit(host, &mut self.shared, &descriptor)?;
                count(host, &descriptor);
            }
        }
        wire.after_sending();
        Ok(())
    }

    #[inline(always)]
    pub fn poll(&mut self, host: &H, wire: &mut W) -> bool {
        let mut progressed = wire.poll();
        self.answer_callers(host, wire);
        if let Some((peer, len)) = self.shared.block.awaited {
            let number = self.lane_numbers.get(peer as usize).copied().unwrap_or(0) as usize;
            self.lanes.get(number.wrapping_sub(1)).inspect(|lane| lane.link.expect_payload(len));
        }
        for lane in &mut self.lanes {
            progressed |= lane.poll(host, &mut self.shared);
        }
        if progressed {
            wire.after_sending();
        } else if let [lane] = &self.lanes[..] {
            lane.link.rest();
        }
        progressed
    }

    pub fn sweep(&mut self, host: &H, wire: &mut W) -> Sweep {
        let mut progressed = wire.poll();
        self.answer_callers(host, wire);
        let mut unfinished = false;
        for index in 0..self.lanes.len() {
            let lane = &mut self.lanes[index];
            let turns =
                (0..SWEEP_PACKETS).take_while(|_| lane.poll(host, &mut self.shared)).count();
            progressed |= turns > 0;
            if let Some(status) = lane.new_failure() {
                self.break_lane(host, index, status);
                progressed = true;
            }
            unfinished |= self.lanes[index].chase() | self.lanes[index].link.tidy();
        }
        progressed |= self.shared.block.stalled && self.advance_block(host);
        unfinished |= self.shared.block.stalled;
        progressed |= self.retire_commands(host, wire);
        let own = wire.sweep();
        progressed |= self.report_partition(host, wire);
        Sweep {
            progressed: progressed || own.progressed,
            unfinished: unfinished || own.unfinished || self.commands.are_pending(),
        }
    }

    fn report_partition(&mut self, host: &H, wire: &W) -> bool {
        let news = wire.is_partitioned() != self.partitioned && self.shared.events.has_room(host);
        if news {
            self.partitioned = !self.partitioned;
            let status = if self.partitioned { Status::Unreachable } else { Status::Ok };
            let control = EventControl::new().with_kind(EventKind::Partition).with_status(status);
            self.shared.events.raise(host, Event { control, ..Event::default() });
        }
        news
    }

    /// The index of the lane to `peer`, which is made on first use.
    #[inline(always)]
    pub fn lane(&mut self, host: &H, wire: &mut W, peer: u32) -> Result<usize, Breakdown> {
        match *self.lane_numbers.get(peer as usize).ok_or(Breakdown)? {
            0 => self.open_lane(host, wire, peer),
            number => Ok(number as usize - 1),
        }
    }

    /// The index of the lane to a peer that is known to have one.
    pub fn known_lane(&self, peer: u32) -> usize {
        self.lane_numbers[peer as usize] as usize - 1
    }

    #[inline(always)]
    pub fn answer_callers(&mut self, host: &H, wire: &mut W) {
        if let Some(peer) = wire.caller() {
            self.answer(host, wire, peer);
        }
    }

    #[cold]
    fn answer(&mut self, host: &H, wire: &mut W, first: u32) {
        let mut caller = Some(first);
        while let Some(peer) = caller {
            // A caller from beyond the peer table is not this host's mistake, and is ignored.
            let _ = self.lane(host, wire, peer);
            caller = wire.caller();
        }
    }

    #[cold]
    fn open_lane(&mut self, host: &H, wire: &mut W, peer: u32) -> Result<usize, Breakdown> {
        let at = self.peer_table.offset(u64::from(peer) * size_of::<PeerEntry>() as u64);
        let mut entry = PeerEntry::default();
        let bytes = entry.as_mut_bytes();
        // SAFETY: the length is that of the slice.
        unsafe { host.read(at, bytes.as_mut_ptr(), bytes.len()) }?;
        let retired = at.offset(offset_of!(PeerEntry, retired) as u64);
        self.lanes.push(Lane::new(peer, wire.connect(peer, entry), Retired::new(host, retired)?));
        self.lane_numbers[peer as usize] = self.lanes.len() as u32;
        Ok(self.lanes.len() - 1)
    }
}

#[inline(always)]
fn count(host: &impl Host, transfer: &Descriptor) {
    host.counters().transfers.add(1);
    host.counters().bytes.add(transfer.length());
}
