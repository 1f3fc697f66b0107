// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Plugging things from outside the lab into its free ports: a user's own VM, another switch, a
//! program, or a TAP device.

use std::path::{self, Path, PathBuf};

use cnuas_lab_file::gpu::GpuIds;
use cnuas_management_protocol::Attached;
use cnuas_scenario::Endpoint;
use cnuas_wire::{Guid, MacAddr};

use super::{Fabric, Switch, Target};
use crate::error::WithKind;
use crate::{gpu, ErrorKind, GpuPlan, PortName, Result, SwitchPort};

/// An adapter for a user's own VM.
#[derive(Clone, Debug)]
pub struct OutsideAdapter {
    /// Where QEMU reaches the adapter.
    pub attached: Attached,
    /// The adapter's permanent address.
    pub mac: MacAddr,
    /// Where QEMU reaches the GPUs that came with the adapter.
    pub gpus: Vec<Attached>,
}

impl Fabric {
    /// Puts an adapter on a free port, and makes `gpus` for the same VM. The adapter's address
    /// defaults to one made from the switch's GUID and the port's number.
    pub fn attach(
        &self,
        name: &PortName,
        mac: Option<MacAddr>,
        gpus: &GpuPlan,
    ) -> Result<OutsideAdapter> {
        let (switch, port) = self.spare_port(name)?;
        let guid = switch.client.inventory()?.guid.parse::<Guid>();
        let [.., high, low] = guid.with_kind(ErrorKind::Internal)?.0.to_be_bytes();
        let mac = mac.unwrap_or(MacAddr([0x02, 0x43, 0x4f, high, low, port]));
        let attached = switch.client.attach(port, &mac.to_string())?;
        let gpus = gpu::attach(&switch.client, switch.gpu_ids(port), gpus).inspect_err(|_| {
            let _ = self.detach(name);
        })?;
        Ok(OutsideAdapter {
            attached,
            mac,
            gpus,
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
    pub fn port_socket(&self, name: &PortName) -> Result<PathBuf> {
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

    /// Joins a free port to the port of another switch that listens at `socket`.
    pub fn connect(&self, name: &PortName, socket: &Path) -> Result<()> {
        let (switch, port) = self.spare_port(name)?;
        Ok(switch.client.connect(port, &path::absolute(socket)?)?)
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
