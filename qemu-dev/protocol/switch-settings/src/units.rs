// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rates, delays, sizes and probabilities. Parsing enforces each type's limits, so every value that
//! exists is valid.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use parse_size::Config;

use crate::text::{is_none, stored_as_text, Invalid};

stored_as_text!(Rate, Delay, Period, Size, Amount, Chance);

/// The rate of a link, from 1 Mbit/s to 1 Tbit/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    /// The rate of a link that has none of its own, where some rate is needed.
    pub const NOMINAL: Self = Self::from_mbit(100_000);

    pub(crate) const fn from_mbit(megabits: u64) -> Self {
        Self(megabits * 1_000_000)
    }

    /// The rate in bits per second.
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Invalid;

    /// Reads `10G`, `10Gbit`, `10Gbps`, ethtool's `10000Mb/s`, ibstatus's `10 Gb/sec` and the like.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let amount = without_suffix(text.trim(), &["/s", "/sec", "ps"]).trim_end();
        let number = without_suffix(amount, &["bits", "bit", "bytes", "byte", "be", "b"]);
        let unit = amount.get(number.len()..).unwrap_or_default();
        let bits = Config::new().with_decimal().parse_size(number).ok();
        // Refuse a second "b", as in `1GBb`. `parse_size` would accept it as the unit of bytes.
        let bits = bits.filter(|_| !number.trim_end().ends_with(['b', 'B']));
        let names_bytes = unit == "B" || unit.to_lowercase().starts_with("byte");
        if let (true, Some(count)) = (names_bytes, bits) {
            let [as_bits, as_bytes] = [count, count.saturating_mul(8)].map(Self);
            return Err(not(
                text,
                &format!(
                    "a rate in bits: {unit} stands for bytes. Write {as_bytes} if you mean bytes, \
                     or {as_bits} if you mean bits"
                ),
            ));
        }
        let bits = bits.filter(|bits| (1_000_000..=1_000_000_000_000).contains(bits));
        bits.map(Self)
            .ok_or_else(|| not(text, "a rate from 1Mbit to 1Tbit, like 10Gbit"))
    }
}

/// Strips the first of `suffixes` that `text` ends with, ignoring case.
fn without_suffix<'a>(text: &'a str, suffixes: &[&str]) -> &'a str {
    let strip = |suffix: &&str| {
        let (rest, end) = text.split_at_checked(text.len().checked_sub(suffix.len())?)?;
        end.eq_ignore_ascii_case(suffix).then_some(rest)
    };
    suffixes.iter().find_map(strip).unwrap_or(text)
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
    /// The delay of a link that has none.
    pub const ZERO: Self = Self(Duration::ZERO);

    /// The delay as a `Duration`.
    pub const fn get(self) -> Duration {
        self.0
    }
}

impl FromStr for Delay {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_duration(text)
            .filter(|&delay| delay <= Duration::from_secs(1))
            .map(Self)
            .ok_or_else(|| not(text, "a delay up to 1s, like 500us or 2ms"))
    }
}

/// Reads a duration with units in any case, such as `500us` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // Limit the length, because humantime panics if the parts of a duration add up to exactly
    // 2^64 seconds. Writing such a duration takes more than 24 bytes.
    let short = Some(text.trim().to_lowercase()).filter(|text| text.len() <= 24)?;
    // Keyboards give either the micro sign or the Greek letter mu.
    humantime::parse_duration(&short.replace(['\u{b5}', '\u{3bc}'], "u")).ok()
}

impl Display for Delay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos().try_into().unwrap_or(u64::MAX);
        in_whole_units(out, nanos, 1000, ["ns", "us", "ms", "s"])
    }
}

/// A length of time, up to a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(u64);

impl Period {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    pub(crate) const fn from_micros(micros: u64) -> Self {
        Self(micros * 1000)
    }

    /// The time as a `Duration`.
    #[inline]
    pub const fn get(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// The time in nanoseconds.
    #[inline]
    pub const fn nanos(self) -> u64 {
        self.0
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let period = parse_duration(text).filter(|&it| it <= Duration::from_hours(24));
        let nanos = period.and_then(|it| it.as_nanos().try_into().ok());
        nanos
            .map(Self)
            .ok_or_else(|| not(text, "a time up to 24h, like 50us or 2ms"))
    }
}

impl Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        in_whole_units(out, self.0, 1000, ["ns", "us", "ms", "s"])
    }
}

/// An amount of data, from 1 byte to 1 TiB. Its units are powers of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u64);

impl Amount {
    /// 1 TiB.
    pub const MAX: Self = Self(1 << 40);

    /// Returns `None` unless `bytes` is in range.
    pub const fn new(bytes: u64) -> Option<Self> {
        match bytes >= 1 && bytes <= Self::MAX.0 {
            true => Some(Self(bytes)),
            false => None,
        }
    }

    pub(crate) const fn from_mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    /// The amount in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = Config::new().with_binary().parse_size(text.trim()).ok();
        let amount = bytes.and_then(Self::new);
        amount.ok_or_else(|| not(text, "a size from 1 byte to 1TiB, like 64KiB"))
    }
}

impl Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        in_whole_units(out, self.0, 1024, ["B", "KiB", "MiB", "GiB"])
    }
}

/// A buffer size, up to 16 MiB. Its units are powers of 1,024, so `1k` is 1,024 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(usize);

impl Size {
    pub(crate) const fn from_kib(kib: usize) -> Self {
        Self(kib << 10)
    }

    /// The size in bytes.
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
    /// The value of [`Self::millionths`] for a probability of 100%.
    pub const CERTAIN: u32 = 1_000_000;

    pub(crate) const fn from_percent(percent: u32) -> Self {
        Self(percent * (Self::CERTAIN / 100))
    }

    /// The probability in millionths.
    pub const fn millionths(self) -> u32 {
        self.0
    }
}

impl FromStr for Chance {
    type Err = Invalid;

    /// Every value but zero needs a percent sign, because a bare `1` could mean either 1% or 100%.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_none(text) {
            return Ok(Self(0));
        }
        let number = text.trim().strip_suffix('%');
        let percent = number.unwrap_or(text).trim().parse::<f64>().ok();
        if number.is_none() && percent.is_some_and(|it| it > 0.0) {
            let expected = "a percentage, and could be a fraction. Give its percent sign, like 1%";
            return Err(not(text, expected));
        }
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

/// Returns the error `"text" is not EXPECTED`.
pub(crate) fn not(text: &str, expected: &str) -> Invalid {
    Invalid(format!("{text:?} is not {expected}"))
}

/// Writes `amount` in the largest of `units` that divides it exactly, so that parsing the text
/// gives the same value. Each unit is `step` times the one before it.
fn in_whole_units(
    out: &mut fmt::Formatter<'_>,
    mut amount: u64,
    step: u64,
    [mut unit, larger @ ..]: [&str; 4],
) -> fmt::Result {
    for next in larger {
        if amount == 0 || !amount.is_multiple_of(step) {
            break;
        }
        (amount, unit) = (amount / step, next);
    }
    write!(out, "{amount}{unit}")
}
