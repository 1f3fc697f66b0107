// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The RDMA Network Block Device, which is the user of the RDMA Transport (RTRS).

use anyhow::Result;
use cnuas_tests::suite::Suite;
use cnuas_tests::Lab;

use crate::{add_on_both, disk};

pub fn add(suite: &mut Suite) {
    add_on_both(suite, "rnbd::on_infiniband", both_ends_see_the_same_bytes);
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    lab.b().run(&format!(
        "{}; losetup /dev/loop0 /tmp/disk; modprobe rnbd_server",
        disk::MAKE_FILE
    ))?;
    lab.a().run(&format!(
        "modprobe rnbd_client
         echo sessname=test path=ip:{} device_path=/dev/loop0 \
             >/sys/class/rnbd-client/ctl/map_device",
        lab.b().ipv4()
    ))?;
    disk::check(lab, "/dev/rnbd0")?;
    lab.a()
        .run("echo normal >/sys/block/rnbd0/rnbd/unmap_device")?;
    lab.b().run("losetup --detach /dev/loop0; rm /tmp/disk")?;
    Ok(())
}
