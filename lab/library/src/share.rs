// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The shared folder: each guest has a virtiofsd of its own, which ends when its QEMU does.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use fs_err as fs;
use rustix::process::{getegid, geteuid};

use crate::files::listen;
use crate::manifest::Manifest;
use crate::{qemu, Guest, Result};

/// Starts the virtiofsd that gives `folder` to `guest`. QEMU can connect as soon as this returns.
pub fn serve(manifest: &Manifest, guest: &Guest, folder: &Path) -> Result<()> {
    let listener = listen(&guest.folder().join(qemu::SHARE_SOCKET))?;
    let (mut command, squashed_gid) = as_root(manifest.virtiofsd.command());
    command.arg("--shared-dir").arg(folder);
    command.args(["--fd=0", "--log-level=warn", "--xattr"]);
    // A guest must neither reach outside the folder nor leave device files in it. virtiofsd's
    // default sandbox would mount /proc, which most containers forbid.
    command.args(["--sandbox=chroot", "--modcaps=-mknod"]);
    // The host and other guests change files at any time. With any other policy a guest trusts names
    // and sizes for a second or more, and would start the old copy of a program that was just rebuilt.
    command.args(["--cache=never", "--allow-mmap"]);
    if let Some(gid) = squashed_gid {
        // Map every owner to ours. Otherwise `cp -a` and `tar -x` fail at a `chown` that we cannot
        // do.
        command.arg(format!("--translate-uid=squash-guest:0:0:{}", u32::MAX));
        command.arg(format!("--translate-gid=squash-guest:0:{gid}:{}", u32::MAX));
    }

    let process = guest.file_server();
    process.start_logged(command, OwnedFd::from(listener).into(), guest.lab())
}

/// Makes `command` run as root. For an ordinary user, that is the root of a new user namespace. If
/// this root cannot give files to other owners, its group id is returned too.
fn as_root(command: Command) -> (Command, Option<u32>) {
    if !geteuid().is_root() {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--"]);
        unshare.arg(command.get_program()).args(command.get_args());
        return (unshare, Some(0));
    }
    let uid_map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let has_every_id = uid_map.split_whitespace().eq(["0", "0", "4294967295"]);
    (command, (!has_every_id).then(|| getegid().as_raw()))
}
