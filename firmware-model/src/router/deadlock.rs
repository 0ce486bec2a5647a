//! Finds and describes the cycle of waits in a network that has stopped.

use std::collections::HashMap;
use std::fmt;

use toroid_card::frame::LANES;
use toroid_card::{Node, Port, Torus};

use super::Switch;

/// One lane of one link, named by its sending end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Channel {
    pub node: Node,
    pub port: Port,
    pub lane: usize,
}

/// Channels whose first packets each wait for room in the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitCycle {
    torus: Torus,
    /// The last waits for the first.
    pub channels: Vec<Channel>,
}

impl WaitCycle {
    /// Looks for one. It proves a deadlock if no credit is still on its way.
    pub fn find<'a, T: 'a>(
        torus: Torus,
        switch_at: impl Fn(Node) -> &'a Switch<T>,
    ) -> Option<WaitCycle> {
        let waits_for = |channel: &Channel| {
            let node = torus.neighbor(channel.node, channel.port)?;
            let (port, lane) = switch_at(node).blocked_on(channel.port.opposite(), channel.lane)?;
            Some(Channel { node, port, lane })
        };
        let links = torus.nodes().flat_map(|node| Port::ALL.map(|port| (node, port)));
        let channels =
            links.flat_map(|(node, port)| (0..LANES).map(move |lane| Channel { node, port, lane }));
        let mut reached_from = HashMap::new();
        for start in channels {
            let met = std::iter::successors(waits_for(&start), waits_for)
                .find_map(|channel| Some((channel, reached_from.insert(channel, start)?)));
            if let Some((first, _)) = met.filter(|&(_, earlier)| earlier == start) {
                let next = |channel: &Channel| waits_for(channel).filter(|&next| next != first);
                let channels = std::iter::successors(Some(first), next).collect();
                return Some(WaitCycle { torus, channels });
            }
        }
        None
    }
}

impl fmt::Display for WaitCycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "deadlock: {} full channels each wait for the next: ", self.channels.len())?;
        for Channel { node, port, lane } in &self.channels {
            let [x, y, z] = self.torus.coords(*node);
            write!(f, "{x},{y},{z}:{port} lane {lane} -> ")?;
        }
        f.write_str("the first")
    }
}
