// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command line of the `ssh` that guests get on a user's own root.
//!
//! It has OpenSSH's syntax. Options that tune encryption, authentication or logging are accepted and
//! ignored. Options that ask for a service which we lack, such as forwarding, are refused.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};

const USAGE: &str = "usage: ssh [OPTION...] [root@]GUEST [COMMAND...]";
const IGNORED_FLAGS: &str = "246ACKMXYagkqvxy";
/// The port is among these: the lab's key must go to no port but the agent's.
const IGNORED_WITH_VALUE: &str = "BEFIPSbceimp";
const REFUSED_KEYWORDS: [&str; 4] = [
    "dynamicforward",
    "localforward",
    "remotecommand",
    "remoteforward",
];

/// What `ssh` is asked to do.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SshOptions {
    /// The peer's name or address.
    pub host: String,
    /// The command's words, joined by spaces. Without a command, the peer runs root's login shell.
    pub line: Option<OsString>,
    /// Whether the command gets a terminal.
    pub terminal: TerminalChoice,
    /// `-n`: the command gets no input.
    pub no_input: bool,
    /// `-f`: return once the command has been sent, and carry its output in the background.
    pub background: bool,
    /// `-o ConnectTimeout=SECONDS`.
    pub connect_timeout: Option<Duration>,
}

/// When a command gets a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TerminalChoice {
    /// Only a login shell does, and only if standard input is a terminal.
    #[default]
    ForLogin,
    /// `-t`: if standard input is a terminal.
    IfLocal,
    /// `-tt`.
    Always,
    /// `-T`.
    Never,
}

impl SshOptions {
    /// Reads the arguments. Options may stand before and after the host, up to the command or `--`.
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let (mut options, mut host) = (Self::default(), None);
        let mut words = arguments.iter().peekable();
        let mut takes_options = true;
        loop {
            let is_option = |word: &&OsString| matches!(word.as_bytes(), [b'-', _, ..]);
            match words.next_if(|word| takes_options && is_option(word)) {
                Some(word) if word == "--" => takes_options = false,
                Some(word) => options.take_letters(&word.to_string_lossy(), &mut words)?,
                None if host.is_none() => {
                    host = Some(words.next().context(USAGE)?.to_string_lossy())
                }
                None => break,
            }
        }
        let host = host.unwrap_or_default();
        let (user, host) = host.rsplit_once('@').unwrap_or(("root", &host));
        check_user(user)?;
        if options.host.is_empty() {
            options.host = host.into();
        }
        let command: Vec<_> = words.map(OsString::as_os_str).collect();
        options.line = Some(command.join(OsStr::new(" "))).filter(|it| !it.is_empty());
        Ok(options)
    }

    /// Reads one word of options, such as `-xnl`. The last letter may take the next word as its value.
    fn take_letters<'a>(
        &mut self,
        word: &str,
        words: &mut impl Iterator<Item = &'a OsString>,
    ) -> Result<()> {
        let mut letters = word.chars();
        letters.next();
        while let Some(letter) = letters.next() {
            let mut value = || match letters.by_ref().collect::<String>() {
                rest if !rest.is_empty() => anyhow::Ok(rest),
                _ => {
                    let next = words
                        .next()
                        .with_context(|| format!("-{letter} needs a value"))?;
                    Ok(next.to_string_lossy().into())
                }
            };
            match letter {
                'f' => (self.background, self.no_input) = (true, true),
                'l' => check_user(&value()?)?,
                'n' => self.no_input = true,
                'o' => self.take_keyword(&value()?)?,
                's' => bail!("the lab's ssh has no subsystems; for scp, add -O"),
                'T' => self.terminal = TerminalChoice::Never,
                't' => {
                    self.terminal = match self.terminal {
                        TerminalChoice::IfLocal | TerminalChoice::Always => TerminalChoice::Always,
                        _ => TerminalChoice::IfLocal,
                    }
                }
                _ if IGNORED_FLAGS.contains(letter) => {}
                _ if IGNORED_WITH_VALUE.contains(letter) => _ = value()?,
                _ => {
                    bail!("the lab's ssh only runs commands, and has no option -{letter}\n{USAGE}")
                }
            }
        }
        Ok(())
    }

    /// Reads the value of `-o`: `Keyword=value` or `Keyword value`.
    fn take_keyword(&mut self, text: &str) -> Result<()> {
        let is_separator = |it: char| it == '=' || it.is_whitespace();
        let (keyword, value) = text.trim().split_once(is_separator).unwrap_or((text, ""));
        let value = value.trim_start_matches(is_separator).trim_matches('"');
        match keyword.to_ascii_lowercase().as_str() {
            _ if value == "none" => {}
            "connecttimeout" => {
                let seconds = value.trim_end_matches('s').parse::<u32>();
                let seconds =
                    seconds.with_context(|| format!("{text:?} is not a number of seconds"))?;
                self.connect_timeout = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
            }
            "hostname" => self.host = value.into(),
            "stdinnull" => self.no_input |= value == "yes",
            "user" => check_user(value)?,
            other if REFUSED_KEYWORDS.contains(&other) => {
                bail!("the lab's ssh only runs commands, and has no option {keyword}")
            }
            _ => {}
        }
        Ok(())
    }

    /// The peer's address, given the text of `/etc/hosts`. The C library's resolver would load the
    /// root's own plug-ins, which a static program cannot do safely.
    pub fn address(&self, hosts: &str) -> Result<IpAddr> {
        let listed = hosts.lines().find_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?.parse().ok()?;
            words
                .any(|name| name.eq_ignore_ascii_case(&self.host))
                .then_some(address)
        });
        let address = self.host.parse().ok().or(listed);
        address.with_context(|| format!("there is no host {:?} in /etc/hosts", self.host))
    }
}

