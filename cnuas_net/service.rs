// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work that has to sleep: watching the device's health, bringing it back after a reset, and
//! what interrupts ask for.

use crate::{
    abstractions::{
        auxiliary::{Listener, Parent},
        netdev::Netdev,
        on_unbind,
        operations::Rtnl,
    },
    chores::Chore,
    common::{
        abi::cnuas_port_info,
        command::{Channel, QueryPort},
    },
    device::{Condition, Device},
    ethernet::Port,
    events::EventQueues,
};
use kernel::{device::Bound, pci, prelude::*, sync::Arc, time::msecs_to_jiffies};

const HEALTH_PERIOD_MS: u32 = 1000;

pub(crate) struct Service {
    device: Arc<Device>,
    listener: Arc<Listener>,
    event_queues: EventQueues,
    netdev: Arc<Netdev<Port>>,
    /// The port as it was last seen.
    port: cnuas_port_info,
    /// Whether the device's death has been announced.
    mourned: bool,
}

impl Service {
    /// Runs the service until the function is unbound.
    pub(crate) fn start(
        function: &pci::Device<Bound>,
        device: &Arc<Device>,
        listener: &Arc<Listener>,
        event_queues: EventQueues,
        netdev: &Arc<Netdev<Port>>,
    ) -> Result {
        let mut service = Self {
            device: device.clone(),
            listener: listener.clone(),
            event_queues,
            netdev: netdev.clone(),
            port: device.run(QueryPort)?,
            mourned: false,
        };
        Port::follow(netdev, &service.port);
        let job = KBox::new(move || service.run(), GFP_KERNEL)?;
        device.chores().task.set_job(Some(job));
        device.chores().run_soon();
        let device = device.clone();
        on_unbind(function.as_ref(), move || device.chores().stop())
    }

    fn run(&mut self) {
        let device = self.device.clone();
        let chores = device.chores();
        let condition = device.check_health();
        if condition == Condition::Running {
            if chores.take(Chore::Port) {
                let result = self.update_port();
                self.conclude(Chore::Port, "query the port", result);
            }
            if chores.take(Chore::Filter) {
                let result = self.netdev.update_filter();
                self.conclude(Chore::Filter, "set the receive filter", result);
            }
            chores.task.run_after(msecs_to_jiffies(HEALTH_PERIOD_MS));
            return;
        }
        if !core::mem::replace(&mut self.mourned, true) {
            Port::died(&self.netdev);
            self.listener.died(condition != Condition::Dead);
        }
        if condition == Condition::WasReset {
            match self.recover() {
                Ok(()) => dev_info!(device.log(), "the device is back after its reset\n"),
                Err(error) => device.give_up(fmt!("cannot restart it after a reset: {error:?}")),
            }
        }
    }

    /// Starts a device that has been reset. The netdev stays, with all its settings. The RDMA
    /// device is removed and added again, because its objects are gone.
    fn recover(&mut self) -> Result {
        // With the RDMA driver gone and the RTNL held, nobody is between two commands of which the
        // device would remember only the second.
        self.listener.restart_after(|| {
            Rtnl::with(&self.netdev, |rtnl| {
                self.device.revive()?;
                self.mourned = false;
                self.event_queues.restart(&self.device)?;
                Port::restart(&self.netdev, rtnl)?;
                self.port = self.device.run(QueryPort)?;
                Port::follow(&self.netdev, &self.port);
                Ok(())
            })
        })
    }

    fn update_port(&mut self) -> Result {
        let old = core::mem::replace(&mut self.port, self.device.run(QueryPort)?);
        // The link may be back already.
        if old.link_losses != self.port.link_losses {
            self.netdev.set_carrier(false);
        }
        Port::follow(&self.netdev, &self.port);
        let told = self.listener.port_changed();
        // The RDMA core reads a port's link layer only once.
        if old.mode_changes != self.port.mode_changes {
            self.listener.restart();
        }
        told
    }

    /// Nobody would ask again for a chore that has failed, so it is repeated after a while.
    fn conclude(&self, chore: Chore, action: &str, result: Result) {
        // A death has its own message.
        if let (Err(error), true) = (result, self.device.is_alive()) {
            dev_err!(self.device.log(), "cannot {action}: {error:?}\n");
            self.device.chores().note(chore);
        }
    }
}
