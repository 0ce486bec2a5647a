//! Task graphs and task files, as users save them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toroid_rdma::map_file::MapFile;
use toroid_rdma::table::Table;
use toroid_sim::map::{Flow, Tasks};

fn read(graph: &str, task_file: Option<&str>) -> Result<Tasks, String> {
    let task_file = task_file.map(|text| Table::new("tasks", text));
    Tasks::from_tables(&Table::new("graph", graph), task_file.as_ref()).map_err(|it| it.to_string())
}

#[test]
fn a_graph_reads_the_same_however_it_was_saved() {
    let clean = read("from,to,bytes\n0,1,1000000\n2,0,5\n", None).unwrap();
    let flows = [Flow { from: 0, to: 1, bytes: 1_000_000 }, Flow { from: 2, to: 0, bytes: 5 }];
    assert_eq!(clean.flows(), flows);
    for saved in [
        "0,1,1e6\n2,0,2\n2,0,3\n1,1,9",
        "\u{feff}sep=;\r\nTraffic;2024;\r\n;;\r\nFROM;To;Bytes (B)\r\n0;1;1000000,00\r\n2;0;5\r\n",
        "bytes\tnote\tdst\tsrc\n1.0E+06\t\"a\tb\"\t1\t0\n5\t\t0\t2",
        "\"from\", \"to\", \"bytes\"\n\"0\", \"1\", \"1000000\"\n\"from\", \"to\", \"bytes\"\n2, 0, 5,",
    ] {
        assert_eq!(read(saved, None).as_ref(), Ok(&clean), "{saved}");
    }
}

#[test]
fn silent_tasks_get_a_place_unless_the_numbers_are_labels() {
    let numbers = |graph, task_file| read(graph, task_file).unwrap().numbers().to_vec();
    assert_eq!(numbers("0,1,1\n1,3,1", None), [0, 1, 2, 3]);
    assert_eq!(numbers("1,2,1\n2,3,1", None), [1, 2, 3]);
    assert_eq!(numbers("100,4000000000,1", None), [100, 4_000_000_000]);
    assert_eq!(numbers("1,2,1", Some("task\n5\n2\n1\n0")), [0, 1, 2, 5]);
}

#[test]
fn a_task_file_gives_loads_or_coordinates_or_both() {
    let tasks = read("0,1,1", Some("Task loads\nY;Load;Task;X\n-2;0,5;1;3\n0;2;0;1,25")).unwrap();
    assert_eq!(tasks.loads(), Some(&[1.0, 0.25][..]));
    assert_eq!(tasks.coords(), Some(&[[1.25, 0.0, 0.0], [3.0, -2.0, 0.0]][..]));
    assert_eq!(read("0,1,1", Some("0,4\n1,1")).unwrap().coords(), None);
    assert_eq!(read("0,1,1", Some("task,x,y,z\n0,4,0,0\n1,1,0,0")).unwrap().loads(), None);
}

#[test]
fn among_semicolons_a_column_that_has_a_decimal_point_settles_the_others() {
    let settled = read("0,1,1", Some("task;load\n0;1.125\n1;4.5")).unwrap();
    assert_eq!(settled.loads(), Some(&[0.25, 1.0][..]));
    let error = read("0,1,1", Some("task;load;x\n0;1.125;0.5\n1;4;1")).unwrap_err();
    assert!(error.contains("load `1.125` may hold a thousands separator"), "{error}");
}

#[test]
fn a_malformed_table_is_refused_by_line() {
    for (graph, task_file, cause) in [
        ("from,to,bytes\n", None, "graph: it names no task"),
        ("from,to,bytes\n0,1,2\n\n0,1", None, "graph: line 4: `bytes` is missing"),
        ("0,1\n1,2", None, "graph: line 1: `bytes` is missing"),
        ("0,1,-5", None, "graph: line 1: bytes `-5` is not a whole number"),
        ("0,1,2\n0,1.5,2", None, "graph: line 2: to `1.5` is not a whole number"),
        ("0,1,2\n#REF!,1,2", None, "graph: line 2: from `#REF!` is not a plain number"),
        ("# bytes,from,to\n5,0,1", None, "graph: line 1: write a header that names from,to,bytes"),
        ("0,1,nan", None, "graph: line 1: bytes `nan` is not a plain number"),
        ("a,b,7\n0,1,2", None, "graph: line 1: from `a` is not a plain number"),
        ("0,1,2\nfrom,to,bytes\n0,1,2", None, "graph: line 2: from `from` is not a plain number"),
        ("0,1,1,024", None, "graph: line 1: 4 cells: write only from,to,bytes"),
        ("0,1,\"1,024\"", None, "graph: line 1: bytes `1,024` may hold a thousands separator"),
        ("from,to,bytes,bytes\n0,1,2,3", None, "graph: line 1: two columns could be `bytes`"),
        ("0\0,\0", None, "graph: this is not UTF-8 text"),
        ("0,1,2", Some("0,1"), "graph: line 1: to `1` is not in the task file"),
        ("0,1,2", Some("0,1\n1,-1"), "tasks: line 2: load `-1` is negative"),
        ("0,1,2", Some("0,1\n0,1"), "tasks: line 2: task `0` is already on line 1"),
        ("0,1,2", Some("task,cpu\n0,1\n1,1"), "tasks: line 2: the header names none of load"),
    ] {
        let error = read(graph, task_file).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_table_panics_a_reader(
        start in prop::sample::select(&["", "from,to,bytes\n", "task;load;x\n", "task x y z\n0 0 0 0\n"]),
        pieces in prop::collection::vec(prop::sample::select(&[
            "0", "1", "2", "0,1,2\n", "1 0 0 0\n", "65535", "4294967295", "18446744073709551616", "1e308", "-", ".",
            ",", ",", ";", " ", "\t", "|", "\n", "\n", "\r", "\"", "#", "\u{feff}", "é", "task", "to", "x", "inf",
        ]), 0..24),
    ) {
        let text = format!("{start}{}", pieces.concat());
        let map = MapFile::parse(Table::new("map", &text)).and_then(|map| map.layout(map.torus()?));
        let errors = [read(&text, None).err(), read("0,0,0", Some(&text)).err(), map.err().map(|it| it.to_string())];
        for error in errors.into_iter().flatten() {
            prop_assert!(["graph: ", "tasks: ", "map: "].iter().any(|name| error.starts_with(name)), "{}", error);
        }
    }
}
