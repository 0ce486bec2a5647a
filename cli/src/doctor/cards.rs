//! Whether this user can open each PCIe card.

use std::time::Duration;

use toroid_driver::DriverError;
use toroid_driver::vfio::{Device, Obstacle, PciCard, PciTree};
use toroid_rdma::settings;

use super::{Finding, Verdict};

pub fn examine(tree: &PciTree) -> Vec<Finding> {
    let cards = tree.cards();
    let mut findings = Vec::new();
    if tree.has_iommu() {
        findings.push(Finding::ok("IOMMU", "on"));
    } else if cards.is_empty() {
        let cure = Obstacle::NoIommu { card: String::new() }.cure();
        findings.push(Finding::note("IOMMU", "off, which matters only to a PCIe card", cure));
    }
    if cards.is_empty() {
        findings.push(Finding::note(
            "card",
            format!("none has PCI id {}, so jobs run on modelled cards", tree.id()),
            format!(
                "if yours has another id, find it with `lspci -nn` and set {}",
                settings::PCI_ID
            ),
        ));
    }
    findings.extend(cards.iter().flat_map(examine_card));
    findings
}

fn examine_card(card: &PciCard) -> Vec<Finding> {
    let obstacles = card.obstacles();
    if !obstacles.is_empty() {
        return obstacles.into_iter().map(Finding::from).collect();
    }
    let address = card.address();
    vec![match Device::open(card, Duration::ZERO).and_then(Device::identify) {
        Ok(opened) => {
            let kind = if opened.capabilities().modelled() { "a model" } else { "hardware" };
            Finding::ok(
                "card",
                format!("{address} ({kind}) is bound to vfio-pci, has a viable group, and opens"),
            )
        }
        Err(DriverError::Obstacle(obstacle)) => obstacle.into(),
        // These errors end with their own cure.
        Err(error) => Finding {
            verdict: Verdict::Problem,
            ..Finding::ok("card", format!("{address}: {error}"))
        },
    }]
}

impl From<Obstacle> for Finding {
    fn from(obstacle: Obstacle) -> Finding {
        let (topic, verdict) = match obstacle {
            Obstacle::NoIommu { .. } => ("IOMMU", Verdict::Problem),
            Obstacle::SharedGroup { .. } => ("IOMMU group", Verdict::Problem),
            Obstacle::NoModule | Obstacle::NotBound { .. } => ("driver", Verdict::Problem),
            Obstacle::NoPermission { .. } | Obstacle::NoDeviceFile { .. } => {
                ("permissions", Verdict::Problem)
            }
            Obstacle::InUse { .. } => ("card", Verdict::Note),
            _ => ("card", Verdict::Problem),
        };
        Finding { verdict, ..Finding::note(topic, obstacle.to_string(), obstacle.cure()) }
    }
}
