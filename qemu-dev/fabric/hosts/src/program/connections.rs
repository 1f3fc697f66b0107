// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opening and closing the queue pairs of flows.

use std::time::Duration;

use cnuas_scenario::{Forwarding, MAX_OPEN_FLOWS};
use cnuas_uapi::abi::{cnuas_address_vector, cnuas_qp_attributes};
use cnuas_wire::forwarding::mix;
use cnuas_wire::packet::Bth;
use cnuas_wire::{Frame, Layer};

use super::{Action, Connection, Peer, Program};
use crate::cm::{CmAcceptance, CmConnection, CmReply};
use crate::driver::RemoteBuffer;
use crate::ledger::{Failure, Flow, FlowId};

/// A flow keeps this much data posted, which is twice what RC leaves unacknowledged.
const POSTED_BYTES: u32 = 2 << 20;
/// The adapter works on no more requests of a queue pair than this.
const MAX_DEPTH: u32 = 64;
/// How long a flow waits before it tries again, if its receiver has no queue pair left.
const RECEIVER_WAIT: Duration = Duration::from_micros(100);
/// A receiver closes its end this long after the sender. Hosts' clocks differ by less than this.
const CLOSE_DELAY: Duration = Duration::from_micros(10);
/// A guest is asked for a connection this often, and this many times.
const GUEST_WAIT: Duration = Duration::from_secs(2);
const GUEST_REQUESTS: u8 = 10;

impl Program {
    /// Ends all flows, and starts the adapter anew.
    pub fn restart(&mut self) {
        for id in Vec::from_iter(self.sending.keys().copied()) {
            self.close(id);
        }
        self.timers.clear();
        self.backlog.clear();
        self.driver.start(&self.addresses);
        self.receiving.clear();
    }

    /// Opens and closes the queue pairs that senders have asked for, before `frame` is received.
    ///
    /// A sender's clock may be ahead of this host's. So its request is not carried out when it is
    /// made, but at a moment that this host's own frames define.
    #[inline]
    pub fn prepare_for(&mut self, frame: &Frame) {
        while let Some(qpn) = self.next_to_close() {
            self.driver.close(qpn);
            self.receiving.remove(&qpn);
        }
        self.open_for(frame);
    }

    #[inline]
    fn next_to_close(&mut self) -> Option<u32> {
        let mut ledger = self.ledger.borrow_mut();
        let contact = ledger.contact(self.endpoint)?;
        contact
            .to_close
            .first()
            .filter(|(time, _)| *time <= self.driver.now)?;
        let (_, qpn) = contact.to_close.pop_first()?;
        contact.to_open.remove(&qpn);
        contact.free_qpn(qpn);
        Some(qpn)
    }

    #[inline]
    fn open_for(&mut self, frame: &Frame) -> Option<()> {
        let mut ledger = self.ledger.borrow_mut();
        let to_open = &mut ledger
            .contact(self.endpoint)
            .filter(|it| !it.to_open.is_empty())?
            .to_open;
        let qpn = Bth::of(frame)?.destination.get();
        let (id, peer_qpn) = to_open.remove(&qpn)?;
        let flow = ledger.flow(id)?.clone();
        drop(ledger);
        let queue = self
            .driver
            .open(qpn, 1, self.path(id, &flow, flow.sender, peer_qpn)?)?;
        self.receiving.insert(qpn, queue);
        Some(())
    }

    /// The attributes of a flow's queue pair at this host. Returns `None` on InfiniBand if `peer`
    /// has no LID.
    fn path(
        &self,
        id: FlowId,
        flow: &Flow,
        peer: u16,
        dest_qpn: u32,
    ) -> Option<cnuas_qp_attributes> {
        let (topology, priority) = (&self.scenario.topology, self.workload(flow)?.priority);
        let vector = match self.driver.nic.layer() {
            Layer::InfiniBand => cnuas_address_vector {
                dlid: self.ledger.borrow_mut().contact(peer)?.lid?.0,
                sl: priority,
                ..Default::default()
            },
            Layer::Ethernet => {
                let theirs = &topology.endpoints.get(usize::from(peer))?.addresses;
                let own_switch = topology
                    .endpoints
                    .get(usize::from(self.endpoint))?
                    .port
                    .switch;
                let next_hop = match topology.forwarding {
                    Forwarding::Routed => &topology.switches.get(own_switch)?.addresses,
                    Forwarding::Bridged | Forwarding::SpanningTree => theirs,
                };
                cnuas_address_vector {
                    dgid: theirs.ipv4.to_ipv6_mapped().octets(),
                    dmac: next_hop.mac.0 .0,
                    udp_source_port: flow.source_port,
                    hop_limit: 64,
                    traffic_class: priority << 5,
                    ..Default::default()
                }
            }
        };
        let psn = (mix(id.into()) & 0xff_ffc0) as u32;
        Some(cnuas_qp_attributes {
            path_mtu: self.workload(flow)?.mtu.into(),
            timeout: self.workload(flow)?.timeout,
            dest_qpn,
            rq_psn: psn,
            sq_psn: psn,
            vector,
            ..Default::default()
        })
    }

    fn workload(&self, flow: &Flow) -> Option<&cnuas_scenario::Workload> {
        self.scenario.workloads.get(usize::from(flow.workload))
    }

