// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Detects the hypervisor that runs this machine.
//!
//! C header: `arch/x86/include/asm/cpuid/api.h`

use super::bindings;

/// Whether the CPU is QEMU's software emulation, the Tiny Code Generator.
pub(crate) fn is_qemu_tcg() -> bool {
    let signature: &[u8; 12] = b"TCGTCGTCGTCG";
    // SAFETY: The function reads the 12 bytes of the signature.
    unsafe { bindings::cpuid_base_hypervisor(signature.as_ptr().cast(), 0) != 0 }
}
