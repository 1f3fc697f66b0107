// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A change type for each group of a port's settings. A value that is not given stays as it is.
//!
//! Each type serves both as a command's options and as the JSON of a management request. So the doc
//! comments on its fields are the `--help` text that users see.

use std::num::NonZeroU64;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::text::require;
use crate::{Amount, Dcqcn, DcqcnMode, Gain, Period};
use crate::{Chance, Delay, Direction, DropNth, Faults, Invalid, Mode, OrNone, PortSettings};
use crate::{PrioritySet, Rate, Size, VlanId, VlanSet, Weights};

/// One group of a port's settings, with the values to set in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the groups are those of `PortSettings`")]
pub enum GroupChange {
    Mode(ModeChange),
    Shaping(ShapingChange),
    Vlans(VlanChange),
    Pfc(PfcChange),
    Ets(EtsChange),
    Ecn(EcnChange),
    Dcqcn(DcqcnChange),
    Watchdog(WatchdogChange),
    Fault(FaultChange),
}

impl GroupChange {
    /// Applies the change to its group in `old`. The result holds that group alone, with all other
    /// groups `None`.
    pub fn apply(&self, old: &PortSettings) -> Result<PortSettings, Invalid> {
        let mut new = PortSettings::default();
        match self {
            Self::Mode(change) => set(new.mode.insert(old.mode.unwrap_or_default()), &change.mode),
            Self::Shaping(change) => {
                let shaping = new.shaping.insert(old.shaping.unwrap_or_default());
                set_or_unset(&mut shaping.rate, change.rate);
                set_or_unset(&mut shaping.delay, change.delay);
                set_or_unset(&mut shaping.buffer, change.buffer);
            }
            Self::Vlans(change) => {
                let vlans = new.vlans.insert(old.vlans.clone().unwrap_or_default());
                set_or_unset(&mut vlans.untagged, change.untagged);
                set(&mut vlans.tagged, &change.tagged.clone().map(Some));
            }
            Self::Pfc(change) => {
                set(
                    new.pfc.insert(old.pfc.unwrap_or_default()),
                    &change.priorities,
                );
            }
            Self::Ets(change) => {
                let ets = new.ets.insert(old.ets.clone().unwrap_or_default());
                set(&mut ets.weights, &change.weights);
                set(&mut ets.strict, &change.strict);
            }
            Self::Ecn(change) => {
                let ecn = new.ecn.insert(old.ecn.unwrap_or_default());
                set(&mut ecn.priorities, &change.priorities);
                set(&mut ecn.min, &change.min);
                set(&mut ecn.max, &change.max);
                set(&mut ecn.probability, &change.probability);
            }
            Self::Dcqcn(change) => change.apply(new.dcqcn.insert(old.dcqcn.unwrap_or_default())),
            Self::Watchdog(change) => {
                let watchdog = new.watchdog.insert(old.watchdog.unwrap_or_default());
                set(&mut watchdog.timeout, &change.timeout);
            }
            Self::Fault(change) => change.apply(new.fault.insert(old.fault.unwrap_or_default()))?,
        }
        Ok(new)
    }
}

/// Overwrites `value` if the change gives a new one.
fn set<T: Clone>(value: &mut T, change: &Option<T>) {
    if let Some(new) = change {
        value.clone_from(new);
    }
}

/// Like [`set`], for a value that the change can also turn off.
fn set_or_unset<T>(value: &mut Option<T>, change: Option<OrNone<T>>) {
    if let Some(OrNone(new)) = change {
        *value = new;
    }
}

/// A change of the link layer.
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ModeChange {
    /// STRICT_ETH, STRICT_IB or AUTO
    pub mode: Option<Mode>,
}

/// A change of [`crate::Shaping`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ShapingChange {
    /// The link's rate in each direction, like 1Gbit; or none
    #[arg(long)]
    pub rate: Option<OrNone<Rate>>,
    /// The link's delay in each direction, like 2ms; or none
    #[arg(long)]
    pub delay: Option<OrNone<Delay>>,
    /// Ethernet: drop frames when a priority's queue holds this much, like 256KiB; or none
    #[arg(long, value_name = "SIZE")]
    pub buffer: Option<OrNone<Size>>,
}

/// A change of [`crate::Vlans`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct VlanChange {
    /// The VLAN of the port's untagged frames; or none
    #[arg(long, value_name = "VLAN")]
    pub untagged: Option<OrNone<VlanId>>,
    /// The VLANs that the port carries with tags, like 6,7 or 10-20; or all, or none
    #[arg(long, value_name = "VLANS")]
    pub tagged: Option<VlanSet>,
}

/// A change of priority flow control.
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PfcChange {
    /// The priorities for which the port sends and honours pauses, like 3,4; or all, or none
    #[arg(long)]
    pub priorities: Option<PrioritySet>,
}

/// A change of [`crate::Ets`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct EtsChange {
    /// Percentages of the bandwidth for priority 0, 1 and so on, like 70,0,0,30; or none
    #[arg(long)]
    pub weights: Option<Weights>,
    /// The priorities that go before all others, like 7; or none
    #[arg(long, value_name = "PRIORITIES")]
    pub strict: Option<PrioritySet>,
}

