// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Distributions of flow sizes, in the text format that data-centre simulators share.

use std::str::FromStr;

use cnuas_switch_settings::{Amount, Invalid};
use serde::{Deserialize, Serialize};

/// The most lines of figures in a distribution.
pub const MAX_DISTRIBUTION_POINTS: usize = 10_000;

/// A cumulative distribution function. Sizes between two points are spread evenly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeDistribution {
    /// Sizes in bytes, each with the fraction of flows that are no larger. Neither ever falls, and
    /// the last fraction is 1.
    points: Vec<(f64, f64)>,
}

impl SizeDistribution {
    /// The size that a `fraction` of the flows do not exceed. It is at least one byte.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "sizes are in range"
    )]
    pub fn quantile(&self, fraction: f64) -> u64 {
        let index = self.points.partition_point(|&(_, share)| share <= fraction);
        let below = index.checked_sub(1).and_then(|it| self.points.get(it));
        let size = match (below, self.points.get(index)) {
            (Some((low, from)), Some((high, to))) => {
                low + (high - low) * (fraction - from) / (to - from)
            }
            (Some(&(size, _)), None) | (None, Some(&(size, _))) => size,
            (None, None) => 0.0,
        };
        (size.round() as u64).max(1)
    }

    /// The mean size in bytes.
    pub fn mean(&self) -> f64 {
        let first = self
            .points
            .first()
            .map_or(0.0, |(size, share)| size * share);
        let steps = self.points.iter().zip(self.points.iter().skip(1));
        let others = steps.map(|((low, from), (high, to))| (low + high) / 2.0 * (to - from));
        (first + others.sum::<f64>()).max(1.0)
    }
}

impl FromStr for SizeDistribution {
    type Err = Invalid;

    /// Reads lines of a size and a cumulative share. The shares end at 1, or at 100.
    ///
    /// Spaces, tabs, commas or semicolons part the columns. Lines of text before the first
    /// figures are headings, and `#` starts a comment.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (mut points, text) = (
            Vec::new(),
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        );
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let refusal = |cause: &str| Invalid(format!("line {number}: {cause}"));
            let line = line.split('#').next().unwrap_or_default();
            let cells = line.split(|it: char| it.is_whitespace() || ",;\"".contains(it));
            let cells = Vec::from_iter(cells.filter(|cell| !cell.is_empty()));
            let is_text = cells
                .iter()
                .all(|cell| !cell.starts_with(|it: char| it.is_ascii_digit()));
            if cells.is_empty() || (points.is_empty() && is_text) {
                continue;
            }
            let point = parse_point(&cells);
            let point = point.ok_or_else(|| {
                refusal("give a size up to 1TiB and a cumulative share, like 10000 0.15")
            })?;
            if points
                .last()
                .is_some_and(|&(size, share)| point.0 < size || point.1 < share)
            {
                return Err(refusal(
                    "neither the sizes nor their cumulative shares may fall",
                ));
            }
            if points.len() == MAX_DISTRIBUTION_POINTS {
                return Err(refusal(&format!(
                    "a distribution has at most {MAX_DISTRIBUTION_POINTS} points"
                )));
            }
            points.push(point);
        }
        let total = points.last().map(|&(_, share)| share);
        let total = total.filter(|&total| total == 1.0 || total == 100.0);
        let total =
            total.ok_or_else(|| Invalid("the last cumulative share must be 1, or 100".into()))?;
        points.iter_mut().for_each(|(_, share)| *share /= total);
        Ok(Self { points })
    }
}

fn parse_point(cells: &[&str]) -> Option<(f64, f64)> {
    let [size, share] = cells else {
        return None;
    };
    let with_unit = || Some(size.parse::<Amount>().ok()?.bytes() as f64);
    let size = size.parse().ok().or_else(with_unit)?;
    let share = share.trim_end_matches('%').parse().ok()?;
    ((0.0..=(1_u64 << 40) as f64).contains(&size) && (0.0..=100.0).contains(&share))
        .then_some((size, share))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "0 0\n1024 0.5\n1024 0.75\n1e6 1\n";

    #[test]
    fn sizes_are_spread_evenly_between_points() {
        let sizes: SizeDistribution = PLAIN.parse().unwrap();
        assert_eq!(
            [0.0, 0.25, 0.6, 0.875, 1.0].map(|it| sizes.quantile(it)),
            [1, 512, 1024, 500_512, 1_000_000]
        );
        assert_eq!(sizes.mean(), 256.0 + 256.0 + 500_512.0 / 4.0);
        assert_eq!(
            "4KiB 1".parse::<SizeDistribution>().unwrap().quantile(0.3),
            4096
        );
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        for text in [
            "\u{feff}size,cdf\r\n0,0\r\n1024,50\r\n1024,75\r\n1000000,100\r\n,\r\n",
            "sep=;\rWeb search\rsize;cdf\r0;0\r1024;0.5\r1024;0.75\r1000000;1",
            "# Web search\n\n\"0\";\"0%\"\n1KiB\t50% # small\n1k 75%\n 1e+06  100%",
        ] {
            assert_eq!(text.parse::<SizeDistribution>(), PLAIN.parse(), "{text}");
        }
    }

    #[test]
    fn a_wrong_file_is_refused_with_its_line() {
        for (text, cause) in [
            ("", "must be 1"),
            ("1 0.5\n2 0.9", "must be 1"),
            ("5 0.5\n4 1", "line 2: neither"),
            ("1 0,5\n2 1", "line 1: give a size"),
            ("1 0\nnan 1", "line 2: give a size"),
            (&"1 0\n".repeat(10_001), "at most 10000"),
        ] {
            let error = text.parse::<SizeDistribution>().unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn the_mean_is_that_of_the_quantiles() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let (mut size, mut text) = (1000, String::new());
            for share in (random.u32(..100)..100)
                .step_by(random.usize(1..40))
                .chain([100])
            {
                size += random.u64(..10_000);
                text += &format!("{size} {share}\n");
            }
            let sizes: SizeDistribution = text.parse().unwrap();
            let sum: u64 = (0..1000)
                .map(|it| sizes.quantile((f64::from(it) + 0.5) / 1000.0))
                .sum();
            assert!(
                (sum as f64 / 1000.0 / sizes.mean() - 1.0).abs() < 0.001,
                "{text}"
            );
        }
    }
}
