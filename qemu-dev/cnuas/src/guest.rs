// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One guest's life cycle. Its files are in a folder of its name, below the lab's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use fs_err as fs;
use rustix::fs::{flock, FlockOperation};
use serde::Serialize;

use crate::lab::Lab;
use crate::manifest::Manifest;
use crate::names::Vm;
use crate::options::Settings;
use crate::process::{log_tail, read_lossy, unless_absent, Record};
use crate::{archive, interrupt, qemu};

pub const BOOT_TIMEOUT: Duration = Duration::from_secs(180);

pub struct Guest<'a> {
    pub lab: &'a Lab,
    pub vm: Vm,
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
    pub fn new(lab: &'a Lab, vm: Vm) -> Self {
        let folder = lab.folder().join(vm.to_string());
        Self { lab, vm, folder }
    }

    /// Like [`Guest::new`], for a name that a user gave.
    pub fn open(lab: &'a Lab, vm: Vm) -> Result<Self> {
        let nodes = lab.settings()?.options.nodes;
        ensure!(
            vm.port() < nodes,
            "lab {} has no {vm}: it was started with --nodes {nodes}",
            lab.name()
        );
        Ok(Self::new(lab, vm))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn qemu(&self) -> Record {
        Record::new(&self.folder, "qemu")
    }

    /// The SSH connection that all commands share.
    pub fn connection(&self) -> Record {
        Record::new(&self.folder, "ssh")
    }

    pub fn console(&self) -> PathBuf {
        self.folder.join(qemu::CONSOLE)
    }

    /// Keeps other commands from starting or stopping this guest's processes, until it is dropped.
    pub fn lock(&self) -> Result<File> {
        let folder = fs::File::open(&self.folder)?.into_file();
        flock(&folder, FlockOperation::LockExclusive)?;
        Ok(folder)
    }

    /// The command that starts this guest.
    pub fn up_command(&self) -> String {
        format!("`cnuas vm up {} --lab {}`", self.vm, self.lab.name())
    }

    pub fn state(&self) -> State {
        let running = self.qemu().running().is_some();
        let progress = read_lossy(&self.folder.join(qemu::PROGRESS));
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
        fs::create_dir_all(&self.folder)?;
        let _lock = self.lock()?;
        if let State::Booting | State::Up = self.state() {
            bail!("{} is already running", self.vm);
        }
        self.power_off()?;
        archive::write(self, manifest, &settings.options)?;
        for log in [qemu::CONSOLE, qemu::PROGRESS] {
            fs::write(self.folder.join(log), "")?;
        }
        let adapter = self.lab.switch().attach(self.vm.port(), &self.vm.mac());
        let adapter = adapter.with_context(|| format!("cannot give {} an adapter", self.vm))?;
        let command = qemu::guest(manifest, settings, self.vm, &adapter.socket);
        self.qemu().spawn(command)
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
            State::Booting => Ok(false),
        }
    }

    /// The error for a guest that cannot be used, with the ends of the logs that may say why.
    pub fn failure(&self, what: &str, cause: &Error) -> Error {
        let mut text = format!("{} {what}: {cause:#}", self.vm);
        if self.state() != State::Down {
            text += &log_tail("its console", &self.console());
            text += &log_tail("QEMU's log", &self.qemu().log());
            text += &log_tail("ssh's log", &self.connection().log());
        }
        anyhow!(text)
    }

    /// Ends the guest's processes.
    pub fn halt(&self) -> Result<()> {
        self.connection().stop()?;
        self.qemu().stop()
    }

    fn power_off(&self) -> Result<()> {
        self.halt()?;
        unless_absent(fs::remove_file(self.folder.join(qemu::ARCHIVE)))?;
        // There may be no adapter, or no switch. If one stays attached, the next attach says so.
        let _ = self.lab.switch().detach(self.vm.port());
        Ok(())
    }

    /// Stops the guest and frees its port. Its logs stay.
    pub fn down(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.power_off()
    }

    pub fn print_console(&self, follow: bool) -> Result<()> {
        let mut console = fs::File::open(self.console())?;
        interrupt::poll(|| {
            let more_to_come = follow && self.qemu().running().is_some();
            let mut bytes = Vec::new();
            console.read_to_end(&mut bytes)?;
            bytes.retain(|&byte| byte != b'\r');
            io::stdout().write_all(&bytes)?;
            Ok((!more_to_come).then_some(()))
        })
    }
}
