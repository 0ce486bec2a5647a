//! Vectors of two quads. A quad is two complex numbers: one colour of a half spinor.
//!
//! Both kinds round alike, so results do not depend on the processor.

pub type Quad = [f32; 4];

pub trait Simd: Copy {
    type Vector: Copy;

    fn load(self, both: &[Quad; 2]) -> Self::Vector;
    fn join(self, low: &Quad, high: &Quad) -> Self::Vector;
    fn split(self, vector: Self::Vector) -> [Quad; 2];
    /// Picks from each quad by the same indices.
    fn shuffle(self, vector: Self::Vector, indices: [usize; 4]) -> Self::Vector;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The sum of `a`'s quads, and the sum of `b`'s.
    fn fold(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

/// Work that can be done with any kind of vector. `run` must be `#[inline(always)]`.
pub trait Kernel {
    fn run<S: Simd>(self, simd: S);
}

/// Runs a kernel with the widest vectors that the processor has.
pub fn dispatch(kernel: impl Kernel) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || kernel.run(simd),
        );
    }
    kernel.run(Portable);
}

/// Leaves the vectors to the compiler.
#[derive(Clone, Copy)]
pub struct Portable;

#[inline(always)]
fn each(value: impl Fn(usize, usize) -> f32) -> [Quad; 2] {
    std::array::from_fn(|quad| std::array::from_fn(|index| value(quad, index)))
}

impl Simd for Portable {
    type Vector = [Quad; 2];

    #[inline(always)]
    fn load(self, both: &[Quad; 2]) -> [Quad; 2] {
        *both
    }

    #[inline(always)]
    fn join(self, low: &Quad, high: &Quad) -> [Quad; 2] {
        [*low, *high]
    }

    #[inline(always)]
    fn split(self, vector: [Quad; 2]) -> [Quad; 2] {
        vector
    }

    #[inline(always)]
    fn shuffle(self, vector: [Quad; 2], indices: [usize; 4]) -> [Quad; 2] {
        each(|q, i| vector[q][indices[i]])
    }

    #[inline(always)]
    fn mul_add(self, a: [Quad; 2], b: [Quad; 2], c: [Quad; 2]) -> [Quad; 2] {
        each(|q, i| a[q][i].mul_add(b[q][i], c[q][i]))
    }

    #[inline(always)]
    fn mul(self, a: [Quad; 2], b: [Quad; 2]) -> [Quad; 2] {
        each(|q, i| a[q][i] * b[q][i])
    }

    #[inline(always)]
    fn add(self, a: [Quad; 2], b: [Quad; 2]) -> [Quad; 2] {
        each(|q, i| a[q][i] + b[q][i])
    }

    #[inline(always)]
    fn fold(self, a: [Quad; 2], b: [Quad; 2]) -> [Quad; 2] {
        self.add([a[0], b[0]], [a[1], b[1]])
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::__m256;

    use pulp::cast;

    use super::{Quad, Simd};

    impl Simd for pulp::x86::V3 {
        type Vector = __m256;

        #[inline(always)]
        fn load(self, both: &[Quad; 2]) -> __m256 {
            cast(*both)
        }

        #[inline(always)]
        fn join(self, low: &Quad, high: &Quad) -> __m256 {
            self.avx._mm256_set_m128(cast(*high), cast(*low))
        }

        #[inline(always)]
        fn split(self, vector: __m256) -> [Quad; 2] {
            cast(vector)
        }

        #[inline(always)]
        fn shuffle(self, vector: __m256, [a, b, c, d]: [usize; 4]) -> __m256 {
            self.avx
                ._mm256_permutevar_ps(vector, cast([[a as u32, b as u32, c as u32, d as u32]; 2]))
        }

        #[inline(always)]
        fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
            self.fma._mm256_fmadd_ps(a, b, c)
        }

        #[inline(always)]
        fn mul(self, a: __m256, b: __m256) -> __m256 {
            self.avx._mm256_mul_ps(a, b)
        }

        #[inline(always)]
        fn add(self, a: __m256, b: __m256) -> __m256 {
            self.avx._mm256_add_ps(a, b)
        }

        #[inline(always)]
        fn fold(self, a: __m256, b: __m256) -> __m256 {
            let lows = self.avx._mm256_permute2f128_ps::<0x20>(a, b);
            self.add(lows, self.avx._mm256_permute2f128_ps::<0x31>(a, b))
        }
    }
}
