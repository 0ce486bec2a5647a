//! Which CPUs each rank may run on.

use std::collections::BTreeMap;
use std::str::FromStr;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::error::error;
use crate::{Error, Result};

/// How ranks are tied to the CPUs that the launcher itself may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// Each rank gets a share of its own: whole cores while they last, then hardware threads.
    /// Beyond that, no rank is bound.
    #[default]
    Auto,
    /// Every rank may run on all of them.
    None,
}

impl FromStr for Binding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Binding> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Binding::Auto),
            "none" => Ok(Binding::None),
            _ => Err(error!(Invalid, "there is no binding `{name}`: choose auto or none")),
        }
    }
}

impl Binding {
    /// A mask for each rank, or none at all.
    pub(super) fn masks(self, ranks: usize) -> Vec<CpuSet> {
        let (Binding::Auto, Ok(allowed)) = (self, sched_getaffinity(Pid::from_raw(0))) else {
            return Vec::new();
        };
        let mask = |cpus: Vec<usize>| {
            let mut mask = CpuSet::new();
            cpus.into_iter().for_each(|cpu| _ = mask.set(cpu));
            mask
        };
        shares(&cores(&allowed), ranks).into_iter().map(mask).collect()
    }
}

/// The allowed hardware threads of each physical core, package by package.
fn cores(allowed: &CpuSet) -> Vec<Vec<usize>> {
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)) {
        let first_number = |file: &str| -> Option<usize> {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
            std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
        };
        let core = first_number("thread_siblings_list").unwrap_or(cpu);
        cores.entry((first_number("physical_package_id"), core)).or_default().push(cpu);
    }
    cores.into_values().collect()
}

fn shares(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    if ranks <= cores.len() {
        return divide(cores, ranks).map(<[_]>::concat).collect();
    }
    if ranks > cores.concat().len() {
        // A bound rank would wait for its turn while another CPU stood idle.
        return Vec::new();
    }
    // Every core takes one rank before any takes a second.
    let mut tenants = vec![0; cores.len()];
    let seats = (0..).flat_map(|seat| (0..cores.len()).filter(move |at| seat < cores[*at].len()));
    seats.take(ranks).for_each(|core| tenants[core] += 1);
    let split = cores.iter().zip(tenants).flat_map(|(core, tenants)| divide(core, tenants));
    split.map(<[_]>::to_vec).collect()
}

/// Consecutive runs whose lengths differ by at most one.
fn divide<T>(items: &[T], parts: usize) -> impl Iterator<Item = &[T]> {
    let edge = move |part| part * items.len() / parts;
    (0..parts).map(move |part| &items[edge(part)..edge(part + 1)])
}

#[cfg(test)]
mod tests {
    use super::shares;

    #[test]
    fn ranks_get_whole_cores_then_siblings_then_are_left_unbound() {
        let cores = [vec![0, 3], vec![1], vec![2, 5]];
        assert_eq!(shares(&cores, 1), [[0, 3, 1, 2, 5]]);
        assert_eq!(shares(&cores, 2), [vec![0, 3], vec![1, 2, 5]]);
        assert_eq!(shares(&cores, 3), cores);
        assert_eq!(shares(&cores, 4), [vec![0], vec![3], vec![1], vec![2, 5]]);
        assert_eq!(shares(&cores, 5), [[0], [3], [1], [2], [5]]);
        assert!(shares(&cores, 6).is_empty());
    }
}
