// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Timing profiles, against measurements of hardware.

use std::fs;

use cnuas_tests::checkout;
use serde_json::Value;

use crate::simulator::{assert_near, number, Simulator};

const PING_PONG: &str =
    "link = 'ib'\nhost = [{}, {}]\nworkload = [{ pattern = 'ping-pong', rounds = 10 }]";

/// Fits a built-in profile again, checks that it comes out as shipped, and returns the rows.
fn calibrate(name: &str, rate: &str) -> Vec<Value> {
    let (simulator, folder) = (Simulator::of(""), checkout("lab/simulator/profiles"));
    let shipped = fs::read_to_string(folder.join(format!("{name}.toml"))).unwrap();
    let source = shipped
        .lines()
        .find_map(|it| it.strip_prefix("source = "))
        .unwrap();
    let words = format!(
        "sim calibrate '{}/{name}.txt' --rate {rate} --source {source} --json",
        folder.display()
    );
    let fit: Value = simulator.cnuas(&words).parse().unwrap();
    assert_eq!(simulator.shell("cat profile.toml"), shipped);
    fit["points"].as_array().unwrap().clone()
}

fn is_predicted(row: &Value) -> bool {
    row["error_percent"]
        .as_f64()
        .is_some_and(|error| error.abs() <= 15.0)
}

#[test]
fn four_latencies_of_a_connectx_4_predict_each_other() {
    let rows = calibrate("connectx-4", "100Gbit");
    // The first size is the only inline one, so the others say nothing about it.
    assert_eq!(
        Vec::from_iter(rows.iter().map(is_predicted)),
        [false, true, true, true]
    );
    assert_eq!(rows[0]["predicted_us"], Value::Null);
}

#[test]
fn a_full_table_is_predicted_except_for_the_row_that_warmed_up() {
    let rows = calibrate("mlx4-qdr", "32Gbit");
    let missed = Vec::from_iter(
        rows.iter()
            .filter(|it| !is_predicted(it))
            .map(|it| format!("{} {}", it["test"], it["bytes"])),
    );
    assert_eq!(
        (rows.len(), missed),
        (46, vec!["\"bandwidth\" 2".to_owned()])
    );
}

#[test]
fn a_simulation_with_a_profile_has_the_hardwares_latency() {
    let simulator = Simulator::of(PING_PONG);
    fs::copy(
        checkout("lab/simulator/profiles/connectx-4.toml"),
        simulator.path("own.toml"),
    )
    .unwrap();
    for (profile, size, measured) in [("connectx-4", 32, 0.83), ("own.toml", 32_768, 4.57)] {
        let results = simulator.run(&format!(
            "--set simulation.profile={profile} --set workload.size={size}"
        ));
        assert_near(
            number(&results.flows[1]["delivery_us"]) / 20.0,
            measured,
            3.0,
        );
    }
    let unknown = simulator.attempt("cnuas sim run lab.toml --set simulation.profile=connectx-9");
    unknown.complained_of("connectx-4").unwrap();
}
