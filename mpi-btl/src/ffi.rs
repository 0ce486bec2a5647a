//! The transport for the C shims. `shim/toroid_btl.h` is generated from here.
//!
//! MPI cannot recover from a failed transfer, so each failure goes to the shim's `fail`.

#![allow(non_camel_case_types)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicBool;

use toroid_rdma::{Atomic, BufferId, Permission, Rank, Result, Word};

use crate::ring::{CELL_BODY, MATCH_HEADER};
use crate::transport::invalid;
use crate::{Config, MAX_HEADER, MAX_MESSAGE, Message, Region, Remote, Ticket, Transport, Upcalls};

/// The longest header that a message may have before its body.
pub const TOROID_BTL_MAX_HEADER: usize = 256;
const _: () = assert!(TOROID_BTL_MAX_HEADER == MAX_HEADER);

/// The length of the header on most of ob1's messages.
pub const TOROID_BTL_MATCH_HEADER: usize = 14;
const _: () = assert!(TOROID_BTL_MATCH_HEADER == MATCH_HEADER);

/// One rank's end of the BTL.
pub struct toroid_btl {
    transport: Transport<toroid_btl_upcalls>,
    fail: Fail,
}

type Fail = extern "C" fn(message: *const c_char) -> !;

/// What the transport calls. A ticket is whatever pointer the operation was given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct toroid_btl_upcalls {
    received: extern "C" fn(sender: u32, tag: u8, bytes: *const c_void, len: usize),
    sent: extern "C" fn(ticket: *mut c_void),
    completed: extern "C" fn(ticket: *mut c_void),
    fail: extern "C" fn(message: *const c_char) -> !,
}

impl Upcalls for toroid_btl_upcalls {
    #[inline(always)]
    fn received(&self, sender: Rank, tag: u8, bytes: &[u8]) {
        (self.received)(sender.0, tag, bytes.as_ptr().cast(), bytes.len());
    }

    fn sent(&self, ticket: Ticket) {
        (self.sent)(with_exposed_provenance_mut(ticket.get() as usize));
    }

    fn completed(&self, ticket: Ticket) {
        (self.completed)(with_exposed_provenance_mut(ticket.get() as usize));
    }
}

/// Registered memory, as bytes that any rank can use.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct toroid_btl_region {
    words: [u64; 3],
}

impl From<toroid_btl_region> for Region {
    fn from(toroid_btl_region { words: [low, high, base] }: toroid_btl_region) -> Region {
        Region { id: BufferId::from_bits([low, high]), base }
    }
}

/// What an atomic does.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "the shims make them")]
pub enum toroid_btl_operation {
    TOROID_BTL_ADD,
    TOROID_BTL_AND,
    TOROID_BTL_OR,
    TOROID_BTL_XOR,
    TOROID_BTL_SWAP,
    TOROID_BTL_COMPARE_SWAP,
}

impl toroid_btl_operation {
    fn with<T: Word>(self, operand: T, expected: T) -> Atomic<T> {
        match self {
            Self::TOROID_BTL_ADD => Atomic::Add(operand),
            Self::TOROID_BTL_AND => Atomic::And(operand),
            Self::TOROID_BTL_OR => Atomic::Or(operand),
            Self::TOROID_BTL_XOR => Atomic::Xor(operand),
            Self::TOROID_BTL_SWAP => Atomic::Swap(operand),
            Self::TOROID_BTL_COMPARE_SWAP => Atomic::CompareSwap { expected, new: operand },
        }
    }
}

#[inline(always)]
fn or_fail<T>(fail: Fail, outcome: Result<T>) -> T {
    #[cold]
    fn report(fail: Fail, error: toroid_rdma::Error) -> ! {
        fail(CString::new(error.to_string()).unwrap_or_default().as_ptr())
    }
    outcome.unwrap_or_else(|error| report(fail, error))
}

fn ticket_of(pointer: *mut c_void) -> Option<Ticket> {
    Ticket::new(pointer.expose_provenance() as u64)
}

