//! The endpoint: the calls that programs make. The work is in the modules beside this one.

mod collectives;
mod events;
mod flush;
mod foreign;
mod lifecycle;
mod paging;
mod peer;
mod raw;
mod readiness;
mod registry;
mod sends;
mod service;
mod state;
mod status;
mod tracing;
mod transfers;
mod wait;

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use toroid_card::host::INLINE_BYTES;
use toroid_card::registers::Capabilities;
use toroid_card::{BufferKind, ContextBus, ContextId, Node, Opcode, Port};
use toroid_driver::{ContextReport, LinkReport};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::job::Job;
use crate::memory::Local;
use crate::trace::Action;
use crate::{
    Axis, Buffer, BufferId, Event, Fabric, Layout, Options, Permission, PinReport, Rank, Result,
    Slice, Source,
};
pub use collectives::{Exchange, Number, Packer, Routes, Team};
pub use foreign::Loan;
use lifecycle::Inner;
pub use state::MAX_OUTSTANDING;
use tracing::Traced;
pub use transfers::atomics::{Atomic, Word};
pub use transfers::batch::{Operation, Refused};
pub use transfers::pieces::strided;

/// A rank's way into its job, with its own buffers, events and flush.
///
/// Every method may be called from any thread. Transfers never wait for a peer, and finish while
/// both sides compute. Dropping an endpoint without [`finalize`](Self::finalize) is safe, and makes
/// this rank dead to its peers.
pub struct Endpoint {
    inner: Arc<Inner>,
    world: Team,
    service: Option<std::thread::JoinHandle<()>>,
    closed: bool,
}

/// What a rank's card says of itself.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CardReport {
    /// What is behind the bus.
    pub fabric: Fabric,
    /// What the card can do, and whether it is a model.
    pub capabilities: Capabilities,
    /// Where it is in the torus.
    pub node: Node,
    /// Its links, in the order of [`Port::ALL`].
    pub links: [LinkReport; 6],
    /// The endpoint's context.
    pub context: ContextId,
    /// What that context has done.
    pub counters: ContextReport,
}

impl Endpoint {
    /// Joins the job that `toroid run`, `mpirun`, `srun --mpi=pmix` or
    /// [`run_as_threads`](crate::run_as_threads) started, or makes a job of one. It waits for every
    /// rank to call it.
    ///
    /// Each call gives a new endpoint: a rank's k-th talks to its peers' k-th.
    #[track_caller]
    pub fn init() -> Result<Endpoint> {
        Endpoint::open(Job::current()?, None)
    }

    /// [`init`](Self::init) for an endpoint with a budget of its own for pinned memory, apart from
    /// the one that the rank's other endpoints share.
    #[track_caller]
    pub fn init_with_pin_limit(bytes: u64) -> Result<Endpoint> {
        Endpoint::open(Job::current()?, Some(bytes))
    }

    /// Waits for every rank to finalize, completes the transfers in flight, cancels sends that
    /// found no buffer, and unregisters everything. The endpoint is gone even if this fails.
    #[track_caller]
    pub fn finalize(mut self) -> Result<()> {
        self.close()
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.inner.job.rank
    }

    /// How many ranks the job has.
    #[inline]
    pub fn size(&self) -> u32 {
        self.layout().size()
    }

