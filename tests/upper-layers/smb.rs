// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! SMB Direct: Linux's client, and its server ksmbd.

use anyhow::{ensure, Result};
use cnuas_tests::suite::Suite;
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

use crate::{add_on_both, expect_warnings};

const START_SERVER: &str = r"
    modprobe ksmbd
    mount -t tmpfs srv /srv
    printf '[files]\npath = /srv\nread only = no\n' >/etc/ksmbd/ksmbd.conf
    ksmbd.adduser --password=secret root
    ksmbd.mountd
    until rdma resource show cm_id | grep -q 'LISTEN.*:445 '; do sleep 0.03; done";

const STOP_SERVER: &str = "ksmbd.control --shutdown; umount /srv";

/// The small files travel in sends. The server moves the others by RDMA reads and writes.
const SIZES: &str = "1 1001 4096 4097 100003 8M";

/// The client tries iWARP's port first. It logs that, and its success too, as errors.
const WARNINGS: &[&str] = &[
    "connecting failed event=rejected",
    "rdma_connect failed port=5445",
    "RDMA transport established",
    "ksmbd: smb_direct: disconnected",
];

pub fn add(suite: &mut Suite) {
    add_on_both(suite, "smb::on_infiniband", both_ends_see_the_same_bytes);
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    lab.b().run(START_SERVER)?;
    lab.a().run(&format!(
        "mount -t cifs -o rdma,vers=3.1.1,username=root,password=secret //{}/files /mnt",
        lab.b().ipv4()
    ))?;
    let (client, server) = ((lab.a(), "/mnt"), (lab.b(), "/srv"));
    for ((writer, here), (reader, there), payload) in [
        (client, server, Payload::a_to_b(8 * MIB)),
        (server, client, Payload::b_to_a(8 * MIB)),
    ] {
        let name = writer.name();
        over_rdma(lab, payload, || {
            let written = writer.run(&format!(
                "for size in {SIZES}; do
                     head -c $size /dev/urandom | tee {here}/{name}-$size | md5sum
                 done; sync"
            ))?;
            let read = reader.run(&format!(
                "for size in {SIZES}; do md5sum <{there}/{name}-$size; done"
            ))?;
            ensure!(read == written, "written:\n{written}read:\n{read}");
            Ok(())
        })?;
    }
    lab.a().run("umount /mnt")?;
    lab.b().run(STOP_SERVER)?;
    expect_warnings(lab, WARNINGS)
}
