// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes each program's manual pages and completions, from the definition of its command line.

use std::path::PathBuf;
use std::{fs, io};

use clap::Parser;
use clap_complete::Shell;
use cnuas_daemons::{switchd, vnic};

#[derive(Parser)]
struct Options {
    /// Gets a folder for each program
    output: PathBuf,
}

fn main() -> io::Result<()> {
    let Options { output } = Options::parse();
    for mut command in [
        cnuas::command(),
        cnuascc::command(),
        cnuasrun::command(),
        cnuassmi::command(),
        switchd::command(),
        vnic::command(),
    ] {
        let name = command.get_name().to_owned();
        let folder = output.join(&name);
        fs::create_dir_all(&folder)?;
        clap_mangen::generate_to(command.clone(), &folder)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut command, &name, &folder)?;
        }
    }
    Ok(())
}
