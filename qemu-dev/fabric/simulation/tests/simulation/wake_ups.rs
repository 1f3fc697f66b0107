// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbells and arming under all interleavings, with loom.
//!
//! One thread runs a whole adapter, and another runs the driver's ring code. The control words of
//! one ring are loom's atomics, so a load can see every store that the memory model allows, however
//! old. Doorbells and interrupts are messages between the threads. A wake-up is lost if both
//! threads sleep while work is left.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use cnuas_simulation::driver::{Driver, EVENT_VECTOR};
use cnuas_simulation::machine::{Buffer, ControlWords, RingParty};
use cnuas_simulation::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{control, Arm, Consumer, Geometry, Memory};
use loom::sync::atomic::{fence, AtomicU32};
use loom::sync::mpsc::channel;
use loom::thread;

/// How many entries pass through the ring.
const ENTRIES: u32 = 2;
const QPN: u32 = 2;

/// A ring's control words, with the orderings that `Bus` and `Memory` promise and no stronger ones.
struct Words {
    words: BTreeMap<usize, AtomicU32>,
    unfenced: Option<RingParty>,
}

impl Words {
    fn of(ring: &Buffer, unfenced: Option<RingParty>) -> Self {
        use control::*;
        let offsets = [DRIVER_INDEX, ARM_NEXT, ARM_SOLICITED, DEVICE_INDEX, RING_ME];
        let words = offsets.map(|offset| (offset, AtomicU32::new(ring.load(offset))));
        Self {
            words: words.into(),
            unfenced,
        }
    }
}

impl ControlWords for Words {
    fn load(&self, offset: usize) -> u32 {
        self.words[&offset].load(Acquire)
    }

    fn store(&self, offset: usize, value: u32) {
        self.words[&offset].store(value, Release);
    }

    fn fence(&self, party: RingParty) {
        if self.unfenced != Some(party) {
            fence(SeqCst);
        }
    }
}

/// What the driver does at the start and at each interrupt. Its argument rings the doorbell.
type Handler = Box<dyn FnMut(&dyn Fn())>;
/// Something that happens to the adapter.
type Stimulus = Box<dyn FnMut(&mut Verbs)>;

/// An adapter and its driver, about to race on one ring.
struct Race {
    verbs: Verbs,
    ring: Buffer,
    driver: Handler,
    doorbell: fn(&mut Verbs),
    /// The stimulus is applied [`ENTRIES`] times, each in a turn of its own.
    stimulus: Option<Stimulus>,
    /// How many entries have reached the other side.
    progress: Box<dyn Fn(&Verbs) -> u32>,
}

enum Message {
    Doorbell,
    /// The driver has handled this many interrupts, and sleeps.
    Asleep(usize),
}

impl Race {
    /// Runs until both sides sleep, and returns whether all work is done.
    ///
    /// An eager adapter takes doorbells between its turns. One that is not eager takes them only
    /// when it is idle.
    fn run(mut self, unfenced: Option<RingParty>, is_eager: bool) -> bool {
        let machine = self.verbs.driver.machine.clone();
        machine.take_interrupts();
        machine.divert(&self.ring, Words::of(&self.ring, unfenced));
        let ((to_device, messages), (interrupt, interrupts)) = (channel(), channel());
        let driver = thread::spawn(move || {
            for handled in 0.. {
                (self.driver)(&|| to_device.send(Message::Doorbell).unwrap());
                to_device.send(Message::Asleep(handled)).unwrap();
                if interrupts.recv().unwrap() != Some(EVENT_VECTOR) {
                    break;
                }
            }
        });

        let (mut raised, mut handled) = (0, None);
        let mut stimuli = self.stimulus.as_ref().map_or(0, |_| ENTRIES);
        loop {
            let message = match stimuli > 0 || self.verbs.driver.nic.has_frames() {
                true => is_eager.then(|| messages.try_recv().ok()).flatten(),
                false if handled == Some(raised) => break,
                false => messages.recv().ok(),
            };
            match message {
                Some(Message::Doorbell) => (self.doorbell)(&mut self.verbs),
                Some(Message::Asleep(count)) => handled = Some(count),
                None => {}
            }
            if let Some(stimulus) = self.stimulus.as_mut().filter(|_| stimuli > 0) {
                stimulus(&mut self.verbs);
                stimuli -= 1;
            }
            let Driver { nic, now, .. } = &mut self.verbs.driver;
            nic.transmit(*now);
            nic.service(*now);
            if machine.take_interrupts().contains(&EVENT_VECTOR) {
                interrupt.send(Some(EVENT_VECTOR)).unwrap();
                raised += 1;
            }
        }
        interrupt.send(None).unwrap();
        driver.join().unwrap();
        (self.progress)(&self.verbs) == ENTRIES
    }
}

