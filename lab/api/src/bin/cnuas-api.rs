// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server behind `cnuas api`, with the files that `make dashboard` has built.

use std::process::ExitCode;

macro_rules! built {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../build/dashboard/", $name)))),*]
    };
}

fn main() -> ExitCode {
    cnuas_api::main(built![
        "sign-in.js",
        "sign-in.css",
        "dashboard.js",
        "dashboard.css",
        "docs.js",
        "docs.css"
    ])
}
