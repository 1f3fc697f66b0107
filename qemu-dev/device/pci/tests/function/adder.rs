// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A small PCI function made only of this crate's parts. It sums the numbers in a ring.

use cnuas_pci::bus::Bus;
use cnuas_pci::command_queue::{run, Command, CommandQueue};
use cnuas_pci::config::{Bar, ConfigSpace, ExpressLink, FunctionDescription, Msix};
use cnuas_pci::event::{EventLimits, EventQueues, MsixVector};
use cnuas_pci::pages::{LoadedPageLists, PageCounter};
use cnuas_pci::ring::InboundRing;
use cnuas_pci::status::{CommandError, Result};
use cnuas_pci::Function;
use cnuas_uapi::abi::*;

/// The command that hands the adder its ring of numbers.
pub const CMD_START: u32 = 0x1000;
/// The event that reports a new sum, in its cookie.
pub const EVENT_SUM: u32 = 77;
pub const MAX_PAGES: usize = 4;

pub const DESCRIPTION: FunctionDescription = FunctionDescription {
    vendor: 0x1af4,
    device: 0x10ff,
    class: 0x12_00_00,
    revision: 3,
    bars: [
        Some(Bar {
            size: 0x3000,
            is_prefetchable: false,
        }),
        None,
        Some(Bar {
            size: 64 << 30,
            is_prefetchable: true,
        }),
    ],
    msix: Msix {
        vectors: 32,
        bar: 0,
        table_offset: 0x1000,
        pending_offset: 0x2000,
    },
    link: ExpressLink {
        generation: 4,
        lanes: 8,
    },
};

pub struct Adder<B> {
    bus: B,
    config: ConfigSpace,
    commands: CommandQueue,
    lists: LoadedPageLists,
    pub pages: PageCounter,
    events: EventQueues,
    numbers: Option<InboundRing<u64>>,
    sum: u64,
}

impl<B: Bus + Clone> Adder<B> {
    pub fn new(bus: B) -> Self {
        let limits = EventLimits {
            queues: 2,
            entries: 8,
        };
        Self {
            bus,
            config: ConfigSpace::new(DESCRIPTION),
            commands: CommandQueue::default(),
            lists: LoadedPageLists::new(2, MAX_PAGES),
            pages: PageCounter::default(),
            events: EventQueues::new(limits, DESCRIPTION.msix),
            numbers: None,
            sum: 0,
        }
    }

    /// Runs the waiting command, adds the waiting numbers, and raises interrupts.
    pub fn service(&mut self) {
        if let Some((ticket, command)) = self.commands.fetch(&self.bus) {
            let outcome = command.and_then(|command| self.execute(&command));
            if self.commands.complete(&self.bus, ticket, outcome).unwrap() {
                self.events.raise(MsixVector::COMMAND);
            }
        }
        while let Some(Ok(Some((index, number)))) =
            self.numbers.as_mut().map(|ring| ring.pop(&self.bus))
        {
            self.sum += number;
            let event = cnuas_eqe {
                event: EVENT_SUM,
                object: index,
                cookie: self.sum,
            };
            self.events.report(&self.bus, 1, event);
        }
        self.events.end_turn(&self.bus);
    }

    fn execute(&mut self, command: &Command) -> Result<Vec<u8>> {
        let (request, lists) = (&command.request[..], &mut self.lists);
        match command.opcode {
            CNUAS_CMD_LOAD_PAGES => {
                let (header, addresses) = request.split_at(size_of::<cnuas_load_pages>());
                run(header, |header| lists.load(&header, addresses, &self.pages))
            }
            CNUAS_CMD_CREATE_EQ => run(request, |eq| self.events.create_queue(lists, &eq)),
            CMD_START => run(request, |ring| {
                self.numbers = Some(InboundRing::new(lists, &ring, 8)?);
                Ok(())
            }),
            _ => Err(CommandError::Unsupported),
        }
    }
}

impl<B: Bus + Clone> Function for Adder<B> {
    type Bus = B;

    fn bus_mut(&mut self) -> &mut B {
        &mut self.bus
    }

    fn config(&self) -> &ConfigSpace {
        &self.config
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.config.write(offset, data);
        if self.config.wants_reset() {
            self.reset();
        }
    }

    fn read_bar(&mut self, _: usize, _: u64, data: &mut [u8]) {
        data.copy_from_slice(&self.sum.to_le_bytes());
    }

    fn write_bar(&mut self, _: usize, offset: u64, data: &[u8]) {
        let value = u32::from_le_bytes(data.try_into().unwrap());
        match offset.try_into().unwrap() {
            CNUAS_REG_COMMAND_LOW => self.commands.set_address_low(value),
            CNUAS_REG_COMMAND_DOORBELL => self.commands.doorbell(),
            CNUAS_REG_EQ_DOORBELL => self.events.doorbell(value),
            _ => {}
        }
    }

    fn reset(&mut self) {
        *self = Self::new(self.bus.clone());
    }
}
