// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a login gives root: a home, a shell and an environment.

use std::collections::BTreeMap;
use std::fs;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The folder, shell and environment with which a job starts.
pub struct Login {
    /// The working folder.
    pub home: String,
    /// The program that `vm shell` runs.
    pub shell: String,
    /// The whole environment.
    pub environment: BTreeMap<String, String>,
}

impl Login {
    /// Reads this system's files. One that is missing counts as empty.
    pub fn of_root() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&read("/etc/passwd"), &read("/etc/environment"))
    }

    /// Takes the texts of `/etc/passwd` and `/etc/environment`.
    pub fn parse(passwd: &str, environment: &str) -> Self {
        let account = passwd.lines().find(|line| line.starts_with("root:"));
        let field = |index| account?.split(':').nth(index).filter(|it| !it.is_empty());
        let (home, shell) = (field(5).unwrap_or("/root"), field(6).unwrap_or("/bin/sh"));
        let standard = [
            ("HOME", home),
            ("LOGNAME", "root"),
            ("PATH", PATH),
            ("PWD", home),
            ("SHELL", shell),
            ("USER", "root"),
        ];
        let variables = standard.into_iter().chain(common_variables(environment));
        Self {
            home: home.into(),
            shell: shell.into(),
            environment: variables
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        }
    }
}

/// The variables that every user gets, given the text of `/etc/environment`.
pub fn common_variables(environment: &str) -> BTreeMap<&str, &str> {
    let assignments = environment.lines().filter_map(assignment);
    [("LANG", "C.UTF-8")]
        .into_iter()
        .chain(assignments)
        .collect()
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

    #[test]
    fn the_environment_file_adds_to_a_login_and_overrides_it() {
        let passwd = "rooted:x:1:1::/no:/no\nroot:x:0:0:root:/home:/bin/bash\n";
        let file = "# A=comment\nPATH=\"/a b\"\n export B='$HOME'\nC=x=y\nD=\nnonsense\n=1\n";
        let login = Login::parse(passwd, file);
        let lines = login
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        assert_eq!(
            lines.collect::<Vec<_>>().join(";"),
            "B=$HOME;C=x=y;D=;HOME=/home;LANG=C.UTF-8;LOGNAME=root;PATH=/a b;PWD=/home;SHELL=/bin/bash;USER=root"
        );
    }

    #[test]
    fn a_system_without_accounts_has_a_root() {
        let login = Login::parse("", "");
        assert_eq!((&*login.home, &*login.shell), ("/root", "/bin/sh"));
    }
}
