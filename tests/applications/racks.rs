// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! An all-reduce among two racks of three guests.

use std::fs;

use anyhow::{ensure, Result};
use cnuas_tests::checks::count;
use cnuas_tests::suite::{application_packages, Suite};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{checkout, Lab};

use crate::mpi::collective;

/// Appended to the example's lab file, which has only two guests in each rack.
const MORE_GUESTS: &str = "[[guest]]\nswitch = 'rack1'\n[[guest]]\nswitch = 'rack2'\n";

pub fn add(suite: &mut Suite) {
    suite.add_alone(on_roce);
    suite.add_alone(on_infiniband);
}

fn on_roce() -> Result<()> {
    allreduce("examples/two-racks.toml")
}

fn on_infiniband() -> Result<()> {
    allreduce("examples/two-racks-ib.toml")
}

fn allreduce(example: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, fs::read_to_string(checkout(example))? + MORE_GUESTS)?;
    let share = checkout("build/tests/share").display().to_string();
    let options = ["--share", &share, "--packages", &application_packages()];
    Lab::of_file(6, file.path(), &options)?.watch(|lab| {
        collective(lab, "allreduce")?;
        // In the three rounds of the largest size, 2 MiB, every element must cross to the other
        // rack.
        let bytes = 6 * MIB;
        let uplink = lab.host().list("switch ports rack1:8")?.into();
        for counter in ["/0/counters/rx_bytes", "/0/counters/tx_bytes"] {
            ensure!(count(&uplink, counter)? > bytes, "{uplink:#}");
        }
        Ok(())
    })
}
