//! Strided and listed transfers, and batches.

use toroid_rdma::{Atomic, MAX_PIECES, Operation, Piece, strided};

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(pieces_of_any_shape_move_in_order_with_one_event),
        case!(a_strided_transfer_may_have_seven_dimensions).paths(Path::UNMIXED),
        case!(rows_that_take_turns_with_plain_puts_land_in_order),
        case!(a_list_that_passes_the_end_changes_no_byte),
        case!(lists_that_wait_for_room_keep_their_memory_and_order).paths(Path::UNMIXED),
        case!(a_batch_rings_one_doorbell_and_keeps_its_order).paths(Path::UNMIXED),
    ]
}

/// The offset of each byte, in order.
fn places(pieces: &[Piece]) -> Vec<usize> {
    let of = |piece: &Piece| {
        let block: Vec<_> = (piece.start..piece.start + piece.block).collect();
        piece.counts.into_iter().zip(piece.strides).fold(block, |inner, (count, stride)| {
            (0..count.into())
                .flat_map(|turn: u64| inner.iter().map(move |at| at + turn * stride))
                .collect()
        })
    };
    pieces.iter().flat_map(of).map(|at| at as usize).collect()
}

/// Pieces that hold `bytes` and do not overlap, and where they end.
fn random_list(rng: &mut fastrand::Rng, mut bytes: u64) -> (Vec<Piece>, usize) {
    let (mut pieces, mut end) = (Vec::new(), 0);
    while bytes > 0 {
        let longest = rng.choice([1, 9, 40, 150, 6000]).unwrap();
        let mut piece = Piece::new(end + rng.u64(0..9), rng.u64(0..=bytes.min(longest)));
        let (mut held, mut span) = (piece.block, piece.block);
        for _ in 0..rng.u32(0..=4) {
            let (count, stride) = (rng.u64(1..=(bytes / held.max(1)).min(5)), span + rng.u64(0..4));
            piece = piece.repeat(count as u32, stride);
            (held, span) = (held * count, span + (count - 1) * stride);
        }
        (bytes, end) = (bytes - held, piece.start + span);
        pieces.push(piece);
    }
    rng.shuffle(&mut pieces);
    (pieces, end as usize)
}

/// Puts by the lists, gets back by them, and checks every byte at both ends.
fn there_and_back(
    m: &Member,
    (local, here): (&[Piece], usize),
    (remote, there): (&[Piece], usize),
) {
    let ((window, ids), bytes) = (m.windows(there + 3), pattern(here, here));
    let (mut scattered, mut returned) = (vec![0; there], vec![0; here]);
    for (from, to) in places(local).into_iter().zip(places(remote)) {
        (scattered[to], returned[from]) = (bytes[from], bytes[from]);
    }
    let expected = (m.next(), 7, ids[1], 3, places(local).len() as u64);
    if m.me() == 0 {
        let copy = m.local(here);
        m.put_pieces((&m.holding(&bytes), local), (ids[1], 3, remote), LOUD.tag(7)).unwrap();
        m.get_pieces((&copy, local), (ids[1], 3, remote), LOUD.tag(7)).unwrap();
        assert_eq!([PutDone, GetDone].map(|kind| fields(m.expect(kind))), [expected; 2]);
        assert_holds(&copy, 0, &returned);
    } else {
        assert_eq!(fields(m.expect(Written)), expected);
        assert_holds_only(&window, 3, &scattered);
        assert_eq!(fields(m.expect(Read)), expected);
    }
}

fn pieces_of_any_shape_move_in_order_with_one_event(m: &Member) {
    let mut rng = fastrand::Rng::with_seed(6);
    for bytes in LENGTHS[..13].iter().chain(&[500; 12]).map(|&len| len as u64) {
        let ((local, here), (remote, there)) =
            (random_list(&mut rng, bytes), random_list(&mut rng, bytes));
        there_and_back(m, (&local, here), (&remote, there));
        there_and_back(m, (&local, here), (&local, here));
    }
}

fn a_strided_transfer_may_have_seven_dimensions(m: &Member) {
    let loops = |base: u64| (1..=7).map(|level| (2, base.pow(level))).collect::<Vec<_>>();
    let [local, remote] = [3, 4].map(|base| strided(2, &loops(base)).unwrap());
    let by_digits =
        |index: usize| (0..8).map(|bit| (index >> bit & 1) * 3usize.pow(bit)).sum::<usize>();
    assert!(places(&local).into_iter().eq((0..256).map(by_digits)));
    there_and_back(m, (&local, 3usize.pow(8)), (&remote, 4usize.pow(8)));
}

