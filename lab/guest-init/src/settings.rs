// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the host tells a guest about itself, as `NAME=value` lines in the file [`PATH`].

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{bail, Context, Error, Result};

/// Where the settings are in a guest.
pub const PATH: &str = "/etc/cnuas/guest.conf";

/// The state that an adapter's link can reach, given the switches' settings when the guest started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedLink {
    /// The cable is pulled.
    Down,
    /// No subnet manager is on, so an InfiniBand port stays in Init.
    Unmanaged,
    /// The port becomes active on either link layer.
    Managed,
}

/// The settings of one adapter, written like `ADAPTER=managed 192.0.2.1 2001:db8::1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdapterSettings {
    /// What `cnuas-load` waits for.
    pub link: ExpectedLink,
    /// The IPv4 address.
    pub address: Ipv4Addr,
    /// The IPv6 address.
    pub address6: Ipv6Addr,
}

/// One guest's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestSettings {
    /// The host name.
    pub name: String,
    /// The adapters, from `cnuas0` on.
    pub adapters: Vec<AdapterSettings>,
    /// The guest's address on the direct virtio-net link, if there is one.
    pub virtio_address: Option<Ipv4Addr>,
    /// Whether init loads the modules.
    pub driver: bool,
    /// Whether there is a folder to mount at `/share`.
    pub share: bool,
    /// Whether the root is the lab's own image, and not one that `--root` names.
    pub standard_root: bool,
    /// Whether commands in this guest may set the lab's faults.
    pub guest_faults: bool,
}

impl fmt::Display for GuestSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "NAME={}", self.name)?;
        for adapter in &self.adapters {
            let link = match adapter.link {
                ExpectedLink::Down => "down",
                ExpectedLink::Unmanaged => "unmanaged",
                ExpectedLink::Managed => "managed",
            };
            writeln!(f, "ADAPTER={link} {} {}", adapter.address, adapter.address6)?;
        }
        if let Some(address) = self.virtio_address {
            writeln!(f, "VIRTIO_ADDRESS={address}")?;
        }
        writeln!(f, "DRIVER={}\nSHARE={}", self.driver, self.share)?;
        writeln!(f, "STANDARD_ROOT={}", self.standard_root)?;
        writeln!(f, "GUEST_FAULTS={}", self.guest_faults)
    }
}

impl FromStr for GuestSettings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let value = |name: &str| {
            let found = text
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            found.with_context(|| format!("{name} is not set"))
        };
        let adapters = text
            .lines()
            .filter_map(|line| line.strip_prefix("ADAPTER="));
        Ok(Self {
            name: value("NAME")?.into(),
            adapters: adapters.map(str::parse).collect::<Result<_>>()?,
            virtio_address: value("VIRTIO_ADDRESS").ok().map(str::parse).transpose()?,
            driver: value("DRIVER")?.parse()?,
            share: value("SHARE")?.parse()?,
            standard_root: value("STANDARD_ROOT")?.parse()?,
            guest_faults: value("GUEST_FAULTS")?.parse()?,
        })
    }
}

impl FromStr for AdapterSettings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [link, address, address6] = text.split(' ').collect::<Vec<_>>()[..] else {
            bail!("ADAPTER cannot be {text}");
        };
        Ok(Self {
            link: match link {
                "down" => ExpectedLink::Down,
                "unmanaged" => ExpectedLink::Unmanaged,
                "managed" => ExpectedLink::Managed,
                other => bail!("an adapter's link cannot be {other}"),
            },
            address: address.parse()?,
            address6: address6.parse()?,
        })
    }
}
