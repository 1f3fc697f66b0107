// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns readings of a switch's counters into a history of rates.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_management_protocol::PortReport;

use super::telemetry::{link, total};

/// How far back a history goes.
pub const SPAN: Duration = Duration::from_secs(60);

/// What a port did between two readings. All but `queued` are per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// When the second reading was taken, since the start.
    pub time: Duration,
    pub rx_bits: f64,
    pub tx_bits: f64,
    pub pauses: f64,
    pub marks: f64,
    pub drops: f64,
    /// Bytes, at the second reading.
    pub queued: f64,
}

/// One port's rates over the last [`SPAN`].
#[derive(Default)]
pub struct PortHistory {
    pub port: u8,
    pub peer: Option<String>,
    pub link: String,
    /// The oldest first.
    pub samples: VecDeque<Sample>,
    /// The last reading's time and counters.
    last: Option<(Duration, [u64; 5])>,
}

impl PortHistory {
    pub fn record(&mut self, port: &PortReport, time: Duration) {
        self.port = port.port;
        self.link = link(port);
        let counters = [
            port.counters.rx_bytes,
            port.counters.tx_bytes,
            total(port, |it| it.rx_pauses + it.tx_pauses),
            total(port, |it| it.marks),
            port.counters.drops.values().sum(),
        ];
        self.add(time, counters, total(port, |it| it.queued_bytes));
    }

    /// Adds a reading taken at `time`. `counters` are the bytes in, bytes out, pauses, marks and
    /// drops.
    pub fn add(&mut self, time: Duration, counters: [u64; 5], queued: u64) {
        let Some((then, old)) = self.last.replace((time, counters)).filter(|it| it.0 < time) else {
            return;
        };
        let mut rates = [0.0; 5];
        for ((rate, new), old) in rates.iter_mut().zip(counters).zip(old) {
            // A switch that was restarted counts from zero again.
            *rate = new.saturating_sub(old) as f64 / (time - then).as_secs_f64();
        }
        let [rx_bytes, tx_bytes, pauses, marks, drops] = rates;
        self.samples.retain(|sample| sample.time + SPAN >= time);
        self.samples.push_back(Sample {
            time,
            rx_bits: rx_bytes * 8.0,
            tx_bits: tx_bytes * 8.0,
            pauses,
            marks,
            drops,
            queued: queued as f64,
        });
    }

    pub fn latest(&self) -> Sample {
        self.samples.back().copied().unwrap_or_default()
    }

    /// The greatest `value` of any sample.
    pub fn peak(&self, value: impl Fn(&Sample) -> f64) -> f64 {
        self.samples.iter().map(value).fold(0.0, f64::max)
    }
}

/// An amount with a decimal prefix before its `unit`, such as `1.25 Gbit/s`.
pub fn in_units(amount: f64, unit: &str) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let text = match prefixes.into_iter().find(|&(scale, _)| amount >= scale) {
        Some((scale, prefix)) => format!("{:.2} {prefix}{unit}", amount / scale),
        None => format!("{amount:.0} {unit}"),
    };
    text.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_differences_over_the_time_that_really_passed() {
        let mut history = PortHistory::default();
        history.add(Duration::from_secs(1), [1000, 0, 0, 0, 50], 0);
        assert!(history.samples.is_empty());
        history.add(Duration::from_secs(5), [2000, 500, 4, 8, 0], 7);
        let Sample {
            rx_bits,
            tx_bits,
            pauses,
            marks,
            drops,
            queued,
            ..
        } = history.latest();
        assert_eq!(
            [rx_bits, tx_bits, pauses, marks, drops, queued],
            [2000.0, 1000.0, 1.0, 2.0, 0.0, 7.0]
        );
    }

    #[test]
    fn a_history_forgets_what_is_older_than_its_span() {
        let mut history = PortHistory::default();
        for second in 0..1000 {
            history.add(Duration::from_secs(second), [0; 5], 0);
        }
        assert_eq!(history.samples.len(), 61);
    }
}
