// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ports' counters over time.

use std::time::Duration;

use anyhow::Result;
use cnuas_scenario::{PortSample, SwitchPort, Topology};

use crate::{draw, Chart, Line, PortHistory, PortInterval, ResultFolder};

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

/// What a chart shows.
struct Measure {
    title: &'static str,
    unit: &'static str,
    only_adapters: bool,
    value: fn(&PortInterval) -> f64,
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

    /// Each port over the whole time.
    pub fn histories(&self) -> impl Iterator<Item = PortHistory> {
        let ports = self.ports.iter().enumerate();
        ports.map(|(index, port)| PortHistory::new(&port.name, &port.peer, self.rows(index, port)))
    }

    /// Writes `ports.csv`, `ports.json` and the plots.
    pub fn write(&self, folder: &ResultFolder) -> Result<()> {
        let ports = || self.ports.iter().enumerate();
        folder.write_csv(
            "ports.csv",
            ports().flat_map(|(index, port)| self.rows(index, port)),
        )?;
        folder.write_json("ports.json", self.histories())?;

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
    ) -> impl Iterator<Item = PortInterval<'a>> + Clone {
        let intervals = self.samples.iter().zip(self.samples.iter().skip(1));
        intervals.filter_map(move |((start, before), (end, after))| {
            let samples = [(*start, before.get(index)?), (*end, after.get(index)?)];
            Some(PortInterval::between(
                (&port.name).into(),
                (&port.peer).into(),
                samples,
            ))
        })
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
