//! From failures to what C sees of them.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;

use toroid_rdma::{Error, ErrorKind};

use super::boxes::Boxed;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_int);

impl Status {
    pub const SUCCESS: Status = Status(0);
    const ERROR: Status = Status(0x1001);
    pub const NOT_INITED: Status = Status(0x1002);
    const NOMEM_ERR: Status = Status(0x1006);
    pub const TOPOLOGY_EXISTS: Status = Status(0x100a);
    pub const NOTSUPPORTED: Status = Status(0x100c);
    const BAD_MESSAGE: Status = Status(0x100e);
    const INVALID_ARG: Status = Status(0x100f);
    pub const INVALID_TOPOLOGY: Status = Status(0x1010);
    pub const NODE_OUTRANGE: Status = Status(0x1015);
    pub const INVALID_OP: Status = Status(0x1018);

    #[cold]
    pub fn because(self, cause: impl Display) -> Failure {
        Failure(Box::new((self, CString::new(cause.to_string()).unwrap_or_default())))
    }

    fn text(self) -> &'static CStr {
        const TEXTS: [&CStr; 25] = [
            c"failed",
            c"QMP is not initialized",
            c"bad run-time environment",
            c"no information on the processor",
            c"no information on the node",
            c"out of memory",
            c"bad memory size",
            c"no host name",
            c"a service did not start",
            c"the topology is declared already",
            c"a channel timed out",
            c"not supported",
            c"a service is busy",
            c"bad message",
            c"invalid argument",
            c"invalid topology",
            c"no information on the neighbour",
            c"memory size too large",
            c"bad memory",
            c"no ports",
            c"node out of range",
            c"bad channel definition",
            c"memory in use",
            c"invalid operation",
            c"timed out",
        ];
        let known = TEXTS.get(self.0.wrapping_sub(Status::ERROR.0) as usize);
        if self == Status::SUCCESS { c"success" } else { known.unwrap_or(&c"unknown status") }
    }
}

#[derive(Clone)]
pub struct Failure(Box<(Status, CString)>);

pub type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Failure {
        let status = match error.kind() {
            ErrorKind::Invalid => Status::INVALID_ARG,
            ErrorKind::NoMemory => Status::NOMEM_ERR,
            ErrorKind::Truncated => Status::BAD_MESSAGE,
            ErrorKind::Busy => Status::INVALID_OP,
            _ => Status::ERROR,
        };
        status.because(error)
    }
}

/// A status and its words, which last as long as the failure does.
pub fn describe(failure: &Option<Failure>) -> (Status, *const c_char) {
    let success = (Status::SUCCESS, Status::SUCCESS.text().as_ptr());
    failure.as_ref().map_or(success, |Failure(parts)| (parts.0, parts.1.as_ptr()))
}

thread_local! {
    pub static LAST_FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// What a function returns to C.
pub trait Answer {
    type Value;
    fn success(value: Self::Value) -> Self;
    fn failure(status: Status) -> Self;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bool(c_int);

macro_rules! answers {
    ($($(@$generic:ident $(+ $bound:ident)? =>)? $answer:ty: $value:ty, $success:expr, $failure:expr;)*) => {$(
        impl$(<$generic $(: $bound)?>)? Answer for $answer {
            type Value = $value;
            fn success(value: $value) -> Self {
                $success(value)
            }
            fn failure(status: Status) -> Self {
                $failure(status)
            }
        }
    )*};
}

answers! {
    Status: (), |()| Status::SUCCESS, |status| status;
    (): (), |()| (), |_| ();
    Bool: bool, |value| Bool(c_int::from(value)), |_| Bool(0);
    c_int: c_int, |value| value, |_| -1;
    @T => *const T: *const T, |value| value, |_| std::ptr::null();
    @T + Boxed => Option<Box<T>>: T, |value| Some(T::boxed(value)), |_| None;
}

#[inline(always)]
pub fn answer<A: Answer>(name: &str, body: impl FnOnce() -> Outcome<A::Value>) -> A {
    body().map_or_else(|failure| A::failure(report(name, failure)), A::success)
}

/// QMP programs seldom look at a status, so a failure is also printed.
#[cold]
pub fn report(name: &str, failure: Failure) -> Status {
    let (status, ref text) = *failure.0;
    super::print::complain(format_args!("{name}: {}", text.to_string_lossy()));
    // A thread that is ending has nobody to ask.
    let _ = LAST_FAILURE.try_with(|last| last.replace(Some(failure)));
    status
}

#[unsafe(no_mangle)]
extern "C" fn QMP_error_string(status: Status) -> *const c_char {
    status.text().as_ptr()
}
