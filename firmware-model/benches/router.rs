//! The router alone, link layer included: packet-hops a second on one core, and memory.

#[path = "../tests/router/lockstep.rs"]
mod lockstep;

use std::time::Instant;

use toroid_card::frame::Route;
use toroid_card::host::MAX_PAYLOAD;
use toroid_card::{Class, Node, Torus};
use toroid_firmware_model::router::{Faults, Routes};

fn main() {
    for (dims, load, steps) in [([8, 8, 8], 0.2, 30_000), ([64, 32, 32], 0.05, 200)] {
        let torus = Torus::new(dims).unwrap();
        let mut network = lockstep::Lockstep::new(Routes::new(torus, []), Faults::default());
        let (mut dice, mut hops, start) = (fastrand::Rng::with_seed(1), 0, Instant::now());
        for _ in 0..steps {
            for switch in network.routers.iter_mut().map(|router| &mut router.switch) {
                if dice.f32() < load {
                    let to = Node(dice.u32(..torus.node_count()) as u16);
                    let _ = switch
                        .inject(Route::data(switch.node(), to, Class::Request, MAX_PAYLOAD), 0);
                }
                while switch.eject(Class::Request).is_some() {}
            }
            hops += network.step();
        }
        let rate = hops as f64 / start.elapsed().as_secs_f64() / 1e6;
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
        println!("{torus} at uniform load {load}: {rate:.1} million packet-hops/s, {peak} at most");
    }
}
