// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running the lab file's start-up commands.

use std::time::Duration;

use crate::error::Context;
use crate::{CancelToken, Guest, Result};

/// How long one command may take.
const TIMEOUT: Duration = Duration::from_secs(600);

impl Guest {
    /// Runs the guest's start-up commands in order, and stops at the first that fails.
    pub(crate) fn run_startup_commands(&self, cancel: &CancelToken) -> Result<()> {
        for command in &self.plan().startup {
            let failed = format!("the start-up command `{command}` failed in {}", self.name());
            let words = command.words().iter().map(String::as_str);
            let words = [cnuas_guest_init::PROGRAM, "startup"]
                .into_iter()
                .chain(words);
            let outcome = self.run(words, &cancel.with_timeout(TIMEOUT));
            let outcome = outcome.context(&failed)?;
            let output = String::from_utf8_lossy(&outcome.stderr);
            ensure!(
                outcome.status == 0,
                InvalidInput,
                "{failed}:\n{}",
                output.trim_end()
            );
        }
        Ok(())
    }
}
