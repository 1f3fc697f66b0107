// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An all-reduce across a leaf-spine fabric that loses a spine.

use anyhow::{ensure, Result};
use cnuas_tests::checks::count;
use cnuas_tests::suite::{application_packages, Suite};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{built, checkout, wait_until, Lab};

use crate::mpi::each_rank_says;

const JOB: &str = "mpirun --host vm-a,vm-b,vm-c,vm-d /share/mpi_collectives allreduce";

pub fn add(suite: &mut Suite) {
    suite.add_alone(an_allreduce_survives_the_loss_of_a_spine);
}

fn an_allreduce_survives_the_loss_of_a_spine() -> Result<()> {
    let share = built("tests/share").display().to_string();
    let options = ["--share", &share, "--packages", &application_packages()];
    Lab::of_file(4, &checkout("examples/leaf-spine.toml"), &options)?.watch(|lab| {
        let host = lab.host();
        // Slow spines make the job last for seconds, so that one can fail in its middle.
        host.run("switch link spine1:all --rate 20Mbit")?;
        host.run("switch link spine2:all --rate 20Mbit")?;
        let bytes_by_spine = || {
            let ports = host.list("switch ports leaf1:all")?.into();
            anyhow::Ok([count(&ports, "/8/counters/tx_bytes")?, count(&ports, "/9/counters/tx_bytes")?])
        };
        let job = lab.a().start(JOB)?;
        wait_until("the job's data", || Ok(bytes_by_spine()?.iter().any(|&it| it > MIB)))?;
        let before = bytes_by_spine()?;
        let busier = if before[0] > before[1] { 1 } else { 2 };
        // The spine loses packets before the fabric notices that it has failed.
        let spine = format!("spine{busier}:all");
        host.run(&format!("switch fault {spine} --loss 100%"))?;
        wait_until("a lost packet", || Ok(host.run(&format!("switch ports {spine}"))?.contains("fault_loss")))?;
        host.run(&format!("switch fault {spine} --down"))?;

        each_rank_says(&job.succeed()?, 4, "30 results are right")?;
        let (after, mut by_rdma, mut retransmissions) = (bytes_by_spine()?, 0, 0);
        for guest in lab.guests() {
            let counters = guest.json("rdma -j statistic show link cnuas0/1")?;
            by_rdma += count(&counters, "/0/sent_bytes")?;
            retransmissions += count(&counters, "/0/retransmissions")?;
        }
        println!("{before:?} bytes, then {after:?}; {by_rdma} by RDMA, {retransmissions} packets sent again");
        // In the three rounds of the largest size, 2 MiB, every element must cross to the other leaf.
        let by_the_other = if busier == 1 { after[1] - before[1] } else { after[0] - before[0] };
        ensure!(by_the_other > 6 * MIB && by_rdma > after.iter().sum());
        Ok(())
    })
}
