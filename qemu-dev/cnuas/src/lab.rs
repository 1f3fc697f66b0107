// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's folder: making it, finding it, reading the lab's state from it, and removing it.

use std::env;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use cnuas_management::{Client, RunDir};
use fs_err as fs;
use rustix::process::{geteuid, getpid};
use serde::{Deserialize, Serialize};

use crate::accel::Accel;
use crate::guest::Guest;
use crate::names::{LabName, Name, Vm};
use crate::plan::{GuestPlan, Plan, MAX_SWITCHES};
use crate::process::{unless_absent, Record};
use crate::{interrupt, listing};

/// A socket's path holds 107 bytes; this leaves room for the longest below a lab's folder.
const MAX_FOLDER_BYTES: usize = 80;
pub const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A plan and what was made of it, kept so that `vm up` starts a guest the same way.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub plan: Plan,
    pub accel: Accel,
    pub image: PathBuf,
}

#[derive(Clone)]
pub struct Lab {
    name: LabName,
    folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Running,
    /// A switch died, or the command that should have removed the lab did.
    Stale,
}

/// Where lab folders go. `XDG_RUNTIME_DIR` and `TMPDIR` are not asked, because they differ between
/// one user's shells, jobs and sandboxes, which should all see the same labs.
fn root() -> Result<PathBuf> {
    let chosen = env::var_os("CNUAS_RUN_DIR").filter(|path| !path.is_empty());
    Ok(path::absolute(chosen.unwrap_or("/tmp".into()))?)
}

fn folder_prefix() -> String {
    format!("cnuas-{}.", geteuid().as_raw())
}

impl Lab {
    fn at(name: &LabName) -> Result<Self> {
        let folder = root()?.join(format!("{}{name}", folder_prefix()));
        let name = name.clone();
        Ok(Self { name, folder })
    }

