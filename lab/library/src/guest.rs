// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One guest's life cycle. Its files are in a folder below the lab's, named for its place.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, bail, Context, Error, Result};
use cnuas_guest_init::settings::ExpectedLink;
use cnuas_management_protocol::{Client, Layer};
use fs_err as fs;
use rustix::fs::{flock, FlockOperation};
use serde::Serialize;

use crate::files::{log_tail, read_log, unless_absent};
use crate::lab::{Lab, Settings};
use crate::log::Log;
use crate::manifest::Manifest;
use crate::names::Name;
use crate::plan::{reachable, GuestPlan, Plan, Seat};
use crate::process::Record;
use crate::shortage::Shortage;
use crate::{archive, qemu, share};

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// A guest that spins on its CQ waits for the switch, and as an equal would keep it off the core for
/// a time slice. More than this gains nothing, and costs guests their share of a busy host.
const NICENESS: i32 = 7;

pub struct Guest<'a> {
    pub lab: &'a Lab,
    pub plan: GuestPlan,
    folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Booting,
    Up,
    /// Stopped on request.
    Down,
    /// QEMU ended, or the boot failed, though nobody asked.
    Dead,
}

impl<'a> Guest<'a> {
    pub fn new(lab: &'a Lab, plan: GuestPlan) -> Self {
        let folder = lab.folder().join(plan.vm.default_name().to_string());
        Self { lab, plan, folder }
    }

    /// Like [`Guest::new`], for a name that a user gave.
    pub fn open(lab: &'a Lab, name: &Name) -> Result<Self> {
        Ok(Self::new(lab, lab.settings()?.plan.guest(name)?.clone()))
    }

    pub fn name(&self) -> &Name {
        &self.plan.name
    }

    fn switch(&self) -> Client {
        self.lab.switch(self.plan.seat.switch)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn qemu(&self) -> Record {
        Record::new(&self.folder, "qemu")
    }

    /// The virtiofsd that serves `/share`.
    pub fn file_server(&self) -> Record {
        Record::new(&self.folder, "virtiofsd")
    }

    /// The process through which all commands reach the agent.
    pub fn relay(&self) -> Record {
        Record::new(&self.folder, "relay")
    }

    pub fn console(&self) -> PathBuf {
        self.folder.join(qemu::CONSOLE).with_extension("log")
    }

    fn progress(&self) -> PathBuf {
        self.folder.join(qemu::PROGRESS).with_extension("log")
    }

    /// Keeps other commands from starting or stopping this guest's processes, until it is dropped.
    pub fn lock(&self) -> Result<File> {
        let folder = fs::File::open(&self.folder)?.into_file();
        flock(&folder, FlockOperation::LockExclusive)?;
        Ok(folder)
    }

    /// The command that starts this guest.
    pub fn up_command(&self) -> String {
        format!("`cnuas vm up {} --lab {}`", self.name(), self.lab.name())
    }

    pub fn state(&self) -> State {
        let running = self.qemu().running().is_some();
        let progress = read_log(&self.progress());
        // The last line may be half written.
        let whole_lines = progress.rsplit_once('\n').map_or("", |(lines, _)| lines);
        match (running, whole_lines.split_whitespace().last()) {
            (true, Some("ready")) => State::Up,
            (true, Some("failed")) => State::Dead,
            (true, _) => State::Booting,
            (false, last) if last == Some("off") || !self.qemu().exists() => State::Down,
            (false, _) => State::Dead,
        }
    }

    /// Gives the guest a new adapter and starts QEMU.
    pub fn power_on(&self, manifest: &Manifest, settings: &Settings) -> Result<()> {
        // Not the folders above it: that would bring back a lab that has just been removed.
        match fs::create_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result?,
        }
        let _lock = self.lock()?;
        if let State::Booting | State::Up = self.state() {
            bail!("{} is already running", self.name());
        }
        self.power_off()?;
        let no_adapter = || format!("cannot give {} an adapter", self.name());
        let link = self
            .expected_link(&settings.plan)
            .with_context(no_adapter)?;
        archive::write(self, manifest, &settings.plan, link)?;
        for log in [self.console(), self.progress()] {
            Log::at(log).start(&self.lab.mark()?)?;
        }
        let mac = self.plan.vm.mac().to_string();
        let adapter = self.switch().attach(self.plan.seat.port, &mac);
        let adapter = adapter.with_context(no_adapter)?;
        if let Some(folder) = &settings.plan.share {
            share::serve(manifest, self, folder)?;
        }
        let command = qemu::guest(manifest, settings, &self.plan, &adapter)?;
        self.qemu().spawn(command, &self.lab.mark()?)?;
        if let Some(qemu) = self.qemu().running() {
            qemu.lower_priority(NICENESS);
        }
        Ok(())
    }

