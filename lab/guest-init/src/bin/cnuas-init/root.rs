// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The guest's file systems.

use std::env;
use std::ffi::{CStr, CString};
use std::fs;
use std::os::unix::fs::{chroot, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use cnuas_guest_init::root_settings::RootSettings;
use cnuas_guest_init::UPPER_LAYER;
use rustix::mount::{mount_bind, mount_move, MountFlags};

use crate::user_root::{self, make_folder};

/// The type, the place and the options of each file system that every root gets.
const MOUNTS: [(&str, &str, &CStr); 9] = [
    ("devtmpfs", "/dev", c""),
    ("proc", "/proc", c""),
    ("sysfs", "/sys", c""),
    ("devpts", "/dev/pts", c"gid=5,mode=620"),
    ("tmpfs", "/dev/shm", c""),
    ("cgroup2", "/sys/fs/cgroup", c""),
    ("configfs", "/sys/kernel/config", c""),
    ("debugfs", "/sys/kernel/debug", c""),
    ("tracefs", "/sys/kernel/tracing", c""),
];

/// Mounts a file system, and makes its mount point first if need be.
pub fn mount(
    source: &str,
    place: impl AsRef<Path>,
    kind: &str,
    flags: MountFlags,
    options: &CStr,
) -> Result<()> {
    let place = place.as_ref();
    make_folder(place)?;
    rustix::mount::mount(source, place, kind, flags, options)
        .with_context(|| format!("cannot mount {source} on {}", place.display()))
}

/// Gives the initramfs its device files.
pub fn mount_devices() -> Result<()> {
    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::empty(), c"")
}

/// Switches from the initramfs to the real root.
pub fn switch() -> Result<()> {
    match RootSettings::read(UPPER_LAYER)? {
        Some(settings) => user_root::switch(&settings),
        None => switch_to_standard_root(),
    }
}

/// The standard root is an overlay of the initramfs's [`UPPER_LAYER`] on the kernel's disk and the
/// read-only image.
fn switch_to_standard_root() -> Result<()> {
    mount("/dev/vda", "/image", "ext4", MountFlags::RDONLY, c"")?;
    mount("/dev/vdb", "/kernel", "ext4", MountFlags::RDONLY, c"")?;
    fs::create_dir("/work")?;
    let layers = format!("lowerdir=/kernel:/image,upperdir={UPPER_LAYER},workdir=/work");
    let layers = CString::new(layers)?;
    mount("root", "/new", "overlay", MountFlags::empty(), &layers)?;
    enter("/new")?;
    mount_kernel_file_systems()?;
    mount("tmpfs", "/tmp", "tmpfs", MountFlags::empty(), c"")?;
    Ok(fs::create_dir_all("/share")?)
}

/// Makes the file system that is mounted at `place` the root.
pub fn enter(place: &str) -> Result<()> {
    // Move the mount before the chroot. After a chroot alone, programs could neither make a user
    // namespace nor enter a mount namespace.
    env::set_current_dir(place)?;
    mount_move(".", "/").context("cannot move the new root")?;
    Ok(chroot(".")?)
}

/// Fills `/dev`, `/proc` and `/sys`.
pub fn mount_kernel_file_systems() -> Result<()> {
    for (kind, place, options) in MOUNTS {
        mount(kind, place, kind, MountFlags::empty(), options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

/// Mounts the shared folder at `/share`, and on the host's root also at its own path.
pub fn mount_share() -> Result<()> {
    // Unless the host's root runs the lab, every file that a guest's user makes in /share belongs
    // to root. Without NOSUID, any user could become root that way.
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("share", "/share", "virtiofs", flags, c"")?;
    if let Some(path) = RootSettings::read("/")?.and_then(|it| it.share_path) {
        make_folder(&path)?;
        mount_bind("/share", &path).with_context(|| format!("cannot mount {}", path.display()))?;
    }
    Ok(())
}
