// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The guest's file systems.

use std::env;
use std::ffi::CStr;
use std::fs;
use std::os::unix::fs::{chroot, symlink};

use anyhow::{Context, Result};
use cnuas_guest_init::UPPER_LAYER;
use rustix::mount::{mount_move, MountFlags};

/// The type, the place and the options of each file system that is mounted in the new root.
const MOUNTS: [(&str, &str, &CStr); 10] = [
    ("devtmpfs", "/dev", c""),
    ("proc", "/proc", c""),
    ("sysfs", "/sys", c""),
    ("devpts", "/dev/pts", c"gid=5,mode=620"),
    ("tmpfs", "/dev/shm", c""),
    ("tmpfs", "/tmp", c""),
    ("cgroup2", "/sys/fs/cgroup", c""),
    ("configfs", "/sys/kernel/config", c""),
    ("debugfs", "/sys/kernel/debug", c""),
    ("tracefs", "/sys/kernel/tracing", c""),
];

fn mount(source: &str, place: &str, kind: &str, flags: MountFlags, options: &CStr) -> Result<()> {
    let mount = || {
        fs::create_dir_all(place)?;
        anyhow::Ok(rustix::mount::mount(source, place, kind, flags, options)?)
    };
    mount().with_context(|| format!("cannot mount {source} on {place}"))
}

/// Gives the initramfs its device files.
pub fn mount_devices() -> Result<()> {
    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::empty(), c"")
}

/// Switches to the real root: an overlay of the initramfs's [`UPPER_LAYER`] on the kernel's disk
/// and the read-only image.
pub fn switch() -> Result<()> {
    mount("/dev/vda", "/image", "ext4", MountFlags::RDONLY, c"")?;
    mount("/dev/vdb", "/kernel", "ext4", MountFlags::RDONLY, c"")?;
    fs::create_dir("/work")?;
    let layers = format!("lowerdir=/kernel:/image,upperdir={UPPER_LAYER},workdir=/work");
    let layers = std::ffi::CString::new(layers)?;
    mount("root", "/new", "overlay", MountFlags::empty(), &layers)?;
    // Move the mount before the chroot. After a chroot alone, programs could neither make a user
    // namespace nor enter a mount namespace.
    env::set_current_dir("/new")?;
    mount_move(".", "/").context("cannot move the new root")?;
    chroot(".")?;

    for (kind, place, options) in MOUNTS {
        mount(kind, place, kind, MountFlags::empty(), options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(fs::create_dir_all("/share")?)
}

pub fn mount_share() -> Result<()> {
    // Unless the host's root runs the lab, every file that a guest's user makes in /share belongs
    // to root. Without NOSUID, any user could become root that way.
    mount(
        "share",
        "/share",
        "virtiofs",
        MountFlags::NOSUID | MountFlags::NODEV,
        c"",
    )
}
