// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver and a peer that make an adapter allocate all that they can, under a counting allocator.
//!
//! All rings of one kind share the same guest memory, so the test's own driver allocates nothing as
//! it goes.

use std::ops::Range;

use cnuas_nic::{Bus, MEMORY_LIMIT};
use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::machine::{Buffer, PAGE};
use cnuas_simulation::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{control, Geometry, Memory};
use cnuas_wire::packet::{AtomicEth, Bth, Headers, Reth};
use cnuas_wire::roce::{Draft, IpHeader, RoceVersion, Route};
use cnuas_wire::{Extra, Gid, Key, MacAddr, Opcode, Operation, Pkey, Position, Psn, Qpn, Service};

const MIB: f64 = (1 << 20) as f64;
/// The most reads in flight, and the most scatter entries.
const DEPTH: u32 = 128;
const SGES: u32 = 60;
/// The bound on the frames that wait for pages, which a test of the transport checks.
const BACKLOG: i64 = 32 << 20;

/// Tracks the size of this thread's heap, counting the allocator's overhead for each block.
#[derive(Default)]
struct Meter {
    held: i64,
    peak: i64,
}

impl Meter {
    const OVERHEAD: i64 = 24;

    /// Runs `work` and counts its allocations. A block that grows counts twice for a moment, as if
    /// it always had to move.
    fn watch(&mut self, work: impl FnOnce()) {
        let heap = allocation_counter::measure(work);
        let most = heap.bytes_max + Self::OVERHEAD.unsigned_abs() * heap.count_max;
        self.peak = self.peak.max(self.held + i64::try_from(most).unwrap());
        self.held += heap.bytes_current + Self::OVERHEAD * heap.count_current;
    }
}

struct Greedy {
    verbs: Verbs,
    limits: cnuas_device_info,
    /// The test uses each of the adapter's limits divided by this number.
    share: u32,
    /// The one send queue, which is always full.
    requests: Buffer,
    /// The memory of all other rings.
    scratch: Buffer,
    loose_lists: Vec<u32>,
}

fn send_queue() -> Geometry {
    Geometry::send_queue(DEPTH, SGES, 0).unwrap()
}

/// The address vector of a peer that does not exist. Successive queue pairs get successive
/// priorities.
fn peer(verbs: &Verbs, qpn: u32) -> cnuas_address_vector {
    let mut peer = verbs.vector(Addressing::Ipv4, (qpn % 8) as u8);
    (peer.dgid[15], peer.dmac[5]) = (2, 2);
    peer
}

impl Greedy {
    fn new(share: u32) -> Self {
        let mut verbs = Verbs::open(1);
        let machine = verbs.driver.machine.clone();
        let (mut requests, mut scratch) = (machine.buffer(send_queue().bytes()), machine.buffer(1));
        for index in 0..send_queue().entries() {
            let (offset, num_sge) = (send_queue().offset(index), SGES as _);
            requests.write(
                offset,
                &cnuas_send_wqe {
                    num_sge,
                    ..wqe(CNUAS_WR_RDMA_WRITE)
                },
            );
            requests.write(
                offset + size_of::<cnuas_send_wqe>(),
                &[sge(0, 1); SGES as usize],
            );
        }
        requests.store(control::DRIVER_INDEX, send_queue().entries());
        scratch.store(control::ARM_NEXT, 1);
        // Do now what would otherwise allocate later: the machine makes a page when it is first
        // written, and the thread keeps spare frames.
        for address in (0..).step_by(PAGE) {
            let Ok(word) = machine.load(address) else {
                break;
            };
            machine.store(address, word).unwrap();
        }
        drop([(); 2].map(|()| cnuas_wire::Frame::unfilled(0)));
        machine.take_interrupts();
        Self {
            limits: verbs.driver.query(CNUAS_CMD_QUERY_DEVICE, ()).unwrap(),
            verbs,
            share,
            requests,
            scratch,
            loose_lists: Vec::with_capacity(4096),
        }
    }

    /// The test's share of the numbers below `limit`. It takes the highest, and none that [`Verbs`]
    /// uses.
    fn numbers(&self, limit: u32) -> Range<u32> {
        (limit - limit / self.share).max(32)..limit
    }

