// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copying files and folders through a stream, for `cnuas vm cp`. The host and the guest run the
//! same code: one [`send`]s, and the other [`receive`]s.
//!
//! The stream is a series of [`Piece`]s, in the agent's frames. Each source is one item:
//!
//! ```text
//! item = Begin(File) Data* End | Begin(Link) Data End | Begin(Folder) item* End
//! ```
//!
//! Unlike an archive, this format cannot express a path, an owner, a hard link or a device. An item
//! has only a name within the folder that encloses it.

mod receive;
mod send;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{bail, ensure, Context, Result};

use crate::protocol::{chunk, Message};
pub use receive::receive;
pub use send::send;

/// How deep folders may be nested. Each level holds a file descriptor.
pub const MAX_DEPTH: usize = 256;
/// The bits of a mode that are copied. Set-id and sticky bits are not among them.
const PERMISSIONS: u16 = 0o777;

/// What an item is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
}

/// What is kept of an item besides its content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// The permissions.
    pub mode: u16,
    /// The time of the last change to the content, since 1970.
    pub seconds: i64,
    /// The fraction of a second in that time.
    pub nanoseconds: u32,
}

/// A message in the stream of a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Starts an item of this name. A source's own name is ignored, because the receiver knows it.
    Begin(ItemKind, OsString),
    /// A chunk of a file, or the target of a link.
    Data(Vec<u8>),
    /// Completes the item.
    End(Attributes),
}

impl Message for Piece {
    fn write_payload(&self, out: &mut Vec<u8>) -> u8 {
        match self {
            Self::Begin(kind, name) => {
                out.extend_from_slice(name.as_bytes());
                match kind {
                    ItemKind::File => b'-',
                    ItemKind::Folder => b'd',
                    ItemKind::Link => b'l',
                }
            }
            Self::Data(data) => {
                out.extend_from_slice(data);
                b'='
            }
            Self::End(attributes) => {
                out.extend(attributes.mode.to_le_bytes());
                out.extend(attributes.nanoseconds.to_le_bytes());
                out.extend(attributes.seconds.to_le_bytes());
                b'.'
            }
        }
    }

    fn parse(kind: u8, payload: &[u8]) -> Result<Self> {
        let begin = |kind| {
            let is_name = !matches!(payload, b"" | b"." | b"..") && !payload.contains(&b'/');
            let name = OsString::from(OsStr::from_bytes(payload));
            ensure!(
                payload.len() <= 255,
                "a name is {} bytes long",
                payload.len()
            );
            ensure!(is_name, "{name:?} is not the name of a file");
            Ok(Self::Begin(kind, name))
        };
        match (kind, payload) {
            (b'-', _) => begin(ItemKind::File),
            (b'd', _) => begin(ItemKind::Folder),
            (b'l', _) => begin(ItemKind::Link),
            (b'=', _) => chunk(payload).map(Self::Data),
            (b'.', &[a, b, c, d, e, f, ref seconds @ ..]) => {
                let attributes = Attributes {
                    mode: u16::from_le_bytes([a, b]),
                    nanoseconds: u32::from_le_bytes([c, d, e, f]),
                    seconds: i64::from_le_bytes(seconds.try_into().context("a time is malformed")?),
                };
                let Attributes {
                    mode, nanoseconds, ..
                } = attributes;
                ensure!(
                    mode & !PERMISSIONS == 0,
                    "a file cannot have the mode {mode:o}"
                );
                ensure!(nanoseconds < 1_000_000_000, "a time is malformed");
                Ok(Self::End(attributes))
            }
            _ => bail!(
                "no piece of a copy is of kind {kind} and {} bytes long",
                payload.len()
            ),
        }
    }
}
