// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's background task. It checks the device's health, recovers from resets, and does the
//! work that interrupt handlers ask for because they may not sleep.

use crate::{
    abstractions::{auxiliary::RdmaClient, netdev::Netdev, operations::Rtnl},
    commands::QueryPort,
    common::{
        abi::cnuas_port_info,
        command::Channel,
        device::{Condition, HEALTH_PERIOD_MS},
        on_unbind,
    },
    device::Device,
    ethernet::EthernetPort,
    events::EventQueues,
    service_requests::ServiceRequest,
};
use kernel::{device::Bound, pci, prelude::*, sync::Arc, time::msecs_to_jiffies};

pub(crate) struct DeviceService {
    device: Arc<Device>,
    client: Arc<RdmaClient>,
    event_queues: EventQueues,
    netdev: Arc<Netdev<EthernetPort>>,
    /// The port as it was last seen.
    port: cnuas_port_info,
    /// Whether the netdev and the RDMA driver have been told that the device has stopped.
    death_announced: bool,
}

impl DeviceService {
    /// Runs the service until the function is unbound.
    pub(crate) fn start(
        function: &pci::Device<Bound>,
        device: &Arc<Device>,
        client: &Arc<RdmaClient>,
        event_queues: EventQueues,
        netdev: &Arc<Netdev<EthernetPort>>,
    ) -> Result {
        let mut service = Self {
            device: device.clone(),
            client: client.clone(),
            event_queues,
            netdev: netdev.clone(),
            port: device.run(QueryPort)?,
            death_announced: false,
        };
        EthernetPort::follow(netdev, &service.port);
        let job = KBox::new(move || service.run(), GFP_KERNEL)?;
        device.service().task.set_job(Some(job));
        device.service().run_soon();
        let device = device.clone();
        on_unbind(function.as_ref(), move || device.service().stop())
    }

    fn run(&mut self) {
        let device = self.device.clone();
        let service = device.service();
        if service.take(ServiceRequest::EndFence) {
            device.give_up(fmt!("a fence timed out"));
        }
        let condition = device.check_health();
        if condition == Condition::Running {
            if service.take(ServiceRequest::QueryPort) {
                let result = self.update_port();
                self.conclude(ServiceRequest::QueryPort, "query the port", result);
            }
            if service.take(ServiceRequest::SetFilter) {
                let result = self.netdev.update_filter();
                self.conclude(ServiceRequest::SetFilter, "set the receive filter", result);
            }
            service.task.run_after(msecs_to_jiffies(HEALTH_PERIOD_MS));
            return;
        }
        if !core::mem::replace(&mut self.death_announced, true) {
            EthernetPort::died(&self.netdev);
            self.client.died(condition != Condition::Dead);
        }
        if condition == Condition::WasReset {
            match self.recover() {
                Ok(()) => dev_info!(device.log(), "the device is back after its reset\n"),
                Err(error) => device.give_up(fmt!("cannot restart it after a reset: {error:?}")),
            }
        }
    }

    /// Restarts a device that has been reset. The netdev stays, with all its settings. The RDMA
    /// device is removed and added again, because the reset has destroyed its objects.
    fn recover(&mut self) -> Result {
        // Some operations take several commands, such as loading a page list and then using it.
        // None may straddle the restart, since the device has forgotten its first half. Removing
        // the RDMA driver and holding the RTNL rules that out.
        self.client.restart_after(|| {
            Rtnl::with(&self.netdev, |rtnl| {
                self.device.revive()?;
                self.death_announced = false;
                self.event_queues.restart(&self.device)?;
                EthernetPort::restart(&self.netdev, rtnl)?;
                self.port = self.device.run(QueryPort)?;
                EthernetPort::follow(&self.netdev, &self.port);
                Ok(())
            })
        })
    }

    fn update_port(&mut self) -> Result {
        let old = core::mem::replace(&mut self.port, self.device.run(QueryPort)?);
        // Show the stack that the link was lost, even if it is back already. On RoCE, the RDMA core
        // makes its port events from this.
        if old.link_losses != self.port.link_losses {
            self.netdev.set_carrier(false);
            // This fails only for a netdev that is on its way out.
            let _ = Rtnl::with(&self.netdev, |rtnl| {
                rtnl.announce_carrier();
                Ok(())
            });
        }
        EthernetPort::follow(&self.netdev, &self.port);
        let told = self.client.port_changed();
        // The RDMA core reads a port's link layer only once, so a new mode needs a new RDMA device.
        if old.mode_changes != self.port.mode_changes {
            self.client.restart();
        }
        told
    }

    /// Logs a request that has failed, and keeps it for the next run, since nobody else would
    /// repeat it.
    fn conclude(&self, request: ServiceRequest, action: &str, result: Result) {
        // If the device has died, that has been logged already.
        if let (Err(error), true) = (result, self.device.is_alive()) {
            dev_err!(self.device.log(), "cannot {action}: {error:?}\n");
            self.device.service().note(request);
        }
    }
}
