// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab, and the files in its folder.
//!
//! | File | Holds |
//! |---|---|
//! | `creation.json` | A [`CreationRecord`]. |
//! | `owner.lock` | Nothing. It is locked while the lab has an [owner](crate::owner). |
//! | `settings.json` | The [`LabSettings`], once the image is built. |
//! | `scenario.json` | The topology and the workloads for the daemon, if it needs them. |
//! | `started` | Nothing. It is made when all guests have booted. |
//! | `switch.pid`, `switch.log` | The process and the output of the daemon that runs all switches. |
//! | `switch/`, `switch2/`, … | The sockets of each switch. |
//! | `vm-a/`, `vm-b/`, … | The files of each guest. |
//!
//! Folders are named by position, and not by the names in a lab file, to keep sockets' paths short.

use std::fmt;
use std::path::{Path, PathBuf};

use cnuas_lab_file::names::GuestIndex;
use cnuas_management_protocol::{Client, RunDir};
use fs_err as fs;
use serde::{Deserialize, Serialize};

use crate::archive::create_private;
use crate::error::{Context, WithKind};
use crate::fabric::SWITCH_TIMEOUT;
use crate::files::{read_json, unless_absent, write_json};
use crate::kernel::Kernel;
use crate::key::SshKey;
use crate::log::Log;
use crate::owner::Ownership;
use crate::process::PidFile;
use crate::root::RootImage;
use crate::{Accel, ErrorKind, Guest, GuestPlan, Host, LabId, LabName, Name, Plan, Result};

/// A handle for a lab. It holds no state of its own: each call reads the lab's folder.
#[derive(Clone, Debug)]
pub struct Lab {
    host: Host,
    name: LabName,
    folder: PathBuf,
}

/// The state of a lab as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum LabState {
    /// Its guests have not all booted yet.
    Starting,
    /// It has started, and its switches run.
    Running,
    /// The switches' daemon died, or the process that should have removed the lab did.
    Stale,
}

impl fmt::Display for LabState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stale => "stale",
        })
    }
}

/// What is known when a lab's folder is made.
#[derive(Serialize, Deserialize)]
pub struct CreationRecord {
    pub id: LabId,
    /// The host's count of [`crate::memory::oom_kills`] at that time.
    pub oom_kills: u64,
}

/// All that is needed to start one of the lab's guests again in the same way.
#[derive(Serialize, Deserialize)]
pub struct LabSettings {
    pub plan: Plan,
    pub accel: Accel,
    pub image: RootImage,
    pub kernel: Kernel,
    pub ssh_key: SshKey,
}

impl Lab {
    pub(crate) fn new(host: Host, name: LabName, folder: PathBuf) -> Self {
        Self { host, name, folder }
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    /// The lab's name.
    pub fn name(&self) -> &LabName {
        &self.name
    }

    /// The folder that holds the lab's sockets and logs.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The lab's identity, which differs from that of any earlier lab of the same name.
    pub fn id(&self) -> Result<LabId> {
        let record = self.creation_record();
        Ok(record
            .ok_or_else(|| error!(Unavailable, "{}", self.damaged()))?
            .id)
    }

    /// The lab's state now.
    pub fn state(&self) -> LabState {
        match (self.ownership(), self.has_started()) {
            (Ownership::Owned, false) => LabState::Starting,
            (Ownership::Owned | Ownership::Unowned, true) if !self.has_dead_daemon() => {
                LabState::Running
            }
            _ => LabState::Stale,
        }
    }

    /// The plan that the lab was built from.
    pub fn plan(&self) -> Result<Plan> {
        Ok(self.settings()?.plan)
    }

    /// The guest of this name, up or not.
    pub fn guest(&self, name: &Name) -> Result<Guest> {
        let plan = self.plan()?;
        let guest = plan.guest(name).with_kind(ErrorKind::NotFound)?;
        Ok(Guest::new(self, guest.clone()))
    }

    /// The lab's guests, up or not. There are none while its image is being built.
    pub fn guests(&self) -> Vec<Guest> {
        let guests = self.plan().into_iter().flat_map(|plan| plan.guests);
        guests.map(|plan| Guest::new(self, plan)).collect()
    }

    /// A guest for each folder that one could have. Unlike [`Lab::guests`], this works even if the
    /// lab's settings are missing or damaged.
    pub(crate) fn possible_guests(&self) -> impl Iterator<Item = Guest> {
        GuestIndex::all().map(|index| Guest::new(self, GuestPlan::plain(index)))
    }

    pub(crate) fn creation_file(&self) -> PathBuf {
        self.folder.join("creation.json")
    }

    pub(crate) fn creation_record(&self) -> Option<CreationRecord> {
        read_json(&self.creation_file()).ok()
    }

    fn settings_file(&self) -> PathBuf {
        self.folder.join("settings.json")
    }

    pub(crate) fn settings(&self) -> Result<LabSettings> {
        read_json(&self.settings_file()).or_else(|error| match self.state() {
            LabState::Starting => Err(error)
                .context(format_args!("lab {} is still starting", self.name))
                .with_kind(ErrorKind::Conflict),
            LabState::Running | LabState::Stale => Err(error)
                .context(self.damaged())
                .with_kind(ErrorKind::Unavailable),
        })
    }

    pub(crate) fn save(&self, settings: &LabSettings) -> Result<()> {
        // The settings hold the lab's key, and may hold the caller's variables.
        create_private(&self.settings_file())?;
        write_json(&self.settings_file(), settings)
    }

    fn damaged(&self) -> String {
        let (name, down) = (&self.name, self.down_command());
        format!("lab {name} is not whole; clear it with {down}")
    }

    /// The command that removes this lab, for use in messages.
    pub(crate) fn down_command(&self) -> String {
        format!("`cnuas lab down --lab {}`", self.name)
    }

    pub(crate) fn has_started(&self) -> bool {
        self.folder.join("started").exists()
    }

    pub(crate) fn mark_started(&self) -> Result<()> {
        Ok(fs::write(self.folder.join("started"), "")?)
    }

    /// The `cnuas-vswitchd` that runs all of the lab's switches.
    pub(crate) fn daemon(&self) -> PidFile {
        PidFile::new(&self.folder, "switch")
    }

    pub(crate) fn has_dead_daemon(&self) -> bool {
        self.daemon().has_died()
    }

    pub(crate) fn switch_dir(&self, index: usize) -> RunDir {
        RunDir::new(self.folder.join(Name::of_switch(index).to_string()))
    }

    pub(crate) fn switch(&self, index: usize) -> Client {
        Client::new(&self.switch_dir(index), SWITCH_TIMEOUT)
    }

    /// The names of the lab's switches, in order. There are none while its image is being built.
    pub(crate) fn switch_names(&self) -> Vec<Name> {
        let switches = self.plan().into_iter().flat_map(|plan| plan.switches);
        switches.map(|switch| switch.name).collect()
    }

    /// Ends the lab's processes and deletes its folder.
    pub(crate) fn remove(&self) -> Result<()> {
        // Stop the daemon first. If it were stuck, each QEMU would wait for it while exiting.
        self.daemon().stop()?;
        Log::at(self.daemon().log()).stop()?;
        self.possible_guests().try_for_each(|guest| guest.halt())?;
        if let Some(record) = self.creation_record() {
            record.id.stop_all()?;
        }
        unless_absent(fs::remove_dir_all(&self.folder))
    }
}
