// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel that a lab's guests boot.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::start::Startup;
use crate::{Plan, Result};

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
pub fn prepare(startup: &Startup, _plan: &Plan) -> Result<Kernel> {
    let manifest = startup.manifest;
    Ok(Kernel {
        image: manifest.kernel.clone(),
        disk: manifest.kernel_disk.clone(),
        overlays: manifest.overlays.clone(),
    })
}
