//! The program that a user has named.

use std::env;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;

/// The executable file of that name, here or on `PATH`.
pub fn find(name: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let places = env::split_paths(&path).filter(|_| name.components().count() == 1);
    let mut files = places.map(|folder| folder.join(name)).chain([name.into()]);
    files.find(|file| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    })
}

/// Whether it takes `MPI_Init` from a shared library, in C or in Fortran.
pub fn calls_mpi(name: &Path) -> bool {
    let search = || {
        let mut file =
            ElfStream::<AnyEndian, _>::open_stream(File::open(find(name)?).ok()?).ok()?;
        let (symbols, names) = file.dynamic_symbol_table().ok()??;
        let mut imports = symbols.iter().filter_map(|it| names.get(it.st_name as usize).ok());
        imports.find(|name| name.to_ascii_lowercase().starts_with("mpi_init")).map(drop)
    };
    search().is_some()
}
