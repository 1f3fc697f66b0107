// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a port holds, which is how it gets its peers.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use cnuas_management_protocol::RunDir;
use cnuas_switch::PortId;
use cnuas_wire::MacAddr;
use tun_rs::{DeviceBuilder, Layer};

use crate::link::{Dialer, Framing};

pub enum Holding {
    /// A built-in adapter with this address.
    Nic(MacAddr),
    Socket(Framing),
    Cable(Box<Dialer>),
    /// The TAP device with this name.
    Tap(String),
}

impl Holding {
    /// What a port holds until it is given something else.
    pub const NOTHING: Self = Self::Socket(Framing::Header);

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Socket(Framing::Header))
    }

    /// Where the port listens, if it does.
    pub fn address(&self, dir: &RunDir, id: PortId) -> Option<PathBuf> {
        match self {
            Self::Nic(_) => Some(dir.nic_socket(id.0)),
            Self::Socket(_) => Some(dir.port_socket(id.0)),
            Self::Cable(_) | Self::Tap(_) => None,
        }
    }
}

impl fmt::Display for Holding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nic(mac) => write!(out, "the adapter {mac}"),
            Self::Socket(Framing::Header) => write!(out, "its socket"),
            Self::Socket(Framing::Bare) => write!(out, "a socket for bare frames"),
            Self::Cable(dialer) => write!(out, "a cable to {}", dialer.path().display()),
            Self::Tap(name) => write!(out, "the TAP device {name}"),
        }
    }
}

/// Opens a TAP device, in non-blocking mode. Its owner sets it up: we may lack the right to.
pub fn open_tap(name: &str) -> Result<OwnedFd> {
    // Linux would take an empty name, or one with `%d`, as a request to choose.
    let is_plain = |it: char| it.is_ascii_graphic() && !"%/:".contains(it);
    ensure!(
        (1..16).contains(&name.len()) && name.chars().all(is_plain),
        "{name:?} is not a device's name: that has 1 to 15 characters, and no space, %, / or :"
    );
    let builder = DeviceBuilder::new().name(name).layer(Layer::L2);
    let device = builder.inherit_enable_state().build_sync();
    let device = device.with_context(|| {
        format!(
            "cannot open the TAP device {name}, which must be unused, and this user's \
             (`ip tuntap add {name} mode tap user USER`)"
        )
    })?;
    device.set_nonblocking(true)?;
    Ok(device.as_fd().try_clone_to_owned()?)
}
