//! Lists of loads, as users write them.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

pub const MAX_LOADS: usize = 1000;

/// From one to [`MAX_LOADS`] numbers, in the order given.
#[derive(Clone)]
pub struct Loads(pub Vec<f64>);

impl FromStr for Loads {
    type Err = Error;

    fn from_str(list: &str) -> Result<Loads> {
        let mut loads = Vec::new();
        for item in list.split(',') {
            let numbers: Option<Vec<f64>> =
                item.split(':').map(|it| it.trim().parse().ok()).collect();
            let (first, last, step) = match numbers.as_deref() {
                Some(&[load]) => Some((load, load, 1.)),
                Some(&[first, last, step]) if first <= last && step > 0. => {
                    Some((first, last, step))
                }
                _ => None,
            }
            .with_context(|| {
                format!("`{item}` is neither a load such as 0.2 nor a range such as 0.1:0.9:0.1")
            })?;
            let steps = ((last - first) / step + 1e-9) as usize;
            ensure!(steps < MAX_LOADS - loads.len(), "a sweep has at most {MAX_LOADS} loads");
            loads.extend((0..=steps).map(|at| ((first + at as f64 * step) * 1e9).round() / 1e9));
        }
        Ok(Loads(loads))
    }
}

#[cfg(test)]
mod tests {
    use super::{Loads, MAX_LOADS};

    #[test]
    fn a_range_reaches_its_last_load_despite_rounding() {
        assert_eq!("0.9, 0.1:0.3:0.1".parse::<Loads>().unwrap().0, [0.9, 0.1, 0.2, 0.3]);
    }

    #[test]
    fn any_list_is_refused_or_within_the_limit() {
        let numbers = ["0", "0.5", "1", "999", "-1", "1e-320", "1e308", "inf", "-inf", "nan", ""];
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut list = String::from(dice.choice(numbers).unwrap());
            for _ in 0..dice.usize(..8) {
                list.extend([dice.choice([":", ":", ","]).unwrap(), dice.choice(numbers).unwrap()]);
            }
            let count = list.parse().map_or(1, |Loads(loads)| loads.len());
            assert!((1..=MAX_LOADS).contains(&count), "{list}");
        }
    }
}
