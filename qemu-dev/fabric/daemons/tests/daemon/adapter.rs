// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A built-in adapter, with the `vfio_user` crate's client in QEMU's place.

use std::fs::File;
use std::io::{Read, Write};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use cnuas_management_protocol::{Layer, LinkState, PortAttachment};
use cnuas_uapi::abi::*;
use rustix::event::{eventfd, EventfdFlags};
use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};
use rustix::process::Signal;
use serde_json::{json, Value};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX,
};
use vfio_user::Client;
use zerocopy::{Immutable, IntoBytes};

use crate::{frame, patient, wait_until, Cable, Daemon};

pub const MAC: &str = "02:00:00:00:00:07";
const PCI_COMMAND: u64 = 4;
const MEMORY_AND_BUS_MASTER: u16 = 0b110;

// Guest RAM. A ring and its buffers have 64 KiB each.
const COMMANDS: u64 = 0x1_0000;
const TRANSMIT: u64 = 0x2_0000;
const RECEIVE: u64 = 0x3_0000;
const COMPLETIONS: u64 = 0x4_0000;
const BUFFERS: u64 = 0x5_0000;
const RAM: u64 = 0x6_0000;
const ENTRIES: u32 = 256;
const ENTRY_SIZE: u32 = 32;
const FIRST_ENTRY: u64 = size_of::<cnuas_ring_control>() as u64;

/// The smallest driver that can move Ethernet frames.
pub struct Driver {
    client: Client,
    ram: File,
    interrupt: OwnedFd,
    commands: u32,
}

impl Driver {
    pub fn probe(daemon: &Daemon) -> Self {
        let mut client = Client::new(&daemon.dir.nic_socket(0)).unwrap();
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let ram = File::from(memfd_create("ram", flags).unwrap());
        ram.set_len(RAM).unwrap();
        fcntl_add_seals(&ram, SealFlags::SHRINK).unwrap();
        client.dma_map(0, 0, RAM, ram.as_raw_fd()).unwrap();
        let interrupt = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC).unwrap();
        let assign = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;
        let fds = [interrupt.as_raw_fd()];
        client
            .set_irqs(
                VFIO_PCI_MSIX_IRQ_INDEX,
                assign,
                CNUAS_VECTOR_COMMAND,
                1,
                &fds,
            )
            .unwrap();
        client
            .region_write(CONFIG, PCI_COMMAND, MEMORY_AND_BUS_MASTER.as_bytes())
            .unwrap();
        let mut driver = Self {
            client,
            ram,
            interrupt,
            commands: 0,
        };
        driver.write_register(CNUAS_REG_COMMAND_LOW, COMMANDS.try_into().unwrap());
        driver
    }

    fn write_register(&mut self, register: u32, value: u32) {
        let (bar, offset) = (CNUAS_BAR_REGISTERS, register.into());
        self.client
            .region_write(bar, offset, value.as_bytes())
            .unwrap();
    }

    fn poke(&self, address: u64, value: &(impl IntoBytes + Immutable + ?Sized)) {
        self.ram.write_all_at(value.as_bytes(), address).unwrap();
    }

    fn peek(&self, base: u64, offset: usize) -> u32 {
        let mut word = 0u32;
        self.ram
            .read_exact_at(word.as_mut_bytes(), base + offset as u64)
            .unwrap();
        word
    }

    /// Runs a command, waits for its interrupt, and returns the first word of its reply.
    fn command(&mut self, opcode: u32, request: &[u8], reply_length: u32) -> u32 {
        self.commands += 1;
        self.poke(
            COMMANDS + offset_of!(cnuas_command_queue, request) as u64,
            request,
        );
        let length = request.len().try_into().unwrap();
        self.poke(COMMANDS, &[self.commands, opcode, length, reply_length]);
        self.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        wait_until(|| rustix::io::read(&self.interrupt, &mut [0; 8]).is_ok());
        let status = self.peek(COMMANDS, offset_of!(cnuas_command_queue, status));
        assert_eq!(status, CNUAS_STATUS_OK);
        self.peek(COMMANDS, offset_of!(cnuas_command_queue, reply))
    }

    /// Waits until the adapter reports this link to its driver. The speed is in Mbit/s.
    fn wait_for_port(&mut self, mode: u32, up: bool, speed: u32) {
        let length = size_of::<cnuas_port_info>().try_into().unwrap();
        let reply = COMMANDS + offset_of!(cnuas_command_queue, reply) as u64;
        wait_until(|| {
            self.command(CNUAS_CMD_QUERY_PORT, &[], length);
            let fields = [
                offset_of!(cnuas_port_info, mode),
                offset_of!(cnuas_port_info, link_up),
                offset_of!(cnuas_port_info, speed),
            ];
            fields.map(|offset| self.peek(reply, offset)) == [mode, up.into(), speed]
        });
    }

    fn ring(&mut self, address: u64, entries: u32) -> cnuas_ring {
        let load = cnuas_load_pages {
            list: 0,
            page_shift: 16,
            count: 1,
            reserved: 0,
        };
        let request = [load.as_bytes(), address.as_bytes()].concat();
        let list = self.command(CNUAS_CMD_LOAD_PAGES, &request, 8);
        cnuas_ring {
            list,
            entries,
            entry_size: ENTRY_SIZE,
            reserved: 0,
        }
    }

    fn start_ethernet(&mut self) {
        let start = cnuas_start_eth {
            transmit: self.ring(TRANSMIT, ENTRIES),
            receive: self.ring(RECEIVE, ENTRIES),
            completions: self.ring(COMPLETIONS, 2 * ENTRIES),
            vector: 1,
            reserved: 0,
        };
        self.command(CNUAS_CMD_START_ETH, start.as_bytes(), 0);
    }

    /// Posts one buffer for each of `frames`, filled with that frame, on a ring that is still
    /// unused.
    fn post(&self, ring: u64, frames: &[Vec<u8>]) {
        let send = cnuas_eth_send {
            num_buffers: 1,
            ..cnuas_eth_send::default()
        };
        let header = if ring == TRANSMIT {
            send.as_bytes()
        } else {
            &[]
        };
        for (index, frame) in (0..).zip(frames) {
            let buffer = cnuas_eth_buffer {
                address: BUFFERS + index * 128,
                length: frame.len().try_into().unwrap(),
                reserved: 0,
            };
            self.poke(buffer.address, frame.as_slice());
            let entry = ring + FIRST_ENTRY + index * u64::from(ENTRY_SIZE);
            self.poke(entry, [header, buffer.as_bytes()].concat().as_slice());
        }
        self.poke(ring, &u32::try_from(frames.len()).unwrap());
    }
}

