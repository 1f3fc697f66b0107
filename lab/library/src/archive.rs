// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's initramfs, which holds the files that it lays over its root: the manifest's overlays, its
//! own settings and the lab's key. They are a snapshot, so a build does not disturb a running lab.

use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use cnuas_guest_init::settings::{self, ExpectedLink, GuestSettings};
use cnuas_guest_init::UPPER_LAYER;
use cpio::newc;
use fs_err as fs;
use rustix::fs::FileType;

use crate::guest::Guest;
use crate::manifest::Manifest;
use crate::plan::Plan;
use crate::qemu;

pub fn write(guest: &Guest, manifest: &Manifest, plan: &Plan, link: ExpectedLink) -> Result<()> {
    let file = fs::File::create(guest.folder().join(qemu::ARCHIVE))?;
    let mut archive = Archive(BufWriter::new(file));
    for tree in &manifest.overlays {
        archive
            .add_tree("", tree)
            .with_context(|| format!("cannot pack {}", tree.display()))?;
    }

    let vm = guest.plan.vm;
    let settings = GuestSettings {
        name: guest.name().to_string(),
        link,
        address: vm.address(),
        address6: vm.address6(),
        virtio_address: plan.virtio_link.then(|| vm.virtio_address()),
        driver: !plan.no_driver,
        share: plan.share.is_some(),
    };
    // One key serves as every guest's host key and as root's, since each guest would hold both.
    let key = fs::read_to_string(guest.lab.key())?;
    let public_key = fs::read_to_string(guest.lab.key().with_extension("pub"))?;
    for folder in ["/etc", "/etc/cnuas", "/etc/ssh", "/root", "/root/.ssh"] {
        archive.add(folder, FileType::Directory, 0o755, &[])?;
    }
    for (path, mode, text) in [
        (settings::PATH, 0o644, &settings.to_string()),
        ("/etc/hostname", 0o644, &format!("{}\n", guest.name())),
        ("/etc/hosts", 0o644, &hosts(plan)),
        ("/etc/ssh/ssh_host_ed25519_key", 0o600, &key),
        (
            "/etc/ssh/ssh_known_hosts",
            0o644,
            &format!("* {public_key}"),
        ),
        ("/root/.ssh/id_ed25519", 0o600, &key),
        ("/root/.ssh/authorized_keys", 0o600, &public_key),
    ] {
        archive.add(path, FileType::RegularFile, mode, text.as_bytes())?;
    }
    Ok(newc::trailer(archive.0)?.flush()?)
}

/// Everything in it belongs to root. A later entry replaces an earlier one of the same path.
struct Archive(BufWriter<fs::File>);

impl Archive {
    /// Adds what will be at `path` in the guest.
    fn add(&mut self, path: &str, kind: FileType, mode: u32, content: &[u8]) -> Result<()> {
        let header =
            newc::Builder::new(&format!("{UPPER_LAYER}{path}")).mode(kind.as_raw_mode() | mode);
        let mut entry = header.write(&mut self.0, content.len().try_into()?);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }

    /// Adds the host's folder `tree` as `path`. The modes do not depend on the builder's umask.
    fn add_tree(&mut self, path: &str, tree: &Path) -> Result<()> {
        self.add(path, FileType::Directory, 0o755, &[])?;
        for file in fs::read_dir(tree)? {
            let file = file?;
            let (source, metadata) = (file.path(), file.metadata()?);
            let path = format!("{path}/{}", file.file_name().to_string_lossy());
            if metadata.is_dir() {
                self.add_tree(&path, &source)?;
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

fn hosts(plan: &Plan) -> String {
    let own = "127.0.0.1 localhost\n::1 localhost\n".into();
    plan.guests.iter().fold(own, |text, guest| {
        format!("{text}{} {}\n", guest.vm.address(), guest.name)
    })
}
