// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the tables that perftest's programs print.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{bail, ensure, Context, Result};
use cnuas_results::job::TestKind;
use cnuas_wire::{Layer, Mtu};

/// The most sizes that a fit takes, counting latency and bandwidth apart.
const MAX_POINTS: usize = 128;
const MAX_MESSAGE: u32 = 1 << 26;

/// One size of one kind of test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub test: TestKind,
    pub bytes: u32,
    /// The one-way latency, or the time for each message of a stream.
    pub nanos: f64,
}

/// What some runs of perftest on one pair of hosts have printed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurements {
    pub(crate) layer: Option<Layer>,
    pub(crate) mtu: Option<u32>,
    /// The longest message that the latency tests posted inline.
    pub(crate) inline_bytes: Option<u32>,
    /// The sum of each size's times, and their number.
    times: BTreeMap<(TestKind, u32), (f64, f64)>,
}

impl Measurements {
    /// Adds the tables in `text`. Lines of other kinds, such as prompts and warnings, are skipped.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let (mut reader, mut rows) = (Reader::default(), 0);
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            rows += usize::from(
                reader
                    .read(line, self)
                    .with_context(|| format!("line {number}"))?,
            );
        }
        ensure!(
            rows > 0,
            "there is no table that starts with #bytes, as perftest prints one"
        );
        Ok(())
    }

    /// Each size, with the mean of its times if it was measured more than once.
    pub(crate) fn points(&self) -> Vec<Point> {
        let point = |(&(test, bytes), (sum, count)): (&(TestKind, u32), &(f64, f64))| Point {
            test,
            bytes,
            nanos: sum / count,
        };
        self.times.iter().map(point).collect()
    }
}

#[derive(Default)]
struct Reader {
    inline_bytes: Option<u32>,
    /// The kind of the table that is being read, and the column that matters.
    table: Option<(TestKind, usize)>,
}

impl Reader {
    /// Returns whether the line was a row of a table.
    fn read(&mut self, line: &str, all: &mut Measurements) -> Result<bool> {
        let line = line.to_lowercase();
        let words = Vec::from_iter(line.split_whitespace());
        let value = |key: &str| {
            line.trim()
                .strip_prefix(key)?
                .trim_start()
                .strip_prefix(':')
                .map(str::trim)
        };
        let bytes = |text: &str| {
            text.trim_end_matches("[b]")
                .trim()
                .parse::<u32>()
                .with_context(|| format!("{text:?} is not a size"))
        };
        if words.last() == Some(&"test") {
            let is_other = ["read", "atomic", "bidirectional"]
                .iter()
                .any(|it| line.contains(it));
            ensure!(
                !is_other,
                "only sends and writes in one direction can be fitted"
            );
        } else if let Some(text) = value("mtu") {
            let mtu = bytes(text)?;
            ensure!(
                Mtu::ALL.iter().any(|it| it.bytes() == mtu),
                "{mtu} is not an MTU"
            );
            agree(&mut all.mtu, mtu, "MTU")?;
        } else if let Some(text) = value("link type") {
            agree(
                &mut all.layer,
                if text == "ib" {
                    Layer::InfiniBand
                } else {
                    Layer::Ethernet
                },
                "link type",
            )?;
        } else if let Some(text) = value("max inline data") {
            self.inline_bytes = Some(bytes(text)?);
        } else if words.first() == Some(&"#bytes") {
            if let ((TestKind::Latency, _), Some(inline)) =
                (self.table.insert(column(&words)?), self.inline_bytes)
            {
                agree(&mut all.inline_bytes, inline, "inline size")?;
            }
        } else if let (Some((test, column)), Some(Ok(size))) =
            (self.table, words.first().map(|it| it.parse::<u32>()))
        {
            add_row(all, test, size, words.get(column))?;
            return Ok(true);
        }
        Ok(false)
    }
}

