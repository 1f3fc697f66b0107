// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of labs and guests, and the addresses that follow from a guest's name.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{ensure, Context, Error, Result};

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

/// A guest's place in its lab: 0 for `vm-a`, and always below [`Vm::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vm(u8);

impl Vm {
    /// The most guests in a lab: the switch's ports for hosts.
    pub const MAX: u8 = 8;
    pub const FIRST: Self = Self(0);

    /// The first `count` guests.
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (0..count.min(Self::MAX)).map(Self)
    }

    /// Its port on the switch.
    pub fn port(self) -> u8 {
        self.0
    }

    /// The last part of each of its addresses.
    fn host(self) -> u8 {
        self.0 + 1
    }

    pub fn mac(self) -> String {
        format!("02:43:4e:00:00:{:02x}", self.host())
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.host())
    }

    pub fn address6(self) -> Ipv6Addr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.host().into())
    }

    pub fn virtio_mac(self) -> String {
        format!("02:43:4e:00:01:{:02x}", self.host())
    }

    pub fn virtio_address(self) -> Ipv4Addr {
        Ipv4Addr::new(198, 51, 100, self.host())
    }
}

impl FromStr for Vm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::all(Self::MAX)
            .find(|vm| vm.to_string().eq_ignore_ascii_case(text.trim()))
            .context("guests are named vm-a to vm-h")
    }
}

impl fmt::Display for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vm-{}", char::from(b'a' + self.0))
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
    fn addresses_follow_from_the_name() {
        let vm: Vm = "VM-H\r".parse().unwrap();
        assert_eq!(vm.to_string(), "vm-h");
        assert_eq!(vm.port(), 7);
        assert_eq!(vm.mac(), "02:43:4e:00:00:08");
        assert_eq!(vm.address().to_string(), "192.0.2.8");
        assert_eq!(vm.address6().to_string(), "2001:db8::8");
    }

    #[test]
    fn other_guest_names_are_refused() {
        for text in ["", "a", "vm-", "vm-i", "vm-aa", "vm-1"] {
            assert!(text.parse::<Vm>().is_err(), "{text}");
        }
    }
}
