//! Lists of sizes, as users write them.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use toroid_rdma::settings::Bytes;

/// At least one size, none of them zero, in rising order.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<usize>);

impl FromStr for Sizes {
    type Err = Error;

    fn from_str(list: &str) -> Result<Sizes> {
        let mut sizes = Vec::new();
        for item in list.split(',') {
            let (first, last) = item.split_once(':').unwrap_or((item, item));
            let (first, last) = (size(first)?, size(last)?);
            ensure!(first <= last, "the range `{item}` runs backwards");
            let doublings = std::iter::successors(Some(first), |size| size.checked_mul(2));
            sizes.extend(doublings.take_while(|size| *size <= last));
        }
        sizes.sort_unstable();
        sizes.dedup();
        Ok(Sizes(sizes))
    }
}

/// The extents of a lattice in x, y, z and t.
#[derive(Clone, Copy)]
pub struct Lattice(pub [usize; 4]);

impl Lattice {
    pub fn sites(self) -> Sizes {
        Sizes(vec![self.0.into_iter().fold(1, usize::saturating_mul)])
    }
}

impl FromStr for Lattice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Lattice> {
        let extents: Option<Vec<_>> =
            text.split(['x', 'X']).map(|it| it.trim().parse().ok()).collect();
        let extents = extents.and_then(|extents| extents.try_into().ok());
        extents.map(Lattice).context("write four extents, such as 8x8x8x16")
    }
}

fn size(text: &str) -> Result<usize> {
    let size = text
        .parse()
        .ok()
        .and_then(|Bytes(size)| usize::try_from(size).ok())
        .filter(|size| *size > 0);
    size.with_context(|| format!("`{text}` is not a size: write a positive number such as 8 or 4K, or a range such as 8:4K"))
}

#[cfg(test)]
mod tests {
    use super::Sizes;

    #[test]
    fn lists_and_ranges_mix_and_k_is_1024() {
        let sizes: Sizes = "1M, 3:13,4k,6,2KiB".parse().unwrap();
        assert_eq!(sizes.0, [3, 6, 12, 2048, 4096, 1 << 20]);
    }
}
