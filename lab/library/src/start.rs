// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starting a lab, or one of its guests. A start that fails undoes itself.

use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{mem, slice};

use cnuas_lab_file::gpu::GpuPlatform;
use cnuas_lab_file::plan::switch_guid;
use cnuas_management_protocol::{LinkState, PortAttachment, PortReport, PortState};
use cnuas_scenario::Forwarding;

use crate::error::{Context, WithKind};
use crate::exec::AgentConnector;
use crate::files::{log_tail, read_log, write_json};
use crate::guest::BOOT_TIMEOUT;
use crate::key::SshKey;
use crate::lab::LabSettings;
use crate::manifest::{Manifest, REBUILD};
use crate::shortage::{self, Shortage};
use crate::{accel, kernel, memory, qemu_support, root};
use crate::{CancelToken, GpuOptions, Guest, GuestPlan, Host, Lab, LabName, OwnedLab, Plan};
use crate::{ErrorKind, Progress, ProgressSink, Result};

const DAEMON_START_TIMEOUT: Duration = Duration::from_secs(30);
/// A lab goes on starting after this long, even if faults keep a master from finishing its sweep.
const FIRST_SWEEP_WAIT: Duration = Duration::from_secs(10);

impl Host {
    /// Starts the lab that `plan` describes, and returns once every guest is ready.
    pub fn start(
        &self,
        name: &LabName,
        plan: Plan,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<OwnedLab> {
        let plan = plan.for_live_lab().with_kind(ErrorKind::InvalidInput)?;
        let manifest = &Manifest::load(self)?;
        plan.warnings
            .iter()
            .cloned()
            .map(Progress::Warning)
            .for_each(progress);
        check_installation(manifest, &plan)?;
        for guest in &plan.guests {
            check_gpu_files(manifest, &plan, guest)?;
        }
        memory::check(&plan, progress)?;
        let owned = OwnedLab::claim(self, name)?;
        let (lab, owner) = (owned.lab(), Some(&owned));
        let startup = Startup {
            lab,
            owner,
            manifest,
            cancel,
            progress,
        };
        let Err(error) = startup.build_lab(plan) else {
            return Ok(owned);
        };
        // If the lab was taken down meanwhile, that is the cause of whatever has failed.
        owned.check_ownership()?;
        let error = shortage::explain(error, Shortage::of(lab));
        progress(Progress::StartFailed);
        Err(match owned.remove() {
            Ok(()) => error,
            Err(cause) => error.followed_by(format_args!("\ncannot remove lab {name}: {cause:#}")),
        })
    }
}

impl Guest {
    /// Starts a guest that is down or dead, and returns once it is ready. What `gpus` give holds
    /// in place of the lab's plan until the guest is next started.
    pub fn up(
        &self,
        gpus: &GpuOptions,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        self.with_gpus(gpus)?.start(cancel, progress)
    }

    fn start(&self, cancel: &CancelToken, progress: ProgressSink) -> Result<()> {
        let lab = self.lab();
        let (manifest, mut settings) = (&Manifest::load(lab.host())?, lab.settings()?);
        check_installation(manifest, &settings.plan)?;
        check_gpu_files(manifest, &settings.plan, self.plan())?;
        let startup = Startup {
            lab,
            owner: None,
            manifest,
            cancel,
            progress,
        };
        self.check_is_off()?;
        // A guest starts with the kernel as it is now, so that a patch shows in a running lab.
        settings.kernel = kernel::prepare(&startup, &settings.plan)?;
        let explain = |error| shortage::explain(error, Shortage::of(lab));
        self.power_on(manifest, &settings).map_err(explain)?;
        let booted = startup.await_boot(slice::from_ref(self)).map_err(explain);
        let ready = booted
            .and_then(|()| self.arm_planned_injections())
            .and_then(|()| self.run_startup_commands(cancel));
        ready.inspect_err(|_| {
            let _ = self.down();
        })
    }
}

fn check_installation(manifest: &Manifest, plan: &Plan) -> Result<()> {
    manifest.check()?;
    qemu_support::check(&manifest.qemu)
        .map_err(|error| error.followed_by(format_args!("; {}", qemu_support::REMEDY)))?;
    match manifest.missing_driver() {
        Some(file) if !plan.no_driver => bail!(
            Installation,
            "the guests' {file} is missing; {REBUILD}, or start a lab with --no-driver"
        ),
        _ => Ok(()),
    }
}

fn check_gpu_files(manifest: &Manifest, plan: &Plan, guest: &GuestPlan) -> Result<()> {
    let needs_driver = guest.gpus.count > 0 && !plan.no_driver;
    let driver = manifest.missing_gpu_driver().filter(|_| needs_driver);
    let platforms = guest.gpus.platforms().map(GpuPlatform::folder);
    match driver.or(manifest.first_missing(platforms)) {
        Some(file) => bail!(
            Installation,
            "{}'s GPUs need {file}, which is missing; {REBUILD}",
            guest.name
        ),
        None => Ok(()),
    }
}

/// What every step of a start needs.
pub struct Startup<'a> {
    pub lab: &'a Lab,
    /// Set while a whole lab starts, and `None` for one guest.
    owner: Option<&'a OwnedLab>,
    pub manifest: &'a Manifest,
    cancel: &'a CancelToken,
    pub progress: ProgressSink<'a>,
}

