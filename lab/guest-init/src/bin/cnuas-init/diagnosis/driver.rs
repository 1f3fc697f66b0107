// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks the kernel's side: the modules, the RDMA devices and their nodes, and the GPUs.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use cnuas_guest_init::diagnosis::{Cause, Finding};
use cnuas_guest_init::settings::GuestSettings;
use cnuas_guest_init::GPU_MODULE;

use crate::devices::Adapter;

/// The name of each adapter's device node, such as `uverbs0`, or the reason why one has none.
pub fn devices(settings: &GuestSettings) -> Result<Vec<OsString>, Finding> {
    for module in ["cnuas_net", "cnuas_ib"] {
        check_module(settings, module)?;
    }
    let node = |adapter: &Adapter| {
        let address = adapter.pci_address();
        let folder = fs::read_dir(format!("/sys/bus/pci/devices/{address}/infiniband_verbs"));
        let entry = folder.ok().and_then(|folder| folder.flatten().next());
        let name = entry.map(|entry| entry.file_name());
        name.ok_or_else(|| Finding::new(Cause::NoRdmaDevice, address))
    };
    Adapter::all(settings).iter().map(node).collect()
}

/// Checks that each of the guest's GPUs has its device node.
pub fn gpu_faults(settings: &GuestSettings) -> Vec<Finding> {
    if settings.gpus > 0
        && let Err(finding) = check_module(settings, GPU_MODULE)
    {
        return vec![finding];
    }
    let missing = settings.gpu_files().filter(|it| !Path::new(it).exists());
    missing.map(|it| Finding::new(Cause::NoGpu, it)).collect()
}

fn check_module(settings: &GuestSettings, module: &str) -> Result<(), Finding> {
    let cause = match settings.driver {
        true => Cause::NoModule,
        false => Cause::DriverNotWanted,
    };
    let is_loaded = Path::new("/sys/module").join(module).exists();
    is_loaded.then_some(()).ok_or(Finding::new(cause, module))
}

/// Checks that anybody can open the nodes of `devices`, and that of the connection manager.
pub fn node_faults(devices: &[OsString]) -> Vec<Finding> {
    const OTHERS_READ_AND_WRITE: u32 = 0o006;
    let fault = |name: OsString| {
        let path = Path::new("/dev/infiniband").join(name);
        let cause = match fs::metadata(&path) {
            Ok(node) if node.file_type().is_char_device() => {
                let is_private = node.mode() & OTHERS_READ_AND_WRITE != OTHERS_READ_AND_WRITE;
                is_private.then_some(Cause::PrivateDeviceNode)?
            }
            _ => Cause::NoDeviceNode,
        };
        Some(Finding::new(cause, path.display()))
    };
    let names = devices.iter().cloned().chain(["rdma_cm".into()]);
    names.filter_map(fault).collect()
}
