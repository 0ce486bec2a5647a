//! The bytes that the collective block works on. Their memory is used again and again.

use toroid_card::combine::COMBINE_BYTES;
use toroid_card::host::INLINE_BYTES;
use toroid_card::inline::Inline;
use toroid_card::{BufferKey, Packet, Status, copy};
use zerocopy::{FromBytes, IntoBytes};

/// The peer that gives a value, and the key of its `Combine`.
pub(super) type Source = (u32, BufferKey);

/// Values that have come before a step was ready to take them.
#[derive(Default)]
pub(super) struct Store {
    arrivals: Vec<Arrival>,
    /// Values that are finished with, kept for their memory.
    spare: Vec<Value>,
}

struct Arrival {
    from: Source,
    tag: u64,
    status: Status,
    is_whole: bool,
    value: Value,
}

pub(super) struct Value {
    /// Never shorter than the value, or than an [`Inline`].
    room: Box<[u8]>,
    len: usize,
}

impl Store {
    pub fn keep(&mut self, from: Source, packet: &Packet, payload: &[u8]) {
        let arrivals = &mut self.arrivals;
        let begun = (packet.position() > 0).then(|| arrivals.iter().position(|it| it.from == from));
        let mut value = match begun.flatten() {
            Some(index) => arrivals.swap_remove(index).value,
            None => self.spare.pop().unwrap_or_default(),
        };
        value.receive(packet, payload);
        let (tag, status, is_whole) = (packet.tag, packet.control.status(), packet.control.last());
        arrivals.push(Arrival { from, tag, status, is_whole, value });
    }

    /// Moves a value that has come whole to `place`, and returns its tag and status.
    #[inline(always)]
    pub fn take(&mut self, from: Source, place: &mut Value) -> Option<(u64, Status)> {
        let index = self.arrivals.iter().position(|it| it.from == from && it.is_whole)?;
        let Arrival { tag, status, value, .. } = self.arrivals.swap_remove(index);
        self.spare.push(std::mem::replace(place, value));
        Some((tag, status))
    }
}

impl Default for Value {
    fn default() -> Value {
        Value { room: [0; INLINE_BYTES].into(), len: 0 }
    }
}

impl Value {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.len]
    }

    #[inline(always)]
    pub fn set_inline(&mut self, words: Inline, len: u64) {
        words.write_to_prefix(&mut self.room).expect("there is always that much room");
        self.len = INLINE_BYTES.min(len as usize);
    }

    /// Its first bytes, and perhaps old ones beyond its end.
    #[inline(always)]
    pub fn inline(&self) -> Inline {
        Inline::read_from_prefix(&self.room).expect("there is always that much room").0
    }

    /// Takes the bytes of a `Combine` packet, which may follow those of another.
    #[inline(always)]
    pub fn receive(&mut self, packet: &Packet, payload: &[u8]) {
        if packet.control.inline() {
            return self.set_inline(packet.data, packet.total());
        }
        if packet.position() == 0 {
            self.clear();
        }
        // No card gives more than a value takes.
        let _ = self.join(payload);
    }

    /// # Safety
    /// `fill` writes no more than `len` bytes at the pointer.
    #[inline(always)]
    pub unsafe fn append(
        &mut self,
        len: usize,
        fill: impl FnOnce(*mut u8) -> Result<(), Status>,
    ) -> Result<(), Status> {
        if len > self.room.len() - self.len {
            self.grow(len)?;
        }
        fill(self.room[self.len..].as_mut_ptr())?;
        self.len += len;
        Ok(())
    }

    #[cold]
    fn grow(&mut self, by: usize) -> Result<(), Status> {
        if by > COMBINE_BYTES - self.len {
            return Err(Status::Unsupported);
        }
        let mut room = std::mem::take(&mut self.room).into_vec();
        room.resize((self.len + by).next_power_of_two().min(COMBINE_BYTES), 0);
        self.room = room.into();
        Ok(())
    }

    #[inline(always)]
    pub fn join(&mut self, bytes: &[u8]) -> Result<(), Status> {
        // SAFETY: the copy writes just that many.
        unsafe {
            self.append(bytes.len(), |end| {
                copy(bytes.as_ptr(), end, bytes.len());
                Ok(())
            })
        }
    }
}
