// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel that a lab's guests boot.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::start::Startup;
use crate::{KernelChoice, Plan, Result};

/// A kernel that is built, with all that goes with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kernel {
    /// The file that QEMU boots.
    pub image: PathBuf,
    /// An ext4 image with the kernel's `/usr/lib/modules` and `/boot`. Guests lay it over any root.
    pub disk: PathBuf,
    /// The trees that go into the initramfs, in order. They hold our modules for this kernel.
    pub overlays: Vec<PathBuf>,
}

/// Finds the kernel that `plan` asks for, and builds it first if need be.
pub fn prepare(startup: &Startup, plan: &Plan) -> Result<Kernel> {
    let (manifest, choice) = (startup.manifest, &plan.kernel);
    let mut overlays = manifest.overlays.clone();
    if *choice == KernelChoice::Standard {
        return Ok(Kernel {
            image: manifest.kernel.clone(),
            disk: manifest.kernel_disk.clone(),
            overlays,
        });
    }
    let folder = build(startup, plan)?;
    // The modules in this overlay replace those for the standard kernel.
    overlays.push(folder.join("guest"));
    Ok(Kernel {
        image: folder.join("bzImage"),
        disk: folder.join("kernel.ext4"),
        overlays,
    })
}

/// Runs the kernel builder, and returns the folder that it has filled.
fn build(startup: &Startup, plan: &Plan) -> Result<PathBuf> {
    let choice = &plan.kernel;
    let Some(builder) = &startup.manifest.kernel_builder else {
        bail!(
            Installation,
            "this installation has only the standard kernel; for --kernel {choice}, run \
             `make build` in a checkout of Cnuas, and use its build/bin/cnuas"
        );
    };
    let mut command = builder.command();
    command.arg(choice.to_string()).args(&plan.kernel_config);
    match (startup.run_builder("the kernel builder", command)?, choice) {
        (Some(folder), _) => Ok(folder.into()),
        (None, KernelChoice::Source(_)) => {
            bail!(InvalidInput, "cannot build the kernel in {choice}")
        }
        (None, _) => bail!(Installation, "cannot build the {choice} kernel"),
    }
}
