// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One guest: its state, its processes, and switching it on and off.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use cnuas_guest_init::settings::{AdapterSettings, ExpectedLink, GuestSettings};
use cnuas_lab_file::adapter::AdapterPlan;
use cnuas_lab_file::gpu::{GpuIds, GpuOptions};
use cnuas_lab_file::plan::Islands;
use cnuas_management_protocol::{Client, Layer};
use fs_err as fs;
use serde::Serialize;

use crate::error::{Context, WithKind};
use crate::files::{log_tail, read_log, unless_absent};
use crate::lab::LabSettings;
use crate::log::Log;
use crate::manifest::Manifest;
use crate::process::PidFile;
use crate::root::RootSource;
use crate::shortage::Shortage;
use crate::{archive, gpu, qemu, share};
use crate::{CancelToken, Error, GuestPlan, Lab, Name, Plan, ProgressSink, Result};
use crate::{Root, SwitchPort};

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// How much nicer QEMU runs than the daemon. A guest that spins on its CQ is waiting for the daemon,
/// and at equal priority would keep the daemon off the core for a whole time slice. A larger value
/// gains nothing, and costs guests their share of a busy host.
const NICENESS: i32 = 7;

/// A handle for one of a lab's guests, which may be up or down.
#[derive(Clone, Debug)]
pub struct Guest {
    lab: Lab,
    plan: GuestPlan,
    folder: PathBuf,
}

/// The state of a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum GuestState {
    /// QEMU runs, and init is not ready yet.
    Booting,
    /// The guest can run commands.
    Up,
    /// The guest was stopped on request, or has not been started yet.
    Down,
    /// QEMU ended by itself, or the boot failed.
    Dead,
}

impl Guest {
    pub(crate) fn new(lab: &Lab, plan: GuestPlan) -> Self {
        let folder = lab.folder().join(plan.index.default_name().to_string());
        Self {
            lab: lab.clone(),
            plan,
            folder,
        }
    }

    /// The guest's name.
    pub fn name(&self) -> &Name {
        &self.plan.name
    }

    /// The lab that the guest belongs to.
    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// The guest's size and devices, as the lab was planned. `vm up` can give it other GPUs, which
    /// [`crate::Fabric::gpus`] lists.
    pub fn plan(&self) -> &GuestPlan {
        &self.plan
    }

    /// A handle that starts this guest with the GPUs that `options` ask for.
    pub(crate) fn with_gpus(&self, options: &GpuOptions) -> Result<Self> {
        let mut guest = self.clone();
        guest.plan.gpus = guest.plan.gpus.with(options);
        let checked = options.check(guest.plan.gpus.count > 0);
        checked.with_kind(crate::ErrorKind::InvalidInput)?;
        Ok(guest)
    }

    pub(crate) fn gpu_switch(&self) -> Client {
        self.lab.switch(self.plan.gpu_switch())
    }

    pub(crate) fn gpu_ids(&self) -> GpuIds {
        GpuIds::of_guest(self.plan.index)
    }

    /// The guest's state now.
    pub fn state(&self) -> GuestState {
        let running = self.qemu().running().is_some();
        let progress = read_log(&self.progress_log());
        // The last line may be half written.
        let whole_lines = progress.rsplit_once('\n').map_or("", |(lines, _)| lines);
        match (running, whole_lines.split_whitespace().last()) {
            (true, Some("ready")) => GuestState::Up,
            (true, Some("failed")) => GuestState::Dead,
            (true, _) => GuestState::Booting,
            (false, last) if last == Some("off") || !self.qemu().exists() => GuestState::Down,
            (false, _) => GuestState::Dead,
        }
    }

    /// Cuts the guest's power, frees its ports and removes its GPUs. Its logs stay.
    pub fn down(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.power_off()
    }

    /// Copies the serial log to `out`. With `follow`, goes on until the guest stops.
    pub fn copy_console(
        &self,
        out: &mut impl Write,
        follow: bool,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        let may_grow = || follow && self.qemu().running().is_some();
        Log::at(self.console_log()).follow(out, may_grow, cancel, progress)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn qemu(&self) -> PidFile {
        PidFile::new(&self.folder, "qemu")
    }

    /// The virtiofsd that serves `/share`.
    pub(crate) fn file_server(&self) -> PidFile {
        PidFile::new(&self.folder, "virtiofsd")
    }

    /// The virtiofsd that serves a root that is a folder.
    pub(crate) fn root_server(&self) -> PidFile {
        PidFile::new(&self.folder, "virtiofsd-root")
    }

    /// The process through which all commands reach the agent.
    pub(crate) fn relay(&self) -> PidFile {
        PidFile::new(&self.folder, "relay")
    }

    pub(crate) fn console_log(&self) -> PathBuf {
        self.folder.join(qemu::CONSOLE).with_extension("log")
    }

    fn progress_log(&self) -> PathBuf {
        self.folder.join(qemu::PROGRESS).with_extension("log")
    }

    /// Keeps other callers from starting or stopping the guest's processes, until the result is
    /// dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        let folder = fs::File::open(&self.folder)?.into_file();
        folder.lock()?;
        Ok(folder)
    }

