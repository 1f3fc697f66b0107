// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a program that makes one of a lab's parts, such as an image or a kernel.

use std::io::Read;
use std::process::Command;

use crate::child::IfAbandoned;
use crate::start::Startup;
use crate::{Progress, Result};

impl Startup<'_> {
    /// Runs `command`, which messages call `name`, and passes its standard error on as progress.
    /// Returns its standard output without the last line end, or `None` if it has failed.
    pub fn run_builder(&self, name: &str, command: Command) -> Result<Option<String>> {
        let log = tempfile::NamedTempFile::with_prefix_in("builder.", self.lab.folder())?;
        let (mut reader, writer) = (log.reopen()?, log.into_file());
        let pass_on = || {
            let mut bytes = Vec::new();
            if reader.read_to_end(&mut bytes)? > 0 {
                (self.progress)(Progress::BuilderOutput(bytes));
            }
            Ok(())
        };
        let (status, stdout) =
            self.run_child(name, command, writer, IfAbandoned::LeaveToLab, pass_on)?;
        let text = String::from_utf8_lossy(&stdout);
        Ok(status.success().then(|| text.trim_end_matches('\n').into()))
    }
}
