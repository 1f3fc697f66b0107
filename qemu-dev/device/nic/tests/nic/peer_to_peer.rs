// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RDMA to and from another function's BAR. Each function is served over vfio-user by its own
//! thread, as with `--adapter-threads`, and the `vfio_user` crate's client stands in for QEMU.

use crate::verbs::{masks, OK};
use cnuas_nic::Nic;
use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::config::{Bar, ConfigSpace, ExpressLink, FunctionDescription, Msix};
use cnuas_pci::Function;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::control;
use cnuas_uapi::Plain;
use cnuas_vfio_user::{Connection, GuestBus};
use cnuas_wire::{MacAddr, Time};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};
use std::fs::File;
use std::mem::offset_of;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::{fs::FileExt, net::UnixListener};
use std::thread::{self, JoinHandle};
use vfio_user::Client;
use zerocopy::IntoBytes;

const CONFIG_REGION: u32 = 7;
const MEMORY_AND_BUS_MASTER: u16 = 0b110;
const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// Each ring, table and buffer is one page of this size.
const PAGE: u64 = 0x1_0000;
const COMMANDS: u64 = PAGE;
const BUFFER: u64 = 2 * PAGE;
const COMPLETIONS: u64 = 3 * PAGE;
const RAM_SIZE: u64 = 32 * PAGE;
const ENTRY_SIZE: u32 = 128;

const BAR_SIZE: u64 = 16 * PAGE;
const FIRST_ADDRESS: u64 = 0x80_0000_0000;
const SECOND_ADDRESS: u64 = 0x90_0000_0000;
/// Where the registered page is in the BAR.
const BAR_OFFSET: u64 = 3 * PAGE;

/// A function that is no switch port, and has nothing but memory behind BAR 0.
struct MemoryCard {
    bus: GuestBus,
    config: ConfigSpace,
    memory: BarMemory,
}

impl MemoryCard {
    fn new(memory: BarMemory) -> Self {
        let bar = |size| {
            Some(Bar {
                size,
                is_prefetchable: true,
            })
        };
        let config = ConfigSpace::new(FunctionDescription {
            vendor: 0x1af4,
            device: 0x10ff,
            class: 0x05_00_00,
            revision: 0,
            bars: [bar(BAR_SIZE), bar(4096), None],
            msix: Msix {
                vectors: 1,
                bar: 2,
                table_offset: 0,
                pending_offset: 64,
            },
            link: ExpressLink {
                generation: 5,
                lanes: 16,
            },
        });
        let mut bus = GuestBus::default();
        bus.memory.offer_bar(0, memory.clone());
        Self {
            bus,
            config,
            memory,
        }
    }
}

impl Function for MemoryCard {
    type Bus = GuestBus;

    fn bus_mut(&mut self) -> &mut GuestBus {
        &mut self.bus
    }

    fn config(&self) -> &ConfigSpace {
        &self.config
    }

    fn write_config(&mut self, offset: u64, data: &[u8]) {
        self.config.write(offset, data);
    }

    fn read_bar(&mut self, _: usize, offset: u64, data: &mut [u8]) {
        self.memory.file().read_exact_at(data, offset).unwrap();
    }

    fn write_bar(&mut self, _: usize, offset: u64, data: &[u8]) {
        self.memory.file().write_all_at(data, offset).unwrap();
    }

    fn reset(&mut self) {
        self.config.reset();
    }
}

/// Serves a function on a new thread, which calls `turn` after each batch of messages, and
/// connects the function to the guest that has `ram`.
fn plug<F: Function<Bus = GuestBus> + 'static>(
    ram: &File,
    create: impl FnOnce() -> F + Send + 'static,
    turn: fn(&mut F),
) -> (Client, JoinHandle<()>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("function.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let server = thread::spawn(move || {
        let mut connection = Connection::new(listener.accept().unwrap().0);
        let mut function = create();
        while connection.serve(&mut function).is_ok() {
            turn(&mut function);
            poll(&mut [PollFd::new(&connection, PollFlags::IN)], None).unwrap();
        }
    });
    let mut client = Client::new(&path).unwrap();
    client.dma_map(0, 0, RAM_SIZE, ram.as_raw_fd()).unwrap();
    let enable = MEMORY_AND_BUS_MASTER.as_bytes();
    client.region_write(CONFIG_REGION, 4, enable).unwrap();
    (client, server)
}

/// A driver that runs one request at a time, each on a new queue pair that loops back.
struct LoopbackDriver {
    client: Client,
    ram: File,
    commands: u32,
    requests: u32,
    next_page: u64,
    next_key: u32,
}

