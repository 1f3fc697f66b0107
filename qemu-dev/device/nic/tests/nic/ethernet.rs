// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The netdev's queues and filter.

use crate::driver::Driver;
use crate::machine::Buffer;
use crate::verbs::{wqe, Verbs};
use cnuas_nic::Bus;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Arm, Consumer, Geometry, Producer};
use cnuas_wire::{Frame, Time};
use zerocopy::{FromZeros, IntoBytes};

const VECTOR: u16 = 2;
const GROUP: [u8; 6] = [1, 0, 0x5e, 0, 0, 7];

pub struct Netdev {
    pub driver: Driver,
    transmit: Producer<Buffer>,
    receive: Producer<Buffer>,
    completions: Consumer<Buffer, cnuas_eth_cqe>,
}

impl Netdev {
    pub fn open(mut driver: Driver) -> Self {
        let [short, long] =
            [8, 16].map(|entries| Geometry::of::<cnuas_eth_buffer>(entries).unwrap());
        let wide = Geometry::new(8, CNUAS_MAX_ENTRY_SIZE).unwrap();
        let [transmit, receive, completions] = [wide, short, long].map(|ring| driver.ring(ring));
        let start = cnuas_start_eth {
            transmit: transmit.1,
            receive: receive.1,
            completions: completions.1,
            vector: VECTOR.into(),
            reserved: 0,
        };
        driver.run(CNUAS_CMD_START_ETH, start).unwrap();
        driver.drain();
        Self {
            driver,
            transmit: Producer::new(transmit.0, wide),
            receive: Producer::new(receive.0, short),
            completions: Consumer::new(completions.0, long),
        }
    }

    /// Queues a buffer for sending, and returns what the adapter sends.
    fn send(&mut self, address: u64, length: u32) -> Vec<Frame> {
        self.send_with(cnuas_eth_send::default(), &[buffer(address, length)])
    }

    /// Queues any transmit entry, and returns what the adapter sends.
    pub fn send_with(&mut self, send: cnuas_eth_send, buffers: &[cnuas_eth_buffer]) -> Vec<Frame> {
        let num_buffers = buffers.len().try_into().unwrap();
        let send = cnuas_eth_send {
            num_buffers,
            ..send
        };
        post(
            &mut self.transmit,
            &[send.as_bytes(), buffers.as_bytes()].concat(),
        );
        self.transmit
            .publish(|| self.driver.write_register(CNUAS_REG_ETH_DOORBELL, 0));
        self.driver.drain()
    }

    fn add_buffer(&mut self, length: u32) -> u64 {
        let address = self.driver.machine.allocate(length as usize);
        post(&mut self.receive, buffer(address, length).as_bytes());
        self.receive
            .publish(|| panic!("the receive ring asked for a doorbell"));
        address
    }

    /// Hands the adapter a frame, and returns the completion that this gives.
    fn offer(&mut self, frame: &Frame) -> Option<(u32, u32)> {
        self.driver.nic.receive(frame, Time::ZERO);
        self.driver.nic.service(Time::ZERO);
        self.completion()
    }

    pub fn completion(&mut self) -> Option<(u32, u32)> {
        self.completions.pop().map(|cqe| (cqe.flags, cqe.length))
    }
}

pub fn buffer(address: u64, length: u32) -> cnuas_eth_buffer {
    cnuas_eth_buffer {
        address,
        length,
        reserved: 0,
    }
}

fn post(ring: &mut Producer<Buffer>, bytes: &[u8]) {
    let mut entry = ring.entry().unwrap();
    entry.write_bytes(0, bytes).unwrap();
    entry.commit();
}

fn frame(destination: [u8; 6], length: usize) -> Frame {
    let bytes: Vec<u8> = destination
        .into_iter()
        .chain((0..=u8::MAX).cycle())
        .take(length)
        .collect();
    Frame::from_slice(&bytes).unwrap()
}

#[test]
fn frames_leave_as_they_are_and_bad_buffers_come_back() {
    let mut netdev = Netdev::open(Driver::probe(1));
    let (frame, address) = (frame(GROUP, 1000), netdev.driver.machine.allocate(10_000));
    netdev.driver.machine.write(address, &frame).unwrap();
    for (address, length) in [(address, 13), (address, 9217), (u64::MAX, 60)] {
        assert_eq!(netdev.send(address, length), []);
        assert_eq!(netdev.completion(), Some((CNUAS_ETH_CQE_ERROR, 0)));
    }
    assert_eq!(netdev.send(address, 1000), [frame]);
    assert_eq!(netdev.completion(), Some((0, 1000)));
    netdev.driver.nic.set_link(false);
    assert_eq!(netdev.send(address, 1000), []);
    let counters = netdev.driver.counters();
    assert_eq!(
        (
            counters.bad_descriptors,
            counters.port_tx_bytes,
            counters.tx_link_down
        ),
        (3, 1000, 1)
    );
}

