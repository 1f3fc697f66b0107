// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Trials: random verbs on a random fabric, checked against a model. A seed decides everything.
//!
//! A trial has a few episodes. Each opens connections, takes random steps, mends the links, and
//! waits for every request. It panics if the product breaks one of these promises:
//!
//! - Reliable data arrives once, in order and whole. So does unreliable data on sound links.
//! - Each request completes exactly once, and fails only for a reason that the trial gave it.
//! - No byte changes outside the ranges that are on loan to the device.
//! - No page is used after the fence that follows its invalidation.
//! - Everything comes to rest.

mod arena;
mod completions;
mod fault_level;
mod grants;
mod life_cycle;
mod model;
mod paging;
mod receives;
mod requests;

use std::hash::{DefaultHasher, Hasher};
use std::ops::AddAssign;
use std::time::Duration;
use std::{panic, thread};

use cnuas_uapi::{abi::*, ring::Geometry};
use cnuas_wire::Layer;
use fastrand::Rng;

use crate::connection::XRC_SRQN;
use crate::fabric::Fabric;
use crate::verbs::{Qp, SRQN};
use arena::RegionArena;
use fault_level::FaultLevel;
use model::{Connection, HostSoftware, RequestId, SharedQueue};
use paging::HostPaging;

const MAX_CONNECTIONS: usize = 4;
/// How long the requests may take to complete, once the links are mended.
const PATIENCE: Duration = Duration::from_secs(20);

/// Counts of what happened in one or more trials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrialCounts {
    /// Send requests that succeeded.
    pub succeeded: u64,
    /// Successful requests that bound, registered or invalidated a key.
    pub key_changes: u64,
    /// Send requests that failed or were flushed.
    pub failed: u64,
    /// Send requests whose queue pair was destroyed or reset under them.
    pub abandoned: u64,
    /// Messages that arrived through a multicast group.
    pub multicast: u64,
    /// Page faults that were served.
    pub page_faults: u64,
    /// Packets that the adapters sent.
    pub packets: u64,
    /// Packets that the adapters sent again.
    pub retransmissions: u64,
    /// A hash of every completion, with its time.
    pub digest: u64,
}

impl AddAssign for TrialCounts {
    fn add_assign(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.abandoned += other.abandoned;
        self.key_changes += other.key_changes;
        self.multicast += other.multicast;
        self.page_faults += other.page_faults;
        self.packets += other.packets;
        self.retransmissions += other.retransmissions;
        self.digest ^= other.digest;
    }
}

/// Runs the trial with this seed. If the trial fails, this prints the command that replays it.
pub fn run(seed: u64) -> thread::Result<TrialCounts> {
    panic::catch_unwind(|| Trial::new(seed).run()).inspect_err(|_| {
        eprintln!(
            "Seed {seed} has failed. To see its steps:\n    \
             RUST_LOG=debug scripts/sdk cargo run --example trials -- --first {seed} --count 1"
        );
    })
}

/// A queue pair that was reset and can be used again: its host, whether it has a shared receive
/// queue, and the queue pair.
type SpareQp = (usize, bool, Qp);

struct Trial {
    rng: Rng,
    fabric: Fabric,
    fault_level: FaultLevel,
    guests: Vec<HostSoftware>,
    connections: Vec<Connection>,
    /// The queue pairs that were reset in this episode. They are not reused yet, since their old
    /// packets may still be under way.
    resting: Vec<SpareQp>,
    spares: Vec<SpareQp>,
    last_id: RequestId,
    counts: TrialCounts,
    hasher: DefaultHasher,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let layer = pick(&mut rng, &[Layer::Ethernet, Layer::InfiniBand]);
        let racks = pick::<&[u8]>(&mut rng, &[&[2], &[3], &[1, 1], &[2, 1]]);
        let mut fabric = Fabric::new(layer, racks);
        fabric.daemon.rounds = pick(&mut rng, &[1, 1, 2, 16]);
        let fault_level = FaultLevel::choose(&mut rng, &mut fabric);
        log::debug!("{layer:?}, racks of {racks:?}, {fault_level:?}");