    /// The datagram queue pairs, and the reliable ones.
    fn qpns(&self) -> (Range<u32>, Range<u32>) {
        let all = self.numbers(self.limits.max_qp);
        let border = all.start + self.limits.max_multicast_qps.div_ceil(self.share);
        (all.start..border, border..all.end)
    }

    fn run(&mut self, opcode: u32, request: impl cnuas_uapi::Plain) {
        self.verbs.driver.run(opcode, request).unwrap();
        self.verbs.driver.machine.take_interrupts();
    }

    fn ring(&mut self, geometry: Geometry) -> cnuas_ring {
        let memory = match geometry == send_queue() {
            true => &self.requests,
            false => &self.scratch,
        };
        cnuas_ring {
            list: self.verbs.driver.load_pages(0, &memory.pages).unwrap(),
            entries: geometry.entries(),
            entry_size: geometry.entry_size(),
            reserved: 0,
        }
    }

    fn create_objects(&mut self) {
        for cqn in self.numbers(self.limits.max_cq) {
            let cq = cnuas_create_cq {
                cqn,
                ring: self.ring(Geometry::of::<cnuas_cqe>(1).unwrap()),
                ..Default::default()
            };
            self.run(CNUAS_CMD_CREATE_CQ, cq);
        }
        let srqns = self.numbers(self.limits.max_srq);
        for srqn in srqns.clone() {
            let srq = cnuas_create_srq {
                srqn,
                ring: self.ring(Geometry::receive_queue(1, 0).unwrap()),
                ..Default::default()
            };
            self.run(CNUAS_CMD_CREATE_SRQ, srq);
        }
        for index in self.numbers(self.limits.max_mr) {
            let mr = cnuas_create_mr {
                key: index << CNUAS_KEY_TAG_BITS,
                list: self.verbs.driver.load_pages(0, &[0]).unwrap(),
                ..Default::default()
            };
            self.run(CNUAS_CMD_CREATE_MR, mr);
        }
        let (datagram, reliable) = self.qpns();
        for qpn in datagram.start..reliable.end {
            let qp = cnuas_create_qp {
                qpn,
                service: match datagram.contains(&qpn) {
                    true => CNUAS_QP_UD,
                    false => CNUAS_QP_RC,
                },
                flags: CNUAS_QP_SRQ,
                srqn: srqns.start,
                pd: PD,
                send_cqn: qpn,
                receive_cqn: qpn,
                send: self.ring(send_queue()),
                ..Default::default()
            };
            self.run(CNUAS_CMD_CREATE_QP, qp);
        }
        for number in 0..self.limits.max_multicast_groups / self.share {
            let group = ((0xff0e << 112) | u128::from(number)).to_be_bytes();
            for qpn in datagram.clone() {
                self.run(CNUAS_CMD_ATTACH_MULTICAST, member(qpn, group));
            }
        }
    }

    fn move_to(&mut self, qpn: u32, states: &[u32]) {
        let attributes = cnuas_qp_attributes {
            vector: peer(&self.verbs, qpn),
            path_mtu: 1024,
            max_rd_atomic: DEPTH as u8,
            max_dest_rd_atomic: DEPTH as u8,
            ..Path::new(Addressing::Ipv4).attributes
        };
        for &state in states {
            let mut steps = (CNUAS_QPS_INIT..).zip(masks(CNUAS_QP_RC));
            let mask = steps.find(|it| it.0 == state).map_or(0, |it| it.1);
            self.verbs.modify(qpn, state, mask, attributes).unwrap();
        }
        self.verbs.driver.machine.take_interrupts();
    }

