//! Start and end, and the communicators that a process starts with.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use toroid_rdma::Endpoint;

use super::print::complain;
use super::status::{Bool, Outcome, Status};
use super::{array_mut, natural, required};
use crate::qmp::arguments::Arguments;
use crate::qmp::communicator::Communicator;
use crate::qmp::messenger::Messenger;

/// A `QMP_comm_t`.
pub type Comm = Option<&'static Communicator>;

/// Something that `QMP_init_msg_passing` sets.
pub struct Global<T>(AtomicPtr<T>);

impl<T> Global<T> {
    const fn unset() -> Global<T> {
        Global(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Outcome<&'static T> {
        // SAFETY: the program frees a communicator, or finalizes, only once it has done with it.
        let value = unsafe { self.0.load(Acquire).as_ref() };
        value.ok_or_else(|| Status::NOT_INITED.because("QMP is not initialized, or is finalized"))
    }

    fn set(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Release);
    }
}

pub static MESSENGER: Global<Messenger> = Global::unset();
// These outlive the messenger, since programs ask for their node's number after finalizing.
pub static ALLOCATED: Global<Communicator> = Global::unset();
pub static JOB: Global<Communicator> = Global::unset();
pub static DEFAULT: Global<Communicator> = Global::unset();
pub static ARGUMENTS: OnceLock<Arguments> = OnceLock::new();

pub fn given(comm: Comm) -> Outcome<&'static Communicator> {
    required(comm, "the communicator")
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Removes QMP's own arguments.
///
/// # Safety
/// `argv` has `argc` strings, and room for a null pointer after them.
unsafe fn take_arguments(argc: &mut c_int, argv: *mut *mut c_char) -> Outcome<Arguments> {
    // SAFETY: passed on from the caller.
    let argv = unsafe { array_mut(argv, natural(*argc, "argc")?, "argv") }?;
    // SAFETY: as above.
    let words = argv.iter().map(|&word| unsafe { CStr::from_ptr(word) }.to_str().unwrap_or(""));
    let (arguments, others) = Arguments::parse(&words.collect::<Vec<_>>())?;
    for index in 0..argv.len() {
        argv[index] = others.get(index).map_or(ptr::null_mut(), |&position| argv[position]);
    }
    *argc = others.len() as c_int;
    Ok(arguments)
}

