// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a program to its end while a lab starts.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use crate::error::{Context, WithKind};
use crate::start::Startup;
use crate::{ErrorKind, Result};

/// The most that is kept of an output. An OCI image's configuration is the longest.
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// What happens to a program that still runs when the wait for it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbandoned {
    /// It is killed at once.
    Kill,
    /// It runs until the lab is removed. It then gets SIGTERM, and can clean up.
    LeaveToLab,
}

impl Startup<'_> {
    /// Runs `command`, which messages call `name`, and returns its status and its standard output.
    /// `watch` is called while it runs and once after its end, and can end the wait with an error.
    ///
    /// The outputs go to files. A pipe would close when the start is cancelled, and SIGPIPE would
    /// then kill the program while it cleans up.
    pub fn run_child(
        &self,
        name: &str,
        mut command: Command,
        stderr: File,
        if_abandoned: IfAbandoned,
        mut watch: impl FnMut() -> Result<()>,
    ) -> Result<(ExitStatus, Vec<u8>)> {
        let stdout = tempfile::tempfile_in(self.lab.folder())?;
        // In a process group of its own, the program gets only the SIGTERM that removes the lab,
        // and not the terminal's SIGINT as well.
        self.lab.id()?.mark(&mut command).process_group(0);
        command.stdin(Stdio::null());
        command.stdout(stdout.try_clone()?).stderr(stderr);
        let child = command.spawn().with_kind(ErrorKind::Installation);
        let mut child = child.context(format_args!("cannot run {name}"))?;

        let waited = self.wait_until(Duration::MAX, || {
            let has_ended = child.try_wait()?.is_some();
            watch().map(|()| has_ended)
        });
        if let Err(error) = waited {
            match if_abandoned {
                IfAbandoned::Kill => _ = child.kill().and_then(|()| child.wait()),
                IfAbandoned::LeaveToLab => _ = thread::Builder::new().spawn(move || child.wait()),
            }
            return Err(error);
        }
        Ok((child.wait()?, read_output(stdout)?))
    }
}

/// What a program has written to `file`.
pub fn read_output(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