/// Returns how many executions there are, and how many of them lose a wake-up.
fn explore(race: fn() -> Race, unfenced: Option<RingParty>) -> (u64, u64) {
    let counts = Arc::new(Mutex::new((0, 0)));
    for is_eager in [false, true] {
        let counts = counts.clone();
        let mut model = loom::model::Builder::new();
        model.preemption_bound = None;
        model.check(move || {
            // The first thread's stack is too small for an adapter.
            let device = thread::Builder::new().stack_size(1 << 16);
            let device = device.spawn(move || race().run(unfenced, is_eager));
            let is_done = device.unwrap().join().unwrap();
            let (all, lost) = &mut *counts.lock().unwrap();
            (*all, *lost) = (*all + 1, *lost + u64::from(!is_done));
        });
    }
    *counts.lock().unwrap()
}

/// Checks that no wake-up is lost. Also checks that one is lost if either side's fence is left out,
/// which shows that the test can fail.
fn check(name: &str, race: fn() -> Race) {
    for unfenced in [None, Some(RingParty::Driver), Some(RingParty::Device)] {
        let (all, lost) = explore(race, unfenced);
        println!("{name}, unfenced: {unfenced:?}: {lost} of {all} executions lose a wake-up");
        assert_eq!(lost > 0, unfenced.is_some());
    }
}

/// An adapter whose queue pair has a peer that never answers.
fn connected() -> (Verbs, Qp) {
    let mut verbs = Verbs::open(1);
    let mut peer = verbs.address();
    (peer.dgid[15], peer.dmac[5]) = (2, 2);
    let qp = verbs.rc(QPN, 0, peer);
    (verbs, qp)
}

#[test]
fn every_send_request_is_sent() {
    check("send doorbell", || {
        let (verbs, Qp { mut send, .. }) = connected();
        Race {
            verbs,
            ring: send.ring().memory().clone(),
            driver: Box::new(move |doorbell| {
                for _ in 0..ENTRIES {
                    send.post_send(0, wqe(CNUAS_WR_RDMA_WRITE), []).unwrap();
                    send.publish(doorbell);
                }
            }),
            doorbell: |verbs| verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, QPN),
            stimulus: None,
            progress: Box::new(|verbs| verbs.driver.nic.summary().counters.packets_sent as u32),
        }
    });
}

#[test]
fn every_receive_request_of_a_failing_queue_pair_is_flushed() {
    check("receive doorbell", || {
        let (verbs, Qp { mut receive, .. }) = connected();
        let mut qpn = Some(QPN);
        Race {
            verbs,
            ring: receive.ring().memory().clone(),
            driver: Box::new(move |doorbell| {
                for _ in 0..ENTRIES {
                    receive.post_receive(0, []).unwrap();
                    receive.publish(doorbell);
                }
            }),
            doorbell: |verbs| verbs.doorbell(CONTEXT, CNUAS_DOORBELL_RECEIVE, QPN),
            stimulus: Some(Box::new(move |verbs| {
                qpn.take().into_iter().for_each(|qpn| verbs.fail(qpn));
            })),
            progress: Box::new(|verbs| verbs.cq.pending()),
        }
    });
}

