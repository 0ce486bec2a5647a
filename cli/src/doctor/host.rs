//! What the host offers, card or no card. Each thing is tried where it can be.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use toroid_driver::vfio::memlock_limit;

use super::Finding;
use crate::mpirun;

pub fn examine() -> [Finding; 5] {
    [memlock(), huge_pages(), cross_memory_attach(), user_faults(), mpi()]
}

fn number_in(path: &str) -> u64 {
    std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

fn memlock() -> Finding {
    let topic = "memlock";
    let Some(limit) = memlock_limit() else { return Finding::ok(topic, "unlimited") };
    Finding::note(
        topic,
        format!("a rank may pin only {} KiB for a PCIe card", limit >> 10),
        "run `echo \"$USER - memlock unlimited\" | sudo tee /etc/security/limits.d/toroid.conf`, \
         and log in again",
    )
}

fn huge_pages() -> Finding {
    let (topic, pool) = ("huge pages", "/sys/kernel/mm/hugepages/hugepages-2048kB");
    match number_in(&format!("{pool}/free_hugepages")) {
        0 => Finding::note(
            topic,
            "none of 2 MiB is free, so a PCIe card's buffers take more IOMMU entries",
            format!(
                "run `echo {} | sudo tee {pool}/nr_hugepages`",
                number_in(&format!("{pool}/nr_hugepages")) + 512
            ),
        ),
        free => Finding::ok(topic, format!("{free} of 2 MiB are free")),
    }
}

fn cross_memory_attach() -> Finding {
    let (topic, effect) =
        ("cross-memory attach", "long gets are slower without it where ranks outnumber cores");
    let (from, mut to) = ([1u8], [0]);
    let remote = RemoteIoVec { base: from.as_ptr().expose_provenance(), len: 1 };
    let read = process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut to)], &[remote]);
    match (read, number_in("/proc/sys/kernel/yama/ptrace_scope")) {
        (Err(cause), _) => Finding::note(
            topic,
            format!("denied ({cause}); {effect}"),
            "start the container with `--cap-add SYS_PTRACE`",
        ),
        (Ok(_), 0) => Finding::ok(topic, "allowed"),
        (Ok(_), scope) => Finding::note(
            topic,
            format!("restricted by Yama's scope {scope}; {effect}"),
            "run `sudo sysctl kernel.yama.ptrace_scope=0`",
        ),
    }
}

fn user_faults() -> Finding {
    let (topic, user_mode_only) = ("userfaultfd", UserfaultfdFlags::from_bits_retain(1));
    // SAFETY: the descriptor is closed before it has watched any memory.
    match unsafe { userfaultfd(UserfaultfdFlags::CLOEXEC | user_mode_only) } {
        Ok(_) => Finding::ok(topic, "allowed"),
        Err(cause) => Finding::note(
            topic,
            format!("denied ({cause}), so memory that is unmapped cannot be noticed"),
            "use Linux 5.18 or later, and start a container with `--security-opt seccomp=FILE`, \
             where FILE allows userfaultfd",
        ),
    }
}

fn mpi() -> Finding {
    let topic = "MPI";
    let Ok(version) = mpirun::version() else {
        let cure = "run `sudo apt-get install openmpi-bin libopenmpi-dev`, and then `make install`";
        return Finding::note(topic, "PATH has no mpirun of Open MPI's", cure);
    };
    match mpirun::component_folder(&version) {
        Ok(_) => Finding::ok(topic, format!("Open MPI {version}, with a BTL for it")),
        Err(_) => Finding::note(
            topic,
            format!(
                "Open MPI {version} has no BTL beside this toroid, which matters only to MPI programs"
            ),
            "run `make install` with Open MPI 4.1 or 5.0 on PATH, and use the toroid that it installs",
        ),
    }
}
