// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Child processes with a deadline, whose errors include what the process printed.

use std::fmt;
use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use rustix::process::Pid;

use crate::debug_kernel;

/// How often a wait checks its condition.
const TICK: Duration = Duration::from_millis(10);
/// An error shows this many bytes from the end of each output stream.
const SHOWN_BYTES: usize = 6000;

/// The longest that any command or wait may take. The deadline only serves to end a hang, so it is
/// far above what a busy host needs.
fn deadline() -> Duration {
    Duration::from_secs(if debug_kernel::is_in_use() { 1000 } else { 200 })
}

/// Polls until `condition` holds. `what` describes the condition, for the error at the deadline.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < deadline(), "waited in vain until {what}");
        thread::sleep(TICK);
    }
    Ok(())
}

/// What a command has printed so far, and how it ended.
#[derive(Clone, Default)]
pub struct Output {
    command: String,
    /// The exit status. It is `None` until the command has exited and both streams have closed.
    pub status: Option<ExitStatus>,
    /// The command's standard output.
    pub stdout: Vec<u8>,
    /// The command's standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Checks the exit code.
    pub fn exited_with(&self, code: i32) -> Result<&Self> {
        let actual = self.status.and_then(|status| status.code());
        ensure!(actual == Some(code), "expected exit code {code} of {self}");
        Ok(self)
    }

    /// Checks that the standard error holds `text`.
    pub fn complained_of(&self, text: &str) -> Result<&Self> {
        let complaint = String::from_utf8_lossy(&self.stderr);
        ensure!(complaint.contains(text), "expected {text:?} from {self}");
        Ok(self)
    }

    /// The standard output, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    fn failed(&self) -> bool {
        self.status.is_some_and(|status| !status.success())
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => writeln!(f, "{} ({status})", self.command)?,
            None => writeln!(f, "{} (still running)", self.command)?,
        }
        for (name, bytes) in [("out", &self.stdout), ("err", &self.stderr)] {
            let (_, end) = bytes.split_at(bytes.len().saturating_sub(SHOWN_BYTES));
            for line in String::from_utf8_lossy(end).lines() {
                writeln!(f, "  {name}| {line}")?;
            }
        }
        Ok(())
    }
}

enum Chunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

/// A running command, which is killed on drop.
pub struct Process {
    child: Child,
    chunks: Receiver<Chunk>,
    started: Instant,
    output: Output,
}

impl Process {
    /// Starts `command` with an empty standard input.
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::start_with_input(command, Vec::new())
    }

    /// Starts `command` with `input` as its standard input.
    pub fn start_with_input(command: &mut Command, input: Vec<u8>) -> Result<Self> {
        let words: Vec<_> = command.get_args().collect();
        let name = format!("{:?} {words:?}", command.get_program());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;

        let (sender, chunks) = mpsc::channel();
        let mut stdin = child.stdin.take().context("no pipe")?;
        thread::spawn(move || stdin.write_all(&input));
        let stdout = child.stdout.take().context("no pipe")?;
        forward(stdout, Chunk::Stdout, sender.clone());
        let stderr = child.stderr.take().context("no pipe")?;
        forward(stderr, Chunk::Stderr, sender);

        Ok(Self {
            child,
            chunks,
            started: Instant::now(),
            output: Output {
                command: name,
                ..Output::default()
            },
        })
    }

    /// The command's process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Waits until the command has printed `text`, on either stream.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        while !(holds(&self.output.stdout) || holds(&self.output.stderr)) {
            let output = &self.output;
            ensure!(output.status.is_none(), "expected {text:?} from {output}");
            self.advance()?;
        }
        Ok(())
    }

    /// Waits until the command has ended. A non-zero exit status is not an error.
    pub fn finish(mut self) -> Result<Output> {
        while self.output.status.is_none() {
            self.advance()?;
        }
        Ok(std::mem::take(&mut self.output))
    }

    /// Waits until the command has succeeded, and returns its standard output.
    pub fn succeed(self) -> Result<String> {
        Ok(self.finish()?.exited_with(0)?.text())
    }

    /// Waits until two commands that depend on each other have both succeeded. If either fails, the
    /// wait ends at once, and the error shows the output of both.
    pub fn succeed_with(mut self, mut other: Self) -> Result<[Output; 2]> {
        while self.output.status.is_none() || other.output.status.is_none() {
            let late = self.advance().and(other.advance()).is_err();
            if late || self.output.failed() || other.output.failed() {
                let verdict = if late { "hung" } else { "failed" };
                bail!("one of two {verdict}:\n{}{}", self.output, other.output);
            }
        }
        Ok([self.finish()?, other.finish()?])
    }

    /// Collects new output or the exit status, and waits at most one [`TICK`] for it. Fails once
    /// the deadline has passed.
    fn advance(&mut self) -> Result<()> {
        match self.chunks.recv_timeout(TICK) {
            Ok(Chunk::Stdout(bytes)) => self.output.stdout.extend(bytes),
            Ok(Chunk::Stderr(bytes)) => self.output.stderr.extend(bytes),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                self.output.status = self.child.try_wait()?;
                if self.output.status.is_none() {
                    thread::sleep(TICK / 10);
                }
            }
        }
        let limit = deadline();
        let in_time = self.started.elapsed() < limit;
        ensure!(in_time, "no end within {limit:?} to {}", self.output);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both calls fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn forward(mut pipe: impl Read + Send + 'static, wrap: fn(Vec<u8>) -> Chunk, to: Sender<Chunk>) {
    thread::spawn(move || loop {
        let mut bytes = vec![0; 64 * 1024];
        let length = pipe.read(&mut bytes).unwrap_or(0);
        bytes.truncate(length);
        if bytes.is_empty() || to.send(wrap(bytes)).is_err() {
            break;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Process {
        Process::start(Command::new("sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn a_missed_deadline_shows_the_output() {
        let mut process = sh("echo $((6 * 7)); exec sleep infinity");
        process.wait_for("42").unwrap();
        process.started -= deadline();
        let error = process.succeed().unwrap_err().to_string();
        assert!(error.contains("still running") && error.contains("out| 42"));
    }

    #[test]
    fn a_failure_ends_the_wait_for_its_partner() {
        let partner = sh("exec sleep infinity");
        let error = partner.succeed_with(sh("echo broken >&2; exit 3")).err();
        assert!(error.unwrap().to_string().contains("err| broken"));
    }

    #[test]
    fn an_early_end_ends_the_wait_for_text() {
        assert!(sh("true").wait_for("listening").is_err());
    }
}
