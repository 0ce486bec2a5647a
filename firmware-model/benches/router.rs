//! The router on one core, with full packets to random nodes: packet-hops a second, and memory.

#[path = "../tests/router/lockstep.rs"]
mod lockstep;

use std::sync::Arc;
use std::time::Instant;

use lockstep::{Lockstep, TWO_PACKETS};
use toroid_card::frame::Route;
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::{Class, Node, Port, Torus};
use toroid_firmware_model::router::{Departure, Faults, Routes, Switch};

/// What every node does in each step.
struct Hosts {
    load: f32,
    dice: fastrand::Rng,
}

impl Hosts {
    fn serve(&mut self, switch: &mut Switch<u32>) {
        if self.dice.f32() < self.load {
            let to = Node(self.dice.u32(..switch.routes().torus().node_count()) as u16);
            let _ = switch.inject(Route::data(switch.node(), to, Class::Request, MAX_PAYLOAD), 0);
        }
        while switch.eject(Class::Request).is_some() {}
    }
}

/// Runs `step`, which returns the hops that it made, for a second.
fn measure(what: &str, torus: Torus, load: f32, mut step: impl FnMut(&mut Hosts) -> usize) {
    let mut hosts = Hosts { load, dice: fastrand::Rng::with_seed(1) };
    (0..50).for_each(|_| _ = step(&mut hosts));
    let (mut hops, start) = (0, Instant::now());
    while start.elapsed().as_secs() < 1 {
        hops += step(&mut hosts);
    }
    let rate = hops as f64 / start.elapsed().as_secs_f64() / 1e6;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!("{torus} at load {load}, {what}: {rate:.1} million packet-hops/s, peak {peak}");
}

fn with_link_layer(torus: Torus, load: f32) {
    let mut network = Lockstep::new(Routes::new(torus, []), Faults::default());
    measure("with the link layer", torus, load, |hosts| {
        network.routers.iter_mut().for_each(|router| hosts.serve(&mut router.switch));
        network.step()
    });
}

/// Over links that lose nothing, with each credit read straight from the neighbour.
fn switches_alone(torus: Torus, load: f32) {
    let routes = Arc::new(Routes::new(torus, []));
    let mut switches: Vec<_> =
        torus.nodes().map(|at| Switch::new(at, routes.clone(), TWO_PACKETS)).collect();
    let neighbors = |node| Port::ALL.map(|port| usize::from(torus.neighbor(node, port).unwrap().0));
    let neighbors: Vec<_> = torus.nodes().map(neighbors).collect();
    measure("switches alone", torus, load, |hosts| {
        let mut hops = 0;
        for (at, neighbors) in neighbors.iter().enumerate() {
            hosts.serve(&mut switches[at]);
            for port in switches[at].requested_ports() {
                let next = neighbors[port.index()];
                let freed = switches[next].freed(port.opposite());
                switches[at].credit(port, freed);
                if let Some(Departure { route, token }) = switches[at].grant(port) {
                    switches[next].accept(port.opposite(), route, token).unwrap();
                    hops += 1;
                }
            }
        }
        hops
    });
}

fn main() {
    for (shape, load) in [("8x8x8", 0.2), ("64x32x32", 0.05)] {
        switches_alone(shape.parse().unwrap(), load);
        with_link_layer(shape.parse().unwrap(), load);
    }
}
