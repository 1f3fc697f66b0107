// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What the block protocols share: a file in `vm-b` that `vm-a` sees as a disk.

use anyhow::{ensure, Result};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::Lab;

/// The script that makes the file.
pub const MAKE_FILE: &str = "head -c 8M /dev/urandom >/tmp/disk";

/// The file as a device of Linux's SCSI target.
pub const BACKSTORE: &str = "/sys/kernel/config/target/core/fileio_0/disk";

/// What Linux's SCSI target and disk driver log whenever they meet.
pub const SCSI_WARNINGS: &[&str] = &[
    "db_root: cannot open: /etc/target",
    "MODE SENSE: unimplemented page/subpage",
    "Power-on or device reset occurred",
];

/// Runs `work` while the [`BACKSTORE`] exists.
pub fn with_backstore(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    lab.b().run(&format!(
        "{MAKE_FILE}
         modprobe target_core_file
         mkdir -p {BACKSTORE}
         echo fd_dev_name=/tmp/disk,fd_dev_size=8388608 >{BACKSTORE}/control
         echo 1 >{BACKSTORE}/enable"
    ))?;
    lab.a().run("modprobe sd_mod")?;
    work()?;
    lab.b().run(&format!("rmdir {BACKSTORE}; rm /tmp/disk"))?;
    Ok(())
}

/// Waits until `device` can be opened. Its node appears a moment before that.
pub fn wait_for(lab: &Lab, device: &str) -> Result<()> {
    lab.a()
        .wait_until(&format!("head -c 0 {device} 2>/dev/null"))
}

/// Checks that `vm-a` reads the file's bytes from `device`.
pub fn check_reading(lab: &Lab, device: &str) -> Result<()> {
    let read = lab
        .a()
        .run(&format!("dd if={device} bs=1M iflag=direct | md5sum"))?;
    ensure!(
        read == lab.b().run("md5sum </tmp/disk")?,
        "the client read other bytes"
    );
    Ok(())
}

/// Checks that the file gets what `vm-a` writes to `device`.
///
/// The first writes are small enough to travel inside their commands. The later ones come from
/// scattered pages of the page cache, several at a time.
pub fn check_writing(lab: &Lab, device: &str) -> Result<()> {
    let written = lab.a().run(&format!(
        "head -c 8M /dev/urandom >/tmp/noise; md5sum </tmp/noise
         dd if=/tmp/noise of={device} bs=512 count=128 oflag=direct
         dd if=/tmp/noise of={device} bs=64k skip=1 seek=1 conv=fsync; rm /tmp/noise"
    ))?;
    ensure!(
        written == lab.b().run("md5sum </tmp/disk")?,
        "the server stored other bytes"
    );
    Ok(())
}

/// Checks both directions, and that their data goes by RDMA.
pub fn check(lab: &Lab, device: &str) -> Result<()> {
    wait_for(lab, device)?;
    over_rdma(lab, Payload::b_to_a(8 * MIB), || check_reading(lab, device))?;
    over_rdma(lab, Payload::a_to_b(8 * MIB), || check_writing(lab, device))
}
