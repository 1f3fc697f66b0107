// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings of one port.

use std::fmt::{self, Display};
use std::str::FromStr;

use cnuas_wire::{Layer, Opcode, MAX_FRAME};
use serde::{Deserialize, Serialize};

use crate::text::{optional, require, stored_as_text, Invalid};
use crate::units::not;
use crate::{Chance, Dcqcn, Delay, Faults, Period, PrioritySet, Rate, Size};
use crate::{VlanId, VlanSet, Weights};

stored_as_text!(Mode);

/// A port's settings, divided into groups.
///
/// In a request, each group that is present replaces the port's current group, and a group's
/// default value turns that feature off. In a report, every group is present.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PortSettings {
    /// The link layer.
    pub mode: Option<Mode>,
    /// Rate, delay and buffer.
    pub shaping: Option<Shaping>,
    /// Ethernet: which VLANs the port carries.
    pub vlans: Option<Vlans>,
    /// Ethernet: the priorities that use priority flow control (PFC), for which the port sends and
    /// honours pauses.
    pub pfc: Option<PrioritySet>,
    /// Ethernet: how priorities share the link.
    pub ets: Option<Ets>,
    /// Ethernet: when the port marks outgoing frames as congested.
    pub ecn: Option<Ecn>,
    /// Ethernet: the congestion control of the adapter on this port.
    pub dcqcn: Option<Dcqcn>,
    /// How long a paused priority, or a lane without credit, may hold its frames.
    pub watchdog: Option<Watchdog>,
    /// The faults to inject on the link.
    pub fault: Option<Faults>,
}

impl PortSettings {
    /// Checks the rules that involve several values of a group.
    pub fn check(&self) -> Result<(), Invalid> {
        self.shaping.iter().try_for_each(Shaping::check)?;
        self.ets.iter().try_for_each(Ets::check)?;
        self.dcqcn.iter().try_for_each(Dcqcn::check)?;
        let is_set = self.watchdog.is_none_or(|it| it.timeout > Period::ZERO);
        require(is_set, "the watchdog's timeout must be more than 0")?;
        self.ecn.iter().try_for_each(Ecn::check)
    }

    /// These settings, with the groups that they lack taken from `wide`.
    pub fn or(self, wide: &Self) -> Self {
        Self {
            mode: self.mode.or(wide.mode),
            shaping: self.shaping.or(wide.shaping),
            vlans: self.vlans.or_else(|| wide.vlans.clone()),
            pfc: self.pfc.or(wide.pfc),
            ets: self.ets.or_else(|| wide.ets.clone()),
            ecn: self.ecn.or(wide.ecn),
            dcqcn: self.dcqcn.or(wide.dcqcn),
            watchdog: self.watchdog.or(wide.watchdog),
            fault: self.fault.or(wide.fault),
        }
    }

    /// Returns the names of the settings that are turned on but have no effect on `layer`, such as
    /// `pfc` on InfiniBand.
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
            ("dcqcn", is_set(&self.dcqcn)),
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
    /// The link layer that the peer announces, or Ethernet if it announces none.
    #[default]
    Auto,
}

impl Mode {
    /// The link layer that this mode forces, or `None` for `Auto`.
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

/// A link's rate, delay and buffer. By default a link is as fast as the host, adds no delay and
/// drops nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Shaping {
    /// The link's rate, which applies to each direction separately.
    #[serde(deserialize_with = "optional")]
    pub rate: Option<Rate>,
    /// The delay that the link adds in each direction.
    #[serde(deserialize_with = "optional")]
    pub delay: Option<Delay>,
    /// Ethernet: the size of each priority's output queue. With this set, a full queue drops
    /// frames. Without it, a full queue makes the senders wait.
    #[serde(deserialize_with = "optional")]
    pub buffer: Option<Size>,
}

impl Shaping {
    /// Refuses a buffer that is too small for the longest frame.
    pub fn check(&self) -> Result<(), Invalid> {
        let fits = self.buffer.is_none_or(|size| size.bytes() >= MAX_FRAME);
        require(fits, "a buffer must hold the longest frame, which is 9KiB")
    }
}

/// The watchdog, which breaks a deadlock by dropping the frames of a lane that stays shut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Watchdog {
    /// How long a lane with frames may stay paused or without credit. A head-of-queue lifetime that
    /// a subnet manager sets takes its place.
    pub timeout: Period,
}

impl Default for Watchdog {
    /// The default is long, because a congested link of the lowest rate rightly pauses its senders
    /// for seconds.
    fn default() -> Self {
        Self {
            timeout: Period::from_micros(10_000_000),
        }
    }
}

/// Which VLANs a port carries. By default it carries all, and frames pass unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Vlans {
    /// The VLAN to which the port's untagged frames belong. If it is not set, they belong to no
    /// VLAN.
    #[serde(deserialize_with = "optional")]
    pub untagged: Option<VlanId>,
    /// The VLANs that the port carries with tags. If this is not set, the port carries all VLANs
    /// when `untagged` is not set either, and otherwise no tagged ones.
    pub tagged: Option<VlanSet>,
}

/// Enhanced transmission selection (ETS): how the priorities share a busy link. By default they
/// share it equally.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Ets {
    /// Each priority's percentage of the bandwidth, starting with priority 0. A priority without a
    /// weight gets only the bandwidth that the others leave unused.
    pub weights: Weights,
    /// The strict priorities. They go before all others, and the highest of them goes first.
    pub strict: PrioritySet,
}

impl Ets {
    /// Checks that there are at most eight weights, that they add up to 100 if there are any, and
    /// that no strict priority has one.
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

/// Explicit congestion notification (ECN): when a port marks frames, by the length of their queue.
///
/// Below `min`, no frame is marked. From `min` to `max`, the chance of a mark rises from 0 to
/// `probability`. Above `max`, every frame is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Ecn {
    /// The priorities whose queues mark frames. By default there are none.
    pub priorities: PrioritySet,
    /// The queue length at which marking starts.
    pub min: Size,
    /// The queue length above which every frame is marked.
    pub max: Size,
    /// The chance of a mark when the queue is just below `max`.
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
    /// Refuses a `min` that is above `max`.
    pub fn check(&self) -> Result<(), Invalid> {
        let Self { min, max, .. } = self;
        require(
            min <= max,
            format_args!("ECN's min, {min}, is above its max, {max}"),
        )
    }
}
