// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas-load`: loads the modules, configures the adapters, and waits for their links and for the
//! GPUs.

use std::ffi::OsString;
use std::net::Ipv6Addr;
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{bail, Result};
use cnuas_guest_init::settings::{ExpectedLink, GuestSettings};
use cnuas_guest_init::{GPU_MODULE, MODULES};

use crate::devices::DeviceKind::{self, Ethernet, Ipoib, Rdma};
use crate::devices::{name_in_order, Adapter};
use crate::{addresses, complain, modprobe, read_settings};

/// The exit status of `cnuas-load` when the driver works and a link does not.
pub const NO_LINK: u8 = 2;

/// The parts of the RDMA core that programs talk to, each with a folder that it makes in sysfs. In
/// the full kernel they are modules, and loading them loads `ib_core` and the rest.
const RDMA_CORE: [(&str, &str); 3] = [
    ("ib_uverbs", "/sys/class/infiniband_verbs"),
    ("ib_umad", "/sys/class/infiniband_mad"),
    ("rdma_ucm", "/sys/class/misc/rdma_cm"),
];

/// `cnuas-load [net]`. With `net`, it loads only `cnuas_net`, and waits only for the carriers.
pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    let only_net = match arguments {
        [] => false,
        [word] if word == "net" => true,
        _ => bail!("usage: cnuas-load [net]"),
    };
    let settings = read_settings()?;
    let adapters = load_net(Adapter::all(&settings))?;
    let links = if only_net {
        adapters
            .iter()
            .try_for_each(|it| await_carrier(it, Ethernet))
    } else {
        load_ib(&adapters, &settings.name)?;
        load_gpus(&settings)?;
        adapters.iter().try_for_each(await_link)
    };
    Ok(links.map_or_else(
        |error| {
            complain(format_args!("cnuas-load: {error}"));
            ExitCode::from(NO_LINK)
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// Returns the adapters whose netdevs are in the caller's network namespace.
fn load_net(mut adapters: Vec<Adapter>) -> Result<Vec<Adapter>> {
    load_module(MODULES, "cnuas_net")?;
    let has_netdev = |adapter: &Adapter| adapter.name(Ethernet).is_some();
    for adapter in &adapters {
        // The netdev of an adapter that has its driver may be in another namespace. That is an
        // error only if this namespace has no netdev at all.
        let address = adapter.pci_address();
        await_that(
            &format!("the adapter (PCI {address}) has no netdev; see dmesg"),
            || adapter.has_driver() && adapters.iter().any(has_netdev),
        )?;
    }
    adapters.retain(has_netdev);

    let _lock = addresses::lock()?;
    name_in_order(&adapters, Ethernet)?;
    for adapter in &adapters {
        if is_on_infiniband(adapter) {
            addresses::bring_ethernet_up(adapter)?;
        } else {
            addresses::put_on_ethernet(adapter)?;
        }
    }
    Ok(adapters)
}

/// Skips a part that the kernel was configured without.
fn load_rdma_core() -> Result<()> {
    let mut missing = RDMA_CORE
        .iter()
        .filter(|(_, folder)| !Path::new(folder).exists());
    missing.try_for_each(|(name, _)| modprobe::load_if_known(name))
}

fn load_ib(adapters: &[Adapter], host_name: &str) -> Result<()> {
    load_rdma_core()?;
    load_module(MODULES, "cnuas_ib")?;
    for adapter in adapters {
        await_that(
            &format!("there is no {}; see dmesg", adapter.label(Rdma)),
            || !port_attribute(adapter, "link_layer").is_empty(),
        )?;
    }
    let _lock = addresses::lock()?;
    name_in_order(adapters, Rdma)?;
    for adapter in adapters.iter().filter(|it| is_on_infiniband(it)) {
        addresses::put_on_ipoib(adapter, adapters, host_name)?;
    }
    Ok(())
}

/// The driver numbers the GPUs as it probes them, and Linux probes them in PCI order.
fn load_gpus(settings: &GuestSettings) -> Result<()> {
    if settings.gpus > 0 {
        load_module(MODULES, GPU_MODULE)?;
    }
    settings.gpu_files().try_for_each(|file| {
        await_that(&format!("there is no {file}; see dmesg"), || {
            Path::new(&file).exists()
        })
    })
}

fn await_link(adapter: &Adapter) -> Result<()> {
    let (settings, device) = (adapter.settings, adapter.label(Rdma));
    let state = || port_attribute(adapter, "state");
    let is_active = || state() == "4: ACTIVE";
    if settings.link == ExpectedLink::Down {
        return Ok(());
    }
    if is_on_infiniband(adapter) {
        await_that(&format!("{device} has no link"), || {
            !matches!(&*state(), "" | "1: DOWN")
        })?;
        if settings.link == ExpectedLink::Unmanaged && !is_active() {
            return Ok(());
        }
        await_that(
            &format!("no subnet manager has made {device} active"),
            is_active,
        )?;
        return await_carrier(adapter, Ipoib);
    }
    await_carrier(adapter, Ethernet)?;
    await_that(&format!("{device} has no active port"), is_active)?;
    if addresses::is_enslaved(adapter, Ethernet) {
        return Ok(());
    }
    for gid in [settings.address.to_ipv6_mapped(), settings.address6] {
        let complaint = format!("{device} has no GID for {}", gid.to_canonical());
        await_that(&complaint, || has_gid(adapter, gid))?;
    }
    Ok(())
}

fn await_carrier(adapter: &Adapter, netdev: DeviceKind) -> Result<()> {
    let has_carrier = || adapter.attribute(netdev, "carrier") == "1";
    await_that(
        &format!("{} has no carrier", adapter.label(netdev)),
        has_carrier,
    )
}

/// Fails with `complaint` if `condition` stays false for 300 attempts, which take at least 15 s.
///
/// A deadline would expire too early on a busy host, where the guest's clock runs on while the
/// guest is not scheduled.
pub fn await_that(complaint: &str, condition: impl Fn() -> bool) -> Result<()> {
    for _ in 0..300 {
        if condition() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(50));
    }
    bail!("{complaint}")
}

/// Loads a module whose dependencies are loaded already.
pub fn load_module(folder: &str, name: &str) -> Result<()> {
    if Path::new("/sys/module").join(name).exists() {
        return Ok(());
    }
    modprobe::insert(name, &format!("{folder}/{name}.ko"), &[])
}

fn port_attribute(adapter: &Adapter, name: &str) -> String {
    adapter.attribute(Rdma, &format!("ports/1/{name}"))
}

pub fn is_on_infiniband(adapter: &Adapter) -> bool {
    port_attribute(adapter, "link_layer") == "InfiniBand"
}

fn has_gid(adapter: &Adapter, gid: Ipv6Addr) -> bool {
    let mut gids = (0..)
        .map(|index| port_attribute(adapter, &format!("gids/{index}")))
        .take_while(|text| !text.is_empty());
    gids.any(|text| text.parse() == Ok(gid))
}
