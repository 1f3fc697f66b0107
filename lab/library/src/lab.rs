// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's folder: making it, finding it, reading the lab's state from it, and removing it.

use std::env;
use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use cnuas_management_protocol::{Client, RunDir};
use fs_err as fs;
use rustix::process::{geteuid, getpid};
use serde::{Deserialize, Serialize};

use crate::accel::Accel;
use crate::files::unless_absent;
use crate::guest::Guest;
use crate::log::Log;
use crate::mark::Mark;
use crate::names::{LabName, Name, Vm};
use crate::plan::{GuestPlan, Plan, MAX_SWITCHES};
use crate::process::Record;
use crate::shortage::{self, Shortage};
use crate::{interrupt, listing, memory};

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

/// What a lab's folder holds from the moment that it has its name, besides the owner's record.
#[derive(Serialize, Deserialize)]
pub struct Birth {
    mark: Mark,
    /// What [`memory::kills`] said.
    pub memory_kills: u64,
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

    fn birth_file(&self) -> PathBuf {
        self.folder.join("birth.json")
    }

    pub fn birth(&self) -> Option<Birth> {
        serde_json::from_slice(&fs::read(self.birth_file()).ok()?).ok()
    }

    /// What each process that is started for this lab must bear.
    pub fn mark(&self) -> Result<Mark> {
        Ok(self.birth().with_context(|| self.damaged())?.mark)
    }

    fn damaged(&self) -> String {
        let (name, down) = (&self.name, self.down_command());
        format!("lab {name} is not whole; clear it with {down}")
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
        read().with_context(|| match self.state() {
            State::Starting => format!("lab {} is still starting", self.name),
            State::Running | State::Stale => self.damaged(),
        })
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

    /// A guest for each place that one could have. Unlike [`Lab::guests`], it needs no settings.
    pub fn places(&self) -> impl Iterator<Item = Guest<'_>> {
        Vm::all().map(|vm| Guest::new(self, GuestPlan::plain(vm)))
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

    /// Removes the lab of this name, whoever has it. Returns whether there was one.
    pub fn down(name: &LabName) -> Result<bool> {
        let lab = Self::find(name)?;
        if let Some(lab) = &lab {
            // An owner that is still at work would start more processes behind our back.
            lab.owner().stop()?;
            lab.remove()?;
        }
        // Somebody who tidies /tmp may have deleted the folder of a lab that runs.
        let orphans = Mark::of_orphans(&Self::at(name)?.folder);
        orphans.iter().try_for_each(Mark::stop_all)?;
        Ok(lab.is_some() || !orphans.is_empty())
    }

    fn remove(&self) -> Result<()> {
        // Switches go first: were one stuck, each QEMU would wait for it on the way out.
        for index in 0..MAX_SWITCHES {
            let switch = self.switch_process(index);
            switch.stop()?;
            Log::at(switch.log()).stop()?;
        }
        self.places().try_for_each(|guest| guest.halt())?;
        if let Some(birth) = self.birth() {
            birth.mark.stop_all()?;
        }
        unless_absent(fs::remove_dir_all(&self.folder))
    }

    /// Fills a folder under another name and then renames it, so that nobody sees a lab without an
    /// owner and takes it for stale. The renaming fails if the name has a folder that is not empty.
    fn make_folder(&self) -> Result<()> {
        let draft = tempfile::Builder::new()
            .prefix(".cnuas-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(root()?)?;
        let (name, folder) = (self.name.clone(), draft.path().to_owned());
        let unborn = Self { name, folder };
        let birth = Birth {
            mark: Mark::new()?,
            memory_kills: memory::kills(),
        };
        fs::write(unborn.birth_file(), serde_json::to_vec(&birth)?)?;
        unborn.owner().write(getpid())?;
        fs::rename(draft.path(), &self.folder)?;
        let _ = draft.keep();
        Ok(())
    }

    fn refuse_if_taken(&self) -> Result<()> {
        match Self::find(&self.name)? {
            None => Ok(()),
            Some(_) => bail!(
                "lab {} exists and is {}; remove it with {}, or choose another --lab",
                self.name,
                listing::word(self.state()),
                self.down_command()
            ),
        }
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
        lab.refuse_if_taken()?;
        if let Err(error) = lab.make_folder() {
            lab.refuse_if_taken()?;
            let error = error.context(format!("cannot make {folder}"));
            return Err(shortage::explain(error, Shortage::of_disk(&root()?)));
        }
        Ok(Self { lab, kept: false })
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
        if !self.kept
            && let Err(error) = self.lab.remove()
        {
            let name = &self.lab.name;
            listing::note(format_args!("error: cannot remove lab {name}: {error:#}"));
        }
    }
}
