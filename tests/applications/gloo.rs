// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Gloo, PyTorch's collective library for CPUs, on its ibverbs transport.

use anyhow::Result;
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Applications, allreduce);
}

fn allreduce(lab: &Lab) -> Result<()> {
    let folder = lab.a().run("mktemp --directory /share/gloo.XXXXXX")?;
    let command = |rank| format!("/share/gloo_allreduce cnuas0 {rank} 2 {folder}");
    let outputs = over_rdma(lab, Payload::each_way(10 * MIB), || {
        let first = lab.a().start(&command(0))?;
        first.succeed_with(lab.b().start(&command(1))?)
    });
    let removal = lab.a().run(&format!("rm -r {folder}"));
    for (rank, output) in outputs?.iter().enumerate() {
        let verdict = format!("rank {rank} of 2: 10 results are right");
        shows(&output.text(), &[&verdict])?;
    }
    removal.map(drop)
}
