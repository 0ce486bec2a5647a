//! Sends, and the use-once buffers that take them.

use super::prelude::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(sends_fill_buffers_first_posted_first),
        case!(a_used_buffer_is_unregistered),
        case!(a_withdrawn_buffer_is_skipped),
        case!(a_long_send_is_truncated_and_both_ends_are_told),
        case!(waiting_sends_keep_their_order),
        case!(p4_puts_and_gets_pass_a_waiting_send),
        case!(a_send_sees_earlier_puts),
        case!(senders_share_one_buffer_at_a_time).on("4x1x1").paths(Path::UNMIXED),
        case!(finalize_cancels_sends_that_found_no_buffer),
    ]
}

fn sends_fill_buffers_first_posted_first(m: &Member) {
    if m.me() == 0 {
        m.meet();
        for (tag, len) in LENGTHS.into_iter().enumerate() {
            m.send(&m.holding(&pattern(tag, len)), Rank(1), LOUD.tag(tag as u64)).unwrap();
        }
        for (tag, len) in (0..).zip(LENGTHS) {
            let done = m.expect(SendDone);
            assert_eq!((done.peer, done.tag, done.len), (Rank(1), tag, len as u64));
        }
    } else {
        let inboxes = LENGTHS.map(|len| (m.inbox(len + len % 2), len));
        m.meet();
        for (tag, ((inbox, id), len)) in inboxes.into_iter().enumerate() {
            assert_eq!(fields(m.expect(Received)), (Rank(0), tag as u64, id, 0, len as u64));
            assert_holds_only(&inbox, 0, &pattern(tag, len));
        }
    }
}

fn a_used_buffer_is_unregistered(m: &Member) {
    let (mut inbox, id) = m.inbox(8);
    assert!(inbox.get_mut().is_none());
    m.meet();
    m.send(&[7; 8], m.next(), REMOTE).unwrap();
    m.expect(Received);
    assert_eq!(inbox.get_mut().unwrap(), [7; 8]);
    assert_eq!(kind(m.unregister(id)), Err(ErrorKind::Stale));
}

fn a_withdrawn_buffer_is_skipped(m: &Member) {
    let inboxes = [(); 5].map(|()| m.inbox(8));
    [0, 2, 3].into_iter().for_each(|index| m.unregister(inboxes[index].1).unwrap());
    m.meet();
    for index in [1, 4] {
        m.send(&[index as u8; 8], m.next(), REMOTE).unwrap();
        assert_eq!(m.expect(Received).buffer, inboxes[index].1);
    }
    assert_eq!(inboxes.map(|(inbox, _)| inbox.load::<u8>(7)), [0, 1, 0, 0, 4]);
}

fn a_long_send_is_truncated_and_both_ends_are_told(m: &Member) {
    for options in [LOUD, SILENT] {
        for (len, room) in [(1, 0), (32, 31), (33, 8), (5000, 4999), (2 << 20, 100)] {
            let bytes = pattern(len, len);
            if m.me() == 0 {
                let sent = m.send(&m.holding(&bytes), Rank(1), options);
                assert_eq!(m.outcome(sent), Err(ErrorKind::Truncated));
            } else {
                let inbox = m.remote(room + 16);
                m.post_receive(inbox.slice(8..8 + room)).unwrap();
                let Event { kind, status, len, .. } = m.wait_event().unwrap();
                assert_eq!((kind, status, len), (Received, Err(ErrorKind::Truncated), room as u64));
                assert_holds_only(&inbox, 8, &bytes[..room]);
            }
        }
    }
}

