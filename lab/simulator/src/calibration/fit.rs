// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the costs that fit measurements best, with formulas for what the simulator does between two
//! hosts on one switch.

use cnuas_results::job::TestKind;
use cnuas_scenario::{Latency, Occupancy, Profile};
use cnuas_switch_settings::Rate;
use cnuas_wire::Layer;

use super::perftest::Point;

/// The bytes that a write's first packet has in addition to the usual headers.
const RETH: f64 = 16.0;
/// Where the measurements leave a choice, the fit prefers a small latency for each byte. This is the
/// weight of that preference against the squares of the relative errors.
const BYTE_PENALTY: f64 = 1e-5;
/// The search ends once its steps are this fraction of those that it began with.
const LAST_STEP: f64 = 1e-5;
/// The most moves that the search makes with one size of step.
const MAX_MOVES: usize = 200;

/// The set-up that was measured.
pub struct Bench {
    pub layer: Layer,
    pub mtu: u32,
    pub inline_bytes: u32,
    pub rate: Rate,
    pub switch_ns: f64,
}

/// What the search varies: the latency of an inline request, of any other request and of a byte; and
/// the occupancy for a request, a packet and a byte.
type Costs = [f64; 6];

impl Bench {
    /// The nanoseconds that a byte takes on the wire.
    pub fn byte_time(&self) -> f64 {
        8e9 / self.rate.bits_per_second() as f64
    }

    /// The nanoseconds that `point`'s test would measure with `profile`.
    pub fn predict(&self, profile: &Profile, point: &Point) -> f64 {
        let (
            Profile {
                latency, occupancy, ..
            },
            wire,
        ) = (profile, self.byte_time());
        let headers = if self.layer == Layer::InfiniBand {
            26.0
        } else {
            58.0
        };
        let (count, full) = (
            point.bytes.div_ceil(self.mtu),
            f64::from(self.mtu) + headers,
        );
        let rest = f64::from((point.bytes - (count - 1) * self.mtu).next_multiple_of(4)) + headers;
        let length = |index: u32| if index + 1 == count { rest } else { full } + if index == 0 { RETH } else { 0.0 };
        let gap = |index: u32| {
            let request = if index == 0 {
                occupancy.request_ns
            } else {
                0.0
            };
            (wire * length(index))
                .max(request)
                .max(occupancy.packet_ns + occupancy.byte_ns * length(index))
        };
        // The sum of `term` over the packets before `end`. All but the first and the last are alike.
        let sum_before = |end: u32, term: &dyn Fn(u32) -> f64| match end {
            0 => 0.0,
            1 => term(0),
            _ => term(0) + f64::from(end - 2) * term(1) + term(end - 1),
        };
        if point.test == TestKind::Bandwidth {
            return sum_before(count, &gap);
        }
        // The switch stores each packet. From the one that reaches it latest, relative to its place
        // in the message, the second link is busy to the end.
        let end_by_way_of = |index: u32| {
            let arrival = sum_before(index, &gap) + (wire + latency.byte_ns) * length(index);
            arrival + wire * (sum_before(count, &length) - sum_before(index, &length))
        };
        let fetch = if point.bytes > profile.inline_bytes {
            latency.fetch_ns
        } else {
            0.0
        };
        let candidates = [0, count.saturating_sub(2), count - 1].map(end_by_way_of);
        latency.request_ns + fetch + latency.switch_ns + candidates.into_iter().fold(0.0, f64::max)
    }

    /// The profile with the least sum of squared relative errors on `points`.
    pub fn fit(&self, points: &[Point]) -> Profile {
        let wire = self.byte_time();
        let misfit = |costs: &Costs| {
            let profile = self.profile(costs, points);
            let errors = points
                .iter()
                .map(|it| self.predict(&profile, it) / it.nanos - 1.0);
            errors.map(|it| it * it).sum::<f64>()
                + BYTE_PENALTY * (profile.latency.byte_ns / wire).powi(2)
        };
        let shortest = |test| {
            points
                .iter()
                .filter(|it| it.test == test)
                .map(|it| it.nanos)
                .reduce(f64::min)
                .unwrap_or(0.0)
        };
        let (latency, gap) = (shortest(TestKind::Latency), shortest(TestKind::Bandwidth));
        // An adapter that is faster than its link has no effect, so start with one that is just as
        // fast. Only a stream shows what a request or a packet occupies.
        let start = [latency, latency, 0.0, gap, gap / 2.0, wire];
        let mut costs = minimise(
            start,
            [latency, latency, wire, gap, gap, wire].map(|it| it / 4.0),
            misfit,
        );

        // Leave out the costs that the measurements give no sign of.
        for index in 0..costs.len() {
            let without = moved(costs, &[(index, f64::NEG_INFINITY)]);
            if misfit(&without) <= misfit(&costs) + 1e-9 {
                costs = without;
            }
        }
        let [a, b, c, d, e, f] = costs;
        let fine = |cost: f64| (cost * 1e5).round() / 1e5;
        self.profile(
            &[a.round(), b.round(), fine(c), d.round(), e.round(), fine(f)],
            points,
        )
    }

    fn profile(
        &self,
        &[inline, other, byte_ns, request_ns, packet_ns, busy_byte_ns]: &Costs,
        points: &[Point],
    ) -> Profile {
        let has_inline = points
            .iter()
            .any(|it| it.test == TestKind::Latency && it.bytes <= self.inline_bytes);
        let inline = if has_inline { inline } else { other };
        Profile {
            source: String::new(),
            inline_bytes: self.inline_bytes,
            latency: Latency {
                request_ns: inline,
                fetch_ns: (other - inline).max(0.0),
                byte_ns,
                switch_ns: self.switch_ns,
            },
            occupancy: Occupancy {
                request_ns,
                packet_ns,
                byte_ns: busy_byte_ns,
            },
        }
    }
}

/// `costs` after adding each step to the cost with its index. No cost falls below zero.
fn moved(mut costs: Costs, steps: &[(usize, f64)]) -> Costs {
    for &(index, step) in steps {
        costs
            .get_mut(index)
            .into_iter()
            .for_each(|cost| *cost = (*cost + step).max(0.0));
    }
    costs
}

/// A pattern search. It moves one or two costs at a time while that helps, and then halves its steps.
/// It needs no gradient, which the formulas' maxima lack.
fn minimise(mut costs: Costs, steps: Costs, misfit: impl Fn(&Costs) -> f64) -> Costs {
    let (mut scale, mut best) = (1.0, misfit(&costs));
    while scale > LAST_STEP {
        let singles = steps.iter().enumerate().filter(|(_, step)| **step > 0.0);
        let singles = Vec::from_iter(
            singles.flat_map(|(index, step)| [(index, scale * step), (index, -scale * step)]),
        );
        let pairs = singles.iter().flat_map(|&one| {
            singles
                .iter()
                .filter(move |other| other.0 > one.0)
                .map(move |&other| vec![one, other])
        });
        let moves = Vec::from_iter(singles.iter().map(|&one| vec![one]).chain(pairs));
        for _ in 0..MAX_MOVES {
            let tried = moves
                .iter()
                .map(|steps| moved(costs, steps))
                .map(|it| (misfit(&it), it));
            match tried
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .filter(|(misfit, _)| *misfit < best)
            {
                Some(better) => (best, costs) = better,
                None => break,
            }
        }
        scale /= 2.0;
    }
    costs
}
