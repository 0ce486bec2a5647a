//! `toroid card` and `toroid doctor` on a host with no card. The guest's tests have the rest.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use toroid_rdma::settings;

use crate::support::{Running, outcome, toroid};

/// No device has this vendor.
fn cardless(words: &str) -> Command {
    let mut command = toroid(words);
    command.env(settings::PCI_ID, "ffff:0001");
    command
}

#[test]
fn a_server_keeps_its_sockets_private_and_takes_over_only_dead_ones() {
    let folder = tempfile::Builder::new().prefix("it's a folder").tempdir().unwrap();
    let socket = folder.path().join("card0.sock");
    let serve = || {
        let mut command = toroid("card serve --torus 1 --dir");
        command.arg(folder.path());
        command
    };
    std::fs::write(&socket, "precious").unwrap();
    outcome(&mut serve()).assert_refused("card0.sock");
    assert_eq!(std::fs::read_to_string(&socket).unwrap(), "precious");
    std::fs::remove_file(&socket).unwrap();

    for (signal, is_left) in [(Signal::SIGKILL, true), (Signal::SIGINT, false)] {
        let mut server = Running::start(&mut serve());
        let device: Value =
            serde_json::from_str(&shlex::split(&server.line()).unwrap()[3]).unwrap();
        assert_eq!(device["socket"]["path"], socket.to_str().unwrap());
        outcome(&mut serve()).assert_refused("already in use");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        server.signal(signal);
        server.finish();
        assert_eq!(socket.exists(), is_left);
    }
}

#[test]
fn a_server_refuses_more_cards_than_a_guest_can_have() {
    outcome(&mut toroid("card serve --torus 8x8x8")).assert_refused("at most 256 cards");
}

#[test]
fn with_no_card_the_vfio_fabric_says_what_is_missing() {
    outcome(&mut cardless("card bind")).assert_refused("no card with PCI id ffff:0001");
    outcome(&mut cardless("card unbind 00:00.0")).assert_refused("00:00.0 is not a Toroid card");
    outcome(&mut cardless("bench pingpong --fabric vfio")).assert_refused("--fabric direct");
    outcome(toroid("doctor").env(settings::PCI_ID, "toroid")).assert_refused("not a PCI id");
}

#[test]
fn the_doctor_passes_a_host_with_no_card_and_gives_each_note_a_cure() {
    let report: Value =
        serde_json::from_str(&outcome(&mut cardless("doctor --json")).success()).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let topics: Vec<_> =
        findings.iter().map(|finding| finding["topic"].as_str().unwrap()).collect();
    assert_eq!(
        topics,
        [
            "IOMMU",
            "card",
            "memlock",
            "huge pages",
            "cross-memory attach",
            "userfaultfd",
            "MPI",
            "CUDA"
        ]
    );
    for finding in findings {
        assert_eq!(finding["cure"].is_null(), finding["verdict"] == "ok", "{finding}");
    }
}

#[test]
fn register_accesses_are_timed_in_whole_registers() {
    let table = outcome(&mut cardless("bench register -n 1 --time 2ms")).success();
    let sizes: Vec<_> =
        table.lines().filter_map(|line| line.split(' ').next()?.parse::<u32>().ok()).collect();
    assert!(sizes == [8, 16, 32, 64] && table.contains("on modelled cards"), "{table}");
    let partial = outcome(&mut cardless("bench register --sizes 12"));
    assert!(
        partial.status == Some(1) && partial.err.contains("registers have 8 bytes"),
        "{partial:?}"
    );
}

#[test]
fn a_server_makes_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let mut server =
        Running::start(toroid("card serve --torus 1 --dir new/cards").current_dir(&folder));
    assert!(server.line().contains("new/cards/card0.sock"));
}
