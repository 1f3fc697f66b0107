// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Several functions of one guest, and the BAR memory that they reach.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::bus::{Bus, BusError};

use crate::bad_input::{message, TestClient, MAP, WRITE};
use crate::ram;

const RESET: u32 = 13;
const CONFIG_REGION: u32 = 7;
const COMMAND: u32 = 0x04;
const MEMORY_SPACE: u32 = 0b10;
const BAR_2: u32 = 0x18;
const BAR_SIZE: u64 = 8192;
pub const HERE: u64 = 0x80_0000_0000;
const THERE: u64 = 0xc000_0000;

impl TestClient {
    /// A function that has the first page of `ram` at address 0.
    fn in_machine(ram: &File) -> Self {
        let mut bench = Self::new();
        bench.map_first_page(ram);
        bench
    }

    fn map_first_page(&mut self, ram: &File) {
        self.send(
            &message(MAP, 0, &[32, 3, 0, 0, 0, 0, 0x1000, 0]),
            &[ram.as_fd()],
        );
        self.reply().unwrap();
    }

    fn configure(&mut self, offset: u32, value: u32) {
        self.call(WRITE, &[offset, 0, CONFIG_REGION, 4, value])
            .unwrap();
    }

    fn move_bar(&mut self, address: u64) {
        self.configure(BAR_2, (address & 0xffff_ffff) as u32);
        self.configure(BAR_2 + 4, (address >> 32) as u32);
    }

    /// Puts `size` bytes of memory behind BAR 2, and enables that BAR at `address`.
    fn offer(&mut self, size: u64, address: u64) -> BarMemory {
        let memory = BarMemory::new(size).unwrap();
        self.device.guest.memory.offer_bar(2, memory.clone());
        self.move_bar(address);
        self.configure(COMMAND, MEMORY_SPACE);
        memory
    }

    fn reaches(&self, address: u64) -> bool {
        self.device.guest.load(address).is_ok()
    }
}

/// A function of the machine that has `ram`, with memory behind a BAR at [`HERE`].
pub fn owner(ram: &File) -> (TestClient, BarMemory) {
    let mut owner = TestClient::in_machine(ram);
    let memory = owner.offer(BAR_SIZE, HERE);
    (owner, memory)
}

pub fn word(memory: &BarMemory, offset: u64) -> u32 {
    let mut word = [0; 4];
    memory.file().read_exact_at(&mut word, offset).unwrap();
    u32::from_le_bytes(word)
}

#[test]
fn every_kind_of_access_reaches_a_peers_bar_up_to_its_edges() {
    let ram = ram(0x1000);
    let ((_owner, memory), peer) = (owner(&ram), TestClient::in_machine(&ram));
    let (bus, mut read) = (&peer.device.guest, [0; 4]);
    bus.write(HERE + BAR_SIZE - 4, &[1, 0, 0, 0]).unwrap();
    bus.store(HERE, 2).unwrap();
    assert_eq!([word(&memory, BAR_SIZE - 4), word(&memory, 0)], [1, 2]);
    bus.read(HERE, &mut read).unwrap();
    assert_eq!((read, bus.load(HERE)), ([2, 0, 0, 0], Ok(2)));
    for address in [HERE - 1, HERE + BAR_SIZE - 3] {
        assert_eq!(bus.write(address, &[9; 4]), Err(BusError));
    }
    assert_eq!([word(&memory, BAR_SIZE - 4), word(&memory, 0)], [1, 2]);
}

#[test]
fn another_guest_does_not_reach_the_bar() {
    let (_owner, _) = owner(&ram(0x1000));
    assert!(!TestClient::in_machine(&ram(0x1000)).reaches(HERE));
    assert!(!TestClient::new().reaches(HERE));
}

#[test]
fn a_bar_that_was_enabled_before_ram_was_mapped_is_reached_too() {
    let (ram, mut owner) = (ram(0x1000), TestClient::new());
    owner.offer(BAR_SIZE, HERE);
    owner.map_first_page(&ram);
    assert!(TestClient::in_machine(&ram).reaches(HERE));
}

#[test]
fn a_bar_is_gone_after_it_is_disabled_reset_or_unplugged() {
    let endings: [fn(TestClient) -> Option<TestClient>; 4] = [
        |mut owner| {
            owner.configure(COMMAND, 0);
            Some(owner)
        },
        |mut owner| {
            owner.move_bar(0);
            Some(owner)
        },
        |mut owner| owner.call(RESET, &[]).ok().map(|_| owner),
        |_| None,
    ];
    for end in endings {
        let ram = ram(0x1000);
        let ((owner, _), peer) = (owner(&ram), TestClient::in_machine(&ram));
        assert!(peer.reaches(HERE));
        let _owner = end(owner);
        assert!(!peer.reaches(HERE) && peer.reaches(0));
    }
}

#[test]
fn bars_that_the_guest_has_misplaced_are_not_reached() {
    let ram = ram(0x1000);
    let ((mut first, _), (mut second, _)) = (owner(&ram), owner(&ram));
    assert!(!first.reaches(HERE), "two BARs overlap");
    second.move_bar(THERE);
    assert!(first.reaches(HERE) && first.reaches(THERE));
    first.move_bar(u64::MAX);
    assert!(!second.reaches(u64::MAX - 3), "the BAR is being sized");
    let (mut third, elsewhere) = (TestClient::in_machine(&ram), 2 * HERE);
    third.offer(2 * BAR_SIZE, elsewhere);
    assert!(
        !second.reaches(elsewhere),
        "the memory is larger than its BAR"
    );
}

#[test]
fn moving_a_bar_is_a_fence_for_a_function_on_another_thread() {
    let ram = ram(0x1000);
    let ((mut owner, memory), peer) = (owner(&ram), TestClient::in_machine(&ram));
    let (bus, attempts) = (&peer.device.guest, AtomicU32::new(0));
    let await_attempts = || {
        let goal = attempts.load(SeqCst) + 2;
        while attempts.load(SeqCst) < goal {
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        let guest = scope.spawn(|| {
            for _ in 0..20 {
                await_attempts();
                owner.move_bar(THERE);
                assert_eq!(word(&memory, 0), 0x0101_0101);
                memory.file().write_all_at(&[0; 8192], 0).unwrap();
                await_attempts();
                assert_eq!([word(&memory, 0), word(&memory, BAR_SIZE - 4)], [0, 0]);
                owner.move_bar(HERE);
            }
        });
        while !guest.is_finished() {
            let _ = bus.write(HERE, &[1; 8192]);
            attempts.fetch_add(1, SeqCst);
            thread::yield_now();
        }
    });
}
