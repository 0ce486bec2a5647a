//! Transfers longer than 32 bits can count.

use nix::libc;

use super::prelude::*;

const LONGEST: usize = (1 << 32) + 1;

/// Only these bytes differ from zero, so most of a source need never be in memory. A prime stride
/// gives every place in a packet its turn.
const STRIDE: usize = 16_777_259;

pub fn cases() -> Vec<Case> {
    let case = case!(p2_transfers_past_2_and_4_gib_arrive_whole_with_one_event);
    vec![Case { bytes: LONGEST, ..case.alone() }]
}

fn marks(len: usize) -> impl Iterator<Item = (usize, u8)> {
    let edges = [(1 << 31) - 1, 1 << 31, (1 << 32) - 1, len - 1];
    let places = (0..len).step_by(STRIDE).chain(edges).filter(move |&at| at < len);
    places.map(move |at| (at, ((at + len) % 251) as u8 + 1))
}

fn p2_transfers_past_2_and_4_gib_arrive_whole_with_one_event(m: &Member) {
    let memory = if m.me() == 0 { m.local(LONGEST + 1) } else { m.remote(LONGEST + 1) };
    let page = memory.as_ptr().map_addr(|address| address.next_multiple_of(1 << 16));
    // SAFETY: the range is inside the buffer, and the advice changes no byte. It only saves time.
    unsafe { libc::madvise(page.cast(), LONGEST - (1 << 16), libc::MADV_HUGEPAGE) };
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
