// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! iSCSI Extensions for RDMA, with Open-iSCSI as the initiator.

use anyhow::Result;
use cnuas_tests::suite::Suite;
use cnuas_tests::Lab;

use crate::disk::{self, BACKSTORE, SCSI_WARNINGS};
use crate::{add_on_both, expect_warnings};

const NAME: &str = "iqn.2026-01.example:disk";
const TARGETS: &str = "/sys/kernel/config/target/iscsi";

pub fn add(suite: &mut Suite) {
    add_on_both(suite, "iser::on_infiniband", both_ends_see_the_same_bytes);
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    let portal = format!("{}:3260", lab.b().ipv4());
    let node =
        format!("iscsiadm --mode node --targetname {NAME} --portal {portal} --interface iser");
    disk::with_backstore(lab, || {
        lab.b().run(&format!(
            "modprobe ib_isert
             mkdir -p {TARGETS}/{NAME}/tpgt_1; cd {TARGETS}/{NAME}/tpgt_1
             mkdir lun/lun_0 np/{portal}
             ln -s {BACKSTORE} lun/lun_0/disk
             echo 1 >np/{portal}/iser
             echo 0 >attrib/authentication
             echo 0 >attrib/demo_mode_write_protect
             echo 1 >attrib/generate_node_acls
             echo 1 >enable"
        ))?;
        lab.a().run(&format!(
            "modprobe ib_iser
             echo InitiatorName=iqn.2026-01.example:vm-a >/etc/iscsi/initiatorname.iscsi
             iscsid
             {node} --op new
             {node} --login"
        ))?;
        disk::check(lab, "/dev/sda")?;
        lab.a().run(&format!(
            "{node} --logout; {node} --op delete; iscsiadm --killiscsid 0"
        ))?;
        lab.b().run(&format!(
            "cd {TARGETS}/{NAME}
             echo 0 >tpgt_1/enable
             rm tpgt_1/lun/lun_0/disk
             rmdir tpgt_1/lun/lun_0 tpgt_1/np/{portal} tpgt_1 $PWD"
        ))?;
        Ok(())
    })?;
    expect_warnings(lab, SCSI_WARNINGS)
}
