// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the host tells a guest about itself, as `NAME=value` lines in the file [`PATH`].

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::{env, fmt};

use anyhow::{bail, Context, Error, Result};

use crate::GPU_MODULE;

/// Where the settings are in a guest.
pub const PATH: &str = "/etc/cnuas/guest.conf";

/// The variable that lists the dynamic loader's first folders.
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The state that an adapter's link can reach, given the switches' settings when the guest started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedLink {
    /// The cable is pulled.
    Down,
    /// No subnet manager is on, so an InfiniBand port stays in Init.
    Unmanaged,
    /// The port becomes active on either link layer.
    Managed,
}

/// The settings of one adapter, written like `ADAPTER=managed 192.0.2.1 2001:db8::1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdapterSettings {
    /// What `cnuas-load` waits for.
    pub link: ExpectedLink,
    /// The IPv4 address.
    pub address: Ipv4Addr,
    /// The IPv6 address.
    pub address6: Ipv6Addr,
}

/// One guest's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestSettings {
    /// The host name.
    pub name: String,
    /// The adapters, from `cnuas0` on.
    pub adapters: Vec<AdapterSettings>,
    /// The standard name of an RDMA device is this and its adapter's index.
    pub rdma_prefix: String,
    /// How many GPUs there are.
    pub gpus: u8,
    /// The folders that come first on each command's `LD_LIBRARY_PATH`.
    pub library_folders: Vec<String>,
    /// The names and values of variables that a command gets unless it has its own.
    pub default_variables: Vec<(String, String)>,
    /// The guest's address on the direct virtio-net link, if there is one.
    pub virtio_address: Option<Ipv4Addr>,
    /// Whether init loads the modules.
    pub driver: bool,
    /// Whether there is a folder to mount at `/share`.
    pub share: bool,
    /// Whether the root is the lab's own image, and not one that `--root` names.
    pub standard_root: bool,
    /// Whether commands in this guest may set the lab's faults.
    pub guest_faults: bool,
}

impl GuestSettings {
    /// The variables to set for a command. `given` looks up those that it would otherwise get.
    pub fn variables(&self, given: impl Fn(&str) -> Option<OsString>) -> Vec<(&str, OsString)> {
        let defaults = self.default_variables.iter();
        let defaults = defaults.filter(|(name, _)| given(name).is_none());
        let path = self.library_path(given(LIBRARY_PATH).as_deref());
        defaults
            .map(|(name, value)| (name.as_str(), value.into()))
            .chain(path.map(|path| (LIBRARY_PATH, path)))
            .collect()
    }

    /// The `given` value of `LD_LIBRARY_PATH` with our folders, unless it needs no change.
    fn library_path(&self, given: Option<&OsStr>) -> Option<OsString> {
        // The dynamic loader would take an empty entry for the working folder.
        let given = given.filter(|it| !it.is_empty());
        let mut missing: Vec<_> = self.library_folders.iter().map(OsStr::new).collect();
        missing.retain(|&ours| !given.iter().flat_map(env::split_paths).any(|it| it == ours));
        (!missing.is_empty()).then(|| {
            missing.extend(given);
            missing.join(OsStr::new(":"))
        })
    }

    /// The paths of the GPUs' device files.
    pub fn gpu_files(&self) -> impl Iterator<Item = String> {
        (0..self.gpus).map(|index| format!("/dev/{GPU_MODULE}{index}"))
    }
}

impl fmt::Display for GuestSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "NAME={}", self.name)?;
        for adapter in &self.adapters {
            let link = match adapter.link {
                ExpectedLink::Down => "down",
                ExpectedLink::Unmanaged => "unmanaged",
                ExpectedLink::Managed => "managed",
            };
            writeln!(f, "ADAPTER={link} {} {}", adapter.address, adapter.address6)?;
        }
        writeln!(f, "RDMA_PREFIX={}", self.rdma_prefix)?;
        writeln!(f, "GPUS={}", self.gpus)?;
        for folder in &self.library_folders {
            writeln!(f, "LIBRARY_FOLDER={folder}")?;
        }
        for (name, value) in &self.default_variables {
            writeln!(f, "DEFAULT_VARIABLE={name}={value}")?;
        }
        if let Some(address) = self.virtio_address {
            writeln!(f, "VIRTIO_ADDRESS={address}")?;
        }
        writeln!(f, "DRIVER={}\nSHARE={}", self.driver, self.share)?;
        writeln!(f, "STANDARD_ROOT={}", self.standard_root)?;
        writeln!(f, "GUEST_FAULTS={}", self.guest_faults)
    }
}

