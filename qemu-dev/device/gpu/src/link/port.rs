// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The calls with which the GPU's owner carries its CnuasLink frames. [`Gpu::service`] must follow.

use std::time::Duration;

use cnuas_pci::bus::Bus;
use cnuas_wire::cnuaslink::ParseError;
use cnuas_wire::Frame;

use crate::Gpu;

impl<B: Bus> Gpu<B> {
    /// Says whether the link is up, and to what rate in bit/s it is shaped.
    pub fn set_link(&mut self, is_up: bool, rate: Option<u64>, now: Duration) {
        self.link.set_state(is_up, rate, now);
    }

    /// Whether [`Self::transmit`] has a frame.
    pub fn has_frames(&self) -> bool {
        self.link.has_frames()
    }

    /// The next frame to send.
    pub fn transmit(&mut self, now: Duration) -> Option<Frame> {
        self.link.now = now;
        self.link.transmit(&self.objects.contexts)
    }

    /// Takes a frame from the switch.
    pub fn receive(&mut self, frame: &[u8], now: Duration) {
        self.link.now = now;
        match self.link.receive(&self.objects.contexts, frame) {
            Ok(true) => self.objects.streams.wake_watchers(),
            Ok(false) | Err(ParseError::Malformed) => {}
            Err(ParseError::BadCrc) => self.link.report.crc_errors += 1,
        }
    }

    /// When [`Self::service`] is due, even if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        self.link.deadline()
    }
}
