// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which root file system the guests get: `--root`, and the key `root`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};
use serde::{Deserialize, Serialize};

use crate::options;

/// How skopeo's names of images begin.
const TRANSPORTS: [&str; 9] = [
    "containers-storage:",
    "dir:",
    "docker:",
    "docker-archive:",
    "docker-daemon:",
    "oci:",
    "oci-archive:",
    "sif:",
    "tarball:",
];

/// The guests' root file system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Root {
    /// The lab's own Debian image.
    #[default]
    Standard,
    /// The host's own files. Jobs start in the folder and environment of the process that starts the
    /// lab. A plan holds neither, so it is safe to print.
    Host,
    /// The folder with this full path.
    Folder(PathBuf),
    /// An OCI image.
    Image(ImageName),
}

/// An image as skopeo names one, such as `docker://debian:12` or `oci:images:latest`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageName {
    /// The name, with its transport.
    pub name: String,
    /// Where a relative path in the name starts.
    pub folder: PathBuf,
}

impl Root {
    /// Reads a root as users write it. A relative path starts at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "give host, a folder or an image");
        if text.eq_ignore_ascii_case("standard") {
            Ok(Self::Standard)
        } else if text.eq_ignore_ascii_case("host") {
            Ok(Self::Host)
        } else if TRANSPORTS.iter().any(|it| text.starts_with(it)) {
            Ok(Self::Image(ImageName {
                name: text.into(),
                folder: options::folder(folder)?,
            }))
        } else {
            root_folder(text, &folder.join(text)).map(Self::Folder)
        }
    }

    /// Fails if a lab that has this root cannot also have the Debian `packages`.
    pub(crate) fn check_packages(&self, packages: &[String]) -> Result<()> {
        ensure!(
            packages.is_empty() || *self == Self::Standard,
            "--packages adds only to the standard root, and not to {self}; install them in that root"
        );
        Ok(())
    }
}

/// The full form of `path`, which the user has written as `text`. If the user seems to mean an image,
/// the error says how to name that.
fn root_folder(text: &str, path: &Path) -> Result<PathBuf> {
    if path.is_file() {
        bail!(
            "{text} is a file; name an image in it as oci-archive:{text} or docker-archive:{text}"
        );
    } else if path.join("oci-layout").exists() {
        bail!("{text} holds OCI images; name one as oci:{text} or oci:{text}:TAG");
    } else if path.try_exists().is_ok_and(|exists| !exists) {
        bail!(
            "there is no folder {text}; give host, a folder, or an image with its transport, such as \
             docker://debian:12 or docker-daemon:mine:latest"
        );
    }
    options::folder(path).with_context(|| format!("cannot use {text} as the root"))
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard => f.write_str("standard"),
            Self::Host => f.write_str("host"),
            Self::Folder(path) => path.display().fmt(f),
            Self::Image(image) => image.fmt(f),
        }
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_root_is_a_keyword_or_an_image_before_it_is_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let folder = &folder.path().canonicalize().unwrap();
        fs::create_dir(folder.join("host")).unwrap();
        let parse = |text| Root::parse(text, folder).unwrap();
        assert_eq!(parse(" Host\r"), Root::Host);
        assert_eq!(parse("standard"), Root::Standard);
        assert_eq!(parse("./host/"), Root::Folder(folder.join("host")));
        let (name, folder) = ("oci:host:1".into(), folder.clone());
        assert_eq!(parse("oci:host:1"), Root::Image(ImageName { name, folder }));
    }

    #[test]
    fn an_image_without_its_transport_is_told_the_spelling() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("oci-layout"), "").unwrap();
        for (text, remedy) in [
            ("debian:12", "such as docker://debian:12"),
            ("oci-layout", "docker-archive:oci-layout"),
            (".", "oci:.:TAG"),
            (" ", "give host"),
        ] {
            let error = Root::parse(text, folder.path()).unwrap_err().to_string();
            assert!(error.contains(remedy), "{error}");
        }
    }
}
