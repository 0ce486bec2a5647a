//! Lines that name their node.
//!
//! Stable Rust cannot define a variadic function. So each is a few instructions that save the
//! argument registers, from which a `va_list` is made as the platform's ABI lays it out.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use nix::libc::{self, FILE};

use super::machine::ALLOCATED;

unsafe extern "C" {
    static stdout: *mut FILE;
    static stderr: *mut FILE;
    fn vasprintf(text: *mut *mut c_char, format: *const c_char, arguments: *mut VaList) -> c_int;
}

/// The general registers, then the vector registers, then the arguments on the stack.
#[cfg(target_arch = "x86_64")]
#[repr(C)]
struct VaList(u32, u32, *const u8, *const usize);

#[cfg(target_arch = "x86_64")]
fn va_list(registers: *const usize, stack: *const u8, named: u8) -> VaList {
    VaList(8 * u32::from(named), 48, stack, registers)
}

#[cfg(target_arch = "x86_64")]
macro_rules! save_registers_and_call {
    ($target:path) => {
        std::arch::naked_asm!(
            "sub rsp, 184",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
            "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            r"movaps [rsp + 48 + 16 * \n], xmm\n",
            ".endr",
            "mov rdi, rsp; lea rsi, [rsp + 192]; call {}",
            "add rsp, 184; ret",
            sym $target,
        )
    };
}

#[cfg(target_arch = "aarch64")]
#[repr(C)]
struct VaList(*const u8, *const usize, *const usize, i32, i32);

#[cfg(target_arch = "aarch64")]
fn va_list(registers: *const usize, stack: *const u8, named: u8) -> VaList {
    let ends = (registers.wrapping_add(8), registers.wrapping_add(24));
    VaList(stack, ends.0, ends.1, 8 * i32::from(named) - 64, -128)
}

#[cfg(target_arch = "aarch64")]
macro_rules! save_registers_and_call {
    ($target:path) => {
        std::arch::naked_asm!(
            "stp x29, x30, [sp, #-208]!; mov x29, sp",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            r"str x\n, [sp, #16 + 8 * \n]; str q\n, [sp, #80 + 16 * \n]",
            ".endr",
            "add x0, sp, #16; add x1, sp, #208; bl {}",
            "ldp x29, x30, [sp], #208; ret",
            sym $target,
        )
    };
}

/// `$stream` may use the first argument, and the format is the last of the `$named`.
macro_rules! variadic {
    ($($name:ident, $named:literal, $tag:literal, |$first:pat_param| $stream:expr;)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn body(registers: *const usize, stack: *const u8) -> c_int {
                let mut arguments = va_list(registers, stack, $named);
                // SAFETY: the registers were saved there, and hold what the prototype says.
                unsafe {
                    let $first = *registers.cast::<*mut FILE>();
                    let format = *registers.add($named - 1).cast();
                    print_formatted($stream, $tag, format, &mut arguments)
                }
            }
            save_registers_and_call!(body)
        }
    )*};
}

variadic! {
    QMP_printf, 1, "", |_| stdout;
    QMP_info, 1, " info", |_| stdout;
    QMP_error, 1, " error", |_| stderr;
    QMP_fprintf, 2, "", |stream| stream;
}

/// # Safety
/// As for `vfprintf`.
unsafe fn print_formatted(
    stream: *mut FILE,
    tag: &str,
    format: *const c_char,
    arguments: &mut VaList,
) -> c_int {
    let mut text = ptr::null_mut();
    // SAFETY: passed on from the caller; `text` is valid if the length is.
    unsafe {
        let len = vasprintf(&mut text, format, arguments);
        if len >= 0 {
            print_line(stream, tag, CStr::from_ptr(text));
            libc::free(text.cast());
        }
        len
    }
}

/// # Safety
/// `stream` is open.
unsafe fn print_line(stream: *mut FILE, tag: &str, text: &CStr) {
    let (node, nodes) = ALLOCATED.get().map_or((0, 0), |comm| (comm.node(), comm.nodes()));
    let host = nix::unistd::gethostname().unwrap_or_default();
    let mut line = format!("QMP m{node},n{nodes}@{}{tag}: ", host.display()).into_bytes();
    line.extend(text.to_bytes().iter().chain(b"\n"));
    // SAFETY: the line has that many bytes. One call keeps it whole among other ranks' lines.
    unsafe { libc::fwrite(line.as_ptr().cast(), 1, line.len(), stream) };
}

pub fn complain(message: impl Display) {
    // SAFETY: C's standard error is open.
    unsafe { print_line(stderr, " error", &CString::new(message.to_string()).unwrap_or_default()) };
}

#[unsafe(no_mangle)]
extern "C" fn QMP_verbose(level: c_int) -> c_int {
    static LEVEL: AtomicI32 = AtomicI32::new(0);
    LEVEL.swap(level, Relaxed)
}
