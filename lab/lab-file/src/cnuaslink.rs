// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ports of CnuasLink's switches: their settings, and the names that users give them.

use anyhow::{ensure, Context, Result};
use cnuas_switch_settings::{Faults, PortSettings, Shaping};
use serde::{Deserialize, Serialize};

use crate::names::{Name, PortName};
use crate::plan::{GuestPlan, Plan, PortSelection, SwitchPort};

/// What can be set on a CnuasLink port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    /// Rate, delay and buffer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shaping: Option<Shaping>,
    /// The faults to inject on the link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Faults>,
}

impl From<LinkSettings> for PortSettings {
    fn from(LinkSettings { shaping, fault }: LinkSettings) -> Self {
        Self {
            shaping,
            fault,
            ..Self::default()
        }
    }
}

impl Plan {
    /// Like [`Plan::select`], for the ports of the CnuasLink switches. `vm-a:1` is the port of that
    /// guest's second GPU. `ports_of` gives the port of each of a guest's GPUs, if it has one.
    pub fn select_link(
        &self,
        name: &PortName,
        default_switch: Option<usize>,
        ports_of: impl Fn(&GuestPlan) -> Vec<Option<u8>>,
    ) -> Result<PortSelection> {
        let is_machine = |name: &Name| self.machines().any(|it| it.0 == name);
        let (guest, index) = match name {
            PortName::Named(guest) => (guest, None),
            PortName::Numbered(Some(guest), index) if is_machine(guest) => (guest, *index),
            PortName::Numbered(..) => return self.select(name, default_switch),
        };
        let (name, guest) = (guest, self.guest(guest)?);
        let (switch, ports) = (guest.gpu_switch(), ports_of(guest));
        let last = ports
            .len()
            .checked_sub(1)
            .with_context(|| format!("{name} has no GPU"))?;
        let chosen = match index.map(usize::from) {
            Some(index) => (ports.get(index..=index))
                .with_context(|| format!("{name} has no GPU {index}; the last is {last}"))?,
            None => &ports,
        };
        let chosen = Vec::from_iter(
            chosen
                .iter()
                .flatten()
                .map(|&port| SwitchPort { switch, port }),
        );
        ensure!(
            !chosen.is_empty(),
            "the CnuasLink switch has no port left for that GPU of {name}"
        );
        Ok(match chosen[..] {
            [only] => PortSelection::One(only),
            _ => PortSelection::Guest(chosen),
        })
    }
}
