//! Against a container that keeps the kernel's rules, on hosts that a guest cannot imitate.

use std::cell::RefCell;
use std::collections::BTreeMap;

use nix::libc::{EEXIST, EINVAL};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Host addresses from here on cannot be pinned for writing.
const READ_ONLY: u64 = 1 << 46;

struct FakeKernel {
    geometry: Geometry,
    pin_limit: Option<u64>,
    /// By first bus address: the end, the host's address and the access.
    maps: RefCell<BTreeMap<u64, (u64, u64, Access)>>,
}

impl FakeKernel {
    /// A 39-bit IOMMU, with holes for firmware and for interrupt messages.
    fn new(page_bytes: u64) -> FakeKernel {
        let ranges = vec![0..0xe_1000, 0x10_3000..0xfee0_0000, 0xfef0_0000..1 << 39];
        let geometry =
            Geometry { page_bytes, ranges, entries: 65535, read_pins_are_coherent: true };
        FakeKernel { geometry, pin_limit: None, maps: RefCell::default() }
    }

    fn translate(&self, address: Iova) -> Option<(u64, Access)> {
        let maps = self.maps.borrow();
        let (start, &(end, host, access)) = maps.range(..=address.0).next_back()?;
        (address.0 < end).then_some((host + address.0 - start, access))
    }

    fn is_aligned(&self, bus: &Range<u64>, host: u64) -> bool {
        (bus.start | bus.end | host).is_multiple_of(self.geometry.page_bytes) && !bus.is_empty()
    }
}

fn require(condition: bool, errno: i32) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

impl Iommu for &FakeKernel {
    fn geometry(&self) -> io::Result<Geometry> {
        Ok(self.geometry.clone())
    }

    fn pin_limit(&self) -> Option<u64> {
        self.pin_limit
    }

    unsafe fn map(&self, bus: Range<u64>, host: u64, access: Access) -> io::Result<()> {
        let mut maps = self.maps.borrow_mut();
        let holds = |range: &Range<u64>| range.start <= bus.start && bus.end <= range.end;
        require(self.is_aligned(&bus, host) && self.geometry.ranges.iter().any(holds), EINVAL)?;
        require(
            maps.range(..bus.end).next_back().is_none_or(|(_, map)| map.0 <= bus.start),
            EEXIST,
        )?;
        require(maps.len() < self.geometry.entries as usize, ENOSPC)?;
        require(access == Access::Read || host < READ_ONLY, EFAULT)?;
        let pinned = || maps.iter().map(|(start, map)| map.0 - start).sum::<u64>();
        require(
            self.pin_limit.is_none_or(|limit| pinned() + bus.end - bus.start <= limit),
            ENOMEM,
        )?;
        maps.insert(bus.start, (bus.end, host, access));
        Ok(())
    }

    fn unmap(&self, bus: Range<u64>) -> io::Result<()> {
        let mut maps = self.maps.borrow_mut();
        let cuts = |at| maps.range(..at).next_back().is_some_and(|(_, map)| map.0 > at);
        require(self.is_aligned(&bus, 0) && !cuts(bus.start) && !cuts(bus.end), EINVAL)?;
        maps.retain(|start, _| !bus.contains(start));
        Ok(())
    }
}

fn map(
    space: &AddressSpace<&FakeKernel>,
    host: u64,
    len: u64,
    access: Access,
) -> Result<Map, BusError> {
    let start = std::ptr::without_provenance_mut(host as usize);
    // SAFETY: the fake touches no memory.
    unsafe { space.map(HostRange { start, len: len as usize, access, file: None }) }
}

