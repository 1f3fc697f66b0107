// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Payloads for an emulated guest, with this test in QEMU's place.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use cnuas_code_map::CodeMap;
use cnuas_pci::bus::{Bus, BusError};
use cnuas_vfio_user::{GuestBus, GuestMemory, PayloadRoute};
use zerocopy::IntoBytes;

use crate::bad_input::{message, TestClient, MAP};
use crate::machine::{owner, word, HERE};
use crate::ram;

const DMA_WRITE: u32 = 12;
const DONE: u32 = 0x01;
const REFUSED: u32 = 0x21;
const SIZE: u32 = 0x4000;
/// The bus address at which the RAM file is mapped, from its second page on.
const BASE: u64 = 0x10_0000;
const OFFSET: u64 = 0x1000;

struct Qemu {
    bench: TestClient,
    ram: File,
    code: CodeMap,
    code_file: File,
}

impl Qemu {
    fn new(has_plugin: bool, answer_to_probe: u32) -> Self {
        let ram = ram(OFFSET + u64::from(SIZE));
        let metadata = ram.metadata().unwrap();
        let (_, code_file) = CodeMap::create(metadata.ino(), metadata.len()).unwrap();
        Self::connect(ram, code_file, has_plugin, answer_to_probe)
    }

    /// The connection of another adapter of the same guest.
    fn sibling(&self, is_named_to_plugin: bool) -> Self {
        let [ram, code_file] = [&self.ram, &self.code_file].map(|file| file.try_clone().unwrap());
        Self::connect(ram, code_file, is_named_to_plugin, REFUSED)
    }

    fn connect(ram: File, code_file: File, has_plugin: bool, answer_to_probe: u32) -> Self {
        let mut bench = TestClient::new();
        let open = || CodeMap::open(code_file.try_clone().unwrap()).unwrap();
        if has_plugin {
            bench.device.guest.memory = GuestMemory::with_code_maps(vec![open()]);
        }
        let map = message(MAP, 0, &[32, 3, 0x1000, 0, 0x10_0000, 0, SIZE, 0]);
        bench.send(&map, &[ram.as_fd()]);
        bench.reply().unwrap();
        let mut qemu = Self {
            bench,
            ram,
            code: open(),
            code_file,
        };
        qemu.guest().payloads.expect_emulation();
        assert_eq!(qemu.answer(answer_to_probe), (0, vec![]));
        qemu
    }

    fn guest(&mut self) -> &mut GuestBus {
        &mut self.bench.device.guest
    }

    fn route(&mut self) -> PayloadRoute {
        let guest = self.guest();
        guest.payloads.route(&guest.memory)
    }

    /// Writes as the device, and returns whether anything is pending afterwards.
    fn write(&mut self, offset: u64, data: &[u8]) -> bool {
        let guest = self.guest();
        guest
            .payloads
            .write(&guest.memory, BASE + offset, data)
            .unwrap();
        guest.payloads.pending() != 0
    }

    /// What the guest sees.
    fn bytes(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.ram.read_exact_at(&mut bytes, OFFSET + offset).unwrap();
        bytes
    }

    /// Answers the next request with `flags`, and returns its address and data.
    fn answer(&mut self, flags: u32) -> (u64, Vec<u8>) {
        self.bench.serve().unwrap();
        let (mut header, mut request) = ([0u32; 4], [0u64; 2]);
        self.bench.client.read_exact(header.as_mut_bytes()).unwrap();
        self.bench
            .client
            .read_exact(request.as_mut_bytes())
            .unwrap();
        let mut data = vec![0; header[1] as usize - 32];
        self.bench.client.read_exact(&mut data).unwrap();
        let [address, count] = request;
        assert_eq!(
            (header[0] >> 16, count % (1 << 32)),
            (DMA_WRITE, data.len() as u64)
        );
        if flags == DONE && !data.is_empty() {
            self.ram
                .write_all_at(&data, address - BASE + OFFSET)
                .unwrap();
        }
        self.bench.send(&message(DMA_WRITE, flags, &[]), &[]);
        self.bench.serve().unwrap();
        (address, data)
    }
}

#[test]
fn only_translated_bytes_go_through_qemu_and_only_once() {
    let mut qemu = Qemu::new(true, REFUSED);
    assert_eq!(qemu.route(), PayloadRoute::CodeThroughQemu);
    qemu.code.mark(OFFSET + 100..OFFSET + 101);
    assert!(!qemu.write(0, &[1; 100]) && !qemu.write(101, &[1; 100]));

    assert!(qemu.write(96, b"new code here"));
    assert_eq!(qemu.bytes(96, 4), [1; 4]);
    let old_last_word = [&b"new c"[..], &[1; 8]].concat();
    assert_eq!(qemu.answer(DONE), (BASE + 96, old_last_word));
    assert_eq!(qemu.answer(DONE), (BASE + 101, b"ode here".to_vec()));
    assert!(!qemu.write(96, b"data"));
}

