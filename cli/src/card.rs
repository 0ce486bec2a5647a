//! `toroid card`: prepares PCIe cards, and serves modelled ones to QEMU.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use serde_json::json;
use toroid_driver::DriverError;
use toroid_driver::vfio::PciCard;
use toroid_firmware_model::pci::CardServer;
use toroid_firmware_model::router::Faults;
use toroid_rdma::{Error, Torus, settings};

use crate::job::Injection;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Serve a torus of modelled cards as vfio-user devices, and print QEMU's options for each
    Serve {
        /// How the cards are cabled
        #[arg(long, value_name = "XxYxZ", env = settings::TORUS, default_value = "2x1x1")]
        torus: Torus,
        /// Where to put the sockets, card0.sock and so on
        #[arg(long, value_name = "DIR", default_value = ".")]
        dir: PathBuf,
        #[command(flatten)]
        injection: Injection,
    },
    /// Give cards to vfio-pci, and their IOMMU groups to a user
    Bind {
        #[command(flatten)]
        cards: Cards,
        /// The user who may open them
        #[arg(long, value_name = "UID", env = "SUDO_UID")]
        owner: Option<u32>,
    },
    /// Take cards from vfio-pci
    Unbind {
        #[command(flatten)]
        cards: Cards,
    },
}

#[derive(clap::Args)]
struct Cards {
    /// PCI addresses, such as 0000:01:00.0 [default: every card]
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Serve { torus, dir, injection } => serve(torus, dir, &injection),
        Action::Bind { cards, owner } => cards.change(|card| card.bind(owner)),
        Action::Unbind { cards } => cards.change(PciCard::unbind),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Cards {
    /// Nothing is changed unless every address is a card's.
    fn change(&self, change: impl Fn(&PciCard) -> Result<(), DriverError>) -> Result<()> {
        let tree = settings::pci_tree()?;
        let named = self.addresses.iter().map(|address| Ok(tree.card(address)?));
        let named = named.collect::<Result<Vec<_>, DriverError>>().map_err(Error::from)?;
        let cards = if named.is_empty() { tree.cards() } else { named };
        let (id, variable) = (tree.id(), settings::PCI_ID);
        ensure!(
            !cards.is_empty(),
            "this host has no card with PCI id {id}: set {variable} if yours has another"
        );
        cards.iter().try_for_each(change).map_err(Error::from)?;
        for card in cards {
            let driver = card.driver().unwrap_or("no driver".into());
            writeln!(io::stdout(), "{} is bound to {driver}", card.address())?;
        }
        Ok(())
    }
}

fn serve(torus: Torus, dir: PathBuf, injection: &Injection) -> Result<()> {
    let faults = Faults::new(torus, &injection.faults, injection.seed)?;
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    // Blocked before any thread starts, so that the sockets are removed on the way out.
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    endings.thread_block()?;
    let server =
        CardServer::start(torus, faults, settings::pci_tree()?.id(), &std::path::absolute(dir)?)
            .map_err(Error::from)?;
    for (node, socket) in server.sockets().iter().enumerate() {
        // Behind a port of its own, a card has an IOMMU group of its own.
        let port = format!("pcie-root-port,id=toroid{node},slot={node}");
        let socket = json!({ "type": "unix", "path": serde_json::to_value(socket)? });
        let card =
            json!({ "driver": "vfio-user-pci", "bus": format!("toroid{node}"), "socket": socket });
        writeln!(
            io::stdout(),
            "{}",
            shlex::try_join(["-device", &port, "-device", &card.to_string()])?
        )?;
    }
    endings.wait()?;
    Ok(())
}