    /// Hands the adapter a request, as if from the peer, for one word of the region.
    fn inject(&mut self, qpn: u32, opcode: Opcode, psn: u32, key: u32) {
        let (own, peer) = (self.verbs.address(), peer(&self.verbs, qpn));
        let route = Route {
            version: RoceVersion::V2,
            source_mac: MacAddr(peer.dmac),
            destination_mac: MacAddr(own.dmac),
            vlan: None,
            ip: IpHeader {
                source: Gid(peer.dgid),
                destination: Gid(own.dgid),
                traffic_class: 0,
                flow_label: 0,
                hop_limit: 1,
            },
            source_port: 0,
        };
        let (address, key) = (IOVA.next_multiple_of(8), Key(key));
        let headers = Headers {
            bth: Bth {
                opcode,
                pkey: Pkey::DEFAULT,
                destination: Qpn::new(qpn),
                psn: Psn::new(psn),
                ..Bth::default()
            },
            reth: Reth {
                address,
                key,
                length: 8,
            },
            atomic_eth: AtomicEth {
                address,
                key,
                ..AtomicEth::default()
            },
            ..Headers::default()
        };
        let length = if opcode == Opcode::CNP { 16 } else { 0 };
        let frame = Draft::new(&route, &headers, length).unwrap().seal();
        self.verbs.driver.nic.receive(&frame, self.verbs.driver.now);
    }

    /// Lets the adapter send all that it can, and drops the frames.
    fn settle(&mut self) {
        let driver = &mut self.verbs.driver;
        while driver.nic.has_frames() {
            driver.nic.transmit(driver.now);
        }
    }

    /// Gives each queue pair and CQ events that nobody takes, and each queue pair a long last error.
    fn raise_events(&mut self) {
        for qpn in self.qpns().1 {
            self.move_to(qpn, &[CNUAS_QPS_INIT, CNUAS_QPS_RTR]);
            self.inject(qpn, request(Operation::Read), 0, KEY + 1);
            self.settle();
            self.move_to(qpn, &[CNUAS_QPS_RESET]);
        }
    }

    /// Fills each queue pair's window of requests, and has the peer ask for as many responses as
    /// can be pending.
    fn keep_busy(&mut self) {
        for qpn in self.qpns().1 {
            self.move_to(qpn, &[CNUAS_QPS_INIT, CNUAS_QPS_RTR, CNUAS_QPS_RTS]);
            for psn in 0..DEPTH {
                self.inject(qpn, request(Operation::FetchAdd), psn, KEY);
            }
            self.settle();
            for psn in DEPTH..2 * DEPTH {
                self.inject(qpn, request(Operation::Read), psn, KEY);
            }
            self.settle();
        }
        for qpn in self.qpns().1 {
            for psn in (2 * DEPTH..3 * DEPTH).chain(0..2 * DEPTH) {
                let operation = if psn < DEPTH {
                    Operation::FetchAdd
                } else {
                    Operation::Read
                };
                self.inject(qpn, request(operation), psn, KEY);
            }
            self.inject(qpn, Opcode::CNP, 0, 0);
        }
        let counters = self.verbs.driver.nic.summary().counters;
        let reliable = self.qpns().1.len() as u64;
        assert_eq!(counters.duplicates, u64::from(2 * DEPTH) * reliable);
        assert_eq!(counters.cnps_received, reliable);
    }

    /// Loads many short page lists. Then extends one list until the adapter refuses, or the test's
    /// share is reached.
    fn load_pages(&mut self) -> Result<(), u32> {
        let driver = &mut self.verbs.driver;
        for _ in 1..4096 / self.share {
            self.loose_lists.push(driver.load_pages(0, &[0]).unwrap());
        }
        let (mut list, pages) = (0, [0; CNUAS_MAX_LOAD_PAGES as usize]);
        for _ in (0..self.limits.max_pages / u64::from(self.share)).step_by(pages.len()) {
            driver.machine.take_interrupts();
            list = driver.load_pages(list, &pages)?;
        }
        self.loose_lists.push(list);
        Ok(())
    }

    fn take_all(&mut self, meter: &mut Meter) {
        meter.watch(|| self.create_objects());
        println!("idle objects: {:.1} MiB", meter.held as f64 / MIB);
        meter.watch(|| self.raise_events());
        meter.watch(|| self.keep_busy());
        println!("busy, with events held: {:.1} MiB", meter.held as f64 / MIB);
        let refusal = (self.share == 1).then_some(CNUAS_STATUS_NO_RESOURCES);
        meter.watch(|| assert_eq!(self.load_pages().err(), refusal));
        println!("peak, with the pages: {:.1} MiB", meter.peak as f64 / MIB);
        assert!(meter.peak + self.fixed_pools() < MEMORY_LIMIT.try_into().unwrap());
    }

