// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frees the provider from libgcc_s, and from two functions that glibc gained in 2.33.
//!
//! The standard library calls them only to unwind a panic, or to print its backtrace. A panic
//! cannot unwind into C and so ends in `abort` anyway, after its message. These definitions, which
//! the library does not export, go there at once.

std::arch::global_asm!(
    ".pushsection .text.no_unwinding, \"ax\"",
    ".irp name, _Unwind_Backtrace, _Unwind_DeleteException, _Unwind_FindEnclosingFunction, \
        _Unwind_GetCFA, _Unwind_GetDataRelBase, _Unwind_GetIP, _Unwind_GetIPInfo, \
        _Unwind_GetLanguageSpecificData, _Unwind_GetRegionStart, _Unwind_GetTextRelBase, \
        _Unwind_RaiseException, _Unwind_Resume, _Unwind_SetGR, _Unwind_SetIP, fstat64, stat64",
    ".globl \\name",
    ".hidden \\name",
    "\\name:",
    ".endr",
    "jmp abort@PLT",
    ".popsection",
);
