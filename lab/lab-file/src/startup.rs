// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The key `startup`: commands that run in a guest once the lab has booted.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// The most that one command's words may take together.
const MAX_BYTES: usize = 64 * 1024;
const SHELL: [&str; 2] = ["/bin/sh", "-c"];

/// A program and its arguments. A file gives either a list of these words, or a script for the shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StartupCommand(Vec<String>);

impl StartupCommand {
    /// A command that runs `path` without arguments.
    pub(crate) fn program(path: &str) -> Self {
        Self(vec![path.into()])
    }

    /// The program and its arguments.
    pub fn words(&self) -> &[String] {
        &self.0
    }

    fn new<E: Error>(words: Vec<String>) -> Result<Self, E> {
        let cause = if words.first().is_none_or(String::is_empty) {
            "a start-up command must name a program".into()
        } else if words.iter().any(|word| word.contains('\0')) {
            "a start-up command cannot hold a zero byte".into()
        } else if words.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_BYTES {
            format!("a start-up command may take up to {} KiB", MAX_BYTES / 1024)
        } else {
            return Ok(Self(words));
        };
        Err(E::custom::<String>(cause))
    }
}

/// The command on one line, for messages.
impl fmt::Display for StartupCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.words() {
            [shell, option, script] if [shell, option] == SHELL => script.clone(),
            words => words.join(" "),
        };
        let lines: Vec<_> = text.trim().lines().map(str::trim).collect();
        f.write_str(&lines.join("; ").replace(char::is_control, " "))
    }
}

impl<'de> Deserialize<'de> for StartupCommand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CommandVisitor)
    }
}

struct CommandVisitor;

impl<'de> Visitor<'de> for CommandVisitor {
    type Value = StartupCommand;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a command, like \"modprobe nfs\" or [\"modprobe\", \"nfs\"]")
    }

    fn visit_str<E: Error>(self, script: &str) -> Result<StartupCommand, E> {
        // A file that was saved on Windows has CRLF in its multi-line strings too, and the shell
        // would take each CR for a part of the line's last word.
        let script = script.replace("\r\n", "\n");
        StartupCommand::new(
            SHELL
                .map(String::from)
                .into_iter()
                .chain([script])
                .collect(),
        )
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<StartupCommand, A::Error> {
        StartupCommand::new(Vec::deserialize(SeqAccessDeserializer::new(items))?)
    }
}

/// The value of the key: a list of commands, or one script.
#[derive(Default)]
pub(crate) struct StartupList(pub Vec<StartupCommand>);

impl<'de> Deserialize<'de> for StartupList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor).map(Self)
    }
}

struct ListVisitor;

impl<'de> Visitor<'de> for ListVisitor {
    type Value = Vec<StartupCommand>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a command in quotes, or a list of commands")
    }

    fn visit_str<E: Error>(self, script: &str) -> Result<Self::Value, E> {
        Ok(vec![CommandVisitor.visit_str(script)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }
}
