//! A job's start-up on PCIe cards. The first rank on each node opens its card, and all the ranks
//! there take equal shares. A step that fails on one rank fails on all, with the same words.

use std::time::Duration;

use toroid_card::{Node, Port};
use toroid_driver::Card;
use toroid_driver::vfio::{Device, PciCard, Share, VfioBus};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::AnyBus;
use super::sharing::{Borrower, Lender, SharedCard};
use crate::error::error;
use crate::job::{Bootstrap, Group, Invitation};
use crate::network::boot_id;
use crate::placement;
use crate::settings::{self, variable};
use crate::{Error, ErrorKind, Layout, Rank, Result};

/// How long to wait for the last job's ranks to let go of a card.
const PATIENCE: Duration = Duration::from_secs(3);

/// The most of an error's text that reaches the other ranks.
const ERROR_BYTES: usize = 512;

/// What a rank tells the others first.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Introduction {
    /// Where it will lend its card, if it is a node's first.
    secret: [u8; 16],
    socket: u64,
    pid: u32,
    host: [u8; 36],
}

pub(super) fn open(
    placed: &mut Layout,
    is_mapped: bool,
    rank: Rank,
    bootstrap: &dyn Bootstrap,
) -> Result<Card<AnyBus>> {
    let layout = *placed;
    let (torus, (node, index), count) =
        (layout.torus(), layout.place(rank)?, layout.ranks_per_node());
    let invitation = Invitation::random()?;
    let lender = (index == 0).then(|| Lender::listen(invitation)).transpose()?;
    let own = Introduction {
        secret: invitation.secret.to_ne_bytes(),
        socket: invitation.name,
        pid: std::process::id(),
        host: boot_id()?,
    };
    let everyone = bootstrap.allgather(Group::FABRIC, own.as_bytes())?;
    let everyone: Vec<_> =
        everyone.chunks(size_of_val(&own)).flat_map(Introduction::read_from_bytes).collect();
    let seats = torus.nodes().flat_map(|node| (0..count).map(move |index| (node, index)));
    let seated: Vec<_> =
        seats.map(|(node, index)| everyone[layout.rank_on(node, index).index()]).collect();
    let nodes: Vec<_> = seated.chunks(count as usize).collect();
    if let Some(node) = nodes.iter().position(|it| it.iter().any(|mate| mate.host != it[0].host)) {
        return Err(error!(
            Invalid,
            "the {count} ranks of node {node} share a card, so they must share a host"
        ));
    }
    let (before, mates) = (&nodes[..node.0.into()], nodes[usize::from(node.0)]);
    let pids: Vec<_> = mates.iter().map(|mate| mate.pid).collect();
    let here =
        |nodes: &[&[Introduction]]| nodes.iter().filter(|ranks| ranks[0].host == own.host).count();

    let device = if let Some(lender) = lender {
        let card = choose_card(here(before), here(&nodes));
        let device = agree(bootstrap, card.and_then(|card| Ok(Device::open(&card, PATIENCE)?)))?;
        lender.lend(&device, &pids).map(|()| device)
    } else {
        let secret = u128::from_ne_bytes(mates[0].secret);
        agree(bootstrap, Borrower::ask(Invitation { name: mates[0].socket, secret }))?.receive()
    };
    let take_share = |device| {
        let bus = VfioBus::new(device, Share { index, count })?;
        let card = Card::identify(AnyBus::Vfio(SharedCard::new(bus, &pids)?))?;
        if index == 0 {
            card.reset(torus, node)?;
        }
        Ok(card)
    };
    let card = agree(bootstrap, device.and_then(take_share))?;
    if !is_mapped {
        *placed = follow_cables(&card, layout, bootstrap)?;
    }
    let (node, _) = placed.place(rank)?;
    if *placed != layout {
        let renumbered = if index == 0 { card.reset(torus, node) } else { Ok(()) };
        agree(bootstrap, renumbered.map_err(Error::from))?;
    }
    agree(bootstrap, card.check_cables(torus, node).map_err(Error::from))?;
    bootstrap.close(Group::FABRIC)?;
    Ok(card)
}

/// Where the cables put the cards, which have been reset with the numbers of `layout`. If they make
/// no such torus, the layout stands, and checking it names a port that is wrong.
fn follow_cables(card: &Card<AnyBus>, layout: Layout, bootstrap: &dyn Bootstrap) -> Result<Layout> {
    const SILENT: u32 = u32::MAX;
    let heard = Port::ALL.map(|port| card.link(port).neighbor.map_or(SILENT, |node| node.0.into()));
    let all = bootstrap.allgather(Group::FABRIC, heard.as_bytes())?;
    let all: Vec<_> =
        all.chunks(size_of_val(&heard)).flat_map(<[u32; 6]>::read_from_bytes).collect();
    let hears = |node| all[layout.rank_on(node, 0).index()].map(|it| it.try_into().ok().map(Node));
    let neighbors: Vec<_> = layout.torus().nodes().map(hears).collect();
    Ok(placement::from_cables(layout, &neighbors).unwrap_or(layout))
}

/// The card of the node at `position` among the job's `wanted` nodes on this host.
fn choose_card(position: usize, wanted: usize) -> Result<PciCard> {
    let tree = settings::pci_tree()?;
    let mut cards = match variable::<String>(settings::CARDS)? {
        Some(list) => {
            let addresses = list.split([',', ' ']).filter(|address| !address.is_empty());
            let cards = addresses.map(|address| tree.card(address)).collect::<Result<_, _>>();
            cards.map_err(toroid_driver::DriverError::from)?
        }
        // With too few bound, opening one of the others says what it lacks.
        None => Some(tree.bound_cards())
            .filter(|bound| bound.len() >= wanted)
            .unwrap_or_else(|| tree.cards()),
    };
    let (found, id) = (cards.len(), tree.id());
    if found < wanted {
        return Err(error!(
            Device,
            "the job has {wanted} node(s) on this host, and {found} card(s) with PCI id {id} to put \
             them on: use fewer nodes with --ranks-per-node, check {} and {}, or model the cards \
             with --fabric direct",
            settings::CARDS,
            settings::PCI_ID
        ));
    }
    Ok(cards.swap_remove(position))
}

/// Waits for every rank, and fails if any has.
fn agree<T>(bootstrap: &dyn Bootstrap, outcome: Result<T>) -> Result<T> {
    let failures = bootstrap.allgather(Group::FABRIC, &[outcome.is_err().into()])?;
    let Some(first) = failures.iter().position(|&failed| failed != 0) else { return outcome };
    let mut words = outcome.as_ref().err().map(Error::to_string).unwrap_or_default().into_bytes();
    words.resize(ERROR_BYTES, b' ');
    let all = bootstrap.allgather(Group::FABRIC, &words)?;
    let words = String::from_utf8_lossy(&all[first * ERROR_BYTES..][..ERROR_BYTES]);
    outcome.and(Err(Error::new(ErrorKind::Device, words.trim_end())))
}
