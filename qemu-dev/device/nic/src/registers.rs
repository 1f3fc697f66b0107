// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The BARs: registers and doorbells.
//!
//! Reads of a doorbell page are 64 bits wide, and every other access is 32. A read of another size or address
//! gives zeroes, and such a write is ignored.

use crate::{Bus, Nic};
use cnuas_pci::ring::InboundRing;
use cnuas_uapi::abi;
use cnuas_wire::{Qpn, Time};
use std::time::Duration;

/// The context whose doorbell page only the driver has.
const KERNEL: u32 = 0;

impl<B: Bus> Nic<B> {
    /// Reads a BAR.
    pub fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]) {
        data.fill(0);
        let Ok(offset) = u32::try_from(offset) else {
            return;
        };
        match (u32::try_from(bar), data.len()) {
            (Ok(abi::CNUAS_BAR_REGISTERS), 4) => {
                data.copy_from_slice(&self.read_register(offset).to_le_bytes());
            }
            (Ok(abi::CNUAS_BAR_DOORBELLS), 8) => {
                let context = offset / abi::CNUAS_PAGE_SIZE;
                let value = match offset % abi::CNUAS_PAGE_SIZE {
                    abi::CNUAS_DOORBELL_CLOCK => self.guest.now.as_nanos(),
                    register => self.read_debugger(context, register),
                };
                data.copy_from_slice(&value.to_le_bytes());
            }
            _ => {}
        }
    }

    /// Writes a BAR.
    pub fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]) {
        let (Ok(offset), Ok(word)) = (u32::try_from(offset), data.try_into()) else {
            return;
        };
        let value = u32::from_le_bytes(word);
        match u32::try_from(bar) {
            Ok(abi::CNUAS_BAR_REGISTERS) => self.write_register(offset, value),
            Ok(abi::CNUAS_BAR_DOORBELLS) => self.write_doorbell(offset, value),
            _ => {}
        }
    }

    fn read_register(&self, register: u32) -> u32 {
        match register {
            abi::CNUAS_REG_VERSION => abi::CNUAS_HW_VERSION,
            abi::CNUAS_REG_HEALTH => abi::CNUAS_HEALTHY,
            abi::CNUAS_REG_RESET => self.resets,
            abi::CNUAS_REG_FENCE if !self.is_fencing => abi::CNUAS_FENCED,
            _ => 0,
        }
    }

    fn write_register(&mut self, register: u32, value: u32) {
        match register {
            abi::CNUAS_REG_RESET => self.reset_function(),
            abi::CNUAS_REG_EMULATED => self.guest.bus.expect_emulation(),
            abi::CNUAS_REG_COMMAND_LOW => self.commands.set_address_low(value),
            abi::CNUAS_REG_COMMAND_HIGH => self.commands.set_address_high(value),
            abi::CNUAS_REG_COMMAND_DOORBELL => {
                // Requests that were posted before a command go first, as their doorbells would.
                self.poll_send_queues(Time::ZERO + Duration::MAX);
                self.commands.doorbell();
            }
            abi::CNUAS_REG_EQ_DOORBELL => self.guest.events.doorbell(value),
            abi::CNUAS_REG_ETH_DOORBELL => self.ethernet.doorbell(),
            abi::CNUAS_REG_FENCE => self.start_fence(),
            _ => {}
        }
    }

    /// Handles a write to a doorbell page.
    fn write_doorbell(&mut self, offset: u32, value: u32) {
        let (context, doorbell) = (offset / abi::CNUAS_PAGE_SIZE, offset % abi::CNUAS_PAGE_SIZE);
        match (doorbell, context) {
            (abi::CNUAS_DOORBELL_SEND | abi::CNUAS_DOORBELL_RECEIVE, _) => {
                self.ring_doorbell(context, doorbell, Qpn::new(value));
            }
            (abi::CNUAS_DOORBELL_FAULT_RESOLVED, KERNEL) => self.end_page_fault(value, false),
            (abi::CNUAS_DOORBELL_FAULT_DENIED, KERNEL) => self.end_page_fault(value, true),
            _ => self.write_debugger(context, doorbell, value),
        }
    }

    /// Rings for the moderated send queues whose polls are due by `time`.
    pub(crate) fn poll_send_queues(&mut self, time: Time) {
        if let (Some(polls), Some(transport)) = (&mut self.guest.due_polls, &mut self.transport) {
            while let Some(qpn) = polls.take_due(time) {
                transport.ring_send(qpn);
            }
        }
    }

    /// Rings for a work queue, unless its queue pair belongs to another context.
    fn ring_doorbell(&mut self, context: u32, doorbell: u32, qpn: Qpn) {
        let Some(transport) = &mut self.transport else {
            return;
        };
        let Some(queues) = transport
            .queues_mut(qpn)
            .filter(|queues| queues.context == context)
        else {
            return;
        };
        if doorbell == abi::CNUAS_DOORBELL_RECEIVE {
            queues.receive.iter_mut().for_each(InboundRing::doorbell);
            return transport.ring_receive(qpn);
        }
        queues.send.iter_mut().for_each(InboundRing::doorbell);
        if !(self.guest.is_watched && self.guest.delay_doorbell(qpn)) {
            transport.ring_send(qpn);
        }
    }
}
