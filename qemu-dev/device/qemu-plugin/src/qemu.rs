// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The boundary with QEMU: version 7 of its plugin interface, which QEMU 11.1 introduced.

use std::ffi::{c_char, c_int, c_void, CStr};
use std::fmt::Display;
use std::io::{self, Write};
use std::ptr;

use crate::{Instruction, Plugin};

type RawBlock = *const c_void;
type RawInstruction = *const c_void;
type OnTranslation = unsafe extern "C" fn(RawBlock, *mut c_void);

unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: OnTranslation, data: *mut c_void);
    fn qemu_plugin_tb_n_insns(block: RawBlock) -> usize;
    fn qemu_plugin_tb_get_insn(block: RawBlock, index: usize) -> RawInstruction;
    fn qemu_plugin_insn_haddr(instruction: RawInstruction) -> *const c_void;
    fn qemu_plugin_insn_vaddr(instruction: RawInstruction) -> u64;
    fn qemu_plugin_insn_size(instruction: RawInstruction) -> usize;
    fn qemu_plugin_translate_vaddr(address: u64, physical: &mut u64) -> bool;
}

// SAFETY: QEMU reserves this name for a plugin's `int`.
#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 7;

/// Writes a line to QEMU's standard error.
pub fn report(message: impl Display) {
    let _ = writeln!(io::stderr(), "cnuas plugin: {message}");
}

/// # Safety
///
/// `argv` holds `argc` C strings.
// SAFETY: QEMU reserves this name for a plugin's function of this type.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    let arguments = (0..usize::try_from(argc).unwrap_or(0)).map(|index| {
        // SAFETY: The caller promises that many strings.
        let argument = unsafe { CStr::from_ptr(*argv.add(index)) };
        argument.to_string_lossy().into_owned()
    });
    match Plugin::install(&arguments.collect::<Vec<_>>()) {
        Ok(plugin) => {
            let plugin = ptr::from_mut(Box::leak(Box::new(plugin))).cast();
            // SAFETY: `id` is ours, and the `Plugin` that the callback needs is never freed.
            unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, plugin) };
            0
        }
        Err(error) => {
            report(error);
            1
        }
    }
}

/// # Safety
///
/// QEMU is translating `block` on this thread, and `plugin` points to a [`Plugin`].
unsafe extern "C" fn on_translation(block: RawBlock, plugin: *mut c_void) {
    // SAFETY: The caller promises that `plugin` points to a `Plugin`. Several vCPUs share the
    // `Plugin`, which is safe because its marks are atomic.
    let plugin = unsafe { &*plugin.cast::<Plugin>() };
    let physical_address = |address| {
        let mut physical = 0;
        // SAFETY: This is a vCPU's thread, which is all that the function needs.
        unsafe { qemu_plugin_translate_vaddr(address, &mut physical) }.then_some(physical)
    };
    // SAFETY: The block is valid until this function returns.
    for index in 0..unsafe { qemu_plugin_tb_n_insns(block) } {
        // SAFETY: The block's instructions are valid as long as the block, and the index is in
        // range.
        let instruction = unsafe {
            let raw = qemu_plugin_tb_get_insn(block, index);
            Instruction {
                virtual_address: qemu_plugin_insn_vaddr(raw),
                host_address: qemu_plugin_insn_haddr(raw) as u64,
                size: qemu_plugin_insn_size(raw) as u64,
            }
        };
        plugin.mark_instruction(&instruction, physical_address);
    }
}
