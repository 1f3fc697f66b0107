// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The runner's end of the socket to its GPU.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use cnuas_gpu::runner_protocol::{DeviceRange, Request, MAP};
use cnuasgpu_uapi::abi::cnuasgpu_completion;
use wasmtime::Result;
use zerocopy::{FromZeros, IntoBytes};

use crate::AddressSpace;

/// An operation and its body, or `None` if the GPU has gone.
pub type NextRequest = Option<(u64, Vec<u8>)>;

pub struct Channel {
    socket: File,
    memory: Arc<AddressSpace>,
}

impl Channel {
    pub fn new(memory: Arc<AddressSpace>) -> io::Result<Self> {
        let socket = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self { socket, memory })
    }

    /// Waits for a request that needs an answer, and carries out any `MAP` before it.
    pub fn next_request(&mut self) -> Result<NextRequest> {
        loop {
            let mut request = Request::new_zeroed();
            match self.socket.read_exact(request.as_mut_bytes()) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                outcome => outcome?,
            }
            let mut body = vec![0; request.length.try_into()?];
            self.socket.read_exact(&mut body)?;
            if request.operation != MAP {
                return Ok(Some((request.operation, body)));
            }
            let (ranges, _) = body.as_chunks::<{ size_of::<DeviceRange>() }>();
            (self.memory).map_device_memory(ranges.iter().map(|it| zerocopy::transmute!(*it)))?;
        }
    }

    pub fn answer(&mut self, answer: cnuasgpu_completion) -> Result<()> {
        Ok(self.socket.write_all(answer.as_bytes())?)
    }
}
