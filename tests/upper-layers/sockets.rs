// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The socket families over RDMA: Reliable Datagram Sockets, and Shared Memory Communications.

use anyhow::{ensure, Result};
use cnuas_tests::suite::Suite;
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

use crate::{add_on_both, expect_warnings, ROCE};

pub fn add(suite: &mut Suite) {
    add_on_both(
        suite,
        "sockets::rds_messages_on_infiniband",
        rds_carries_messages,
    );
    add_on_both(
        suite,
        "sockets::rds_reads_on_infiniband",
        rds_reads_the_peers_memory,
    );
    // SMC-R is defined only for RoCE.
    suite.add(ROCE, smc_carries_a_stream);
}

/// Copies random bytes from the input of `sender` in `vm-a` to the output of `receiver` in `vm-b`.
/// The sender ends once everything is written, and the receiver is then killed.
fn copy(lab: &Lab, sender: &str, receiver: &str) -> Result<()> {
    let sent = lab
        .a()
        .run("head -c 8000003 /dev/urandom | tee /tmp/data | md5sum")?;
    over_rdma(lab, Payload::a_to_b(7 * MIB), || {
        let mut receiver = lab.b().start(&format!("/share/{receiver} >/tmp/data"))?;
        receiver.wait_for("ready")?;
        lab.a()
            .run(&format!("/share/{sender} </tmp/data; rm /tmp/data"))
    })?;
    lab.b().wait_until("! pidof rds_copy smc_copy")?;
    let received = lab.b().run("md5sum </tmp/data; rm /tmp/data")?;
    ensure!(received == sent, "the receiver got other bytes");
    Ok(())
}

fn copy_by_rds(lab: &Lab, mode: &str) -> Result<()> {
    for guest in lab.guests() {
        guest.run("modprobe rds_rdma")?;
    }
    let (a, b) = (lab.a().ipv4(), lab.b().ipv4());
    copy(
        lab,
        &format!("rds_copy {mode} {a} {b}"),
        &format!("rds_copy receive {b} {a}"),
    )
}

fn rds_carries_messages(lab: &Lab) -> Result<()> {
    copy_by_rds(lab, "send")
}

fn rds_reads_the_peers_memory(lab: &Lab) -> Result<()> {
    copy_by_rds(lab, "offer")
}

fn smc_carries_a_stream(lab: &Lab) -> Result<()> {
    for guest in lab.guests() {
        guest.run("/share/smc_ueid LAB")?;
    }
    let address = lab.b().ipv4();
    copy(
        lab,
        &format!("smc_copy send {address}"),
        &format!("smc_copy receive {address}"),
    )?;
    expect_warnings(
        lab,
        &[
            "smc: adding ib device",
            "smc:    ib device",
            "smc: SMC-R lg",
        ],
    )
}
