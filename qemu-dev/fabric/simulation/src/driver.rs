// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tests' stand-in for `cnuas_net`: registers, commands, page lists and the event queue.

use crate::machine::{Buffer, Machine};
use cnuas_engine::{Engine, Node};
use cnuas_nic::{Bus, Nic};
use cnuas_switch::PortId;
use cnuas_uapi::ring::{Consumer, Geometry};
use cnuas_uapi::{abi::*, Plain};
use cnuas_wire::{Frame, MacAddr, Time};
use std::mem::{offset_of, replace, swap};
use zerocopy::{FromBytes, IntoBytes};

/// The vector of the event queue.
pub const EVENT_VECTOR: u16 = 1;
/// The event queue is short, so that tests can fill it.
pub const EVENT_ENTRIES: u32 = 4;

/// An adapter in its machine.
pub struct Driver {
    /// The adapter.
    pub nic: Nic<Machine>,
    /// The machine that the adapter is plugged into.
    pub machine: Machine,
    /// The adapter's permanent address.
    pub mac: [u8; 6],
    /// The time that the driver gives the adapter in each call.
    pub now: Time,
    command_queue: u64,
    events: Option<Consumer<Buffer, cnuas_eqe>>,
}

impl Driver {
    /// Probes an adapter whose MAC address ends in `host`.
    pub fn probe(host: u8) -> Self {
        let (machine, mac) = (Machine::default(), [2, 0, 0, 0, 0, host]);
        let mut driver = Self {
            nic: Nic::new(machine.clone(), MacAddr(mac)),
            command_queue: machine.allocate(size_of::<cnuas_command_queue>()),
            machine,
            mac,
            now: Time::ZERO,
            events: None,
        };
        driver.nic.set_link(true);
        driver.nic.write_config(4, &[0b110, 0]);
        driver.attach_command_queue();
        let geometry = Geometry::of::<cnuas_eqe>(EVENT_ENTRIES).unwrap();
        driver.events = Some(driver.create_event_queue(geometry));
        driver
    }

    /// Makes the queue of asynchronous events.
    pub fn create_event_queue(&mut self, geometry: Geometry) -> Consumer<Buffer, cnuas_eqe> {
        let (buffer, ring) = self.ring(geometry);
        let eq = cnuas_create_eq {
            eqn: CNUAS_EQ_ASYNC,
            vector: EVENT_VECTOR.into(),
            ring,
        };
        self.run(CNUAS_CMD_CREATE_EQ, eq).unwrap();
        Consumer::new(buffer, geometry)
    }

    /// Tells the device where the command queue is, as after each reset.
    pub fn attach_command_queue(&mut self) {
        self.write_register(CNUAS_REG_COMMAND_LOW, self.command_queue as u32);
    }

    /// Writes a register.
    pub fn write_register(&mut self, register: u32, value: u32) {
        self.nic.write_bar(0, register.into(), &value.to_le_bytes());
    }

    /// Reads a register.
    pub fn read_register(&mut self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.nic.read_bar(0, register.into(), &mut word);
        u32::from_le_bytes(word)
    }

    /// Tells the device whether the driver polls for its commands' completions.
    pub fn set_polling(&mut self, is_polling: bool) {
        let word = self.command_queue + offset_of!(cnuas_command_queue, is_polling) as u64;
        self.machine.store(word, is_polling.into()).unwrap();
    }

    /// Submits a command, and returns its reply or its status; `None` if the device stays silent.
    pub fn submit(
        &mut self,
        opcode: u32,
        request: &[u8],
        reply: usize,
    ) -> Option<Result<Vec<u8>, u32>> {
        let (bus, base) = (self.machine.clone(), self.command_queue);
        let at = |offset: usize| base + offset as u64;
        let submitted = bus.load(base).unwrap() + 1;
        let header = [submitted, opcode, request.len() as u32, reply as u32];
        bus.write(base, header.as_bytes()).unwrap();
        bus.write(at(offset_of!(cnuas_command_queue, request)), request)
            .unwrap();
        self.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        self.nic.service(self.now);
        let completed = bus
            .load(at(offset_of!(cnuas_command_queue, completed)))
            .unwrap();
        let status = bus
            .load(at(offset_of!(cnuas_command_queue, status)))
            .unwrap();
        (completed == submitted).then(|| match status {
            CNUAS_STATUS_OK => Ok(bus.bytes(at(offset_of!(cnuas_command_queue, reply)), reply)),
            refusal => Err(refusal),
        })
    }

    /// Runs a command, and returns its reply or its status.
    pub fn query<R: Plain>(&mut self, opcode: u32, request: impl Plain) -> Result<R, u32> {
        let reply = self
            .submit(opcode, request.as_bytes(), size_of::<R>())
            .unwrap()?;
        Ok(R::read_from_bytes(&reply).unwrap())
    }

