// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A disk that `vm-b` offers to `vm-a` by NVMe over Fabrics.

use anyhow::Result;

use crate::Lab;

/// The script that exports `/tmp/disk`, 8 MiB of random data, as the subsystem `disk` at
/// `$address`.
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
    echo $address >ports/1/addr_traddr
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
    nvme connect --transport rdma --traddr $address --nqn disk";

/// The disk's device node in `vm-a`.
pub const DISK: &str = "/dev/nvme0n1";

/// Runs `work` while `vm-a` is connected to the disk. `address` is an IPv4 address of `vm-b`.
pub fn with_disk<T>(lab: &Lab, address: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    lab.b().run(&format!("address={address}{START_TARGET}"))?;
    lab.a().run(&format!("address={address}{CONNECT}"))?;
    lab.a().wait_until(&format!("test -b {DISK}"))?;
    let result = work()?;
    lab.a().run("nvme disconnect --nqn disk")?;
    lab.b().run(STOP_TARGET)?;
    Ok(result)
}
