// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Quantities, each within its limits by construction.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use cnuas_wire::{Priorities, Priority};
use parse_size::Config;
use serde::{Deserialize, Serialize};

use crate::text::{stored_as_text, Invalid};

stored_as_text!(Rate, Delay, Size, Chance);

/// The rate of a link, from 1 Mbit/s to 1 Tbit/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    /// In bits per second.
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let mut units = ["bit/s", "bits", "bit", "bps"].into_iter();
        let number = units.find_map(|unit| lower.strip_suffix(unit));
        // "10GB" would be bytes.
        let number = Some(number.unwrap_or(&lower)).filter(|number| !number.ends_with('b'));
        let bits = number.and_then(|number| Config::new().with_decimal().parse_size(number).ok());
        let bits = bits.filter(|bits| (1_000_000..=1_000_000_000_000).contains(bits));
        bits.map(Self)
            .ok_or_else(|| not(text, "a rate from 1Mbit to 1Tbit, like 10Gbit"))
    }
}

impl Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        in_whole_units(out, self.0, 1000, ["bit", "kbit", "Mbit", "Gbit"])
    }
}

/// The time that a frame spends on a link, up to a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delay(Duration);

impl Delay {
    /// As a duration.
    pub const fn get(self) -> Duration {
        self.0
    }
}

impl FromStr for Delay {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // humantime panics on a sum of exactly 2^64 seconds, which takes more than this to write.
        let short = Some(text.trim().to_lowercase()).filter(|text| text.len() <= 24);
        let delay = short.and_then(|text| humantime::parse_duration(&text).ok());
        let delay = delay.filter(|&delay| delay <= Duration::from_secs(1));
        delay
            .map(Self)
            .ok_or_else(|| not(text, "a delay up to 1s, like 500us or 2ms"))
    }
}

impl Display for Delay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos().try_into().unwrap_or(u64::MAX);
        in_whole_units(out, nanos, 1000, ["ns", "us", "ms", "s"])
    }
}

/// An amount of buffer, up to 16 MiB. Its units are powers of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(usize);

impl Size {
    pub(crate) const fn from_kib(kib: usize) -> Self {
        Self(kib << 10)
    }

    /// In bytes.
    pub const fn bytes(self) -> usize {
        self.0
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = Config::new().with_binary().parse_size(text.trim()).ok();
        let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
        let bytes = bytes.filter(|&bytes| bytes <= 16 << 20);
        bytes
            .map(Self)
            .ok_or_else(|| not(text, "a size up to 16MiB, like 256KiB"))
    }
}

impl Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        in_whole_units(out, self.0 as u64, 1024, ["B", "KiB", "MiB", "GiB"])
    }
}

/// A probability, in steps of a millionth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chance(u32);

impl Chance {
    /// The [`Self::millionths`] of a certainty.
    pub const CERTAIN: u32 = 1_000_000;

    pub(crate) const fn from_percent(percent: u32) -> Self {
        Self(percent * (Self::CERTAIN / 100))
    }

    /// How often in a million.
    pub const fn millionths(self) -> u32 {
        self.0
    }
}

impl FromStr for Chance {
    type Err = Invalid;

    /// It needs its percent sign, or 1 could mean either 1% or always.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().strip_suffix('%');
        let number = number.or((text.trim() == "0").then_some("0"));
        let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|&it| it == 0.0 || (0.0001..=100.0).contains(&it));
        let chance = percent.map(|percent| Self((percent * 10_000.0).round() as u32));
        chance.ok_or_else(|| not(text, "0% or a percentage from 0.0001% to 100%, like 1%"))
    }
}

impl Display for Chance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", f64::from(self.0) / 10_000.0)
    }
}

/// Some priorities: stored as a list of numbers, and typed as `3,4`, `all` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>", into = "Vec<u8>")]
pub struct PrioritySet(pub Priorities);

impl TryFrom<Vec<u8>> for PrioritySet {
    type Error = Invalid;

    fn try_from(numbers: Vec<u8>) -> Result<Self, Invalid> {
        let numbers = numbers.iter().map(|number| priority(&number.to_string()));
        numbers.collect::<Result<_, _>>().map(Self)
    }
}

impl From<PrioritySet> for Vec<u8> {
    fn from(set: PrioritySet) -> Self {
        set.0.iter().map(Priority::get).collect()
    }
}

impl FromStr for PrioritySet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "all" => Ok(Priorities::ALL),
            "none" => Ok(Priorities::NONE),
            list => list.split(',').map(priority).collect(),
        }
        .map(Self)
    }
}

impl Display for PrioritySet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<_> = self.0.iter().map(|it| it.to_string()).collect();
        match self.0 {
            Priorities::NONE => out.write_str("none"),
            Priorities::ALL => out.write_str("all"),
            _ => out.write_str(&numbers.join(",")),
        }
    }
}

fn priority(text: &str) -> Result<Priority, Invalid> {
    let priority = text.trim().parse().ok().and_then(Priority::new);
    priority.ok_or_else(|| not(text, "a priority from 0 to 7"))
}

/// Says that `text` is not what was `expected`.
pub(crate) fn not(text: &str, expected: &str) -> Invalid {
    Invalid(format!("{text:?} is not {expected}"))
}

/// Writes `amount` in the largest of `units` that divides it, so that it reads back the same.
fn in_whole_units(
    out: &mut fmt::Formatter<'_>,
    mut amount: u64,
    step: u64,
    [mut unit, larger @ ..]: [&str; 4],
) -> fmt::Result {
    for next in larger {
        if amount == 0 || amount % step != 0 {
            break;
        }
        (amount, unit) = (amount / step, next);
    }
    write!(out, "{amount}{unit}")
}
