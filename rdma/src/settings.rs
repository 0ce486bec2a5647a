//! The settings of a job, and the `TOROID_*` variables that carry them to its ranks.

use std::fmt::Display;
use std::str::FromStr;

use toroid_card::Torus;

use crate::error::error;
use crate::{Fabric, Layout, Result};

/// What moves the bytes: a [`Fabric`], by name.
pub const FABRIC: &str = "TOROID_FABRIC";
/// The shape of the torus, such as `4x4x2`.
pub const TORUS: &str = "TOROID_TORUS";
/// How many ranks share each card.
pub const RANKS_PER_NODE: &str = "TOROID_RANKS_PER_NODE";
/// Set by the launcher: this process's rank.
pub const RANK: &str = "TOROID_RANK";
/// Set by the launcher: where it listens, and the job's secret.
pub const JOB: &str = "TOROID_JOB";

/// What every rank of a job must agree on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The torus and the ranks on it.
    pub layout: Layout,
    /// What moves the bytes.
    pub fabric: Fabric,
}

impl Settings {
    /// The defaults, for a job of this layout.
    pub fn new(layout: impl Into<Layout>) -> Settings {
        Settings { layout: layout.into(), fabric: Fabric::default() }
    }

    /// The settings that this process's environment gives.
    pub fn from_environment() -> Result<Settings> {
        let torus = variable(TORUS)?.unwrap_or(Torus::SINGLE);
        let layout = Layout::new(torus, variable(RANKS_PER_NODE)?.unwrap_or(1))?;
        Ok(Settings { layout, fabric: variable(FABRIC)?.unwrap_or_default() })
    }

    /// The variables that [`from_environment`](Self::from_environment) turns back into these.
    pub fn to_environment(&self) -> Vec<(&'static str, String)> {
        vec![
            (FABRIC, self.fabric.to_string()),
            (TORUS, self.layout.torus().to_string()),
            (RANKS_PER_NODE, self.layout.ranks_per_node().to_string()),
        ]
    }
}

impl From<Layout> for Settings {
    fn from(layout: Layout) -> Settings {
        Settings::new(layout)
    }
}

impl From<Torus> for Settings {
    fn from(torus: Torus) -> Settings {
        Settings::new(torus)
    }
}

/// The value of an environment variable, unless it is unset or empty.
pub(crate) fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let value = text.to_string_lossy().trim().parse();
    value.map(Some).map_err(|cause| error!(Invalid, "{name}={}: {cause}", text.display()))
}
