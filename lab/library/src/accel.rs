// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The choice between KVM and software emulation.
//!
//! In a nested virtual machine, `/dev/kvm` may open and still fail to run a guest. Only a trial boot
//! shows whether KVM works.

use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use cnuas_lab_file::names::GuestIndex;
use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::files::{read_json, read_log, write_json};
use crate::log::Log;
use crate::process::boot_id;
use crate::root::{standard_image, RootImage, RootSource};
use crate::shortage::Shortage;
use crate::start::Startup;
use crate::{qemu, AccelChoice, Guest, GuestPlan, Host, Progress, Result};

/// A trial takes a second if KVM works. A KVM that needs this long is slower than emulation.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// How QEMU runs the guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    /// On the host's processor.
    Kvm,
    /// Under software emulation.
    Tcg,
}

impl fmt::Display for Accel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kvm => "kvm",
            Self::Tcg => "tcg",
        })
    }
}

/// The cached result of a trial. It holds for one boot of one host, because a cache may be copied
/// to another machine.
#[derive(Serialize, Deserialize)]
struct TrialResult {
    boot_id: String,
    accel: Accel,
}

fn result_file(host: &Host) -> Option<PathBuf> {
    Some(host.cache_dir.as_ref()?.join("accel.json"))
}

/// What `--accel auto` means on this host, if that is known without a trial.
pub fn known(host: &Host) -> Option<Accel> {
    let kvm = fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/kvm");
    if kvm.is_err() {
        return Some(Accel::Tcg);
    }
    let result: TrialResult = read_json(&result_file(host)?).ok()?;
    (result.boot_id == boot_id().ok()?).then_some(result.accel)
}

pub fn choose(choice: AccelChoice, startup: &Startup, root: &RootImage) -> Result<Accel> {
    match choice {
        AccelChoice::Kvm => Ok(Accel::Kvm),
        AccelChoice::Tcg => Ok(Accel::Tcg),
        AccelChoice::Auto => known(startup.lab.host()).map_or_else(|| trial(startup, root), Ok),
    }
}

/// Boots a guest under KVM as far as a shell. The trial uses the folder of the lab's first guest,
/// so that removing the lab ends it too.
fn trial(startup: &Startup, root: &RootImage) -> Result<Accel> {
    // The user's own root may have no shell, so the trial always boots a standard image.
    let image = match (&root.source, &root.settings) {
        (RootSource::Disk(image), None) => image.clone(),
        _ => standard_image(startup, &[])?,
    };
    let lab = startup.lab;
    let guest = Guest::new(lab, GuestPlan::plain(GuestIndex::FIRST));
    let process = guest.qemu();
    let arguments = r#"root=/dev/vda ro init=/bin/sh -- -c "echo trial-$((6 * 7)); sleep 60""#;
    let manifest = startup.manifest;
    let mut command = qemu::machine(manifest, Accel::Kvm, &manifest.kernel, arguments);
    qemu::add_disk(&mut command, "image", &image);
    command.args(["-m", "256M", "-no-reboot"]);
    fs::create_dir(guest.folder())?;
    Log::at(guest.console_log()).start(lab)?;
    process.start_logged(command, Stdio::null(), lab)?;

    let booted = || read_log(&guest.console_log()).contains("trial-42");
    let is_over = || Ok(booted() || qemu::kvm_failed(&process) || process.running().is_none());
    // A timeout means that KVM does not work. A cancellation says nothing about KVM.
    let _ = startup.wait_until(TRIAL_TIMEOUT, is_over);
    startup.check()?;
    let accel = if booted() {
        Accel::Kvm
    } else {
        // Do not blame KVM for a full disk or a lack of memory: the result is cached.
        ensure!(
            Shortage::of(lab).is_none(),
            OutOfResources,
            "the trial of KVM failed"
        );
        let note = "KVM failed a trial boot, so guests run under software emulation.";
        (startup.progress)(Progress::Note(note.into()));
        Accel::Tcg
    };
    guest.halt()?;
    // If the result cannot be cached, the next lab just makes another trial.
    let _ = remember(lab.host(), accel);
    Ok(accel)
}

fn remember(host: &Host, accel: Accel) -> Option<()> {
    let (file, boot_id) = (result_file(host)?, boot_id().ok()?);
    fs::create_dir_all(file.parent()?).ok()?;
    write_json(&file, &TrialResult { boot_id, accel }).ok()
}
