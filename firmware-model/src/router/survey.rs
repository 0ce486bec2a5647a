//! What one node has heard about failed links.

use std::collections::BTreeMap;

use toroid_card::frame::{Advert, FrameKind};
use toroid_card::{Node, Port, Torus};

use super::Routes;

/// The newest advert of each node that has ever lost a carrier. Connected nodes that pass on
/// their news end with the same survey, and so with the same [`Routes`].
#[derive(Clone, Debug)]
pub struct Survey {
    torus: Torus,
    adverts: BTreeMap<Node, Advert>,
}

impl Survey {
    /// A torus on which nothing has failed.
    pub fn new(torus: Torus) -> Survey {
        Survey { torus, adverts: BTreeMap::new() }
    }

    /// The advert by which `node` says that exactly the ports in the mask `down` have no carrier.
    pub fn next_advert(&self, node: Node, down: u8) -> Advert {
        let version = self.adverts.get(&node).map_or(0, Advert::version) + 1;
        let advert = Advert::new().with_kind(FrameKind::Advert).with_node(node.0).with_down(down);
        advert.with_version(version % (1 << 40))
    }

    /// Takes an advert. Returns whether it is news.
    pub fn learn(&mut self, advert: Advert) -> bool {
        let node = Node(advert.node());
        let news = u32::from(node.0) < self.torus.node_count()
            && self.adverts.get(&node).is_none_or(|known| known.version() < advert.version());
        if news {
            self.adverts.insert(node, advert);
        }
        news
    }

    /// All that it has heard.
    pub fn adverts(&self) -> impl ExactSizeIterator<Item = Advert> {
        self.adverts.values().copied()
    }

    /// The routes round every link that either end has called down.
    pub fn routes(&self) -> Routes {
        let failed = self.adverts.iter().flat_map(|(&node, advert)| {
            let down = Port::ALL.into_iter().filter(|port| advert.down() & 1 << port.index() != 0);
            down.map(move |port| (node, port))
        });
        Routes::new(self.torus, failed)
    }
}
