// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting a lab, or one of its guests. A start that fails undoes itself.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::process::{kill_process_group, test_kill_process_group, Pid, Signal};

use crate::guest::{Guest, BOOT_TIMEOUT};
use crate::lab::{Lab, Owned};
use crate::manifest::{Manifest, REBUILD};
use crate::names::{LabName, Vm};
use crate::options::{Options, Settings};
use crate::process::{log_tail, read_lossy};
use crate::ssh::{self, Link};
use crate::{accel, interrupt, listing};

const SWITCH_START_TIMEOUT: Duration = Duration::from_secs(30);

pub fn lab(manifest: &Manifest, name: &LabName, options: Options) -> Result<Owned> {
    options.check()?;
    check_parts(manifest, &options)?;
    interrupt::catch()?;
    let owned = Owned::claim(name)?;
    let lab = owned.lab();
    let settings = Settings {
        image: image(manifest, &options.packages)?,
        accel: accel::choose(options.accel, manifest, lab)?,
        options,
    };
    lab.save(&settings)?;

    let start = Instant::now();
    ssh::make_key(manifest, lab)?;
    switch(manifest, lab)?;
    let guests = lab.guests();
    for guest in &guests {
        guest.power_on(manifest, &settings)?;
    }
    await_boot(manifest, lab, &guests)?;
    owned.mark_started()?;
    let (seconds, accel) = (start.elapsed().as_secs_f32(), listing::word(settings.accel));
    listing::note(format_args!(
        "Lab {name} is up after {seconds:.1} s ({accel})."
    ));
    Ok(owned)
}

/// `vm up`.
pub fn guest(manifest: &Manifest, lab: &Lab, vm: Vm) -> Result<()> {
    let guests @ [guest] = &[Guest::open(lab, vm)?];
    let settings = lab.settings()?;
    check_parts(manifest, &settings.options)?;
    interrupt::catch()?;
    guest.power_on(manifest, &settings)?;
    await_boot(manifest, lab, guests).inspect_err(|_| {
        let _ = guest.down();
    })
}

fn check_parts(manifest: &Manifest, options: &Options) -> Result<()> {
    manifest.check()?;
    match manifest.missing_driver() {
        Some(file) if !options.no_driver => {
            bail!("the guests' {file} is missing; {REBUILD}, or start a lab with --no-driver")
        }
        _ => Ok(()),
    }
}

/// The path of an image that holds `packages`. The builder shows its own progress and errors.
fn image(manifest: &Manifest, packages: &[String]) -> Result<PathBuf> {
    let mut packages = packages.iter().filter(|name| !name.is_empty()).peekable();
    if packages.peek().is_none() {
        return Ok(manifest.image.clone());
    }
    let mut command = manifest.image_builder.command();
    command.args(packages).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut builder = command.spawn().context("cannot run the image builder")?;
    let status = interrupt::poll(|| Ok(builder.try_wait()?));
    let status = status.inspect_err(|_| end_group(&mut builder))?;
    ensure!(
        status.success(),
        "cannot build an image with those packages"
    );
    let output = builder.stdout.map(io::read_to_string).transpose()?;
    Ok(output.unwrap_or_default().trim_end_matches('\n').into())
}

/// Tells all processes of `leader`'s group to end, and gives them time to remove their files.
fn end_group(leader: &mut Child) {
    // The leader has not been waited for, so the group's id is still ours.
    let group = Pid::from_child(leader);
    let _ = kill_process_group(group, Signal::TERM);
    let _ = leader.wait();
    let start = Instant::now();
    while test_kill_process_group(group).is_ok() && start.elapsed() < Duration::from_secs(30) {
        thread::sleep(Duration::from_millis(50));
    }
}

fn switch(manifest: &Manifest, lab: &Lab) -> Result<()> {
    let (process, dir) = (lab.switch_process(), lab.switch_dir());
    let mut command = manifest.switch.command();
    command.arg("--run-dir").arg(dir.path());
    process.spawn(command)?;
    interrupt::wait_until(SWITCH_START_TIMEOUT, || {
        ensure!(process.running().is_some(), "it ended");
        Ok(dir.management_socket().exists())
    })
    .map_err(|cause| anyhow!("the switch did not start: {cause}{}", switch_log(lab)))
}

fn switch_log(lab: &Lab) -> String {
    log_tail("the switch's log", &lab.switch_process().log())
}

/// Waits for all guests at once, so that the first to fail ends the wait.
fn await_boot(manifest: &Manifest, lab: &Lab, guests: &[Guest]) -> Result<()> {
    let mut pending: Vec<_> = guests.iter().map(Link::new).collect();
    let mut culprit = None;
    let result = interrupt::wait_until(BOOT_TIMEOUT, || {
        for mut link in std::mem::take(&mut pending) {
            culprit = Some(link.guest);
            // A panic reboots the guest, which would go on for ever.
            let panicked = read_lossy(&link.guest.console()).contains("Kernel panic");
            ensure!(!panicked, "its kernel panicked");
            ensure!(lab.switch_process().running().is_some(), "the switch ended");
            if !link.advance(manifest)? {
                pending.push(link);
            }
        }
        culprit = pending.first().map(|link| link.guest);
        Ok(pending.is_empty())
    });
    result.map_err(|cause| match culprit {
        Some(guest) => {
            let failure = guest.failure("did not come up", &cause);
            anyhow!("{failure}{}", switch_log(lab))
        }
        None => cause,
    })
}
