//! Logical topologies, and the lattice's layout.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use nix::libc;

use super::machine::{ALLOCATED, ARGUMENTS, DEFAULT, JOB, MESSENGER};
use super::status::{Bool, Outcome, Status};
use super::{array, array_mut, natural};
use crate::qmp::communicator::Communicator;
use crate::qmp::topology::{Topology, dims_for, native};

/// The program may keep a pointer to any layout that it has asked for.
static SUBGRIDS: Mutex<Vec<Vec<c_int>>> = Mutex::new(Vec::new());

pub fn declared(comm: &Communicator) -> Outcome<&Topology> {
    let missing = || Status::INVALID_TOPOLOGY.because("no logical topology has been declared");
    comm.topology.get().ok_or_else(missing)
}

pub fn checked(comm: &Communicator, node: c_int) -> Outcome<c_int> {
    let nodes = comm.nodes();
    let missing =
        || Status::NODE_OUTRANGE.because(format_args!("there is no node {node} of {nodes}"));
    (0..nodes).contains(&node).then_some(node).ok_or_else(missing)
}

fn declare(comm: &Communicator, dims: &[c_int], map: &[c_int]) -> Outcome<()> {
    if dims.is_empty() {
        return Ok(());
    }
    let old = comm.declare(dims, map)?;
    old.map_or(Ok(()), |Topology { dims, .. }| {
        Err(Status::TOPOLOGY_EXISTS
            .because(format_args!("a topology of {dims:?} is declared already")))
    })
}

/// # Safety
/// `dims` has `ndim` numbers.
unsafe fn declare_given(
    comm: &Communicator,
    dims: *const c_int,
    ndim: c_int,
    map: &[c_int],
) -> Outcome<()> {
    if ndim == -1 {
        let (dims, map) = native(MESSENGER.get()?.endpoint().layout());
        return declare(comm, &dims, &map);
    }
    // SAFETY: passed on from the caller.
    declare(comm, unsafe { array(dims, natural(ndim, "ndim")?, "dims") }?, map)
}

/// `-qmp-logic-map` is for the default communicator.
fn default_map(comm: &Communicator) -> &'static [c_int] {
    let is_default = DEFAULT.get().is_ok_and(|default| ptr::eq(default, comm));
    ARGUMENTS.get().filter(|_| is_default).map_or(&[], |arguments| &arguments.logical_map)
}

fn axes(comm: &Communicator) -> c_int {
    comm.topology.get().map_or(0, |topology| topology.dims.len() as c_int)
}

fn dims(comm: &Communicator) -> *const c_int {
    comm.topology.get().map_or(ptr::null(), |topology| topology.dims.as_ptr())
}

fn subgrid<T>(read: impl FnOnce(&Vec<c_int>) -> T) -> Option<T> {
    SUBGRIDS.lock().unwrap_or_else(PoisonError::into_inner).last().map(read)
}

/// # Safety
/// `coords` has room for the topology's dimensions.
unsafe fn write_coords(comm: &Communicator, coords: *mut c_int, node: c_int) -> Outcome<()> {
    let (topology, node) = (declared(comm)?, checked(comm, node)?);
    // SAFETY: passed on from the caller.
    let coords = unsafe { array_mut(coords, topology.dims.len(), "coords") }?;
    coords.iter_mut().zip(topology.coords_of(node)).for_each(|(place, coord)| *place = coord);
    Ok(())
}