    /// The torus, and where each rank is on it.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.inner.job.settings.layout
    }

    /// The rank `steps` nodes away along `axis` that has this one's index within its node.
    pub fn neighbor(&self, axis: Axis, steps: i32) -> Rank {
        self.layout().neighbor(self.rank(), axis, steps).expect("a rank is in its own job")
    }

    /// Zeroed, page-aligned memory on the fastest path. It may outlive the endpoint.
    pub fn alloc(&self, len: usize) -> Result<Buffer> {
        self.inner.alloc(len)
    }

    /// Makes memory the target of puts and the source of gets. The endpoint shares the buffer until
    /// [`unregister`](Self::unregister) or its own end.
    pub fn register<'a>(
        &self,
        memory: impl Into<Slice<'a>>,
        permission: Permission,
    ) -> Result<BufferId> {
        // SAFETY: the slice's owner keeps it valid and unreferenced.
        unsafe { self.inner.register(memory.into().into(), permission.into()) }
    }

    /// Offers memory to one [`send`](Self::send) from any rank. Such buffers are used in the order
    /// posted, and each is unregistered by its `Received` event.
    pub fn post_receive<'a>(&self, memory: impl Into<Slice<'a>>) -> Result<BufferId> {
        // SAFETY: as in `register`.
        unsafe { self.inner.register(memory.into().into(), BufferKind::Receive) }
    }

    /// Ends a registration, or withdraws an unused receive buffer. No peer touches the memory
    /// once this has returned.
    pub fn unregister(&self, buffer: BufferId) -> Result<()> {
        self.inner.unregister(buffer)
    }

    /// Writes `source` at `offset` in a registered buffer. Puts to one rank land, and raise their
    /// events, in the order posted.
    ///
    /// A put with no remote event of whole, aligned 64-bit words, up to
    /// [`POLLABLE_BYTES`](crate::POLLABLE_BYTES), lands its first word last and in one piece. So a
    /// target may poll that word, between calls of [`poll_event`](Self::poll_event), and then read
    /// the rest of that put and all earlier ones.
    #[inline]
    #[track_caller]
    pub fn put<'a>(
        &self,
        source: impl Into<Source<'a>>,
        target: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let mut copy = None;
        let local = lend(source.into(), &mut copy);
        // SAFETY: `lend` gives memory that is owned, or short enough to be copied at once.
        unsafe { self.inner.transfer(Opcode::Put, local, target, offset, options) }
    }

    /// A hint that a short put with no events will soon go to `offset` in `target`. It is such a
    /// put of no bytes, unless that would have to wait or be traced.
    #[inline]
    pub fn expect_put(&self, target: BufferId, offset: u64) {
        self.inner.hint_at_put(target, offset);
    }

    /// Fills `destination` from `offset` in a registered buffer. It sees earlier puts to that rank.
    #[inline]
    #[track_caller]
    pub fn get<'a>(
        &self,
        destination: impl Into<Slice<'a>>,
        source: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        let local = destination.into().into();
        // SAFETY: the slice's owner keeps it valid and unreferenced.
        unsafe { self.inner.transfer(Opcode::Get, local, source, offset, options) }
    }

    /// Writes `source` into the oldest receive buffer of `rank`. Sends to one rank arrive in order,
    /// after earlier puts. One that finds no buffer waits here, and holds up no put or get.
    #[inline]
    #[track_caller]
    pub fn send<'a>(
        &self,
        source: impl Into<Source<'a>>,
        rank: Rank,
        options: Options,
    ) -> Result<()> {
        let mut copy = None;
        // SAFETY: as in `put`.
        unsafe { self.inner.send(lend(source.into(), &mut copy), rank, options) }
    }

    /// Waits until every earlier transfer is complete, and returns the first failure since the
    /// last flush.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        self.inner.traced(|_| Action::Flush(None), || self.inner.flush(None, None))
    }

    /// [`flush`](Self::flush) for the transfers to one rank. `None` waits for ever.
    #[track_caller]
    pub fn flush_rank(&self, rank: Rank, timeout: Option<Duration>) -> Result<()> {
        self.layout().place(rank)?;
        self.inner.traced(|_| Action::Flush(Some(rank)), || self.inner.flush(Some(rank), timeout))
    }

    /// Whether every transfer so far to `rank` is known to be complete. It only looks: it does not
    /// ask the card, and leaves failures for [`flush`](Self::flush) to report.
    #[inline]
    pub fn is_flushed(&self, rank: Rank) -> bool {
        let state = &mut *self.inner.state.lock();
        let Some(peer) = state.peers.get(rank) else { return true };
        let is_flushed = !peer.holds_before(u64::MAX)
            && state.context.has_retired(&peer.queue, peer.queue.mark());
        if is_flushed {
            // Staged bytes reach their place only as their slots are let go of.
            state.release_retired(rank);
        }
        is_flushed
    }

    /// The next event, however long it takes. A failed transfer is an event too: see [`Event::ok`].
    #[inline]
    #[track_caller]
    pub fn wait_event(&self) -> Result<Event> {
        self.inner.next_event(None).map(|event| event.expect("there was no timeout"))
    }

    /// The next event, or `None` after `timeout`. A timeout of `None` never passes.
    #[inline(always)]
    #[track_caller]
    pub fn wait_event_timeout(
        &self,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<Event>> {
        self.inner.next_event(timeout.into())
    }

    /// The next event, if there is one now.
    #[inline]
    #[track_caller]
    pub fn poll_event(&self) -> Result<Option<Event>> {
        self.wait_event_timeout(Duration::ZERO)
    }

    /// Whether ranks outnumber the cores that this one may use.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.inner.crowded
    }

    /// Whether the job's cards are modelled on several hosts, so that some are reached by TCP.
    pub fn uses_tcp(&self) -> bool {
        self.inner.job.card.bus().uses_tcp()
    }

    /// Whether [`poll_event`](Self::poll_event) would find nothing and offer the core, as it does where
    /// ranks outnumber cores. It is for a loop that has other work, or offers the core by itself.
    #[inline]
    pub fn would_yield(&self) -> bool {
        self.inner.crowded && {
            let mut state = self.inner.state.lock();
            state.attend();
            !state.poll() && state.store.is_empty()
        }
    }

    /// A descriptor for `poll` or `epoll` that becomes readable when there is an event. Call
    /// [`poll_event`](Self::poll_event) until it gives `None`, which clears it; never read it.
    pub fn event_fd(&self) -> Result<BorrowedFd<'_>> {
        self.inner.event_fd().map(AsFd::as_fd)
    }

    /// The team of all ranks, in rank order, which has the collectives that are not here.
    #[inline]
    pub fn world(&self) -> &Team {
        &self.world
    }

    /// Waits for every rank to call it. It raises no event, takes none, and flushes nothing.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.world.barrier()
    }

    /// Every rank's value, in rank order.
    #[track_caller]
    pub fn allgather<T: FromBytes + IntoBytes + Immutable>(&self, mine: &T) -> Result<Vec<T>> {
        self.world.allgather(mine)
    }

    /// Fills `all` with every rank's bytes, in rank order. Every rank gives as many.
    #[track_caller]
    pub fn allgather_into(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        self.world.allgather_into(mine, all)
    }

    /// What pinning has cost the endpoints that share this one's budget. `None` on a model with no
    /// limit and no cost of pinning, which pins nothing.
    pub fn pin_report(&self) -> Option<PinReport> {
        let state = &mut *self.inner.state.lock();
        state.sweep();
        state.maps.account().map(|account| account.report())
    }

    /// Reads the card's registers.
    pub fn card_report(&self) -> CardReport {
        let job = &self.inner.job;
        let mut state = self.inner.state.lock();
        CardReport {
            fabric: job.settings.fabric,
            capabilities: job.card.capabilities(),
            node: self.layout().place(self.rank()).expect("a rank is in its own job").0,
            links: Port::ALL.map(|port| job.card.link(port)),
            context: state.context.bus().id(),
            counters: state.context.report(),
        }
    }

    /// Posts a write to one of the card's [`SCRATCH_REGISTERS`](crate::SCRATCH_REGISTERS), which
    /// have no effect and serve to time the bus. `index` wraps round.
    pub fn write_scratch(&self, index: usize, value: u64) {
        self.inner.job.card.write_scratch(index, value);
    }

    /// Reads such a register, which flushes earlier writes.
    pub fn read_scratch(&self, index: usize) -> u64 {
        self.inner.job.card.read_scratch(index)
    }
}

