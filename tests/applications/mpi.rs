// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Open MPI's collectives over UCX, with a rank in each guest.

use anyhow::Result;
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{application_packages, Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{built, Guest, Lab};

use crate::ucx::no_complaint_from;

/// Unless told otherwise, Open MPI takes UCX only for Mellanox's devices.
const MPIRUN: &str = "mpirun --allow-run-as-root \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    -x UCX_NET_DEVICES=cnuas0:1 -x UCX_TLS=rc_verbs,ud_verbs,self";

pub fn add(suite: &mut Suite) {
    for name in ["allreduce", "alltoall"] {
        let test = move |lab: &Lab| collective(lab, name);
        suite.add_named(Setup::Applications, &format!("mpi::{name}"), test);
    }
    suite.add_alone(among_eight_guests);
    suite.add(Setup::INFINIBAND_APPLICATIONS, on_infiniband);
    let unmanaged = &["--link", "ib", "--no-subnet-manager"];
    suite.add(
        Setup::ApplicationsWith(unmanaged),
        on_infiniband_under_opensm,
    );
}

fn on_infiniband(lab: &Lab) -> Result<()> {
    collective(lab, "allreduce")?;
    collective(lab, "alltoall")
}

fn on_infiniband_under_opensm(lab: &Lab) -> Result<()> {
    lab.a().run("opensm --daemon")?;
    lab.guests().try_for_each(Guest::wait_for_infiniband)?;
    on_infiniband(lab)
}

fn among_eight_guests() -> Result<()> {
    let share = built("tests/share").display().to_string();
    let options = ["--share", &share, "--packages", &application_packages()];
    Lab::up(8, &options)?.watch(|lab| collective(lab, "allreduce"))
}

pub fn collective(lab: &Lab, name: &str) -> Result<()> {
    let hosts: Vec<_> = lab.guests().map(Guest::name).collect();
    let (ranks, hosts) = (hosts.len(), hosts.join(","));
    let command = format!("{MPIRUN} --host {hosts} /share/mpi_collectives {name}");
    // The three rounds of the largest size.
    let payload = Payload::each_way(6 * MIB);
    let output = over_rdma(lab, payload, || {
        lab.a().attempt(&command)?.exited_with(0).cloned()
    })?;
    no_complaint_from(&output)?;
    (0..ranks).try_for_each(|rank| {
        let verdict = format!("rank {rank} of {ranks}: 30 results are right");
        shows(&output.text(), &[&verdict])
    })
}
