// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A private place for labs, which is swept however this process ends.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::{debug_kernel, Output, Process};

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A path among what has been built for the kernel under test.
pub fn built(path: &str) -> PathBuf {
    let folder = if debug_kernel::is_in_use() {
        "build/debug"
    } else {
        "build"
    };
    checkout(folder).join(path)
}

/// The host, as a user sees it whose only labs are those made through this.
pub struct Host {
    folder: PathBuf,
    /// Cleans up when its input closes. That happens on drop, and also after Ctrl-C or SIGKILL,
    /// which it outlives in a process group of its own.
    sweeper: Child,
}

impl Host {
    /// The name of the lab that commands mean unless they name one.
    pub const LAB: &str = "test";

    /// Makes the place.
    pub fn new() -> Result<Self> {
        let cnuas = built("bin/cnuas");
        ensure!(cnuas.exists(), "{cnuas:?} is missing: run `make build`");
        let folder = tempfile::Builder::new().prefix("cnuas-test.").tempdir()?;
        fs::create_dir(folder.path().join("run"))?;
        let sweeper = Command::new("sh")
            .args(["-c", include_str!("sweep.sh")])
            .args([&cnuas, folder.path()])
            .env("CNUAS_RUN_DIR", folder.path().join("run"))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let folder = folder.keep();
        Ok(Self { folder, sweeper })
    }

    /// Makes an empty folder, which lasts as long as this.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    /// Any program, in the environment that leads `cnuas` to this place.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env("CNUAS_RUN_DIR", self.folder.join("run"))
            .env("CNUAS_LAB", Self::LAB);
        command
    }

    /// `cnuas` with the arguments in `words`, which spaces separate.
    pub fn cnuas(&self, words: &str) -> Command {
        let mut command = self.command(built("bin/cnuas"));
        command.args(words.split_whitespace());
        command
    }

    /// Runs `cnuas`, whatever its status.
    pub fn attempt(&self, words: &str) -> Result<Output> {
        Process::start(&mut self.cnuas(words))?.finish()
    }

    /// Runs `cnuas`, which must succeed, and returns its standard output.
    pub fn run(&self, words: &str) -> Result<String> {
        Process::start(&mut self.cnuas(words))?.succeed()
    }

    /// Runs one of the listings with `--json`.
    pub fn list(&self, words: &str) -> Result<Vec<Value>> {
        let text = self.run(&format!("{words} --json"))?;
        serde_json::from_str(&text).with_context(|| format!("`{words}` printed {text}"))
    }

    /// The files of labs here, and the command lines of the processes that were started for them.
    pub fn leftovers(&self) -> Result<Vec<String>> {
        let run = self.folder.join("run");
        let mut found = Vec::new();
        for file in fs::read_dir(&run)? {
            found.push(file?.path().display().to_string());
        }
        for process in fs::read_dir("/proc")? {
            let process = process?.path();
            // Much of /proc is no process, is not ours to read, or has just ended.
            let read = |name| fs::read(process.join(name)).unwrap_or_default();
            let text = |name| String::from_utf8_lossy(&read(name)).replace('\0', " ");
            let is_ours = (text("cmdline") + &text("environ")).contains(&*run.to_string_lossy());
            if is_ours && !process.ends_with(self.sweeper.id().to_string()) {
                found.push(text("cmdline"));
            }
        }
        Ok(found)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.sweeper.wait();
    }
}