    /// Opens the flows of the backlog, as far as there is room.
    pub(super) fn open_flows(&mut self) {
        while self.sending.len() < MAX_OPEN_FLOWS.into()
            && let Some(&id) = self.backlog.front()
        {
            let Some(qpns) = self.take_qpns(id) else {
                if !self
                    .timers
                    .iter()
                    .any(|timer| timer.0 .1 == Action::OpenFlows)
                {
                    self.set_timer(self.driver.now + RECEIVER_WAIT, Action::OpenFlows);
                }
                return;
            };
            self.backlog.pop_front();
            if self.open(id, qpns).is_none() {
                self.fail(id, Failure::NoPort);
            }
        }
    }

    /// Takes a queue pair number here, and one at the receiver unless that is a guest.
    fn take_qpns(&mut self, id: FlowId) -> Option<(u32, Option<u32>)> {
        let mut ledger = self.ledger.borrow_mut();
        let (receiver, own) = (
            ledger.flow(id)?.receiver,
            ledger.contact(self.endpoint)?.take_qpn()?,
        );
        let receiver = ledger.contact(receiver)?;
        match receiver.is_simulated.then(|| receiver.take_qpn()) {
            Some(None) => {
                ledger.contact(self.endpoint)?.free_qpn(own);
                None
            }
            theirs => Some((own, theirs.flatten())),
        }
    }

    fn open(&mut self, id: FlowId, (qpn, peer_qpn): (u32, Option<u32>)) -> Option<()> {
        let flow = self.ledger.borrow_mut().flow(id)?.clone();
        let message = self.workload(&flow)?.message;
        let writes = flow
            .step_bytes
            .div_ceil(message.into())
            .saturating_mul(flow.steps.into());
        let depth = (POSTED_BYTES / message)
            .clamp(2, MAX_DEPTH)
            .min(writes.try_into().unwrap_or(u32::MAX));
        let path = self.path(id, &flow, flow.receiver, peer_qpn.unwrap_or(0));
        let peer = match peer_qpn {
            Some(qpn) => Peer::Simulated { qpn },
            None => {
                self.serial += 1;
                let cm = CmConnection {
                    own: self.addresses,
                    // A guest remembers the IDs of closed connections for a while.
                    own_id: (mix(self.serial ^ self.driver.now.as_nanos()) >> 32) as u32,
                    peer_id: 0,
                    qpn,
                    path: path.unwrap_or_default(),
                };
                Peer::Guest {
                    cm: Box::new(cm),
                    requests: 0,
                }
            }
        };
        let connection = Connection {
            qpn,
            queue: peer_qpn
                .and(path)
                .and_then(|path| self.driver.open(qpn, depth, path)),
            peer,
            buffer: RemoteBuffer::SIMULATED,
            depth,
            outstanding: 0,
            posted_steps: 0,
            posted_bytes: 0,
            last_write: self.driver.now,
        };
        self.sending.insert(id, connection);
        self.flow_of.insert(qpn, id);
        let Some(theirs) = peer_qpn else {
            return path.and_then(|_| self.ask_guest(id));
        };
        self.ledger
            .borrow_mut()
            .contact(flow.receiver)?
            .to_open
            .insert(theirs, (id, qpn));
        self.post(id)
    }

    /// Sends a guest the request for a flow's connection, unless the guest has accepted it.
    pub(super) fn ask_guest(&mut self, id: FlowId) -> Option<()> {
        let Connection {
            peer: Peer::Guest { cm, requests },
            queue: None,
            ..
        } = self.sending.get_mut(&id)?
        else {
            return None;
        };
        if *requests == GUEST_REQUESTS {
            return self.fail(id, Failure::NoAnswer);
        }
        *requests += 1;
        self.own_frames.extend(cm.request());
        self.set_timer(self.driver.now + GUEST_WAIT, Action::Ask(id));
        Some(())
    }

    /// Takes a guest's message about a connection.
    pub fn hear_guest(&mut self, reply: CmReply) -> Option<()> {
        let is_meant =
            |peer: &Peer| matches!(peer, Peer::Guest { cm, .. } if cm.own_id == reply.own_id);
        let (&id, connection) = self.sending.iter_mut().find(|(_, it)| is_meant(&it.peer))?;
        let Peer::Guest { cm, .. } = &mut connection.peer else {
            return None;
        };
        cm.peer_id = reply.peer_id;
        let Some(CmAcceptance { qpn, psn, buffer }) = reply.accepted else {
            self.own_frames
                .extend(connection.queue.as_ref().and_then(|_| cm.disconnected()));
            return self.fail(id, Failure::Refused);
        };
        // If the guest repeats its acceptance, it has missed our answer.
        self.own_frames.extend(cm.ready());
        if connection.queue.is_none() {
            (cm.path.dest_qpn, cm.path.sq_psn, connection.buffer) = (qpn, psn, buffer);
            connection.queue = self.driver.open(connection.qpn, connection.depth, cm.path);
        }
        self.post(id).or_else(|| self.fail(id, Failure::NoPort))
    }

    /// Destroys a flow's queue pair, and tells the receiver to do the same.
    pub(super) fn close(&mut self, id: FlowId) -> Option<()> {
        let connection = self.sending.remove(&id)?;
        self.flow_of.remove(&connection.qpn);
        self.driver.close(connection.qpn);
        let mut ledger = self.ledger.borrow_mut();
        ledger.contact(self.endpoint)?.free_qpn(connection.qpn);
        let receiver = ledger.flow(id)?.receiver;
        match connection.peer {
            Peer::Simulated { qpn } => {
                let after = self.driver.now + CLOSE_DELAY;
                ledger.contact(receiver)?.to_close.insert((after, qpn));
            }
            Peer::Guest { cm, .. } => self.own_frames.extend(match connection.queue {
                Some(_) => cm.disconnection(),
                None => cm.withdrawal(),
            }),
        }
        Some(())
    }
}
