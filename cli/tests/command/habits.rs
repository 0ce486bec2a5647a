//! What those who come from mpirun type first.

use toroid_rdma::settings;

use crate::support::{outcome, toroid};

#[test]
fn a_flag_of_the_other_launcher_is_answered_with_the_right_one() {
    outcome(&mut toroid("run -np 2 true")).assert_refused("write -n, not -np");
    outcome(&mut toroid("mpirun -n 2 --torus=2 true")).assert_refused("set TOROID_TORUS instead");
    // The program's own flags get as far as the next check.
    outcome(&mut toroid("mpirun --mca btl tcp true --torus 2")).assert_refused("past Toroid");
}

#[test]
fn a_bad_value_is_traced_to_its_variable() {
    outcome(toroid("run true").env(settings::FABRIC, "route"))
        .assert_refused("TOROID_FABRIC holds");
}

#[test]
fn a_benchmark_says_when_its_ranks_take_turns() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let heading = |ranks: usize| {
        let flags = format!("bench register --sizes 8 --time 1ms -n {ranks}");
        outcome(&mut toroid(&flags)).success()
    };
    assert!(!heading(1).contains("taking turns"));
    assert!(heading(cpus + 1).contains(&format!("taking turns on {cpus} CPU")));
}
