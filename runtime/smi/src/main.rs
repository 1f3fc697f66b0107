// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shows the GPUs' memory, use and processes.

fn main() -> std::process::ExitCode {
    cnuassmi::main()
}