/// A daemon for each way of running its adapters.
fn daemons() -> impl Iterator<Item = Daemon> {
    let ways: [&[&str]; 3] = [
        &[],
        &["--adapter-threads"],
        &["--adapter-threads", "--poll"],
    ];
    let start = |options| Daemon::start_with(|dir| Daemon::spawn(dir, options));
    ways.into_iter().map(start)
}

#[test]
fn frames_cross_between_guest_memory_and_a_socket() {
    for daemon in daemons() {
        daemon.client.attach(0, MAC).unwrap();
        assert_frames_cross(&mut Driver::probe(&daemon), &daemon.plug(1));
        daemon.wait_for_state('S');
    }
}

pub fn assert_frames_cross(driver: &mut Driver, cable: &Cable) {
    driver.start_ethernet();

    // One doorbell announces many batches of frames, though no more than the socket holds.
    let frames: Vec<_> = (0..150).map(|serial| frame(7, 1, &[serial; 46])).collect();
    driver.post(TRANSMIT, &frames);
    driver.write_register(CNUAS_REG_ETH_DOORBELL, 0);
    for frame in &frames {
        assert_eq!(&cable.receive().unwrap(), frame);
    }

    let answer = frame(1, 7, &[0xab; 46]);
    driver.post(RECEIVE, &[vec![0; 128]]);
    cable.send(&answer);
    let completed = offset_of!(cnuas_ring_control, device_index);
    wait_until(|| driver.peek(COMPLETIONS, completed) == 151);
    let mut landed = vec![0; answer.len()];
    driver.ram.read_exact_at(&mut landed, BUFFERS).unwrap();
    assert_eq!(landed, answer);
}

#[test]
fn the_adapter_follows_its_ports_settings() {
    for daemon in daemons() {
        daemon.client.attach(0, MAC).unwrap();
        assert_follows_settings(&daemon, &daemon);
    }
}

/// Checks that an adapter follows its port's settings. The adapter runs in the daemon `holder`, and
/// is on port 0 of `switch`.
pub fn assert_follows_settings(holder: &Daemon, switch: &Daemon) {
    let down = |down: bool| -> Value { json!({"fault": {"down": down}}) };
    switch.configure(0, json!({"mode": "STRICT_IB"}));
    switch.configure(0, down(true));
    let mut driver = Driver::probe(holder);
    driver.wait_for_port(CNUAS_PORT_INFINIBAND, false, 100_000);
    switch.configure(0, down(false));
    driver.wait_for_port(CNUAS_PORT_INFINIBAND, true, 100_000);
    switch.wait_for_link(0, LinkState::Up, Layer::InfiniBand);
    switch.configure(0, json!({"mode": "AUTO", "shaping": {"rate": "2Gbit"}}));
    driver.wait_for_port(CNUAS_PORT_ETHERNET, true, 2000);
    switch.configure(0, down(true));
    driver.wait_for_port(CNUAS_PORT_ETHERNET, false, 2000);
    holder.wait_for_state('S');
}

