// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MSI-X vectors. QEMU keeps the table and the masks, and gives us an eventfd for each vector.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::io::{self, Errno};

/// The interrupts that a device can raise.
#[derive(Debug, Default)]
pub struct Interrupts {
    eventfds: BTreeMap<u32, OwnedFd>,
}

impl Interrupts {
    /// Raises `vector`, unless the guest has not enabled it. This costs a system call.
    pub fn raise(&self, vector: u16) {
        if let Some(eventfd) = self.eventfds.get(&vector.into()) {
            // An eventfd refuses only when it is full, and then the interrupt is pending anyway.
            let _ = io::write(eventfd, &1u64.to_ne_bytes());
        }
    }

    /// Assigns the `eventfds` to `vectors`, in order. A vector that is left without an eventfd is
    /// disabled.
    pub(crate) fn set(&mut self, vectors: Range<u32>, eventfds: Vec<OwnedFd>) -> Result<(), Errno> {
        for eventfd in &eventfds {
            io::ioctl_fionbio(eventfd, true)?;
        }
        self.eventfds.retain(|vector, _| !vectors.contains(vector));
        self.eventfds.extend(vectors.zip(eventfds));
        Ok(())
    }
}
