// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter in a guest: `cnuas-load`, and the addresses that follow its link layer.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{bail, Context, Result};
use cnuas_guest_init::settings::{ExpectedLink, GuestSettings};
use rustix::io::Errno;
use rustix::net::netlink::{SocketAddrNetlink, KOBJECT_UEVENT};
use rustix::net::{bind, recv, socket_with, AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::system::{finit_module, uname};

use crate::netlink::Interface;
use crate::{complain, read_settings, read_value, write_value};

pub const MTU: u32 = 9000;
/// The status of `cnuas-load` when the driver works and the link does not.
pub const NO_LINK: u8 = 2;

const DEVICE: &str = "/sys/class/infiniband/cnuas0";
/// A file that exists while the addresses are on `ib0`.
const MOVED: &str = "/run/cnuas-infiniband";

/// `cnuas-load [net]`: loads whichever module is missing, configures `eth0` or `ib0`, and waits until
/// `cnuas0` can be used. With `net` it leaves `cnuas_ib` alone.
pub fn load_command(arguments: &[OsString]) -> Result<ExitCode> {
    let only_net = match arguments {
        [] => false,
        [word] if word == "net" => true,
        _ => bail!("usage: cnuas-load [net]"),
    };
    let settings = read_settings()?;
    load_net(&settings)?;
    let link = if only_net {
        await_carrier("eth0")
    } else {
        load_ib(&settings)?;
        await_link(&settings)
    };
    Ok(link.map_or_else(
        |error| {
            complain(format_args!("cnuas-load: {error}"));
            ExitCode::from(NO_LINK)
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn load_net(settings: &GuestSettings) -> Result<()> {
    load_module("/usr/lib/cnuas", "cnuas_net")?;
    let name = await_value(
        "the adapter (PCI 1af4:10f8) has no netdev; see dmesg",
        find_netdev,
    )?;
    if name != "eth0" {
        Interface::named(&name)?.rename("eth0")?;
    }
    if is_on_infiniband() {
        Interface::named("eth0")?.set_up(Some(MTU))
    } else {
        use_ethernet(settings)
    }
}

fn load_ib(settings: &GuestSettings) -> Result<()> {
    load_module("/usr/lib/cnuas", "cnuas_ib")?;
    await_that("there is no cnuas0; see dmesg", || {
        !port("link_layer").is_empty()
    })?;
    if is_on_infiniband() {
        use_infiniband(settings)?;
    }
    Ok(())
}

fn await_link(settings: &GuestSettings) -> Result<()> {
    let is_active = || port("state") == "4: ACTIVE";
    if settings.link == ExpectedLink::Down {
        return Ok(());
    }
    if is_on_infiniband() {
        await_that("cnuas0 has no link", || {
            !matches!(&*port("state"), "" | "1: DOWN")
        })?;
        if settings.link == ExpectedLink::Unmanaged && !is_active() {
            return Ok(());
        }
        await_that("no subnet manager has made cnuas0 active", is_active)?;
        return await_carrier("ib0");
    }
    await_carrier("eth0")?;
    await_that("cnuas0 has no active port", is_active)?;
    for gid in [settings.address.to_ipv6_mapped(), settings.address6] {
        let complaint = format!("cnuas0 has no GID for {}", gid.to_canonical());
        await_that(&complaint, || has_gid(gid))?;
    }
    Ok(())
}

fn await_carrier(name: &str) -> Result<()> {
    let has_carrier = || read_value(format!("/sys/class/net/{name}/carrier")) == "1";
    await_that(&format!("{name} has no carrier"), has_carrier)
}

fn await_that(complaint: &str, condition: impl Fn() -> bool) -> Result<()> {
    await_value(complaint, || condition().then_some(()))
}

/// Waits for at least 10 s. It counts attempts, because the clock runs on while a busy host sets the
/// guest aside.
fn await_value<T>(complaint: &str, attempt: impl Fn() -> Option<T>) -> Result<T> {
    for _ in 0..300 {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(50));
    }
    bail!("{complaint}")
}

/// Loads a module that depends on no other, with its parameters from the kernel's command line.
fn load_module(folder: &str, name: &str) -> Result<()> {
    if Path::new("/sys/module").join(name).exists() {
        return Ok(());
    }
    let command_line = read_value("/proc/cmdline");
    let parameters = command_line
        .split(' ')
        .filter_map(|word| word.strip_prefix(name)?.strip_prefix('.'));
    let load = || {
        let parameters = CString::new(parameters.collect::<Vec<_>>().join(" "))?;
        match finit_module(File::open(format!("{folder}/{name}.ko"))?, &parameters, 0) {
            Err(Errno::EXIST) => Ok(()),
            result => anyhow::Ok(result?),
        }
    };
    load().with_context(|| format!("could not load {name}"))
}

fn files_in(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path())
}

/// The name of the adapter's Ethernet interface. IPoIB's belong to the same PCI function.
fn find_netdev() -> Option<String> {
    let is_adapter = |function: &PathBuf| {
        read_value(function.join("modalias")).starts_with("pci:v00001AF4d000010F8")
    };
    let adapters = files_in("/sys/bus/pci/devices").filter(is_adapter);
    let mut netdevs = adapters.flat_map(|function| files_in(function.join("net")));
    // The type is ARPHRD_ETHER.
    let netdev = netdevs.find(|netdev| read_value(netdev.join("type")) == "1")?;
    Some(netdev.file_name()?.to_str()?.into())
}

fn port(attribute: &str) -> String {
    read_value(format!("{DEVICE}/ports/1/{attribute}"))
}

fn is_on_infiniband() -> bool {
    port("link_layer") == "InfiniBand"
}

fn has_gid(gid: Ipv6Addr) -> bool {
    let mut gids = (0..)
        .map(|index| port(&format!("gids/{index}")))
        .take_while(|text| !text.is_empty());
    gids.any(|text| text.parse() == Ok(gid))
}

fn use_ethernet(settings: &GuestSettings) -> Result<()> {
    let _ = fs::remove_file(MOVED);
    add_addresses(&Interface::named("eth0")?, Some(MTU), settings)
}

/// IPoIB needs no active port for this: it joins its groups whenever a subnet manager appears.
fn use_infiniband(settings: &GuestSettings) -> Result<()> {
    fs::create_dir_all("/run")?;
    write_value(MOVED, "")?;
    write_value(
        &format!("{DEVICE}/node_desc"),
        &format!("{} cnuas0", settings.name),
    )?;
    let release = uname().release().to_string_lossy().into_owned();
    load_module(
        &format!("/usr/lib/modules/{release}/kernel/drivers/infiniband/ulp/ipoib"),
        "ib_ipoib",
    )?;
    // The port is in sysfs a little before IPoIB has heard of it.
    await_that("IPoIB has made no ib0", || {
        Interface::named("ib0").is_ok() || !is_on_infiniband()
    })?;
    let ethernet = Interface::named("eth0")?;
    ethernet.remove_address(settings.address.into())?;
    ethernet.remove_address(settings.address6.into())?;
    add_addresses(&Interface::named("ib0")?, None, settings)
}

fn add_addresses(interface: &Interface, mtu: Option<u32>, settings: &GuestSettings) -> Result<()> {
    interface.set_up(mtu)?;
    interface.add_address(settings.address.into())?;
    interface.add_address(settings.address6.into())
}

/// The kernel's announcements of new devices.
pub struct Events(OwnedFd);

impl Events {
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

    /// Keeps the addresses on the interface that suits the link layer. A change of the port's mode
    /// registers `cnuas0` anew.
    pub fn follow(self, settings: &GuestSettings) {
        loop {
            let mut event = [0; 512];
            let is_registration = match recv(&self.0, &mut event, RecvFlags::empty()) {
                Ok(_) => {
                    let summary = event.split(|&byte| byte == 0).next().unwrap_or_default();
                    summary.starts_with(b"add@") && summary.ends_with(b"/infiniband/cnuas0")
                }
                // Events were lost, and one of them may have been.
                Err(errno) => errno == Errno::NOBUFS,
            };
            let result = match is_registration {
                true if is_on_infiniband() => use_infiniband(settings),
                // What a user has done to eth0 outlasts a mere reload of cnuas_ib on Ethernet.
                true if Path::new(MOVED).exists() => use_ethernet(settings),
                _ => Ok(()),
            };
            if let Err(error) = result {
                complain(format_args!("init: {error:#}"));
            }
        }
    }
}
