// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Keeps each fast path within one page of code.
//!
//! QEMU links two blocks of translated code only if they are in the same page. A jump to another
//! page costs a look-up, as a return does. So a function that straddles two pages runs slower, and
//! whether it does would otherwise be left to the linker.

/// Makes a section of code start at a page boundary. The functions of the calling module join that
/// section with `link_section`.
///
/// Stable Rust cannot align a function, but a section has the largest alignment of its contents.
macro_rules! page_aligned_section {
    ($name:literal) => {
        std::arch::global_asm!(
            concat!(".pushsection ", $name, ", \"ax\", @progbits"),
            ".balign 4096",
            ".popsection",
        );
    };
}

pub(super) use page_aligned_section;