    /// The lab of this name, if there is one.
    pub fn find(name: &LabName) -> Result<Option<Self>> {
        let lab = Self::at(name)?;
        let metadata = match fs::symlink_metadata(&lab.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        // Anybody can make this name in /tmp, and its records say which processes to end.
        ensure!(
            metadata.is_dir()
                && metadata.uid() == geteuid().as_raw()
                && metadata.mode() & 0o77 == 0,
            "{} is not a folder that only you can enter; remove it or choose another --lab",
            lab.folder.display()
        );
        Ok(Some(lab))
    }

    pub fn open(name: &LabName) -> Result<Self> {
        Self::find(name)?.with_context(|| {
            format!("there is no lab named {name}; start it with `cnuas lab up --lab {name}`")
        })
    }

    /// This user's labs, by name.
    pub fn all() -> Result<Vec<Self>> {
        let mut labs = Vec::new();
        for entry in fs::read_dir(root()?)? {
            let file = entry?.file_name();
            let name = file.to_str().and_then(|file| {
                let text = file.strip_prefix(&folder_prefix())?;
                let name: LabName = text.parse().ok()?;
                (name.to_string() == text).then_some(name)
            });
            labs.extend(name.and_then(|name| Self::find(&name).ok()?));
        }
        labs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(labs)
    }

    /// The lab `only` if it exists, or else all labs.
    pub fn chosen(only: Option<&LabName>) -> Result<Vec<Self>> {
        only.map_or_else(Self::all, |name| Ok(Vec::from_iter(Self::find(name)?)))
    }

    pub fn name(&self) -> &LabName {
        &self.name
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The private SSH key. The public one has `.pub` added.
    pub fn key(&self) -> PathBuf {
        self.folder.join("key")
    }

    /// The `cnuas` that answers for the lab: `lab up` until it returns, or `lab run`.
    fn owner(&self) -> Record {
        Record::new(&self.folder, "owner")
    }

    /// A file that exists once all guests have booted.
    fn started(&self) -> PathBuf {
        self.folder.join("started")
    }

    /// Files are named for a switch's place and not its name, which keeps sockets' paths short.
    pub fn switch_process(&self, index: usize) -> Record {
        Record::new(&self.folder, &Name::of_switch(index).to_string())
    }

    pub fn switch_dir(&self, index: usize) -> RunDir {
        RunDir::new(self.folder.join(Name::of_switch(index).to_string()))
    }

    pub fn switch(&self, index: usize) -> Client {
        Client::new(&self.switch_dir(index), SWITCH_TIMEOUT)
    }

    /// The names of the lab's switches, in order; none until its settings are made.
    pub fn switch_names(&self) -> Vec<Name> {
        let switches = self.settings().into_iter().flat_map(|it| it.plan.switches);
        switches.map(|switch| switch.name).collect()
    }

    /// The index of a switch that was started and runs no more.
    pub fn dead_switch(&self) -> Option<usize> {
        let mut processes = (0..MAX_SWITCHES).map(|index| self.switch_process(index));
        processes.position(|process| process.exists() && process.running().is_none())
    }

    pub fn settings(&self) -> Result<Settings> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(self.settings_file())?)?);
        read().with_context(|| format!("lab {} has not started", self.name))
    }

    pub fn save(&self, settings: &Settings) -> Result<()> {
        Ok(fs::write(
            self.settings_file(),
            serde_json::to_vec(settings)?,
        )?)
    }

    fn settings_file(&self) -> PathBuf {
        self.folder.join("settings.json")
    }

    /// The lab's guests, up or not; none until its settings are made.
    pub fn guests(&self) -> Vec<Guest<'_>> {
        let guests = self.settings().into_iter().flat_map(|it| it.plan.guests);
        guests.map(|plan| Guest::new(self, plan)).collect()
    }

    pub fn state(&self) -> State {
        let owner = self.owner();
        let owned = owner.running().is_some();
        let abandoned = !owned && owner.exists();
        match self.started().exists() {
            false if owned => State::Starting,
            true if !abandoned && self.dead_switch().is_none() => State::Running,
            _ => State::Stale,
        }
    }

    /// The command that removes this lab.
    pub fn down_command(&self) -> String {
        format!("`cnuas lab down --lab {}`", self.name)
    }

    /// Removes the lab, whoever has it.
    pub fn down(&self) -> Result<()> {
        // An owner that is still at work would start more processes behind our back.
        self.owner().stop()?;
        self.remove()
    }

    fn remove(&self) -> Result<()> {
        // Switches go first: were one stuck, each QEMU would wait for it on the way out.
        // All places are tried, so that damaged settings hide no process.
        for index in 0..MAX_SWITCHES {
            self.switch_process(index).stop()?;
        }
        for vm in Vm::all() {
            Guest::new(self, GuestPlan::plain(vm)).halt()?;
        }
        unless_absent(fs::remove_dir_all(&self.folder))
    }
}

/// A new lab, which is removed when this is dropped.
pub struct Owned {
    lab: Lab,
    kept: bool,
}

impl Owned {
    /// Makes the folder of an empty lab. Of two commands that race for a name, one fails here.
    pub fn claim(name: &LabName) -> Result<Self> {
        let lab = Lab::at(name)?;
        let folder = lab.folder.display();
        ensure!(
            lab.folder.as_os_str().len() <= MAX_FOLDER_BYTES,
            "{folder} is over {MAX_FOLDER_BYTES} bytes, too long for its sockets; \
             shorten CNUAS_RUN_DIR or the lab's name"
        );
        match DirBuilder::new().mode(0o700).create(&lab.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
                "lab {name} exists and is {}; remove it with {}, or choose another --lab",
                listing::word(Lab::open(name)?.state()),
                lab.down_command()
            ),
            result => result.with_context(|| format!("cannot make {folder}"))?,
        }
        let owned = Self { lab, kept: false };
        owned.lab.owner().write(getpid())?;
        Ok(owned)
    }

    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    pub fn mark_started(&self) -> Result<()> {
        Ok(fs::write(self.lab.started(), "")?)
    }

    /// Lets the lab outlive this process.
    pub fn keep(mut self) -> Result<Lab> {
        interrupt::check()?;
        self.lab.owner().forget()?;
        self.kept = true;
        Ok(self.lab.clone())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.kept {
            if let Err(error) = self.lab.remove() {
                let name = &self.lab.name;
                listing::note(format_args!("error: cannot remove lab {name}: {error:#}"));
            }
        }
    }
}
