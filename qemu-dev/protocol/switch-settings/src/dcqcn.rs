// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parameters of DCQCN, RoCE's congestion control.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::{is_none, number_or_text, require, stored_as_text, Invalid};
use crate::units::not;
use crate::{Amount, Period, Rate};

stored_as_text!(DcqcnMode, Gain);

/// How the adapter on a port answers congestion marks.
///
/// The symbols are those of "Congestion Control for Large-Scale RDMA Deployments" (Zhu and others,
/// SIGCOMM 2015). The defaults are that paper's. The last two come from its authors' simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Dcqcn {
    /// Which algorithm runs. Only the standard one uses the other fields.
    pub mode: DcqcnMode,
    /// N: the least time between two CNPs of a queue pair.
    pub cnp_interval: Period,
    /// g: how far a CNP moves α towards 1, and the α timer towards 0.
    pub gain: Gain,
    /// K: the time without a CNP after which α falls.
    pub alpha_timer: Period,
    /// T: the time without a CNP after which the rate rises.
    pub rate_timer: Period,
    /// B: the data without a CNP after which the rate rises.
    pub byte_counter: Amount,
    /// F: how many rises only approach the rate that held before the cut.
    #[serde(deserialize_with = "number_or_text")]
    pub fast_recovery: u8,
    /// R_AI: the step of the target rate after fast recovery.
    pub additive_increase: Rate,
    /// R_HAI: the step once both the timer and the byte counter are past fast recovery.
    pub hyper_increase: Rate,
    /// The rate below which no CNP cuts.
    pub min_rate: Rate,
}

impl Default for Dcqcn {
    fn default() -> Self {
        Self {
            mode: DcqcnMode::Auto,
            cnp_interval: Period::from_micros(50),
            gain: Gain(256),
            alpha_timer: Period::from_micros(55),
            rate_timer: Period::from_micros(55),
            byte_counter: Amount::from_mib(10),
            fast_recovery: 5,
            additive_increase: Rate::from_mbit(40),
            hyper_increase: Rate::from_mbit(200),
            min_rate: Rate::from_mbit(100),
        }
    }
}

impl Dcqcn {
    /// Refuses timers and a byte counter that would run out many times for each packet.
    pub fn check(&self) -> Result<(), Invalid> {
        let shortest = self.alpha_timer.min(self.rate_timer);
        require(
            shortest >= Period::from_micros(1),
            "DCQCN's timers take at least 1us",
        )?;
        require(
            self.byte_counter.bytes() >= 4096,
            "DCQCN's byte counter takes at least 4KiB",
        )
    }

    /// The algorithm that an adapter runs, which is never [`DcqcnMode::Auto`].
    #[inline]
    pub fn algorithm(&self) -> DcqcnMode {
        match self.mode {
            DcqcnMode::Auto if *self == Self::default() => DcqcnMode::Scaled,
            DcqcnMode::Auto => DcqcnMode::Standard,
            mode => mode,
        }
    }
}

/// Which algorithm answers congestion marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DcqcnMode {
    /// `Standard` in virtual time, or if any parameter is set. Otherwise `Scaled`.
    Auto,
    /// The paper's algorithm, with the given parameters.
    Standard,
    /// A variant whose steps scale with the rate. A live link needs it, since it may be a thousand
    /// times slower than the links that the paper's parameters are for.
    Scaled,
    /// The adapter sends no CNP, and ignores those that it gets.
    Off,
}

impl Display for DcqcnMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Auto => "auto",
            Self::Standard => "standard",
            Self::Scaled => "scaled",
            Self::Off => "off",
        })
    }
}

impl FromStr for DcqcnMode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "standard" => Ok(Self::Standard),
            "scaled" => Ok(Self::Scaled),
            _ if is_none(text) => Ok(Self::Off),
            _ => Err(not(text, "auto, standard, scaled or off")),
        }
    }
}

/// A fraction 1/N, where N is from 1 to 65,536.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gain(u32);

impl Gain {
    /// The fraction's value.
    #[inline]
    pub fn get(self) -> f64 {
        1.0 / f64::from(self.0)
    }
}

impl Display for Gain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "1/{}", self.0)
    }
}

impl FromStr for Gain {
    type Err = Invalid;

    /// Reads `1/256`, or a decimal fraction such as `0.00390625`, which becomes the nearest 1/N.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
        let number = |part: &str| part.trim().parse::<f64>().ok();
        let inverse = number(denominator)
            .zip(number(numerator))
            .map(|(d, n)| d / n);
        let inverse = inverse.filter(|it| (1.0..=65_536.0).contains(it));
        let gain = inverse.map(|it| Self(it.round() as u32));
        gain.ok_or_else(|| not(text, "a gain from 1/65536 to 1, like 1/256"))
    }
}
