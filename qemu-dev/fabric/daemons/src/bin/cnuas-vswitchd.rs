// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program `cnuas-vswitchd`.

fn main() -> std::process::ExitCode {
    cnuas_daemons::switchd::main()
}
