// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the netdevs and the RDMA device of each adapter, and gives them their standard names.
//!
//! Devices are found through the adapter's PCI function in sysfs, so users may rename them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cnuas_guest_init::settings::{AdapterSettings, GuestSettings};

use crate::netlink::{rename_rdma_device, Interface};
use crate::read_value;

// Values of a netdev's `type`, from linux/if_arp.h.
const ARPHRD_ETHER: &str = "1";
const ARPHRD_INFINIBAND: &str = "32";

/// The devices that the kernel makes for an adapter.
#[derive(Clone, Copy)]
pub enum DeviceKind {
    Ethernet,
    Rdma,
    /// The netdev of IP over InfiniBand, which exists only on that link layer.
    Ipoib,
}

impl DeviceKind {
    fn sysfs_class(self) -> &'static str {
        match self {
            Self::Ethernet | Self::Ipoib => "net",
            Self::Rdma => "infiniband",
        }
    }

    /// Whether the sysfs folder `device`, which is of the right class, is of this kind.
    fn matches(self, device: &Path) -> bool {
        let attribute = |name| read_value(device.join(name));
        match self {
            Self::Ethernet => attribute("type") == ARPHRD_ETHER,
            Self::Rdma => true,
            // The `iflink` of a child interface, such as ib0.8001, is its parent's index.
            Self::Ipoib => {
                attribute("type") == ARPHRD_INFINIBAND
                    && attribute("iflink") == attribute("ifindex")
            }
        }
    }

    fn rename(self, old: &str, new: &str) -> Result<()> {
        match self {
            Self::Ethernet | Self::Ipoib => Interface::named(old)?.rename(new).map(drop),
            Self::Rdma => rename_rdma_device(old, new),
        }
    }
}

/// One of the guest's adapters.
pub struct Adapter {
    /// 0 for `cnuas0`, and so on.
    pub index: usize,
    pub settings: AdapterSettings,
    rdma_prefix: String,
}

impl Adapter {
    pub fn all(guest: &GuestSettings) -> Vec<Self> {
        let adapters = guest.adapters.iter().copied().enumerate();
        adapters
            .map(|(index, settings)| Self {
                index,
                settings,
                rdma_prefix: guest.rdma_prefix.clone(),
            })
            .collect()
    }

    /// The lab gives each adapter a root port of its own, whose buses are numbered in order from 1.
    pub fn pci_address(&self) -> String {
        format!("0000:{:02x}:00.0", self.index + 1)
    }

    fn pci_function(&self) -> PathBuf {
        Path::new("/sys/bus/pci/devices").join(self.pci_address())
    }

    pub fn has_driver(&self) -> bool {
        self.pci_function().join("driver").exists()
    }

    /// The sysfs folder of the adapter's device of this kind, if the caller's namespace has one.
    pub fn folder(&self, kind: DeviceKind) -> Option<PathBuf> {
        let files = fs::read_dir(self.pci_function().join(kind.sysfs_class())).ok()?;
        files
            .flatten()
            .map(|file| file.path())
            .find(|it| kind.matches(it))
    }

    /// The present name of that device.
    pub fn name(&self, kind: DeviceKind) -> Option<String> {
        Some(self.folder(kind)?.file_name()?.to_str()?.into())
    }

    /// The standard name of the device is this and the adapter's index.
    fn prefix(&self, kind: DeviceKind) -> &str {
        match kind {
            DeviceKind::Ethernet => "eth",
            DeviceKind::Rdma => &self.rdma_prefix,
            DeviceKind::Ipoib => "ib",
        }
    }

    fn standard_name(&self, kind: DeviceKind) -> String {
        format!("{}{}", self.prefix(kind), self.index)
    }

    /// The present name, or the standard name if the device is missing.
    pub fn label(&self, kind: DeviceKind) -> String {
        self.name(kind).unwrap_or_else(|| self.standard_name(kind))
    }

    /// The value of one of the device's files in sysfs; empty if there is none.
    pub fn attribute(&self, kind: DeviceKind, file: &str) -> String {
        let folder = self.folder(kind);
        folder
            .map(|it| read_value(it.join(file)))
            .unwrap_or_default()
    }
}

/// Makes the number in each device's name its adapter's index.
///
/// The kernel gives a new device the lowest free number. That is the wrong one if, say, two
/// adapters change their link layer at once. A name of another form, such as `rail0`, is the
/// user's choice and stays. All names stay if a device that is not ours, such as Soft-RoCE's, has
/// one of the standard names.
pub fn name_in_order(adapters: &[Adapter], kind: DeviceKind) -> Result<()> {
    let ours: Vec<_> = adapters
        .iter()
        .filter_map(|adapter| Some((adapter, adapter.name(kind)?)))
        .collect();
    let is_ours = |name: &str| ours.iter().any(|(_, it)| it == name);
    let class = Path::new("/sys/class").join(kind.sysfs_class());
    let mut standard_names = adapters.iter().map(|it| it.standard_name(kind));
    if standard_names.any(|name| class.join(&name).exists() && !is_ours(&name)) {
        return Ok(());
    }
    let mut misnamed = Vec::new();
    for (adapter, name) in &ours {
        let number = name
            .strip_prefix(adapter.prefix(kind))
            .and_then(|it| it.parse::<usize>().ok());
        if number.is_some_and(|number| number != adapter.index) {
            // Two devices may have each other's names, so each first moves out of the way.
            let temporary = format!("{}{}", adapter.prefix(kind), 1000 + adapter.index);
            kind.rename(name, &temporary)?;
            misnamed.push((temporary, adapter.standard_name(kind)));
        }
    }
    misnamed
        .iter()
        .try_for_each(|(old, new)| kind.rename(old, new))
}
