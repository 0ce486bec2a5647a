//! The arithmetic of Dslash.
//!
//! A vector holds the hop from the site ahead in its low quad and the hop from the site behind in
//! its high one, so a block of any shape is vectorised, and a site's result has the same bits on
//! any decomposition.
//!
//! In the DeGrand-Rossi basis a gamma matrix is `[[0, A], [A^†, 0]]`. With `s = ±1`, the upper half
//! of `(1 + s gamma) psi` is `h = upper + s A lower`, and the lower half is `s A^† h`. Only `h` is
//! multiplied by the link, and only `h` crosses to a neighbour.

use super::simd::{Kernel, Quad, Simd};

/// Two spins of three colours.
pub type Half = [Quad; 3];

/// A site's spinor: the upper half, then the lower.
pub type Site = [Half; 2];

/// The links ahead of a site in the low quads, and the adjoints of those behind it in the high:
/// axis by axis, row by row.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Links(pub [[Quad; 2]; 18]);

/// For each axis, the sites ahead and behind. Numbers past the last site are ghosts.
pub type Neighbors = [[u32; 2]; 4];

/// For each axis, `A` as a shuffle of a quad and the signs that follow it.
const SPIN: [([usize; 4], Quad); 4] = [
    ([3, 2, 1, 0], [-1., 1., -1., 1.]),
    ([2, 3, 0, 1], [-1., -1., 1., 1.]),
    ([1, 0, 3, 2], [-1., 1., 1., -1.]),
    ([0, 1, 2, 3], [1., 1., 1., 1.]),
];

/// Whether `A^†` is `A` or `-A`.
const ADJOINT: [f32; 4] = [-1., -1., -1., 1.];

/// Dslash, or its adjoint: `s` for the hop from ahead. The hop from behind has the opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The operator itself.
    Plain = -1,
    /// Its Hermitian conjugate.
    Adjoint = 1,
}

impl Form {
    /// The signs of `factor s A`, for both hops.
    fn signs(self, axis: usize, factor: f32) -> [Quad; 2] {
        let ahead = SPIN[axis].1.map(|sign| sign * factor * f32::from(self as i8));
        [ahead, ahead.map(|sign| -sign)]
    }
}

/// Projects the sites that the neighbours need along one axis.
pub struct Project<'a> {
    pub form: Form,
    pub axis: usize,
    /// 0 if the neighbour sees these sites ahead of its own, 1 if behind.
    pub way: usize,
    pub input: &'a [Site],
    pub sites: &'a [u32],
    pub face: &'a mut [Half],
}

impl Kernel for Project<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let signs = simd.load(&[self.form.signs(self.axis, 1.)[self.way]; 2]);
        for (half, &site) in self.face.iter_mut().zip(self.sites) {
            let site = &self.input[site as usize];
            let site = (&site[0], &site[1]);
            for (colour, quad) in half.iter_mut().enumerate() {
                *quad = simd.split(project(simd, self.axis, signs, [site; 2], colour))[0];
            }
        }
    }
}

#[inline(always)]
fn project<S: Simd>(
    simd: S,
    axis: usize,
    signs: S::Vector,
    [ahead, behind]: [(&Half, &Half); 2],
    colour: usize,
) -> S::Vector {
    let upper = simd.join(&ahead.0[colour], &behind.0[colour]);
    let lower = simd.join(&ahead.1[colour], &behind.1[colour]);
    simd.mul_add(simd.shuffle(lower, SPIN[axis].0), signs, upper)
}

/// `output = base + scale * Dslash input` on some sites of one parity.
pub struct Hop<'a> {
    pub form: Form,
    pub scale: f32,
    pub base: Option<&'a [Site]>,
    pub input: &'a [Site],
    pub ghosts: &'a [Half],
    pub links: &'a [Links],
    pub neighbors: &'a [Neighbors],
    pub output: &'a mut [Site],
}

/// What is the same for every site, for each axis.
struct Signs<V> {
    project: [V; 4],
    reconstruct: [V; 4],
}

