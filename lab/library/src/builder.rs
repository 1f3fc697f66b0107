// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a program that makes one of a lab's parts, such as an image or a kernel.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::error::{Context, WithKind};
use crate::start::Startup;
use crate::{ErrorKind, Progress, Result};

impl Startup<'_> {
    /// Runs `command`, which messages call `name`, and passes its standard error on as progress.
    /// Returns its standard output without the last line end, or `None` if it has failed.
    pub fn run_builder(&self, name: &str, mut command: Command) -> Result<Option<String>> {
        // The builder's messages go through a file. A pipe would close when the start is cancelled,
        // and SIGPIPE would then kill the builder while it cleans up.
        let log = tempfile::NamedTempFile::with_prefix_in("builder.", self.lab.folder())?;
        let mut reader = log.reopen()?;
        let writer = log.into_file();
        self.lab.id()?.mark(&mut command);
        // In a process group of its own, the builder gets only the SIGTERM that removes the lab,
        // and not the terminal's SIGINT as well.
        command.process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(writer);
        let builder = command.spawn().with_kind(ErrorKind::Installation);
        let builder = builder.context(format_args!("cannot run {name}"))?;
        let waiter = thread::Builder::new().spawn(|| builder.wait_with_output())?;
        self.wait_until(Duration::MAX, || {
            let (has_ended, mut bytes) = (waiter.is_finished(), Vec::new());
            if reader.read_to_end(&mut bytes)? > 0 {
                (self.progress)(Progress::BuilderOutput(bytes));
            }
            Ok(has_ended)
        })?;
        let output = waiter
            .join()
            .map_err(|_| io::Error::other("a thread has panicked"))??;
        let text = String::from_utf8_lossy(&output.stdout);
        Ok(output
            .status
            .success()
            .then(|| text.trim_end_matches('\n').into()))
    }
}
