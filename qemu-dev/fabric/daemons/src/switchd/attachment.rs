// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a port holds, and the node that stands at the other end of its link.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use cnuas_engine::{Engine, Handle, NodePort};
use cnuas_wire::{MacAddr, Time};
use tun_rs::{DeviceBuilder, Layer};

use super::adapter_thread::AdapterThread;
use crate::adapter_node::{AdapterIdentity, AdapterNode};
use crate::link::{Framing, SocketNode};

/// What a port has been asked to hold. That decides how the port gets its peers.
#[derive(Clone)]
pub enum Attachment {
    /// A built-in adapter.
    Nic(AdapterIdentity),
    /// The port's own socket, to which peers connect.
    Socket(Framing),
    /// A cable to the port that has this socket.
    Cable(PathBuf),
    /// The TAP device with this name.
    Tap(String),
    /// The simulated host of the scenario's endpoint with this index.
    Host(usize),
}

impl Attachment {
    /// What a free port holds.
    pub const DEFAULT: Self = Self::Socket(Framing::Header);

    pub fn is_default(&self) -> bool {
        matches!(self, Self::Socket(Framing::Header))
    }

    /// The address of the built-in adapter, if this is one.
    pub fn mac(&self) -> Option<MacAddr> {
        match *self {
            Self::Nic(adapter) => Some(adapter.mac),
            _ => None,
        }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nic(adapter) => write!(out, "the adapter {}", adapter.mac),
            Self::Socket(Framing::Header) => write!(out, "its socket"),
            Self::Socket(Framing::Bare) => write!(out, "a socket for bare frames"),
            Self::Cable(socket) => write!(out, "a cable to {}", socket.display()),
            Self::Tap(name) => write!(out, "the TAP device {name}"),
            Self::Host(_) => write!(out, "a simulated host"),
        }
    }
}

/// A port of one of the daemon's switches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortAddress {
    pub switch: usize,
    pub port: cnuas_switch::PortId,
}

/// What carries out an [`Attachment`].
pub enum PeerNode {
    Socket(Handle<SocketNode>),
    Adapter(Handle<AdapterNode>),
    Thread(AdapterThread),
    /// A simulated host, which the scenario owns and links.
    Host,
    /// A cable to a port of this daemon. It needs no node, since the engine links the two ports.
    InternalCable {
        far_end: PortAddress,
        /// False while the far end is taken by something else.
        is_plugged_in: bool,
    },
}

impl PeerNode {
    /// The node's port, which is to be linked to the switch's.
    pub fn port(&self) -> Option<NodePort> {
        match self {
            Self::Socket(socket) => Some(socket.sole_port()),
            Self::Adapter(adapter) => Some(adapter.sole_port()),
            Self::Thread(thread) => Some(thread.port()),
            Self::Host | Self::InternalCable { .. } => None,
        }
    }

    /// Shows `look` the virtual machine of a built-in adapter, or `None` if there is none.
    pub fn inspect<T: Send + 'static>(
        &self,
        engine: &Engine,
        look: impl FnOnce(Option<&AdapterNode>) -> T + Copy + Send + 'static,
    ) -> T {
        match self {
            Self::Adapter(adapter) => look(Some(&engine[adapter])),
            Self::Thread(thread) => thread
                .inspect(engine, move |node| look(Some(node)))
                .unwrap_or_else(|| look(None)),
            Self::Socket(_) | Self::Host | Self::InternalCable { .. } => look(None),
        }
    }

    /// Lets `change` work on a built-in adapter. Returns `None` if there is none.
    pub fn change_adapter<T: Send + 'static>(
        &self,
        engine: &mut Engine,
        change: impl FnOnce(&mut AdapterNode) -> T + Send + 'static,
    ) -> Option<T> {
        match self {
            Self::Adapter(adapter) => Some(change(&mut engine[adapter])),
            Self::Thread(thread) => thread.inspect(engine, change),
            Self::Socket(_) | Self::Host | Self::InternalCable { .. } => None,
        }
    }

    /// Disconnects the peer, and removes the node from the engine.
    pub fn remove(self, engine: &mut Engine, now: Time) {
        match self {
            Self::Socket(socket) => {
                engine[&socket].disconnect(DETACHED);
                engine.remove(socket, now);
            }
            Self::Adapter(adapter) => {
                engine[&adapter].disconnect(DETACHED);
                engine.remove(adapter, now);
            }
            Self::Thread(thread) => thread.stop(engine, now),
            Self::Host | Self::InternalCable { .. } => {}
        }
    }
}

/// The log's reason for a disconnection that a request has caused.
pub const DETACHED: &str = "it was detached";

/// Opens a TAP device, in non-blocking mode. The device is not set up, since the daemon may lack the
/// right to do that.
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
