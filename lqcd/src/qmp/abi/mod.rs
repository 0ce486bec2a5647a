//! The functions of `qmp.h`, which documents them. Each pointer is valid or null, as is usual in C.

#![allow(non_snake_case)]

use std::ffi::c_int;

use status::Outcome;

/// Exports functions whose bodies give an [`Outcome`]. One written `fn A, B(comm, ..)` is exported
/// twice: as `A` on the default communicator, and as `B` on a given one.
macro_rules! export {
    () => {};
    (fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $answer:ty $body:block $($rest:tt)*) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $answer {
            $crate::qmp::abi::status::answer(stringify!($name), || $body)
        }
        export!($($rest)*);
    };
    (
        fn $name:ident, $twin:ident($comm:ident $(, $arg:ident: $type:ty)* $(,)?)
        -> $answer:ty $body:block $($rest:tt)*
    ) => {
        export! {
            fn $twin($comm: $crate::qmp::abi::machine::Comm $(, $arg: $type)*) -> $answer {
                let $comm = $crate::qmp::abi::machine::given($comm)?;
                $body
            }
            fn $name($($arg: $type),*) -> $answer {
                let $comm = $crate::qmp::abi::machine::DEFAULT.get()?;
                $body
            }
        }
        export!($($rest)*);
    };
}

mod boxes;
mod clock;
mod collectives;
mod machine;
mod memory;
mod messages;
mod print;
mod status;
mod topology;

fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    Ok(pointer.ok_or_else(|| super::invalid(format_args!("{name} is a null pointer")))?)
}

fn natural(number: c_int, name: &str) -> Outcome<usize> {
    let negative = |_| super::invalid(format_args!("{name} is {number}, which is negative"));
    Ok(usize::try_from(number).map_err(negative)?)
}

/// An array that the caller passed. It may be null if it is empty.
///
/// # Safety
/// `start` is null or has `len` elements.
unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Outcome<&'a [T]> {
    // SAFETY: passed on from the caller.
    Ok(unsafe { &*elements(start.cast_mut(), len, name)? })
}

/// # Safety
/// As for [`array()`], and the elements are writable.
unsafe fn array_mut<'a, T>(start: *mut T, len: usize, name: &str) -> Outcome<&'a mut [T]> {
    // SAFETY: passed on from the caller.
    Ok(unsafe { &mut *elements(start, len, name)? })
}

fn elements<T>(start: *mut T, len: usize, name: &str) -> Outcome<*mut [T]> {
    let start = if len == 0 { std::ptr::dangling_mut() } else { start };
    Ok(std::ptr::slice_from_raw_parts_mut(
        required(std::ptr::NonNull::new(start), name)?.as_ptr(),
        len,
    ))
}
