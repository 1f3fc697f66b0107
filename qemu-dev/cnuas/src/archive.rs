// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that a guest lays over its root as it boots: the manifest's overlays, its own settings
//! and the lab's key. They are a snapshot, so a build on the host does not disturb a running lab.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use fs_err as fs;
use tar::{Builder, Header, HeaderMode};

use crate::guest::Guest;
use crate::manifest::Manifest;
use crate::plan::{GuestPlan, Plan};
use crate::qemu;

pub fn write(guest: &Guest, manifest: &Manifest, plan: &Plan, link: &str) -> Result<()> {
    let file = fs::File::create(guest.folder().join(qemu::ARCHIVE))?;
    let mut archive = Builder::new(BufWriter::new(file));
    // Everything belongs to root, whoever built it and with whatever umask.
    archive.mode(HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    for tree in &manifest.overlays {
        archive
            .append_dir_all(".", tree)
            .with_context(|| format!("cannot pack {}", tree.display()))?;
    }

    // One key serves as every guest's host key and as root's, since each guest would hold both.
    let key = fs::read_to_string(guest.lab.key())?;
    let public_key = fs::read_to_string(guest.lab.key().with_extension("pub"))?;
    let known_hosts = format!("* {public_key}");
    for (path, mode, text) in [
        (
            "etc/cnuas/guest.conf",
            0o644,
            &settings(&guest.plan, plan, link),
        ),
        ("etc/hostname", 0o644, &format!("{}\n", guest.name())),
        ("etc/hosts", 0o644, &hosts(plan)),
        ("etc/ssh/ssh_host_ed25519_key", 0o600, &key),
        ("etc/ssh/ssh_known_hosts", 0o644, &known_hosts),
        ("root/.ssh/id_ed25519", 0o600, &key),
        ("root/.ssh/authorized_keys", 0o600, &public_key),
    ] {
        let mut header = Header::new_gnu();
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(text.len().try_into()?);
        archive.append_data(&mut header, path, text.as_bytes())?;
    }
    Ok(archive.into_inner()?.flush()?)
}

/// The shell variables that init and `cnuas-load` read.
fn settings(GuestPlan { vm, name, .. }: &GuestPlan, plan: &Plan, link: &str) -> String {
    let virtio = plan.virtio_link.then(|| vm.virtio_address().to_string());
    format!(
        "NAME={name}\nLINK={link}\nADDRESS={}\nADDRESS6={}\nVIRTIO_ADDRESS={}\nDRIVER={}\nSHARE={}\n",
        vm.address(),
        vm.address6(),
        virtio.unwrap_or_default(),
        !plan.no_driver,
        plan.share.is_some(),
    )
}

fn hosts(plan: &Plan) -> String {
    let own = "127.0.0.1 localhost\n::1 localhost\n".into();
    plan.guests.iter().fold(own, |text, guest| {
        format!("{text}{} {}\n", guest.vm.address(), guest.name)
    })
}
