//! What only PCIe cards behind a real IOMMU can show. It needs two that are cabled as 2x1x1, some
//! huge pages, and no memlock limit.

mod deaths;
mod driver;
mod threads;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use toroid_rdma::{Fabric, Layout, Settings};

macro_rules! trials {
    ($($test:path,)*) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

fn two_on_each_card() -> Settings {
    let mut settings = Settings::new(Layout::new("2x1x1".parse().unwrap(), 2).unwrap());
    settings.fabric = Fabric::Vfio;
    settings
}

fn main() -> ExitCode {
    if std::env::var_os(toroid_rdma::settings::JOB).is_some() {
        deaths::be_a_rank();
    }
    let trials = trials![
        driver::dma_to_an_unmapped_address_is_an_error_event_and_writes_nothing,
        driver::the_iommu_keeps_the_card_from_writing_a_read_only_map,
        driver::a_context_whose_rings_are_unmapped_faults,
        driver::an_armed_vector_interrupts_once_and_no_other_does,
        driver::an_evicted_share_is_stopped_and_unmapped,
        driver::v2_a_39_bit_iommu_bounds_the_budget,
        driver::r7_the_memlock_limit_is_named,
        driver::a_card_in_use_is_refused_by_name,
        threads::jobs_of_threads_share_the_cards_and_let_go_of_them,
        deaths::a_killed_borrower_is_unpinned_while_the_others_go_on,
        deaths::a_killed_owner_is_unpinned_while_the_others_go_on,
    ];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