    /// Runs a command that has no reply.
    pub fn run(&mut self, opcode: u32, request: impl Plain) -> Result<(), u32> {
        self.query(opcode, request)
    }

    /// Runs a command that only names an object.
    pub fn run_on(&mut self, opcode: u32, number: u32) -> Result<(), u32> {
        self.run(
            opcode,
            cnuas_object {
                number,
                reserved: 0,
            },
        )
    }

    /// Appends to a page list, or starts one if `list` is zero.
    pub fn load_pages(&mut self, list: u32, pages: &[u64]) -> Result<u32, u32> {
        let header = cnuas_load_pages {
            list,
            page_shift: 12,
            count: pages.len() as u32,
            reserved: 0,
        };
        let request = [header.as_bytes(), pages.as_bytes()].concat();
        let reply = self
            .submit(CNUAS_CMD_LOAD_PAGES, &request, size_of::<cnuas_object>())
            .unwrap()?;
        Ok(cnuas_object::read_from_bytes(&reply).unwrap().number)
    }

    /// Makes a buffer and loads its page list, in several pieces if it has several pages.
    pub fn buffer(&mut self, bytes: usize) -> (Buffer, u32) {
        let buffer = self.machine.buffer(bytes);
        let list = buffer
            .pages
            .chunks(2)
            .fold(0, |list, pages| self.load_pages(list, pages).unwrap());
        (buffer, list)
    }

    /// Makes a ring, and its description for a command.
    pub fn ring(&mut self, geometry: Geometry) -> (Buffer, cnuas_ring) {
        let (buffer, list) = self.buffer(geometry.bytes());
        let (entries, entry_size) = (geometry.entries(), geometry.entry_size());
        (
            buffer,
            cnuas_ring {
                list,
                entries,
                entry_size,
                reserved: 0,
            },
        )
    }

    /// Empties the event queue once, and rings the queue's doorbell if the device has asked for
    /// that.
    pub fn events(&mut self) -> Vec<cnuas_eqe> {
        let queue = self.events.as_mut().unwrap();
        let events = std::iter::from_fn(|| queue.pop()).collect();
        let mut ring = false;
        queue.resume(|| ring = true);
        if ring {
            self.write_register(CNUAS_REG_EQ_DOORBELL, CNUAS_EQ_ASYNC);
            self.nic.service(self.now);
        }
        events
    }

    /// Whether an event waits in the queue.
    pub fn has_events(&self) -> bool {
        self.events
            .as_ref()
            .is_some_and(|queue| queue.pending() > 0)
    }

    /// The counters of the port and the netdev.
    pub fn counters(&mut self) -> cnuas_eth_counters {
        self.query(CNUAS_CMD_QUERY_ETH_COUNTERS, ()).unwrap()
    }

    /// Runs the adapter until it is idle, and returns what it has sent.
    pub fn drain(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        loop {
            self.nic.service(self.now);
            if !self.nic.has_frames() {
                return frames;
            }
            frames.extend(self.nic.transmit(self.now));
        }
    }

    /// Links this adapter to `peer`, back to back, and runs both until they are idle.
    pub fn exchange(&mut self, peer: &mut Self) {
        let (mut engine, now) = (Engine::default(), self.now.max(peer.now));
        let ends = [self, peer].map(|driver| {
            // The engine owns its nodes, so the driver keeps a blank adapter for the time being.
            let blank = Nic::new(Machine::default(), MacAddr(driver.mac));
            let node = engine.add(BorrowedAdapter(replace(&mut driver.nic, blank)));
            (driver, node)
        });
        engine.connect(ends[0].1.sole_port(), ends[1].1.sole_port(), now);
        // The first turn runs the commands and timers that wait, which may give the second its frames.
        engine.turn(now);
        while engine.has_work() {
            engine.turn(now);
        }
        for (driver, node) in ends {
            swap(&mut driver.nic, &mut engine[&node].0);
        }
    }
}

/// An adapter as a node. It announces nothing, since the test sets the state of its link.
struct BorrowedAdapter(Nic<Machine>);

impl Node for BorrowedAdapter {
    fn has_frames(&self, _: PortId) -> bool {
        self.0.has_frames()
    }

    fn transmit(&mut self, _: PortId, now: Time) -> Option<Frame> {
        self.0.has_frames().then(|| self.0.transmit(now))?
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.0.can_receive()
    }

    fn receive(&mut self, _: PortId, frame: Frame, now: Time) {
        self.0.receive(&frame, now);
    }

    fn service(&mut self, now: Time) {
        self.0.service(now);
    }
}