/// Empties a ring, and returns how many entries it had.
fn drain<T: cnuas_uapi::Plain>(ring: &mut Consumer<Buffer, T>) -> u32 {
    std::iter::from_fn(|| ring.pop()).count() as u32
}

/// A race in which messages with these flags arrive. `poll` is the driver's handler, and returns
/// how many completions it has taken.
fn arrivals(
    flags: [u32; ENTRIES as usize],
    poll: fn(&mut Consumer<Buffer, cnuas_cqe>) -> u32,
) -> Race {
    let (verbs, mut qp) = looped(0);
    let ring = verbs.cq.memory().clone();
    let mut cq = Consumer::new(ring.clone(), verbs.cq.geometry());
    let (polled, mut flags) = (Rc::new(Cell::new(0)), flags.into_iter());
    let progress = polled.clone();
    Race {
        verbs,
        ring,
        driver: Box::new(move |_| polled.set(polled.get() + poll(&mut cq))),
        doorbell: |_| {},
        stimulus: Some(Box::new(move |verbs| {
            let send = cnuas_send_wqe {
                flags: flags.next().unwrap(),
                ..wqe(CNUAS_WR_SEND)
            };
            verbs.receive(&mut qp, 0, &[]);
            verbs.send(&mut qp, 0, send, &[]);
        })),
        progress: Box::new(move |_| progress.get()),
    }
}

#[test]
fn a_program_that_arms_and_then_polls_gets_every_completion() {
    check("arming", || {
        arrivals([0, 0], |cq| {
            cq.arm(Arm::Next);
            drain(cq)
        })
    });
}

#[test]
fn a_kernel_consumer_that_polls_and_then_arms_gets_every_completion() {
    check("arming that reports missed events", || {
        arrivals([0, 0], |cq| {
            let mut polled = drain(cq);
            while cq.arm(Arm::Next) {
                polled += drain(cq);
            }
            polled
        })
    });
}

#[test]
fn a_solicited_completion_wakes_a_program_that_waits_for_one() {
    fn poll(cq: &mut Consumer<Buffer, cnuas_cqe>) -> u32 {
        cq.arm(Arm::Solicited);
        drain(cq)
    }
    check("solicited arming", || {
        arrivals([CNUAS_SEND_SOLICITED; 2], poll)
    });
    check("solicited arming, after an unsolicited completion", || {
        arrivals([0, CNUAS_SEND_SOLICITED], poll)
    });
}

#[test]
fn every_event_passes_a_full_event_queue() {
    check("doorbell of a full event queue", || {
        let mut driver = Driver::probe(1);
        let geometry = Geometry::of::<cnuas_eqe>(1).unwrap();
        driver.run_on(CNUAS_CMD_DESTROY_EQ, CNUAS_EQ_ASYNC).unwrap();
        let mut events = driver.create_event_queue(geometry);
        let mut verbs = Verbs::start(driver, Sizes::SMALL);
        let mut qpns = QPN..QPN + ENTRIES;
        for qpn in qpns.clone() {
            verbs.xrc_target(qpn);
        }
        let seen = Rc::new(Cell::new(0));
        let progress = seen.clone();
        Race {
            verbs,
            ring: events.memory().clone(),
            driver: Box::new(move |doorbell| {
                seen.set(seen.get() + drain(&mut events));
                events.resume(doorbell);
            }),
            doorbell: |verbs| {
                let driver = &mut verbs.driver;
                driver.write_register(CNUAS_REG_EQ_DOORBELL, CNUAS_EQ_ASYNC);
            },
            stimulus: Some(Box::new(move |verbs| verbs.fail(qpns.next().unwrap()))),
            progress: Box::new(move |_| progress.get()),
        }
    });
}