/// # Safety
/// `start` is readable for `len` bytes while the result is used. It may be null if there are none.
#[inline(always)]
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), len) } }
}

/// # Safety
/// `region` is readable, at any alignment.
unsafe fn remote(region: *const toroid_btl_region, address: u64) -> Remote {
    // SAFETY: passed on from the caller.
    Region::from(unsafe { region.read_unaligned() }).at(address)
}

/// Joins the job as the given rank of Open MPI's, and waits for every rank to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_open(
    rank: u32,
    max_message: usize,
    threaded: *mut bool,
    upcalls: &toroid_btl_upcalls,
) -> *mut toroid_btl {
    let fail = upcalls.fail;
    // SAFETY: Open MPI's flag says truly whether there are threads, and outlives the transport.
    let opened = unsafe {
        Transport::open(Config { max_message, threaded: AtomicBool::from_ptr(threaded) }, *upcalls)
    };
    let checked = opened.and_then(|transport| match transport.endpoint().rank() {
        own if own.0 == rank => Ok(transport),
        own => Err(invalid(format_args!(
            "this process is rank {rank} to Open MPI and rank {own} to Toroid: start MPI programs \
             with `toroid mpirun`, outside any other job"
        ))),
    });
    Box::into_raw(Box::new(toroid_btl { transport: or_fail(fail, checked), fail }))
}

/// Waits for every rank to close, and frees the transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_close(btl: *mut toroid_btl) {
    // SAFETY: it came from `toroid_btl_open`, and the caller gives it up.
    let toroid_btl { transport, fail } = *unsafe { Box::from_raw(btl) };
    or_fail(fail, transport.close());
}

/// How many ranks it reaches.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_size(btl: &toroid_btl) -> u32 {
    btl.transport.endpoint().size()
}

/// The longest message, which may be more than it was opened for.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_max_message(btl: &toroid_btl) -> usize {
    btl.transport.max_message()
}

/// The bytes in the transfers that this rank has started, read from the card's registers.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_card_bytes(btl: &toroid_btl) -> u64 {
    btl.transport.endpoint().card_report().counters.bytes
}

/// Makes the upcalls that are due, and returns how many.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_progress(btl: &toroid_btl) -> c_int {
    or_fail(btl.fail, btl.transport.progress()) as c_int
}

/// Returns whether the message has left. If it has not, it is dropped when `ticket` is null, and
/// otherwise waits, with its bytes in use, until `sent` is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_send(
    btl: &toroid_btl,
    rank: u32,
    tag: u8,
    header: *const c_void,
    header_len: usize,
    body: *const c_void,
    body_len: usize,
    ticket: *mut c_void,
) -> bool {
    // SAFETY: the caller keeps the bytes for as long as is said above.
    or_fail(btl.fail, unsafe {
        let message =
            Message { tag, header: bytes(header, header_len), body: bytes(body, body_len) };
        btl.transport.send(Rank(rank), message, ticket_of(ticket))
    })
}

/// `toroid_btl_send` for the commonest messages: with such a header, and no ticket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_send_match(
    btl: &toroid_btl,
    rank: u32,
    tag: u8,
    header: *const c_void,
    body: *const c_void,
    body_len: usize,
) -> bool {
    // SAFETY: passed on from the caller.
    unsafe {
        match body_len {
            ..=CELL_BODY => send_match::<CELL_BODY>(btl, rank, tag, header, body, body_len),
            _ => send_match::<MAX_MESSAGE>(btl, rank, tag, header, body, body_len),
        }
    }
}

/// A bound on the length leaves the shortest messages without the code that others need.
#[inline(never)]
unsafe fn send_match<const LONGEST: usize>(
    btl: &toroid_btl,
    rank: u32,
    tag: u8,
    header: *const c_void,
    body: *const c_void,
    body_len: usize,
) -> bool {
    assert!(body_len <= LONGEST);
    // SAFETY: passed on from the caller.
    or_fail(btl.fail, unsafe {
        let (header, body) = (bytes(header, MATCH_HEADER), bytes(body, body_len));
        btl.transport.send(Rank(rank), Message { tag, header, body }, None)
    })
}