#[test]
fn a_refused_write_leaves_its_bytes_marked() {
    let mut qemu = Qemu::new(true, REFUSED);
    qemu.code.mark(OFFSET..OFFSET + 1);
    qemu.write(0, b"x");
    qemu.answer(REFUSED);
    qemu.answer(REFUSED);
    assert!(qemu.write(0, b"x"));
}

#[test]
fn each_of_eight_adapters_sends_code_through_qemu_until_one_has_overwritten_it() {
    let first = Qemu::new(true, REFUSED);
    let mut adapters: Vec<_> = (1..8).map(|index| first.sibling(index != 3)).collect();
    adapters.push(first);
    for writer in 0..8 {
        adapters[0].code.mark(OFFSET..OFFSET + 1);
        assert_eq!(adapters[writer].route(), PayloadRoute::CodeThroughQemu);
        assert!(adapters[writer].write(0, b"x"));
        adapters[writer].answer(DONE);
        adapters[writer].answer(DONE);
        assert!(adapters.iter_mut().all(|adapter| !adapter.write(0, b"y")));
    }
}

#[test]
fn a_second_adapter_does_not_overwrite_code_whose_translation_qemu_has_yet_to_drop() {
    let mut first = Qemu::new(true, REFUSED);
    let mut second = first.sibling(true);
    first.code.mark(OFFSET..OFFSET + 1);
    assert!(first.write(0, b"x"));
    assert!(!second.write(0x1000, b"a page that never held code"));
    assert!(second.write(0, b"x"));
}

#[test]
fn code_stays_marked_if_its_adapter_is_unplugged_before_qemu_has_written() {
    let mut first = Qemu::new(true, REFUSED);
    let mut second = first.sibling(true);
    first.code.mark(OFFSET..OFFSET + 1);
    assert!(first.write(0, b"x"));
    drop(first);
    assert!(!second.write(1, b"data") && second.write(0, b"x"));
}

#[test]
fn a_write_to_a_peers_bar_bypasses_qemu_but_keeps_its_place_among_pending_writes() {
    let mut qemu = Qemu::new(false, REFUSED);
    let (_owner, memory) = owner(&qemu.ram);
    qemu.guest().write_payload(HERE, &[1]).unwrap();
    assert_eq!((word(&memory, 0), qemu.guest().pending_writes()), (1, 0));

    qemu.write(0, b"x");
    qemu.guest().write_payload(HERE, &[2]).unwrap();
    qemu.write(1, b"y");
    let (nowhere, mut read) = (qemu.guest().write_payload(HERE - 1, &[2]), [0]);
    qemu.guest().read_payload(HERE, &mut read).unwrap();
    assert_eq!((nowhere, read), (Err(BusError), [2]));
    for expected in [1, 2, 2, 2] {
        qemu.answer(DONE);
        assert_eq!(word(&memory, 0), expected);
    }
    assert_eq!(
        (qemu.bytes(0, 2), qemu.guest().pending_writes()),
        (b"xy".to_vec(), 0)
    );
}

#[test]
fn a_qemu_that_misreads_requests_is_sent_no_data() {
    let mut qemu = Qemu::new(false, DONE);
    assert_eq!(qemu.route(), PayloadRoute::QemuTooOld);
    assert!(!qemu.write(0, b"whole"));
    assert_eq!(qemu.bytes(0, 5), b"whole");
}

#[test]
fn a_reply_that_answers_nothing_retires_nothing() {
    let mut qemu = Qemu::new(false, REFUSED);
    assert_eq!(qemu.route(), PayloadRoute::AllThroughQemu);
    qemu.write(0, b"x");
    qemu.bench.send(&message(DMA_WRITE, DONE, &[]), &[]);
    qemu.bench.serve().unwrap();
    assert_eq!(qemu.guest().payloads.pending(), 2);
}

#[test]
fn the_device_reads_its_own_writes_and_all_land_in_order() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut qemu = Qemu::new(seed % 2 == 0, REFUSED);
        let mut expected = vec![0; SIZE as usize];
        for _ in 0..200 {
            let start = random.usize(..expected.len());
            let longest = 1 << random.u32(..14);
            let end = expected.len().min(start + random.usize(..=longest));
            let (offset, bytes) = (start as u64, &mut expected[start..end]);
            match random.u8(..6) {
                0 => qemu.code.mark(OFFSET + offset..OFFSET + offset + 1),
                1 | 2 => {
                    random.fill(bytes);
                    qemu.write(offset, bytes);
                }
                _ if qemu.guest().payloads.pending() != 0 => drop(qemu.answer(DONE)),
                _ => {}
            }
            let (guest, mut read) = (qemu.guest(), vec![0; bytes.len()]);
            guest
                .payloads
                .read(&guest.memory, BASE + offset, &mut read)
                .unwrap();
            assert!(read == bytes, "seed {seed}");
        }
        while qemu.guest().payloads.pending() != 0 {
            qemu.answer(DONE);
        }
        assert!(qemu.bytes(0, expected.len()) == expected, "seed {seed}");
    }
}