fn waiting_sends_keep_their_order(m: &Member) {
    let sends = m.count(600);
    let bytes = |send: usize| pattern(send, [8, 0, 100, 32, 40_000, 8, 8][send % 7]);
    if m.me() == 0 {
        for send in 0..sends {
            m.send(&m.holding(&bytes(send)), Rank(1), LOUD.tag(send as u64)).unwrap();
        }
        m.meet();
        return (0..sends).for_each(|send| assert_eq!(m.expect(SendDone).tag, send as u64));
    }
    m.meet();
    // Batches of 1, 2, 3 and so on: each runs out with more sends on their way.
    let mut next = 0;
    for batch in 1.. {
        let inboxes: Vec<_> = (0..batch.min(sends - next)).map(|_| m.inbox(40_000).0).collect();
        if inboxes.is_empty() {
            break;
        }
        for inbox in inboxes {
            assert_eq!(m.expect(Received).tag, next as u64);
            assert_holds_only(&inbox, 0, &bytes(next));
            next += 1;
        }
    }
}

fn p4_puts_and_gets_pass_a_waiting_send(m: &Member) {
    for len in [8, 1 << 20] {
        let ((_window, ids), bytes) = (m.windows(len), pattern(4, len));
        let (source, copy) = (m.holding(&bytes), m.local(len));
        if m.me() == 0 {
            // More than a card holds for one peer.
            (0..300).for_each(|_| m.send(source.slice(..8), Rank(1), SILENT).unwrap());
            m.send(&source, Rank(1), LOUD).unwrap();
            m.put(&source, ids[1], 0, LOCAL).unwrap();
            m.get(&copy, ids[1], 0, LOCAL).unwrap();
            m.expect(PutDone);
            m.expect(GetDone);
            assert_holds(&copy, 0, &bytes);
            m.expect_nothing();
            m.meet();
            m.expect(SendDone);
        } else {
            m.meet();
            (0..300).for_each(|_| drop(m.inbox(8)));
            let (inbox, _) = m.inbox(len);
            m.expect(Received);
            assert_holds(&inbox, 0, &bytes);
        }
    }
}

fn a_send_sees_earlier_puts(m: &Member) {
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let ((window, ids), bytes) = (m.windows(len + 400), pattern(round, len + 400));
        m.inbox(0);
        let (source, there) = (m.holding(&bytes), ids[m.next().index()]);
        m.put(source.slice(400..), there, 400, SILENT).unwrap();
        (0..400).for_each(|at| m.put(source.slice(at..=at), there, at as u64, SILENT).unwrap());
        m.send(&[], m.next(), REMOTE).unwrap();
        m.expect(Received);
        assert_holds(&window, 0, &bytes);
    }
}

fn senders_share_one_buffer_at_a_time(m: &Member) {
    let each = m.count(100);
    let bytes = |rank: usize, send: usize| pattern(rank * each + send, [8, 20_000][send % 2]);
    if m.me() != 0 {
        for send in 0..each {
            m.send(&m.holding(&bytes(m.me(), send)), Rank(0), REMOTE.tag(send as u64)).unwrap();
        }
        return;
    }
    let mut heard = vec![0; m.size() as usize];
    for _ in 0..each * (heard.len() - 1) {
        let (inbox, _) = m.inbox(20_000);
        let event = m.expect(Received);
        let from = event.peer.index();
        assert_eq!(event.tag, heard[from] as u64);
        assert_holds_only(&inbox, 0, &bytes(from, heard[from]));
        heard[from] += 1;
    }
}

fn finalize_cancels_sends_that_found_no_buffer(m: &Member) {
    let endpoint = Endpoint::init().unwrap();
    let bytes = pattern(0, 100_000);
    let (mut source, mut inbox) = (m.holding(&bytes), m.remote(bytes.len()));
    for rank in [m.next(), m.rank()] {
        (0..300).for_each(|_| endpoint.send(&source, rank, LOUD).unwrap());
    }
    endpoint.barrier().unwrap();
    endpoint.post_receive(&inbox).unwrap();
    endpoint.finalize().unwrap();
    assert!(source.get_mut().is_some());
    assert!(inbox.get_mut().unwrap() == bytes, "a send that found a buffer is not cancelled");
}