export! {
    fn QMP_declare_logical_topology, QMP_comm_declare_logical_topology(
        comm,
        dims: *const c_int,
        ndim: c_int,
    ) -> Status {
        // SAFETY: the caller's array.
        unsafe { declare_given(comm, dims, ndim, default_map(comm)) }
    }

    fn QMP_declare_logical_topology_map, QMP_comm_declare_logical_topology_map(
        comm,
        dims: *const c_int,
        ndim: c_int,
        map: *const c_int,
        nmap: c_int,
    ) -> Status {
        // SAFETY: the caller's arrays.
        unsafe { declare_given(comm, dims, ndim, array(map, natural(nmap, "nmap")?, "map")?) }
    }

    fn QMP_logical_topology_is_declared, QMP_comm_logical_topology_is_declared(comm) -> Bool {
        Ok(comm.topology.get().is_some())
    }

    fn QMP_get_logical_number_of_dimensions, QMP_comm_get_logical_number_of_dimensions(
        comm,
    ) -> c_int {
        Ok(axes(comm))
    }

    fn QMP_get_logical_dimensions, QMP_comm_get_logical_dimensions(comm) -> *const c_int {
        Ok(dims(comm))
    }

    fn QMP_get_logical_coordinates, QMP_comm_get_logical_coordinates(comm) -> *const c_int {
        Ok(declared(comm)?.coords.as_ptr())
    }

    fn QMP_get_logical_coordinates_from, QMP_comm_get_logical_coordinates_from(
        comm,
        node: c_int,
    ) -> *const c_int {
        let (len, node) = (declared(comm)?.dims.len(), checked(comm, node)?);
        // SAFETY: the array is null or long enough, and is the caller's to free.
        unsafe {
            let coords = libc::calloc(len, size_of::<c_int>()).cast();
            write_coords(comm, coords, node).map(|()| coords.cast_const())
        }
    }

    fn QMP_get_logical_coordinates_from2, QMP_comm_get_logical_coordinates_from2(
        comm,
        coords: *mut c_int,
        node: c_int,
    ) -> () {
        // SAFETY: the caller's array.
        unsafe { write_coords(comm, coords, node) }
    }

    fn QMP_get_node_number_from, QMP_comm_get_node_number_from(
        comm,
        coords: *const c_int,
    ) -> c_int {
        let topology = declared(comm)?;
        // SAFETY: the caller's array.
        Ok(topology
            .node_at(unsafe { array(coords, topology.dims.len(), "coords") }?.iter().copied()))
    }

    fn QMP_get_msg_passing_type() -> c_int {
        // QMP_MESH or QMP_SWITCH.
        Ok(c_int::from(ALLOCATED.get()?.topology.get().is_some()))
    }

    fn QMP_get_allocated_number_of_dimensions() -> c_int {
        ALLOCATED.get().map(axes)
    }

    fn QMP_get_allocated_dimensions() -> *const c_int {
        ALLOCATED.get().map(dims)
    }

    fn QMP_get_allocated_coordinates() -> *const c_int {
        Ok(ALLOCATED.get()?.topology.get().map_or(ptr::null(), |topology| topology.coords.as_ptr()))
    }

    fn QMP_get_number_of_job_geometry_dimensions() -> c_int {
        JOB.get().map(axes)
    }

    fn QMP_get_job_geometry() -> *const c_int {
        JOB.get().map(dims)
    }

    fn QMP_layout_grid(lattice: *const c_int, ndim: c_int) -> Status {
        // SAFETY: the caller's array.
        let lattice = unsafe { array(lattice, natural(ndim, "ndim")?, "the lattice") }?;
        let comm = DEFAULT.get()?;
        if comm.topology.get().is_none() {
            let machines = [JOB.get()?, ALLOCATED.get()?].into_iter();
            let dims = match machines
                .filter(|it| it.nodes() == comm.nodes())
                .find_map(|it| it.topology.get())
            {
                Some(machine) => machine.dims.clone(),
                None => dims_for(lattice, comm.nodes())?,
            };
            declare(comm, &dims, default_map(comm))?;
        }
        let share = declared(comm)?.share_of(lattice)?;
        let mut subgrids = SUBGRIDS.lock().unwrap_or_else(PoisonError::into_inner);
        let known = subgrids.extract_if(.., |known| *known == share).next();
        subgrids.push(known.unwrap_or(share));
        Ok(())
    }

    fn QMP_get_subgrid_dimensions() -> *const c_int {
        Ok(subgrid(Vec::as_ptr).unwrap_or(ptr::null()))
    }

    fn QMP_get_number_of_subgrid_sites() -> c_int {
        let sites = subgrid(|edges| {
            edges.iter().try_fold(1, |sites: c_int, &edge| sites.checked_mul(edge))
        });
        sites
            .unwrap_or(Some(0))
            .ok_or_else(|| Status::NOTSUPPORTED.because("the count overflows an int"))
    }
}