fn add_row(all: &mut Measurements, test: TestKind, size: u32, cell: Option<&&str>) -> Result<()> {
    ensure!(
        (1..=MAX_MESSAGE).contains(&size),
        "a size must be from 1 byte to 64 MiB"
    );
    let figure = cell
        .and_then(|it| it.parse::<f64>().ok())
        .context("this row lacks its figure")?;
    let nanos = match test {
        TestKind::Latency => 1000.0 * figure,
        TestKind::Bandwidth => 1000.0 / figure,
    };
    ensure!(
        (1.0..=1e10).contains(&nanos),
        "this row's time is not from 1 ns to 10 s"
    );
    let (sum, count) = all.times.entry((test, size)).or_default();
    (*sum, *count) = (*sum + nanos, *count + 1.0);
    ensure!(
        all.times.len() <= MAX_POINTS,
        "a fit takes at most {MAX_POINTS} rows of different sizes"
    );
    Ok(())
}

/// Finds the median latency or the message rate among a table's headings.
fn column(headings: &[&str]) -> Result<(TestKind, usize)> {
    // "BW peak[…]" and "99% percentile[…]" are one column each.
    let columns = || {
        headings
            .iter()
            .filter(|it| **it != "bw" && !it.ends_with('%'))
    };
    let wanted = [
        (TestKind::Latency, "t_typical[usec]"),
        (TestKind::Latency, "t_avg[usec]"),
        (TestKind::Bandwidth, "msgrate[mpps]"),
    ];
    let found = wanted
        .into_iter()
        .find_map(|(test, name)| Some((test, columns().position(|it| *it == name)?)));
    found.context("this table has neither t_typical[usec] nor MsgRate[Mpps]")
}

fn agree<T: Copy + Debug + PartialEq>(known: &mut Option<T>, new: T, what: &str) -> Result<()> {
    match known.replace(new) {
        Some(old) if old != new => {
            bail!("the {what} is {new:?} here and {old:?} before; a profile has only one")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "$ ib_send_lat -a vm-b
                    Send Latency Test
 Dual-port       : OFF\t\tDevice         : cnuas0
 Mtu             : 1024[B]
 Link type       : Ethernet
 Max inline data : 236[B]
 local address: LID 0000 QPN 0x0002 PSN 0x1
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]   99% percentile[usec]
Conflicting CPU frequency values detected: 1500.000000 != 1663.676000. CPU Frequency is not max.
 2       1000          1.00           9.00         1.50     \t       1.60        \t2.00
 2       1000          1.00           9.00         2.50     \t       1.60        \t2.00
---------------------------------------------------------------------------------------
                    Send BW Test
 Max inline data : 0[B]
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 4096       1000             0.00               65.54  \t\t   2.000000
";

    fn read(text: &str) -> Result<Measurements> {
        let mut all = Measurements::default();
        all.add(text).map(|()| all)
    }

    #[test]
    fn both_kinds_of_table_are_read_among_other_lines() {
        let all = read(OUTPUT).unwrap();
        assert_eq!(
            (all.layer, all.mtu, all.inline_bytes),
            (Some(Layer::Ethernet), Some(1024), Some(236))
        );
        let expected = [
            (TestKind::Latency, 2, 2000.0),
            (TestKind::Bandwidth, 4096, 500.0),
        ];
        assert_eq!(
            all.points(),
            expected.map(|(test, bytes, nanos)| Point { test, bytes, nanos })
        );
        assert_eq!(
            read(&format!("\u{feff}{}", OUTPUT.replace('\n', " \r\n\r\n"))).unwrap(),
            all
        );
    }

    #[test]
    fn what_a_profile_cannot_stand_for_is_refused() {
        for (old, new, cause) in [
            (
                "Send Latency",
                "RDMA_Read Latency",
                "line 2: only sends and writes",
            ),
            ("[usec]", "[cycles]", "neither t_typical"),
            (
                "Max inline data : 0[B]",
                "Mtu : 4096[B]",
                "the MTU is 4096 here and 1024 before",
            ),
            ("2.000000", "0.000000", "line 16: this row's time"),
            ("#bytes", "bytes", "no table"),
        ] {
            let error = format!("{:#}", read(&OUTPUT.replace(old, new)).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn damaged_output_is_refused_or_gives_only_usable_times() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let mut words = Vec::from_iter(OUTPUT.split(' '));
            let place = random.usize(..words.len());
            words[place] =
                ["nan", "-1", "0", "1e999", "\n", "#bytes", "99999999999"][random.usize(..7)];
            let points = read(&words.join(" "))
                .map(|all| all.points())
                .unwrap_or_default();
            assert!(points
                .iter()
                .all(|it| it.bytes > 0 && it.nanos >= 1.0 && it.nanos.is_finite()));
        }
    }
}
