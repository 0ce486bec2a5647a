//! Finds PCIe cards. Only a card that no job holds can be opened, and the kernel then resets it, so
//! there are no counts to show.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use toroid_driver::vfio::{Device, PciCard};
use toroid_driver::{Card, DriverError};
use toroid_rdma::{Port, settings};

use super::{Capabilities, Link, kind, print_table};

#[derive(Serialize)]
pub struct Function {
    address: String,
    driver: Option<String>,
    iommu_group: Option<u32>,
    /// Why the rest is not known.
    unavailable: Option<String>,
    modelled: Option<bool>,
    capabilities: Option<Capabilities>,
    links: Vec<Link>,
}

pub fn functions() -> Result<Vec<Function>> {
    Ok(settings::pci_tree()?.cards().iter().map(Function::read).collect())
}

impl Function {
    fn read(card: &PciCard) -> Function {
        let opened: Result<Card<_>, DriverError> =
            Device::open(card, Duration::ZERO).and_then(Device::identify);
        let able = opened.as_ref().ok().map(Card::capabilities);
        let links = opened.iter().flat_map(|card| Port::ALL.map(|port| card.link(port)));
        Function {
            address: card.address().into(),
            driver: card.driver(),
            iommu_group: card.group(),
            modelled: able.map(|able| able.modelled()),
            capabilities: able.map(Capabilities::from),
            // Nodes have no numbers until a job gives them some.
            links: links.map(|link| Link { neighbor: None, ..link.into() }).collect(),
            unavailable: opened.err().map(|error| error.to_string()),
        }
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let (kind, driver) = (kind(self.modelled == Some(true)), self.driver.as_deref());
        write!(out, "{kind}: PCI {}, bound to {}", self.address, driver.unwrap_or("no driver"))?;
        self.iommu_group.iter().try_for_each(|group| write!(out, ", IOMMU group {group}"))?;
        writeln!(out)?;
        self.unavailable.iter().try_for_each(|why| writeln!(out, "  {why}"))?;
        self.capabilities.iter().try_for_each(|able| able.print(out))?;
        print_table(out, &["port", "state"], &self.links)
    }
}
