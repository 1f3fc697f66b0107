// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! vfio-user. A client in QEMU's place sends arbitrary messages and files to an adapter of the real
//! daemon.
//!
//! Each command that asks for a reply must get one, and no other message may get any. The adapter
//! must write only memory that is mapped writable at that moment, and must survive files that
//! shrink. The next client must find the adapter as new.

use std::fs::File;
use std::io::{IoSlice, Seek, SeekFrom};
use std::mem::{offset_of, MaybeUninit};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use cnuas_management_protocol::Request;
use cnuas_switch_settings::AdapterProfile;
use cnuas_uapi::abi::*;
use rustix::event::{eventfd, EventfdFlags};
use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};
use rustix::net::{sendmsg, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use zerocopy::IntoBytes;

use crate::daemon::{connect, Daemon};
use crate::input::{steps, Script, Step};
use crate::RequestCounts;

// The protocol's numbers. They are repeated here so that the test does not rely on the server's.
const VERSION: u8 = 1;
const DMA_MAP: u8 = 2;
const DMA_UNMAP: u8 = 3;
const SET_IRQS: u8 = 8;
const REGION_READ: u8 = 9;
const REGION_WRITE: u8 = 10;
const RESET: u8 = 13;
const HEADER_LEN: usize = 16;
const REPLY: u32 = 1;
const TYPE: u8 = 0xf;
const NO_REPLY: u8 = 0x10;
const ERROR: u32 = 0x20;
const WRITABLE: u32 = 2;
const UNMAP_ALL: u32 = 2;

const RAM_SIZE: usize = 0x8000;
/// A step has one byte that lists files to send. Each pair of bits in it names one of
/// [`Client::files`], counting from 1.
const RAM: u8 = 1;
const UNSEALED: u8 = 2;
const EVENTFD: u8 = 3;

#[derive(Clone, Copy)]
enum Action {
    Message,
    /// Bytes without a header that fits them.
    Garbage,
    /// The guest writes its RAM.
    Poke,
    Shrink,
}
use Action::*;

pub fn run(input: &[u8]) -> RequestCounts {
    let mut daemon = Daemon::start();
    let (port, mac) = (0, "02:00:00:00:00:01".into());
    daemon.ask(&Request::Attach {
        port,
        mac,
        profile: AdapterProfile::Standard,
    });
    let mut client = Client::new(&daemon);
    for step in steps(input).1 {
        client.act(&mut daemon, step);
        client.check_ram();
    }
    let counts = client.counts;
    daemon.ask(&Request::Status {});
    drop(client);

    let mut next = Client::new(&daemon);
    next.message(&mut daemon, Step(&[VERSION, 0, 0, 0, 0, 0, 0, 0]));
    assert_eq!(next.counts.accepted, 1, "the next client is refused");
    counts
}

struct Client {
    socket: UnixStream,
    files: [File; 3],
    /// What the RAM held after the last step.
    ram: Vec<u8>,
    /// Each map of the RAM that may be writable: its address, and its range in the RAM.
    grants: Vec<(u64, Range<usize>)>,
    /// Whether both ends agree on where a message starts.
    is_in_step: bool,
    counts: RequestCounts,
}

impl Client {
    fn new(daemon: &Daemon) -> Self {
        let [mut ram, unsealed] = [(); 2].map(|()| {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = File::from(memfd_create("ram", flags).unwrap());
            file.set_len(RAM_SIZE as u64).unwrap();
            file
        });
        fcntl_add_seals(&ram, SealFlags::SHRINK | SealFlags::GROW).unwrap();
        // With its offset at the end, the RAM's file is not changed if a step passes it in place of
        // an eventfd.
        ram.seek(SeekFrom::End(0)).unwrap();
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC).unwrap().into();
        Self {
            socket: connect(&daemon.dir.nic_socket(0)),
            files: [ram, unsealed, eventfd],
            ram: vec![0; RAM_SIZE],
            grants: Vec::new(),
            is_in_step: true,
            counts: RequestCounts::default(),
        }
    }

    fn act(&mut self, daemon: &mut Daemon, mut step: Step) {
        match step.choose(&[Message, Garbage, Poke, Shrink]) {
            Message => self.message(daemon, step),
            Garbage => {
                self.is_in_step = false;
                self.send(step.0, &[]);
                daemon.hear(&self.socket);
            }
            Poke => {
                let start = usize::from(step.take::<u16>()) % RAM_SIZE;
                let bytes = &step.0[..step.0.len().min(RAM_SIZE - start)];
                self.files[0].write_all_at(bytes, start as u64).unwrap();
                self.ram[start..][..bytes.len()].copy_from_slice(bytes);
            }
            Shrink => self.files.iter().for_each(|file| drop(file.set_len(0))),
        }
    }

    fn message(&mut self, daemon: &mut Daemon, mut step: Step) {
        let [command, flags, files, cut] = step.take::<[u8; 4]>();
        let files = [0, 2, 4, 6].map(|shift| (files >> shift) & 3);
        // Once the ends disagree on where messages start, a file could make a map that this end
        // knows nothing of.
        let files = files.into_iter().filter(|&it| it != 0 && self.is_in_step);
        let files: Vec<_> = files.collect();
        let size = (HEADER_LEN + step.0.len()) as u32;
        let header = [(u32::from(command) << 16) | 7, size, flags.into(), 0];
        let message = [header.as_bytes(), step.0].concat();
        let (first, rest) = message.split_at(message.len() - usize::from(cut) % message.len());
        self.send(first, &files);
        if !rest.is_empty() {
            daemon.settle(Default::default());
            self.send(rest, &[]);
        }

        let (reply, is_open) = daemon.hear(&self.socket);
        if !self.is_in_step {
            return;
        }
        assert!(is_open, "a whole message has ended the connection");
        let mut is_done = None;
        if flags & (TYPE | NO_REPLY) == 0 {
            let [id, size, flags, _] = Step(&reply).take::<[u32; 4]>();
            let expected = (header[0], reply.len(), REPLY);
            assert_eq!((id, size as usize, flags & !ERROR), expected);
            is_done = Some(flags & ERROR == 0);
            self.counts.count(flags & ERROR == 0);
        } else {
            assert_eq!(reply, [0; 0], "a message that wants no reply has one");
        }

        let [_, rights] = step.take::<[u32; 2]>();
        let [a, b, c] = step.take::<[u64; 3]>();
        match (command, &files[..], is_done) {
            (DMA_MAP, [UNSEALED], Some(true)) => panic!("a file that can shrink is mapped"),
            (DMA_MAP, [RAM], Some(true) | None) if rights & WRITABLE != 0 => {
                let [start, end] = [a, a.saturating_add(c)].map(|it| RAM_SIZE.min(it as usize));
                self.grants.push((b, start..end));
            }
            (DMA_UNMAP, _, Some(true)) => self
                .grants
                .retain(|(address, _)| rights != UNMAP_ALL && !(a..a + b).contains(address)),
            _ => {}
        }
    }

    /// Sends `bytes`, unless the daemon has hung up.
    fn send(&self, bytes: &[u8], files: &[u8]) {
        let files = files
            .iter()
            .map(|&it| self.files[usize::from(it - 1)].as_fd());
        let files: Vec<_> = files.collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(files.is_empty() || control.push(SendAncillaryMessage::ScmRights(&files)));
        let data = [IoSlice::new(bytes)];
        let sent = sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL);
        assert!(sent == Ok(bytes.len()) || !self.is_in_step, "{sent:?}");
    }

    fn check_ram(&mut self) {
        let mut ram = vec![0; RAM_SIZE];
        self.files[0].read_exact_at(&mut ram, 0).unwrap();
        for (_, bytes) in &self.grants {
            self.ram[bytes.clone()].copy_from_slice(&ram[bytes.clone()]);
        }
        assert!(ram == self.ram, "memory that is not mapped was written");
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    const BASE: u32 = 0x10_0000;
    const CONFIG: u32 = 7;
    let message = |command: u8, flags: u8, files: u8, body: &[u32]| {
        [&[Message as u8, command, flags, files, 0], body.as_bytes()].concat()
    };
    let call = |command, body: &[u32]| message(command, 0, 0, body);
    let write =
        |region, offset, value| message(REGION_WRITE, NO_REPLY, 0, &[offset, 0, region, 4, value]);
    let poke = |offset: usize, words: &[u32]| {
        [&[Poke as u8], (offset as u16).as_bytes(), words.as_bytes()].concat()
    };
    let doorbell = || write(0, CNUAS_REG_COMMAND_DOORBELL, 0);
    let request = offset_of!(cnuas_command_queue, request);

    let probe = [
        call(4, &[16, 0, 0, 0]),
        call(5, &[32, 0, 2, 0, 0, 0, 0, 0]),
        call(7, &[16, 0, 2, 0]),
        call(REGION_READ, &[0, 0, CONFIG, 256]),
        call(REGION_READ, &[CNUAS_DOORBELL_CLOCK, 0, 2, 8]),
        call(DMA_MAP, &[32, 1, 0, 0, 0, 0, 0x1000, 0]),
        call(SET_IRQS, &[20, 0x21, 2, 0, 0]),
        call(RESET, &[]),
        vec![Garbage as u8, 1, 0, 9, 0, 0, 0x20, 0, 0],
    ];
    // The command queue straddles two writable maps. A read-only map follows them.
    let drive = [
        message(DMA_MAP, 0, RAM, &[32, 3, 0, 0, BASE, 0, 0x1000, 0]),
        message(
            DMA_MAP,
            0,
            RAM,
            &[32, 3, 0x1000, 0, BASE + 0x1000, 0, 0x4000, 0],
        ),
        message(
            DMA_MAP,
            0,
            RAM,
            &[32, 1, 0x5000, 0, BASE + 0x5000, 0, 0x1000, 0],
        ),
        message(SET_IRQS, 0, EVENTFD | (EVENTFD << 2), &[20, 0x24, 2, 0, 2]),
        write(CONFIG, 4, 0b110),
        write(0, CNUAS_REG_COMMAND_LOW, BASE + 0xf00),
        poke(0xf00, &[1, CNUAS_CMD_QUERY_DEVICE, 0, 200]),
        doorbell(),
        vec![Shrink as u8],
        poke(0xf00, &[2, CNUAS_CMD_LOAD_PAGES, 24, 8]),
        poke(0xf00 + request, &[0, 12, 1, 0, BASE + 0x4000, 0]),
        doorbell(),
        call(DMA_UNMAP, &[24, 0, BASE, 0, 0x1000, 0]),
        poke(0xf00, &[3]),
        doorbell(),
        call(DMA_UNMAP, &[24, UNMAP_ALL, 0, 0, 0, 0]),
    ];
    let seed = |steps: &[Vec<u8>]| {
        let mut script = Script(Vec::new());
        for step in [call(VERSION, &[0; 24])].iter().chain(steps) {
            script.add(&[step]);
        }
        script.0
    };
    vec![seed(&probe), seed(&drive)]
}
