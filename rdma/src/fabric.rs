//! Picks the bus. Nothing else in this crate knows which fabric it is on.
//!
//! Dispatch is a `match`, so the doorbell of the chosen fabric is still a direct call.

mod sharing;
mod vfio;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use toroid_card::bus::{DmaBudget, HostRange, Sweep};
use toroid_card::registers::Vector;
use toroid_card::{Bus, BusError, ContextBus, ContextId, Interrupt, Iova};
use toroid_driver::Card;
use toroid_driver::vfio::VfioContext;
pub use toroid_firmware_model::Distance;
use toroid_firmware_model::direct::{DirectBus, DirectWire};
use toroid_firmware_model::process::{FileAddress, ModelContext, PinCost, Signals};
use toroid_firmware_model::routed::{RankKeeper, RoutedBus, RoutedWire, Seat};
use toroid_firmware_model::tcp::{Plug, TcpBus, TcpWire};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::error;
use crate::foreign::{Passport, Path};
use crate::job::{Bootstrap, Group, Mourner, blame_a_loss};
use crate::{Error, ErrorKind, Rank, Result, Settings, network, settings, thread};
use sharing::SharedCard;

/// What moves a job's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fabric {
    /// Modelled cards that copy straight into each other. The fastest way to run on one host.
    #[default]
    Direct,
    /// Modelled cards whose packets go hop by hop, over links that can be made to fail.
    Routed,
    /// PCIe cards that are bound to vfio-pci.
    Vfio,
}

impl Fabric {
    /// Every fabric.
    pub const ALL: &[Fabric] = &[Fabric::Direct, Fabric::Routed, Fabric::Vfio];

    /// The fabric of a job that names none: `vfio` if this host has a card bound, or else `direct`.
    pub fn detect() -> Result<Fabric> {
        let has_card = !settings::pci_tree()?.bound_cards().is_empty();
        Ok(if has_card { Fabric::Vfio } else { Fabric::Direct })
    }

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Fabric::Direct => "direct",
            Fabric::Routed => "routed",
            Fabric::Vfio => "vfio",
        }
    }

    /// Whether its cards reach memory through an IOMMU, which huge pages spare.
    pub(crate) fn likes_huge_pages(self) -> bool {
        self == Fabric::Vfio
    }

    /// What is best done before the process starts a thread.
    pub(crate) fn prepare(self) {
        // A failure is reported when a context is claimed.
        let _ = Signals::accept_fences();
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Fabric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Fabric> {
        let known = Fabric::ALL.iter().find(|fabric| fabric.name().eq_ignore_ascii_case(name));
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Fabric::ALL.iter().map(|fabric| fabric.name()).collect();
            error!(Invalid, "there is no fabric `{name}`: choose {}", names.join(" or "))
        })
    }
}

pub(crate) enum AnyBus {
    Direct(DirectBus),
    Routed(RoutedBus),
    Vfio(SharedCard),
    /// `direct`, on several hosts.
    Tcp(TcpBus),
}

impl AnyBus {
    /// Whether every card reads every other's `am_alloc` memory at one cost, with no help from it.
    pub fn is_flat(&self) -> bool {
        matches!(self, AnyBus::Direct(_))
    }

    pub fn uses_tcp(&self) -> bool {
        matches!(self, AnyBus::Tcp(_))
    }
}

// A tag of its own is quicker to test than one hidden in a field.
#[repr(u8)]
pub(crate) enum AnyContext {
    Direct(ModelContext<DirectWire>),
    Routed(ModelContext<RoutedWire<RankKeeper>>),
    Vfio(VfioContext),
    Tcp(Box<ModelContext<TcpWire>>),
}

/// Only on `direct` is a jump table a cost that shows, so the others are marked cold.
macro_rules! on_any {
    ($type:ident, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            $type::Direct($inner) => $body,
            $type::Routed($inner) => {
                std::hint::cold_path();
                $body
            }
            $type::Vfio($inner) => {
                std::hint::cold_path();
                $body
            }
            $type::Tcp($inner) => {
                std::hint::cold_path();
                $body
            }
        }
    };
}

