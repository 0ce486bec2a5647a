//! A queue whose push is inlined and whose items are one slice, neither of which `VecDeque` offers.

use std::ops::{Deref, DerefMut};

pub(super) struct Fifo<T> {
    items: Vec<T>,
    /// Items before this one have been dropped from the queue.
    first: usize,
}

impl<T: Copy> Fifo<T> {
    pub fn new() -> Self {
        Fifo { items: Vec::new(), first: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    pub fn drop_first(&mut self, count: usize) {
        self.first += count;
        if 2 * self.first >= self.items.len() {
            self.items.drain(..self.first);
            self.first = 0;
        }
    }
}

impl<T> Deref for Fifo<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[self.first..]
    }
}

impl<T> DerefMut for Fifo<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[self.first..]
    }
}
