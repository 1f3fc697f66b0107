// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starts the ranks of a program that uses CnuasCCL.

fn main() -> std::process::ExitCode {
    cnuasrun::main()
}