fn check_user(user: &str) -> Result<()> {
    ensure!(
        user == "root",
        "the lab's ssh logs in only as root, and not as {user:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes words with `|` between them.
    fn parse(words: &str) -> Result<SshOptions> {
        SshOptions::parse(&words.split('|').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn the_options_of_launchers_and_scripts_leave_the_host_and_the_command() {
        for words in [
            "-x|vm-b|ls|-l  'a'",
            "-2|-a|-x|-lroot|vm-b|ls -l  'a'",
            "-qxp22|-i|key|-l|root|root@vm-b|ls|-l||'a'",
            "-o|StrictHostKeyChecking no|-oUser=root|-oRemoteCommand=none|--|vm-b|ls -l  'a'",
            "vm-b|-p|2222|-o|BatchMode=yes|--|ls -l  'a'",
            "-o|HostName = vm-b|alias|ls -l  'a'",
        ] {
            let expected = SshOptions {
                host: "vm-b".into(),
                line: Some("ls -l  'a'".into()),
                ..SshOptions::default()
            };
            assert_eq!(parse(words).unwrap(), expected, "{words}");
        }
    }

    #[test]
    fn the_options_that_matter_are_kept() {
        let options = parse("-ftt|-oconnecttimeout=5|vm-b").unwrap();
        assert!(options.background && options.no_input && options.line.is_none());
        assert_eq!(options.terminal, TerminalChoice::Always);
        assert_eq!(options.connect_timeout, Some(Duration::from_secs(5)));
        assert_eq!(parse("--|vm-b|-n").unwrap().line.unwrap(), "-n");
    }

    #[test]
    fn what_cannot_be_done_is_refused_by_name() {
        for (words, complaint) in [
            ("-x", "usage"),
            ("vm-b|-l", "-l needs a value"),
            ("ann@vm-b", "\"ann\""),
            ("-l|ann|vm-b", "\"ann\""),
            ("-oUser=ann|vm-b", "\"ann\""),
            ("-L|1:a:2|vm-b", "no option -L"),
            ("-oLocalForward=1 a:2|vm-b", "no option LocalForward"),
            ("-oConnectTimeout=soon|vm-b", "seconds"),
            ("-s|vm-b|sftp", "-O"),
        ] {
            let error = parse(words).unwrap_err().to_string();
            assert!(error.contains(complaint), "{words}: {error}");
        }
    }

    #[test]
    fn a_host_is_an_address_or_a_whole_name_in_the_hosts_file() {
        let hosts =
            "# 192.0.2.9 vm-b\n198.18.1.2 vm-b.cnuas1\n192.0.2.2\tvm-b vm-b.cnuas0 # vm-c\n";
        let address = |host| parse(host)?.address(hosts).map(|it| it.to_string());
        assert_eq!(address("VM-B").unwrap(), "192.0.2.2");
        assert_eq!(address("vm-b.cnuas1").unwrap(), "198.18.1.2");
        assert_eq!(address("2001:db8::2").unwrap(), "2001:db8::2");
        assert!(address("vm-c").is_err());
    }
}
