// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Compiles kernels into CnuasIR, and checks and disassembles objects.

fn main() -> std::process::ExitCode {
    cnuascc::main()
}
