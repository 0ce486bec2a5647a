//! Random fields. A value depends only on the seed and the site, never on which rank asks.

use std::array::from_fn;

use fastrand::Rng;
use num_complex::{Complex32, Complex64};

use super::{Coords, Matrix, Spinor};

/// A site's own stream of numbers.
fn stream(seed: u64, site: Coords, purpose: usize) -> impl FnMut(usize) -> Complex64 {
    let absorb = |state: u64, word: usize| Rng::with_seed(state ^ word as u64).u64(..);
    let state = [0, purpose].into_iter().chain(site).fold(seed, absorb);
    let mut random = Rng::with_seed(state);
    move |_| Complex64::new(2. * random.f64() - 1., 2. * random.f64() - 1.)
}

fn single(z: Complex64) -> Complex32 {
    Complex32::new(z.re as f32, z.im as f32)
}

/// A spinor whose real and imaginary parts are uniform in [-1, 1).
pub fn random_spinor(seed: u64, site: Coords) -> Spinor {
    let mut next = stream(seed, site, 4);
    from_fn(|_| from_fn(&mut next).map(single))
}

/// An SU(3) matrix for the link from `site` along `axis`: a hot start.
pub fn random_link(seed: u64, site: Coords, axis: usize) -> Matrix {
    let unit = |row: [Complex64; 3]| {
        let norm = row.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        row.map(|z| z / norm)
    };
    let mut next = stream(seed, site, axis);
    let (a, b): (_, [Complex64; 3]) = (unit(from_fn(&mut next)), from_fn(&mut next));
    let overlap: Complex64 = a.iter().zip(&b).map(|(a, b)| a.conj() * b).sum();
    let b = unit(from_fn(|i| b[i] - overlap * a[i]));
    let c = from_fn(|i| (a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]).conj());
    [a, b, c].map(|row| row.map(single))
}
