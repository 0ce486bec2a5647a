//! The few calls that Toroid makes of libpmix, which is loaded at run time.
//!
//! The types and numbers here are those of the PMIx Standard's ABI, the same from version 2 on.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use libloading::Library;
use nix::libc::free;

use crate::error::error;
use crate::{Rank, Result};

/// By this name the loader gives the copy that Open MPI has loaded, if there is one.
const SONAME: &str = "libpmix.so.2";

const EVERY_RANK: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Get =
    unsafe extern "C" fn(&Process, *const c_char, *const Info, usize, &mut *mut Value) -> c_int;

/// One reference to the process's PMIx client, which counts them.
pub(super) struct Session {
    own: Process,
    /// Whether something else in the process, such as MPI, had the client open first.
    pub shared: bool,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, &Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(&Process, usize, &Info, usize) -> c_int,
    get: Get,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Session {
    pub fn open() -> Result<Session> {
        // SAFETY: the signatures are those of pmix.h, and the library is never unloaded.
        let load = || unsafe {
            let library = ManuallyDrop::new(Library::new(SONAME)?);
            let is_open: unsafe extern "C" fn() -> c_int = *library.get(b"PMIx_Initialized")?;
            let init: unsafe extern "C" fn(&mut Process, *const Info, usize) -> c_int =
                *library.get(b"PMIx_Init")?;
            let mut session = ManuallyDrop::new(Session {
                own: Process { namespace: [0; 256], rank: 0 },
                shared: is_open() != 0,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                describe: *library.get(b"PMIx_Error_string")?,
            });
            Ok((init(&mut session.own, null(), 0), session))
        };
        let (status, session) =
            crate::thread::without_signals(load)?.map_err(|cause: libloading::Error| {
                error!(
                    Device,
                    "mpirun or srun started this program, but {cause}: install PMIx, or add the \
                 launcher's lib folder to LD_LIBRARY_PATH"
                )
            })?;
        session.check(status, "reach the launcher")?;
        Ok(ManuallyDrop::into_inner(session))
    }

    pub fn rank(&self) -> Rank {
        Rank(self.own.rank)
    }

    /// The job's name.
    pub fn namespace(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.own.namespace).map_or(&[], CStr::to_bytes)
    }

    /// A count that the launcher keeps for the whole job.
    pub fn job_number(&self, key: &str) -> Result<u32> {
        // SAFETY: `read` has checked the kind.
        self.read(EVERY_RANK, key, UINT32, |data| unsafe { data.number })
    }

    /// Publishes `bytes`, and waits until every rank has published its own.
    pub fn exchange(&self, key: &str, bytes: &[u8]) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let bytes = Bytes { start: bytes.as_ptr(), len: bytes.len() };
        let value = Value { kind: BYTE_OBJECT, data: Data { bytes } };
        let yes = Value { kind: BOOL, data: Data { flag: true } };
        let mut collect = Info { key: [0; 512], flags: 0, value: yes };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let everyone = Process { rank: EVERY_RANK, ..self.own };
        // SAFETY: the arguments outlive the calls, which copy what they keep.
        unsafe {
            self.check((self.put)(GLOBAL_SCOPE, c_key(key).as_ptr(), &value), "publish")?;
            self.check((self.commit)(), "publish")?;
            self.check((self.fence)(&everyone, 1, &collect, 1), "meet the other ranks")
        }
    }

    /// What a rank gave to [`exchange`](Self::exchange), which was not empty.
    pub fn published(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        // SAFETY: `read` has checked the kind. The bytes are the caller's to free.
        self.read(rank.0, key, BYTE_OBJECT, |data| unsafe {
            let copy = std::slice::from_raw_parts(data.bytes.start, data.bytes.len).to_vec();
            free(data.bytes.start as *mut c_void);
            copy
        })
    }

    fn read<T>(&self, rank: u32, key: &str, kind: u16, take: impl Fn(&Data) -> T) -> Result<T> {
        let (process, mut value) = (Process { rank, ..self.own }, null_mut());
        // SAFETY: on success the library gives a value from malloc.
        unsafe {
            let status = (self.get)(&process, c_key(key).as_ptr(), null(), 0, &mut value);
            self.check(status, &format!("read {key}"))?;
            let taken = ((*value).kind == kind).then(|| take(&(*value).data));
            free(value.cast());
            taken.ok_or_else(|| error!(Device, "PMIx gives {key} in an unknown form"))
        }
    }

    fn check(&self, status: c_int, action: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a constant string for any number.
        let cause = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        Err(error!(Device, "cannot {action} through PMIx: {cause}"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: it balances the `PMIx_Init` in `open`.
        unsafe { (self.finalize)(null(), 0) };
    }
}

fn c_key(key: &str) -> CString {
    CString::new(key).expect("keys are the library's own")
}
