// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The SCSI RDMA Protocol, and multipath over it.

use anyhow::{ensure, Result};
use cnuas_tests::checks::growth;
use cnuas_tests::suite::Suite;
use cnuas_tests::traffic::MIB;
use cnuas_tests::{Guest, Lab};

use crate::disk::{self, BACKSTORE, SCSI_WARNINGS};
use crate::{expect_warnings, INFINIBAND, ROCE};

const TARGETS: &str = "/sys/kernel/config/target/srpt";

/// The target notes each receive that is flushed as a client leaves, and Linux limits those notes.
const FLUSH_WARNING: &str = "srpt_recv_done: ";

const FAILOVER_WARNINGS: &[&str] = &["ib_srp: ", "transport error, dev sda", "Failing path 8:0"];

pub fn add(suite: &mut Suite) {
    suite.add(ROCE, both_ends_see_the_same_bytes);
    suite.add(ROCE, multipath_outlives_a_link);
    suite.add(INFINIBAND, a_target_is_discovered_on_infiniband);
}

/// The first GID of an adapter's port, as 32 hexadecimal digits.
fn gid(guest: Guest, adapter: u8) -> Result<String> {
    let gid = guest.run(&format!(
        "cat /sys/class/infiniband/cnuas{adapter}/ports/1/gids/0"
    ))?;
    Ok(gid.trim().replace(':', ""))
}

/// Runs `work` while the first `adapters` adapters of `vm-b` offer the disk to those of `vm-a`.
fn with_target(lab: &Lab, adapters: u8, work: impl FnOnce() -> Result<()>) -> Result<()> {
    disk::with_backstore(lab, || {
        lab.a().run("modprobe ib_srp")?;
        lab.b().run(&format!(
            "modprobe ib_srpt; mkdir {TARGETS}; echo 5555 >{TARGETS}/discovery_auth/rdma_cm_port"
        ))?;
        for adapter in 0..adapters {
            // An initiator's name is an extension, which is 0 unless it is set, and its port's GUID.
            let (port, client) = (gid(lab.b(), adapter)?, gid(lab.a(), adapter)?.split_off(16));
            lab.b().run(&format!(
                "mkdir -p {TARGETS}/0x{port}/tpgt_1; cd {TARGETS}/0x{port}/tpgt_1
                 acl=acls/0x0000000000000000{client}
                 mkdir -p lun/lun_0 $acl/lun_0
                 ln -s {BACKSTORE} lun/lun_0/disk
                 ln -s $PWD/lun/lun_0 $acl/lun_0/disk
                 echo 1 >enable"
            ))?;
        }
        work()?;
        lab.a().run(
            "for port in /sys/class/srp_remote_ports/*; do echo 1 >$port/delete; done
             while ls /sys/class/scsi_host | grep .; do sleep 0.03; done",
        )?;
        lab.b().run(&format!(
            "cd {TARGETS}
             for enable in 0x*/tpgt_1/enable; do echo 0 >$enable; done
             rm 0x*/tpgt_1/acls/*/lun_0/disk 0x*/tpgt_1/lun/lun_0/disk
             rmdir 0x*/tpgt_1/acls/*/lun_0 0x*/tpgt_1/acls/* 0x*/tpgt_1/lun/lun_0 0x*/tpgt_1 0x*
             echo 0 >discovery_auth/rdma_cm_port; cd; rmdir {TARGETS}"
        ))?;
        Ok(())
    })
}

/// Logs in through rdma_cm, which is the only way on RoCE.
fn log_in(lab: &Lab, adapter: u8, address: &str) -> Result<()> {
    let guid = lab
        .b()
        .run("cat /sys/module/ib_srpt/parameters/srpt_service_guid")?;
    let guid = guid.trim().trim_start_matches("0x");
    lab.a().run(&format!(
        "echo id_ext={guid},ioc_guid={guid},dest={address}:5555,tl_retry_count=2 \
             >/sys/class/infiniband_srp/srp-cnuas{adapter}-1/add_target"
    ))?;
    Ok(())
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    with_target(lab, 1, || {
        log_in(lab, 0, &lab.b().ipv4())?;
        disk::check(lab, "/dev/sda")
    })?;
    expect_warnings(lab, &[SCSI_WARNINGS, &[FLUSH_WARNING]].concat())
}

/// `ibsrpdm` asks the subnet administrator for ports that manage devices, and then asks each port.
fn a_target_is_discovered_on_infiniband(lab: &Lab) -> Result<()> {
    with_target(lab, 1, || {
        lab.a().run(
            "until ibsrpdm -c | grep id_ext= >/tmp/target; do sleep 0.1; done
             cat /tmp/target >/sys/class/infiniband_srp/srp-cnuas0-1/add_target",
        )?;
        disk::check(lab, "/dev/sda")
    })?;
    expect_warnings(lab, &[SCSI_WARNINGS, &[FLUSH_WARNING]].concat())
}

fn multipath_outlives_a_link(lab: &Lab) -> Result<()> {
    const DEVICE: &str = "/dev/mapper/both";
    let second_adapter = || lab.a().json("rdma --json statistic show link cnuas1/1");
    with_target(lab, 2, || {
        for (adapter, address, device) in
            [(0, "192.0.2.2", "/dev/sda"), (1, "198.18.1.2", "/dev/sdb")]
        {
            log_in(lab, adapter, address)?;
            disk::wait_for(lab, device)?;
        }
        // Two groups of one path each, so that the second path is used only once the first has failed.
        lab.a().run(
            "for port in /sys/class/srp_remote_ports/*; do echo 0 >$port/fast_io_fail_tmo; done
             dmsetup create both --noudevsync --table \
                 '0 16384 multipath 0 0 2 1 round-robin 0 1 0 /dev/sda round-robin 0 1 0 /dev/sdb'
             dmsetup mknodes",
        )?;
        disk::check(lab, DEVICE)?;

        let before = second_adapter()?;
        lab.host().run("switch fault vm-b:0 --down")?;
        disk::check_writing(lab, DEVICE)?;
        disk::check_reading(lab, DEVICE)?;
        let after = second_adapter()?;
        for counter in ["/0/sent_bytes", "/0/received_bytes"] {
            let bytes = growth(&before, &after, counter)?;
            ensure!(
                bytes >= 8 * MIB,
                "the second path's {counter} grew by {bytes}"
            );
        }
        lab.host().run("switch fault vm-b:0 --clear")?;
        lab.b().wait_for_port("state", "ACTIVE")?;
        lab.a()
            .run("dmsetup remove --noudevsync --retry both")
            .map(drop)
    })?;
    expect_warnings(
        lab,
        &[SCSI_WARNINGS, &[FLUSH_WARNING], FAILOVER_WARNINGS].concat(),
    )
}
