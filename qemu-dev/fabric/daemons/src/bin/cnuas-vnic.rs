// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program `cnuas-vnic`.

fn main() -> std::process::ExitCode {
    cnuas_daemons::vnic::main()
}
