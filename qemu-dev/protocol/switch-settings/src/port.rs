// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings of one port.

use std::fmt::{self, Display};
use std::str::FromStr;

use cnuas_wire::{Layer, Opcode, MAX_FRAME};
use serde::{Deserialize, Serialize};

use crate::text::{optional, require, stored_as_text, Invalid};
use crate::units::not;
use crate::{Chance, Delay, Faults, PrioritySet, Rate, Size, VlanId, VlanSet, Weights};

stored_as_text!(Mode);

/// A port's settings, in groups. As a change, each group that is present replaces the port's own,
/// and the default of a group turns it off. As a report, all are present.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortSettings {
    /// The link layer.
    pub mode: Option<Mode>,
    /// Rate, delay and buffer.
    pub shaping: Option<Shaping>,
    /// Ethernet: which VLANs the port carries.
    pub vlans: Option<Vlans>,
    /// Ethernet: the priorities for which the port sends and honours pauses.
    pub pfc: Option<PrioritySet>,
    /// Ethernet: how priorities share the link.
    pub ets: Option<Ets>,
    /// Ethernet: when frames that leave by the port are marked.
    pub ecn: Option<Ecn>,
    /// What goes wrong on the link.
    pub fault: Option<Faults>,
}

impl PortSettings {
    /// Refuses groups whose values do not fit together.
    pub fn check(&self) -> Result<(), Invalid> {
        self.shaping.iter().try_for_each(Shaping::check)?;
        self.ets.iter().try_for_each(Ets::check)?;
        self.ecn.iter().try_for_each(Ecn::check)
    }

    /// The names of the settings that are turned on here, and have no effect on `layer`.
    pub fn without_effect_on(&self, layer: Layer) -> Vec<&'static str> {
        fn is_set<T: Default + PartialEq>(group: &Option<T>) -> bool {
            group.as_ref().is_some_and(|it| *it != T::default())
        }
        let drop = self.fault.and_then(|fault| fault.drop);
        let ethernet_only = [
            ("buffer", self.shaping.is_some_and(|it| it.buffer.is_some())),
            ("vlans", is_set(&self.vlans)),
            ("pfc", is_set(&self.pfc)),
            ("ets", is_set(&self.ets)),
            ("ecn", is_set(&self.ecn)),
            (
                "drop CNP",
                drop.is_some_and(|it| it.opcode.0 == Opcode::CNP),
            ),
        ];
        let idle = ethernet_only
            .into_iter()
            .filter(|&(_, is_on)| is_on && layer == Layer::InfiniBand);
        idle.map(|(name, _)| name).collect()
    }
}

/// Which link layer a port carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Ethernet only.
    StrictEth,
    /// InfiniBand only.
    StrictIb,
    /// What the peer announces, and else Ethernet.
    #[default]
    Auto,
}

impl Mode {
    /// The layer that the mode insists on.
    pub const fn layer(self) -> Option<Layer> {
        match self {
            Self::StrictEth => Some(Layer::Ethernet),
            Self::StrictIb => Some(Layer::InfiniBand),
            Self::Auto => None,
        }
    }
}

impl Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::StrictEth => "STRICT_ETH",
            Self::StrictIb => "STRICT_IB",
            Self::Auto => "AUTO",
        })
    }
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().replace(['-', ' '], "_").as_str() {
            "strict_eth" | "eth" | "ethernet" | "roce" | "rocev2" => Ok(Self::StrictEth),
            "strict_ib" | "ib" | "infiniband" => Ok(Self::StrictIb),
            "auto" => Ok(Self::Auto),
            _ => Err(not(text, "STRICT_ETH, STRICT_IB or AUTO")),
        }
    }
}

/// What makes a link finite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shaping {
    /// In each direction.
    #[serde(deserialize_with = "optional")]
    pub rate: Option<Rate>,
    /// In each direction.
    #[serde(deserialize_with = "optional")]
    pub delay: Option<Delay>,
    /// Ethernet: the room of each priority's queue towards the link. A full queue then drops frames,
    /// where it would otherwise hold their senders back.
    #[serde(deserialize_with = "optional")]
    pub buffer: Option<Size>,
}

impl Shaping {
    /// Refuses a buffer that some frames could never enter.
    pub fn check(&self) -> Result<(), Invalid> {
        let fits = self.buffer.is_none_or(|size| size.bytes() >= MAX_FRAME);
        require(fits, "a buffer must hold the longest frame, which is 9KiB")
    }
}

/// Which VLANs a port carries. By default it carries all, and frames pass unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Vlans {
    /// The VLAN of the port's untagged frames. Without one, they belong to no VLAN.
    #[serde(deserialize_with = "optional")]
    pub untagged: Option<VlanId>,
    /// The VLANs that it carries with tags. If not given: all, unless `untagged` is.
    pub tagged: Option<VlanSet>,
}

/// Enhanced transmission selection. By default all priorities share the link equally.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ets {
    /// Percentages for priority 0, 1 and so on. One without gets what the others leave.
    pub weights: Weights,
    /// These go before all others, the highest first.
    pub strict: PrioritySet,
}

impl Ets {
    /// Refuses weights that are not the shares of eight priorities.
    pub fn check(&self) -> Result<(), Invalid> {
        let Weights(weights) = &self.weights;
        let count = weights.len();
        require(
            count <= 8,
            format_args!("{count} weights are given for 8 priorities"),
        )?;
        let sum: u32 = weights.iter().copied().map(u32::from).sum();
        require(
            count == 0 || sum == 100,
            format_args!("the weights add up to {sum}, not to 100"),
        )?;
        let has_weight = |number: u8| weights.get(usize::from(number)) > Some(&0);
        match self.strict.0.iter().find(|it| has_weight(it.get())) {
            Some(it) => Err(Invalid(format!(
                "priority {it} is strict, so it takes no weight"
            ))),
            None => Ok(()),
        }
    }
}

/// Explicit congestion notification: the chance of a mark rises from nothing with a queue of `min`
/// to `probability` at `max`, and beyond that is certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ecn {
    /// The queues that mark; none by default.
    pub priorities: PrioritySet,
    /// Where marking starts.
    pub min: Size,
    /// Where it becomes certain.
    pub max: Size,
    /// The chance just below `max`.
    pub probability: Chance,
}

impl Default for Ecn {
    fn default() -> Self {
        Self {
            priorities: PrioritySet::default(),
            min: Size::from_kib(16),
            max: Size::from_kib(128),
            probability: Chance::from_percent(20),
        }
    }
}

impl Ecn {
    /// Refuses thresholds in the wrong order.
    pub fn check(&self) -> Result<(), Invalid> {
        let Self { min, max, .. } = self;
        require(
            min <= max,
            format_args!("ECN's min, {min}, is above its max, {max}"),
        )
    }
}
