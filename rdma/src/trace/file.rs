//! The pages of a trace file: its header, and the header of each chunk of one rank's records.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use toroid_card::Torus;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::clock::Clock;
use crate::error::error;
use crate::{Error, Layout, Result};

/// The version of the format that this release writes. It reads this one and all before it.
pub const VERSION: u32 = 1;

/// A file is made of these, whatever the host's page is.
pub(super) const PAGE: usize = 4096;

pub(super) const FILE_MAGIC: [u8; 8] = *b"\x89TOROID\n";
pub(super) const CHUNK_MAGIC: [u8; 4] = *b"rank";

/// The longest chunk, which holds a plan with every rank of the largest job.
pub(super) const MAX_CHUNK: usize = 32 << 20;

/// What a trace file says of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The torus that it ran on, and its number of ranks. For their places, see
    /// [`RankInfo`](super::RankInfo).
    pub layout: Layout,
    /// A number that tells the job from others.
    pub job: u32,
    /// Which host wrote the file, from 0.
    pub host: u32,
    /// How many hosts wrote one.
    pub hosts: u32,
    /// When the file's times start, by that host's clock.
    pub started: SystemTime,
    pub(super) clock: Clock,
}

/// The start of a file's first page. The first three fields are the same in every version.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawHeader {
    magic: [u8; 8],
    version: U32,
    /// Of the rest of the page.
    crc: U32,
    dims: [U32; 3],
    ranks_per_node: U32,
    job: U32,
    host: U32,
    hosts: U32,
    zero: U32,
    started: U64,
    clock_origin: U64,
    clock_scale: U64,
}

const CHECKED_FROM: usize = 16;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct ChunkHeader {
    pub magic: [u8; 4],
    pub rank: U32,
    pub node: U32,
    /// How many chunks the rank has had before.
    pub sequence: U32,
    pub pages: U32,
    pub crc: U32,
    /// Zero until the chunk is finished: the bytes of its records, and their CRC above.
    pub seal: U64,
}

impl ChunkHeader {
    pub const BYTES: usize = size_of::<ChunkHeader>();
    pub const SEAL_AT: usize = std::mem::offset_of!(ChunkHeader, seal);

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(ChunkHeader, crc)])
    }

    pub fn seal_of(records: &[u8]) -> u64 {
        records.len() as u64 | u64::from(crc32fast::hash(records)) << 32
    }
}

impl Header {
    /// That of a job on one host that starts now.
    pub fn new(layout: Layout) -> Header {
        let (started, clock) = (SystemTime::now(), Clock::default());
        Header { layout: layout.unseated(), job: 0, host: 0, hosts: 1, started, clock }
    }

    /// Starts a trace at `path`, in place of any other.
    pub fn create(&self, path: &Path) -> Result<()> {
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut page = [0; PAGE];
        let raw = RawHeader {
            magic: FILE_MAGIC,
            version: VERSION.into(),
            crc: U32::ZERO,
            dims: self.layout.torus().dims().map(U32::new),
            ranks_per_node: self.layout.ranks_per_node().into(),
            job: self.job.into(),
            host: self.host.into(),
            hosts: self.hosts.into(),
            zero: U32::ZERO,
            started: (started.as_nanos() as u64).into(),
            clock_origin: self.clock.origin.into(),
            clock_scale: self.clock.scale.into(),
        };
        raw.write_to_prefix(&mut page).expect("it is shorter than a page");
        let crc = crc32fast::hash(&page[CHECKED_FROM..]);
        page[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&crc.to_le_bytes());
        make_room(path)?.write_all(&page).map_err(failed("write", path))
    }

