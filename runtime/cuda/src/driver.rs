// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cuInit`, and the list of GPUs that it makes.

use std::ffi::{c_int, c_uint};
use std::io::{stderr, Write};
use std::process;
use std::sync::OnceLock;

use cnuasdev_client::Gpu;

use crate::device::Device;
use crate::error::{require, Error, Result};

/// The newest release of CUDA whose functions this library knows: 13.5.
pub const VERSION: c_int = 13050;

struct Driver {
    process: u32,
    devices: Vec<Device>,
}

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

pub fn init(flags: c_uint) -> Result {
    require(flags == 0, Error::INVALID_VALUE)?;
    DRIVER.get_or_init(|| {
        // CUDA's errors cannot name such causes as a bad variable in the environment.
        let gpus = Gpu::all().inspect_err(|cause| drop(writeln!(stderr(), "CnuasGPU: {cause}")))?;
        let devices = gpus.map(Device::new).collect::<Result<Vec<_>>>()?;
        require(!devices.is_empty(), Error::NO_DEVICE)?;
        let process = process::id();
        Ok(Driver { process, devices })
    });
    devices().map(drop)
}

/// The GPUs, if `cuInit` has succeeded in this process.
///
/// As with CUDA, the child of a process that has called `cuInit` can use no GPU. The child's copies
/// of our tables name its parent's objects, and may be locked by threads that the child lacks.
pub fn devices() -> Result<&'static [Device]> {
    let driver = DRIVER.get().ok_or(Error::NOT_INITIALIZED)?;
    let driver = driver.as_ref().map_err(|&error| error)?;
    require(driver.process == process::id(), Error::NOT_INITIALIZED)?;
    Ok(&driver.devices)
}

/// The GPU that a `CUdevice` names, which is its index.
pub fn device(index: c_int) -> Result<&'static Device> {
    let device = devices()?.iter().find(|device| device.gpu.index() == index);
    device.ok_or(Error::INVALID_DEVICE)
}
