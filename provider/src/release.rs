// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which libibverbs this provider may run under.
//!
//! The suffix of a provider's name does not promise a layout: many releases share one while their
//! private structures and commands differ. Only the library's file name tells them apart.

use std::path::Path;

/// The release of rdma-core whose source the bindings came from.
pub const BUILT_FOR: &str = env!("RDMA_CORE_RELEASE");

/// Accepts `library`, a path without links, or says why not.
pub fn check(library: &Path) -> Result<(), String> {
    let found = match release_of(library) {
        Some(BUILT_FOR) => return Ok(()),
        Some(release) => format!("is from rdma-core {release}"),
        None => "does not name its release".into(),
    };
    Err(format!(
        "cnuas: the provider was built for rdma-core {BUILT_FOR}, but {} {found}. \
         CnuasNIC adapters stay hidden until the provider is rebuilt for that library.",
        library.display()
    ))
}

/// The name is `libibverbs.so.1.MINOR.RELEASE`, where MINOR counts the public interface.
fn release_of(library: &Path) -> Option<&str> {
    let name = library.file_name()?.to_str()?;
    Some(name.strip_prefix("libibverbs.so.1.")?.split_once('.')?.1)
}
