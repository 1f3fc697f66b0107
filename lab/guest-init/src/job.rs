// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What an agent is asked to run, and how that is written in a message.
//!
//! A job is one byte of flags, the terminal's size if it has one, and then strings that each end
//! with a zero byte: the folder, the variables as `NAME=value`, an empty string, and the words.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{bail, ensure, Context, Result};

/// The most that a command's arguments may take, with one byte between each two.
pub const MAX_COMMAND_BYTES: usize = 100_000;
/// The most that a job's own variables and folder may take.
pub const MAX_ENVIRONMENT_BYTES: usize = 256 * 1024;

const HAS_TERMINAL: u8 = 1 << 0;
const OUTLIVES_CLIENT: u8 = 1 << 1;
const IS_SHELL_LINE: u8 = 1 << 2;

/// What to run, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    /// What to run.
    pub program: Program,
    /// What the job gets beyond root's login.
    pub environment: JobEnvironment,
    /// The size of the job's terminal. A job without one has a pipe for each stream.
    pub terminal: Option<WindowSize>,
    /// What happens if the client goes first. The job's streams are always closed, which on a
    /// terminal sends SIGHUP. Unless this is set, the job is also killed, with all of its session.
    pub outlives_client: bool,
}

/// What a job runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// A program and its arguments. With none, root's login shell.
    Words(Vec<OsString>),
    /// A command line for root's shell, as `ssh` sends one.
    ShellLine(OsString),
}

/// A job's own variables and working folder. By default, it has just those of root's login.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobEnvironment {
    /// Names and values, which override the login's. Of two with one name, the later holds.
    pub variables: Vec<(OsString, OsString)>,
    /// The working folder. A relative path starts at the login's folder.
    pub folder: PathBuf,
}

/// How a command ended, and all that it printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobOutcome {
    /// The exit status, as a shell would give it.
    pub status: u8,
    /// The standard output.
    pub stdout: Vec<u8>,
    /// The standard error.
    pub stderr: Vec<u8>,
}

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

/// A job with pipes and the login's environment, which ends with its client.
impl From<Program> for Job {
    fn from(program: Program) -> Self {
        Self {
            program,
            environment: JobEnvironment::default(),
            terminal: None,
            outlives_client: false,
        }
    }
}

impl Job {
    /// Fails if the job is past a limit, or holds a string that a process cannot be given.
    pub fn check(&self) -> Result<()> {
        let bytes: usize = self.words().iter().map(|word| word.len() + 1).sum();
        let bytes = bytes.saturating_sub(1);
        ensure!(
            bytes <= MAX_COMMAND_BYTES,
            "the command is {bytes} bytes long and the limit is {MAX_COMMAND_BYTES}; pass data on standard input"
        );
        let has_zero = |string: &OsString| string.as_bytes().contains(&0);
        ensure!(
            !self.words().iter().any(has_zero),
            "a command cannot hold a zero byte"
        );

        for (name, _) in &self.environment.variables {
            let is_name = !name.is_empty() && !name.as_bytes().contains(&b'=');
            ensure!(is_name, "{name:?} is not a variable's name");
        }
        let strings: Vec<_> = self.environment.strings().collect();
        let bytes: usize = strings.iter().map(|string| string.len() + 1).sum();
        ensure!(
            bytes <= MAX_ENVIRONMENT_BYTES,
            "the variables take {bytes} bytes and the limit is {MAX_ENVIRONMENT_BYTES}"
        );
        ensure!(
            !strings.iter().any(has_zero),
            "a variable or a folder cannot hold a zero byte"
        );
        Ok(())
    }

    fn words(&self) -> &[OsString] {
        match &self.program {
            Program::Words(words) => words,
            Program::ShellLine(line) => std::slice::from_ref(line),
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        out.push(
            flag(HAS_TERMINAL, self.terminal.is_some())
                | flag(OUTLIVES_CLIENT, self.outlives_client)
                | flag(IS_SHELL_LINE, matches!(self.program, Program::ShellLine(_))),
        );
        out.extend(self.terminal.into_iter().flat_map(WindowSize::to_bytes));
        let head = self.environment.strings().chain([OsString::new()]);
        for string in head.chain(self.words().iter().cloned()) {
            out.extend_from_slice(string.as_bytes());
            out.push(0);
        }
    }

    pub(crate) fn parse(payload: &[u8]) -> Result<Self> {
        let [flags, rest @ .., 0] = payload else {
            bail!("a job is cut short");
        };
        let known_flags = HAS_TERMINAL | OUTLIVES_CLIENT | IS_SHELL_LINE;
        ensure!(flags & !known_flags == 0, "a job has the flags {flags:#x}");
        let (terminal, rest) = if flags & HAS_TERMINAL == 0 {
            (None, rest)
        } else {
            let (size, rest) = rest.split_first_chunk().context("a terminal has no size")?;
            (Some(WindowSize::from_bytes(*size)), rest)
        };

        let mut strings = rest.split(|&byte| byte == 0).map(OsStr::from_bytes);
        let mut environment = JobEnvironment {
            folder: strings.next().unwrap_or_default().into(),
            variables: Vec::new(),
        };
        loop {
            let string = strings.next().context("a job's variables have no end")?;
            if string.is_empty() {
                break;
            }
            let variable = split_assignment(string).context("a variable has no value")?;
            environment.variables.push(variable);
        }
        let words: Vec<OsString> = strings.map(Into::into).collect();
        let program = match words.as_slice() {
            _ if flags & IS_SHELL_LINE == 0 => Program::Words(words),
            [line] => Program::ShellLine(line.clone()),
            _ => bail!("a job has {} lines for the shell", words.len()),
        };
        Ok(Self {
            program,
            environment,
            terminal,
            outlives_client: flags & OUTLIVES_CLIENT != 0,
        })
    }
}

impl JobEnvironment {
    /// The folder, and then each variable as `NAME=value`.
    fn strings(&self) -> impl Iterator<Item = OsString> {
        let variables = self.variables.iter();
        let assignments = variables.map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        [self.folder.clone().into()].into_iter().chain(assignments)
    }
}

/// Splits `NAME=value` at its first `=`.
pub fn split_assignment(text: &OsStr) -> Option<(OsString, OsString)> {
    let parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
    parts.next().zip(parts.next())
}

impl WindowSize {
    pub(crate) fn to_bytes(self) -> [u8; 4] {
        let ([a, b], [c, d]) = (self.rows.to_le_bytes(), self.columns.to_le_bytes());
        [a, b, c, d]
    }

    pub(crate) fn from_bytes([a, b, c, d]: [u8; 4]) -> Self {
        Self {
            rows: u16::from_le_bytes([a, b]),
            columns: u16::from_le_bytes([c, d]),
        }
    }
}
