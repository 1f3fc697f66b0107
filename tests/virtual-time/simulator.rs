// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs the command in a scratch folder, and reads a simulation's results.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use cnuas_tests::{built, checkout, Output, Process};
use serde_json::Value;
use tempfile::TempDir;

/// A folder that holds `lab.toml`.
pub struct Simulator(TempDir);

impl Simulator {
    pub fn of(text: &str) -> Self {
        let simulator = Self(tempfile::tempdir().unwrap());
        fs::write(simulator.path("lab.toml"), text).unwrap();
        simulator
    }

    pub fn of_example(name: &str) -> Self {
        let simulator =
            Self::of(&fs::read_to_string(checkout(&format!("examples/{name}.toml"))).unwrap());
        fs::copy(
            checkout("examples/flow-sizes.txt"),
            simulator.path("flow-sizes.txt"),
        )
        .unwrap();
        simulator
    }

    /// The file is what `cnuas lab generate` prints for these `words`.
    pub fn generated(words: &str) -> Self {
        Self::of(&Self::of("").cnuas(&format!("lab generate {words}")))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell's command line in the folder, where `cnuas` is the command under test.
    pub fn attempt(&self, line: &str) -> Output {
        let mut shell = Command::new("sh");
        let path = format!("{}:/usr/bin:/bin", built("bin").display());
        shell
            .args(["-c", line])
            .current_dir(&self.0)
            .env("PATH", path);
        Process::start(&mut shell).unwrap().finish().unwrap()
    }

    /// Runs a command line that must succeed, and returns its standard output.
    pub fn shell(&self, line: &str) -> String {
        String::from_utf8(self.attempt(line).exited_with(0).unwrap().stdout.clone()).unwrap()
    }

    pub fn cnuas(&self, words: &str) -> String {
        self.shell(&format!("cnuas {words}"))
    }

    pub fn run(&self, options: &str) -> Results {
        self.cnuas(&format!("sim run lab.toml -o out {options}"));
        let read = |name| {
            serde_json::from_slice::<Value>(&fs::read(self.path("out").join(name)).unwrap())
                .unwrap()
        };
        let [flows, ports] =
            ["flows.json", "ports.json"].map(|name| read(name).as_array().unwrap().clone());
        Results {
            summary: read("summary.json"),
            flows,
            ports,
        }
    }
}

pub struct Results {
    pub summary: Value,
    pub flows: Vec<Value>,
    ports: Vec<Value>,
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

impl Results {
    pub fn total(&self, key: &str) -> u64 {
        self.summary[key].as_u64().unwrap()
    }

    #[track_caller]
    pub fn all_finished(self) -> Self {
        assert!(
            self.flows.iter().all(|it| it["state"] == "finished"),
            "{:#}",
            self.summary
        );
        self
    }

    /// The switches that each flow crosses.
    pub fn paths(&self) -> Vec<Vec<&str>> {
        self.flows
            .iter()
            .map(|it| it["path"].as_str().unwrap().split(' ').collect())
            .collect()
    }

    /// The bits in a `column` of rates between two times in ms, over all ports whose name and peer
    /// start as given.
    pub fn bits(&self, [port, peer]: [&str; 2], column: &str, from: f64, to: f64) -> f64 {
        let starts = |value: &Value, start| value.as_str().unwrap().starts_with(start);
        let ports = self
            .ports
            .iter()
            .filter(|it| starts(&it["port"], port) && starts(&it["peer"], peer));
        let samples = ports.flat_map(|it| {
            let (times, rates) = (
                it["time_us"].as_array().unwrap(),
                it[column].as_array().unwrap(),
            );
            let begins = [0.0].into_iter().chain(times.iter().map(number));
            begins
                .zip(times.iter().map(number))
                .zip(rates.iter().map(number))
        });
        let within =
            |(begin, end): (f64, f64)| (end.min(1000.0 * to) - begin.max(1000.0 * from)).max(0.0);
        samples
            .map(|(interval, rate)| 1000.0 * within(interval) * rate)
            .sum()
    }

    /// All bytes that some ports have sent.
    pub fn bytes_sent(&self, ends: [&str; 2]) -> f64 {
        self.bits(ends, "tx_gbps", 0.0, f64::MAX) / 8.0
    }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, percent: f64) {
    let error = 100.0 * (found / expected - 1.0);
    println!("{found:.3} against {expected:.3}: {error:+.2}%");
    assert!(
        error.abs() <= percent,
        "{found} is not within {percent}% of {expected}"
    );
}
