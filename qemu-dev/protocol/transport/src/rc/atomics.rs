// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The execution of atomic operations, and the results that are kept for their duplicates.
//!
//! One thread runs the adapter, so no other queue pair of this adapter can access the word between
//! an operation's read and its write.

use std::collections::VecDeque;

use cnuas_wire::packet::Packet;
use cnuas_wire::{Operation, Psn};

use crate::context::QpContext;
use crate::host::Host;
use crate::inbound::{RequestRefusal, ResponderFault};
use crate::keys::{Access, Pd};
use crate::work::{Sge, ATOMIC_LENGTH};

/// The PSNs and results of the latest operations, newest first. A requester cannot be waiting for
/// an older one.
#[derive(Default)]
pub(super) struct AtomicResults(VecDeque<(Psn, u64)>);

impl AtomicResults {
    /// Executes a new request, and returns what the word held before.
    pub fn execute(
        &mut self,
        cx: &mut QpContext<impl Host>,
        pd: Pd,
        request: &Packet,
    ) -> Result<u64, RequestRefusal> {
        let (bth, operands) = (request.headers.bth, request.headers.atomic_eth);
        if !request.payload.is_empty() {
            return Err(ResponderFault::Length.into());
        }
        if operands.address % u64::from(ATOMIC_LENGTH) != 0 {
            return Err(ResponderFault::Misaligned.into());
        }
        let range = Sge {
            address: operands.address,
            length: ATOMIC_LENGTH,
            key: operands.key,
        };
        let memory = cx.memory.in_pd(pd);
        let place = memory
            .remote(range, Access::REMOTE_ATOMIC)
            .ok_or(ResponderFault::Key)?;

        let mut word = [0; ATOMIC_LENGTH as usize];
        place.read(cx.host, &mut word)?;
        let original = u64::from_le_bytes(word);
        let new = match bth.opcode.operation() {
            Operation::FetchAdd => original.wrapping_add(operands.swap_or_add),
            _ if original == operands.compare => operands.swap_or_add,
            _ => original,
        };
        // If the value is unchanged, do not write it back. That write could undo a store that the
        // guest has just made, such as an unlock.
        if new != original
            && let Err(fault) = place.write(cx.host, &new.to_le_bytes())
        {
            // In a zero-based region a word can span two pages, and only the first may have been
            // written. Restore that part, or the retry would start from a half-changed word.
            let _ = place.write(cx.host, &word);
            return Err(fault.into());
        }

        cx.count_received(ATOMIC_LENGTH);
        self.0.truncate(cx.attributes.remembered_requests() - 1);
        self.0.push_front((bth.psn, original));
        Ok(original)
    }

    /// The result of the latest operation with this PSN, if it is still kept.
    pub fn saved(&self, psn: Psn) -> Option<u64> {
        let entry = self.0.iter().find(|(own, _)| *own == psn);
        entry.map(|&(_, original)| original)
    }
}
