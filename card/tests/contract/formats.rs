//! Descriptors, events and packets as bytes. The golden ones were worked out from the manual.

use std::fmt::Debug;

use proptest::prelude::*;
use toroid_card::atomic::AtomicOp;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::event::EventControl;
use toroid_card::host::INLINE_BYTES;
use toroid_card::packet::PacketControl;
use toroid_card::{
    Access, BufferKey, BufferKind, Descriptor, Event, EventKind, Iova, Opcode, Packet, PacketKind,
    Status, inline,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const KEY: BufferKey = BufferKey::new().with_slot(0x03_0201).with_generation(0x08_0706_0504);
const OFFSET: u64 = 0x1817_1615_1413_1211;
const TAG: u64 = 0x2827_2625_2423_2221;

/// `value` is these bytes, with those of `KEY`, `OFFSET` and `TAG` between, and zeros after.
#[track_caller]
fn assert_golden<T>(value: T, control: [u8; 8], tail: &[u8])
where
    T: FromBytes + IntoBytes + Immutable + PartialEq + Debug,
{
    let middle = (0x01..=0x08).chain(0x11..=0x18).chain(0x21..=0x28);
    let mut bytes: Vec<u8> = control.into_iter().chain(middle).chain(tail.to_vec()).collect();
    bytes.resize(64, 0);
    assert_eq!(value.as_bytes(), bytes);
    assert_eq!(T::read_from_bytes(&bytes).unwrap(), value);
}

#[test]
fn an_inline_send_has_its_golden_bytes() {
    let control = DescriptorControl::new()
        .with_opcode(Opcode::Send)
        .with_notify(true)
        .with_resume(true)
        .with_inline(true)
        .with_inline_len(9)
        .with_signal(true)
        .with_peer(0x0a_0b0c);
    // SAFETY: the text is that long.
    let data = unsafe { inline::load(b"a toroid!".as_ptr(), 9) };
    let descriptor = Descriptor { control, key: KEY, offset: OFFSET, tag: TAG, data };
    assert_golden(descriptor, [0xe6, 9, 0x01, 0, 0x0c, 0x0b, 0x0a, 0], b"a toroid!");
}

#[test]
fn a_command_has_its_golden_bytes() {
    let control = DescriptorControl::new()
        .with_phase(true)
        .with_opcode(Opcode::Expose)
        .with_mark(true)
        .with_buffer_kind(BufferKind::ReadOnly)
        .with_paged(true)
        .with_atomic(AtomicOp::Xor);
    let data = Descriptor::pointing_at(Iova(0xbeef), (1 << 32) + 1);
    let descriptor = Descriptor { control, key: KEY, offset: OFFSET, tag: TAG, data };
    let tail = [0xef, 0xbe, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1];
    assert_golden(descriptor, [0x13, 0, 0xba, 0, 0, 0, 0, 0], &tail);
}

#[test]
fn an_event_has_its_golden_bytes() {
    let control = EventControl::new()
        .with_kind(EventKind::Completed)
        .with_status(Status::Truncated)
        .with_opcode(Opcode::Send)
        .with_notify(true)
        .with_peer(0x0a_0b0c);
    let (length, retired) = (0x3231, 0x41);
    let event =
        Event { control, key: KEY, offset: OFFSET, tag: TAG, length, retired, ..Event::default() };
    let tail = [0x31, 0x32, 0, 0, 0, 0, 0, 0, 0x41];
    assert_golden(event, [0x02, 4, 0x23, 0, 0x0c, 0x0b, 0x0a, 0], &tail);
}

#[test]
fn a_packet_has_its_golden_bytes() {
    let control = PacketControl::new()
        .with_kind(PacketKind::Put)
        .with_notify(true)
        .with_answer(true)
        .with_status(Status::Fault)
        .with_payload_len(4096);
    let packet =
        Packet { control, key: KEY, offset: OFFSET, tag: TAG, data: [0x5000, 0x2000, 0, 0] };
    assert_eq!((packet.total(), packet.position(), packet.payload_len()), (0x5000, 0x2000, 4096));
    assert_golden(packet, [0x22, 0, 0x02, 6, 0, 0x10, 0, 0], &[0, 0x50, 0, 0, 0, 0, 0, 0, 0, 0x20]);
}

#[test]
fn undefined_codes_read_as_harmless_ones() {
    assert_eq!(Opcode::from_bits(u8::MAX), Opcode::Invalid);
    assert_eq!(PacketKind::from_bits(u8::MAX), PacketKind::Invalid);
    assert_eq!(EventKind::from_bits(u8::MAX), EventKind::Invalid);
    assert_eq!(Status::from_bits(u8::MAX), Status::Unsupported);
}

/// Numbers where sums overflow or just fit.
fn extremes() -> impl Strategy<Value = u64> {
    prop_oneof![0..8u64, u64::MAX - 8.., any::<u64>()]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_are_a_descriptor_with_each_field_in_its_place(words: [u64; 8]) {
        let descriptor: Descriptor = zerocopy::transmute!(words);
        let (control, bytes) = (descriptor.control, words[0].to_le_bytes());
        prop_assert_eq!(control.opcode(), Opcode::from_bits(bytes[0] >> 1 & 15));
        prop_assert_eq!(u64::from(control.peer()), words[0] >> 32);
        prop_assert_eq!(descriptor.length(), if bytes[0] >= 0x80 { bytes[1].min(INLINE_BYTES as u8).into() } else { words[5] });
        prop_assert_eq!(descriptor.address(), Iova(words[4]));
        let key = descriptor.key;
        prop_assert_eq!(key.generation() << 24 | u64::from(key.slot()), words[1]);
    }

    #[test]
    fn inline_payloads_touch_exactly_their_bytes(bytes: [u8; 48], at in 0..8usize) {
        for len in 0..=INLINE_BYTES {
            let (mut padded, mut expected) = ([0; INLINE_BYTES], bytes.map(|byte| !byte));
            let mut stored = expected;
            padded[..len].copy_from_slice(&bytes[at..at + len]);
            expected[at..at + len].copy_from_slice(&padded[..len]);
            // SAFETY: both arrays have more than `at + len` bytes.
            unsafe {
                let words = inline::load(bytes[at..].as_ptr(), len);
                prop_assert_eq!(words.as_bytes(), padded);
                inline::store(stored[at..].as_mut_ptr(), words, len);
            }
            prop_assert_eq!(stored, expected);
        }
    }

    #[test]
    fn a_buffer_admits_just_the_ranges_inside_it(size in extremes(), offset in extremes(), len in extremes()) {
        let fits = u128::from(offset) + u128::from(len) <= u128::from(size);
        let verdict = if fits { Ok(()) } else { Err(Status::Bounds) };
        let admits = |kind: BufferKind| [Access::Read, Access::Write].map(|access| kind.admits(size, offset, len, access));
        prop_assert_eq!(admits(BufferKind::ReadWrite), [verdict; 2]);
        prop_assert_eq!(admits(BufferKind::ReadOnly), [verdict, Err(Status::Access)]);
        prop_assert_eq!(admits(BufferKind::Receive), [Err(Status::Stale); 2]);
    }
}