#[test]
fn an_armed_ring_interrupts_once() {
    let mut netdev = Netdev::open(Driver::probe(1));
    let frame = frame(netdev.driver.mac, 100);
    netdev.driver.machine.take_interrupts();
    assert!(!netdev.completions.arm(Arm::Next));
    for _ in 0..3 {
        let address = netdev.add_buffer(100);
        assert_eq!(netdev.offer(&frame), Some((CNUAS_ETH_CQE_RECEIVE, 100)));
        assert_eq!(netdev.driver.machine.bytes(address, 100), *frame);
    }
    assert_eq!(netdev.driver.machine.take_interrupts(), [VECTOR]);
}

#[test]
fn a_frame_arrives_with_the_sum_of_its_payload() {
    let mut netdev = Netdev::open(Driver::probe(1));
    netdev.add_buffer(100);
    let frame = frame(netdev.driver.mac, 19);
    netdev.driver.nic.receive(&frame, Time::ZERO);
    assert_eq!(netdev.completions.pop().unwrap().sum, [8 + 10 + 12, 9 + 11]);
}

#[test]
fn frames_without_room_are_dropped_and_counted() {
    let mut netdev = Netdev::open(Driver::probe(1));
    let mac = netdev.driver.mac;
    assert_eq!(netdev.offer(&frame(mac, 100)), None);
    netdev.add_buffer(99);
    assert_eq!(netdev.offer(&frame(mac, 1515)), None);
    assert_eq!(
        netdev.offer(&frame(mac, 100)),
        Some((CNUAS_ETH_CQE_RECEIVE | CNUAS_ETH_CQE_ERROR, 0))
    );
    let counters = netdev.driver.counters();
    assert_eq!((counters.rx_no_buffer, counters.rx_bad_length), (1, 2));

    netdev
        .driver
        .run(CNUAS_CMD_SET_ETH_PORT, cnuas_eth_port { mac, mtu: 9198 })
        .unwrap();
    netdev.add_buffer(9216);
    assert_eq!(
        netdev.offer(&frame(mac, 9212)),
        Some((CNUAS_ETH_CQE_RECEIVE, 9212))
    );
}

#[test]
fn the_filter_decides_what_arrives() {
    let (own, other) = ([2, 0, 0, 0, 0, 9], [2, 0, 0, 0, 0, 1]);
    let destinations = [own, [0xff; 6], GROUP, [3; 6], other];
    for (flags, count, accepted) in [
        (0, 0, 2),
        (0, 1, 3),
        (CNUAS_FILTER_ALL_MULTICAST, 0, 4),
        (CNUAS_FILTER_PROMISCUOUS, 0, 5),
    ] {
        let mut netdev = Netdev::open(Driver::probe(1));
        let mut filter = cnuas_eth_filter {
            flags,
            count,
            ..FromZeros::new_zeroed()
        };
        filter.multicast[0] = GROUP;
        netdev.driver.run(CNUAS_CMD_SET_ETH_FILTER, filter).unwrap();
        netdev
            .driver
            .run(
                CNUAS_CMD_SET_ETH_PORT,
                cnuas_eth_port {
                    mac: own,
                    mtu: 1500,
                },
            )
            .unwrap();
        for (index, destination) in destinations.into_iter().enumerate() {
            netdev.add_buffer(60);
            assert_eq!(
                netdev.offer(&frame(destination, 60)).is_some(),
                index < accepted
            );
        }
    }
}

#[test]
fn roce_goes_to_the_netdev_only_while_rdma_is_stopped() {
    let (mut a, b) = (Verbs::open(1), Verbs::open(2));
    let mut qp = a.rc(2, 0, b.address());
    a.send(&mut qp, 1, wqe(CNUAS_WR_SEND), &[]);
    let packet = a.driver.drain().remove(0);

    let mut netdev = Netdev::open(b.driver);
    netdev.add_buffer(1514);
    assert_eq!(netdev.offer(&packet), None);
    netdev.driver.run(CNUAS_CMD_STOP_RDMA, ()).unwrap();
    assert_eq!(
        netdev.offer(&packet),
        Some((CNUAS_ETH_CQE_RECEIVE, packet.len() as u32))
    );
}

#[test]
fn a_pause_holds_the_netdev_too_and_never_reaches_it() {
    let mut netdev = Netdev::open(Driver::probe(1));
    let address = netdev.add_buffer(100);
    assert_eq!(netdev.offer(&crate::dcb::pause(1, 1000)), None);
    assert_eq!(netdev.send(address, 60), []);
    assert_eq!(netdev.offer(&crate::dcb::pause(1, 0)), Some((0, 60)));
    assert_eq!(netdev.driver.drain().len(), 1);
}
