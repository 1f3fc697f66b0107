// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The keys `gpus`, `gpu_memory` and `gpu_compat`, at the top of the file and in a guest's table.

use cnuas_switch_settings::Text;
use toml::Spanned;

use super::{Diagnostic, FileTable, GuestTable};
use crate::gpu::{GpuCompat, GpuCount, GpuMemory, GpuOptions, GpuPlan};
use crate::options::Options;
use crate::plan::Plan;

type CompatKey = Option<Spanned<GpuCompat>>;

/// A guest's GPUs. Its own keys override the options, which override the keys at the file's top.
pub fn of_guest(
    file: &FileTable,
    options: &Options,
    guest: &GuestTable,
) -> Result<GpuPlan, Diagnostic> {
    let gpus = GpuPlan::default()
        .with(&as_options(file.gpus, file.gpu_memory, &file.gpu_compat))
        .with(&options.gpu)
        .with(&as_options(guest.gpus, guest.gpu_memory, &guest.gpu_compat));
    check_compat(&guest.gpu_compat, gpus.count > 0, "this guest has none")?;
    Ok(gpus)
}

/// Checks the key `gpu_compat` at the file's top, unless the option overrides it. Only some of the
/// guests need to have a GPU.
pub fn check_lab_wide(file: &FileTable, options: &Options, plan: &Plan) -> Result<(), Diagnostic> {
    match options.gpu.gpu_compat {
        Some(_) => Ok(()),
        None => check_compat(&file.gpu_compat, plan.has_gpu(), "no guest has one"),
    }
}

fn check_compat(key: &CompatKey, has_gpu: bool, lack: &str) -> Result<(), Diagnostic> {
    match key {
        Some(key) if !has_gpu && !key.get_ref().is_empty() => Err(Diagnostic::at(
            key,
            format_args!("`gpu_compat` needs a GPU, and {lack}; add `gpus = 1`"),
        )),
        _ => Ok(()),
    }
}

fn as_options(
    count: Option<Text<GpuCount>>,
    memory: Option<Text<GpuMemory>>,
    compat: &CompatKey,
) -> GpuOptions {
    GpuOptions {
        gpus: count.map(|it| it.0),
        gpu_memory: memory.map(|it| it.0),
        gpu_compat: compat.clone().map(Spanned::into_inner),
    }
}
