//! The Wilson operator against what physics says of it, on whole and on divided lattices.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::f32::consts::TAU;

use toroid_lqcd::wilson::{
    Complex32 as C, Coords, Form, Matrix, Spinor, Wilson, random_link, random_spinor,
};
use toroid_rdma::{Endpoint, Fabric, Layout, Result, Settings, run_as_threads};

const LATTICE: Coords = [6, 4, 2, 4];
const KAPPA: f32 = 0.2;

/// A whole field.
type Values = BTreeMap<Coords, Spinor>;

fn job(torus: &str, ranks_per_node: u32) -> Settings {
    Settings::new(Layout::new(torus.parse().unwrap(), ranks_per_node).unwrap())
}

/// Blocks with even, odd and unit edges, and neighbours that are one rank or two.
fn jobs() -> [Settings; 5] {
    let mut routed = job("2x1x1", 2);
    routed.fabric = Fabric::Routed;
    [job("1x1x1", 1), job("3x1x1", 1), job("2x2x1", 1), job("1x1x2", 4), routed]
}

fn on_ranks<T: Send>(
    settings: Settings,
    link: impl Fn(Coords, usize) -> Matrix + Sync,
    work: impl Fn(&mut Wilson<'_>) -> Result<T> + Sync,
) -> Vec<T> {
    let rank = || -> Result<T> {
        let endpoint = Endpoint::init()?;
        let result = work(&mut Wilson::new(&endpoint, LATTICE, &link)?)?;
        endpoint.finalize().map(|()| result)
    };
    run_as_threads(settings, rank).unwrap().into_iter().map(Result::unwrap).collect()
}

fn dslash(
    settings: Settings,
    form: Form,
    link: impl Fn(Coords, usize) -> Matrix + Sync,
    spinor: impl Fn(Coords) -> Spinor + Sync,
) -> Values {
    let parts = on_ranks(settings, link, |wilson| {
        let input = wilson.field(&spinor);
        let mut output = input.clone();
        wilson.dslash(form, &input, &mut output)?;
        Ok(wilson.values(&output).collect::<Vec<_>>())
    });
    parts.into_iter().flatten().collect()
}

fn hot(site: Coords, axis: usize) -> Matrix {
    random_link(1, site, axis)
}

fn noise(site: Coords) -> Spinor {
    random_spinor(2, site)
}

fn assert_close(got: &Values, wanted: impl Fn(Coords) -> Spinor) {
    assert_eq!(got.len(), LATTICE.iter().product::<usize>());
    for (&site, got) in got {
        for (got, wanted) in got.as_flattened().iter().zip(wanted(site).as_flattened()) {
            assert!((got - wanted).norm() < 3e-5, "{got} is not {wanted} at {site:?}");
        }
    }
}

/// The DeGrand-Rossi matrices, as the column and the value of each row's one entry.
fn gamma(axis: usize, psi: Spinor) -> Spinor {
    let (one, i) = (C::ONE, C::I);
    let rows = [
        [(3, i), (2, i), (1, -i), (0, -i)],
        [(3, -one), (2, one), (1, one), (0, -one)],
        [(2, i), (3, -i), (0, -i), (1, i)],
        [(2, one), (3, one), (0, one), (1, one)],
    ];
    rows[axis].map(|(column, value)| psi[column].map(|z| value * z))
}

fn gamma5(psi: Spinor) -> Spinor {
    (0..4).rev().fold(psi, |psi, axis| gamma(axis, psi))
}

fn sum(terms: impl IntoIterator<Item = (C, Spinor)>) -> Spinor {
    let add = |sum: Spinor, (factor, psi): (C, Spinor)| {
        from_fn(|spin| from_fn(|colour| sum[spin][colour] + factor * psi[spin][colour]))
    };
    terms.into_iter().fold(Spinor::default(), add)
}

/// Each row of `rows` is a colour vector.
fn rotated<const N: usize>(matrix: Matrix, rows: [[C; 3]; N]) -> [[C; 3]; N] {
    rows.map(|vector| matrix.map(|row| (0..3).map(|j| row[j] * vector[j]).sum()))
}

fn product(a: Matrix, b: Matrix) -> Matrix {
    from_fn(|i| from_fn(|j| (0..3).map(|k| a[i][k] * b[k][j]).sum()))
}

fn adjoint(matrix: Matrix) -> Matrix {
    from_fn(|i| from_fn(|j| matrix[j][i].conj()))
}

fn shifted(mut site: Coords, axis: usize, steps: isize) -> Coords {
    site[axis] = (site[axis] as isize + steps).rem_euclid(LATTICE[axis] as isize) as usize;
    site
}

/// The definition, with no projection and no checkerboard.
fn plain_dslash(psi: impl Fn(Coords) -> Spinor, site: Coords) -> Spinor {
    sum((0..4).flat_map(|axis| {
        let ahead = rotated(hot(site, axis), psi(shifted(site, axis, 1)));
        let behind = shifted(site, axis, -1);
        let behind = rotated(adjoint(hot(behind, axis)), psi(behind));
        [
            (C::ONE, ahead),
            (-C::ONE, gamma(axis, ahead)),
            (C::ONE, behind),
            (C::ONE, gamma(axis, behind)),
        ]
    }))
}

#[test]
fn dslash_is_its_definition_with_the_same_bits_on_every_decomposition() {
    let [whole, divided @ ..] = jobs().map(|job| dslash(job, Form::Plain, hot, noise));
    assert_close(&whole, |site| plain_dslash(noise, site));
    assert!(divided.iter().all(|values| *values == whole));
}

#[test]
fn a_plane_wave_in_the_free_field_is_multiplied_by_the_dispersion_relation() {
    let momentum: [f32; 4] = from_fn(|axis| TAU * [1., 1., 1., 3.][axis] / LATTICE[axis] as f32);
    let phase = |site: Coords| (0..4).map(|axis| momentum[axis] * site[axis] as f32).sum();
    let wave = |site| sum([(C::cis(phase(site)), noise([0; 4]))]);
    let unit = |_, _| from_fn(|i| from_fn(|j| if i == j { C::ONE } else { C::ZERO }));
    assert_close(&dslash(job("3x2x1", 1), Form::Plain, unit, wave), |site| {
        sum((0..4).flat_map(|axis| {
            let (sin, cos) = momentum[axis].sin_cos();
            [(C::from(2. * cos), wave(site)), (-2. * sin * C::I, gamma(axis, wave(site)))]
        }))
    });
}

#[test]
fn the_adjoint_is_gamma5_dslash_gamma5() {
    let apply = |form, spinor: &(dyn Fn(Coords) -> Spinor + Sync)| {
        dslash(job("2x2x1", 1), form, hot, spinor)
    };
    let (sandwiched, adjoint) =
        (apply(Form::Plain, &|site| gamma5(noise(site))), apply(Form::Adjoint, &noise));
    assert_close(&adjoint, |site| gamma5(sandwiched[&site]));

    let other = |site| random_spinor(3, site);
    let dot = |a: Spinor, b: Spinor| -> C {
        a.as_flattened().iter().zip(b.as_flattened()).map(|(a, b)| a.conj() * b).sum()
    };
    let left: C = adjoint.iter().map(|(&site, &value)| dot(value, other(site))).sum();
    let right: C =
        apply(Form::Plain, &other).iter().map(|(&site, &value)| dot(noise(site), value)).sum();
    assert!((left - right).norm() < 1e-5 * left.norm(), "{left} is not {right}");
}

#[test]
fn a_gauge_transformation_commutes_with_dslash() {
    let gauge = |site| random_link(4, site, 0);
    let link = |site, axis| {
        product(product(gauge(site), hot(site, axis)), adjoint(gauge(shifted(site, axis, 1))))
    };
    let before = dslash(job("1x1x1", 1), Form::Plain, hot, noise);
    let after =
        dslash(job("3x1x2", 1), Form::Plain, link, |site| rotated(gauge(site), noise(site)));
    assert_close(&after, |site| rotated(gauge(site), before[&site]));
}

#[test]
fn the_solution_solves_the_equation_on_every_decomposition() {
    for job in jobs() {
        let parts = on_ranks(job, hot, |wilson| {
            let solution = wilson.solve(KAPPA, &wilson.field(noise), 1e-6)?;
            assert!((1e-8..2e-6).contains(&solution.true_residual), "{}", solution.true_residual);
            Ok(wilson.values(&solution.field).collect::<Vec<_>>())
        });
        let x: Values = parts.into_iter().flatten().collect();
        assert_close(&x, |site| {
            sum([(C::ONE, noise(site)), (KAPPA.into(), plain_dslash(|at| x[&at], site))])
        });
    }
}

#[test]
fn a_source_of_zero_is_solved_and_one_that_is_no_number_is_refused() {
    on_ranks(job("2x1x1", 1), hot, |wilson| {
        let solution = wilson.solve(KAPPA, &wilson.field(|_| Spinor::default()), 1e-6)?;
        assert_eq!((solution.iterations, solution.true_residual), (0, 0.));
        let broken = wilson.field(|_| [[C::from(f32::NAN); 3]; 4]);
        assert!(wilson.solve(KAPPA, &broken, 1e-6).unwrap_err().to_string().contains("NaN"));
        Ok(())
    });
}
