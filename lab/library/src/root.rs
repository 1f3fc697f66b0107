// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The root file system that a lab's guests boot on.

use std::path::PathBuf;

use crate::start::Startup;
use crate::{Plan, Result};

/// The path of an image that holds the plan's packages. Runs the image builder if need be.
pub fn prepare(startup: &Startup, plan: &Plan) -> Result<PathBuf> {
    let (manifest, packages) = (startup.manifest, plan.packages.as_slice());
    if let (Some(image), []) = (&manifest.image, packages) {
        return Ok(image.clone());
    }
    let mut command = manifest.image_builder.command();
    command.args(packages);
    match (startup.run_builder("the image builder", command)?, packages) {
        (Some(image), _) => Ok(image.into()),
        (None, []) => bail!(Installation, "cannot build the guests' image"),
        (None, _) => bail!(InvalidInput, "cannot build an image with those packages"),
    }
}