/// A change of [`crate::Ecn`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct EcnChange {
    /// The priorities whose queues mark frames, like 3,4; or all, or none
    #[arg(long)]
    pub priorities: Option<PrioritySet>,
    /// The queue length at which marking starts, like 16KiB
    #[arg(long, value_name = "SIZE")]
    pub min: Option<Size>,
    /// The queue length above which every frame is marked, like 128KiB
    #[arg(long, value_name = "SIZE")]
    pub max: Option<Size>,
    /// The chance of a mark just below --max, like 20%
    #[arg(long, value_name = "P")]
    pub probability: Option<Chance>,
}

/// A change of [`Dcqcn`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct DcqcnChange {
    /// standard takes the values below, and scaled needs none; auto is scaled until a value is set
    #[arg(long, value_name = "auto|standard|scaled|off")]
    pub mode: Option<DcqcnMode>,
    /// The least time between two CNPs of a queue pair, like 50us
    #[arg(long, value_name = "TIME")]
    pub cnp_interval: Option<Period>,
    /// How far each CNP moves alpha, like 1/256
    #[arg(long, value_name = "G")]
    pub gain: Option<Gain>,
    /// The time without a CNP after which alpha falls, like 55us
    #[arg(long, value_name = "TIME")]
    pub alpha_timer: Option<Period>,
    /// The time without a CNP after which the rate rises, like 55us
    #[arg(long, value_name = "TIME")]
    pub rate_timer: Option<Period>,
    /// The data without a CNP after which the rate rises, like 10MiB
    #[arg(long, value_name = "SIZE")]
    pub byte_counter: Option<Amount>,
    /// How many rises only approach the rate before the cut, like 5
    #[arg(long, value_name = "N")]
    pub fast_recovery: Option<u8>,
    /// The step of later rises, like 40Mbit
    #[arg(long, value_name = "RATE")]
    pub additive_increase: Option<Rate>,
    /// The step once both the timer and the byte counter are past fast recovery, like 200Mbit
    #[arg(long, value_name = "RATE")]
    pub hyper_increase: Option<Rate>,
    /// The lowest rate, like 100Mbit
    #[arg(long, value_name = "RATE")]
    pub min_rate: Option<Rate>,
}

impl DcqcnChange {
    fn apply(&self, dcqcn: &mut Dcqcn) {
        set(&mut dcqcn.mode, &self.mode);
        set(&mut dcqcn.cnp_interval, &self.cnp_interval);
        set(&mut dcqcn.gain, &self.gain);
        set(&mut dcqcn.alpha_timer, &self.alpha_timer);
        set(&mut dcqcn.rate_timer, &self.rate_timer);
        set(&mut dcqcn.byte_counter, &self.byte_counter);
        set(&mut dcqcn.fast_recovery, &self.fast_recovery);
        set(&mut dcqcn.additive_increase, &self.additive_increase);
        set(&mut dcqcn.hyper_increase, &self.hyper_increase);
        set(&mut dcqcn.min_rate, &self.min_rate);
    }
}

/// A change of [`crate::Watchdog`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct WatchdogChange {
    /// Drop the frames of a priority that has been paused for this long, like 100ms
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Period>,
}

/// A change of [`Faults`].
#[derive(Args, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct FaultChange {
    /// Pull the cable
    #[arg(long, conflicts_with = "up")]
    pub down: bool,
    /// Plug the cable in again
    #[arg(long)]
    pub up: bool,
    /// The chance that a frame is lost, like 1%; or none
    #[arg(long, value_name = "P")]
    pub loss: Option<Chance>,
    /// The chance that a frame arrives twice
    #[arg(long, value_name = "P")]
    pub duplicate: Option<Chance>,
    /// The chance that a later frame overtakes a frame
    #[arg(long, value_name = "P")]
    pub reorder: Option<Chance>,
    /// The chance that one bit of a frame is flipped
    #[arg(long, value_name = "P")]
    pub corrupt: Option<Chance>,
    /// Lose one packet with this opcode, given by name or number; or none
    #[arg(long, value_name = "OPCODE")]
    pub drop: Option<OrNone<DropNth>>,
    /// Which packet with the --drop opcode to lose [default: 1]
    #[arg(long, value_name = "N")]
    pub nth: Option<NonZeroU64>,
    /// Apply the faults to frames that enter the switch, leave it, or both
    #[arg(long, value_name = "in|out|both")]
    pub direction: Option<Direction>,
    /// The seed for the random faults
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

impl FaultChange {
    fn apply(&self, faults: &mut Faults) -> Result<(), Invalid> {
        require(
            !(self.down && self.up),
            "a cable cannot be both down and up",
        )?;
        faults.down = self.down || faults.down && !self.up;
        set(&mut faults.loss, &self.loss);
        set(&mut faults.duplicate, &self.duplicate);
        set(&mut faults.reorder, &self.reorder);
        set(&mut faults.corrupt, &self.corrupt);
        set(&mut faults.direction, &self.direction);
        set(&mut faults.seed, &self.seed);
        set_or_unset(&mut faults.drop, self.drop);
        match &mut faults.drop {
            Some(drop) => set(&mut drop.nth, &self.nth),
            None => require(self.nth.is_none(), "--nth needs --drop OPCODE")?,
        }
        Ok(())
    }
}