    /// The command that starts this guest, for use in messages.
    pub(crate) fn up_command(&self) -> String {
        format!("`cnuas vm up {} --lab {}`", self.name(), self.lab.name())
    }

    pub(crate) fn check_is_off(&self) -> Result<()> {
        let is_on = matches!(self.state(), GuestState::Booting | GuestState::Up);
        ensure!(!is_on, Conflict, "{} is already running", self.name());
        Ok(())
    }

    /// Gives the guest new adapters and GPUs, and starts QEMU.
    pub(crate) fn power_on(&self, manifest: &Manifest, settings: &LabSettings) -> Result<()> {
        // `create_dir_all` would bring back the folder of a lab that has just been removed.
        match fs::create_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result?,
        }
        let _lock = self.lock()?;
        self.check_is_off()?;
        self.power_off()?;
        self.start_processes(manifest, settings).inspect_err(|_| {
            let _ = self.power_off();
        })
    }

    fn start_processes(&self, manifest: &Manifest, settings: &LabSettings) -> Result<()> {
        let no_adapter = format!("cannot give {} an adapter", self.name());
        let for_init = self
            .settings_for_init(&settings.plan)
            .context(&no_adapter)?;
        let initramfs = self.folder.join(qemu::ARCHIVE);
        archive::write(&initramfs, manifest, settings, &for_init)?;
        for log in [self.console_log(), self.progress_log()] {
            Log::at(log).start(&self.lab)?;
        }
        let attach = |adapter: AdapterPlan| {
            let switch = self.lab.switch(adapter.port.switch);
            let attached = switch.attach_with_profile(
                adapter.port.port,
                &adapter.mac().to_string(),
                adapter.profile,
            )?;
            let seed = settings.plan.check.then_some(settings.plan.scenario.seed);
            switch.check(adapter.port.port, seed).map(|()| attached)
        };
        let adapters: Result<Vec<_>, _> = self.plan.adapters().map(attach).collect();
        let adapters = adapters.context(&no_adapter)?;
        let gpus = gpu::attach(
            &self.gpu_switch(),
            self.gpu_ids(),
            &self.plan.gpus,
            &self.plan.link_ports,
        );
        let gpus = gpus.context(format_args!("cannot give {} a GPU", self.name()))?;
        let devices = [adapters, gpus].concat();
        if let Some(folder) = &settings.plan.share {
            share::serve(manifest, self, folder)?;
        }
        if let RootSource::Folder(folder) = &settings.image.source {
            share::serve_root(manifest, self, folder)?;
        }
        let command = qemu::guest(self.lab.host(), manifest, settings, &self.plan, &devices);
        self.qemu()
            .start_logged(command, Stdio::null(), &self.lab)?;
        if let Some(qemu) = self.qemu().running() {
            qemu.lower_priority(NICENESS);
        }
        Ok(())
    }

    fn settings_for_init(&self, plan: &Plan) -> Result<GuestSettings> {
        let links = self.expected_links(plan)?;
        let adapters = self
            .plan
            .adapters()
            .zip(links)
            .map(|(adapter, link)| AdapterSettings {
                link,
                address: adapter.address(),
                address6: adapter.address6(),
            });
        let platforms = || self.plan.gpus.platforms();
        let variables = platforms().flat_map(|it| it.variables());
        Ok(GuestSettings {
            name: self.name().to_string(),
            adapters: adapters.collect(),
            rdma_prefix: self.plan.profile.device_prefix().into(),
            gpus: self.plan.gpus.count,
            library_folders: platforms().map(|it| it.folder().into()).collect(),
            default_variables: variables
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            virtio_address: plan.virtio_link.then(|| self.plan.index.virtio_address()),
            driver: !plan.no_driver,
            share: plan.share.is_some(),
            standard_root: plan.root == Root::Standard,
            guest_faults: plan.guest_faults,
        })
    }

    /// The state that each adapter's link can reach with the switches' present settings.
    /// `cnuas-load` waits for that state.
    fn expected_links(&self, plan: &Plan) -> Result<Vec<ExpectedLink>> {
        let (mut reports, mut has_manager) = (Vec::new(), Vec::new());
        for switch in (0..plan.switches.len()).map(|index| self.lab.switch(index)) {
            reports.push(switch.ports()?);
            has_manager.push(switch.manager()?.settings.enabled);
        }
        let report = |port: &SwitchPort| reports.get(port.switch)?.get(usize::from(port.port));
        let is_plugged = |port: &SwitchPort| {
            report(port).is_some_and(|it| it.settings.fault.is_none_or(|it| !it.down))
        };
        let carries_infiniband = |port: &SwitchPort| {
            is_plugged(port) && report(port).is_some_and(|it| it.layer == Layer::InfiniBand)
        };
        let mut subnets = Islands::new(plan.switches.len());
        for &ends in plan
            .uplinks
            .iter()
            .filter(|ends| ends.iter().all(carries_infiniband))
        {
            subnets.join(ends);
        }
        let expected_link = |port: &SwitchPort| {
            let mut subnet =
                (0..plan.switches.len()).filter(|&it| subnets.of(it) == subnets.of(port.switch));
            if !is_plugged(port) {
                ExpectedLink::Down
            } else if subnet.any(|it| has_manager.get(it) == Some(&true)) {
                ExpectedLink::Managed
            } else {
                ExpectedLink::Unmanaged
            }
        };
        Ok(self.plan.ports.iter().map(expected_link).collect())
    }

    /// Whether `cnuas-load` gave up on a link, in any boot since the guest was switched on.
    pub(crate) fn was_unlinked(&self) -> bool {
        read_log(&self.progress_log()).contains("unlinked")
    }

    /// Whether the guest has booted. Fails if it never will.
    pub(crate) fn has_booted(&self) -> Result<bool> {
        match self.state() {
            GuestState::Up => Ok(true),
            GuestState::Down => bail!(Conflict, "it is down; start it with {}", self.up_command()),
            GuestState::Dead if self.qemu().running().is_some() => {
                bail!(Unavailable, "its init failed")
            }
            GuestState::Dead => bail!(Unavailable, "QEMU ended"),
            GuestState::Booting if qemu::kvm_failed(&self.qemu()) => {
                bail!(Unavailable, "KVM failed; try --accel tcg")
            }
            GuestState::Booting if Shortage::of_disk(&self.folder).is_some() => {
                bail!(OutOfResources, "it cannot report its progress")
            }
            GuestState::Booting => Ok(false),
        }
    }

    /// The error "GUEST `what`: `cause`", followed by the ends of the logs that may say why.
    pub(crate) fn failure(&self, what: &str, cause: Error) -> Error {
        let error = cause.context(format_args!("{} {what}", self.name()));
        if self.state() == GuestState::Down {
            return error;
        }
        error
            .followed_by(log_tail("its console", &self.console_log()))
            .followed_by(log_tail("QEMU's log", &self.qemu().log()))
            .followed_by(log_tail("virtiofsd's log", &self.file_server().log()))
            .followed_by(log_tail(
                "the root's virtiofsd's log",
                &self.root_server().log(),
            ))
    }

    /// Ends the guest's processes.
    pub(crate) fn halt(&self) -> Result<()> {
        self.relay().stop()?;
        self.qemu().stop()?;
        self.file_server().stop()?;
        self.root_server().stop()?;
        let logs = [
            self.console_log(),
            self.progress_log(),
            self.qemu().log(),
            self.file_server().log(),
            self.root_server().log(),
        ];
        logs.into_iter().try_for_each(|log| Log::at(log).stop())
    }

    fn power_off(&self) -> Result<()> {
        self.halt()?;
        unless_absent(fs::remove_file(self.folder.join(qemu::ARCHIVE)))?;
        for port in &self.plan.ports {
            // The port may be free already, or the daemon dead. If an adapter does stay attached,
            // the next attach reports that. A daemon that is stuck gets no more requests.
            let detached = self.lab.switch(port.switch).detach(port.port);
            if let Err(cnuas_management_protocol::Error::Timeout(_)) = detached {
                return Ok(());
            }
        }
        // The same holds for the GPUs.
        let _ = gpu::detach(&self.gpu_switch(), self.gpu_ids());
        Ok(())
    }
}