export! {
    fn QMP_init_msg_passing(
        argc: Option<&mut c_int>,
        argv: Option<&mut *mut *mut c_char>,
        required: c_int,
        provided: Option<&mut c_int>,
    ) -> Status {
        let arguments = match (argc, argv) {
            // SAFETY: they are `main`'s.
            (Some(argc), Some(argv)) => unsafe { take_arguments(argc, *argv) }?,
            _ => Arguments::default(),
        };
        let twice = |_| Status::INVALID_OP.because("a process initializes QMP only once");
        ARGUMENTS.set(arguments.clone()).map_err(twice)?;
        let messenger = Messenger::new(Endpoint::init()?)?;
        let [allocated, job, default] = Communicator::initial(messenger.endpoint(), &arguments)?;
        ALLOCATED.set(leak(allocated));
        JOB.set(leak(job));
        DEFAULT.set(leak(default));
        MESSENGER.0.store(Box::into_raw(Box::new(messenger)), Release);
        if let Some(provided) = provided {
            *provided = required;
        }
        Ok(())
    }

    fn QMP_is_initialized() -> Bool {
        Ok(MESSENGER.get().is_ok())
    }

    fn QMP_finalize_msg_passing() -> () {
        let messenger = MESSENGER.0.swap(ptr::null_mut(), AcqRel);
        // SAFETY: it came from a box, and the program makes no other call meanwhile.
        let messenger = (!messenger.is_null()).then(|| unsafe { Box::from_raw(messenger) });
        Ok(messenger.map_or(Ok(()), |messenger| messenger.finalize())?)
    }

    fn QMP_comm_get_allocated() -> *const Communicator {
        Ok(ALLOCATED.0.load(Acquire).cast_const())
    }

    fn QMP_comm_get_job() -> *const Communicator {
        Ok(JOB.0.load(Acquire).cast_const())
    }

    fn QMP_comm_get_default() -> *const Communicator {
        Ok(DEFAULT.0.load(Acquire).cast_const())
    }

    fn QMP_comm_set_allocated(comm: Comm) -> Status {
        given(comm).map(|comm| ALLOCATED.set(comm))
    }

    fn QMP_comm_set_job(comm: Comm) -> Status {
        given(comm).map(|comm| JOB.set(comm))
    }

    fn QMP_comm_set_default(comm: Comm) -> Status {
        given(comm).map(|comm| DEFAULT.set(comm))
    }

    fn QMP_comm_split(
        comm: Comm,
        color: c_int,
        key: c_int,
        part: *mut *mut Communicator,
    ) -> Status {
        let part = required(ptr::NonNull::new(part), "the place for the new communicator")?;
        MESSENGER.get()?;
        let made = given(comm)?.split(color, key)?;
        // SAFETY: the caller gave room for a pointer.
        unsafe { part.write(made.map_or(ptr::null_mut(), |made| Box::into_raw(Box::new(made)))) };
        Ok(())
    }

    fn QMP_comm_free(comm: *mut Communicator) -> Status {
        // One that is still in use stays, so that the calls which rely on it keep working.
        if !comm.is_null()
            && [&ALLOCATED, &JOB, &DEFAULT].iter().all(|it| it.0.load(Acquire) != comm)
        {
            // SAFETY: it came from a box, and the program has done with it.
            drop(unsafe { Box::from_raw(comm) });
        }
        Ok(())
    }

    fn QMP_comm_get_number_of_colors(comm: Comm) -> c_int {
        Ok(given(comm)?.colors)
    }

    fn QMP_comm_get_color(comm: Comm) -> c_int {
        Ok(given(comm)?.color)
    }

    fn QMP_comm_get_key(comm: Comm) -> c_int {
        Ok(given(comm)?.key)
    }

    fn QMP_get_number_of_jobs() -> c_int {
        Ok(JOB.get()?.colors)
    }

    fn QMP_get_job_number() -> c_int {
        Ok(JOB.get()?.color)
    }

    fn QMP_get_number_of_nodes, QMP_comm_get_number_of_nodes(comm) -> c_int {
        Ok(comm.nodes())
    }

    fn QMP_get_node_number, QMP_comm_get_node_number(comm) -> c_int {
        Ok(comm.node())
    }

    fn QMP_is_primary_node, QMP_comm_is_primary_node(comm) -> Bool {
        Ok(comm.node() == 0)
    }

    fn QMP_io_node(node: c_int) -> c_int {
        Ok(node)
    }

    fn QMP_master_io_node() -> c_int {
        Ok(0)
    }

    fn QMP_version_str() -> *const c_char {
        Ok(c"2.5.3".as_ptr())
    }

    fn QMP_version_int() -> c_int {
        Ok(2_005_003)
    }
}

/// Programs call it to learn whether there is an MPI, so it prints nothing.
#[unsafe(no_mangle)]
extern "C" fn QMP_get_hidden_comm(_: Comm, hidden: Option<&mut *mut c_void>) -> Status {
    if let Some(hidden) = hidden {
        *hidden = ptr::null_mut();
    }
    Status::NOTSUPPORTED
}

/// The launcher ends the other ranks, or they learn that this one is dead.
#[unsafe(no_mangle)]
extern "C" fn QMP_abort(status: c_int) -> ! {
    complain(format_args!("abort: {status}"));
    std::process::exit(status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn QMP_abort_string(status: c_int, message: *const c_char) -> ! {
    if !message.is_null() {
        // SAFETY: the caller's string.
        complain(unsafe { CStr::from_ptr(message) }.to_string_lossy());
    }
    QMP_abort(status)
}
