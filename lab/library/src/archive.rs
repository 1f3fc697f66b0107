// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's initramfs. It holds the files that the guest lays over its root: the manifest's
//! overlays, the guest's settings and the lab's SSH key. These are copies, so a new build does not
//! disturb a running lab.

use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cnuas_guest_init::settings::{self, GuestSettings};
use cnuas_guest_init::{root_settings, UPPER_LAYER};
use cnuas_lab_file::host::host_addresses;
use cnuas_scenario::{Forwarding, SwitchSpec};
use cpio::newc;
use fs_err::{self as fs, os::unix::fs::OpenOptionsExt};
use rustix::fs::FileType;

use crate::error::{Context, WithKind};
use crate::key::SshKey;
use crate::lab::LabSettings;
use crate::manifest::{Manifest, GPU_MODULE_FILE};
use crate::{ErrorKind, Plan, Result};

/// The GPU's overlay has this program for a GPU inside a process, which no guest with a GPU gets.
const GPU_RUNNER_FILE: &str = "/usr/lib/cnuas/cnuas-gpu-runner";

/// Writes the initramfs of the guest that `guest` describes to `path`.
pub fn write(
    path: &Path,
    manifest: &Manifest,
    lab: &LabSettings,
    guest: &GuestSettings,
) -> Result<()> {
    let mut archive = CpioWriter(BufWriter::new(create_private(path)?));
    // Each byte of the archive slows the boot, so only a guest with GPUs gets their files.
    let (gpu_overlay, left_out) = match guest.gpus {
        0 => (None, Some(GPU_MODULE_FILE)),
        _ => (manifest.gpu_overlay(), Some(GPU_RUNNER_FILE)),
    };
    for tree in lab.kernel.overlays.iter().chain(gpu_overlay) {
        archive
            .add_tree("", tree, left_out)
            .context(format_args!("cannot pack {}", tree.display()))?;
    }

    // One key serves as every guest's host key and as root's key. Separate keys would protect
    // nothing, since each guest would hold them all.
    let SshKey { private, public } = &lab.ssh_key;
    for folder in ["/etc", "/etc/cnuas", "/etc/ssh", "/root"] {
        archive.add(folder, FileType::Directory, 0o755, &[])?;
    }
    for (path, mode, text) in [
        (settings::PATH, 0o644, &guest.to_string()),
        ("/etc/hostname", 0o644, &format!("{}\n", guest.name)),
        ("/etc/hosts", 0o644, &hosts(&lab.plan)),
        ("/etc/ssh/ssh_host_ed25519_key", 0o600, private),
    ] {
        archive.add(path, FileType::RegularFile, mode, text.as_bytes())?;
    }
    if let Some(bytes) = &lab.image.settings {
        archive.add(root_settings::PATH, FileType::RegularFile, 0o600, bytes)?;
    } else {
        // Only the standard root runs OpenSSH.
        archive.add("/root/.ssh", FileType::Directory, 0o755, &[])?;
        for (path, mode, text) in [
            ("/etc/ssh/ssh_known_hosts", 0o644, &format!("* {public}")),
            ("/root/.ssh/id_ed25519", 0o600, private),
            ("/root/.ssh/authorized_keys", 0o600, public),
        ] {
            archive.add(path, FileType::RegularFile, mode, text.as_bytes())?;
        }
    }
    Ok(newc::trailer(archive.0)?.flush()?)
}

/// Makes an empty file that only its owner can read.
pub fn create_private(path: &Path) -> Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    Ok(options.open(path)?)
}

/// Writes files that belong to root. A later entry replaces an earlier one with the same path.
struct CpioWriter(BufWriter<fs::File>);

impl CpioWriter {
    /// Adds one file, folder or link. `path` is where the guest will see it.
    fn add(&mut self, path: &str, kind: FileType, mode: u32, content: &[u8]) -> Result<()> {
        let header =
            newc::Builder::new(&format!("{UPPER_LAYER}{path}")).mode(kind.as_raw_mode() | mode);
        let mut entry = header.write(
            &mut self.0,
            content
                .len()
                .try_into()
                .with_kind(ErrorKind::Installation)?,
        );
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }

    /// Adds the host's folder `tree` as `path`, without the file whose path in the guest is
    /// `left_out`. The modes do not depend on the builder's umask.
    fn add_tree(&mut self, path: &str, tree: &Path, left_out: Option<&str>) -> Result<()> {
        self.add(path, FileType::Directory, 0o755, &[])?;
        for file in fs::read_dir(tree)? {
            let file = file?;
            let (source, metadata) = (file.path(), file.metadata()?);
            let path = format!("{path}/{}", file.file_name().to_string_lossy());
            if left_out == Some(&path) {
                continue;
            }
            if metadata.is_dir() {
                self.add_tree(&path, &source, left_out)?;
            } else if metadata.is_symlink() {
                let target = fs::read_link(source)?;
                self.add(
                    &path,
                    FileType::Symlink,
                    0o777,
                    target.as_os_str().as_bytes(),
                )?;
            } else {
                let is_program = metadata.permissions().mode() & 0o100 != 0;
                let mode = if is_program { 0o755 } else { 0o644 };
                self.add(&path, FileType::RegularFile, mode, &fs::read(source)?)?;
            }
        }
        Ok(())
    }
}

/// The text of `/etc/hosts`. `vm-b` is that guest's first adapter, and `vm-b.cnuas1` its second.
/// Simulated hosts have such names too, and so do the switches of a routed fabric.
fn hosts(plan: &Plan) -> String {
    let mut text = String::from("127.0.0.1 localhost\n::1 localhost\n");
    let mut add = |address, name: &crate::Name, adapter| {
        text += &match adapter {
            0 => format!("{address} {name} {name}.cnuas0\n"),
            _ => format!("{address} {name}.cnuas{adapter}\n"),
        };
    };
    for (guest, adapter) in plan.adapters() {
        add(adapter.address(), &guest.name, adapter.index);
    }
    for (index, host) in (0..).zip(&plan.hosts) {
        for (adapter, _) in (0..).zip(&host.ports) {
            add(host_addresses(index, adapter).ipv4, &host.name, adapter);
        }
    }
    let topology = &plan.scenario.topology;
    for SwitchSpec { name, addresses } in topology
        .switches
        .iter()
        .filter(|_| topology.forwarding == Forwarding::Routed)
    {
        text += &format!("{} {name}\n{} {name}\n", addresses.ipv4, addresses.ipv6);
    }
    text
}
