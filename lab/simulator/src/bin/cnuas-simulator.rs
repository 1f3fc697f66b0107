// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program behind `cnuas sim`.

fn main() -> std::process::ExitCode {
    cnuas_simulator::main()
}
