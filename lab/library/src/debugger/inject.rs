// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Faults that wait in the guests' adapters.

use cnuas_diagnostics::Injection;
use cnuas_lab_file::adapter::AdapterPlan;
use serde::Serialize;

use super::unless_down;
use crate::error::{Context, WithKind};
use crate::{ErrorKind, Guest, GuestPlan, GuestState, Lab, Name, Plan, PortName, Result};

/// An injection in a guest's adapter.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GuestInjection {
    /// The guest.
    pub guest: Name,
    /// The name of the RDMA device, such as `cnuas1`.
    pub device: String,
    /// What was asked for.
    #[serde(flatten)]
    pub injection: Injection,
    /// Whether it has struck, and keeps the link down. Other injections go once they have struck.
    pub active: bool,
}

impl GuestInjection {
    fn new(guest: &GuestPlan, adapter: AdapterPlan, injection: Injection, active: bool) -> Self {
        Self {
            guest: guest.name.clone(),
            device: adapter.device(),
            injection,
            active,
        }
    }

    /// The injections of a lab file.
    pub fn planned(plan: &Plan) -> Vec<Self> {
        let all = plan.guests.iter().flat_map(|guest| &guest.injections);
        let row = |(port, injection): &(_, Injection)| {
            let (guest, adapter) = plan.adapter_on(*port)?;
            Some(Self::new(guest, adapter, injection.clone(), false))
        };
        all.filter_map(row).collect()
    }
}

impl Lab {
    /// Gives `injection` to each adapter that `name` stands for. It strikes once in each.
    pub fn inject(&self, name: &PortName, injection: &Injection) -> Result<()> {
        injection.check().with_kind(ErrorKind::InvalidInput)?;
        let plan = self.plan()?;
        let adapters = plan.select_adapters(name).with_kind(ErrorKind::NotFound)?;
        for guest in adapters
            .iter()
            .map(|&(guest, _)| Guest::new(self, guest.clone()))
        {
            let is_on = matches!(guest.state(), GuestState::Booting | GuestState::Up);
            ensure!(
                is_on,
                Conflict,
                "{} is not running; start it with {}",
                guest.name(),
                guest.up_command()
            );
        }
        for (guest, adapter) in adapters {
            let sent = self
                .switch(adapter.port.switch)
                .inject(adapter.port.port, injection.clone());
            sent.context(guest.spell(adapter))?;
        }
        Ok(())
    }

    /// The injections of the adapters that `name` stands for.
    pub fn injections(&self, name: &PortName) -> Result<Vec<GuestInjection>> {
        let (plan, mut rows) = (self.plan()?, Vec::new());
        for (guest, adapter) in plan.select_adapters(name).with_kind(ErrorKind::NotFound)? {
            let armed = unless_down(
                self.switch(adapter.port.switch)
                    .injections(adapter.port.port),
            )?;
            let armed = armed.into_iter().flatten();
            rows.extend(
                armed.map(|it| GuestInjection::new(guest, adapter, it.injection, it.is_active)),
            );
        }
        Ok(rows)
    }

    /// Removes the injections of the adapters that `name` stands for. A link that one has taken down
    /// comes up again.
    pub fn clear_injections(&self, name: &PortName) -> Result<()> {
        let plan = self.plan()?;
        for (_, adapter) in plan.select_adapters(name).with_kind(ErrorKind::NotFound)? {
            unless_down(
                self.switch(adapter.port.switch)
                    .clear_injections(adapter.port.port),
            )?;
        }
        Ok(())
    }
}

impl Guest {
    pub(crate) fn arm_planned_injections(&self) -> Result<()> {
        for (port, injection) in &self.plan().injections {
            let sent = self
                .lab()
                .switch(port.switch)
                .inject(port.port, injection.clone());
            sent.context(format_args!(
                "cannot inject `{injection}` into {}",
                self.name()
            ))?;
        }
        Ok(())
    }
}
