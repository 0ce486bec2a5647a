//! A torus of routers whose cables each carry one frame a step, with no delay.

use std::sync::Arc;
use std::time::Duration;

use toroid_card::frame::Route;
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::{Class, Node, Port};
use toroid_firmware_model::router::{Fate, Faults, Injector, Router, Routes};

/// The smallest buffers worth having.
pub const TWO_PACKETS: u16 = 2 * Route::data(Node(0), Node(0), Class::Request, MAX_PAYLOAD).words();

pub struct Lockstep {
    pub routers: Vec<Router<u32>>,
    cables: Vec<[Option<(Node, Injector)>; 6]>,
    faults: Faults,
    steps: u64,
}

impl Lockstep {
    pub fn new(routes: Routes, faults: Faults) -> Lockstep {
        let (torus, routes) = (routes.torus(), Arc::new(routes));
        let cable = |node, port| Some((torus.neighbor(node, port)?, faults.injector(node, port)));
        Lockstep {
            routers: torus.nodes().map(|at| Router::new(at, routes.clone(), TWO_PACKETS)).collect(),
            cables: torus.nodes().map(|node| Port::ALL.map(|port| cable(node, port))).collect(),
            faults,
            steps: 0,
        }
    }

    /// Returns how many packets were put on a cable.
    pub fn step(&mut self) -> usize {
        self.steps += 1;
        let mut moved = 0;
        for (from, cables) in self.cables.iter_mut().enumerate() {
            if self.steps.is_multiple_of(64) {
                Port::ALL.into_iter().for_each(|port| self.routers[from].tick(port));
            }
            for port in self.routers[from].busy_ports() {
                let Some((to, injector)) = &mut cables[port.index()] else { continue };
                let Some(frame) = self.routers[from].transmit(port) else { continue };
                moved += usize::from(frame.token.is_some());
                let receiver = &mut self.routers[usize::from(to.0)];
                match self.faults.fate(injector, frame.header.route.kind(), Duration::ZERO) {
                    Fate::Intact => assert_eq!(receiver.receive(port.opposite(), frame), Ok(None)),
                    Fate::Corrupted(_) => receiver.receive_damaged(port.opposite()),
                    Fate::Dropped => {}
                }
            }
        }
        moved
    }
}
