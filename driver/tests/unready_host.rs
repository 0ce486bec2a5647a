//! Hosts that are not ready for a card, as their `/sys` and `/dev` would show them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use toroid_card::pci::PciId;
use toroid_driver::vfio::{Device, Obstacle, PciTree};

const CARD: &str = "0000:01:00.0";
const OTHER: &str = "0000:01:00.1";

struct Host(TempDir);

impl Host {
    /// A card and another maker's device, with no IOMMU and no drivers.
    fn new() -> Host {
        let host = Host(TempDir::new().unwrap());
        for (address, vendor, device) in
            [(CARD, "0x1234\n", "0x70d1\n"), (OTHER, "0x8086\n", "0x10d3\n")]
        {
            host.write(&format!("sys/bus/pci/devices/{address}/vendor"), vendor);
            host.write(&format!("sys/bus/pci/devices/{address}/device"), device);
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn join(&self, address: &str, link: &str, folder: &str, members: &str) {
        let device = self.path(&format!("sys/bus/pci/devices/{address}"));
        symlink(&device, self.path(&format!("{folder}/{members}/{address}"))).unwrap();
        symlink(self.path(folder), device.join(link)).unwrap();
    }

    fn group(&self, address: &str) {
        self.join(address, "iommu_group", "sys/kernel/iommu_groups/9", "devices");
    }

    fn drive(&self, address: &str, driver: &str) {
        self.join(address, "driver", &format!("sys/bus/pci/drivers/{driver}"), "");
    }

    fn tree(&self) -> PciTree {
        PciTree::under(self.0.path(), PciId::default())
    }

    fn assert_refusal(&self, parts: &[&str]) {
        let error =
            Device::open(&self.tree().cards()[0], Duration::ZERO).err().unwrap().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn each_missing_step_is_named_with_the_device_and_the_cure() {
    let host = Host::new();
    host.assert_refusal(&[CARD, "no IOMMU", "intel_iommu=on"]);
    host.group(CARD);
    host.assert_refusal(&["modprobe vfio-pci"]);
    host.path("sys/bus/pci/drivers/vfio-pci/bind");
    host.assert_refusal(&["no driver", &format!("toroid card bind {CARD}")]);
    host.drive(CARD, "vfio-pci");
    host.write("dev/vfio/vfio", "");
    host.assert_refusal(&[CARD, "--device", "dev/vfio/9"]);
    host.write("dev/vfio/9", "");
    host.group(OTHER);
    assert_eq!(host.tree().cards()[0].obstacles(), []);
    host.drive(OTHER, "e1000e");
    host.assert_refusal(&[CARD, "group 9", "e1000e", &format!("{OTHER}/driver/unbind")]);
}

#[test]
fn a_group_that_the_kernel_made_up_is_no_iommu() {
    let host = Host::new();
    host.group(CARD);
    host.write("sys/kernel/iommu_groups/9/name", "vfio-noiommu\n");
    host.assert_refusal(&["no IOMMU"]);
}

#[test]
fn only_devices_with_the_chosen_id_are_cards() {
    let host = Host::new();
    host.drive(OTHER, "vfio-pci");
    let tree = host.tree();
    assert!(tree.bound_cards().is_empty());
    assert_eq!(tree.card("01:00.0").unwrap().address(), CARD);
    for address in [OTHER, "../devices/0000:01:00.0", ""] {
        assert!(matches!(tree.card(address), Err(Obstacle::NotACard { .. })));
    }
    let theirs = PciTree::under(host.0.path(), "8086:10D3".parse().unwrap());
    assert_eq!(theirs.bound_cards()[0].address(), OTHER);
    assert!("8086".parse::<PciId>().unwrap_err().to_string().contains("1234:70d1"));
}