#[test]
fn the_link_follows_the_vm_and_the_next_vm_finds_a_new_adapter() {
    daemons().for_each(|daemon| assert_follows_the_vm(&daemon));
}

fn assert_follows_the_vm(daemon: &Daemon) {
    let socket = daemon.client.attach(0, MAC).unwrap().socket;
    assert!(!daemon.dir.port_socket(0).exists());
    let driver = Driver::probe(daemon);
    let port = daemon.port(0);
    assert_eq!((port.link, port.vm_connected), (LinkState::Up, true));
    assert!(Client::new(&socket).is_err());

    drop(driver);
    wait_until(|| daemon.port(0).link == LinkState::Down);
    let mut client = Client::new(&socket).unwrap();
    let mut config = [0u16; 3];
    client
        .region_read(CONFIG, 0, config.as_mut_bytes())
        .unwrap();
    assert_eq!(config, [0x1af4, 0x10f8, 0]);

    daemon.client.detach(0).unwrap();
    assert!(client.reset().is_err() && !socket.exists());
    let port = daemon.port(0);
    assert_eq!(
        (port.holds, port.link),
        (PortAttachment::Socket, LinkState::Down)
    );
    daemon.plug(0);
}

#[test]
fn a_vm_reads_an_end_of_file_even_if_its_last_words_were_never_read() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut daemon = Daemon::start();
        let socket = daemon.client.attach(0, MAC).unwrap().socket;
        let mut vm = patient(UnixStream::connect(socket).unwrap());
        wait_until(|| daemon.port(0).vm_connected);
        daemon.signal(Signal::STOP);
        daemon.wait_for_state('T');
        // Messages that get no answer, and more of them than the daemon takes in one read.
        let replies = [0u32, 16, 1, 0].repeat(4096);
        vm.write_all(replies.as_bytes()).unwrap();
        daemon.signal(signal);
        daemon.signal(Signal::CONT);
        daemon.process.wait().unwrap();
        assert_eq!(vm.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn unshared_ram_is_reported_and_garbage_ends_only_its_connection() {
    daemons().for_each(|daemon| assert_reports_unshared_ram(&daemon));
}

fn assert_reports_unshared_ram(daemon: &Daemon) {
    let socket = daemon.client.attach(4, MAC).unwrap().socket;
    let mut vm = patient(UnixStream::connect(socket).unwrap());
    let version = [1u32 << 16, 20, 0, 0, 0];
    let map_without_file = [2u32 << 16, 48, 0, 0, 32, 3, 0, 0, 0, 0, 1 << 30, 0];
    vm.write_all(version.as_bytes()).unwrap();
    vm.write_all(map_without_file.as_bytes()).unwrap();
    vm.read_exact(&mut [0; 20 + 16]).unwrap();
    let problems = daemon.client.status().unwrap().problems;
    assert!(problems[0].port == 4 && problems[0].message.contains("RAM is not shared"));

    vm.write_all(&[0; 16]).unwrap();
    assert_eq!(vm.read(&mut [0]).unwrap(), 0);
    assert_eq!(daemon.client.status().unwrap().problems, []);
}

#[test]
fn ram_that_shrinks_is_reported_and_ends_nothing() {
    let daemon = Daemon::start();
    let socket = daemon.client.attach(0, MAC).unwrap().socket;
    let mut vm = Client::new(&socket).unwrap();
    let ram = tempfile::tempfile().unwrap();
    ram.set_len(RAM).unwrap();
    // This client does not look at the error in the reply.
    vm.dma_map(0, 0, RAM, ram.as_raw_fd()).unwrap();
    ram.set_len(0).unwrap();

    vm.region_write(CONFIG, PCI_COMMAND, MEMORY_AND_BUS_MASTER.as_bytes())
        .unwrap();
    for register in [CNUAS_REG_COMMAND_LOW, CNUAS_REG_COMMAND_DOORBELL] {
        vm.region_write(CNUAS_BAR_REGISTERS, register.into(), 0x1000u32.as_bytes())
            .unwrap();
    }
    let problems = daemon.client.status().unwrap().problems;
    assert!(problems[0].message.contains("sealed memfd"));
}
