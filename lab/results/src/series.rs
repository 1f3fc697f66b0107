// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ports' counters over time.

use std::time::Duration;

use anyhow::Result;
use cnuas_scenario::{PortSample, SwitchPort, Topology};
use serde::Serialize;

use crate::{draw, Chart, Line, ResultFolder};

/// The most samples of all ports together, if the user has chosen the interval, and otherwise.
const CHOSEN_BUDGET: usize = 2_000_000;
const DEFAULT_BUDGET: usize = 200_000;
/// Without a chosen interval, a series has no more samples than a plot has room for.
const DEFAULT_SAMPLES: usize = 512;
const MIN_SAMPLES: usize = 32;

/// Samples of every port that is in use.
///
/// A full series drops every second sample and doubles its interval, so it takes bounded memory
/// however long it runs. The samples hold running totals, so that loses no count.
pub struct Series {
    ports: Vec<NamedPort>,
    interval: Duration,
    capacity: usize,
    samples: Vec<(Duration, Vec<PortSample>)>,
}

struct NamedPort {
    place: SwitchPort,
    name: String,
    peer: String,
    has_adapter: bool,
}

/// One port during one interval: a line of `ports.csv`. Scripts depend on these fields.
#[derive(Clone, Copy, Serialize)]
struct Row<'a> {
    /// The end of the interval.
    time_us: f64,
    port: &'a str,
    peer: &'a str,
    rx_gbps: f64,
    tx_gbps: f64,
    queued_bytes: u64,
    paused: bool,
    pauses: u64,
    marks: u64,
    drops: u64,
}

/// One port over the whole time: an element of `ports.json`. It has the columns of its [`Row`]s.
#[derive(Serialize)]
struct Columns<'a> {
    port: &'a str,
    peer: &'a str,
    time_us: Vec<f64>,
    rx_gbps: Vec<f64>,
    tx_gbps: Vec<f64>,
    queued_bytes: Vec<u64>,
    paused: Vec<bool>,
    pauses: Vec<u64>,
    marks: Vec<u64>,
    drops: Vec<u64>,
}

/// What a chart shows.
struct Measure {
    title: &'static str,
    unit: &'static str,
    only_adapters: bool,
    value: fn(&Row) -> f64,
}

impl Series {
    /// Starts a series with the `chosen` interval, or else with `default`.
    pub fn new(topology: &Topology, chosen: Option<Duration>, default: Duration) -> Self {
        let ports = topology
            .used_ports()
            .into_iter()
            .map(|(place, peer)| NamedPort {
                place,
                name: topology.spell(place),
                peer,
                has_adapter: false,
            });
        let mut ports = Vec::from_iter(ports);
        for endpoint in &topology.endpoints {
            let index = ports.partition_point(|it| it.place < endpoint.port);
            ports
                .get_mut(index)
                .into_iter()
                .for_each(|port| port.has_adapter = true);
        }
        let capacity = match chosen {
            Some(_) => CHOSEN_BUDGET / ports.len().max(1),
            None => (DEFAULT_BUDGET / ports.len().max(1)).min(DEFAULT_SAMPLES),
        };
        Self {
            ports,
            interval: chosen.unwrap_or(default),
            capacity: capacity.max(MIN_SAMPLES).next_multiple_of(2),
            samples: Vec::new(),
        }
    }

    /// The time between two samples, which grows as the series does.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// When the next sample is due.
    pub fn next_time(&self) -> Duration {
        self.samples
            .last()
            .map_or(Duration::ZERO, |(time, _)| *time + self.interval)
    }

    /// Takes a sample of each port, unless the last was at the same `time`. The first sample is
    /// where the counts start from.
    pub fn record(&mut self, time: Duration, sample: impl FnMut(SwitchPort) -> PortSample) {
        if self.samples.last().is_some_and(|(last, _)| *last >= time) {
            return;
        }
        self.samples.push((
            time,
            self.ports.iter().map(|it| it.place).map(sample).collect(),
        ));
        if self.samples.len() > self.capacity {
            let mut keeps = [true, false].into_iter().cycle();
            self.samples.retain(|_| keeps.next() == Some(true));
            self.interval *= 2;
        }
    }

    /// Writes `ports.csv`, `ports.json` and the plots.
    pub fn write(&self, folder: &ResultFolder) -> Result<()> {
        let ports = || self.ports.iter().enumerate();
        folder.write_csv(
            "ports.csv",
            ports().flat_map(|(index, port)| self.rows(index, port)),
        )?;
        folder.write_json(
            "ports.json",
            ports().map(|(index, port)| self.columns(index, port)),
        )?;

        let all = |title, unit, value| Measure {
            title,
            unit,
            only_adapters: false,
            value,
        };
        let sent = Measure {
            only_adapters: true,
            ..all("Sent by each adapter", "Gbit/s", |it| it.rx_gbps)
        };
        for (name, measures) in [
            (
                "queues.svg",
                vec![all("Queue at each port", "KiB", |it| {
                    it.queued_bytes as f64 / 1024.0
                })],
            ),
            (
                "rates.svg",
                vec![
                    sent,
                    all("Sent by each switch port", "Gbit/s", |it| it.tx_gbps),
                ],
            ),
            (
                "pauses.svg",
                vec![all(
                    "Pauses sent by each port",
                    "Pause frames in each interval",
                    |it| it.pauses as f64,
                )],
            ),
            (
                "marks.svg",
                vec![all(
                    "ECN marks at each port",
                    "Marks in each interval",
                    |it| it.marks as f64,
                )],
            ),
            (
                "drops.svg",
                vec![all("Drops at each port", "Drops in each interval", |it| {
                    it.drops as f64
                })],
            ),
        ] {
            let charts = Vec::from_iter(measures.iter().map(|measure| self.chart(measure)));
            folder.write(name, &draw(&charts)?)?;
        }
        Ok(())
    }

