//! Teams, and their collectives.

use std::ffi::{c_int, c_void};

use toroid_rdma::{Op, Result, Scalar, Team};

use crate::endpoint::{AM_NO_RANK, am_endpoint, handle};
use crate::status::{bytes, fail, invalid, null, required, run};

/// Some ranks, numbered from 0, that make the same collective calls in the same order. If they do
/// not, all get AM_EINVAL, except those that agree with a broadcast that has already returned at its
/// root. Different teams' calls are independent.
pub struct am_team {
    _team: Team,
}

/// The type of the numbers in a reduction. None is also an am_op, so swapping the two is refused.
#[repr(C)]
#[allow(dead_code, reason = "C passes them as numbers")]
pub enum am_type {
    AM_INT32 = 16,
    AM_UINT32,
    AM_INT64,
    AM_UINT64,
    AM_FLOAT,
    AM_DOUBLE,
}

/// The operation of a reduction. The last three are bitwise, and for integers.
#[repr(C)]
#[allow(dead_code, reason = "C passes them as numbers")]
pub enum am_op {
    AM_SUM = 0,
    AM_PRODUCT,
    AM_MIN,
    AM_MAX,
    AM_AND,
    AM_OR,
    AM_XOR,
}

/// An `am_team` is only ever a pointer to a [`Team`].
///
/// # Safety
/// `team` is null, or a team that outlives the result.
unsafe fn team_at<'a>(team: *const am_team) -> Result<&'a Team> {
    // SAFETY: passed on from the caller.
    unsafe { team.cast::<Team>().as_ref() }.ok_or_else(|| null("team"))
}

/// # Safety
/// As for [`team_at`].
unsafe fn with_team(team: *const am_team, body: impl FnOnce(&Team) -> Result<()>) -> c_int {
    // SAFETY: passed on from the caller.
    run(|| body(unsafe { team_at(team) }?))
}

/// The team of all ranks, in rank order, on which am_barrier and am_allgather run. It belongs to
/// the endpoint. Null if `ep` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_world(ep: *const am_endpoint) -> *const am_team {
    // SAFETY: the caller's handle.
    let world = unsafe { handle(ep) }.map(|ep| std::ptr::from_ref(ep.endpoint.world()).cast());
    world.map_err(fail).unwrap_or(std::ptr::null())
}

/// Makes a team of the members of `team` that give the same `color`, numbered by `key` and then by
/// their old numbers. It is collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_split(
    team: *const am_team,
    color: u32,
    key: i32,
    part: *mut *mut am_team,
) -> c_int {
    // SAFETY: the caller's team, and its room for a pointer.
    unsafe {
        with_team(team, |team| {
            required(part, "part")?.write(Box::into_raw(Box::new(team.split(color, key)?)).cast());
            Ok(())
        })
    }
}

/// Frees a team from am_team_split, before or after am_finalize. It is not collective, and a null
/// pointer is no error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_free(team: *mut am_team) {
    if !team.is_null() {
        // SAFETY: it came from `am_team_split`, and the caller gives it up.
        drop(unsafe { Box::from_raw(team.cast::<Team>()) });
    }
}

/// The caller's number in the team.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_index(team: *const am_team) -> u32 {
    // SAFETY: the caller's team.
    unsafe { team_at(team) }.map(Team::index).map_err(fail).unwrap_or(AM_NO_RANK)
}

/// How many members it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_size(team: *const am_team) -> u32 {
    // SAFETY: the caller's team.
    unsafe { team_at(team) }.map(Team::size).map_err(fail).unwrap_or(0)
}

/// The rank of a member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_rank_of(team: *const am_team, member: u32) -> u32 {
    // SAFETY: the caller's team.
    let rank = unsafe { team_at(team) }.and_then(|team| team.rank_of(member));
    rank.map_err(fail).map_or(AM_NO_RANK, |rank| rank.0)
}

/// am_barrier on a team.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_barrier(team: *const am_team) -> c_int {
    // SAFETY: the caller's team.
    unsafe { with_team(team, Team::barrier) }
}

/// The first half of a barrier, which does not wait. The card does the rest meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_barrier_notify(team: *const am_team) -> c_int {
    // SAFETY: the caller's team.
    unsafe { with_team(team, Team::barrier_notify) }
}

/// The second half: waits until every member has done the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_barrier_wait(team: *const am_team) -> c_int {
    // SAFETY: the caller's team.
    unsafe { with_team(team, Team::barrier_wait) }
}

/// Replaces each member's `len` bytes by those of member `root`. It may return before other members
/// have called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_broadcast(
    team: *const am_team,
    data: *mut c_void,
    len: usize,
    root: u32,
) -> c_int {
    // SAFETY: the caller's team and memory.
    unsafe { with_team(team, |team| team.broadcast_raw(bytes(data, len, "data")?, len, root)) }
}

/// # Safety
/// As for [`am_reduce`].
unsafe fn reduce(
    team: *const am_team,
    (input, output, count): (*const c_void, *mut c_void, usize),
    (number_type, op): (u32, u32),
    root: Option<u32>,
) -> c_int {
    let body = |team: &Team| {
        let types = am_type::AM_INT32 as u32..=am_type::AM_DOUBLE as u32;
        if !types.contains(&number_type) || op > am_op::AM_XOR as u32 {
            return Err(invalid(format_args!(
                "{number_type} is no am_type, or {op} is no am_op: the type comes first, as in \
                 AM_DOUBLE, AM_SUM"
            )));
        }
        let how = (Scalar::from_bits((number_type - types.start()) as u8), Op::from_bits(op as u8));
        let due = if root.is_none_or(|root| root == team.index()) { count } else { 0 };
        let (input, output) = (bytes(input, count, "input")?, bytes(output, due, "output")?);
        // SAFETY: passed on from the caller.
        unsafe { team.reduce_raw(input, output, count, how, root) }
    };
    // SAFETY: passed on from the caller.
    unsafe { with_team(team, body) }
}

/// Reduces `count` numbers of an am_type by an am_op over the team, element by element. The bits are
/// the same at every member and in every run. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_allreduce(
    team: *const am_team,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    number_type: u32,
    op: u32,
) -> c_int {
    // SAFETY: the caller's team and memory.
    unsafe { reduce(team, (input, output, count), (number_type, op), None) }
}

/// The same, with the result at member `root` alone. The others' `output` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_reduce(
    team: *const am_team,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    number_type: u32,
    op: u32,
    root: u32,
) -> c_int {
    // SAFETY: the caller's team and memory.
    unsafe { reduce(team, (input, output, count), (number_type, op), Some(root)) }
}

/// am_allgather on a team.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_team_allgather(
    team: *const am_team,
    mine: *const c_void,
    all: *mut c_void,
    len_each: usize,
) -> c_int {
    // SAFETY: the caller's team and memory.
    unsafe {
        with_team(team, |team| {
            team.allgather_raw(
                bytes(mine, len_each, "mine")?,
                bytes(all, len_each, "all")?,
                len_each,
            )
        })
    }
}

/// Block j of the `input` of member i becomes block i of the `output` of member j. Blocks have
/// `len_each` bytes, and the two ranges must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn am_alltoall(
    team: *const am_team,
    input: *const c_void,
    output: *mut c_void,
    len_each: usize,
) -> c_int {
    // SAFETY: the caller's team and memory.
    unsafe {
        with_team(team, |team| {
            let input = bytes(input, len_each, "input")?;
            team.all_to_all_raw(input, bytes(output, len_each, "output")?, len_each)
        })
    }
}
