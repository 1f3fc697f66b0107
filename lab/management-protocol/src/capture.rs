// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A client's end of a capture.

use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

/// A running capture, which reads as a pcapng file. Reading waits for traffic without a time limit.
#[derive(Debug)]
pub struct Capture {
    pub(crate) id: u64,
    pub(crate) stream: BufReader<UnixStream>,
}

impl Capture {
    /// Its number in [`crate::Status::captures`].
    pub fn id(&self) -> u64 {
        self.id
    }

    /// A handle with which another thread can end the capture.
    pub fn stopper(&self) -> io::Result<CaptureStopper> {
        self.stream.get_ref().try_clone().map(CaptureStopper)
    }
}

impl Read for Capture {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

/// Ends a [`Capture`].
#[derive(Debug)]
pub struct CaptureStopper(UnixStream);

impl CaptureStopper {
    /// Asks the switch to end the capture. The reader still gets the frames captured so far, and
    /// then the statistics.
    pub fn stop(&self) {
        // It fails only if the capture has ended already.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}
