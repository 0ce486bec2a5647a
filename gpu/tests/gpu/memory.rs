//! Device memory in the host's calls, by each path.

use toroid_gpu::Gpu;
use toroid_gpu::bench::Member;
use toroid_rdma::foreign::{Path, PathReport};
use toroid_rdma::settings::{Bytes, GPU_STAGING};
use toroid_rdma::{Atomic, Buffer, ErrorKind, Fabric, Options, Permission, Result};

use crate::double::*;

const ON_THE_HOST: &[&str] =
    &["put", "send", "atomics", "freed", "page", "halo", "hand", "to peer"];
const QUIET: Options = Options::new().no_local_event().no_remote_event();

fn path(member: &Member) -> Result<PathReport> {
    member.endpoint.foreign_path(member.gpu.alloc(1)?.as_ptr())
}

#[test]
fn modelled_cards_in_one_process_copy_device_memory() {
    in_threads(&job(3, Fabric::Direct), &[], |member| {
        assert_eq!(path(member)?, PathReport { path: Path::DeviceCopy, obstacles: vec![] });
        run_checks(member, ON_THE_HOST);
        Ok(())
    });
}

#[test]
fn two_processes_copy_device_to_device_and_let_go_of_freed_memory() {
    in_processes(2, &[], || {
        Member::run(|member @ Member { endpoint, gpu }| {
            run_checks(member, ON_THE_HOST);
            let (source, target) = (gpu.alloc(1 << 20)?, gpu.alloc(1 << 20)?);
            let own = endpoint.register(&target, Permission::ReadWrite)?;
            let other = endpoint.allgather(&own)?[1 - endpoint.rank().index()];
            let before = count("bytes_through_host");
            endpoint.put(&source, other, 0, QUIET)?;
            endpoint.get(&source, other, 0, QUIET)?;
            endpoint.post_receive(&target)?;
            endpoint.send(&source, other.owner(), QUIET)?;
            endpoint.flush().and_then(|()| endpoint.barrier())?;
            assert_eq!(count("bytes_through_host"), before);
            Ok(())
        })?;
        Member::run(|member| {
            run_checks(member, &["freed"]);
            wait_until_nothing_is_held();
            Ok(())
        })
    });
}

#[test]
fn memory_that_no_other_process_can_open_goes_by_packets() {
    in_processes(2, &[("DOUBLE_NO_IPC", "1")], || {
        Member::run(|member| {
            run_checks(member, &["put", "send", "halo"]);
            assert_eq!(count("holds"), 0);
            Ok(())
        })
    });
}

fn a_card_is_a_peer_through(aperture: &str, name: &'static str, checks: &[&str]) {
    in_threads(&job(2, Fabric::Routed), &[("DOUBLE_APERTURE", aperture)], |member| {
        assert_eq!(path(member)?.path, Path::PeerDma(name));
        run_checks(member, &["freed"]);
        wait_until_nothing_is_held();
        member.endpoint.barrier()?;
        run_checks(member, checks);
        Ok(())
    });
}

#[test]
fn a_card_is_a_peer_through_a_dma_buf_and_lets_go_of_freed_memory() {
    a_card_is_a_peer_through("dma-buf", "a dma-buf", ON_THE_HOST);
}

#[test]
fn with_an_older_driver_a_card_is_a_peer_through_gdrcopy() {
    a_card_is_a_peer_through("gdrcopy", "gdrcopy", &["page", "halo"]);
}

#[test]
fn when_peer_writes_vanish_the_probe_falls_back_to_staging_and_says_why() {
    let variables = [("DOUBLE_APERTURE", "dma-buf"), ("DOUBLE_WRITES_VANISH", "1")];
    in_threads(&job(2, Fabric::Routed), &variables, |member| {
        let report = path(member)?;
        assert_eq!(report.path, Path::Staged);
        for reason in ["dma-buf failed: the card's writes never reached", "ACS", "gdrdrv"] {
            assert!(report.to_string().contains(reason), "{report}");
        }
        run_checks(member, ON_THE_HOST);
        Ok(())
    });
}