    fn rows<'a>(
        &'a self,
        index: usize,
        port: &'a NamedPort,
    ) -> impl Iterator<Item = Row<'a>> + Clone {
        let intervals = self.samples.iter().zip(self.samples.iter().skip(1));
        intervals.filter_map(move |((start, before), (end, after))| {
            let (before, after) = (before.get(index)?, after.get(index)?);
            let nanos = (*end - *start).as_nanos() as f64;
            let gbps =
                |from: u64, to: u64| (8e6 * to.saturating_sub(from) as f64 / nanos).round() / 1e6;
            Some(Row {
                time_us: end.as_nanos() as f64 / 1000.0,
                port: &port.name,
                peer: &port.peer,
                rx_gbps: gbps(before.rx_bytes, after.rx_bytes),
                tx_gbps: gbps(before.tx_bytes, after.tx_bytes),
                queued_bytes: after.queued_bytes,
                paused: after.is_paused,
                pauses: after.pauses.saturating_sub(before.pauses),
                marks: after.marks.saturating_sub(before.marks),
                drops: after.drops.saturating_sub(before.drops),
            })
        })
    }

    fn columns<'a>(&'a self, index: usize, port: &'a NamedPort) -> Columns<'a> {
        let rows = Vec::from_iter(self.rows(index, port));
        Columns {
            port: &port.name,
            peer: &port.peer,
            time_us: rows.iter().map(|it| it.time_us).collect(),
            rx_gbps: rows.iter().map(|it| it.rx_gbps).collect(),
            tx_gbps: rows.iter().map(|it| it.tx_gbps).collect(),
            queued_bytes: rows.iter().map(|it| it.queued_bytes).collect(),
            paused: rows.iter().map(|it| it.paused).collect(),
            pauses: rows.iter().map(|it| it.pauses).collect(),
            marks: rows.iter().map(|it| it.marks).collect(),
            drops: rows.iter().map(|it| it.drops).collect(),
        }
    }

    /// Charts the ports with the highest totals.
    fn chart(&self, measure: &Measure) -> Chart {
        let ports = self
            .ports
            .iter()
            .enumerate()
            .filter(|(_, it)| it.has_adapter || !measure.only_adapters);
        let totals = ports.map(|(index, port)| {
            (
                self.rows(index, port)
                    .map(|row| (measure.value)(&row))
                    .sum::<f64>(),
                index,
                port,
            )
        });
        let mut active = Vec::from_iter(totals.filter(|&(total, ..)| total > 0.0));
        let title = match active.len() {
            0 => format!("{}: none", measure.title),
            1..=Chart::MAX_LINES => measure.title.into(),
            count => format!(
                "{}: the highest {} of {count}",
                measure.title,
                Chart::MAX_LINES
            ),
        };
        active.sort_by(|a, b| b.0.total_cmp(&a.0));
        active.truncate(Chart::MAX_LINES);
        active.sort_by_key(|&(_, index, _)| index);

        let (unit, micros) = match self.samples.last().map_or(0, |(time, _)| time.as_millis()) {
            ..2 => ("µs", 1.0),
            2..2000 => ("ms", 1e3),
            _ => ("s", 1e6),
        };
        let lines = active.into_iter().map(|(_, index, port)| Line {
            name: match measure.only_adapters {
                true => port.peer.clone(),
                false => format!("{} to {}", port.name, port.peer),
            },
            points: self
                .rows(index, port)
                .map(|row| (row.time_us / micros, (measure.value)(&row)))
                .collect(),
        });
        Chart {
            title,
            x_label: format!("Time ({unit})"),
            y_label: measure.unit.into(),
            lines: lines.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use cnuas_scenario::Link;

    use super::*;

    #[test]
    fn a_long_series_stays_short_and_loses_no_count() {
        let ends = [0, 1].map(|switch| SwitchPort { switch, port: 0 });
        let topology = Topology {
            links: vec![Link {
                cables: vec![ends],
                weight: 1,
            }],
            ..Topology::default()
        };
        let mut series = Series::new(&topology, None, Duration::from_micros(1));
        while series.next_time() <= Duration::from_secs(1) {
            let micros = series.next_time().as_micros().try_into().unwrap();
            series.record(series.next_time(), |_| PortSample {
                tx_bytes: 125 * micros,
                drops: micros,
                ..PortSample::default()
            });
        }
        let rows = Vec::from_iter(series.rows(0, &series.ports[0]));
        assert!((DEFAULT_SAMPLES / 2..=DEFAULT_SAMPLES).contains(&rows.len()));
        assert!(rows.iter().all(
            |row| row.tx_gbps == 1.0 && u128::from(row.drops) == series.interval().as_micros()
        ));
        assert_eq!(
            rows.iter().map(|row| row.drops as f64).sum::<f64>(),
            rows.last().unwrap().time_us
        );
    }
}
