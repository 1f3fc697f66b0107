// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Requests that change individual values, and leave all other settings as they are.
//!
//! A client sends only the change, and the daemon applies it to its current settings. If clients
//! instead read a group of settings, edited it and wrote it back, two of them could undo each
//! other's work.

mod groups;
mod manager;

use cnuas_wire::Layer;
use serde::{Deserialize, Serialize};

pub use self::groups::{
    DcqcnChange, EcnChange, EtsChange, FaultChange, GroupChange, ModeChange, PfcChange,
    ShapingChange, VlanChange, WatchdogChange,
};
pub use self::manager::{ManagerChange, PartitionChange};
use crate::{Invalid, PortSettings};

/// A change to one group of settings, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortChange {
    /// The port to change, or `None` for all ports.
    pub port: Option<u8>,
    /// Whether to reset the group to its defaults before setting the values.
    #[serde(default)]
    pub clear: bool,
    /// The group, and the values to set in it.
    pub set: GroupChange,
}

/// The reply to a change that has been applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Changed {
    /// Warnings for the user, about settings that have no effect on a port's link layer.
    pub notes: Vec<String>,
}

impl Changed {
    /// Adds a note if any of a port's `settings` have no effect on `layer`.
    pub fn note_idle(&mut self, port: u8, settings: &PortSettings, layer: Layer) {
        let idle = settings.without_effect_on(layer).join(", ");
        self.notes.extend((!idle.is_empty()).then(|| {
            format!("port {port} carries InfiniBand, where these have no effect: {idle}")
        }));
    }
}

impl PortChange {
    /// Computes the result of this change without applying it. `ports` gives each port's number,
    /// link layer and current settings. The result has the changed group of each port, and notes
    /// for the user.
    ///
    /// If the new values conflict on any port, the whole change is refused. A port is skipped if
    /// the change turns on something that its link layer lacks, such as PFC on InfiniBand. If every
    /// port is skipped, the change is refused.
    pub fn plan(
        &self,
        ports: impl IntoIterator<Item = (u8, Layer, PortSettings)>,
    ) -> Result<(Vec<(u8, PortSettings)>, Changed), Invalid> {
        let (mut groups, mut changed) = (Vec::new(), Changed::default());
        let (mut left_out, mut idle_names) = (Vec::new(), String::new());
        for (port, layer, old) in ports {
            let base = if self.clear {
                &PortSettings::default()
            } else {
                &old
            };
            let new = self.set.apply(base)?;
            new.check()?;
            // Judge only the values that this change sets. For example, an InfiniBand port may
            // still have a buffer size from its time as Ethernet, and that must not block a change
            // of its rate.
            let asked = self.set.apply(&PortSettings::default()).unwrap_or_default();
            let idle = asked.without_effect_on(layer);
            if !idle.is_empty() {
                left_out.push(port.to_string());
                idle_names = idle.join(", ");
                continue;
            }
            if let Some(layer) = new.mode.and_then(|mode| mode.layer()) {
                changed.note_idle(port, &old, layer);
            }
            groups.push((port, new));
        }
        let subject = match &left_out[..] {
            [] => return Ok((groups, changed)),
            [one] => format!("port {one} carries"),
            several => format!("ports {} carry", several.join(", ")),
        };
        let cause = format!("{idle_names} applies only to Ethernet, and {subject} InfiniBand");
        if groups.is_empty() {
            return Err(Invalid(cause));
        }
        changed
            .notes
            .push(format!("{cause}; only the other ports have changed"));
        Ok((groups, changed))
    }
}