        let geometry = Geometry::receive_queue(16, 3).unwrap();
        let guests = (0..fabric.host_ports.len()).map(|host| {
            let host = fabric.host_mut(host);
            HostSoftware {
                arena: RegionArena::new(host.region.clone()),
                paging: HostPaging::choose(&mut rng, host),
                shared: [(SRQN, 0), (XRC_SRQN, CNUAS_SRQ_XRC)].map(|(srqn, flags)| SharedQueue {
                    queue: host.create_srq(srqn, flags, geometry),
                    receives: Default::default(),
                }),
            }
        });
        Self {
            guests: guests.collect(),
            rng,
            fabric,
            fault_level,
            connections: Vec::new(),
            resting: Vec::new(),
            spares: Vec::new(),
            last_id: 0,
            counts: TrialCounts::default(),
            hasher: DefaultHasher::new(),
        }
    }

    fn run(mut self) -> TrialCounts {
        for _ in 0..self.rng.usize(1..=3) {
            self.open();
            for _ in 0..self.rng.usize(20..150) {
                self.step();
            }
            self.come_to_rest();
            while !self.connections.is_empty() {
                self.close(0, 0);
            }
            self.spares.append(&mut self.resting);
        }
        for (host, guest) in self.guests.iter_mut().enumerate() {
            let host = self.fabric.host_mut(host);
            let counters = host.driver.nic.summary().counters;
            self.counts.packets += counters.packets_sent;
            self.counts.retransmissions += counters.retransmissions;
            host.driver.run(CNUAS_CMD_STOP_RDMA, ()).unwrap();
            for shared in &mut guest.shared {
                for lease in std::mem::take(&mut shared.receives).into_values() {
                    let content = guest.arena.reclaim(lease);
                    assert!(
                        arena::is_blank(&content),
                        "a receive was used and never completed"
                    );
                }
            }
            guest.arena.check_all();
        }
        self.counts.digest = self.hasher.finish();
        self.counts
    }

    fn step(&mut self) {
        if self.connections.is_empty() {
            return self.open();
        }
        let (index, side) = (
            self.rng.usize(..self.connections.len()),
            self.rng.usize(..2),
        );
        match self.rng.u8(..255) {
            0..70 => (0..self.rng.usize(1..4)).for_each(|_| self.post_request(index, side)),
            70..105 => self.offer_receive(index, side),
            105..150 => {
                let duration = Duration::from_micros(1 << self.rng.u32(..15));
                self.fabric.run(duration);
            }
            150..180 => self.poll(),
            180..186 => self.fault_level.change(&mut self.rng, &mut self.fabric),
            186..192 if self.connections.len() < MAX_CONNECTIONS => self.open(),
            192..194 => self.modify(index, side, CNUAS_QPS_RTS),
            194 => self.modify(index, side, CNUAS_QPS_SQD),
            195 => self.modify(index, side, CNUAS_QPS_ERROR),
            196 => self.close(index, side),
            197 => self.revoke(index, side),
            198 => self.fabric.stall(Duration::from_secs(1)),
            200..240 => self.work_on_keys(index, side),
            240..244 => self.invalidate_pages(),
            244..252 => self.serve_faults(0.7),
            252.. => self.resize_shared_queue(),
            _ => {}
        }
    }

    /// Lets every request complete, and checks that nothing is missing or left running.
    fn come_to_rest(&mut self) {
        self.fault_level.mend(&mut self.fabric);
        for (index, side) in self.sides() {
            self.modify(index, side, CNUAS_QPS_RTS);
            self.signal_last_request(index, side);
        }
        let limit = self.fabric.now() + PATIENCE;
        loop {
            self.poll();
            self.serve_faults(1.0);
            let mut waiting = self.sides();
            waiting
                .retain(|&(index, side)| !self.connections[index].ends[side].requests.is_empty());
            let Some(&(index, side)) = waiting.first() else {
                break;
            };
            let id = self.connections[index].ends[side].requests[0].id;
            assert!(self.fabric.now() < limit, "request {id} never completes");
            for (index, side) in waiting {
                self.ensure_receive(index, 1 - side);
            }
            self.fabric.run_until(Duration::from_millis(100), |fabric| {
                fabric
                    .hosts()
                    .any(|host| host.cq.pending() > 0 || host.driver.has_events())
            });
        }
        self.fabric.run(Duration::from_secs(1));
        self.fabric.wait_for_ports();
        self.poll();
        // Unreliable messages may still wait for their pages.
        while self.has_faults() {
            self.serve_faults(1.0);
            self.fabric.run(Duration::from_secs(1));
            self.poll();
        }
        for nic in self.fabric.hosts().map(|host| &host.driver.nic) {
            assert_eq!(
                (nic.has_frames(), nic.deadline()),
                (false, None),
                "an adapter is restless"
            );
        }
        for (index, side) in self.sides() {
            self.check_at_rest(index, side);
        }
    }

    /// Both sides of each connection.
    fn sides(&self) -> Vec<(usize, usize)> {
        let indexes = 0..self.connections.len();
        indexes.flat_map(|index| [(index, 0), (index, 1)]).collect()
    }

    /// Whether each message of a connection must arrive exactly once and in order, unless the
    /// connection fails.
    fn is_exact(&self, index: usize) -> bool {
        self.connections[index].is_reliable() || self.fault_level == FaultLevel::None
    }

    fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        self.last_id
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *rng.choice(choices).unwrap()
}