    /// Reads the first page of `file`.
    pub(super) fn read(file: &mut File, path: &Path) -> Result<Header> {
        let mut page = Vec::new();
        file.take(PAGE as u64).read_to_end(&mut page).map_err(failed("read", path))?;
        let name = path.display();
        if page.is_empty() && is_pipe(path) {
            return Err(error!(Invalid, "nothing came through the pipe {name}"));
        }
        if page.is_empty() {
            return Err(error!(Invalid, "{name} is empty: no rank of its job opened an endpoint"));
        }
        if let Some(at) = page.iter().zip(FILE_MAGIC).position(|(&byte, due)| byte != due) {
            return Err(error!(Invalid, "{name} is not a Toroid trace: byte {at} is not one's"));
        }
        let Some((raw, _)) = RawHeader::ref_from_prefix(&page).ok().filter(|_| page.len() == PAGE)
        else {
            return Err(damaged(path, page.len() as u64, "it ends inside its header"));
        };
        let version = raw.version.get();
        if !(1..=VERSION).contains(&version) {
            return Err(error!(
                Invalid,
                "{name} has format version {version}, at byte 8, and this release reads up to \
                 {VERSION}: use a newer one"
            ));
        }
        if raw.crc.get() != crc32fast::hash(&page[CHECKED_FROM..]) {
            return Err(damaged(path, 0, "its header fails its checksum"));
        }
        let torus = Torus::new(raw.dims.map(U32::get)).ok();
        let layout = torus.and_then(|torus| Layout::new(torus, raw.ranks_per_node.get()).ok());
        let (host, hosts) = (raw.host.get(), raw.hosts.get());
        Ok(Header {
            layout: layout
                .filter(|layout| host < hosts && hosts <= layout.size())
                .ok_or_else(|| damaged(path, CHECKED_FROM as u64, "no job has that shape"))?,
            job: raw.job.get(),
            host,
            hosts,
            started: SystemTime::UNIX_EPOCH + Duration::from_nanos(raw.started.get()),
            clock: Clock { origin: raw.clock_origin.get(), scale: raw.clock_scale.get() },
        })
    }
}

/// Leaves an empty file at `path`. Only a trace is replaced, and by a new file, since a job that is
/// still running may have the old one mapped.
pub fn make_room(path: &Path) -> Result<File> {
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if let Ok(old) = fs::metadata(path) {
        if !old.is_file() || old.len() > 0 && !start_of(path, 8)?.eq(&FILE_MAGIC) {
            let name = path.display();
            return Err(error!(Invalid, "{name} exists and is not a trace: name another file"));
        }
        fs::remove_file(path).map_err(failed("replace", path))?;
    }
    File::create_new(path).map_err(failed("create", path))
}

/// Whether `path` is a file that starts as a trace does.
pub fn is_trace(path: &Path) -> bool {
    path.is_file() && start_of(path, FILE_MAGIC.len()).is_ok_and(|start| start == FILE_MAGIC)
}

/// Whether `path` gives its bytes only once.
pub fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_socket())
}

/// Refuses a pipe, for `work` that reads a trace twice.
pub fn check_rereadable(path: &Path, work: &str) -> Result<()> {
    let name = path.display();
    if is_pipe(path) {
        return Err(error!(
            Invalid,
            "{name} is a pipe, and {work} reads the trace twice: save it as a file"
        ));
    }
    Ok(())
}

fn start_of(path: &Path, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(len as u64).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(failed("read", path))
}

/// Tells one build of a program from another: its length, and the CRC of the page that holds its
/// build id. It is `None` for what is not a file that can be read.
pub fn fingerprint(object: &Path) -> Option<u64> {
    let len = fs::metadata(object).ok().filter(fs::Metadata::is_file)?.len();
    Some(len << 32 | u64::from(crc32fast::hash(&start_of(object, PAGE).ok()?)))
}

/// The file that a host writes. Hosts cannot safely append to one.
pub(super) fn path_of_host(path: &Path, host: u32) -> PathBuf {
    if host == 0 { path.into() } else { path.with_added_extension(host.to_string()) }
}

pub(super) fn damaged(path: &Path, at: u64, why: &str) -> Error {
    let name = path.display();
    error!(Invalid, "{name} is damaged at byte {at}: {why}")
}

pub(super) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::during(&format!("{verb} the trace {}", path.display()))(cause)
}
