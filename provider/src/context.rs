// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An open device: its limits, its doorbell, its clock and its sign of life.

use crate::allocation::{shared, Arc};
use crate::errno::{Errno, Result};
use crate::ibverbs::{Objects, Pages, Protection};
use cnuas_uapi::abi::{cnuas_alloc_context_response, cnuas_status_page, CNUAS_DOORBELL_CLOCK};
use cnuas_uapi::{ring::Memory, Capabilities};
use std::{io::Write, mem::offset_of};

/// What all objects of one open device share.
pub struct Context {
    /// The optional features that the device has.
    pub capabilities: Capabilities,
    /// The largest queues that the device takes.
    pub limits: Limits,
    /// This context's doorbell page.
    pub doorbell: Pages,
    /// Whether the device still works.
    pub status: Status,
    /// The objects with rings that the program has made on it, and not destroyed.
    pub objects: Arc<Objects>,
}

impl Context {
    /// Takes the kernel's answer, and has `map` map the pages at the offsets that it names.
    pub fn new(
        response: &cnuas_alloc_context_response,
        mut map: impl FnMut(u64, Protection) -> Result<Pages>,
    ) -> Result<Self> {
        Ok(Self {
            capabilities: Capabilities::from_bits_truncate(response.capabilities),
            limits: Limits {
                max_wr: response.max_wr,
                max_cqe: response.max_cqe,
                max_sge: response.max_sge,
                max_inline: response.max_inline,
            },
            doorbell: map(response.doorbell_offset, Protection::ReadWrite)?,
            status: Status(map(response.status_offset, Protection::ReadOnly)?),
            objects: shared(Objects::new())?,
        })
    }

    /// The device's clock, which counts the nanoseconds of completions' timestamps.
    pub fn clock(&self) -> Result<u64> {
        let now = self.doorbell.read(CNUAS_DOORBELL_CLOCK as usize);
        // A device that has just died reads as all ones.
        (self.status.is_alive() && now != u64::MAX)
            .then_some(now)
            .ok_or(Errno::DISASSOCIATED)
    }
}

/// The limits that size rings.
pub struct Limits {
    /// Entries of a work queue.
    pub max_wr: u32,
    /// Entries of a completion queue.
    pub max_cqe: u32,
    /// Scatter entries of a request.
    pub max_sge: u32,
    /// Inline bytes of a request.
    pub max_inline: u32,
}

/// The kernel's status page. It reads as zeroes once the kernel has revoked it.
#[derive(Clone)]
pub struct Status(Pages);

impl Status {
    /// Whether the device will complete what is outstanding.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.0.load(offset_of!(cnuas_status_page, alive)) != 0
    }
}

/// Writes a version, which the kernel packs into three fields of 16 bits, at the start of `text`.
pub fn write_firmware_version(version: u64, mut text: &mut [u8]) {
    let [major, minor, patch] = [version >> 32, version >> 16, version].map(|part| part & 0xffff);
    // The verbs give it 64 bytes, and it takes at most 17.
    let _ = write!(text, "{major}.{minor}.{patch}");
}
