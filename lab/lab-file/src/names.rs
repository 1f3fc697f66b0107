// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of labs, guests, switches and ports.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{ensure, Context, Error, Result};
use serde::{Deserialize, Serialize};

/// A lab's name, in lower case. It is safe in a file name and in a shell command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabName(String);

impl Default for LabName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for LabName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        if name.is_empty() {
            return Ok(Self::default());
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            name.len() <= 32 && name.chars().all(allowed) && !name.starts_with('-'),
            "a lab's name is up to 32 letters, digits, '-' and '_', and does not start with '-'"
        );
        Ok(Self(name))
    }
}

impl fmt::Display for LabName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a guest, a simulated host or a switch, in lower case. It is a valid host name, and safe in a shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// What the switch at `index` is called unless a file says otherwise.
    pub fn of_switch(index: usize) -> Self {
        Self(match index {
            0 => "switch".into(),
            _ => format!("switch{}", index + 1),
        })
    }

    /// What the simulated host at `index` is called unless a file says otherwise.
    pub fn of_host(index: usize) -> Self {
        Self(format!("host{}", index + 1))
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        ensure!(
            name.len() <= 32
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
                && !name.ends_with('-'),
            "{text:?} is not a name: a letter, then up to 31 letters, digits and inner hyphens"
        );
        ensure!(
            !["all", "localhost"].contains(&&*name),
            "the name {name} is reserved"
        );
        Ok(Self(name))
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Ports as a user writes them: `3`, `all`, `rack2:3`, `rack2:all`, `vm-a` or `vm-a:1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortName {
    /// A name alone. A guest's name means the ports of all its adapters. Where a lab file plugs in
    /// a cable, a switch's name means any free port of that switch.
    Named(Name),
    /// An optional name, and then a number or `None` for `all`. The number is a port's if the name
    /// is a switch's or is missing, and an adapter's if the name is a guest's.
    Numbered(Option<Name>, Option<u8>),
}

impl PortName {
    /// The name `all`.
    pub const ALL: Self = Self::Numbered(None, None);
}

impl FromStr for PortName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (switch, port) = match text.split_once(':') {
            Some((switch, port)) => (Some(switch.parse()?), port.trim()),
            None => (None, text.trim()),
        };
        let number = port.parse().ok();
        if number.is_some() || port.eq_ignore_ascii_case("all") {
            return Ok(Self::Numbered(switch, number));
        }
        let name = text.parse().ok().map(Self::Named);
        name.with_context(|| format!("{text:?} is not a port, like 3, all, rack2:3 or vm-a"))
    }
}

/// A guest's position in its lab: 0 for the first, and always below [`GuestIndex::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestIndex(u8);

impl GuestIndex {
    /// The most guests in a lab: one for each letter.
    pub const MAX: u8 = 26;
    /// The index of `vm-a`.
    pub const FIRST: Self = Self(0);

    /// Every possible index, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::MAX).map(Self)
    }

    /// What the guest is called unless a file says otherwise.
    pub fn default_name(self) -> Name {
        Name(format!("vm-{}", char::from(b'a' + self.0)))
    }

    /// The last part of each of the guest's addresses: 1 for `vm-a`.
    pub(crate) fn host_number(self) -> u8 {
        self.0 + 1
    }

    /// The MAC address of the guest's end of the link that `--virtio-link` adds.
    pub fn virtio_mac(self) -> String {
        format!("02:43:4e:00:01:{:02x}", self.host_number())
    }

    /// The guest's IPv4 address on the link that `--virtio-link` adds.
    pub fn virtio_address(self) -> Ipv4Addr {
        Ipv4Addr::new(198, 51, 100, self.host_number())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lab_name_is_read_as_people_type_it() {
        let read = |text: &str| text.parse::<LabName>().unwrap().to_string();
        assert_eq!(read(" My-Lab_2\r\n"), "my-lab_2");
        assert_eq!(read(""), "default");
        assert_eq!(read(&"x".repeat(32)).len(), 32);
    }

    #[test]
    fn a_lab_name_cannot_be_a_path_or_an_option() {
        for text in ["..", "a/b", "a b", "a,b", "-x", "é", &"x".repeat(33)] {
            assert!(text.parse::<LabName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_is_a_host_name_that_no_port_could_be_taken_for() {
        assert_eq!("VM-H\r".parse::<Name>().unwrap().to_string(), "vm-h");
        let long = "x".repeat(33);
        for text in ["", "7", "ALL", "vm-", "a b", "a:1", "$(x)", "é", &long] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn ports_are_named_in_four_ways() {
        let name = |text: &str| text.parse::<Name>().unwrap();
        for (text, expected) in [
            (" 3", PortName::Numbered(None, Some(3))),
            ("ALL", PortName::Numbered(None, None)),
            ("Rack2: 8", PortName::Numbered(Some(name("rack2")), Some(8))),
            ("rack2:all", PortName::Numbered(Some(name("rack2")), None)),
            ("vm-a", PortName::Named(name("vm-a"))),
        ] {
            assert_eq!(text.parse::<PortName>().unwrap(), expected);
        }
        for text in ["", "256", "-1", "a:b", ":1", "a:1:2"] {
            assert!(text.parse::<PortName>().is_err(), "{text}");
        }
    }
}