/// Opens a rank's card, ready for contexts. Every rank of the job calls it, once.
///
/// Real cards move the ranks to where the cables put them, unless a map has placed them.
pub(crate) fn open_card(
    settings: &mut Settings,
    is_mapped: bool,
    rank: Rank,
    bootstrap: &dyn Bootstrap,
) -> Result<Card<AnyBus>> {
    let layout = settings.layout;
    settings.check()?;
    let card = Card::identify(match settings.fabric {
        Fabric::Direct if let Some(hosts) = bootstrap.hosts() => AnyBus::Tcp(TcpBus::new(
            layout.size(),
            network::prepare(hosts[rank.index()], layout.size())?,
        )),
        Fabric::Routed if bootstrap.hosts().is_some() => {
            return Err(error!(
                Invalid,
                "the routed fabric needs every rank on one host: use direct"
            ));
        }
        Fabric::Direct => AnyBus::Direct(DirectBus::new(layout.size())),
        Fabric::Routed => AnyBus::Routed(
            open_routed(settings, rank, bootstrap)
                .map_err(|error| blame_a_loss(bootstrap, Group::FABRIC, error))
                .inspect_err(|_| bootstrap.abandon(Group::FABRIC))?,
        ),
        Fabric::Vfio => {
            return vfio::open(&mut settings.layout, is_mapped, rank, bootstrap)
                .inspect_err(|_| bootstrap.abandon(Group::FABRIC));
        }
    })?;
    card.reset(layout.torus(), layout.place(rank)?.0)?;
    Ok(card)
}

fn open_routed(settings: &Settings, rank: Rank, bootstrap: &dyn Bootstrap) -> Result<RoutedBus> {
    let (layout, (node, slot)) = (settings.layout, settings.layout.place(rank)?);
    let slots = layout.ranks_per_node() as u16;
    let seat = Seat { torus: layout.torus(), node, slot: slot as u16, slots };
    let bus = RoutedBus::new(seat, settings.fault_plan()?)?;
    let plugs = bootstrap.allgather(Group::FABRIC, bus.plug().as_bytes())?;
    let plugs: Vec<_> =
        plugs.chunks(size_of::<FileAddress>()).flat_map(FileAddress::read_from_bytes).collect();
    let router = bus.cable(|node, slot| plugs[layout.rank_on(node, slot.into()).index()])?;
    thread::spawn("toroid-router", router)?;
    bootstrap.close(Group::FABRIC)?;
    Ok(bus)
}

impl AnyBus {
    /// Tells a model how many ranks share each core.
    pub fn set_crowding(&self, ranks_per_core: u32) {
        match self {
            AnyBus::Direct(bus) => bus.set_crowding(ranks_per_core),
            AnyBus::Routed(bus) => bus.set_crowding(ranks_per_core),
            AnyBus::Vfio(_) | AnyBus::Tcp(_) => {}
        }
    }
}

impl AnyContext {
    /// Has a model pay for pinning. A card pays anyway.
    pub fn set_pin_cost(&mut self, cost: PinCost) {
        match self {
            AnyContext::Direct(context) => context.set_pin_cost(cost),
            AnyContext::Routed(context) => context.set_pin_cost(cost),
            AnyContext::Tcp(context) => context.set_pin_cost(cost),
            AnyContext::Vfio(_) => {}
        }
    }

    /// The paths by which the card might reach another device, best first, or why there is none.
    /// `routed` stands in for hardware, so it takes the `apertures` that a card would.
    pub fn paths_to_peers(
        &self,
        apertures: impl Iterator<Item = Path>,
    ) -> Result<Vec<Path>, String> {
        match self {
            AnyContext::Direct(_) => Ok(vec![Path::DeviceCopy]),
            AnyContext::Routed(_) | AnyContext::Vfio(_) => Ok(apertures.collect()),
            AnyContext::Tcp(_) => Err("modelled cards on several hosts send host memory".into()),
        }
    }

    /// The map for [`Path::DeviceCopy`].
    ///
    /// # Safety
    /// As for [`ContextBus::dma_map`].
    pub unsafe fn map_peer(&mut self, passport: Passport) -> Result<Iova> {
        let AnyContext::Direct(context) = self else { unreachable!("no other offers that path") };
        // SAFETY: passed on from the caller.
        Ok(unsafe { context.map_peer(passport) }?)
    }

    /// Where a PCIe card's page of context registers is mapped.
    pub fn register_page(&self) -> Option<*mut u8> {
        if let AnyContext::Vfio(context) = self { Some(context.page()) } else { None }
    }

