// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Senders that write as fast as they may, like `ib_write_bw`, and what they achieve.

use std::time::Duration;

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use crate::addressing::Addressing;
use crate::connection::Path;
use crate::fabric::Fabric;
use crate::verbs::{sge, wqe, Qp, OK};

/// How many writes are posted at a time.
const DEPTH: u32 = 64;

/// The fraction of a link of `rate` bits per second that streams with these payload `rates` fill.
pub fn utilisation(rates: &[f64], rate: u64) -> f64 {
    /// The fraction of a full RoCE frame that is payload. InfiniBand's is 1% higher.
    const EFFICIENCY: f64 = 4096.0 / 4158.0;
    rates.iter().sum::<f64>() / EFFICIENCY / rate as f64
}

struct Stream {
    host: usize,
    qp: Qp,
    completed: u64,
}

/// A fabric with streams of RDMA writes between its hosts.
pub struct Streams {
    /// The fabric.
    pub fabric: Fabric,
    /// The length of each write, in bytes.
    pub message: u32,
    streams: Vec<Stream>,
}

impl Streams {
    /// Takes a fabric, on which nothing streams yet.
    pub fn on(fabric: Fabric) -> Self {
        Self {
            fabric,
            message: 16 << 10,
            streams: Vec::new(),
        }
    }

    /// Starts an RC stream at a priority or service level.
    pub fn add(&mut self, from: usize, to: usize, priority: u8) {
        let path = Path {
            priority,
            ..Path::new(Addressing::on(self.fabric.layer)[0])
        };
        let [mut qp, _] = self.fabric.connect([from, to], Service::Rc, &path);
        // The switch floods frames for the receiver until it has learned the receiver's address.
        // One empty write draws an ACK, which teaches the switch as an ARP reply would.
        self.fabric
            .host_mut(from)
            .send(&mut qp, 0, wqe(CNUAS_WR_RDMA_WRITE), &[]);
        let is_answered = |fabric: &mut Fabric| fabric.host(from).cq.pending() > 0;
        assert!(self.fabric.run_until(Duration::from_secs(1), is_answered));
        self.streams.push(Stream {
            host: from,
            qp,
            completed: 0,
        });
    }

    /// Runs for `duration`, and returns each stream's payload in bits per second.
    pub fn measure(&mut self, duration: Duration) -> Vec<f64> {
        self.watch(duration, |_| {})
    }

    /// Like [`Self::measure`], and calls `observer` after each turn.
    pub fn watch(&mut self, duration: Duration, mut observer: impl FnMut(&mut Fabric)) -> Vec<f64> {
        let (streams, start) = (&mut self.streams, self.fabric.now());
        let message = self.message;
        streams.iter_mut().for_each(|stream| stream.completed = 0);
        self.fabric.run_until(duration, |fabric| {
            refill(fabric, streams, message);
            observer(fabric);
            false
        });
        let seconds = (self.fabric.now() - start).as_secs_f64();
        let rate = |stream: &Stream| 8.0 * stream.completed as f64 / seconds;
        streams.iter().map(rate).collect()
    }

    /// How many packets the hosts have sent again.
    pub fn retransmissions(&self) -> u64 {
        let adapters = self.fabric.hosts().map(|host| host.driver.nic.summary());
        adapters.map(|it| it.counters.retransmissions).sum()
    }

    /// How many frames the switches have dropped.
    pub fn drops(&self) -> u64 {
        let ports = self.fabric.used_ports().into_iter();
        let lanes = ports.flat_map(|port| self.fabric.counters(port).priorities.0);
        lanes.map(|lane| lane.dropped).sum()
    }
}

fn refill(fabric: &mut Fabric, streams: &mut [Stream], message: u32) {
    for host in 0..fabric.host_ports.len() {
        // Borrowing a host mutably wakes it, so leave the idle ones alone.
        if fabric.host(host).cq.pending() == 0 {
            continue;
        }
        let cq = &mut fabric.host_mut(host).cq;
        while let Some(cqe) = cq.pop() {
            assert_eq!(cqe.status, OK, "a stream has failed");
            let stream = streams.iter_mut().find(|it| it.qp.qpn == cqe.qpn).unwrap();
            stream.completed += stream.qp.send.complete(cqe.tag).unwrap();
        }
    }
    for Stream { host, qp, .. } in streams {
        for _ in qp.send.ring().outstanding()..DEPTH {
            let write = wqe(CNUAS_WR_RDMA_WRITE);
            fabric
                .host_mut(*host)
                .send(qp, message.into(), write, &[sge(0, message)]);
        }
    }
}
