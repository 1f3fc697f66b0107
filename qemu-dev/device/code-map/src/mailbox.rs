// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes a code map's file from QEMU to the adapter. The plugin sends it in a datagram, to a
//! socket next to the adapter's vfio-user socket.
//!
//! QEMU loads its plugins before it connects its devices. So when a virtual machine connects, its
//! maps are already in the mailbox, and neither side has to wait for the other.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::iter;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::net::{
    recvmsg, sendmsg, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::CodeMap;

/// The most maps that one virtual machine may bring. It has one for each file of RAM.
const MAX_MAPS: usize = 1024;

/// Sends the file of a map to the adapter whose vfio-user socket is `adapter`.
pub fn send(adapter: &Path, map: &File) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.connect(Mailbox::path(adapter))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let files = [map.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let body = [IoSlice::new(&[0])];
    sendmsg(socket, &body, &mut control, SendFlags::DONTWAIT)?;
    Ok(())
}

/// The socket on which an adapter receives code maps. Dropping it removes the socket's file.
pub struct Mailbox {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Mailbox {
    /// The path of the mailbox that belongs to the vfio-user socket `adapter`.
    pub fn path(adapter: &Path) -> PathBuf {
        adapter.with_extension("code")
    }

    /// Makes the mailbox of the adapter whose vfio-user socket is `adapter`.
    pub fn bind(adapter: &Path) -> io::Result<Self> {
        let path = Self::path(adapter);
        let socket = UnixDatagram::bind(&path)?;
        Ok(Self { socket, path })
    }

    /// Takes the maps that have been sent. A map that cannot be used yields an error that says why.
    pub fn take(&self) -> impl Iterator<Item = io::Result<CodeMap>> {
        iter::from_fn(|| self.take_one()).take(MAX_MAPS)
    }

    fn take_one(&self) -> Option<io::Result<CodeMap>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        recvmsg(&self.socket, &mut [], &mut control, flags).ok()?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let file = file.ok_or_else(|| io::Error::other("the message has no file"));
        Some(file.and_then(|file| CodeMap::open(file.into())))
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // The folder may have been removed already.
        let _ = fs::remove_file(&self.path);
    }
}
