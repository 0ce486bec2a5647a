//! Finds modelled cards.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use toroid_card::registers::LinkState;
use toroid_firmware_model::LinkCounters;
use toroid_firmware_model::process::{Sighting, survey};
use toroid_firmware_model::routed::ROUTER_PANEL;
use toroid_rdma::launch::Membership;
use toroid_rdma::{ContextReport, Endpoint, LinkReport, Port, Settings, Torus, run_as_threads};

use super::{Card, Context};

/// The cards of the jobs that this user may look at, job by job and node by node.
pub fn of_running_jobs() -> Vec<Card> {
    let mut sightings = survey();
    sightings.sort_by_key(|seen| (seen.pid, seen.context.0));
    let (mut jobs, mut cards) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for seen in &sightings {
        let membership = Membership::of(seen.pid);
        let job = membership.map_or(seen.pid, |of| *jobs.entry(of.job).or_insert(seen.pid));
        let place = (job, &seen.fabric, seen.torus.dims(), seen.node);
        cards.entry(place).or_default().push((seen, membership));
    }
    let card = |((job, fabric, _, node), users): ((_, &String, _, _), Vec<(&Sighting, _)>)| {
        let panels: Vec<_> = users.iter().map(|(seen, _)| *seen).collect();
        let links = Port::ALL.map(|port| link(&panels, port));
        let users = users.into_iter().filter(|(seen, _)| seen.context != ROUTER_PANEL);
        let contexts = users.map(context).collect();
        Card { job: Some(job), contexts, ..Card::new(fabric, panels[0].torus, node, links) }
    };
    cards.into_iter().map(card).collect()
}

/// The card of a job of one, read through the driver.
pub fn of_a_new_job() -> Result<Card> {
    let mut settings = Settings::new(Torus::SINGLE);
    settings.fabric = Settings::from_environment()?.fabric;
    let read = || -> Result<Card> {
        let endpoint = Endpoint::init()?;
        let card = Card::read(&endpoint.card_report(), Torus::SINGLE);
        endpoint.finalize()?;
        Ok(card)
    };
    run_as_threads(settings, read)?.pop().ok_or_else(|| anyhow!("a job of one had no rank"))?
}

/// Each of a card's panels holds a share of its links' counts.
fn link(panels: &[&Sighting], port: Port) -> LinkReport {
    let (total, mut down) = (LinkCounters::default(), false);
    for header in panels.iter().map(|seen| seen.panel.header()) {
        total.absorb(&header.links[port.index()]);
        down |= header.links_down.get() & 1 << port.index() != 0;
    }
    let neighbor = panels[0].torus.neighbor(panels[0].node, port);
    LinkReport {
        port,
        state: match neighbor {
            None => LinkState::Absent,
            Some(_) if down => LinkState::Down,
            Some(_) => LinkState::Up,
        },
        neighbor: neighbor.filter(|_| !down),
        packets: total.packets.get(),
        bytes: total.bytes.get(),
        stalls: total.stalls.get(),
        crc_errors: total.crc_errors.get(),
        retries: total.retries.get(),
    }
}

fn context((seen, membership): (&Sighting, Option<Membership>)) -> Context {
    let live = &seen.panel.header().counters;
    let counters = ContextReport {
        doorbells: live.doorbells.get(),
        register_reads: live.register_reads.get(),
        transfers: live.transfers.get(),
        bytes: live.bytes.get(),
        events: live.events.get(),
        failures: live.failures.get(),
    };
    let rank = membership.map(|of| of.rank.0);
    Context { context: seen.context.0, pid: seen.pid, rank, counters }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_new_jobs_card_is_read_from_its_registers_and_marked_as_a_model() {
        let mut text = Vec::new();
        super::of_a_new_job().unwrap().print(&mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        assert!(text.starts_with("Modelled card (software, not hardware): node 0"), "{text}");
        assert!(text.contains("256 contexts") && text.matches("absent").count() == 6, "{text}");
    }
}
