// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The host's folders that a guest sees through virtiofs: `/share`, and a root that is a folder.
//! Each guest has a virtiofsd of its own for each, which ends when the guest's QEMU does.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;
use rustix::process::{getegid, geteuid};

use crate::confinement::Confinement;
use crate::files::listen;
use crate::manifest::Manifest;
use crate::process::PidFile;
use crate::{qemu, Guest, Host, Result};

/// The folders of the host's root that belong to its running system. A guest has its own.
pub const SYSTEM_FOLDERS: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// The user and group id of `nobody`.
const NOBODY: u32 = 65534;

/// Starts the virtiofsd that gives `folder` to `guest` as `/share`.
pub fn serve(manifest: &Manifest, guest: &Guest, folder: &Path) -> Result<()> {
    let mut command = virtiofsd(manifest, folder);
    command.arg("--xattr");
    // The host and other guests change files at any time. With any other policy a guest trusts names
    // and sizes for a second or more, and would start the old copy of a program that was just rebuilt.
    command.args(["--cache=never", "--allow-mmap"]);
    if !may_set_any_owner() {
        for (option, own) in own_ids() {
            // Map every owner to ours. Otherwise `cp -a` and `tar -x` fail at a `chown` that we
            // cannot do.
            command.arg(format!("{option}=squash-guest:0:{own}:{}", u32::MAX));
            command.args(ours_as_root(option, own));
            let others = [0..own, own.saturating_add(1)..u32::MAX];
            for ids in others.iter().filter(|ids| !ids.is_empty()) {
                let (first, count) = (ids.start, ids.len());
                command.arg(format!("{option}=squash-host:{first}:{NOBODY}:{count}"));
            }
        }
    }
    let confinement = Confinement::WritesBelow(folder.into());
    let command = confine(command, folder, &confinement, guest.lab().host())?;
    start(command, guest, &guest.file_server(), qemu::SHARE_SOCKET)
}

/// Starts the virtiofsd that gives `folder` to `guest`, read-only, as the lower layer of its root.
pub fn serve_root(manifest: &Manifest, guest: &Guest, folder: &Path) -> Result<()> {
    let mut command = virtiofsd(manifest, folder);
    // overlayfs cannot cross a submount. The guest gets a list of them instead.
    command.args(["--readonly", "--no-announce-submounts"]);
    // Every other policy reads and translates the C library again for each process. None of them
    // would keep the root current either: overlayfs remembers missing names for ever, and answers
    // ESTALE for a file that was replaced. So the guest drops its caches as each job starts.
    command.arg("--cache=always");
    for (option, own) in own_ids() {
        // Programs such as git and ssh trust only files that belong to the user who runs them.
        command.args(ours_as_root(option, own));
    }
    let host = guest.lab().host();
    let command = confine(command, folder, &root_confinement(host, folder), host)?;
    start(command, guest, &guest.root_server(), qemu::ROOT_SOCKET)
}

/// Keeps the labs' folders, and the host's running system, from a guest whose root is `folder`.
pub fn root_confinement(host: &Host, folder: &Path) -> Confinement {
    let hidden = match folder == Path::new("/") {
        true => SYSTEM_FOLDERS.map(PathBuf::from).into(),
        false => Vec::new(),
    };
    let run_dirs = [&host.run_dir, Path::new("/tmp")].into_iter();
    let run_dirs = run_dirs.flat_map(fs::canonicalize);
    let run_dirs = run_dirs.filter(|it| it.starts_with(folder)).collect();
    Confinement::ReadOnly { hidden, run_dirs }
}

fn virtiofsd(manifest: &Manifest, folder: &Path) -> Command {
    let mut command = manifest.virtiofsd.command();
    command.arg("--shared-dir").arg(folder);
    // Without CAP_MKNOD, a guest cannot leave device files on the host.
    command.args(["--fd=0", "--log-level=warn", "--modcaps=-mknod"]);
    command
}

/// Keeps the virtiofsd of `command` from reaching outside `folder`.
fn confine(
    mut command: Command,
    folder: &Path,
    confinement: &Confinement,
    host: &Host,
) -> Result<Command> {
    let has_landlock = confinement.is_supported();
    command.arg(if geteuid().is_root() {
        "--sandbox=chroot"
    } else if has_landlock || folder == Path::new("/") {
        "--sandbox=none"
    } else {
        // This is the last choice, since many hosts and most containers forbid user namespaces.
        "--sandbox=namespace"
    });
    match has_landlock {
        true => confinement.apply_to(&command, host),
        false => Ok(command),
    }
}

/// Starts a virtiofsd. QEMU can connect to `socket` as soon as this returns.
fn start(command: Command, guest: &Guest, process: &PidFile, socket: &str) -> Result<()> {
    let listener = listen(&guest.folder().join(socket))?;
    process.start_logged(command, OwnedFd::from(listener).into(), guest.lab())
}

/// The options that translate user and group ids, each with this process's own id.
fn own_ids() -> [(&'static str, u32); 2] {
    [
        ("--translate-uid", geteuid().as_raw()),
        ("--translate-gid", getegid().as_raw()),
    ]
}

/// The argument that shows a guest our own files as root's.
fn ours_as_root(option: &str, own: u32) -> Option<String> {
    (own != 0).then(|| format!("{option}=host:{own}:0:1"))
}

/// Whether this process is the host's root, and not just that of a user namespace.
fn may_set_any_owner() -> bool {
    let uid_map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    geteuid().is_root() && uid_map.split_whitespace().eq(["0", "0", "4294967295"])
}
