// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes of data that the guest may run as code.
//!
//! When QEMU emulates the CPU, it drops its translation of a guest's code only if it sees those
//! bytes written. It does not see our stores into the shared memfd. So a write to translated bytes
//! becomes a `VFIO_USER_DMA_WRITE` request, and is pending until QEMU has replied. The server must
//! not block for that reply, because QEMU sends none while a vCPU is waiting for the server.

use std::collections::VecDeque;

use cnuas_code_map::CodeWrite;
use cnuas_pci::bus::{BusError, BusResult};
use zerocopy::IntoBytes;

use crate::protocol::{self, DmaWrite, Header, MAX_TRANSFER};
use crate::GuestMemory;

/// The count of a request that tells old QEMUs from new ones. Before 11.1, QEMU reads only the low
/// 32 bits of a request's count, and takes the high 32 bits for data. A request with this count and
/// no data writes nothing in either case: an old QEMU accepts it as empty, and a correct QEMU
/// refuses it.
const PROBE_COUNT: u64 = 1 << 32;

/// How payloads reach a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadRoute {
    /// The function stores all payloads itself, because the guest is not emulated.
    Direct,
    /// QEMU writes the bytes that its code maps have marked, and the device stores the others.
    CodeThroughQemu,
    /// QEMU writes all payloads, because it keeps no code map.
    AllThroughQemu,
    /// The function stores all payloads itself although the guest is emulated, because this QEMU
    /// would garble them.
    QemuTooOld,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum EmulatorState {
    #[default]
    Absent,
    Probing,
    Present,
    TooOld,
}

#[derive(Debug)]
enum PendingRequest {
    Probe,
    /// A write to RAM, which QEMU makes.
    Write {
        address: u64,
        data: Vec<u8>,
        /// The last request of a payload holds the marks that the payload has cleared.
        code_writes: Vec<CodeWrite>,
    },
    /// A write to a BAR's memory. We make it ourselves, once the requests before it are answered,
    /// so it is never the first in the queue and is never sent.
    PeerWrite {
        address: u64,
        data: Vec<u8>,
    },
}

/// Writes payloads, directly or through QEMU, and keeps those that are pending.
#[derive(Debug, Default)]
pub struct PayloadWriter {
    emulator: EmulatorState,
    /// The requests that have not finished, oldest first. QEMU answers in order.
    requests: VecDeque<PendingRequest>,
    /// How many of those requests have been sent to QEMU.
    sent: usize,
}

impl PayloadWriter {
    /// Notes that QEMU translates the guest's code. The first call queues a request that probes
    /// QEMU's version.
    pub fn expect_emulation(&mut self) {
        if self.emulator == EmulatorState::Absent {
            self.emulator = EmulatorState::Probing;
            self.requests.push_back(PendingRequest::Probe);
        }
    }

    /// How payloads reach `memory`.
    pub fn route(&self, memory: &GuestMemory) -> PayloadRoute {
        match self.emulator {
            EmulatorState::Absent | EmulatorState::Probing => PayloadRoute::Direct,
            EmulatorState::Present if memory.has_code_maps() => PayloadRoute::CodeThroughQemu,
            EmulatorState::Present => PayloadRoute::AllThroughQemu,
            EmulatorState::TooOld => PayloadRoute::QemuTooOld,
        }
    }

    /// How many requests QEMU has yet to answer.
    #[inline]
    pub fn pending(&self) -> usize {
        self.requests.len()
    }

    /// Like [`GuestMemory::write`], but the write may be left pending. Writes land in order.
    #[inline]
    pub fn write(&mut self, memory: &GuestMemory, address: u64, data: &[u8]) -> BusResult {
        if self.emulator == EmulatorState::Present {
            match (
                memory.may_hold_code(address, data.len()),
                self.requests.is_empty(),
            ) {
                (Ok(false) | Err(BusError), true) => {}
                (Ok(_), _) => return self.leave_to_qemu(memory, address, data),
                (Err(BusError), false) => return self.delay_peer_write(memory, address, data),
            }
        }
        memory.write(address, data)
    }

    /// Queues a write that is not to RAM, so that it does not overtake the pending ones.
    #[cold]
    fn delay_peer_write(&mut self, memory: &GuestMemory, address: u64, data: &[u8]) -> BusResult {
        memory.with_bars(|bars| bars.check_writable(address, data.len()))?;
        let data = data.to_vec();
        self.requests
            .push_back(PendingRequest::PeerWrite { address, data });
        Ok(())
    }

