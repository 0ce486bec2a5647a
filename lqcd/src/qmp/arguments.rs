//! The `-qmp-*` arguments.

use std::ffi::c_int;

use toroid_rdma::Result;

use super::invalid;

/// Each list is empty unless its argument is given.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    /// `-qmp-geom native`: the machine is the torus itself.
    pub native: bool,
    pub geometry: Vec<c_int>,
    pub allocated_map: Vec<c_int>,
    pub logical_map: Vec<c_int>,
    pub jobs: Vec<c_int>,
}

impl Arguments {
    /// Also returns the positions of the words that are the program's own.
    pub fn parse(words: &[&str]) -> Result<(Arguments, Vec<usize>)> {
        let (mut arguments, mut others) = (Arguments::default(), Vec::new());
        let mut words = words.iter().copied().enumerate().peekable();
        while let Some((position, word)) = words.next() {
            let list = match word {
                "-qmp-geom" if words.next_if(|(_, next)| *next == "native").is_some() => {
                    arguments.native = true;
                    continue;
                }
                "-qmp-geom" => &mut arguments.geometry,
                "-qmp-alloc-map" => &mut arguments.allocated_map,
                "-qmp-logic-map" => &mut arguments.logical_map,
                "-qmp-job" => &mut arguments.jobs,
                _ if word.starts_with("-qmp-") => {
                    return Err(invalid(format_args!(
                        "{word} is not -qmp-geom, -qmp-alloc-map, -qmp-logic-map or -qmp-job"
                    )));
                }
                _ => {
                    others.push(position);
                    continue;
                }
            };
            list.clear();
            while let Some(number) = words.peek().and_then(|(_, next)| next.parse().ok()) {
                list.push(number);
                words.next();
            }
            if list.is_empty() {
                return Err(invalid(format_args!("{word} needs numbers, with spaces between")));
            }
        }
        Ok((arguments, others))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_own_words_are_left() {
        let words = ["a.out", "-qmp-geom", "1", "2", "in", "-qmp-job", "1", "2", "-v"];
        let (arguments, others) = Arguments::parse(&words).unwrap();
        assert_eq!((arguments.geometry, arguments.jobs), (vec![1, 2], vec![1, 2]));
        assert_eq!(others, [0, 4, 8]);
    }

    #[test]
    fn a_misspelt_or_empty_argument_is_refused_by_name() {
        for words in [["-qmp-goem", "2"], ["-qmp-geom", "2x2"]] {
            assert!(Arguments::parse(&words).unwrap_err().to_string().starts_with(words[0]));
        }
    }
}
