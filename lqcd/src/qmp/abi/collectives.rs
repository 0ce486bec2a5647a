//! Collectives, on the communicator's team.

use std::ffi::{c_int, c_ulong};

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, FloatConvert};
use toroid_rdma::{Number, Op, Result};
use zerocopy::IntoBytes;

use super::clock::timed;
use super::machine::{Comm, MESSENGER, given};
use super::status::{Outcome, Status};
use super::{array, array_mut, natural, required};
use crate::qmp::communicator::Communicator;
use crate::qmp::messenger::Messenger;

#[cfg(target_arch = "x86_64")]
type LongDouble = rustc_apfloat::ieee::X87DoubleExtended;
#[cfg(target_arch = "aarch64")]
type LongDouble = rustc_apfloat::ieee::Quad;

type BinaryFunction = unsafe extern "C" fn(*mut u8, *mut u8);

#[inline(always)]
fn collective(work: impl FnOnce(&Messenger) -> Result<()>) -> Outcome<()> {
    let messenger = MESSENGER.get()?;
    Ok(timed(|| work(messenger))?)
}

/// # Safety
/// There are `count` values.
unsafe fn reduce<T: Number>(
    comm: &Communicator,
    values: *mut T,
    count: c_int,
    op: Op,
) -> Outcome<()> {
    // SAFETY: passed on from the caller.
    let values = unsafe { array_mut(values, natural(count, "the count")?, "the array") }?;
    collective(|_| comm.team.allreduce(values, op))
}

fn reduce_one<T: Number>(comm: &Communicator, value: Option<&mut T>, op: Op) -> Outcome<()> {
    // SAFETY: there is one.
    unsafe { reduce(comm, required(value, "the value")?, 1, op) }
}

fn long_double(bits: u128) -> LongDouble {
    // The rest of the 16 bytes is padding.
    LongDouble::from_bits(bits & u128::MAX >> (128 - LongDouble::BITS))
}

fn sum_long_doubles(comm: &Communicator, values: &mut [u128]) -> Outcome<()> {
    let add = |sums: &mut [u8], terms: &mut [u8]| {
        for (sum, term) in sums.as_chunks_mut().0.iter_mut().zip(terms.as_chunks().0) {
            let [a, b] = [*sum, *term].map(|bytes| long_double(u128::from_ne_bytes(bytes)));
            *sum = (a + b).value.to_bits().to_ne_bytes();
        }
    };
    collective(|messenger| comm.reduce_with(messenger, values.as_mut_bytes(), add))
}

/// Exports the reductions of one number.
macro_rules! reductions {
    ($($name:ident, $twin:ident: $op:ident of $type:ty;)*) => {$(
        export! {
            fn $name, $twin(comm, value: Option<&mut $type>) -> Status {
                reduce_one(comm, value, Op::$op)
            }
        }
    )*};
}

reductions! {
    QMP_sum_int, QMP_comm_sum_int: Sum of c_int;
    QMP_sum_uint64_t, QMP_comm_sum_uint64_t: Sum of u64;
    QMP_sum_float, QMP_comm_sum_float: Sum of f32;
    QMP_sum_double, QMP_comm_sum_double: Sum of f64;
    QMP_max_float, QMP_comm_max_float: Max of f32;
    QMP_max_double, QMP_comm_max_double: Max of f64;
    QMP_min_float, QMP_comm_min_float: Min of f32;
    QMP_min_double, QMP_comm_min_double: Min of f64;
    QMP_xor_ulong, QMP_comm_xor_ulong: Xor of c_ulong;
}

export! {
    fn QMP_barrier, QMP_comm_barrier(comm) -> Status {
        collective(|_| comm.team.barrier())
    }

    fn QMP_broadcast, QMP_comm_broadcast(comm, buffer: *mut u8, len: usize) -> Status {
        // SAFETY: the caller's buffer.
        let bytes = unsafe { array_mut(buffer, len, "the buffer") }?;
        collective(|_| comm.team.broadcast(bytes, 0))
    }

    fn QMP_sum_float_array, QMP_comm_sum_float_array(
        comm,
        values: *mut f32,
        count: c_int,
    ) -> Status {
        // SAFETY: the caller's array.
        unsafe { reduce(comm, values, count, Op::Sum) }
    }

    fn QMP_sum_double_array, QMP_comm_sum_double_array(
        comm,
        values: *mut f64,
        count: c_int,
    ) -> Status {
        // SAFETY: the caller's array.
        unsafe { reduce(comm, values, count, Op::Sum) }
    }

    fn QMP_sum_long_double, QMP_comm_sum_long_double(
        comm,
        value: Option<&mut [u128; 1]>,
    ) -> Status {
        sum_long_doubles(comm, required(value, "the value")?)
    }

    fn QMP_sum_long_double_array, QMP_comm_sum_long_double_array(
        comm,
        values: *mut u128,
        count: c_int,
    ) -> Status {
        // SAFETY: the caller's array.
        sum_long_doubles(comm, unsafe {
            array_mut(values, natural(count, "the count")?, "the array")
        }?)
    }

    fn QMP_sum_double_extended, QMP_comm_sum_double_extended(
        comm,
        value: Option<&mut f64>,
    ) -> Status {
        let value = required(value, "the value")?;
        let wide: LongDouble = Double::from_bits(value.to_bits().into()).convert(&mut false).value;
        let mut sum = [wide.to_bits()];
        sum_long_doubles(comm, &mut sum)?;
        let narrow: Double = long_double(sum[0]).convert(&mut false).value;
        *value = f64::from_bits(narrow.to_bits() as u64);
        Ok(())
    }

    fn QMP_binary_reduction, QMP_comm_binary_reduction(
        comm,
        buffer: *mut u8,
        len: usize,
        function: Option<BinaryFunction>,
    ) -> Status {
        // SAFETY: the caller's buffer.
        let bytes = unsafe { array_mut(buffer, len, "the buffer") }?;
        let function = required(function, "the function")?;
        // SAFETY: the function takes two such buffers.
        let combine =
            |a: &mut [u8], b: &mut [u8]| unsafe { function(a.as_mut_ptr(), b.as_mut_ptr()) };
        collective(|messenger| comm.reduce_with(messenger, bytes, combine))
    }

    fn QMP_comm_alltoall(comm: Comm, output: *mut u8, input: *const u8, each: c_int) -> Status {
        let (team, each) = (&given(comm)?.team, natural(each, "the count")?);
        let len = each * team.size() as usize;
        // SAFETY: the caller's buffers. The team refuses them if they overlap.
        unsafe {
            array(input, len, "the input").and(array(output, len, "the output"))?;
            collective(|_| team.all_to_all_raw(input, output, each))
        }
    }
}
