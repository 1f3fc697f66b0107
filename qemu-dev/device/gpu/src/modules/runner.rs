// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The process in which one module is compiled and run. Only workers talk to it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use cnuas_pci::bar_memory::BarMemory;
use cnuasgpu_uapi::abi::cnuasgpu_completion;
use zerocopy::{FromZeros, IntoBytes};

use super::protocol::Request;

/// A runner that owes a step's answer for this long has been stopped from outside.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping this ends the process, and waits for that.
pub struct Runner {
    process: Child,
    socket: UnixStream,
    /// The generation of the memory that the process has mapped.
    pub generation: u64,
}

impl Runner {
    pub fn start(program: &Path, memory: &BarMemory) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        // In a group of its own, the process does not get the Ctrl-C that a program may handle.
        let process = (Command::new(program).env_clear().process_group(0))
            .stdin(memory.file().try_clone()?)
            .stdout(OwnedFd::from(theirs))
            .spawn()?;
        Ok(Self {
            process,
            socket,
            generation: 0,
        })
    }

    pub fn send(&mut self, operation: u64, body: &[u8]) -> io::Result<()> {
        let length = body.len() as u64;
        (self.socket).write_all(&[Request { operation, length }.as_bytes(), body].concat())
    }

    /// The next answer, unless none comes within `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> io::Result<Option<cnuasgpu_completion>> {
        let mut answer = cnuasgpu_completion::new_zeroed();
        self.socket.set_read_timeout(Some(timeout))?;
        // An answer is written at once, so a timeout never falls within one.
        match self.socket.read_exact(answer.as_mut_bytes()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(|()| Some(answer)),
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // Both fail only if the process has already ended.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
