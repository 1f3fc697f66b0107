// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a job into the command that starts its process.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::login::Login;
use crate::job::{Job, Program};

/// The characters to which a shell gives a meaning, other than blanks.
const SHELL_SYNTAX: &[u8] = b"\n\"#$&'()*;<>?[\\`{|~";

/// How the agent starts a job. Tests supply their own, to run the agent on the host.
pub struct JobLauncher {
    /// Makes a command that enters the given folder, and then works like util-linux's
    /// `setsid [--ctty] -- PROGRAM…`. This takes a separate program, because `fork` is unsafe and
    /// `posix_spawn` cannot set a controlling terminal. The agent does not enter the folder for
    /// it, because a network file system may hang.
    pub setsid: fn(&Path) -> Command,
    /// Called for each job, so that a change to root's account or environment applies at once.
    pub login: Box<dyn Fn() -> Login>,
}

impl JobLauncher {
    /// The command for `job`, without its streams.
    pub(super) fn command(&self, job: &Job) -> io::Result<Command> {
        let login = (self.login)();
        let home = Path::new(&login.home);
        let start = if home.is_dir() { home } else { Path::new("/") };
        let folder: PathBuf = start.join(&job.environment.folder).components().collect();

        let mut command = (self.setsid)(&folder);
        command.env_clear().envs(&login.environment);
        // POSIX allows no `..` in PWD, and a shell sets the variable by itself if it is missing.
        match folder.components().any(|it| it == Component::ParentDir) {
            true => command.env_remove("PWD"),
            false => command.env("PWD", &folder),
        };
        command.envs(job.environment.variables.iter().cloned());
        command.args(job.terminal.map(|_| "--ctty")).arg("--");
        match &job.program {
            Program::Words(words) if words.is_empty() => command.args([&login.shell, "-l"]),
            Program::Words(words) => command.args(words),
            Program::ShellLine(line) => {
                command.args(shell_words(line, &[&login.shell, "/bin/sh"])?)
            }
        };
        Ok(command)
    }
}

/// The program and arguments that run `line` in the first of `shells` that exists. A line that is
/// just words needs no shell.
fn shell_words(line: &OsStr, shells: &[&str]) -> io::Result<Vec<OsString>> {
    if let Some(shell) = shells.iter().find(|shell| Path::new(shell).exists()) {
        return Ok(vec![shell.into(), "-c".into(), line.into()]);
    }
    let words = line.as_bytes().split(|byte| b" \t".contains(byte));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let starts_with_program = words.first().is_some_and(|word| !word.contains(&b'='));
    if !starts_with_program || line.as_bytes().iter().any(|it| SHELL_SYNTAX.contains(it)) {
        return Err(io::Error::other(
            "the command needs a shell, and the guest's root has none",
        ));
    }
    Ok(words
        .into_iter()
        .map(|word| OsStr::from_bytes(word).into())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_goes_whole_to_the_first_shell_that_exists() {
        let words = shell_words("a 'b c'".as_ref(), &["/no/shell", "/bin/sh"]);
        assert_eq!(words.unwrap(), ["/bin/sh", "-c", "a 'b c'"]);
    }

    #[test]
    fn without_a_shell_only_plain_words_run() {
        let words = |line: &str| shell_words(line.as_ref(), &["/no/shell"]);
        let plain = words(" /bin/a  --b=c\tvm-a:1,2 ").unwrap();
        assert_eq!(plain, ["/bin/a", "--b=c", "vm-a:1,2"]);
        for line in [
            "", "A=b c", "a; b", "a\nb", "a >b", "a $B", "a 'b'", "a *", "a &",
        ] {
            let error = words(line).unwrap_err();
            assert!(error.to_string().contains("needs a shell"), "{line}");
        }
    }
}
