// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a login gives root: a working folder, a shell and an environment.
//!
//! The environment has three sources, and a later one overrides an earlier one:
//!
//! 1. Root's account, as in any login.
//! 2. With `--root`, the variables of the lab's caller or of the image.
//! 3. `/etc/environment`, which holds the variables that RDMA programs need in a lab.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::root_settings::{RootKind, RootSettings};

/// The usual folders of programs.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The folder of `cnuas-load`, `reboot` and our other commands. It is on every `PATH`.
pub const OUR_COMMANDS: &str = "/usr/sbin";
const LANGUAGE: (&str, &str) = ("LANG", "C.UTF-8");

/// The folder, shell and environment with which a job starts.
pub struct Login {
    /// The working folder.
    pub home: PathBuf,
    /// The program that `vm shell` runs.
    pub shell: String,
    /// The whole environment. It may hold the secrets of the lab's caller.
    pub environment: BTreeMap<OsString, OsString>,
}

impl Login {
    /// Begins a login on this system, from its files as they are now. One that is missing counts as
    /// empty.
    pub fn of_root() -> Self {
        let root = RootSettings::read("/").ok().flatten();
        if root.as_ref().is_some_and(|it| it.kind != RootKind::Image) {
            forget_cached_files();
        }
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::new(&read("/etc/passwd"), &read("/etc/environment"), root)
    }

    /// A login on the standard root. Takes the texts of `/etc/passwd` and `/etc/environment`.
    pub fn parse(passwd: &str, environment: &str) -> Self {
        Self::new(passwd, environment, None)
    }

    fn new(passwd: &str, environment_file: &str, root: Option<RootSettings>) -> Self {
        let account = passwd.lines().find(|line| line.starts_with("root:"));
        let field = |index| account?.split(':').nth(index).filter(|it| !it.is_empty());
        let (home, shell) = (field(5).unwrap_or("/root"), field(6).unwrap_or("/bin/sh"));
        let (folder, mut inherited) = root
            .map(|root| (root.working_folder, root.environment))
            .unwrap_or_default();
        let folder = folder.unwrap_or(home.into());
        if let Some(path) = inherited.get_mut(&OsString::from("PATH"))
            && !env::split_paths(path).any(|it| it == Path::new(OUR_COMMANDS))
        {
            path.push(format!(":{OUR_COMMANDS}"));
        }

        let standard = [
            ("HOME", home),
            LANGUAGE,
            ("LOGNAME", "root"),
            ("PATH", PATH),
            ("SHELL", shell),
            ("USER", "root"),
        ];
        let owned = |(name, value): (&str, &str)| (name.into(), value.into());
        let mut environment = BTreeMap::from(standard.map(owned));
        environment.extend(inherited);
        environment.insert("PWD".into(), folder.clone().into());
        environment.extend(environment_file.lines().filter_map(assignment).map(owned));
        Self {
            home: folder,
            shell: shell.into(),
            environment,
        }
    }
}

/// Makes the kernel ask virtiofsd again about every file that is not in use. A root that is a folder
/// of the host is cached without limit, so a job would otherwise miss the user's latest edit.
fn forget_cached_files() {
    // 4 keeps the kernel from logging each drop. 3 drops contents, names and inodes.
    for request in ["4", "3"] {
        let _ = fs::write("/proc/sys/vm/drop_caches", request);
    }
}

/// The variables that every user gets, given the text of `/etc/environment`.
pub fn common_variables(environment: &str) -> BTreeMap<&str, &str> {
    let assignments = environment.lines().filter_map(assignment);
    [LANGUAGE].into_iter().chain(assignments).collect()
}

/// Reads `[export] NAME=value`, as pam_env does: the value may be in quotes, and nothing is expanded.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (name, value) = line
        .strip_prefix("export ")
        .unwrap_or(line)
        .split_once('=')?;
    let is_name = !name.is_empty()
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = unquoted('"').or(unquoted('\'')).unwrap_or(value);
    (is_name && !value.contains('\0')).then_some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(login: &Login) -> String {
        let lines = login.environment.iter();
        let lines = lines.map(|(name, value)| format!("{}={}", name.display(), value.display()));
        lines.collect::<Vec<_>>().join(";")
    }

    #[test]
    fn the_environment_file_adds_to_a_login_and_overrides_it() {
        let passwd = "rooted:x:1:1::/no:/no\nroot:x:0:0:root:/home:/bin/bash\n";
        let file = "# A=comment\nPATH=\"/a b\"\n export B='$HOME'\nC=x=y\nD=\nnonsense\n=1\n";
        assert_eq!(
            variables(&Login::parse(passwd, file)),
            "B=$HOME;C=x=y;D=;HOME=/home;LANG=C.UTF-8;LOGNAME=root;PATH=/a b;PWD=/home;SHELL=/bin/bash;USER=root"
        );
    }

    #[test]
    fn a_system_without_accounts_has_a_root() {
        let login = Login::parse("", "");
        assert_eq!(login.home, Path::new("/root"));
        assert_eq!(login.shell, "/bin/sh");
    }

    #[test]
    fn the_callers_variables_override_the_account_but_not_the_environment_file() {
        let inherited = [
            ("HOME", "/home/ann"),
            ("LANG", "ga_IE"),
            ("NEEDED", "no"),
            ("PATH", "/venv/bin"),
            ("PWD", "/link"),
        ];
        let root = RootSettings {
            working_folder: Some("/project".into()),
            environment: inherited.map(|(a, b)| (a.into(), b.into())).into(),
            ..RootSettings::new(RootKind::Host)
        };
        let login = Login::new("", "NEEDED=yes", Some(root));
        assert_eq!(login.home, Path::new("/project"));
        assert_eq!(
            variables(&login),
            "HOME=/home/ann;LANG=ga_IE;LOGNAME=root;NEEDED=yes;PATH=/venv/bin:/usr/sbin;PWD=/project;SHELL=/bin/sh;USER=root"
        );
    }
}
