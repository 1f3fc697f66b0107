// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the host tells a guest about a root that `--root` names, in the file [`PATH`].
//!
//! The file holds `KEY=value` records. Each ends with a NUL, because paths and variables may hold
//! any other byte. The variables may be secret, so only root can read the file, no error quotes it,
//! and [`RootSettings`] has no `Debug`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{bail, Context, Result};

/// Where the settings are in a guest. A guest on the standard root has no such file.
pub const PATH: &str = "/etc/cnuas/root.conf";

/// Where a root comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootKind {
    /// An OCI image, which is the guest's first disk.
    Image,
    /// A folder of the host, through virtiofs.
    Folder,
    /// The host's own root, through virtiofs.
    Host,
}

/// How to mount the user's root, and how jobs start on it.
#[derive(Clone, PartialEq, Eq)]
pub struct RootSettings {
    /// Where the root comes from.
    pub kind: RootKind,
    /// The folders at which another of the host's file systems begins, outermost first.
    pub submounts: Vec<PathBuf>,
    /// A second place at which to mount `/share`.
    pub share_path: Option<PathBuf>,
    /// Where jobs start, if not in root's home.
    pub working_folder: Option<PathBuf>,
    /// The variables of the lab's caller, or of the image.
    pub environment: BTreeMap<OsString, OsString>,
}

impl RootSettings {
    /// The settings of a root that needs nothing special.
    pub fn new(kind: RootKind) -> Self {
        Self {
            kind,
            submounts: Vec::new(),
            share_path: None,
            working_folder: None,
            environment: BTreeMap::new(),
        }
    }

    /// Reads [`PATH`] below the folder `top`. Returns `None` for the standard root.
    pub fn read(top: &str) -> Result<Option<Self>> {
        match fs::read(format!("{top}{PATH}")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Self::decode(&bytes?).map(Some),
        }
    }

    /// The content of the file.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::from(match self.kind {
            RootKind::Image => "KIND=image\0",
            RootKind::Folder => "KIND=folder\0",
            RootKind::Host => "KIND=host\0",
        });
        let mut add = |key: &str, value: &[u8]| {
            bytes.extend([key.as_bytes(), b"=", value, b"\0"].concat());
        };
        for (key, paths) in [
            ("SUBMOUNT", self.submounts.as_slice()),
            ("SHARE_PATH", self.share_path.as_slice()),
            ("WORKING_FOLDER", self.working_folder.as_slice()),
        ] {
            for path in paths {
                add(key, path.as_os_str().as_bytes());
            }
        }
        for (name, value) in &self.environment {
            add("VARIABLE", &[name.as_bytes(), value.as_bytes()].join(&b'='));
        }
        bytes
    }

    /// Reads what [`RootSettings::encode`] has written.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut records = bytes.split(|&byte| byte == 0);
        let mut settings = Self::new(match records.next() {
            Some(b"KIND=image") => RootKind::Image,
            Some(b"KIND=folder") => RootKind::Folder,
            Some(b"KIND=host") => RootKind::Host,
            _ => bail!("{PATH} names no kind of root"),
        });
        for record in records.filter(|it| !it.is_empty()) {
            let (key, value) = split_assignment(record)?;
            match key.as_bytes() {
                b"SUBMOUNT" => settings.submounts.push(value.into()),
                b"SHARE_PATH" => settings.share_path = Some(value.into()),
                b"WORKING_FOLDER" => settings.working_folder = Some(value.into()),
                b"VARIABLE" => {
                    let (name, value) = split_assignment(value.as_bytes())?;
                    settings.environment.insert(name.into(), value.into());
                }
                _ => bail!("{PATH} holds an unknown key"),
            }
        }
        Ok(settings)
    }
}

fn split_assignment(text: &[u8]) -> Result<(&OsStr, &OsStr)> {
    let mut parts = text.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let pair = parts.next().zip(parts.next());
    pair.with_context(|| format!("{PATH} holds a record with no value"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_but_nul_reach_the_guest() {
        let awkward = OsStr::from_bytes(b"a=b\n\xff \"c\"");
        let settings = RootSettings {
            kind: RootKind::Host,
            submounts: vec!["/home".into(), awkward.into()],
            share_path: Some(awkward.into()),
            working_folder: Some(awkward.into()),
            environment: [("A".into(), awkward.into()), ("EMPTY".into(), "".into())].into(),
        };
        assert!(RootSettings::decode(&settings.encode()).unwrap() == settings);
    }

    #[test]
    fn an_error_does_not_quote_the_file() {
        for text in ["secret", "KIND=host\0secret", "KIND=host\0secret=1"] {
            let error = RootSettings::decode(text.as_bytes()).err().unwrap();
            assert!(!format!("{error:?}").contains("secret"));
        }
    }
}
