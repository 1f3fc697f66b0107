// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changing the settings of ports.

use cnuas_switch_settings::{Changed, GroupChange, PortChange};
use cnuas_wire::Layer;

use super::{Fabric, Target};
use crate::error::{Context, WithKind};
use crate::{ErrorKind, PortName, Result};

impl Fabric {
    /// Sets the values in `set` on the ports that `name` stands for, and leaves their other values.
    /// With `clear`, the group first returns to its defaults.
    ///
    /// A change to one port or one switch is one atomic request. A wider change is checked on all
    /// its ports first, and then takes one request for each switch, or each adapter of a guest.
    pub fn change_ports(&self, name: &PortName, clear: bool, set: &GroupChange) -> Result<Changed> {
        let change = |target: &Target| PortChange {
            port: target.port,
            clear,
            set: set.clone(),
        };
        let targets = self.targets(name)?;
        ensure!(!targets.is_empty(), NotFound, "the lab has no GPU");
        if let [only] = targets.as_slice() {
            return Ok(only.switch.client.change(change(only))?);
        }

        let switch_name = |target: &Target| {
            target
                .switch
                .name()
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        for target in &targets {
            // Planning for Ethernet, which has every setting, fails only for values that do not fit.
            let ports = target.ports()?.into_iter();
            let plan = change(target).plan(ports.map(|it| (it.port, Layer::Ethernet, it.settings)));
            plan.with_kind(ErrorKind::InvalidInput)
                .context(switch_name(target))?;
        }

        // A switch now refuses only if none of the ports has the link layer for the setting. As
        // within one switch, that is a warning unless no port at all has changed.
        let (mut notes, mut refusals) = (Vec::new(), Vec::new());
        for target in &targets {
            let switch = switch_name(target);
            match target.switch.client.change(change(target)) {
                Ok(changed) => {
                    notes.extend(changed.notes.iter().map(|it| format!("{switch}: {it}")))
                }
                Err(cnuas_management_protocol::Error::Refused(cause)) => {
                    refusals.push(format!("{switch}: {cause}"))
                }
                Err(error) => return Err(error).context(switch),
            }
        }
        ensure!(
            refusals.len() < targets.len(),
            InvalidInput,
            "{}",
            refusals.join("; ")
        );
        notes.extend(
            refusals
                .iter()
                .map(|it| format!("{it}; only the other ports have changed")),
        );
        Ok(Changed { notes })
    }
}