impl Inner {
    /// # Safety
    /// `local` has an owner, or is valid until the send is complete.
    #[inline]
    #[track_caller]
    unsafe fn send(&self, local: Local<'_>, rank: Rank, options: Options) -> Result<()> {
        // SAFETY: passed on from the caller.
        let post = || unsafe { self.state.lock().send(local, rank, options) };
        self.traced_transfer(|| Traced::send(rank, local.len, options), post)
    }

    fn alloc(&self, len: usize) -> Result<Buffer> {
        let block = self.job.heap.allocate(len)?;
        self.state.lock().adopt(&block.arena);
        Ok(Buffer::from_block(block, len))
    }
}

/// Memory that outlives a transfer or fits in its descriptor. It may need a `copy`.
#[inline(always)]
fn lend<'a>(source: Source<'a>, copy: &'a mut Option<Buffer>) -> Local<'a> {
    match source {
        Source::Shared(slice) => slice.into(),
        Source::Copied(bytes) if bytes.len() <= INLINE_BYTES => {
            Local::raw(bytes.as_ptr(), bytes.len())
        }
        Source::Copied(bytes) => copy.insert(Buffer::from(bytes.to_vec())).slice(..).into(),
    }
}

impl From<Permission> for BufferKind {
    fn from(permission: Permission) -> BufferKind {
        match permission {
            Permission::ReadWrite => BufferKind::ReadWrite,
            Permission::ReadOnly => BufferKind::ReadOnly,
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint(rank {} of {})", self.rank(), self.size())
    }
}
