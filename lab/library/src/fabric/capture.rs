// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Capturing the frames of a switch.

use std::io::{self, Read};
use std::num::NonZeroU64;

use cnuas_management_protocol::{Capture, CaptureStatus, CaptureStopper, Client};

use super::{Fabric, Target};
use crate::error::Context;
use crate::{PortName, Result};

/// A running capture, which reads as a pcapng file. A read waits for traffic with no time limit.
pub struct SwitchCapture {
    stream: Capture,
    client: Client,
    port: Option<u8>,
}

impl Fabric {
    /// Starts to capture up to `count` frames of one port or one switch. Without a `name`, that is
    /// all ports of [`Fabric::switch`].
    pub fn capture(
        &self,
        name: Option<&PortName>,
        count: Option<NonZeroU64>,
    ) -> Result<SwitchCapture> {
        let targets = match name {
            Some(name) => self.targets(name)?,
            None => vec![Target {
                switch: self.switch()?,
                port: None,
            }],
        };
        let [Target { switch, port }] = targets.as_slice() else {
            bail!(
                InvalidInput,
                "a capture covers one port or one switch; name it like vm-a:0 or rack1:all"
            );
        };
        let stream = switch.client.capture(*port, count)?;
        Ok(SwitchCapture {
            stream,
            client: switch.client.clone(),
            port: *port,
        })
    }
}

impl SwitchCapture {
    /// The one port that is captured; `None` for all ports of the switch.
    pub fn port(&self) -> Option<u8> {
        self.port
    }

    /// A handle with which another thread can end the capture.
    pub fn stopper(&self) -> Result<CaptureStopper> {
        Ok(self.stream.stopper()?)
    }

    /// How many frames have been captured, and how many missed. This works after the end too.
    pub fn status(&self) -> Result<CaptureStatus> {
        let status = self
            .client
            .status()
            .context("the capture has ended with its switch")?;
        let found = status
            .captures
            .into_iter()
            .find(|it| it.id == self.stream.id());
        found.ok_or_else(|| error!(NotFound, "the switch has forgotten the capture's counts"))
    }
}

impl Read for SwitchCapture {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}
