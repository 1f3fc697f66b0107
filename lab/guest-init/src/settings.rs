// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the host tells a guest about itself, as `NAME=value` lines in the file [`PATH`].

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{bail, Context, Error, Result};

/// Where the settings are in a guest.
pub const PATH: &str = "/etc/cnuas/guest.conf";

/// How far the guest's link can come, as the switches were set when the guest was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedLink {
    /// The cable is pulled.
    Down,
    /// No subnet manager is on, so an InfiniBand port stays in Init.
    Unmanaged,
    /// The port becomes active on either link layer.
    Managed,
}

/// One guest's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestSettings {
    /// Its host name.
    pub name: String,
    /// What `cnuas-load` waits for.
    pub link: ExpectedLink,
    /// The adapter's IPv4 address.
    pub address: Ipv4Addr,
    /// The adapter's IPv6 address.
    pub address6: Ipv6Addr,
    /// Its address on the direct virtio-net link, if there is one.
    pub virtio_address: Option<Ipv4Addr>,
    /// Whether init loads the modules.
    pub driver: bool,
    /// Whether there is a folder to mount at `/share`.
    pub share: bool,
}

impl fmt::Display for GuestSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = match self.link {
            ExpectedLink::Down => "down",
            ExpectedLink::Unmanaged => "unmanaged",
            ExpectedLink::Managed => "managed",
        };
        writeln!(f, "NAME={}\nLINK={link}", self.name)?;
        writeln!(f, "ADDRESS={}\nADDRESS6={}", self.address, self.address6)?;
        if let Some(address) = self.virtio_address {
            writeln!(f, "VIRTIO_ADDRESS={address}")?;
        }
        writeln!(f, "DRIVER={}\nSHARE={}", self.driver, self.share)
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
        Ok(Self {
            name: value("NAME")?.into(),
            link: match value("LINK")? {
                "down" => ExpectedLink::Down,
                "unmanaged" => ExpectedLink::Unmanaged,
                "managed" => ExpectedLink::Managed,
                other => bail!("LINK cannot be {other}"),
            },
            address: value("ADDRESS")?.parse()?,
            address6: value("ADDRESS6")?.parse()?,
            virtio_address: value("VIRTIO_ADDRESS").ok().map(str::parse).transpose()?,
            driver: value("DRIVER")?.parse()?,
            share: value("SHARE")?.parse()?,
        })
    }
}
