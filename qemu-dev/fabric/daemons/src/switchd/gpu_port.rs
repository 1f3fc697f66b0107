// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A GPU's end of its cable to the CnuasLink switch. It lives on the GPU's thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use cnuas_engine::{AdapterHandshake, Announcement, Node};
use cnuas_gpu::Gpu;
use cnuas_switch::PortId;
use cnuas_wire::Time;

use super::thread_link::ThreadLinkEnd;
use crate::vm::GuestBus;

const PORT: PortId = PortId(0);
/// The most frames that a turn takes, and that it sends. The switch can forward these while the
/// next are being built.
const BATCH: usize = 32;

pub struct GpuPort {
    end: ThreadLinkEnd,
    handshake: AdapterHandshake,
    /// What the handshake has last heard, and what the switch has last been told.
    theirs: Option<Announcement>,
    ours: Option<Announcement>,
}

impl GpuPort {
    /// The link stays down until [`Self::restart`] enables it.
    pub fn new(end: ThreadLinkEnd) -> Self {
        let mut handshake = AdapterHandshake::new(None);
        handshake.restart(false);
        Self {
            end,
            handshake,
            theirs: None,
            ours: None,
        }
    }

    /// Restarts the link, because a virtual machine has come (`enabled`) or gone.
    pub fn restart(&mut self, enabled: bool) {
        self.handshake.restart(enabled);
    }

    /// Silences the bell. Returns whether the switch is still there.
    pub fn answer_bell(&mut self) -> bool {
        self.end.answer_bell()
    }

    pub fn has_work(&self, gpu: Option<&Gpu<GuestBus>>) -> bool {
        let is_announced = self.ours == Some(self.handshake.ours());
        let wants_room = !is_announced || gpu.is_some_and(Gpu::has_frames);
        self.end.has_frames(PORT) || (wants_room && self.end.can_receive(PORT))
    }

    /// Gives the GPU, if there is one, what the switch has sent.
    pub fn receive(&mut self, mut gpu: Option<&mut Gpu<GuestBus>>, now: Duration) {
        let link = self.handshake.link();
        gpu.iter_mut()
            .for_each(|gpu| gpu.set_link(link.up, link.rate, now));
        for _ in 0..BATCH {
            match self.end.transmit(PORT, Time::ZERO) {
                Some(frame) => gpu.iter_mut().for_each(|gpu| gpu.receive(&frame, now)),
                None if self.theirs == self.end.announcement(PORT) => break,
                None => {
                    self.theirs = self.end.announcement(PORT);
                    self.handshake.hear(self.theirs, |link| {
                        gpu.iter_mut()
                            .for_each(|gpu| gpu.set_link(link.up, link.rate, now));
                    });
                }
            }
        }
    }

    /// Sends what the GPU has, as far as there is room, and wakes the switch.
    pub fn send(&mut self, mut gpu: Option<&mut Gpu<GuestBus>>, now: Duration) {
        if self.ours != Some(self.handshake.ours()) && self.end.can_receive(PORT) {
            self.ours = Some(self.handshake.ours());
            self.end.hear(PORT, self.ours, Time::ZERO);
        }
        for _ in 0..BATCH {
            let gpu = gpu.as_mut().filter(|_| self.end.can_receive(PORT));
            match gpu.and_then(|gpu| gpu.transmit(now)) {
                Some(frame) => self.end.receive(PORT, frame, Time::ZERO),
                None => break,
            }
        }
        self.end.service(Time::ZERO);
    }
}

impl AsFd for GpuPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.end.as_fd()
    }
}
