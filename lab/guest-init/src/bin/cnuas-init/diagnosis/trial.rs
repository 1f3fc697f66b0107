// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tries a libibverbs as a program would use it, by running the provider's `list-devices`.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cnuas_guest_init::diagnosis::{Cause, Finding, PROVIDER};
use rustix::process::{kill_process, Pid, Signal};

use super::linking;

/// How long one trial may take.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// One run of `list-devices`.
pub struct Trial<'a> {
    library: &'a Path,
    command: Command,
}

impl<'a> Trial<'a> {
    pub fn new(library: &'a Path) -> Self {
        let mut command = Command::new(Path::new(PROVIDER).with_file_name("list-devices"));
        command.arg(library).stdin(Stdio::null());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { library, command }
    }

    /// The same trial in an environment without `RDMAV_DRIVERS`.
    pub fn without_variable(mut self) -> Self {
        self.command.env_remove("RDMAV_DRIVERS");
        self
    }

    /// Runs the trial, and says what is wrong unless the library opens that many `adapters`.
    pub fn fault(mut self, adapters: usize) -> Option<Finding> {
        let (cause, reason) = match self.run() {
            Ok(output) => judge(&output, adapters)?,
            Err(error) => (Cause::BrokenLibrary, format!("list-devices: {error}")),
        };
        let library = self.library.display();
        Some(if linking::needs_musl(self.library) {
            Finding::new(Cause::Musl, library)
        } else if reason.is_empty() {
            Finding::new(cause, library)
        } else {
            Finding::new(cause, format_args!("{library} ({reason})"))
        })
    }

    fn run(&mut self) -> io::Result<Output> {
        let child = self.command.spawn()?;
        let pid = Pid::from_child(&child);
        let (sender, output) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(child.wait_with_output()))?;
        output.recv_timeout(TIME_LIMIT).unwrap_or_else(|_| {
            let _ = kill_process(pid, Signal::KILL);
            Err(ErrorKind::TimedOut.into())
        })
    }
}

/// The cause of a failed trial, and the line that gives the reason if there is one.
fn judge(output: &Output, adapters: usize) -> Option<(Cause, String)> {
    let [listed, said] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let line_with = |text| said.lines().find(|line| line.contains(text));
    let is_ours = |name: &&str| {
        let driver = Path::new("/sys/class/infiniband")
            .join(name)
            .join("device/driver");
        driver.read_link().is_ok_and(|it| it.ends_with("cnuas_net"))
    };
    if !output.status.success() {
        let reason = said.lines().last().map(String::from);
        let reason = reason.unwrap_or_else(|| output.status.to_string());
        Some((Cause::BrokenLibrary, reason))
    } else if listed.lines().filter(is_ours).count() >= adapters {
        None
    } else if let Some(line) = said.lines().find(|line| line.starts_with("cannot open ")) {
        Some((Cause::DeviceNotOpened, line.into()))
    } else if line_with("releases that the provider knows").is_some() {
        Some((Cause::UnknownRelease, String::new()))
    } else {
        let reason = line_with("cnuas").unwrap_or_default();
        Some((Cause::ProviderNotLoaded, reason.into()))
    }
}