    /// What the peers' models need to reach this context. It is as long on every rank.
    pub fn plug(&mut self) -> Vec<u8> {
        match self {
            AnyContext::Direct(context) => context.wire_mut().plug().as_bytes().to_vec(),
            AnyContext::Tcp(context) => context.wire_mut().plug().as_bytes().to_vec(),
            AnyContext::Routed(_) | AnyContext::Vfio(_) => Vec::new(),
        }
    }

    /// Takes every rank's [`plug`](Self::plug), in order.
    pub fn cable<'a>(&mut self, plugs: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        match self {
            AnyContext::Direct(context) => {
                let plugs = plugs.flat_map(FileAddress::read_from_bytes).collect();
                Ok(context.wire_mut().cable(plugs)?)
            }
            AnyContext::Tcp(context) => {
                let plugs = plugs.flat_map(Plug::read_from_bytes).collect();
                context.wire_mut().cable(plugs).map_err(|cause| match Error::from(cause) {
                    cause if cause.kind() == ErrorKind::NoMemory => cause,
                    cause => error!(Device, "{cause}; {} chooses the network", settings::INTERFACE),
                })
            }
            AnyContext::Routed(_) | AnyContext::Vfio(_) => Ok(()),
        }
    }

    /// Has a fabric that learns of deaths before the launcher report them.
    pub fn watch(&mut self, mourner: Mourner) -> Result<()> {
        if let AnyContext::Tcp(context) = self
            && let Some(bell) = context.wire_mut().bell(move |peer| mourner(Rank(peer)))
        {
            thread::spawn("toroid-network", bell)?;
        }
        Ok(())
    }
}

impl Bus for AnyBus {
    type Context = AnyContext;

    fn read(&self, offset: usize) -> u64 {
        on_any!(AnyBus, self, bus => bus.read(offset))
    }

    fn write(&self, offset: usize, value: u64) {
        on_any!(AnyBus, self, bus => bus.write(offset, value));
    }

    fn claim_context(&self) -> Result<AnyContext, BusError> {
        match self {
            AnyBus::Direct(bus) => bus.claim_context().map(AnyContext::Direct),
            AnyBus::Routed(bus) => bus.claim_context().map(AnyContext::Routed),
            AnyBus::Vfio(bus) => bus.claim_context().map(AnyContext::Vfio),
            AnyBus::Tcp(bus) => bus.claim_context().map(|context| AnyContext::Tcp(context.into())),
        }
    }
}

impl ContextBus for AnyContext {
    fn id(&self) -> ContextId {
        on_any!(AnyContext, self, bus => bus.id())
    }

    fn read(&mut self, offset: usize) -> u64 {
        on_any!(AnyContext, self, bus => bus.read(offset))
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, value: u64) {
        on_any!(AnyContext, self, bus => bus.write(offset, value));
    }

    #[inline(always)]
    unsafe fn dma_map(&mut self, range: HostRange) -> Result<Iova, BusError> {
        // SAFETY: passed on from the caller.
        unsafe { on_any!(AnyContext, self, bus => bus.dma_map(range)) }
    }

    #[inline(always)]
    fn dma_unmap(&mut self, address: Iova, len: usize) {
        on_any!(AnyContext, self, bus => bus.dma_unmap(address, len));
    }

    fn maps_addresses(&self) -> bool {
        on_any!(AnyContext, self, bus => bus.maps_addresses())
    }

    fn dma_budget(&self) -> Option<DmaBudget> {
        on_any!(AnyContext, self, bus => bus.dma_budget())
    }

    fn interrupt(&self, vector: Vector) -> Arc<dyn Interrupt> {
        on_any!(AnyContext, self, bus => bus.interrupt(vector))
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        on_any!(AnyContext, self, bus => bus.poll())
    }

    fn sweep(&mut self) -> Sweep {
        on_any!(AnyContext, self, bus => bus.sweep())
    }
}

/// A hint that bytes which a peer has put will soon be read. Begun early, fetching them overlaps
/// other work. The arrival of a put with an event needs none. Any address will do.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    let into_line = start.addr() % 64;
    toroid_firmware_model::prefetch::for_reading(start.addr() - into_line, len + into_line);
}