fn exhaustion(outcome: Result<Map, BusError>) -> String {
    match outcome {
        Err(BusError::Exhausted(message)) => message,
        other => panic!("expected exhaustion, got {other:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn ranks_map_any_bytes_inside_the_reported_ranges_at_any_page_size(
        page in prop::sample::select(vec![4u64 << 10, 16 << 10, 64 << 10]),
        count in 1u32..6,
        steps in prop::collection::vec(
            (any::<u32>(), 1u64..1 << 24, 0u32..30, any::<Option<prop::sample::Index>>()), 1..60),
    ) {
        let kernel = FakeKernel::new(page);
        let space = |index| AddressSpace::new(&kernel, Share { index, count }).unwrap();
        let spaces: Vec<_> = (0..count).map(space).collect();
        let mut live = Vec::new();
        for (dice, host, bits, victim) in steps {
            let (rank, len) = ((dice % count) as usize, 1 + u64::from(dice) % (1 << bits));
            let made = map(&spaces[rank], host, len, Access::Write).unwrap();
            prop_assert!(made.address.0 >= page);
            prop_assert!(made.pages.end - made.pages.start < len + 2 * page);
            live.push((rank, made, host, len));
            if let Some(victim) = victim {
                let (rank, made, ..) = live.swap_remove(victim.index(live.len()));
                let address = made.address;
                spaces[rank].unmap(made);
                prop_assert_eq!(kernel.translate(address), None);
            }
        }
        // Rank 0 dies, and the last clears up.
        spaces[count as usize - 1].clear(Share { index: 0, count }).unwrap();
        for (rank, made, host, len) in live {
            for offset in [0, len - 1] {
                let expected = (rank != 0).then_some((host + offset, Access::Write));
                prop_assert_eq!(kernel.translate(made.address.offset(offset)), expected);
            }
            spaces[rank].unmap(made);
        }
        for (used, fresh) in spaces.iter().zip((0..count).map(space)) {
            prop_assert_eq!(used.budget(), fresh.budget());
            prop_assert_eq!(used.budget().page_bytes as u64, page);
            prop_assert_eq!(&used.ledger().addresses, &fresh.ledger().addresses);
        }
    }
}

#[test]
fn a_full_address_space_is_reported_and_never_overrun() {
    let kernel = FakeKernel::new(4096);
    let space = AddressSpace::new(&kernel, Share::WHOLE).unwrap();
    let fitted = std::iter::from_fn(|| map(&space, 0, 1 << 30, Access::Write).ok()).count();
    assert_eq!(fitted, 510, "512 GiB, less the two that have holes");
    assert!(exhaustion(map(&space, 0, 1 << 30, Access::Write)).contains("1073741824 bytes"));
    assert!(map(&space, u64::MAX - 9, 100, Access::Write).is_err());
}

#[test]
fn a_range_that_ends_with_the_address_space_is_usable() {
    let mut kernel = FakeKernel::new(4096);
    kernel.geometry.ranges = vec![0..0x8_0000, 0x10_0000..u64::MAX];
    let last = Share { index: 2, count: 3 };
    let space = AddressSpace::new(&kernel, last).unwrap();
    assert!(map(&space, 0, 1 << 40, Access::Write).unwrap().address.0 > 1 << 63);
    space.clear(last).unwrap();
    assert!(kernel.maps.borrow().is_empty());
}

#[test]
fn huge_pages_keep_their_alignment_on_the_bus() {
    let kernel = FakeKernel::new(4096);
    let space = AddressSpace::new(&kernel, Share::WHOLE).unwrap();
    let host = (7 << 21) + 0x5010;
    assert_eq!(map(&space, host, 6 << 20, Access::Write).unwrap().address.0 % (2 << 20), 0x5010);
}

#[test]
fn the_memlock_limit_is_named_with_the_need_and_the_cure() {
    let kernel = FakeKernel { pin_limit: Some(64 << 10), ..FakeKernel::new(4096) };
    let space = AddressSpace::new(&kernel, Share::WHOLE).unwrap();
    let first = map(&space, 0, 48 << 10, Access::Write).unwrap();
    let message = exhaustion(map(&space, 0, 32 << 10, Access::Write));
    assert!(
        ["64 KiB", "80 KiB", "ulimit -l"].iter().all(|part| message.contains(part)),
        "{message}"
    );
    assert_eq!((space.budget().bytes, space.budget().bytes_used), (64 << 10, 48 << 10));
    space.unmap(first);
    map(&space, 0, 32 << 10, Access::Write).unwrap();
}

#[test]
fn a_rank_that_uses_up_its_maps_leaves_the_others_theirs() {
    let kernel = FakeKernel::new(4096);
    let [greedy, modest] =
        [0, 1].map(|index| AddressSpace::new(&kernel, Share { index, count: 2 }).unwrap());
    assert_eq!(std::iter::from_fn(|| map(&greedy, 0, 1, Access::Write).ok()).count(), 32767);
    let message = exhaustion(map(&greedy, 0, 1, Access::Write));
    assert!(
        ["32768", "65535", "dma_entry_limit"].iter().all(|part| message.contains(part)),
        "{message}"
    );
    map(&modest, 0, 1, Access::Write).unwrap();
}

#[test]
fn memory_to_be_read_is_mapped_read_only_unless_that_could_go_stale() {
    for (coherent, host, expected) in
        [(true, 4096, Access::Read), (false, 4096, Access::Write), (false, READ_ONLY, Access::Read)]
    {
        let mut kernel = FakeKernel::new(4096);
        kernel.geometry.read_pins_are_coherent = coherent;
        let space = AddressSpace::new(&kernel, Share::WHOLE).unwrap();
        let address = map(&space, host, 100, Access::Read).unwrap().address;
        assert_eq!(kernel.translate(address), Some((host, expected)));
    }
}