    /// How far `cnuas-load` can expect the guest's link to come, as the switches are set now.
    fn expected_link(&self, plan: &Plan) -> Result<ExpectedLink> {
        let switches = (0..plan.switches.len()).map(|index| self.lab.switch(index).ports());
        let ports = switches.collect::<Result<Vec<_>, _>>()?;
        let port = |seat: &Seat| ports.get(seat.switch)?.get(usize::from(seat.port));
        let is_plugged =
            |seat| port(seat).is_some_and(|it| it.settings.fault.is_none_or(|it| !it.down));
        if !is_plugged(&self.plan.seat) {
            return Ok(ExpectedLink::Down);
        }
        let is_in_subnet =
            |seat| is_plugged(seat) && port(seat).is_some_and(|it| it.layer == Layer::InfiniBand);
        let uplinks = plan
            .uplinks
            .iter()
            .filter(|ends| ends.iter().all(is_in_subnet));
        for index in reachable(self.plan.seat.switch, &uplinks.copied().collect::<Vec<_>>()) {
            if self.lab.switch(index).manager()?.settings.enabled {
                return Ok(ExpectedLink::Managed);
            }
        }
        Ok(ExpectedLink::Unmanaged)
    }

    /// Whether the guest's link failed to come as far as expected, in any boot since power-on.
    pub fn was_unlinked(&self) -> bool {
        read_log(&self.progress()).contains("unlinked")
    }

    /// Whether the guest has booted. Fails if it never will.
    pub fn has_booted(&self) -> Result<bool> {
        match self.state() {
            State::Up => Ok(true),
            State::Down => bail!("it is down; start it with {}", self.up_command()),
            State::Dead if self.qemu().running().is_some() => bail!("its init failed"),
            State::Dead => bail!("QEMU ended"),
            State::Booting if qemu::kvm_failed(&self.qemu()) => {
                bail!("KVM failed; try --accel tcg")
            }
            State::Booting if Shortage::of_disk(&self.folder).is_some() => {
                bail!("it cannot report its progress")
            }
            State::Booting => Ok(false),
        }
    }

    /// The error for a guest that cannot be used, with the ends of the logs that may say why.
    pub fn failure(&self, what: &str, cause: &Error) -> Error {
        let mut text = format!("{} {what}: {cause:#}", self.name());
        if self.state() != State::Down {
            text += &log_tail("its console", &self.console());
            text += &log_tail("QEMU's log", &self.qemu().log());
            text += &log_tail("virtiofsd's log", &self.file_server().log());
        }
        anyhow!(text)
    }

    /// Ends the guest's processes.
    pub fn halt(&self) -> Result<()> {
        self.relay().stop()?;
        self.qemu().stop()?;
        self.file_server().stop()?;
        let logs = [
            self.console(),
            self.progress(),
            self.qemu().log(),
            self.file_server().log(),
        ];
        logs.into_iter().try_for_each(|log| Log::at(log).stop())
    }

    fn power_off(&self) -> Result<()> {
        self.halt()?;
        unless_absent(fs::remove_file(self.folder.join(qemu::ARCHIVE)))?;
        // There may be no adapter, or no switch. If one stays attached, the next attach says so.
        let _ = self.switch().detach(self.plan.seat.port);
        Ok(())
    }

    /// Stops the guest and frees its port. Its logs stay.
    pub fn down(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.power_off()
    }

    pub fn print_console(&self, follow: bool) -> Result<()> {
        let may_grow = || follow && self.qemu().running().is_some();
        Log::at(self.console()).follow(&mut io::stdout(), may_grow)
    }
}
