// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbells and arming: neither side may sleep on work that the other has left for it.

use crate::{consumer::produce, for_each_seed, memory::Shared};
use cnuas_uapi::ring::{control, Arm, Consumer, Geometry, Memory, Producer};
use cnuas_uapi::Plain;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

fn geometry() -> Geometry {
    Geometry::new(64, 16).unwrap()
}

#[test]
fn each_request_of_the_device_gets_one_doorbell() {
    let mut memory = Shared::new(geometry());
    let mut producer = Producer::new(memory.clone(), geometry());
    let mut consumer = Consumer::<_, u32>::new(memory.clone(), geometry());
    let mut doorbells = || {
        let mut rung = [0, 0];
        for _ in 0..3 {
            producer.publish(|| rung[0] += 1);
            consumer.resume(|| rung[1] += 1);
        }
        rung
    };
    assert_eq!(doorbells(), [0, 0]);
    for word in [1, u32::MAX, 0] {
        memory.store(control::RING_ME, word);
        assert_eq!(doorbells(), [1, 1], "word {word}");
    }
}

#[test]
fn a_request_for_a_doorbell_outlasts_a_reset() {
    let mut memory = Shared::new(geometry());
    let mut ring = Producer::new(memory.clone(), geometry());
    memory.bump(control::RING_ME);
    ring.reset();
    let mut rung = false;
    ring.publish(|| rung = true);
    assert!(rung);
}

#[test]
fn arming_changes_its_word_and_reports_waiting_entries() {
    let mut memory = Shared::new(geometry());
    let mut ring = Consumer::<_, u32>::new(memory.clone(), geometry());
    assert!(!ring.arm(Arm::Next));
    produce(&mut memory, geometry());
    assert!(ring.arm(Arm::Next) && ring.arm(Arm::Solicited));
    let words = [control::ARM_NEXT, control::ARM_SOLICITED];
    assert_eq!(words.map(|word| memory.load(word)), [2, 1]);
}

/// Memory as an x86 core sees it: a store may wait in a buffer until the next fence.
struct Buffered {
    memory: RefCell<Shared>,
    stores: RefCell<Vec<(usize, u32)>>,
}

impl Buffered {
    fn new(memory: Shared) -> Self {
        let (memory, stores) = (RefCell::new(memory), RefCell::default());
        Self { memory, stores }
    }
}

impl Memory for Buffered {
    fn load(&self, offset: usize) -> u32 {
        let stores = self.stores.borrow();
        let own = stores.iter().rfind(|&&(word, _)| word == offset);
        own.map_or_else(|| self.read(offset), |&(_, value)| value)
    }

    fn store(&mut self, offset: usize, value: u32) {
        self.stores.get_mut().push((offset, value));
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        self.memory.borrow().read(offset)
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.memory.get_mut().write(offset, value);
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.memory.get_mut().write_bytes(offset, bytes);
    }

    fn fence(&self) {
        for (offset, value) in self.stores.take() {
            self.memory.borrow_mut().store(offset, value);
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Working,
    Asking,
    LookingAgain,
    Asleep,
}

/// The device's half of the doorbell protocol, one access at a time.
#[derive(Default)]
struct Sender {
    phase: Cell<Phase>,
    seen: Cell<u32>,
}

impl Sender {
    fn step(&self, memory: &mut Shared) {
        let found_work = || {
            let index = memory.load(control::DRIVER_INDEX);
            self.seen.replace(index) != index
        };
        self.phase.set(match self.phase.get() {
            Phase::Working | Phase::LookingAgain if found_work() => Phase::Working,
            Phase::Working => Phase::Asking,
            Phase::Asking => {
                memory.bump(control::RING_ME);
                Phase::LookingAgain
            }
            Phase::LookingAgain | Phase::Asleep => Phase::Asleep,
        });
    }
}

#[test]
fn no_request_is_stranded_however_the_two_sides_interleave() {
    for_each_seed(|rng| {
        let (mut memory, device) = (Shared::new(geometry()), Rc::new(Sender::default()));
        let (racer, schedule) = (device.clone(), RefCell::new(rng.fork()));
        let racing = memory.racing(move |memory| {
            (0..schedule.borrow_mut().u32(0..4)).for_each(|_| racer.step(memory));
        });
        let mut ring = Producer::new(Buffered::new(racing), geometry());
        for posted in 1..=geometry().entries() {
            ring.entry().unwrap().commit();
            ring.publish(|| device.phase.set(Phase::Working));
            if rng.bool() {
                while device.phase.get() != Phase::Asleep {
                    device.step(&mut memory);
                }
                assert_eq!(device.seen.get(), posted);
            }
        }
    });
}

#[test]
fn a_completion_that_races_with_arming_is_reported_or_raises_an_event() {
    for moment in 0..5 {
        let mut memory = Shared::new(geometry());
        let event = Rc::new(Cell::new(None));
        let complete = {
            let event = event.clone();
            move |memory: &mut Shared| {
                produce(memory, geometry());
                event.set(Some(memory.load(control::ARM_NEXT) != 0));
            }
        };
        let (early, accesses) = (complete.clone(), Cell::new(0));
        let racing = memory.racing(move |memory| {
            if accesses.replace(accesses.get() + 1) == moment {
                early(memory);
            }
        });
        let reported = Consumer::<_, u32>::new(Buffered::new(racing), geometry()).arm(Arm::Next);
        if event.get().is_none() {
            complete(&mut memory);
        }
        assert!(reported || event.get() == Some(true), "moment {moment}");
    }
}
