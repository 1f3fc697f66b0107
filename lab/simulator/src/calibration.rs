// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas sim calibrate`: fits a timing profile to perftest's output, and tests such fits.
//!
//! Each size is held out in turn. A profile is fitted to the other sizes, and the simulator then runs
//! the held-out size with that profile. The profile that is written is fitted to all sizes.

mod fit;
pub mod perftest;

use std::path::Path;

use anyhow::{ensure, Context, Result};
use cnuas_lab_file::lab_file;
use cnuas_lab_file::options::Options;
use cnuas_results::job::{Calibration, Fit, HeldOutPoint, Message, TestKind};
use cnuas_scenario::Profile;
use cnuas_wire::{Layer, Time};

use self::fit::Bench;
use self::perftest::{Measurements, Point};
use crate::fabric::VirtualFabric;
use crate::{profiles, Reporter};

/// Fewer latencies than this leave too few to fit once one is held out.
const MIN_LATENCIES: usize = 3;
/// A profile that misses a held-out size by more than this many percent gets a warning.
const TOLERANCE: f64 = 15.0;

pub fn calibrate(job: &Calibration, report: Reporter) -> Result<Fit> {
    let mut measurements = Measurements::default();
    for path in &job.files {
        measurements
            .add(&lab_file::read(path)?)
            .with_context(|| path.display().to_string())?;
    }
    let points = measurements.points();
    let latencies = points
        .iter()
        .filter(|it| it.test == TestKind::Latency)
        .count();
    ensure!(
        latencies >= MIN_LATENCIES,
        "a fit needs the latencies of {MIN_LATENCIES} \
         sizes, and there are {latencies}; run ib_send_lat -a"
    );
    let bench = Bench {
        layer: measurements
            .layer
            .context("no line says the `Link type`; give perftest's whole output")?,
        mtu: measurements
            .mtu
            .context("no line says the `Mtu`; give perftest's whole output")?,
        inline_bytes: measurements.inline_bytes.unwrap_or(0),
        rate: job.rate,
        switch_ns: job.switch_latency.nanos() as f64,
    };
    if let Some(point) = points
        .iter()
        .find(|it| f64::from(it.bytes) * bench.byte_time() > it.nanos)
    {
        anyhow::bail!(
            "{} bytes took less time than they need at {}; is --rate right?",
            point.bytes,
            job.rate
        );
    }

    let mut rows = Vec::new();
    for point in &points {
        rows.push(hold_out(&bench, &points, point)?);
        report(Message::Progress {
            fraction: rows.len() as f64 / points.len() as f64,
            time_us: 0.0,
        })?;
    }
    let worst = rows
        .iter()
        .filter_map(|it| it.error_percent)
        .map(f64::abs)
        .fold(0.0, f64::max);
    if worst > TOLERANCE {
        report(Message::Warning(format!(
            "a profile describes these measurements poorly: it misses a size by {worst:.1}%"
        )))?;
    }
    let profile = Profile {
        source: job.source.clone(),
        ..bench.fit(&points)
    };
    profile.check()?;
    let comment = format!(
        "A timing profile from `cnuas sim calibrate`, for {:?} at {} with an MTU of \
         {}.\nThe worst error on a held-out size was {worst:.1}%.",
        bench.layer, bench.rate, bench.mtu
    );
    Ok(Fit {
        text: profiles::to_text(&profile, &comment),
        profile,
        points: rows,
        worst_error_percent: worst,
    })
}

fn hold_out(bench: &Bench, points: &[Point], point: &Point) -> Result<HeldOutPoint> {
    let others = Vec::from_iter(points.iter().filter(|it| it.bytes != point.bytes).copied());
    // Inline messages have a cost of their own, which only another inline size can tell.
    let kind = |it: &Point| {
        (
            it.test,
            it.test == TestKind::Latency && it.bytes <= bench.inline_bytes,
        )
    };
    let can_predict = others.iter().any(|it| kind(it) == kind(point));
    let predicted = can_predict
        .then(|| simulate(bench, bench.fit(&others), point))
        .transpose()?;
    Ok(HeldOutPoint {
        test: point.test,
        bytes: point.bytes,
        measured_us: point.nanos.round() / 1000.0,
        predicted_us: predicted.map(|nanos| nanos.round() / 1000.0),
        error_percent: predicted.map(|nanos| (1000.0 * (nanos / point.nanos - 1.0)).round() / 10.0),
    })
}

/// Runs the test of `point` between two hosts on one switch, and returns its nanoseconds.
fn simulate(bench: &Bench, profile: Profile, point: &Point) -> Result<f64> {
    let message = u64::from(point.bytes);
    let last_delivery = |workload: String| {
        let link = if bench.layer == Layer::InfiniBand {
            "ib"
        } else {
            "roce"
        };
        let (rate, mtu) = (bench.rate, bench.mtu);
        let text = format!(
            "link = '{link}'\ncable.rate = '{rate}'\nhost = [{{}}, {{}}]\n\
             [[workload]]\nmtu = {mtu}\nmessage = {message}\ntimeout = 31\n{workload}"
        );
        let mut fabric = VirtualFabric::start(
            &lab_file::parse(&text, Path::new(""), &Options::default())?,
            profile.clone(),
        )?;
        while !fabric.traffic.is_done() && fabric.step(Time::from_nanos(u64::MAX)) {}
        let last = fabric
            .traffic
            .flows()
            .iter()
            .filter_map(|it| it.delivered)
            .max();
        anyhow::Ok(
            (last.context("the simulation delivered nothing")? - fabric.origin()).as_nanos() as f64,
        )
    };
    match point.test {
        TestKind::Latency => Ok(last_delivery(format!(
            "pattern = 'ping-pong'\nrounds = 1\nsize = {message}"
        ))? / 2.0),
        TestKind::Bandwidth => {
            // The difference between two streams leaves out the time that the first message takes.
            let count = ((4 << 20) / message).clamp(1, 256);
            let stream = |messages| {
                last_delivery(format!("pattern = 'flow'\nsize = {}", messages * message))
            };
            Ok((stream(2 * count)? - stream(count)?) / count as f64)
        }
    }
}

#[cfg(test)]
mod tests {
    use cnuas_scenario::{Latency, Occupancy};

    use super::*;

    #[test]
    fn the_formulas_of_the_fit_agree_with_the_simulator() {
        let profile = Profile {
            inline_bytes: 100,
            latency: Latency {
                request_ns: 700.0,
                fetch_ns: 400.0,
                byte_ns: 0.1,
                switch_ns: 200.0,
            },
            occupancy: Occupancy {
                request_ns: 120.0,
                packet_ns: 30.0,
                byte_ns: 0.09,
            },
            ..Profile::default()
        };
        for (layer, mtu) in [(Layer::Ethernet, 1024), (Layer::InfiniBand, 4096)] {
            let bench = Bench {
                layer,
                mtu,
                inline_bytes: 100,
                rate: "100G".parse().unwrap(),
                switch_ns: 200.0,
            };
            for (test, bytes) in [(TestKind::Bandwidth, 64), (TestKind::Bandwidth, 5000)]
                .into_iter()
                .chain([2, 101, 4096, 4100, 70_000].map(|bytes| (TestKind::Latency, bytes)))
            {
                let point = Point {
                    test,
                    bytes,
                    nanos: 0.0,
                };
                let (simulated, formula) = (
                    simulate(&bench, profile.clone(), &point).unwrap(),
                    bench.predict(&profile, &point),
                );
                assert!(
                    (simulated / formula - 1.0).abs() < 0.01,
                    "{layer:?} {point:?}: {simulated} and {formula}"
                );
            }
        }
    }
}