/// Enough of them that rows go with no lists, and runs of sparse ones in packets.
fn rows_that_take_turns_with_plain_puts_land_in_order(m: &Member) {
    const LEN: usize = 12_000;
    let ((window, ids), bytes) = (m.windows(LEN), pattern(1, LEN));
    let (source, copy, target) = (m.holding(&bytes), m.local(LEN), ids[m.next().index()]);
    let (mut rng, mut expected) = (fastrand::Rng::with_seed(3), vec![0; LEN]);
    let mut lengths = Vec::new();
    for _ in 0..12 {
        let (block, count) =
            (rng.choice([1, 8, 24, 40]).unwrap(), rng.choice([1, 5, 100]).unwrap());
        let [local, remote] =
            [rng.u64(block..100), 96].map(|stride| [Piece::new(0, block).repeat(count, stride)]);
        for _ in 0..12 {
            let (from, to) = (rng.usize(..2000), rng.usize(..2000));
            m.put_pieces((source.slice(from..), &local), (target, to as u64, &remote), REMOTE)
                .unwrap();
            for (here, there) in places(&local).into_iter().zip(places(&remote)) {
                expected[to + there] = bytes[from + here];
            }
            lengths.push((to as u64, block * u64::from(count)));
        }
        m.put(source.slice(..3000), target, 500, SILENT).unwrap();
        expected[500..3500].copy_from_slice(&bytes[..3000]);
        m.get_pieces((&copy, &local), (target, 0, &remote), SILENT).unwrap();
        m.flush().unwrap();
        let mut pairs = places(&local).into_iter().zip(places(&remote));
        assert!(pairs.all(|(here, there)| copy.load::<u8>(here) == expected[there]));
    }
    for length in lengths {
        let event = m.expect(Written);
        assert_eq!((event.offset, event.len), length);
    }
    let row = [Piece::new(0, 8).repeat(100, 96)];
    for (memory, offset) in [(source.slice(..), 3000), (source.slice(..9000), 0)] {
        let posted = m.put_pieces((memory, &row), (target, offset, &row), LOCAL);
        assert_eq!(m.outcome(posted), Err(ErrorKind::Bounds));
    }
    m.meet();
    assert_holds(&window, 0, &expected);
}

fn a_list_that_passes_the_end_changes_no_byte(m: &Member) {
    const LEN: u64 = 200_000;
    let ((window, ids), source) = (m.windows(LEN as usize), m.holding(&[1; LEN as usize]));
    let (target, all) = (ids[m.next().index()], [Piece::new(0, LEN)]);
    let over = [Piece::new(0, LEN - 1), Piece::new(LEN, 1)];
    let endless = [Piece::new(0, LEN / 2).repeat(2, u64::MAX)];
    let many = vec![Piece::new(0, 0); MAX_PIECES + 1];
    for (local, remote, why) in [
        (&all[..], &over[..], ErrorKind::Bounds),
        (&over, &all, ErrorKind::Bounds),
        (&all, &endless, ErrorKind::Bounds),
        (&all, &over[1..], ErrorKind::Invalid),
        (&many, &[], ErrorKind::Invalid),
    ] {
        assert_eq!(m.outcome(m.put_pieces((&source, local), (target, 0, remote), LOUD)), Err(why));
        assert_eq!(m.outcome(m.get_pieces((&source, local), (target, 0, remote), LOUD)), Err(why));
    }
    m.meet();
    assert_holds_only(&window, 0, &[]);
    assert_holds(&source, 0, &[1; LEN as usize]);
    assert_eq!(m.outcome(m.get_pieces((&source, &all), (target, 0, &all), LOCAL)), Ok(()));
    assert_holds_only(&source, 0, &[]);
}

fn lists_that_wait_for_room_keep_their_memory_and_order(m: &Member) {
    let rounds = 700;
    let ((_window, ids), copies) = (m.windows(16 * rounds), m.local(8 * rounds));
    let spread = [Piece::new(0, 4).repeat(2, 12)];
    for round in 0..rounds {
        let remote = (ids[m.next().index()], 16 * round as u64, &spread[..]);
        let source = m.holding(&[round as u32, 9, 9, 0].map(u32::to_le_bytes).concat());
        m.put_pieces((&source, &spread), remote, SILENT).unwrap();
        m.get_pieces((&copies, &[Piece::new(8 * round as u64, 8)]), remote, SILENT).unwrap();
    }
    m.settle();
    assert!((0..rounds).all(|round| copies.load::<usize>(8 * round) == round));
}

fn a_batch_rings_one_doorbell_and_keeps_its_order(m: &Member) {
    let ((window, ids), seen) = (m.windows(200), m.local(16));
    let target = ids[m.next().index()];
    let operations = [
        Operation::put(&[5; 200], target, 0, SILENT),
        Operation::put(&[1, 0, 0, 0, 0, 0, 0, 0], target, 8, SILENT),
        Operation::atomic(Atomic::Add(2u64), Some(seen.slice(..8)), target, 8, SILENT),
        Operation::get(seen.slice(8..), target, 8, SILENT),
    ];
    let before = m.card_report().counters;
    m.batch(&operations).unwrap();
    assert_eq!(m.card_report().counters.doorbells - before.doorbells, 1);
    m.settle();
    assert_eq!((seen.load::<[u64; 2]>(0), window.load::<u8>(199)), ([1, 3], 5));
    m.meet();

    let mut long = vec![Operation::atomic(Atomic::Add(1u64), None, target, 8, SILENT); 3000];
    long[2500] = Operation::put(&[0], BufferId::default(), 0, SILENT);
    let refused = m.batch(&long).unwrap_err();
    assert_eq!((refused.index, refused.error.kind()), (2500, ErrorKind::Stale));
    m.settle();
    assert_eq!(window.load::<u64>(8), 2503);
}