    /// A bound on the small pools that the test leaves empty: the backlog, the device memory, the
    /// steering rules and the indirection tables. It allows 256 bytes for each object.
    fn fixed_pools(&self) -> i64 {
        let limits = self.limits;
        let objects = limits.max_dm + 2 * limits.max_flows + limits.max_rss;
        let tables = limits.max_rss * limits.max_rss_entries * 4;
        BACKLOG + i64::from(limits.max_dm_bytes + tables + 256 * objects)
    }

    fn destroy_all(&mut self) {
        let limits = self.limits;
        let keys = self
            .numbers(limits.max_mr)
            .map(|it| it << CNUAS_KEY_TAG_BITS);
        for (opcode, numbers) in [
            (CNUAS_CMD_DESTROY_QP, self.numbers(limits.max_qp).collect()),
            (
                CNUAS_CMD_DESTROY_SRQ,
                self.numbers(limits.max_srq).collect(),
            ),
            (CNUAS_CMD_DESTROY_CQ, self.numbers(limits.max_cq).collect()),
            (CNUAS_CMD_DESTROY_MR, keys.collect()),
            (
                CNUAS_CMD_DROP_PAGES,
                Vec::from_iter(self.loose_lists.drain(..)),
            ),
        ] {
            for number in numbers {
                self.verbs.driver.run_on(opcode, number).unwrap();
            }
        }
        self.settle();
        while !self.verbs.driver.events().is_empty() {}
        self.verbs.driver.machine.take_interrupts();
    }

    fn reset(&mut self) {
        self.verbs.driver.write_register(CNUAS_REG_RESET, 1);
        // The journal is meant to outlive a reset.
        drop(self.verbs.driver.nic.take_debugger());
        self.verbs.driver.machine.take_interrupts();
    }
}

fn request(operation: Operation) -> Opcode {
    Opcode::new(Service::Rc, operation, Position::Only, Extra::None)
}

/// Takes a share of every limit, and frees it in both ways: by destroying each object, and by a
/// reset.
fn take_and_give_back(share: u32) {
    let (mut greedy, mut meter) = (Greedy::new(share), Meter::default());
    greedy.take_all(&mut meter);
    meter.watch(|| greedy.destroy_all());
    println!("all destroyed: {:.2} MiB", meter.held as f64 / MIB);
    // The lists in which queue pairs wait for the link keep their capacity.
    assert!(meter.held < (200 << 10) + (1 << 20) / i64::from(share));

    let (mut greedy, mut meter) = (Greedy::new(share), Meter::default());
    greedy.take_all(&mut meter);
    meter.watch(|| greedy.reset());
    let (mut modest, mut baseline) = (Greedy::new(share), Meter::default());
    baseline.watch(|| modest.reset());
    assert_eq!(meter.held, baseline.held, "a reset has left something");
}

#[test]
fn a_greedy_driver_gets_everything_back() {
    take_and_give_back(512);
}

#[test]
#[cfg(feature = "slow")]
fn a_driver_that_reaches_every_limit_at_once_stays_under_the_adapters() {
    take_and_give_back(1);
}

#[test]
fn a_queue_pair_that_was_busy_keeps_no_window() {
    let mut verbs = Verbs::open(1);
    let mut qps = Vec::from_iter((2..6).map(|qpn| verbs.rc(qpn, 0, verbs.address())));
    let mut meter = Meter::default();
    let held = qps.iter_mut().map(|qp| {
        let write = cnuas_send_wqe {
            flags: 0,
            ..wqe(CNUAS_WR_RDMA_WRITE)
        };
        (0..64).for_each(|id| _ = verbs.send(qp, id, write, &[]));
        meter.watch(|| _ = verbs.driver.drain());
        meter.held
    });
    let held = Vec::from_iter(held);
    assert!(held[3] < held[0] + 100, "{held:?}");
}
