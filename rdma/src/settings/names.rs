//! The names of the `TOROID_*` variables, and the report of those that are nearly right.

use std::io::Write;
use std::sync::Once;

macro_rules! variables {
    ($($(#[$about:meta])* $name:ident,)*) => {
        $($(#[$about])* pub const $name: &str = concat!("TOROID_", stringify!($name));)*

        const ALL: &[&str] = &[$($name),*];
    };
}

variables! {
    /// What moves the bytes: a [`Fabric`](crate::Fabric), by name.
    FABRIC,
    /// The shape of the torus, such as `4x4x2`.
    TORUS,
    /// How many ranks share each card.
    RANKS_PER_NODE,
    /// Faults to inject: [`FaultSpec`](crate::FaultSpec)s separated by `;`.
    FAULTS,
    /// The seed of the injected faults.
    SEED,
    /// The most memory that a rank may pin, such as `1MiB`.
    PIN_LIMIT,
    /// What a modelled card pays to pin and unpin: a [`PinCost`](crate::PinCost).
    PIN_COST,
    /// `1` promises that transfers' private memory never has a guard region, so it can stay pinned.
    KEEP_PINS,
    /// The vendor and device id of a card, such as `1234:70d1`.
    PCI_ID,
    /// The PCI addresses of this host's cards, in the order of their nodes, with commas between.
    CARDS,
    /// A file that gives each rank's place on the torus.
    MAP,
    /// A file to record a trace in.
    TRACE,
    /// The network interface that reaches the job's other hosts, or several to try, with commas between.
    INTERFACE,
    /// How long a host may be out of reach before its ranks count as dead, such as `20s`.
    HOST_TIMEOUT,
    /// `1` stages GPU memory through the host, even where the card could reach it.
    GPU_STAGING,
    /// For the launcher: how many ranks to start.
    RANKS,
    /// For the launcher: a [`Binding`](crate::launch::Binding), by name.
    BIND,
    /// For the launcher: whether the other ranks live on when one fails.
    KEEP_GOING,
    /// Set by the launcher: this process's rank.
    RANK,
    /// Set by the launcher: where it listens, and the job's secret.
    JOB,
}

/// The variable that `name` was probably meant to be. Others, such as `TOROID_HOME`, are the user's.
fn meant_by(name: &str) -> Option<&'static str> {
    let capitals = name.to_ascii_uppercase();
    if !capitals.starts_with("TOROID") || ALL.contains(&name) {
        return None;
    }
    let distances = ALL.iter().map(|&known| (strsim::damerau_levenshtein(&capitals, known), known));
    let (distance, nearest) = distances.min()?;
    let extended = ALL.iter().copied().filter(|known| capitals.starts_with(&format!("{known}_")));
    if distance <= 2 { Some(nearest) } else { extended.max_by_key(|known| known.len()) }
}

/// Warns of misspelt variables on standard error, once in a process, unless its launcher has.
pub fn report_misspelt() {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        for (name, _) in std::env::vars_os().filter(|_| std::env::var_os(JOB).is_none()) {
            let name = name.to_string_lossy();
            if let Some(meant) = meant_by(&name) {
                let line =
                    format!("toroid: warning: {name} has no effect; did you mean {meant}?\n");
                let _ = std::io::stderr().write_all(line.as_bytes());
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_misses_are_reported_and_the_users_own_names_are_not() {
        assert_eq!(meant_by("TOROID_FABIRC"), Some(FABRIC));
        assert_eq!(meant_by("toroid_torus"), Some(TORUS));
        assert_eq!(meant_by("TOROID_TRACE_FILE"), Some(TRACE));
        assert_eq!(["TOROID_HOME", "TOROID_PREFIX", "PATH", RANK].map(meant_by), [None; 4]);
    }

    #[test]
    fn the_manual_lists_each_variable_once() {
        let page = include_str!("../../../docs/settings.md");
        let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        let (mut listed, mut all) = (Vec::from_iter(rows), ALL.to_vec());
        listed.sort();
        all.sort();
        assert_eq!(listed, all);
    }
}