    /// Like [`GuestMemory::read`], but sees the writes that are pending.
    #[inline]
    pub fn read(&self, memory: &GuestMemory, address: u64, data: &mut [u8]) -> BusResult {
        memory.read(address, data)?;
        for request in &self.requests {
            if let PendingRequest::Write {
                address: at,
                data: written,
                ..
            }
            | PendingRequest::PeerWrite {
                address: at,
                data: written,
            } = request
            {
                let to = data.iter_mut().skip(distance(address, *at));
                let from = written.iter().skip(distance(*at, address));
                to.zip(from).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(())
    }

    /// Queues a payload for QEMU to write, as two requests.
    ///
    /// Some programs detect a message by polling its last byte or word. QEMU copies a request's
    /// bytes in any order, and drops translations only after copying. So the first request writes
    /// the whole range, but with the old value in the last word, which drops all the translations.
    /// The second request then writes the last word.
    #[cold]
    fn leave_to_qemu(&mut self, memory: &GuestMemory, address: u64, data: &[u8]) -> BusResult {
        let (body, last_word) = data.split_at(data.len().saturating_sub(size_of::<u64>()));
        let last_address = address + body.len() as u64;
        let mut old_word = last_word.to_vec();
        self.read(memory, last_address, &mut old_word)?;
        // Clear the marks now. If QEMU translates these bytes again, the plugin marks them again.
        let mut cleared = Vec::new();
        memory.for_code_maps(address, data.len(), |code, offsets| {
            cleared.extend(code.and_then(|code| code.begin_write(offsets)));
        })?;
        self.push(address, &[body, &old_word].concat());
        self.push(last_address, last_word);
        if let Some(PendingRequest::Write { code_writes, .. }) = self.requests.back_mut() {
            code_writes.append(&mut cleared);
        }
        Ok(())
    }

    fn push(&mut self, address: u64, data: &[u8]) {
        let addresses = (address..).step_by(MAX_TRANSFER);
        for (data, address) in data.chunks(MAX_TRANSFER).zip(addresses) {
            self.requests.push_back(PendingRequest::Write {
                address,
                data: data.to_vec(),
                code_writes: Vec::new(),
            });
        }
    }

    /// Puts the next unsent request into the empty `message`. Returns whether there was one.
    #[inline]
    pub(crate) fn next_request(&mut self, message: &mut Vec<u8>) -> bool {
        let (address, count, data) = match self.requests.get(self.sent) {
            None | Some(PendingRequest::PeerWrite { .. }) => return false,
            Some(PendingRequest::Probe) => (0, PROBE_COUNT, &[][..]),
            Some(PendingRequest::Write { address, data, .. }) => {
                (*address, data.len() as u64, &data[..])
            }
        };
        let size = size_of::<Header>() + size_of::<DmaWrite>() + data.len();
        let header = Header {
            id: 0,
            command: protocol::DMA_WRITE,
            size: u32::try_from(size).unwrap_or(u32::MAX),
            flags: Header::TYPE_COMMAND,
            errno: 0,
        };
        for part in [
            header.as_bytes(),
            DmaWrite { address, count }.as_bytes(),
            data,
        ] {
            message.extend_from_slice(part);
        }
        self.sent += 1;
        true
    }

    /// Finishes the oldest request, which `reply` answers. A reply is ignored if no request has
    /// been sent.
    pub(crate) fn hear_reply(&mut self, memory: &GuestMemory, reply: &Header) {
        if reply.command != protocol::DMA_WRITE || self.sent == 0 {
            return;
        }
        self.sent -= 1;
        match (self.requests.pop_front(), reply.flags & Header::ERROR != 0) {
            (Some(PendingRequest::Probe), true) => self.emulator = EmulatorState::Present,
            (Some(PendingRequest::Probe), false) => self.emulator = EmulatorState::TooOld,
            // QEMU refused the write, because the guest has turned bus mastering off. The old bytes
            // keep their translation, so mark them again.
            (Some(PendingRequest::Write { address, data, .. }), true) => {
                let _ = memory.for_code_maps(address, data.len(), |code, offsets| {
                    code.inspect(|code| code.mark(offsets));
                });
            }
            (Some(PendingRequest::Write { code_writes, .. }), false) => {
                code_writes.into_iter().for_each(CodeWrite::finish);
            }
            _ => {}
        }
        while let Some(PendingRequest::PeerWrite { address, data }) = self.requests.front() {
            // If the BAR has gone meanwhile, the write is lost, as a posted write is on PCI.
            let _ = memory.write(*address, data);
            self.requests.pop_front();
        }
    }
}

/// How far `to` is past `from`, or 0 if it is not.
fn distance(from: u64, to: u64) -> usize {
    usize::try_from(to.saturating_sub(from)).unwrap_or(usize::MAX)
}
