//! A switch's input buffers: many queues threaded through one pool, so that a lightly loaded
//! switch stays within a few cache lines.

use toroid_card::frame::Route;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Queue {
    first: u32,
    last: u32,
    /// The words that have entered and left. Both wrap.
    entered: u16,
    left: u16,
}

#[derive(Debug)]
struct Cell<T> {
    route: Route,
    token: Option<T>,
    next: u32,
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct Queues<T, const N: usize> {
    cells: Vec<Cell<T>>,
    vacant: u32,
    queues: [Queue; N],
}

impl<T, const N: usize> Queues<T, N> {
    pub fn new() -> Self {
        let empty = Queue { first: NONE, last: NONE, entered: 0, left: 0 };
        Queues { cells: Vec::new(), vacant: NONE, queues: [empty; N] }
    }

    #[inline]
    pub fn words_held(&self, queue: usize) -> u16 {
        self.queues[queue].entered.wrapping_sub(self.queues[queue].left)
    }

    #[inline]
    pub fn words_freed(&self, queue: usize) -> u16 {
        self.queues[queue].left
    }

    #[inline]
    pub fn front(&self, queue: usize) -> Option<Route> {
        self.cells.get(self.queues[queue].first as usize).map(|cell| cell.route)
    }

    /// Returns whether the packet is the queue's first.
    #[inline]
    pub fn push(&mut self, queue: usize, route: Route, token: T) -> bool {
        let (cell, mut index) = (Cell { route, token: Some(token), next: NONE }, self.vacant);
        match self.cells.get_mut(index as usize) {
            Some(vacant) => self.vacant = std::mem::replace(vacant, cell).next,
            None => {
                index = self.cells.len() as u32;
                self.cells.push(cell);
            }
        }
        let queue = &mut self.queues[queue];
        queue.entered = queue.entered.wrapping_add(route.words());
        match queue.first {
            NONE => queue.first = index,
            _ => self.cells[queue.last as usize].next = index,
        }
        queue.last = index;
        queue.first == index
    }

    #[inline]
    pub fn pop(&mut self, queue: usize) -> Option<(Route, T)> {
        let queue = &mut self.queues[queue];
        let cell = self.cells.get_mut(queue.first as usize)?;
        (queue.first, cell.next, self.vacant) = (cell.next, self.vacant, queue.first);
        queue.left = queue.left.wrapping_add(cell.route.words());
        Some((cell.route, cell.token.take()?))
    }
}
