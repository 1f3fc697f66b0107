// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A private run folder for a test's labs, which is cleaned up however the test's process ends.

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

/// A path in the build folder of the kernel under test: `build`, or `build/debug`.
pub fn built(path: &str) -> PathBuf {
    let folder = if debug_kernel::is_in_use() {
        "build/debug"
    } else {
        "build"
    };
    checkout(folder).join(path)
}

/// Runs `cnuas` with a private run folder, so that a test sees only the labs that it has started.
pub struct Host {
    folder: PathBuf,
    /// Runs `sweep.sh`, which removes the labs and the folder when its standard input closes. The
    /// input closes when the `Host` is dropped, and also when this process dies. The sweeper has
    /// its own process group, so it survives Ctrl-C or SIGKILL of the tests.
    sweeper: Child,
}

impl Host {
    /// The lab that commands act on when they have no `--lab`.
    pub const LAB: &str = "test";

    /// Makes the private folder, and starts its sweeper.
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

    /// Makes a folder for the test's own files, which is removed with the `Host`.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    /// Builds a command for any program, with the variables that point `cnuas` at this host's labs.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env("CNUAS_RUN_DIR", self.folder.join("run"))
            .env("CNUAS_LAB", Self::LAB);
        command
    }

    /// Builds a `cnuas` command. `words` is split at white space into its arguments.
    pub fn cnuas(&self, words: &str) -> Command {
        let mut command = self.command(built("bin/cnuas"));
        command.args(words.split_whitespace());
        command
    }

    /// Runs `cnuas` to its end. A non-zero exit status is not an error.
    pub fn attempt(&self, words: &str) -> Result<Output> {
        Process::start(&mut self.cnuas(words))?.finish()
    }

    /// Runs `cnuas`, which must succeed, and returns its standard output.
    pub fn run(&self, words: &str) -> Result<String> {
        Process::start(&mut self.cnuas(words))?.succeed()
    }

    /// Runs a listing such as `vm list` with `--json`, and returns its rows.
    pub fn list(&self, words: &str) -> Result<Vec<Value>> {
        let text = self.run(&format!("{words} --json"))?;
        serde_json::from_str(&text).with_context(|| format!("`{words}` printed {text}"))
    }

    /// Lists what this host's labs have on the machine now: the entries of the run folder, and the
    /// command line of each process that was started for a lab.
    pub fn leftovers(&self) -> Result<Vec<String>> {
        let run = self.folder.join("run");
        let mut found = Vec::new();
        for file in fs::read_dir(&run)? {
            found.push(file?.path().display().to_string());
        }
        for process in fs::read_dir("/proc")? {
            let process = process?.path();
            // Ignore errors: many entries of /proc are not processes, belong to other users, or
            // vanish while we look.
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
        // `wait` closes the sweeper's standard input first, which starts the sweep.
        let _ = self.sweeper.wait();
    }
}