/// Whether further messages to `rank` should be kept until `sent` has been called.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_is_congested(btl: &toroid_btl, rank: u32) -> bool {
    btl.transport.is_congested(Rank(rank))
}

/// Whether `rank` should get a contiguous message of `len` bytes that is not eager.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_prefers_get(btl: &toroid_btl, rank: u32, len: usize) -> bool {
    or_fail(btl.fail, btl.transport.prefers_get(Rank(rank), len))
}

/// Lets peers reach memory. Returns false if it cannot be registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_register(
    btl: &toroid_btl,
    start: *mut c_void,
    len: usize,
    writable: bool,
    region: &mut toroid_btl_region,
) -> bool {
    let permission = if writable { Permission::ReadWrite } else { Permission::ReadOnly };
    // SAFETY: the caller keeps the memory until it is unregistered.
    let registered = unsafe { btl.transport.register(start.cast(), len, permission) };
    registered.is_ok_and(|Region { id, base }| {
        let [low, high] = id.to_bits();
        region.words = [low, high, base];
        true
    })
}

/// Ends a registration.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_unregister(btl: &toroid_btl, region: &toroid_btl_region) {
    or_fail(btl.fail, btl.transport.unregister((*region).into()));
}

/// Writes to `address` in a region. Unless `ticket` is null, `completed` is called for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_put(
    btl: &toroid_btl,
    start: *const c_void,
    len: usize,
    region: *const toroid_btl_region,
    address: u64,
    ticket: *mut c_void,
) {
    // SAFETY: the caller keeps the memory until the transfer is complete.
    or_fail(btl.fail, unsafe {
        btl.transport.put(start.cast(), len, remote(region, address), ticket_of(ticket))
    });
}

/// Reads from `address` in a region, as `toroid_btl_put` writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_get(
    btl: &toroid_btl,
    start: *mut c_void,
    len: usize,
    region: *const toroid_btl_region,
    address: u64,
    ticket: *mut c_void,
) {
    // SAFETY: the caller keeps the memory until the transfer is complete.
    or_fail(btl.fail, unsafe {
        btl.transport.get(start.cast(), len, remote(region, address), ticket_of(ticket))
    });
}

/// Updates a word of 64 bits, or of 32 if `narrow`, and fetches its old value unless `old` is null.
/// One that fetches is complete, and `completed` has been called, when this returns.
/// Open MPI 4.1 gives no region for a window that this process has mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn toroid_btl_atomic(
    btl: &toroid_btl,
    operation: toroid_btl_operation,
    operand: u64,
    expected: u64,
    narrow: bool,
    old: *mut c_void,
    region: *const toroid_btl_region,
    address: u64,
    ticket: *mut c_void,
) {
    let (transport, ticket) = (&btl.transport, ticket_of(ticket));
    // SAFETY: the caller keeps `old` until the transfer is complete, and vouches for `address`.
    or_fail(btl.fail, unsafe {
        let update = |at| match narrow {
            true => {
                let update = operation.with(operand as u32, expected as u32);
                transport.atomic(update, old.cast(), at, ticket)
            }
            false => transport.atomic(operation.with(operand, expected), old.cast(), at, ticket),
        };
        if region.is_null() {
            let word = with_exposed_provenance_mut(address as usize);
            transport.on_own_memory(word, if narrow { 4 } else { 8 }, update)
        } else {
            update(remote(region, address))
        }
    });
}

/// Completes every put, get and atomic so far, and makes their upcalls.
#[unsafe(no_mangle)]
pub extern "C" fn toroid_btl_flush(btl: &toroid_btl) {
    or_fail(btl.fail, btl.transport.flush());
}
