// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changes to single values, which leave all other settings as they are.
//!
//! A client sends the change, and the daemon applies it to what it holds at that moment. So two
//! clients never undo each other's work, as they would if each read, changed and wrote a group.

mod groups;
mod manager;

use cnuas_wire::Layer;
use serde::{Deserialize, Serialize};

pub use self::groups::{
    EcnChange, EtsChange, FaultChange, GroupChange, ModeChange, PfcChange, ShapingChange,
    VlanChange,
};
pub use self::manager::{ManagerChange, PartitionChange};
use crate::{Invalid, PortSettings};

/// A change to one group of settings, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortChange {
    /// The port's number; all ports, if not given.
    pub port: Option<u8>,
    /// The group goes back to its defaults first.
    #[serde(default)]
    pub clear: bool,
    /// The group, and the values to set in it.
    pub set: GroupChange,
}

/// What a user should know about a change that has been made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// Sentences about settings that have no effect on a port's link layer.
    pub notes: Vec<String>,
}

impl Changed {
    /// Notes which of a port's `settings`, if any, have no effect on `layer`.
    pub fn note_idle(&mut self, port: u8, settings: &PortSettings, layer: Layer) {
        let idle = settings.without_effect_on(layer).join(", ");
        self.notes.extend((!idle.is_empty()).then(|| {
            format!("port {port} carries InfiniBand, where these have no effect: {idle}")
        }));
    }
}

impl PortChange {
    /// Works out the new group of each of `ports`, given their numbers, layers and settings.
    ///
    /// If the values do not fit together on any port, the whole change is refused. A port is left
    /// out if the change would turn on what its layer lacks, and the change is refused if all are.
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
            // A buffer that the port already has must not block a change of its rate.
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
