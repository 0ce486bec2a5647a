//! What carries frames between two stations, and how a frame becomes bytes on it.

use toroid_card::Packet;
use toroid_card::frame::{Envelope, Footer, FrameKind, Header, PAYLOAD_START};
use toroid_card::host::MAX_PAYLOAD;
use zerocopy::{FromBytes, IntoBytes};

use super::parcel::Parcel;
use crate::router::{Fate, Frame};

/// The length of the longest frame.
pub const MAX_FRAME_BYTES: usize =
    size_of::<Header>() + PAYLOAD_START + MAX_PAYLOAD + size_of::<Footer>();

/// One end of a cable. It may damage or lose frames, but keeps their order. No call waits.
pub trait Cable: Send {
    /// Whether [`send`](Self::send) may be called.
    fn has_room(&mut self) -> bool;

    /// Sends the pieces as one frame, of at most [`MAX_FRAME_BYTES`].
    fn send(&mut self, pieces: &[&[u8]]);

    /// Ends a run of sends: makes sure that the other end will look.
    fn flush(&mut self);

    /// The oldest frame that has arrived, until [`advance`](Self::advance).
    fn peek(&mut self) -> Option<&[u8]>;

    /// Drops the frame that [`peek`](Self::peek) returned.
    fn advance(&mut self);

    /// Whether the other end is still there. It is asked only now and then, and may be slow.
    fn has_carrier(&mut self) -> bool;
}

/// Why bytes are not a frame.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Damaged,
    /// The CRC is right, so the sender meant it.
    Malformed,
}

pub(super) fn write_frame(cable: &mut dyn Cable, frame: &Frame<Parcel>, fate: Fate) {
    let header = frame.header.as_bytes();
    let body_len = frame.header.route.body_len();
    let body = frame.token.as_ref().map_or(&[][..], |parcel| &parcel.bytes()[..body_len]);
    let mut crc = crc32fast::Hasher::new();
    [header, body, frame.freed.as_bytes()].into_iter().for_each(|piece| crc.update(piece));
    let footer = Footer { freed: frame.freed, crc: crc.finalize() };
    let pieces = [header, body, footer.as_bytes()];
    match fate {
        Fate::Intact => cable.send(&pieces),
        Fate::Corrupted(bit) => {
            let mut bytes = pieces.concat();
            let bit = bit as usize % (8 * bytes.len());
            bytes[bit / 8] ^= 1 << (bit % 8);
            cable.send(&[&bytes]);
        }
        Fate::Dropped => {}
    }
}

/// Accepts any bytes. In a frame that it returns, every length agrees with every other.
pub(super) fn read_frame(bytes: &[u8]) -> Result<Frame<Parcel>, Unreadable> {
    let (header, rest) = Header::read_from_prefix(bytes).map_err(|_| Unreadable::Damaged)?;
    let (body, footer) = Footer::read_from_suffix(rest).map_err(|_| Unreadable::Damaged)?;
    if crc32fast::hash(&bytes[..bytes.len() - size_of_val(&footer.crc)]) != footer.crc {
        return Err(Unreadable::Damaged);
    }
    let route = header.route;
    let packet = || Packet::read_from_prefix(body.get(size_of::<Envelope>()..)?).ok();
    let consistent = body.len() == route.body_len()
        && bytes.len() <= MAX_FRAME_BYTES
        && (route.kind() != FrameKind::Data
            || packet().is_some_and(|(packet, _)| packet.payload_len() == route.payload_len()));
    if !consistent {
        return Err(Unreadable::Malformed);
    }
    let token = (!body.is_empty()).then(|| Parcel::holding(body));
    Ok(Frame { header, freed: footer.freed, token })
}

#[cfg(test)]
mod tests {
    use toroid_card::frame::Route;
    use toroid_card::{Class, Node};

    use super::*;

    /// A frame whose route and packet claim the given lengths of payload, and that carries none.
    fn sealed(routed: usize, claimed: u32) -> Vec<u8> {
        let route = Route::data(Node(0), Node(1), Class::Request, routed);
        let mut packet = Packet::default();
        packet.control.set_payload_len(claimed);
        let (header, envelope) = (Header { route, ..Header::default() }, Envelope::default());
        let mut bytes =
            [header.as_bytes(), envelope.as_bytes(), packet.as_bytes(), &[9; 12]].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    #[test]
    fn any_flipped_bit_or_missing_end_is_damage() {
        let bytes = sealed(0, 0);
        assert_eq!(read_frame(&bytes).unwrap().freed, [0x0909; 6]);
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(read_frame(&flipped).unwrap_err(), Unreadable::Damaged);
            assert_eq!(read_frame(&bytes[..bit / 8]).unwrap_err(), Unreadable::Damaged);
        }
    }

    #[test]
    fn lengths_that_disagree_are_malformed() {
        for (routed, claimed) in [(16, 16), (0, 16), (0, u32::MAX), (8191, 8191)] {
            assert_eq!(read_frame(&sealed(routed, claimed)).unwrap_err(), Unreadable::Malformed);
        }
    }
}