impl LoopbackDriver {
    fn probe(ram: &File) -> Self {
        let adapter = || Nic::new(GuestBus::default(), MacAddr(MAC));
        let (client, _) = plug(ram, adapter, |nic| loop {
            nic.service(Time::ZERO);
            if !nic.has_frames() {
                break;
            }
            assert!(nic.transmit(Time::ZERO).is_none());
        });
        let mut driver = Self {
            client,
            ram: ram.try_clone().unwrap(),
            commands: 0,
            requests: 0,
            next_page: COMPLETIONS,
            next_key: 0,
        };
        driver.write_register(CNUAS_REG_COMMAND_LOW, COMMANDS as u32);
        let (_, ring) = driver.ring();
        let (_, events) = driver.ring();
        let (_, handles) = driver.ring();
        let eq = cnuas_create_eq {
            eqn: CNUAS_EQ_ASYNC,
            vector: 1,
            ring: events,
        };
        driver.run(CNUAS_CMD_CREATE_EQ, eq.as_bytes());
        let start = cnuas_start_rdma {
            ah_list: handles.list,
            mode: CNUAS_PORT_ETHERNET,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_START_RDMA, start.as_bytes());
        let cq = cnuas_create_cq {
            eqn: CNUAS_EQ_ASYNC,
            ring,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_CQ, cq.as_bytes());
        let gid = cnuas_set_gid {
            gid: own_address().dgid,
            mac: MAC,
            vlan_id: CNUAS_NO_VLAN as u16,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_SET_GID, gid.as_bytes());
        driver
    }

    /// Writes a register, and returns once the adapter has done all the work that this causes.
    fn write_register(&mut self, register: u32, value: u32) {
        self.client
            .region_write(0, register.into(), value.as_bytes())
            .unwrap();
        // The adapter takes its turn before it reads the next message.
        self.client.region_read(0, 0, &mut [0; 4]).unwrap();
    }

    fn poke(&self, address: u64, bytes: &[u8]) {
        self.ram.write_all_at(bytes, address).unwrap();
    }

    fn peek<T: Plain>(&self, base: u64, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.ram
            .read_exact_at(value.as_mut_bytes(), base + offset as u64)
            .unwrap();
        value
    }

    /// Runs a command that must succeed, and returns the first word of its reply.
    fn run(&mut self, opcode: u32, request: &[u8]) -> u32 {
        self.commands += 1;
        self.poke(
            COMMANDS + offset_of!(cnuas_command_queue, request) as u64,
            request,
        );
        self.poke(
            COMMANDS,
            [self.commands, opcode, request.len() as u32, 4].as_bytes(),
        );
        self.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        let word = |offset| self.peek::<u32>(COMMANDS, offset);
        assert_eq!(
            word(offset_of!(cnuas_command_queue, completed)),
            self.commands
        );
        assert_eq!(
            word(offset_of!(cnuas_command_queue, status)),
            CNUAS_STATUS_OK
        );
        word(offset_of!(cnuas_command_queue, reply))
    }

    fn load_page(&mut self, address: u64) -> u32 {
        let load = cnuas_load_pages {
            page_shift: PAGE.ilog2(),
            count: 1,
            ..Default::default()
        };
        self.run(
            CNUAS_CMD_LOAD_PAGES,
            &[load.as_bytes(), address.as_bytes()].concat(),
        )
    }

    /// Makes a ring in the next free page, and returns its address and description.
    fn ring(&mut self) -> (u64, cnuas_ring) {
        let address = self.next_page;
        self.next_page += PAGE;
        let list = self.load_page(address);
        (
            address,
            cnuas_ring {
                list,
                entries: 16,
                entry_size: ENTRY_SIZE,
                reserved: 0,
            },
        )
    }

    /// Registers the page at a bus address as a region that starts at 0, and returns its key.
    fn register(&mut self, address: u64) -> u32 {
        self.next_key += 0x100;
        let mr = cnuas_create_mr {
            key: self.next_key,
            access: 0xf,
            list: self.load_page(address),
            length: PAGE,
            ..Default::default()
        };
        self.run(CNUAS_CMD_CREATE_MR, mr.as_bytes());
        mr.key
    }

