//! The type 1 container's system calls. vfio-ioctls has them only for the process that opened the
//! container, and maps nothing read-only.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::request_code_none;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use toroid_card::Access;
use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE,
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, VFIO_TYPE,
    vfio_iommu_type1_dma_map, vfio_iommu_type1_dma_unmap, vfio_iommu_type1_info,
};
use zerocopy::{FromBytes, IntoBytes};

use super::Device;

nix::ioctl_readwrite_bad!(
    get_info,
    request_code_none!(VFIO_TYPE, VFIO_BASE + 12),
    vfio_iommu_type1_info
);
nix::ioctl_write_ptr_bad!(
    map_dma,
    request_code_none!(VFIO_TYPE, VFIO_BASE + 13),
    vfio_iommu_type1_dma_map
);
nix::ioctl_readwrite_bad!(
    unmap_dma,
    request_code_none!(VFIO_TYPE, VFIO_BASE + 14),
    vfio_iommu_type1_dma_unmap
);

/// What the kernel says of a container that has no maps yet.
#[derive(Clone, Debug)]
pub(super) struct Geometry {
    pub page_bytes: u64,
    /// The addresses that may be mapped.
    pub ranges: Vec<Range<u64>>,
    pub entries: u32,
    /// A read-only pin follows the process's later writes. Before Linux 6.2 it could be left with
    /// the old copy of a copy-on-write page.
    pub read_pins_are_coherent: bool,
}

/// An IOMMU, as the kernel offers it.
pub(super) trait Iommu {
    fn geometry(&self) -> io::Result<Geometry>;

    /// The most bytes that the process may pin, if there is a limit.
    fn pin_limit(&self) -> Option<u64>;

    /// Pins whole pages from `host` on, and lets the card reach them at `bus`.
    ///
    /// # Safety
    /// As for [`ContextBus::dma_map`](toroid_card::ContextBus::dma_map).
    unsafe fn map(&self, bus: Range<u64>, host: u64, access: Access) -> io::Result<()>;

    /// Removes every map in the range, whichever process made it.
    fn unmap(&self, bus: Range<u64>) -> io::Result<()>;
}

/// The most bytes that this process may pin, if there is a limit.
pub fn memlock_limit() -> Option<u64> {
    let exempt =
        capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

fn field<T: FromBytes>(info: &[u8], at: usize) -> io::Result<T> {
    let value = info.get(at..).and_then(|rest| T::read_from_prefix(rest).ok());
    Ok(value.ok_or(io::ErrorKind::InvalidData)?.0)
}

/// Where the body of a capability starts, after its id, version and link.
fn capability(info: &[u8], id: u32) -> io::Result<usize> {
    let mut at: u32 = field(info, offset_of!(vfio_iommu_type1_info, cap_offset))?;
    while at != 0 {
        if u32::from(field::<u16>(info, at as usize)?) == id {
            return Ok(at as usize + 8);
        }
        at = field(info, at as usize + 4)?;
    }
    Err(io::Error::other("the kernel does not report them before Linux 5.10"))
}

impl Iommu for Device {
    fn geometry(&self) -> io::Result<Geometry> {
        // Room for 4,000 ranges, where hosts have a handful.
        let mut words = vec![0u64; 8192];
        words[0] = size_of_val(&words[..]) as u64;
        // SAFETY: the buffer is aligned, and as long as its first field says.
        unsafe { get_info(self.container.as_raw_fd(), words.as_mut_ptr().cast()) }?;
        let info = words.as_bytes();
        let list = capability(info, VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE)?;
        let range = |index| {
            let [first, last] = field::<[u64; 2]>(info, list + 8 + 16 * index)?;
            Ok(first..last.saturating_add(1))
        };
        let page_sizes: u64 = field(info, offset_of!(vfio_iommu_type1_info, iova_pgsizes))?;
        let system = nix::sys::utsname::uname()?;
        let release = system.release().to_string_lossy();
        let version = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
        Ok(Geometry {
            page_bytes: (page_sizes & page_sizes.wrapping_neg())
                .max(rustix::param::page_size() as u64),
            ranges: (0..field::<u32>(info, list)? as usize)
                .map(range)
                .collect::<io::Result<_>>()?,
            entries: field(info, capability(info, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL)?)?,
            read_pins_are_coherent: version.ge([6, 2]),
        })
    }

    fn pin_limit(&self) -> Option<u64> {
        memlock_limit()
    }

    unsafe fn map(&self, bus: Range<u64>, host: u64, access: Access) -> io::Result<()> {
        let write = if access == Access::Write { VFIO_DMA_MAP_FLAG_WRITE } else { 0 };
        let request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags: VFIO_DMA_MAP_FLAG_READ | write,
            vaddr: host,
            iova: bus.start,
            size: bus.end - bus.start,
        };
        // SAFETY: the kernel only reads the request, and the caller vouches for the memory.
        unsafe { map_dma(self.container.as_raw_fd(), &request) }?;
        Ok(())
    }

    fn unmap(&self, bus: Range<u64>) -> io::Result<()> {
        let mut request = vfio_iommu_type1_dma_unmap {
            argsz: size_of::<vfio_iommu_type1_dma_unmap>() as u32,
            iova: bus.start,
            size: bus.end - bus.start,
            ..Default::default()
        };
        // SAFETY: with no flags, the kernel writes only inside the request.
        unsafe { unmap_dma(self.container.as_raw_fd(), &mut request) }?;
        Ok(())
    }
}
