//! The body of a routed frame, shared by the queues that may have to send it again.

use std::cell::RefCell;
use std::sync::Arc;

use toroid_card::frame::PAYLOAD_START;
use toroid_card::host::MAX_PAYLOAD;

const SIZES: [usize; 2] = [256, PAYLOAD_START + MAX_PAYLOAD];

/// The most blocks of each size that a thread keeps for its next packets.
const SPARE_BLOCKS: usize = 256;

thread_local! {
    static SPARE: RefCell<[Vec<Arc<[u8]>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// A block of bytes that is written once and then shared.
#[derive(Clone, Debug)]
pub(super) struct Parcel(Arc<[u8]>);

fn size_class(len: usize) -> usize {
    usize::from(len > SIZES[0])
}

impl Parcel {
    /// At least `len` bytes, of no particular value.
    pub fn new(len: usize) -> Parcel {
        let class = size_class(len);
        let spare = SPARE.try_with(|spare| spare.borrow_mut()[class].pop());
        Parcel(spare.ok().flatten().unwrap_or_else(|| vec![0; SIZES[class]].into()))
    }

    pub fn holding(bytes: &[u8]) -> Parcel {
        let mut parcel = Parcel::new(bytes.len());
        parcel.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        parcel
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.0)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 1 {
            let _ = SPARE.try_with(|spare| {
                let blocks = &mut spare.borrow_mut()[size_class(self.0.len())];
                if blocks.len() < SPARE_BLOCKS {
                    blocks.push(self.0.clone());
                }
            });
        }
    }
}