    /// Runs a request for `length` bytes at offset 8 of two regions, and returns its status.
    fn request(&mut self, opcode: u32, lkey: u32, rkey: u32, length: u32) -> u32 {
        let (qpn, (send_ring, send), (_, receive)) = (self.requests + 2, self.ring(), self.ring());
        let qp = cnuas_create_qp {
            qpn,
            service: CNUAS_QP_RC,
            send,
            receive,
            ..Default::default()
        };
        self.run(CNUAS_CMD_CREATE_QP, qp.as_bytes());
        let wqe = cnuas_send_wqe {
            opcode,
            flags: CNUAS_SEND_SIGNALED,
            num_sge: 1,
            remote_address: 8,
            rkey,
            swap_add: 1,
            ..Default::default()
        };
        let sge = cnuas_sge {
            address: 8,
            length,
            lkey,
        };
        self.poke(
            send_ring + control::SIZE as u64,
            &[wqe.as_bytes(), sge.as_bytes()].concat(),
        );
        self.poke(send_ring + control::DRIVER_INDEX as u64, 1u32.as_bytes());
        // The adapter reads the send queue when the queue pair reaches RTS.
        for (state, mask) in (CNUAS_QPS_INIT..).zip(masks(CNUAS_QP_RC)) {
            let attributes = cnuas_qp_attributes {
                state,
                access: 0xe,
                path_mtu: 1024,
                dest_qpn: qpn,
                port: 1,
                max_rd_atomic: 1,
                max_dest_rd_atomic: 1,
                vector: own_address(),
                ..Default::default()
            };
            let change = cnuas_modify_qp {
                qpn,
                mask: mask | CNUAS_ATTR_STATE,
                attributes,
            };
            self.run(CNUAS_CMD_MODIFY_QP, change.as_bytes());
        }
        let entry = control::SIZE + (self.requests * ENTRY_SIZE) as usize;
        self.requests += 1;
        let cqe: cnuas_cqe = self.peek(COMPLETIONS, entry);
        assert_eq!(cqe.qpn, qpn);
        cqe.status
    }
}

fn own_address() -> cnuas_address_vector {
    cnuas_address_vector {
        dgid: Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets(),
        dmac: MAC,
        hop_limit: 64,
        ..Default::default()
    }
}

/// A guest with an adapter, and a memory card whose BAR is at [`FIRST_ADDRESS`].
fn boot() -> (LoopbackDriver, Client, JoinHandle<()>) {
    let ram = File::from(memfd_create("ram", MemfdFlags::ALLOW_SEALING).unwrap());
    ram.set_len(RAM_SIZE).unwrap();
    fcntl_add_seals(&ram, SealFlags::SHRINK).unwrap();
    let create = || MemoryCard::new(BarMemory::new(BAR_SIZE).unwrap());
    let (mut card, server) = plug(&ram, create, |_| {});
    move_bar(&mut card, FIRST_ADDRESS);
    (LoopbackDriver::probe(&ram), card, server)
}

fn move_bar(card: &mut Client, address: u64) {
    card.region_write(CONFIG_REGION, 0x10, address.as_bytes())
        .unwrap();
}

/// The registered bytes of the card, as the guest's CPU reads them.
fn card_bytes(card: &mut Client, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    card.region_read(0, BAR_OFFSET + 8, &mut bytes).unwrap();
    bytes
}

#[test]
fn writes_reads_and_atomics_reach_the_bar_of_another_function() {
    let (mut driver, mut card, _) = boot();
    let [ram, bar] = [BUFFER, FIRST_ADDRESS + BAR_OFFSET].map(|page| driver.register(page));
    let mut message: Vec<u8> = (1..=251).cycle().take(3000).collect();
    driver.poke(BUFFER + 8, &message);
    assert_eq!(driver.request(CNUAS_WR_RDMA_WRITE, ram, bar, 3000), OK);
    assert!(card_bytes(&mut card, 3000) == message);

    assert_eq!(driver.request(CNUAS_WR_FETCH_ADD, ram, bar, 8), OK);
    message[0] += 1;
    assert!(card_bytes(&mut card, 3000) == message);

    // The BAR is the source: first of a read's responder, then of a write's requester.
    for (opcode, lkey, rkey) in [
        (CNUAS_WR_RDMA_READ, ram, bar),
        (CNUAS_WR_RDMA_WRITE, bar, ram),
    ] {
        driver.poke(BUFFER + 8, &[0; 3000]);
        assert_eq!(driver.request(opcode, lkey, rkey, 3000), OK);
        assert!(driver.peek::<[u8; 3000]>(BUFFER, 8) == message[..]);
    }
}

#[test]
fn rdma_follows_the_bar_and_fails_where_it_no_longer_is() {
    let (mut driver, mut card, card_server) = boot();
    let pages = [
        BUFFER,
        FIRST_ADDRESS + BAR_OFFSET,
        SECOND_ADDRESS + BAR_OFFSET,
    ];
    let [ram, first, second] = pages.map(|page| driver.register(page));
    let mut copy = |byte: u8, from, to| {
        driver.poke(BUFFER + 8, &[byte]);
        driver.request(CNUAS_WR_RDMA_WRITE, from, to, 1)
    };
    assert_eq!(copy(1, ram, first), OK);

    move_bar(&mut card, SECOND_ADDRESS);
    assert_eq!(copy(2, first, ram), CNUAS_WC_LOC_PROT_ERR);
    assert_ne!(copy(3, ram, first), OK);
    assert_eq!(card_bytes(&mut card, 1), [1]);
    assert_eq!(copy(4, ram, second), OK);
    assert_eq!(card_bytes(&mut card, 1), [4]);

    drop(card);
    card_server.join().unwrap();
    assert_eq!(copy(5, second, ram), CNUAS_WC_LOC_PROT_ERR);
}
