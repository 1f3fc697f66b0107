// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas vm cp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{bail, ensure, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::Args;
use cnuas_lab::{Lab, Name};

use crate::{interrupt, print_progress};

#[derive(Args)]
pub struct CopyArguments {
    /// Files or folders, as PATH on the host or VM:PATH in a guest; DIR/. is the contents of DIR
    #[arg(required = true, value_name = "SOURCE", value_parser = place_parser())]
    sources: Vec<Place>,
    /// The folder to copy them into, or the new name of one source
    #[arg(value_name = "DEST", value_parser = place_parser())]
    destination: Place,
    /// Has no effect, because folders are always copied
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
}

/// A path on the host or in a guest.
#[derive(Clone, Debug, PartialEq)]
struct Place {
    guest: Option<Name>,
    path: PathBuf,
}

fn place_parser() -> impl TypedValueParser<Value = Place> {
    OsStringValueParser::new().map(|text: OsString| Place::from(&*text))
}

/// As with `scp`, `./a:b` is on the host, and `vm-a:` alone is that guest's working folder.
impl From<&OsStr> for Place {
    fn from(text: &OsStr) -> Self {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b':');
        let guest = parts
            .next()
            .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        let (guest, path) = match (guest, parts.next()) {
            (Some(guest), Some(b"")) => (Some(guest), OsStr::new(".")),
            (Some(guest), Some(path)) => (Some(guest), OsStr::from_bytes(path)),
            _ => (None, text),
        };
        let path = path.into();
        Self { guest, path }
    }
}

pub fn run(lab: &Lab, arguments: &CopyArguments) -> Result<()> {
    let CopyArguments {
        sources,
        destination,
        ..
    } = arguments;
    let origin = sources.first().and_then(|source| source.guest.as_ref());
    ensure!(
        sources.iter().all(|source| source.guest.as_ref() == origin),
        "the sources must be all on the host, or all in one guest"
    );
    let guest = |name: Option<&Name>| name.map(|name| lab.guest(name)).transpose();
    let paths: &Vec<_> = &sources.iter().map(|source| source.path.clone()).collect();
    // Catch signals, so that a half-written file is removed.
    let (to, cancel) = (&destination.path, &interrupt::catch()?);
    match (guest(origin)?, guest(destination.guest.as_ref())?) {
        (None, Some(guest)) => guest.copy_in(paths, to, cancel, &print_progress)?,
        (Some(guest), None) => guest.copy_out(paths, to, None, cancel, &print_progress)?,
        (Some(guest), Some(peer)) => guest.copy_to(paths, &peer, to, cancel, &print_progress)?,
        (None, None) => bail!("one side must be in a guest, as in vm-a:/tmp"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_before_the_first_colon_is_a_guest() {
        for (text, guest, path) in [
            ("vm-a:/a:b", Some("vm-a"), "/a:b"),
            ("VM-A:", Some("vm-a"), "."),
            ("vm-a", None, "vm-a"),
            ("./vm-a:b", None, "./vm-a:b"),
            ("12:30.log", None, "12:30.log"),
        ] {
            let (guest, path) = (guest.map(|it| it.parse().unwrap()), path.into());
            assert_eq!(Place::from(OsStr::new(text)), Place { guest, path });
        }
    }
}