impl Startup<'_> {
    /// Fails if the start has been cancelled, or the lab taken down.
    pub fn check(&self) -> Result<()> {
        self.cancel.check()?;
        self.owner.map_or(Ok(()), OwnedLab::check_ownership)
    }

    /// Like [`CancelToken::wait_until`], and also fails if the lab is taken down.
    pub fn wait_until(
        &self,
        limit: Duration,
        mut is_done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.cancel
            .wait_until(limit, || self.check().and_then(|()| is_done()))
    }

    fn build_lab(&self, plan: Plan) -> Result<()> {
        let image = root::prepare(self, &plan)?;
        let kernel = kernel::prepare(self, &plan)?;
        let accel = accel::choose(plan.accel, self, &image)?;
        let ssh_key = SshKey::random()?;
        let settings = LabSettings {
            plan,
            accel,
            image,
            kernel,
            ssh_key,
        };
        self.check()?;
        self.lab.save(&settings)?;

        let start = Instant::now();
        self.build_fabric(&settings.plan)?;
        (self.progress)(Progress::SwitchesReady);
        let guests = self.lab.guests();
        for guest in &guests {
            self.check()?;
            guest.power_on(self.manifest, &settings)?;
        }
        self.await_boot(&guests)?;
        for guest in &guests {
            guest.arm_planned_injections()?;
            guest.run_startup_commands(self.cancel)?;
        }
        self.start_workloads(&settings.plan)?;
        self.check()?;
        self.lab.mark_started()?;
        let elapsed = start.elapsed();
        (self.progress)(Progress::LabReady { elapsed, accel });
        Ok(())
    }

    /// Starts the switches, sets them up and joins them, so that guests boot into a finished fabric.
    fn build_fabric(&self, plan: &Plan) -> Result<()> {
        let started = self
            .start_daemon(plan)
            .and_then(|()| self.configure_switches(plan));
        started.map_err(|cause| {
            let switches = if plan.switches.len() > 1 {
                "switches"
            } else {
                "switch"
            };
            let error = cause.context(format_args!("the {switches} did not start"));
            error.followed_by(self.daemon_log())
        })?;
        for &[near, far] in &plan.uplinks {
            let socket = self.lab.switch_dir(far.switch).port_socket(far.port);
            let joined = self.lab.switch(near.switch).connect(near.port, &socket);
            joined.context(format_args!(
                "cannot join {} to {}",
                plan.spell(near),
                plan.spell(far)
            ))?;
        }
        self.start_managers(plan)
    }

    /// Lets each subnet's master configure it before the other managers start. Many managers that
    /// start at once would each take a part of the subnet, and overwrite each other's tables.
    fn start_managers(&self, plan: &Plan) -> Result<()> {
        let start_those = |is_chosen: &dyn Fn(usize) -> bool| -> Result<()> {
            for (index, switch) in plan
                .switches
                .iter()
                .enumerate()
                .filter(|it| is_chosen(it.0))
            {
                self.lab
                    .switch(index)
                    .configure_manager(&switch.manager)
                    .context(&switch.name)?;
            }
            Ok(())
        };
        let (masters, start) = (plan.masters(), Instant::now());
        start_those(&|index| masters.contains(&index))?;
        let has_uplink = |&index: &usize| {
            plan.infiniband_uplinks()
                .flatten()
                .any(|it| it.switch == index)
        };
        for client in masters
            .iter()
            .copied()
            .filter(has_uplink)
            .map(|it| self.lab.switch(it))
        {
            self.wait_until(DAEMON_START_TIMEOUT, || {
                let manager = client.manager()?;
                Ok((manager.sweeps > 0 && !manager.sweeping) || start.elapsed() > FIRST_SWEEP_WAIT)
            })?;
        }
        start_those(&|index| !masters.contains(&index))
    }

    /// Starts the workloads and the scheduled changes, once the subnet managers have activated the
    /// simulated hosts' ports.
    fn start_workloads(&self, plan: &Plan) -> Result<()> {
        if plan.scenario.workloads.is_empty() && plan.scenario.changes.is_empty() {
            return Ok(());
        }
        let is_waiting = |port: &PortReport| {
            let is_inactive = port
                .infiniband
                .as_ref()
                .is_some_and(|it| it.state != PortState::Active);
            port.holds == PortAttachment::Host && port.link == LinkState::Up && is_inactive
        };
        for index in
            (0..plan.switches.len()).filter(|_| plan.switches.iter().any(|it| it.manager.enabled))
        {
            self.wait_until(DAEMON_START_TIMEOUT, || {
                Ok(!self.lab.switch(index).ports()?.iter().any(is_waiting))
            })
            .context("no subnet manager has activated the simulated hosts")?;
        }
        Ok(self.lab.switch(0).start_workloads(Vec::new())?)
    }

    fn start_daemon(&self, plan: &Plan) -> Result<()> {
        let (lab, daemon) = (self.lab, self.lab.daemon());
        let mut command = self.manifest.switch.command();
        for (index, switch) in plan.switches.iter().enumerate() {
            command.arg("--run-dir").arg(lab.switch_dir(index).path());
            command.args(["--ports", &switch.ports.len().to_string()]);
            command.args(["--link-ports", &switch.link_ports.len().to_string()]);
            command.args(["--name", switch.name.as_ref()]);
            command.args(["--guid", &switch_guid(index).to_string()]);
        }
        command.args(plan.adapter_threads.then_some("--adapter-threads"));
        command.args(plan.poll.then_some("--poll"));
        let scenario = &plan.scenario;
        let has_schedule = !scenario.workloads.is_empty() || !scenario.changes.is_empty();
        if has_schedule
            || !plan.hosts.is_empty()
            || scenario.topology.forwarding != Forwarding::Bridged
        {
            let file = lab.folder().join("scenario.json");
            write_json(&file, scenario)?;
            command.arg("--scenario").arg(file);
        }
        daemon.start_logged(command, Stdio::null(), lab)?;
        self.wait_until(DAEMON_START_TIMEOUT, || {
            ensure!(
                daemon.running().is_some(),
                Unavailable,
                "cnuas-vswitchd ended"
            );
            let mut dirs = (0..plan.switches.len()).map(|index| lab.switch_dir(index));
            Ok(dirs.all(|dir| dir.management_socket().exists()))
        })
    }

    fn configure_switches(&self, plan: &Plan) -> Result<()> {
        for (index, switch) in plan.switches.iter().enumerate() {
            let (client, name) = (self.lab.switch(index), &switch.name);
            let mut manager = switch.manager.clone();
            manager.enabled = false;
            client.configure_manager(&manager).context(name)?;
            for (port, settings) in (0..=u8::MAX).zip(&switch.ports) {
                client
                    .configure(port, settings)
                    .context(format_args!("port {name}:{port}"))?;
            }
            let (client, ports) = (client.link(), (0..=u8::MAX).zip(&switch.link_ports));
            for (port, &settings) in ports.filter(|it| *it.1 != Default::default()) {
                (client.configure(port, &settings.into()))
                    .context(format_args!("CnuasLink port {name}:{port}"))?;
            }
        }
        Ok(())
    }

    fn daemon_log(&self) -> String {
        log_tail("the switch's log", &self.lab.daemon().log())
    }

    /// Waits for all guests at once, so that the first to fail ends the wait.
    fn await_boot(&self, guests: &[Guest]) -> Result<()> {
        let mut pending: Vec<_> = guests.iter().map(AgentConnector::new).collect();
        // The guest that an error is about: the one being checked, or the first that is not ready.
        let mut culprit = None;
        let result = self.wait_until(BOOT_TIMEOUT, || {
            for mut connector in mem::take(&mut pending) {
                let guest = connector.guest;
                culprit = Some(guest);
                // Try the guest before reading its console, which then holds the cause of a failure.
                let is_ready = connector.advance().map(|connection| connection.is_some());
                check_console(&read_log(&guest.console_log()))?;
                ensure!(!self.lab.has_dead_daemon(), Unavailable, "a switch ended");
                let is_ready = is_ready?;
                ensure!(
                    !guest.was_unlinked(),
                    Unavailable,
                    "its link did not come up"
                );
                if is_ready {
                    (self.progress)(Progress::GuestReady(guest.name().clone()));
                } else {
                    pending.push(connector);
                }
            }
            culprit = pending.first().map(|connector| connector.guest);
            Ok(pending.is_empty())
        });
        result.map_err(|cause| match culprit {
            Some(guest) => guest
                .failure("did not come up", cause)
                .followed_by(self.daemon_log()),
            None => cause,
        })
    }
}

/// Fails if the console of a booting guest shows that the boot cannot succeed.
fn check_console(console: &str) -> Result<()> {
    let starvation = ["invoked oom-killer", "Cannot allocate memory"];
    ensure!(
        !starvation.iter().any(|sign| console.contains(sign)),
        InvalidInput,
        "it ran out of memory; give it more with --memory"
    );
    // A panic reboots the guest, so waiting would never end.
    ensure!(
        !console.contains("Kernel panic"),
        Unavailable,
        "its kernel panicked"
    );
    Ok(())
}
