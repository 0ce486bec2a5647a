//! Boxes that are used again. A gather makes and frees dozens, more than `malloc` keeps at hand.

use std::cell::RefCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::thread::LocalKey;

/// The most of one type that a thread keeps.
const KEPT: usize = 256;

pub type Spares<T> = RefCell<Vec<Box<MaybeUninit<T>>>>;

/// What C holds by pointer, and frees by a call.
pub trait Boxed: Sized + 'static {
    const SPARES: &'static LocalKey<Spares<Self>>;

    #[inline(always)]
    fn boxed(self) -> Box<Self> {
        // With nothing to drop on the way, the value stays in registers until it has its box.
        let value = ManuallyDrop::new(self);
        let spare = Self::SPARES.try_with(|spares| spares.borrow_mut().pop());
        let empty = spare.ok().flatten().unwrap_or_else(Box::new_uninit);
        Box::write(empty, ManuallyDrop::into_inner(value))
    }

    #[inline(always)]
    fn free(self: Box<Self>) {
        let place = Box::into_raw(self);
        // SAFETY: the value is dropped once, and its box no longer counts as holding it.
        let empty = unsafe {
            place.drop_in_place();
            Box::from_raw(place.cast())
        };
        // A thread that is ending keeps nothing.
        let _ = Self::SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < KEPT {
                spares.push(empty);
            }
        });
    }
}

macro_rules! boxed {
    ($($type:ty),*) => {$(const _: () = {
        use $crate::qmp::abi::boxes::{Boxed, Spares};
        thread_local!(static SPARES: Spares<$type> = const { Spares::new(Vec::new()) });
        impl Boxed for $type {
            const SPARES: &'static std::thread::LocalKey<Spares<$type>> = &SPARES;
        }
    };)*};
}
pub(super) use boxed;
