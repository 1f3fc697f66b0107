// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting a lab, or one of its guests. A start that fails undoes itself.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure, Context, Result};

use crate::exec::Dialer;
use crate::files::{log_tail, read_log};
use crate::guest::{Guest, BOOT_TIMEOUT};
use crate::lab::{Lab, Owned, Settings};
use crate::manifest::{Manifest, REBUILD};
use crate::names::{LabName, Name};
use crate::options::{AccelChoice, Options};
use crate::plan::{switch_guid, Plan, SwitchPlan};
use crate::shortage::{self, Shortage};
use crate::{accel, interrupt, key, lab_file, listing, memory, qemu_support};

const SWITCH_START_TIMEOUT: Duration = Duration::from_secs(30);

pub fn lab(manifest: &Manifest, name: &LabName, options: &Options) -> Result<Owned> {
    let plan = lab_file::plan(options)?;
    crate::switch::warn(&plan.warnings);
    check_parts(manifest, &plan)?;
    memory::check(&plan)?;
    interrupt::catch()?;
    let owned = Owned::claim(name)?;
    build(manifest, &owned, plan, options.accel)
        .map_err(|error| shortage::explain(error, Shortage::of(owned.lab())))?;
    Ok(owned)
}

fn build(manifest: &Manifest, owned: &Owned, plan: Plan, accel: AccelChoice) -> Result<()> {
    let lab = owned.lab();
    let image = image(manifest, lab, &plan.packages)?;
    let accel = accel::choose(accel, manifest, lab, &image)?;
    let settings = Settings { plan, accel, image };
    lab.save(&settings)?;

    let start = Instant::now();
    key::make(lab)?;
    fabric(manifest, lab, &settings.plan)?;
    let guests = lab.guests();
    for guest in &guests {
        guest.power_on(manifest, &settings)?;
    }
    await_boot(lab, &guests)?;
    owned.mark_started()?;
    let (seconds, accel) = (start.elapsed().as_secs_f32(), listing::word(settings.accel));
    listing::note(format_args!(
        "Lab {} is up after {seconds:.1} s ({accel}).",
        lab.name()
    ));
    Ok(())
}

/// `vm up`.
pub fn guest(manifest: &Manifest, lab: &Lab, name: &Name) -> Result<()> {
    let guests @ [guest] = &[Guest::open(lab, name)?];
    let settings = lab.settings()?;
    check_parts(manifest, &settings.plan)?;
    interrupt::catch()?;
    let explain = |error| shortage::explain(error, Shortage::of(lab));
    guest.power_on(manifest, &settings).map_err(explain)?;
    let booted = await_boot(lab, guests).map_err(explain);
    booted.inspect_err(|_| {
        let _ = guest.down();
    })
}

fn check_parts(manifest: &Manifest, plan: &Plan) -> Result<()> {
    manifest.check()?;
    qemu_support::check(&manifest.qemu)
        .map_err(|lack| anyhow!("{lack:#}; {}", qemu_support::REMEDY))?;
    match manifest.missing_driver() {
        Some(file) if !plan.no_driver => {
            bail!("the guests' {file} is missing; {REBUILD}, or start a lab with --no-driver")
        }
        _ => Ok(()),
    }
}

/// The path of an image that holds `packages`. The builder shows its own progress and errors.
fn image(manifest: &Manifest, lab: &Lab, packages: &[String]) -> Result<PathBuf> {
    if let (Some(image), []) = (&manifest.image, packages) {
        return Ok(image.clone());
    }
    let mut command = manifest.image_builder.command();
    // If we are interrupted, it goes with the lab, and gets one signal and not two.
    lab.mark()?.put_on(&mut command);
    command.args(packages).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut builder = command.spawn().context("cannot run the image builder")?;
    let status = interrupt::poll(|| Ok(builder.try_wait()?))?;
    let which = match packages {
        [] => "the guests' image",
        _ => "an image with those packages",
    };
    ensure!(status.success(), "cannot build {which}");
    let output = builder.stdout.map(io::read_to_string).transpose()?;
    Ok(output.unwrap_or_default().trim_end_matches('\n').into())
}

