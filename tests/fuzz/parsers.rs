//! The parsers of what users write and store. Each must refuse what it cannot read, and never
//! panic, hang or run out of memory.

use std::fmt::{Debug, Display};
use std::io;
use std::str::FromStr;

use toroid_card::pci::PciId;
use toroid_rdma::launch::Binding;
use toroid_rdma::map_file::MapFile;
use toroid_rdma::settings::Bytes;
use toroid_rdma::table::Table;
use toroid_rdma::{Error, ErrorKind, Fabric, FaultSpec, PinCost, Torus};
use toroid_sim::map::Tasks;
use toroid_sim::trace::{Summary, write_perfetto};
use toroid_sim::{Noise, Profile, units};

// Their crates keep these to themselves.
#[path = "../../cli/src/sim/loads.rs"]
mod loads;
#[allow(dead_code)]
#[path = "../../lqcd/src/qmp/arguments.rs"]
mod qmp_arguments;
#[allow(dead_code)]
#[path = "../../cli/src/bench/sizes.rs"]
mod sizes;

fn invalid(message: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Gives `bytes` to the parser of that name, which is also that of a folder of seeds.
pub fn feed(parser: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let table = || Table::new("input", &text);
    match parser {
        "setting" => setting(&text),
        "loads" => {
            let count = text.parse().map_or(1, |loads::Loads(loads)| loads.len());
            assert!((1..=loads::MAX_LOADS).contains(&count));
        }
        "qmp" => drop(qmp_arguments::Arguments::parse(&Vec::from_iter(text.split(' ')))),
        "profile" => drop(text.parse::<Profile>()),
        "noise" => drop(Noise::read(&table())),
        "graph" => drop(Tasks::from_tables(&table(), None)),
        "tasks" => drop(Tasks::from_tables(&Table::new("graph", "0,1,8\n1,2,8"), Some(&table()))),
        "map" => drop(MapFile::parse(table()).and_then(|map| map.layout(map.torus()?))),
        "trace" => trace(bytes),
        _ => panic!("there is no parser `{parser}`"),
    }
}

fn setting(text: &str) {
    survives_printing::<Torus>(text);
    survives_printing::<FaultSpec>(text);
    survives_printing::<PinCost>(text);
    survives_printing::<PciId>(text);
    survives_printing::<Fabric>(text);
    let _ = (text.parse::<Bytes>(), text.parse::<Binding>());
    let _ = (text.parse::<sizes::Sizes>(), text.parse::<sizes::Lattice>());
    let _ = [units::TIME, units::RATE, units::ROOM].map(|units| units.parse(text));
}

/// The launcher prints a setting for its ranks to read.
fn survives_printing<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

fn trace(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(summary) = Summary::of(file.path()) {
        summary.tables(10);
        let _ = write_perfetto(file.path(), &summary, &mut io::sink());
    }
}
