//! Transfers longer than 32 bits can count.

use std::fs::File;
use std::num::NonZero;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use super::prelude::*;

const LONGEST: usize = (1 << 32) + 1;

/// Only these bytes differ from zero, so the pages between them can all be the same few. An odd
/// stride moves them about within a packet.
const STRIDE: usize = (4 << 20) + 4099;

pub fn cases() -> Vec<Case> {
    let case = case!(p2_transfers_past_2_and_4_gib_arrive_whole_with_one_event);
    vec![Case { bytes: LONGEST, ..case.alone() }]
}

fn marks(len: usize) -> impl Iterator<Item = (usize, u8)> {
    let places = (0..len).step_by(STRIDE).chain([len - 1]);
    places.map(move |at| (at, ((at + len) % 251) as u8 + 1))
}

/// Maps one small file over each stretch of zeros, which saves gigabytes and most of the time. A
/// card that has its own way to the memory sees the same bytes.
fn share_the_zeros(memory: &Buffer) {
    const PAGE: usize = 1 << 16;
    let zeros = File::from(memfd_create("zeros", MFdFlags::empty()).unwrap());
    zeros.set_len(STRIDE as u64).unwrap();
    let mut kept: Vec<_> = (0..LONGEST).step_by(STRIDE).chain([1 << 31, 1 << 32]).collect();
    kept.sort();
    for pair in kept.windows(2) {
        let [from, to] = [pair[0] + 2, pair[1] - 2].map(|at| memory.as_ptr().addr() + at);
        let (from, to) = (from.next_multiple_of(PAGE), to / PAGE * PAGE);
        let Some(len) = NonZero::new(to.saturating_sub(from)) else { continue };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_POPULATE;
        // SAFETY: the range is inside a buffer that is too large to share a mapping with another.
        unsafe { mmap(NonZero::new(from), len, access, flags, &zeros, 0) }.unwrap();
    }
}

fn p2_transfers_past_2_and_4_gib_arrive_whole_with_one_event(m: &Member) {
    let memory = if m.me() == 0 { m.local(LONGEST + 1) } else { m.remote(LONGEST + 1) };
    share_the_zeros(&memory);
    let ids = m.share(m.register(&memory, Permission::ReadWrite).unwrap());
    for (kinds, len) in [
        ([GetDone, Read], (1 << 31) - 1),
        ([SendDone, Received], (1 << 31) + 1),
        ([PutDone, Written], LONGEST),
    ] {
        let (part, is_source) = (memory.slice(..len), m.me() == usize::from(kinds[0] == GetDone));
        marks(len).for_each(|(at, mark)| memory.write(at, &if is_source { mark } else { 0 }));
        memory.write(len, &u8::from(is_source));
        m.meet();
        match kinds[m.me()] {
            PutDone => m.put(part, ids[1], 0, LOUD).unwrap(),
            GetDone => m.get(part, ids[1], 0, LOUD).unwrap(),
            SendDone => m.send(part, Rank(1), LOUD).unwrap(),
            Received => drop(m.post_receive(&memory).unwrap()),
            _ => {}
        }
        assert_eq!(m.expect(kinds[m.me()]).len, len as u64);
        marks(len).for_each(|(at, mark)| assert_eq!(memory.load::<u8>(at), mark, "at {at}"));
        assert_eq!(memory.load::<u8>(len), u8::from(is_source));
    }
}
