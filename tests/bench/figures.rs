// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Each round's figures, and the medians and ratios that follow from them.

use std::collections::BTreeMap;

use crate::contender::Contender;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bandwidth,
    Rate,
    Flops,
    MedianLatency,
    TailLatency,
    Microseconds,
    Milliseconds,
    StartTime,
    IdleLoad,
    IdleMemory,
}

impl Unit {
    pub fn label(self) -> &'static str {
        match self {
            Self::Bandwidth => "MiB/s",
            Self::Rate => "thousands/s",
            Self::Flops => "GFLOP/s",
            Self::MedianLatency => "median µs",
            Self::TailLatency => "99% µs",
            Self::Microseconds => "µs",
            Self::Milliseconds => "ms",
            Self::StartTime => "s to start",
            Self::IdleLoad => "idle daemon, % of a core",
            Self::IdleMemory => "idle daemon, MiB",
        }
    }

    /// How many times better `one` is than `other`.
    pub fn lead(self, one: f64, other: f64) -> f64 {
        match self {
            Self::Bandwidth | Self::Rate | Self::Flops => one / other,
            _ => other / one,
        }
    }
}

/// One measure in one unit, with each contender's figure from every round.
pub struct Row {
    pub name: String,
    pub unit: Unit,
    pub rounds: BTreeMap<Contender, Vec<f64>>,
}

impl Row {
    pub fn median(&self, contender: Contender) -> Option<f64> {
        median(self.rounds.get(&contender)?.clone())
    }

    /// RoCE's lead over the best of those peers that `counts` selects.
    pub fn lead_over(&self, counts: impl Fn(Contender) -> bool) -> Option<f64> {
        let ours = self.median(Contender::Roce)?;
        let peers = Contender::ALL.into_iter().filter(|&it| counts(it));
        let leads = peers.filter_map(|peer| Some(self.unit.lead(ours, self.median(peer)?)));
        leads.min_by(f64::total_cmp)
    }

    /// The lead of `contender` in this row over RoCE in the row `base`.
    ///
    /// The lead is computed for each round, and the median of those is returned. Within a round the
    /// two are measured back to back, so the drift in the host's speed cancels out.
    pub fn paired_lead(&self, contender: Contender, base: &Self) -> Option<f64> {
        let base = base.rounds.get(&Contender::Roce)?;
        let pairs = self.rounds.get(&contender)?.iter().zip(base);
        median(pairs.map(|(&it, &base)| self.unit.lead(it, base)).collect())
    }
}

#[derive(Default)]
pub struct Figures(pub Vec<Row>);

impl Figures {
    pub fn row(&self, name: &str, unit: Unit) -> Option<&Row> {
        self.0.iter().find(|it| it.name == name && it.unit == unit)
    }

    /// Whether `peer` has done worse in the measure `name` than on its other link.
    pub fn is_on_its_worse_link(&self, name: &str, peer: Contender) -> bool {
        let lead = || {
            let row = self.0.iter().find(|it| it.name == name)?;
            Some(
                row.unit
                    .lead(row.median(peer)?, row.median(peer.on_the_other_link()?)?),
            )
        };
        lead().is_some_and(|it| it < 1.0)
    }

    pub fn add(&mut self, name: &str, unit: Unit, contender: Contender, figure: f64) {
        if self.row(name, unit).is_none() {
            let (name, rounds) = (name.into(), BTreeMap::new());
            self.0.push(Row { name, unit, rounds });
        }
        for row in &mut self.0 {
            if row.name == name && row.unit == unit {
                row.rounds.entry(contender).or_default().push(figure);
            }
        }
    }
}

pub fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    let middle = figures.get(figures.len().checked_sub(1)? / 2..=figures.len() / 2)?;
    Some(middle.iter().sum::<f64>() / middle.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contender::PeerLink;

    fn row(unit: Unit, rounds: &[(Contender, &[f64])]) -> Row {
        let rounds = rounds.iter().map(|&(who, all)| (who, all.to_vec()));
        Row {
            name: String::new(),
            unit,
            rounds: rounds.collect(),
        }
    }

    #[test]
    fn the_lead_is_over_the_best_peer_on_its_best_link() {
        let rounds: [(_, &[f64]); 3] = [
            (Contender::Roce, &[90.0, 100.0, 400.0]),
            (Contender::SoftRoce(PeerLink::Virtio), &[10.0]),
            (Contender::SoftIwarp(PeerLink::CnuasNet), &[10.0, 30.0]),
        ];
        let lead = |unit| row(unit, &rounds).lead_over(Contender::is_peer);
        assert_eq!(lead(Unit::Bandwidth), Some(5.0));
        assert_eq!(lead(Unit::MedianLatency), Some(0.1));
    }

    #[test]
    fn only_a_peers_worse_link_is_left_out() {
        let rxe = [PeerLink::Virtio, PeerLink::CnuasNet].map(Contender::SoftRoce);
        let rounds: [(_, &[f64]); 3] = [
            (Contender::Roce, &[9.0]),
            (rxe[0], &[1.0]),
            (rxe[1], &[2.0]),
        ];
        for (unit, worse) in [(Unit::Bandwidth, rxe[0]), (Unit::MedianLatency, rxe[1])] {
            let figures = Figures(vec![row(unit, &rounds)]);
            let left_out = Contender::ALL
                .into_iter()
                .filter(|&it| figures.is_on_its_worse_link("", it));
            assert!(Vec::from_iter(left_out) == [worse]);
        }
    }

    #[test]
    fn the_layers_are_compared_round_by_round() {
        let roce = (Contender::Roce, &[1.0, 2.0, 4.0][..]);
        let row = row(
            Unit::Rate,
            &[roce, (Contender::InfiniBand, &[0.5, 4.0, 2.0])],
        );
        assert_eq!(row.paired_lead(Contender::InfiniBand, &row), Some(0.5));
    }
}
