// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! An all-reduce among two racks of three guests.

use std::fs;

use anyhow::{ensure, Result};
use cnuas_tests::checks::{count, shows};
use cnuas_tests::suite::{application_packages, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{checkout, Lab};

use crate::mpi::MPIRUN;
use crate::ucx::no_complaint_from;

/// Added to an example, which has two guests in each rack.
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
        let command = format!(
            "{MPIRUN} --host vm-a,vm-b,vm-c,vm-d,vm-e,vm-f /share/mpi_collectives allreduce"
        );
        // In the three rounds of the largest size, every element must go to the other rack.
        let bytes = 6 * MIB;
        let output = over_rdma(lab, Payload::each_way(bytes), || {
            lab.a().attempt(&command)?.exited_with(0).cloned()
        })?;
        no_complaint_from(&output)?;
        for rank in 0..6 {
            shows(
                &output.text(),
                &[&format!("rank {rank} of 6: 30 results are right")],
            )?;
        }
        let uplink = lab.host().list("switch ports rack1:8")?.into();
        for counter in ["/0/counters/rx_bytes", "/0/counters/tx_bytes"] {
            ensure!(count(&uplink, counter)? > bytes, "{uplink:#}");
        }
        Ok(())
    })
}