/// Starts the switches, sets them up and joins them, so that guests boot into a finished fabric.
fn fabric(manifest: &Manifest, lab: &Lab, plan: &Plan) -> Result<()> {
    for (index, it) in plan.switches.iter().enumerate() {
        switch(manifest, lab, plan, index, it).map_err(|cause| {
            anyhow!(
                "{} did not start: {cause:#}{}",
                it.name,
                switch_log(lab, index)
            )
        })?;
    }
    for [near, far] in &plan.uplinks {
        let socket = lab.switch_dir(far.switch).port_socket(far.port);
        let joined = lab.switch(near.switch).connect(near.port, &socket);
        joined.with_context(|| {
            format!("cannot join {} to {}", plan.spell(*near), plan.spell(*far))
        })?;
    }
    Ok(())
}

fn switch(
    manifest: &Manifest,
    lab: &Lab,
    whole: &Plan,
    index: usize,
    plan: &SwitchPlan,
) -> Result<()> {
    let (process, dir) = (lab.switch_process(index), lab.switch_dir(index));
    let mut command = manifest.switch.command();
    command.arg("--run-dir").arg(dir.path());
    command.args(["--ports", &plan.ports.len().to_string()]);
    command.args(["--name", &plan.name.to_string()]);
    command.args(["--guid", &switch_guid(index).to_string()]);
    command.args(whole.adapter_threads.then_some("--adapter-threads"));
    command.args(whole.poll.then_some("--poll"));
    process.spawn(command, &lab.mark()?)?;
    interrupt::wait_until(SWITCH_START_TIMEOUT, || {
        ensure!(process.running().is_some(), "it ended");
        Ok(dir.management_socket().exists())
    })?;
    let client = lab.switch(index);
    client.configure_manager(&plan.manager)?;
    for (port, settings) in (0..=u8::MAX).zip(&plan.ports) {
        client
            .configure(port, settings)
            .with_context(|| format!("port {port}"))?;
    }
    Ok(())
}

fn switch_log(lab: &Lab, index: usize) -> String {
    log_tail("the switch's log", &lab.switch_process(index).log())
}

/// Fails if the console of a guest that boots shows that it will not get there.
fn check_console(console: &str) -> Result<()> {
    let starvation = ["invoked oom-killer", "Cannot allocate memory"];
    ensure!(
        !starvation.iter().any(|sign| console.contains(sign)),
        "it ran out of memory; give it more with --memory"
    );
    // A panic reboots the guest, which would go on for ever.
    ensure!(!console.contains("Kernel panic"), "its kernel panicked");
    Ok(())
}

/// Waits for all guests at once, so that the first to fail ends the wait.
fn await_boot(lab: &Lab, guests: &[Guest]) -> Result<()> {
    let mut pending: Vec<_> = guests.iter().map(Dialer::new).collect();
    let mut culprit = None;
    let result = interrupt::wait_until(BOOT_TIMEOUT, || {
        for mut dialer in std::mem::take(&mut pending) {
            culprit = Some(dialer.guest);
            // The console has the cause by the time that the failure shows, and not before.
            let is_ready = dialer.advance().map(|connection| connection.is_some());
            check_console(&read_log(&dialer.guest.console()))?;
            ensure!(lab.dead_switch().is_none(), "a switch ended");
            let is_ready = is_ready?;
            ensure!(!dialer.guest.was_unlinked(), "its link did not come up");
            if !is_ready {
                pending.push(dialer);
            }
        }
        culprit = pending.first().map(|dialer| dialer.guest);
        Ok(pending.is_empty())
    });
    result.map_err(|cause| match culprit {
        Some(guest) => {
            let failure = guest.failure("did not come up", &cause);
            let index = lab.dead_switch().unwrap_or(guest.plan.seat.switch);
            anyhow!("{failure}{}", switch_log(lab, index))
        }
        None => cause,
    })
}
