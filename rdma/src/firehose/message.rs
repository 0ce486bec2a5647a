//! What the two halves say to each other, and how that fits in three words.

use toroid_card::{BufferKey, BufferKind, Status};

use super::Outline;

/// The most buckets that one hose points at.
pub(super) const LONGEST_RUN: u16 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// To the target: asks for a buffer's outline.
    Ask { key: BufferKey },
    /// The answer.
    Outline { key: BufferKey, outline: Outline },
    /// To the target: take a hose off whatever it points at, and point it at these buckets.
    Move { hose: u32, key: BufferKey, first: u64, count: u16 },
    /// The answer: the first so many are pinned, unless it failed. The initiator should keep to
    /// `quota` buckets in all.
    Moved { hose: u32, count: u16, status: Status, quota: u64 },
    /// To the initiator: release this hose as soon as it is idle.
    Recall { hose: u32 },
    /// To the target: this hose points at nothing.
    Release { hose: u32 },
}

impl Message {
    /// Set in the first word of every one, and of no other message.
    const FLAG: u64 = 1 << 63;

    pub fn is_for_target(&self) -> bool {
        matches!(self, Message::Ask { .. } | Message::Move { .. } | Message::Release { .. })
    }

    pub fn encode(self) -> [u64; 3] {
        let head = |code: u8, byte: u8, short: u16, long: u32| {
            let [code, byte, short] = [code.into(), byte.into(), u64::from(short)];
            Message::FLAG | code << 56 | byte << 48 | short << 32 | u64::from(long)
        };
        match self {
            Message::Ask { key } => [head(0, 0, 0, 0), key.into(), 0],
            Message::Outline { key, outline: Outline { kind, len, shift, skew } } => {
                [head(1, kind.into_bits(), shift.into(), skew), key.into(), len]
            }
            Message::Move { hose, key, first, count } => {
                [head(2, 0, count, hose), key.into(), first]
            }
            Message::Moved { hose, count, status, quota } => {
                [head(3, status.into_bits(), count, hose), 0, quota]
            }
            Message::Recall { hose } => [head(4, 0, 0, hose), 0, 0],
            Message::Release { hose } => [head(5, 0, 0, hose), 0, 0],
        }
    }

    pub fn decode([head, key, word]: [u64; 3]) -> Option<Message> {
        let (byte, count, hose) = ((head >> 48) as u8, (head >> 32) as u16, head as u32);
        let key = key.into();
        Some(match (head ^ Message::FLAG) >> 56 {
            0 => Message::Ask { key },
            1 => {
                let (kind, shift) = (BufferKind::from_bits(byte), count as u8);
                Message::Outline { key, outline: Outline { kind, len: word, shift, skew: hose } }
            }
            2 => Message::Move { hose, key, first: word, count },
            3 => Message::Moved { hose, count, status: Status::from_bits(byte), quota: word },
            4 => Message::Recall { hose },
            5 => Message::Release { hose },
            _ => return None,
        })
    }
}
