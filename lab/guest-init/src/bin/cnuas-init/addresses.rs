// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps each adapter's IP addresses on the netdev that suits its link layer: `ethN` or `ibN`.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use cnuas_guest_init::settings::GuestSettings;
use rustix::io::Errno;
use rustix::net::netlink::{SocketAddrNetlink, KOBJECT_UEVENT};
use rustix::net::{bind, recv, socket_with, AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::system::uname;

use crate::devices::DeviceKind::{self, Ethernet, Ipoib, Rdma};
use crate::devices::{name_in_order, Adapter};
use crate::load::{await_that, is_on_infiniband, load_module};
use crate::netlink::Interface;
use crate::{complain, write_value};

pub const MTU: u32 = 9000;

/// Keeps init and `cnuas-load` from renaming and configuring devices at the same time, until the
/// result is dropped. Both react when `cnuas_ib` is loaded.
pub fn lock() -> Result<File> {
    fs::create_dir_all("/run")?;
    let mut options = File::options();
    let file = options
        .append(true)
        .create(true)
        .mode(0o600)
        .open("/run/cnuas-load.lock");
    let file = file.context("cannot open /run/cnuas-load.lock")?;
    file.lock()?;
    Ok(file)
}

/// A file that exists while the adapter's addresses are on its IPoIB netdev.
fn ipoib_flag(adapter: &Adapter) -> String {
    format!("/run/cnuas{}-infiniband", adapter.index)
}

/// Whether the netdev is part of a bond or a bridge. Addresses then belong on that device, and are
/// the user's business.
pub fn is_enslaved(adapter: &Adapter, netdev: DeviceKind) -> bool {
    adapter
        .folder(netdev)
        .is_some_and(|it| it.join("master").exists())
}

fn interface(adapter: &Adapter, netdev: DeviceKind) -> Result<Interface> {
    let name = adapter.name(netdev);
    Interface::named(&name.with_context(|| format!("there is no {}", adapter.label(netdev)))?)
}

pub fn bring_ethernet_up(adapter: &Adapter) -> Result<()> {
    interface(adapter, Ethernet)?.set_up(Some(MTU))
}

pub fn put_on_ethernet(adapter: &Adapter) -> Result<()> {
    let _ = fs::remove_file(ipoib_flag(adapter));
    add_addresses(adapter, Ethernet, Some(MTU))
}

/// Moves the addresses of `adapter`, which is one of `all`, from Ethernet to IPoIB. The port need
/// not be active: IPoIB joins its multicast groups whenever a subnet manager appears.
pub fn put_on_ipoib(adapter: &Adapter, all: &[Adapter], host_name: &str) -> Result<()> {
    write_value(&ipoib_flag(adapter), "")?;
    let device = adapter.label(Rdma);
    write_value(
        &format!("/sys/class/infiniband/{device}/node_desc"),
        &format!("{host_name} {device}"),
    )?;
    let release = uname().release().to_string_lossy().into_owned();
    load_module(
        &format!("/usr/lib/modules/{release}/kernel/drivers/infiniband/ulp/ipoib"),
        "ib_ipoib",
    )?;
    // A port appears in sysfs a little before IPoIB makes its netdev.
    await_that(&format!("IPoIB has made no netdev for {device}"), || {
        adapter.name(Ipoib).is_some() || !is_on_infiniband(adapter)
    })?;
    let named = name_in_order(all, Ipoib);
    let ethernet = interface(adapter, Ethernet)?;
    ethernet.remove_address(adapter.settings.address.into())?;
    ethernet.remove_address(adapter.settings.address6.into())?;
    add_addresses(adapter, Ipoib, None).and(named)
}

fn add_addresses(adapter: &Adapter, netdev: DeviceKind, mtu: Option<u32>) -> Result<()> {
    if is_enslaved(adapter, netdev) {
        return Ok(());
    }
    let interface = interface(adapter, netdev)?;
    interface.set_up(mtu)?;
    interface.add_address(adapter.settings.address.into())?;
    interface.add_address(adapter.settings.address6.into())
}

/// The kernel's announcements of new devices (uevents).
pub struct DeviceEvents(OwnedFd);

impl DeviceEvents {
    pub fn open() -> Result<Self> {
        let socket = socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(KOBJECT_UEVENT),
        )?;
        let kernel_group = 1;
        bind(&socket, &SocketAddrNetlink::new(0, kernel_group))?;
        Ok(Self(socket))
    }

    /// Moves an adapter's addresses whenever its link layer changes, for ever. The driver then
    /// registers a new RDMA device, and the kernel announces that.
    pub fn follow(self, guest: &GuestSettings) {
        let adapters = Adapter::all(guest);
        loop {
            let mut event = [0; 512];
            let received = recv(&self.0, &mut event, RecvFlags::empty());
            // An event starts like `add@/devices/…/0000:01:00.0/infiniband/cnuas0`.
            let summary = event.split(|&byte| byte == 0).next().unwrap_or_default();
            let summary = String::from_utf8_lossy(summary);
            let is_registered = |adapter: &&Adapter| match received {
                Ok(_) => {
                    let folder = format!("/{}/infiniband/", adapter.pci_address());
                    summary.starts_with("add@") && summary.contains(&folder)
                }
                // Events were lost, so any adapter may have a new device.
                Err(errno) => errno == Errno::NOBUFS,
            };
            for adapter in adapters.iter().filter(is_registered) {
                if let Err(error) = follow_link_layer(adapter, &adapters, &guest.name) {
                    complain(format_args!("init: {error:#}"));
                }
            }
        }
    }
}

fn follow_link_layer(adapter: &Adapter, all: &[Adapter], host_name: &str) -> Result<()> {
    let _lock = lock()?;
    // Renaming fails if another adapter's device comes or goes meanwhile. That device's own event
    // puts the names right, but only this event moves this adapter's addresses.
    let named = name_in_order(all, Rdma);
    if is_on_infiniband(adapter) {
        put_on_ipoib(adapter, all, host_name)?;
    } else if Path::new(&ipoib_flag(adapter)).exists() {
        // Without the flag, `cnuas_ib` was only reloaded, and a user's own addresses must stay.
        put_on_ethernet(adapter)?;
    }
    named
}
