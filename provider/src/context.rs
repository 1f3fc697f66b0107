// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An open device: its limits, doorbell page, clock and status page.

use crate::allocation::{shared, Arc};
use crate::errno::{Errno, Result};
use crate::ibverbs::{ObjectList, Pages, Protection};
use crate::reporter::Reporter;
use cnuas_uapi::abi::{
    cnuas_alloc_context_response, cnuas_status_page, CNUAS_CAP_DEBUGGER, CNUAS_DOORBELL_CLOCK,
};
use cnuas_uapi::ring::Memory;
use std::{io::Write, mem::offset_of};

/// What all objects of one open device share.
pub struct Context {
    /// The largest queues that the device takes.
    pub limits: Limits,
    /// The features that the device has: `CNUAS_CAP_*`.
    capabilities: u64,
    /// This context's doorbell page.
    pub doorbell: Pages,
    /// Whether the device still works.
    pub status: StatusPage,
    /// The objects with rings that the program has made on it, and not destroyed.
    pub objects: Arc<ObjectList>,
    /// The way to the adapter's debugger.
    pub reporter: Arc<Reporter>,
}

impl Context {
    /// Makes a context from the kernel's `response`. `map` maps a page at an offset that the
    /// response names.
    pub fn new(
        response: &cnuas_alloc_context_response,
        mut map: impl FnMut(u64, Protection) -> Result<Pages>,
    ) -> Result<Self> {
        let doorbell = map(response.doorbell_offset, Protection::ReadWrite)?;
        let status = StatusPage(map(response.status_offset, Protection::ReadOnly)?);
        let has_debugger = response.capabilities & u64::from(CNUAS_CAP_DEBUGGER) != 0;
        let pages = has_debugger.then(|| (doorbell.clone(), status.clone()));
        Ok(Self {
            limits: Limits {
                max_wr: response.max_wr,
                max_cqe: response.max_cqe,
                max_sge: response.max_sge,
                max_inline: response.max_inline,
            },
            capabilities: response.capabilities,
            doorbell,
            status,
            reporter: shared(Reporter::new(pages))?,
            objects: shared(ObjectList::new())?,
        })
    }

    /// Fails unless the device has this capability. An older driver lacks the newer ones.
    pub fn require(&self, capability: u32) -> Result {
        let is_present = self.capabilities & u64::from(capability) != 0;
        is_present.then_some(()).ok_or(Errno::UNSUPPORTED)
    }

    /// Reads the device's clock, in nanoseconds. Completions are stamped with the same clock.
    pub fn clock(&self) -> Result<u64> {
        let now = self.doorbell.read(CNUAS_DOORBELL_CLOCK as usize);
        // A device that has just died reads as all ones.
        (self.status.is_alive() && now != u64::MAX)
            .then_some(now)
            .ok_or(Errno::DISASSOCIATED)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.reporter.close();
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
pub struct StatusPage(Pages);

impl StatusPage {
    /// Whether the device will complete what is outstanding.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.0.load(offset_of!(cnuas_status_page, alive)) != 0
    }

    /// What the debugger wants to be told: `CNUAS_HOOK_*`. It is zero unless the debugger checks,
    /// traces or injects.
    #[inline]
    pub fn hooks(&self) -> u32 {
        self.0.load(offset_of!(cnuas_status_page, hooks))
    }
}

/// Writes a version, which the kernel packs into three fields of 16 bits, at the start of `text`.
pub fn write_firmware_version(version: u64, mut text: &mut [u8]) {
    let [major, minor, patch] = [version >> 32, version >> 16, version].map(|part| part & 0xffff);
    // The write cannot fail: the verbs provide 64 bytes, and the text takes at most 17.
    let _ = write!(text, "{major}.{minor}.{patch}");
}