impl FromStr for GuestSettings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let values = |name: &'static str| {
            let lines = text.lines();
            lines.filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        };
        let value = |name| {
            let found = values(name).next();
            found.with_context(|| format!("{name} is not set"))
        };
        Ok(Self {
            name: value("NAME")?.into(),
            adapters: values("ADAPTER").map(str::parse).collect::<Result<_>>()?,
            rdma_prefix: value("RDMA_PREFIX").unwrap_or("cnuas").into(),
            gpus: value("GPUS").map_or(Ok(0), str::parse)?,
            library_folders: values("LIBRARY_FOLDER").map(String::from).collect(),
            default_variables: values("DEFAULT_VARIABLE")
                .filter_map(|assignment| assignment.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            virtio_address: value("VIRTIO_ADDRESS").ok().map(str::parse).transpose()?,
            driver: value("DRIVER")?.parse()?,
            share: value("SHARE")?.parse()?,
            standard_root: value("STANDARD_ROOT")?.parse()?,
            guest_faults: value("GUEST_FAULTS")?.parse()?,
        })
    }
}

impl FromStr for AdapterSettings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [link, address, address6] = text.split(' ').collect::<Vec<_>>()[..] else {
            bail!("ADAPTER cannot be {text}");
        };
        Ok(Self {
            link: match link {
                "down" => ExpectedLink::Down,
                "unmanaged" => ExpectedLink::Unmanaged,
                "managed" => ExpectedLink::Managed,
                other => bail!("an adapter's link cannot be {other}"),
            },
            address: address.parse()?,
            address6: address6.parse()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "NAME=vm-a\nADAPTER=managed 192.0.2.1 2001:db8::1\nDRIVER=true\n\
                         SHARE=false\nSTANDARD_ROOT=true\nGUEST_FAULTS=false\n";

    fn with_gpus() -> GuestSettings {
        GuestSettings {
            gpus: 2,
            library_folders: vec!["/cuda".into(), "/rocm".into()],
            default_variables: vec![("A".into(), "b=c".into())],
            ..PLAIN.parse().unwrap()
        }
    }

    #[test]
    fn settings_reach_the_guest_unchanged() {
        let settings: GuestSettings = with_gpus().to_string().parse().unwrap();
        assert_eq!(settings, with_gpus());
        assert!(settings
            .gpu_files()
            .eq(["/dev/cnuasgpu0", "/dev/cnuasgpu1"]));
    }

    #[test]
    fn a_commands_own_variable_overrides_a_default() {
        let (settings, path) = (with_gpus(), (LIBRARY_PATH, "/cuda:/rocm".into()));
        assert_eq!(
            settings.variables(|_| None),
            [("A", "b=c".into()), path.clone()]
        );
        assert_eq!(
            settings.variables(|name| (name == "A").then(OsString::new)),
            [path]
        );
    }

    #[test]
    fn library_folders_come_before_a_commands_own_unless_it_lists_them() {
        for (given, expected) in [
            (None, Some("/cuda:/rocm")),
            (Some(""), Some("/cuda:/rocm")),
            (Some("/mine"), Some("/cuda:/rocm:/mine")),
            (Some("/mine:/cuda"), Some("/rocm:/mine:/cuda")),
            (Some("/rocm:/cuda"), None),
        ] {
            let path = with_gpus().library_path(given.map(OsStr::new));
            assert_eq!(path, expected.map(OsString::from));
        }
        let plain: GuestSettings = PLAIN.parse().unwrap();
        assert_eq!(plain.library_path(Some("/mine".as_ref())), None);
    }
}
