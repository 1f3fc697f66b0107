// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Plugging things from outside the lab into its free ports: a user's own VM, another switch, a
//! program, or a TAP device.

use std::path::{self, Path, PathBuf};
use std::slice;

use clap::Args;
use cnuas_lab_file::gpu::{GpuCount, GpuIds, GpuMemory};
use cnuas_lab_file::options::Memory;
use cnuas_management_protocol::{qemu_arguments, Attached};
use cnuas_scenario::Endpoint;
use cnuas_switch_settings::AdapterProfile;
use cnuas_wire::{Guid, MacAddr};
use serde::Serialize;

use super::{Fabric, Switch, Target};
use crate::error::WithKind;
use crate::{gpu, ErrorKind, GpuOptions, GpuPlan, PortName, Result, SwitchPort};

/// The options of `switch attach`.
#[derive(Args)]
pub struct AttachOptions {
    /// The adapter's address [default: made from the switch's GUID and the port]
    #[arg(long)]
    mac: Option<MacAddr>,
    /// Whose name, order of GIDs and limits the adapter has [default: standard]
    #[arg(long, value_name = "standard|connectx")]
    profile: Option<AdapterProfile>,
    /// The RAM of your guest
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    memory: Memory,
    /// Also make this many GPUs for your guest [default: 0]
    #[arg(long, value_name = "N")]
    gpus: Option<GpuCount>,
    /// The memory of each GPU [default: 256M]
    #[arg(long, value_name = "SIZE", requires = "gpus")]
    gpu_memory: Option<GpuMemory>,
}

/// An adapter for a user's own VM.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OutsideAdapter {
    /// Where QEMU reaches the adapter.
    pub socket: PathBuf,
    /// The adapter's permanent address.
    pub mac: String,
    /// Where QEMU reaches the GPUs that came with the adapter.
    pub gpu_sockets: Vec<PathBuf>,
    /// All that QEMU needs for these devices, quoted for a shell.
    pub qemu_arguments: String,
}

impl Fabric {
    /// Puts an adapter on a free port, and makes GPUs for the same VM. `prefix` is the installation
    /// that has QEMU's plugin.
    pub fn attach(
        &self,
        name: &PortName,
        options: &AttachOptions,
        prefix: &Path,
    ) -> Result<OutsideAdapter> {
        let &AttachOptions {
            mac,
            profile,
            memory,
            gpus,
            gpu_memory,
        } = options;
        let gpus = &GpuPlan::default().with(&GpuOptions {
            gpus,
            gpu_memory,
            gpu_compat: None,
        });
        let (switch, port) = self.spare_port(name)?;
        let guid = switch.client.inventory()?.guid.parse::<Guid>();
        let [.., high, low] = guid.with_kind(ErrorKind::Internal)?.0.to_be_bytes();
        let mac = mac.unwrap_or(MacAddr([0x02, 0x43, 0x4f, high, low, port]));
        let attached = switch.client.attach_with_profile(
            port,
            &mac.to_string(),
            profile.unwrap_or_default(),
        )?;
        let gpus =
            gpu::attach(&switch.client, switch.gpu_ids(port), gpus, &[]).inspect_err(|_| {
                let _ = self.detach(name);
            })?;
        let devices = [slice::from_ref(&attached), &gpus].concat();
        Ok(OutsideAdapter {
            socket: attached.socket,
            mac: mac.to_string(),
            gpu_sockets: gpus.into_iter().map(|gpu| gpu.socket).collect(),
            qemu_arguments: qemu_arguments(&devices, memory.0, prefix),
        })
    }

    /// Takes the adapter, cable, TAP device or bare socket off a port, and removes the GPUs that
    /// came with an adapter.
    pub fn detach(&self, name: &PortName) -> Result<()> {
        let (switch, port) = self.spare_port(name)?;
        switch.client.detach(port)?;
        gpu::detach(&switch.client, switch.gpu_ids(port))
    }

    /// The path of the socket through which another switch can connect to a port.
    fn port_socket(&self, name: &PortName) -> Result<PathBuf> {
        let (switch, port) = self.spare_port(name)?;
        let socket = switch.dir.port_socket(port);
        // Fail if the switch has no such port.
        Target {
            switch,
            port: Some(port),
        }
        .ports()?;
        Ok(socket)
    }

    /// Joins a free port to a port of another switch. `to` is a port of the lab, like `rack2:9`, or
    /// else the path of a port's socket.
    pub fn connect(&self, name: &PortName, to: &Path) -> Result<()> {
        let socket = match to.to_str().and_then(|text| text.parse().ok()) {
            Some(far @ PortName::Numbered(..)) => self.port_socket(&far)?,
            _ => path::absolute(to).with_kind(ErrorKind::InvalidInput)?,
        };
        let (switch, port) = self.spare_port(name)?;
        Ok(switch.client.connect(port, &socket)?)
    }

    /// Makes a free port's socket carry frames without the link header.
    pub fn bare(&self, name: &PortName) -> Result<Attached> {
        let (switch, port) = self.spare_port(name)?;
        Ok(switch.client.bare(port)?)
    }

    /// Puts the TAP device `device` on a free port.
    pub fn tap(&self, name: &PortName, device: &str) -> Result<()> {
        let (switch, port) = self.spare_port(name)?;
        Ok(switch.client.tap(port, device)?)
    }

    /// The one port that `name` stands for. A port of one of the lab's guests or hosts is refused,
    /// even if it is free because that guest is down.
    fn spare_port(&self, name: &PortName) -> Result<(Switch<'_>, u8)> {
        let targets = self.targets(name)?;
        let [Target {
            switch,
            port: Some(port),
        }] = targets.as_slice()
        else {
            bail!(InvalidInput, "this command takes one port, not all");
        };
        let (place, endpoints) = (
            SwitchPort {
                switch: switch.index,
                port: *port,
            },
            &self.plan.scenario.topology.endpoints,
        );
        if let Some(Endpoint { name, .. }) = endpoints.iter().find(|it| it.port == place) {
            bail!(
                Conflict,
                "port {port} belongs to {name}; `cnuas switch fault {name} --down` pulls its cable"
            );
        }
        Ok((switch.clone(), *port))
    }
}

impl Switch<'_> {
    /// The numbers of the GPUs of the user's own VM on `port`.
    fn gpu_ids(&self, port: u8) -> GpuIds {
        let switch = self.index;
        GpuIds::of_outside_vm(SwitchPort { switch, port })
    }
}
