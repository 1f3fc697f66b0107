// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! NVMe over Fabrics: Linux's host in `vm-a`, and its target in `vm-b`.

use anyhow::{ensure, Result};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

/// Offers 8 MiB of noise, the file `/tmp/disk`, as the subsystem `disk`.
const START_TARGET: &str = "
    modprobe nvmet-rdma
    head -c 8M /dev/urandom >/tmp/disk
    cd /sys/kernel/config/nvmet
    mkdir -p subsystems/disk/namespaces/1 ports/1
    echo 1 >subsystems/disk/attr_allow_any_host
    losetup --find --show /tmp/disk >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    echo rdma >ports/1/addr_trtype
    echo ipv4 >ports/1/addr_adrfam
    echo 192.0.2.2 >ports/1/addr_traddr
    echo 4420 >ports/1/addr_trsvcid
    ln -s $PWD/subsystems/disk ports/1/subsystems";

const STOP_TARGET: &str = "
    cd /sys/kernel/config/nvmet
    rm ports/1/subsystems/disk
    rmdir ports/1 subsystems/disk/namespaces/1 subsystems/disk
    losetup --detach-all
    rm /tmp/disk";

const CONNECT: &str = "
    modprobe nvme-rdma
    nvme connect --transport rdma --traddr 192.0.2.2 --nqn disk";

const DISK: &str = "/dev/nvme0n1";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Applications, both_ends_see_the_same_bytes);
    suite.add(Setup::Applications, fio_verifies_random_writes);
    suite.add_named(
        Setup::INFINIBAND_APPLICATIONS,
        "nvme::on_infiniband",
        both_ends_see_the_same_bytes,
    );
}

fn with_disk(lab: &Lab, test: impl FnOnce() -> Result<()>) -> Result<()> {
    lab.b().run(START_TARGET)?;
    lab.a().run(CONNECT)?;
    lab.a().wait_until(&format!("test -b {DISK}"))?;
    test()?;
    lab.a().run("nvme disconnect --nqn disk")?;
    lab.b().run(STOP_TARGET).map(drop)
}

fn both_ends_see_the_same_bytes(lab: &Lab) -> Result<()> {
    let stored = || lab.b().run("md5sum </tmp/disk");
    with_disk(lab, || {
        let read = format!("dd if={DISK} bs=1M iflag=direct | md5sum");
        let read = over_rdma(lab, Payload::b_to_a(8 * MIB), || lab.a().run(&read))?;
        ensure!(read == stored()?, "the host read other bytes");

        let write = format!(
            "head -c 8M /dev/urandom >/tmp/noise; md5sum </tmp/noise
             dd if=/tmp/noise of={DISK} bs=1M conv=fsync; rm /tmp/noise"
        );
        let written = over_rdma(lab, Payload::a_to_b(8 * MIB), || lab.a().run(&write))?;
        ensure!(written == stored()?, "the target stored other bytes");
        Ok(())
    })
}

/// The small writes travel inside their commands. For all else the host registers its pages, and
/// the target's answer invalidates them.
fn fio_verifies_random_writes(lab: &Lab) -> Result<()> {
    let fio = format!(
        "fio --filename={DISK} --direct=1 --ioengine=libaio --iodepth=32 --rw=randwrite \
         --verify=crc32c --verify_state_save=0 \
         --name=small --size=1M --bsrange=512-8k \
         --name=large --size=7M --bsrange=512-256k --offset=1M"
    );
    // Blocks of mixed sizes do not quite fill their ranges.
    let payload = Payload::each_way(7 * MIB);
    with_disk(lab, || {
        over_rdma(lab, payload, || lab.a().run(&fio)).map(drop)
    })
}
