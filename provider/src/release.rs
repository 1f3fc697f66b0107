// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which libibverbs this provider may run under.
//!
//! A provider's name ends in the private ABI's version, such as `rdmav34`. But many releases share
//! one version while their private structures and commands differ. Only the file name of libibverbs
//! tells those releases apart.

use std::{fmt, path::Path};

/// The release of rdma-core whose source the bindings came from.
pub const BUILT_FOR: &str = env!("RDMA_CORE_RELEASE");

/// A library of another release. It displays as a message for the user.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch<'a>(&'a Path);

/// Checks that `library`, a path with its links resolved, is from the right release.
pub fn check(library: &Path) -> Result<(), Mismatch<'_>> {
    let matches = release_of(library) == Some(BUILT_FOR);
    matches.then_some(()).ok_or(Mismatch(library))
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (found, release) = match release_of(self.0) {
            Some(release) => ("is from rdma-core ", release),
            None => ("does not name its release", ""),
        };
        write!(
            out,
            "cnuas: the provider was built for rdma-core {BUILT_FOR}, but {} {found}{release}. \
             CnuasNIC adapters stay hidden until the provider is rebuilt for that library.",
            self.0.display()
        )
    }
}

/// The name is `libibverbs.so.1.MINOR.RELEASE`, where MINOR counts the public interface.
fn release_of(library: &Path) -> Option<&str> {
    let name = library.file_name()?.to_str()?;
    Some(name.strip_prefix("libibverbs.so.1.")?.split_once('.')?.1)
}
