// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program `cnuas`.

fn main() -> std::process::ExitCode {
    cnuas::main()
}
