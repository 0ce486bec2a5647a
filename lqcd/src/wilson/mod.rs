//! The Wilson operator `M = 1 - kappa D` on a periodic lattice, in single precision, where
//!
//! ```text
//! (D psi)(x) = sum over mu of  (1 - gamma_mu) U_mu(x) psi(x + mu)
//!                            + (1 + gamma_mu) U_mu(x - mu)^† psi(x - mu)
//! ```
//!
//! ```
//! use toroid_lqcd::wilson::{Wilson, random_link, random_spinor};
//!
//! let endpoint = toroid_rdma::Endpoint::init()?;
//! let mut wilson = Wilson::new(&endpoint, [4, 4, 4, 8], |site, axis| random_link(1, site, axis))?;
//! let source = wilson.field(|site| random_spinor(1, site));
//! let solution = wilson.solve(0.2, &source, 1e-6)?;
//! assert!(solution.true_residual < 1e-5);
//! # Ok::<(), toroid_rdma::Error>(())
//! ```

mod checkerboard;
mod faces;
mod kernel;
mod operator;
mod partition;
mod random;
mod simd;
mod solver;

pub use kernel::Form;
pub use num_complex::Complex32;
pub use operator::{Field, Wilson, Work};
pub use partition::Partition;
pub use random::{random_link, random_spinor};
pub use solver::Solution;

/// A site of the whole lattice, or a lattice's extents: x, y, z and t.
pub type Coords = [usize; 4];

/// A link, by row and column.
pub type Matrix = [[Complex32; 3]; 3];

/// A site's spinor, by spin and colour, in the DeGrand-Rossi basis.
pub type Spinor = [[Complex32; 3]; 4];

/// The conventional count of operations for each site that Dslash writes.
pub const FLOPS_PER_SITE: f64 = 1320.;