#[test]
fn staging_can_be_asked_for_and_keeps_within_a_small_pin_limit() {
    let mut settings = job(3, Fabric::Direct);
    settings.pin_limit = Some(Bytes(1 << 20));
    in_threads(&settings, &[(GPU_STAGING, "1")], |member| {
        assert!(
            path(member)?.to_string().ends_with("host memory, because TOROID_GPU_STAGING is set")
        );
        run_checks(member, &["put", "send", "atomics"]);
        assert!(member.endpoint.pin_report().unwrap().peak_bytes <= 1 << 20);
        Ok(())
    });
}

fn mistakes_are_refused(Member { endpoint, gpu }: &Member) -> Result<()> {
    let (memory, kept) = (gpu.alloc(64)?, gpu.alloc(64)?);
    kept.write(0, &[7u8; 64])?;
    let writable = endpoint.register(&memory, Permission::ReadWrite)?;
    let read_only = endpoint.register(&memory, Permission::ReadOnly)?;
    let gone = endpoint.register(&memory, Permission::ReadWrite)?;
    endpoint.unregister(gone)?;
    let fails = |posted: Result<()>| posted.and_then(|()| endpoint.flush()).unwrap_err().kind();
    assert_eq!(fails(endpoint.put(&kept, read_only, 0, QUIET)), ErrorKind::Access);
    assert_eq!(fails(endpoint.put(&kept, gone, 0, QUIET)), ErrorKind::Stale);
    assert_eq!(fails(endpoint.get(&kept, writable, 1, QUIET)), ErrorKind::Bounds);
    let add = Atomic::Add(1u64);
    assert_eq!(
        fails(endpoint.fetch_atomic(add, kept.slice(..8), writable, 4, QUIET)),
        ErrorKind::Invalid
    );
    // SAFETY: it is refused.
    let too_long = unsafe { endpoint.put_raw(kept.as_ptr(), 65, writable, 0, QUIET) };
    assert_eq!(fails(too_long), ErrorKind::Invalid);
    assert_eq!([memory.to_vec::<u8>()?, kept.to_vec()?], [[0; 64], [7; 64]]);

    endpoint.post_receive(memory.slice(..10))?;
    assert_eq!(fails(endpoint.send(&kept, endpoint.rank(), QUIET)), ErrorKind::Truncated);
    assert_eq!(memory.to_vec::<u8>()?[8..12], [7, 7, 0, 0]);
    Ok(())
}

#[test]
fn mistakes_on_device_memory_change_no_byte() {
    in_threads(&job(1, Fabric::Direct), &[], mistakes_are_refused);
}

#[test]
fn mistakes_on_staged_memory_change_no_byte() {
    in_threads(&job(1, Fabric::Direct), &[(GPU_STAGING, "1")], mistakes_are_refused);
}

#[test]
fn an_old_value_has_reached_staged_memory_once_its_atomic_is_flushed() {
    in_threads(&job(1, Fabric::Direct), &[(GPU_STAGING, "1")], |Member { endpoint, gpu }| {
        let (counter, old) = (Buffer::from(vec![0; 8]), gpu.alloc(8)?);
        let id = endpoint.register(&counter, Permission::ReadWrite)?;
        for count in 0..100u64 {
            endpoint.fetch_atomic(Atomic::Add(1u64), &old, id, 0, QUIET)?;
            while !endpoint.is_flushed(id.owner()) {
                endpoint.poll_event()?;
            }
            assert_eq!(old.to_vec::<u64>()?, [count]);
        }
        Ok(())
    });
}

#[test]
fn a_gpu_that_is_not_there_is_named() {
    in_processes(1, &[], || {
        assert_eq!(Gpu::open(3).err().unwrap().to_string(), "there is no GPU 3: CUDA sees 1");
        assert_eq!(Gpu::open(0)?.alloc(1 << 40).err().unwrap().kind(), ErrorKind::NoMemory);
        Ok(())
    });
}
