// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The choice between KVM and software emulation.
//!
//! In nested virtual machines `/dev/kvm` can open and still fail to run a guest, so only a boot tells.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{ensure, Result};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::files::read_log;
use crate::guest::Guest;
use crate::lab::Lab;
use crate::log::Log;
use crate::manifest::Manifest;
use crate::names::Vm;
use crate::options::AccelChoice;
use crate::plan::GuestPlan;
use crate::process::boot_id;
use crate::shortage::Shortage;
use crate::{interrupt, listing, qemu};

/// Working KVM needs a second. Any that takes this long is slower than emulation.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accel {
    Kvm,
    Tcg,
}

/// A trial's result. A cache may move between machines, so it holds for one boot of one host.
#[derive(Serialize, Deserialize)]
struct Verdict {
    boot_id: String,
    accel: Accel,
}

fn verdict_file() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let cache = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(Path::new(&variable("HOME")?).join(".cache")))?;
    Some(cache.join("cnuas/accel.json"))
}

/// What `auto` means here, if that is known without a trial.
pub fn known() -> Option<Accel> {
    let kvm = fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/kvm");
    if kvm.is_err() {
        return Some(Accel::Tcg);
    }
    let verdict: Verdict = serde_json::from_slice(&fs::read(verdict_file()?).ok()?).ok()?;
    (verdict.boot_id == boot_id().ok()?).then_some(verdict.accel)
}

pub fn choose(choice: AccelChoice, manifest: &Manifest, lab: &Lab, image: &Path) -> Result<Accel> {
    match choice {
        AccelChoice::Kvm => Ok(Accel::Kvm),
        AccelChoice::Tcg => Ok(Accel::Tcg),
        AccelChoice::Auto => known().map_or_else(|| trial(manifest, lab, image), Ok),
    }
}

/// Boots as far as a shell, in the place of the lab's first guest, where `lab down` would find it.
fn trial(manifest: &Manifest, lab: &Lab, image: &Path) -> Result<Accel> {
    let guest = Guest::new(lab, GuestPlan::plain(Vm::FIRST));
    let process = guest.qemu();
    let arguments = r#"root=/dev/vda ro init=/bin/sh -- -c "echo trial-$((6 * 7)); sleep 60""#;
    let mut command = qemu::machine(manifest, Accel::Kvm, image, arguments);
    command.args(["-m", "256M", "-no-reboot"]);
    fs::create_dir(guest.folder())?;
    Log::at(guest.console()).start(&lab.mark()?)?;
    process.spawn(command, &lab.mark()?)?;

    let booted = || read_log(&guest.console()).contains("trial-42");
    let over = || Ok(booted() || qemu::kvm_failed(&process) || process.running().is_none());
    // Running out of time is an answer; a signal is not.
    let _ = interrupt::wait_until(TRIAL_TIMEOUT, over);
    interrupt::check()?;
    let accel = if booted() {
        Accel::Kvm
    } else {
        // KVM would bear the blame until the host restarts.
        ensure!(Shortage::of(lab).is_none(), "the trial of KVM failed");
        listing::note("KVM failed a trial boot, so guests run under software emulation.");
        Accel::Tcg
    };
    guest.halt()?;
    // If the answer cannot be kept, the next lab only pays for another trial.
    let _ = remember(accel);
    Ok(accel)
}

fn remember(accel: Accel) -> Option<()> {
    let (file, boot_id) = (verdict_file()?, boot_id().ok()?);
    fs::create_dir_all(file.parent()?).ok()?;
    fs::write(file, serde_json::to_vec(&Verdict { boot_id, accel }).ok()?).ok()
}
