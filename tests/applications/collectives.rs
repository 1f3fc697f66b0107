// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasCCL's results against Open MPI's, on two racks with two GPUs in each guest.

use anyhow::{ensure, Result};
use cnuas_tests::checks::count;
use cnuas_tests::fabrics::carried;
use cnuas_tests::suite::{application_packages, Suite};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{built, checkout, Lab};

use crate::mpi::each_rank_says;

pub fn add(suite: &mut Suite) {
    suite.add_alone(equal_open_mpis);
}

fn equal_open_mpis() -> Result<()> {
    let (share, packages) = (
        built("tests/share").display().to_string(),
        application_packages(),
    );
    let options = [
        "--share",
        &share,
        "--packages",
        &packages,
        "--gpus",
        "2",
        "--memory",
        "1G",
    ];
    // vm-a and vm-c are in the first rack.
    Lab::of_file(4, &checkout("examples/two-racks.toml"), &options)?.watch(|lab| {
        for (hosts, ranks, within_a_rack, between_racks) in [
            ("vm-a,vm-c", 2, true, false),
            ("vm-a,vm-b", 2, false, true),
            ("vm-a,vm-b,vm-c", 3, true, true),
            ("vm-a,vm-b,vm-c,vm-d", 4, true, true),
            ("vm-a:2,vm-b:2,vm-c:2,vm-d:2", 8, true, true),
        ] {
            // Open MPI's AVX code saturates sums of 8 bits, where its plain code and NCCL wrap.
            let options = "--bind-to none --mca mpi_yield_when_idle 1 --mca op ^avx";
            let command = format!("mpirun {options} --host {hosts} /share/mpi_ccl compare");
            let uplink = || {
                count(
                    &lab.host().list("switch ports rack1:8")?.into(),
                    "/0/counters/tx_bytes",
                )
            };
            let (before, (output, by)) = (uplink()?, carried(lab, || lab.a().run(&command))?);
            each_rank_says(&output, ranks, "75 results are equal")?;
            // Open MPI's own traffic is RDMA too, so only CnuasLink's count can be exact.
            ensure!(
                if within_a_rack {
                    by.by_link > 256 * MIB
                } else {
                    by.by_link == 0
                },
                "{hosts}: {by:?}"
            );
            ensure!((uplink()? - before > 256 * MIB) == between_racks, "{hosts}");
        }
        Ok(())
    })
}