impl Kernel for Hop<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let zero = simd.load(&[[0.; 4]; 2]);
        let scale = simd.load(&[[self.scale; 4]; 2]);
        let mut signs = Signs { project: [zero; 4], reconstruct: [zero; 4] };
        for (axis, adjoint) in ADJOINT.into_iter().enumerate() {
            signs.project[axis] = simd.load(&self.form.signs(axis, 1.));
            signs.reconstruct[axis] = simd.load(&self.form.signs(axis, adjoint));
        }
        let sources = Sources { input: self.input, ghosts: self.ghosts };
        let sites = self.output.iter_mut().zip(self.links).zip(self.neighbors).enumerate();
        for (site, ((output, links), neighbors)) in sites {
            let mut sum = [[zero; 2]; 3];
            add_axis::<S, 0>(simd, &signs, links, sources.at(neighbors[0]), &mut sum);
            add_axis::<S, 1>(simd, &signs, links, sources.at(neighbors[1]), &mut sum);
            add_axis::<S, 2>(simd, &signs, links, sources.at(neighbors[2]), &mut sum);
            add_axis::<S, 3>(simd, &signs, links, sources.at(neighbors[3]), &mut sum);
            let base = self.base.map_or(&[ZERO; 2], |base| &base[site]);
            for (colour, [upper, lower]) in sum.into_iter().enumerate() {
                let base = simd.join(&base[0][colour], &base[1][colour]);
                [output[0][colour], output[1][colour]] =
                    simd.split(simd.mul_add(simd.fold(upper, lower), scale, base));
            }
        }
    }
}

const ZERO: Half = [[0.; 4]; 3];

#[derive(Clone, Copy)]
struct Sources<'a> {
    input: &'a [Site],
    ghosts: &'a [Half],
}

impl<'a> Sources<'a> {
    #[inline(always)]
    fn at(self, [ahead, behind]: [u32; 2]) -> [(&'a Half, &'a Half); 2] {
        [self.halves(ahead as usize), self.halves(behind as usize)]
    }

    /// A ghost is projected already, which a lower half of zero leaves as it is.
    #[inline(always)]
    fn halves(self, number: usize) -> (&'a Half, &'a Half) {
        match self.input.get(number) {
            Some([upper, lower]) => (upper, lower),
            None => (&self.ghosts[number - self.input.len()], &ZERO),
        }
    }
}

/// Adds both hops along an axis to the upper and lower halves of each colour.
#[inline(always)]
fn add_axis<S: Simd, const AXIS: usize>(
    simd: S,
    signs: &Signs<S::Vector>,
    links: &Links,
    sites: [(&Half, &Half); 2],
    sum: &mut [[S::Vector; 2]; 3],
) {
    let half = [
        project(simd, AXIS, signs.project[AXIS], sites, 0),
        project(simd, AXIS, signs.project[AXIS], sites, 1),
        project(simd, AXIS, signs.project[AXIS], sites, 2),
    ];
    let rows = [
        row_times(simd, links, 18 * AXIS, half),
        row_times(simd, links, 18 * AXIS + 6, half),
        row_times(simd, links, 18 * AXIS + 12, half),
    ];
    for ([upper, lower], row) in sum.iter_mut().zip(rows) {
        *upper = simd.add(*upper, row);
        *lower = simd.mul_add(simd.shuffle(row, SPIN[AXIS].0), signs.reconstruct[AXIS], *lower);
    }
}

/// The product of a half spinor with the row of a link that starts at the `first` number.
#[inline(always)]
fn row_times<S: Simd>(simd: S, links: &Links, first: usize, half: [S::Vector; 3]) -> S::Vector {
    let (real, imaginary) = (dot(simd, links, first, half), dot(simd, links, first + 1, half));
    simd.mul_add(simd.shuffle(imaginary, [1, 0, 3, 2]), simd.load(&[[-1., 1., -1., 1.]; 2]), real)
}

#[inline(always)]
fn dot<S: Simd>(simd: S, links: &Links, first: usize, half: [S::Vector; 3]) -> S::Vector {
    let sum = simd.mul(spread(simd, links, first), half[0]);
    let sum = simd.mul_add(spread(simd, links, first + 2), half[1], sum);
    simd.mul_add(spread(simd, links, first + 4), half[2], sum)
}

#[inline(always)]
fn spread<S: Simd>(simd: S, links: &Links, number: usize) -> S::Vector {
    simd.shuffle(simd.load(&links.0[number / 4]), [number % 4; 4])
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::super::simd::{Portable, dispatch};
    use super::*;

    #[test]
    fn portable_vectors_give_the_same_bits_as_the_processors() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut quad = |_| from_fn(|_| random.f32() - 0.5);
        let input: [Site; 7] = from_fn(|_| from_fn(|_| from_fn(&mut quad)));
        let ghosts = [from_fn(&mut quad)];
        let links = [Links(from_fn(|_| from_fn(&mut quad)))];
        let (mut portable, mut native) = ([[ZERO; 2]], [[ZERO; 2]]);
        let hop = |output| Hop {
            form: Form::Plain,
            scale: 0.3,
            base: Some(&input),
            input: &input,
            ghosts: &ghosts,
            links: &links,
            neighbors: &[[[0, 1], [2, 3], [4, 5], [6, 7]]],
            output,
        };
        hop(&mut portable).run(Portable);
        dispatch(hop(&mut native));
        assert_eq!(portable, native);
        assert_ne!(native, [[ZERO; 2]]);
    }
}
