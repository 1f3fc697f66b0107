// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The root file system that a lab's guests boot on. `docs/roots.md` describes each kind.

mod architecture;
mod host;
mod oci;
mod tool;

use std::path::{Path, PathBuf};

use cnuas_guest_init::root_settings::{RootKind, RootSettings};
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::start::Startup;
use crate::{share, Plan, Progress, Result, Root};

/// A root that is ready to boot. It has no `Debug`, because its settings may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct RootImage {
    pub source: RootSource,
    /// The encoded [`RootSettings`], unless this is the standard root.
    pub settings: Option<Vec<u8>>,
}

/// How a root reaches a guest, which lays a writable layer over it.
#[derive(Serialize, Deserialize)]
pub enum RootSource {
    /// An ext4 image, as a read-only disk.
    Disk(PathBuf),
    /// A folder, through a read-only virtiofsd.
    Folder(PathBuf),
}

/// Checks the root that `plan` asks for, and builds its image first if need be.
pub fn prepare(startup: &Startup, plan: &Plan) -> Result<RootImage> {
    let prepared = match &plan.root {
        Root::Standard => {
            return Ok(RootImage {
                source: RootSource::Disk(standard_image(startup, &plan.packages)?),
                settings: None,
            })
        }
        Root::Host => host::settings(plan.share.as_deref())
            .and_then(|settings| from_folder(startup, Path::new("/"), settings)),
        Root::Folder(folder) => from_folder(startup, folder, RootSettings::new(RootKind::Folder)),
        Root::Image(image) => oci::prepare(startup, image),
    };
    prepared.context(format_args!("cannot use {} as the root", plan.root))
}

fn from_folder(startup: &Startup, folder: &Path, settings: RootSettings) -> Result<RootImage> {
    architecture::check_folder(folder)?;
    let confinement = share::root_confinement(startup.lab.host(), folder);
    if settings.kind == RootKind::Host && !confinement.is_supported() {
        let warning = "this host's kernel has no Landlock, so a guest that tries to can read the \
                       host's /proc and /run, and the folders of your labs";
        (startup.progress)(Progress::Warning(warning.into()));
    }
    Ok(RootImage {
        source: RootSource::Folder(folder.into()),
        settings: Some(settings.encode()),
    })
}

/// The path of the lab's own image, with `packages`. Runs the image builder if need be.
pub fn standard_image(startup: &Startup, packages: &[String]) -> Result<PathBuf> {
    let manifest = startup.manifest;
    if let (Some(image), []) = (&manifest.image, packages) {
        return Ok(image.clone());
    }
    let mut command = manifest.image_builder()?.command();
    command.args(packages);
    match (startup.run_builder("the image builder", command)?, packages) {
        (Some(image), _) => Ok(image.into()),
        (None, []) => bail!(Installation, "cannot build the guests' image"),
        (None, _) => bail!(InvalidInput, "cannot build an image with those packages"),
    }
}
