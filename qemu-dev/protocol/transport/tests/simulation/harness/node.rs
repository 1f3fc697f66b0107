// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One adapter, with the verbs that a program would call.

use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cnuas_wire::{Frame, Gid, MacAddr};

use super::guest::Guest;
use super::*;

pub const PD: Pd = Pd(3);
pub const DMA_KEY: Key = Key(0xff);
pub const LIMITS: TransportLimits = TransportLimits {
    queue_pairs: 16_384,
    regions: 65_536,
    gids: 8,
    dma_key: DMA_KEY,
    multicast_groups: 2,
    multicast_qps: 3,
};
/// The address of every region. It is odd, so that no test depends on alignment by accident.
const IOVA: u64 = 0x7f00_0000_1003;

/// The settings of a connection. Both ends get the same, apart from `config_of_b`.
#[derive(Clone, Copy)]
pub struct Path {
    pub config: QpConfig,
    pub config_of_b: Option<QpConfig>,
    pub access: Access,
    /// 0 is IPv4; 1 is IPv6; 2 is IPv4 on a VLAN.
    pub gid_index: u16,
    pub mtu: Mtu,
    pub psn: u32,
    pub rd_atomic: u8,
    pub dest_rd_atomic: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub rnr_timer: u8,
}

impl Default for Path {
    fn default() -> Self {
        Self {
            config: QpConfig {
                kind: QpKind::Rc,
                pd: PD,
                signal_all: false,
                privileged: false,
                srq: None,
                xrcd: None,
            },
            config_of_b: None,
            access: ALL_RIGHTS,
            gid_index: 0,
            mtu: Mtu::B256,
            psn: 0,
            rd_atomic: 4,
            dest_rd_atomic: 4,
            timeout: 10,
            retry_count: 7,
            rnr_retry: 7,
            rnr_timer: 12,
        }
    }
}

impl Path {
    /// Makes `a` an XRC initiator, and `b` a target in [`XRCD`].
    pub fn use_xrc(&mut self) {
        self.config.kind = QpKind::XrcInitiator;
        self.config_of_b = Some(QpConfig {
            kind: QpKind::XrcTarget,
            pd: Pd(0),
            xrcd: Some(XRCD),
            ..self.config
        });
    }

    pub fn use_uc(&mut self) {
        self.config.kind = QpKind::Uc;
    }

    /// The changes that lead from reset to ready-to-send.
    pub fn steps(&self, address: AddressVector, peer: Qpn) -> [QpChanges; 3] {
        let init = QpChanges {
            pkey_index: Some(0),
            port: Some(1),
            access: Some(self.access),
            ..to_state(QpState::Init)
        };
        let ready_to_receive = QpChanges {
            address: Some(address),
            path_mtu: Some(self.mtu),
            dest_qpn: Some(peer),
            rq_psn: Some(Psn::new(self.psn)),
            max_dest_rd_atomic: Some(self.dest_rd_atomic),
            min_rnr_timer: Some(self.rnr_timer),
            ..to_state(QpState::ReadyToReceive)
        };
        let ready_to_send = QpChanges {
            sq_psn: Some(Psn::new(self.psn)),
            max_rd_atomic: Some(self.rd_atomic),
            timeout: Some(self.timeout),
            retry_count: Some(self.retry_count),
            rnr_retry: Some(self.rnr_retry),
            ..to_state(QpState::ReadyToSend)
        };
        [init, ready_to_receive, ready_to_send]
    }
}

/// Removes from an RC queue pair's `step` the attributes that `kind` does not have.
pub fn trimmed(kind: QpKind, mut step: QpChanges) -> QpChanges {
    if let QpKind::Uc | QpKind::XrcInitiator = kind {
        (step.max_dest_rd_atomic, step.min_rnr_timer) = (None, None);
    }
    if let QpKind::Uc | QpKind::XrcTarget = kind {
        (step.max_rd_atomic, step.retry_count, step.rnr_retry) = (None, None, None);
    }
    step.timeout.take_if(|_| kind == QpKind::Uc);
    step
}

pub struct Node {
    pub transport: Transport<Guest>,
    pub guest: Guest,
    pub gids: [GidEntry; 3],
    /// The memory of each region, by key index. The first has index 1.
    regions: Vec<Pages>,
    next_tag: u32,
}

impl Node {
    pub fn new(number: u8) -> Self {
        let ipv4 = IpAddr::from(Ipv4Addr::new(192, 0, 2, number));
        let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()).into();
        let gids = [(ipv4, None), (ipv6, None), (ipv4, Some(42))].map(|(ip, vlan)| GidEntry {
            gid: Gid::from(ip),
            mac: MacAddr([2, 0, 0, 0, 0, number]),
            vlan,
            version: cnuas_wire::roce::RoceVersion::V2,
        });
        let mut transport = Transport::new(LIMITS);
        for (index, entry) in (0..).zip(gids) {
            transport.set_gid(index, entry).unwrap();
        }
        Self {
            transport,
            guest: Guest::default(),
            gids,
            regions: Vec::new(),
            next_tag: 0,
        }
    }

    /// The address vector that reaches this node.
    pub fn address(&self, gid_index: u16) -> AddressVector {
        let own = self.gids[usize::from(gid_index)];
        AddressVector {
            dgid: own.gid,
            dmac: own.mac,
            sgid_index: gid_index,
            hop_limit: 64,
            ..AddressVector::default()
        }
    }

    pub fn create(&mut self, qpn: Qpn, config: QpConfig, steps: &[QpChanges]) {
        let queues = Queues {
            lacks_send_queue: !config.kind.has_send_queue(),
            lacks_receive_queue: !config.has_receive_queue(),
            ..Queues::default()
        };
        self.transport.create_qp(qpn, config, queues).unwrap();
        for changes in steps {
            self.modify(qpn, changes).unwrap();
        }
    }

    pub fn modify(&mut self, qpn: Qpn, changes: &QpChanges) -> Result<(), Error> {
        self.transport.modify_qp(&mut self.guest, qpn, changes)
    }

    pub fn state(&self) -> QpState {
        self.transport.query_qp(QP).unwrap().state
    }

    pub fn counters(&self) -> Counters {
        *self.transport.counters()
    }

    /// Registers a region of `length` bytes, of which only `bytes` have memory behind them.
    pub fn register(&mut self, pd: Pd, access: Access, length: u32, bytes: Vec<u8>) -> Sge {
        let pages = Pages::new(bytes.into());
        self.regions.push(pages.clone());
        let key = Key((u32::try_from(self.regions.len()).unwrap() << 8) | 0x5a);
        let region = Region {
            pd,
            access,
            iova: IOVA,
            length: length.into(),
            pages,
        };
        self.transport.register(key, region).unwrap();
        Sge {
            address: IOVA,
            length,
            key,
        }
    }

    pub fn buffer(&mut self, bytes: Vec<u8>) -> Sge {
        self.register(PD, ALL_RIGHTS, bytes.len().try_into().unwrap(), bytes)
    }

    pub fn filled(&mut self, length: u32) -> Sge {
        self.buffer(pattern(length))
    }

    pub fn zeroed(&mut self, length: u32) -> Sge {
        self.buffer(vec![0; length as usize])
    }

    /// An aligned word with this value.
    pub fn word(&mut self, value: u64) -> Sge {
        self.word_with(PD, ALL_RIGHTS, value)
    }

    pub fn word_with(&mut self, pd: Pd, access: Access, value: u64) -> Sge {
        let bytes = [&[0; 5][..], &value.to_le_bytes(), &[0; 8]].concat();
        slice(self.register(pd, access, 21, bytes), 5, 8)
    }

    pub fn value(&self, word: Sge) -> u64 {
        u64::from_le_bytes(self.bytes(word).try_into().unwrap())
    }

    pub fn create_shared_queue(&mut self, srqn: Srqn, pd: Pd, xrcd: Option<Xrcd>) {
        let queue = (SharedQueue { pd, xrcd }, Default::default());
        self.guest.shared_queues.insert(srqn, queue);
    }

    pub fn post_shared_receive(&mut self, srqn: Srqn, sges: &[Sge]) -> u32 {
        let (tag, sges) = (self.take_tag(), sges.into());
        let (_, receives) = self.guest.shared_queues.get_mut(&srqn).unwrap();
        receives.push_back(ReceiveRequest { tag, sges });
        tag
    }

    pub fn pages(&self, buffer: Sge) -> &Pages {
        &self.regions[(buffer.key.0 >> 8) as usize - 1]
    }

    pub fn bytes(&self, buffer: Sge) -> Vec<u8> {
        let pages = self.pages(buffer).borrow();
        let offset = usize::try_from(buffer.address - IOVA).unwrap();
        pages[offset..][..buffer.length as usize].to_vec()
    }

    /// Makes the bytes of `buffer` not present.
    pub fn page_out(&mut self, buffer: Sge) {
        let start = buffer.address - IOVA;
        let hole = start..start + u64::from(buffer.length);
        self.guest.absent.push((self.pages(buffer).clone(), hole));
    }

    /// Makes all memory present, and tells the transport.
    pub fn page_in(&mut self) {
        self.guest.absent.clear();
        self.guest.write_protected.clear();
        self.transport.resume_parked();
    }

    /// Makes a few bytes of one of the latest regions not present.
    pub fn page_out_at_random(&mut self, rng: &mut fastrand::Rng) {
        if let Some(pages) = rng.choice(self.regions.iter().rev().take(6)) {
            let start = rng.u64(..=pages.borrow().len() as u64);
            let holes = match rng.u8(0..4) {
                0 => &mut self.guest.write_protected,
                _ => &mut self.guest.absent,
            };
            holes.push((pages.clone(), start..start + 8));
        }
    }

    pub fn is_untouched(&self, buffer: Sge) -> bool {
        self.bytes(buffer).iter().all(|&byte| byte == 0)
    }

    pub fn queues(&mut self, qpn: Qpn) -> &mut Queues {
        self.transport.queues_mut(qpn).unwrap()
    }

    /// Posts a request and returns its tag. Tags count a node's requests from 0.
    pub fn post_on(&mut self, qpn: Qpn, request: SendRequest) -> u32 {
        let tag = self.take_tag();
        let queues = self.queues(qpn);
        queues.sends.push_back(Ok(SendRequest { tag, ..request }));
        if queues.wants_send_doorbell {
            self.transport.ring_send(qpn);
        }
        tag
    }

    pub fn post_receive_on(&mut self, qpn: Qpn, sges: &[Sge]) -> u32 {
        let (tag, sges) = (self.take_tag(), sges.into());
        let queues = self.queues(qpn);
        queues.receives.push_back(Ok(ReceiveRequest { tag, sges }));
        if queues.wants_receive_doorbell {
            self.transport.ring_receive(qpn);
        }
        tag
    }

    pub fn post(&mut self, request: SendRequest) -> u32 {
        self.post_on(QP, request)
    }

    pub fn post_receive(&mut self, sges: &[Sge]) -> u32 {
        self.post_receive_on(QP, sges)
    }

    pub fn take_tag(&mut self) -> u32 {
        self.next_tag += 1;
        self.next_tag - 1
    }

    pub fn poll(&mut self) -> Vec<Completion> {
        mem::take(&mut self.guest.completions)
    }

    pub fn poll_one(&mut self) -> Completion {
        let [completion] = self.poll().try_into().unwrap();
        completion
    }

    pub fn statuses(&mut self) -> Vec<Status> {
        self.poll().iter().map(|done| done.status).collect()
    }

    pub fn opcodes(&mut self) -> Vec<CompletionOpcode> {
        let opcode = |done: Completion| {
            assert_eq!(done.status, Status::Success);
            done.opcode
        };
        self.poll().into_iter().map(opcode).collect()
    }

    pub fn tags(&mut self) -> Vec<u32> {
        self.poll().iter().map(|done| done.tag).collect()
    }

    /// The lane to serve next, if any has work.
    fn next_lane(&self) -> Option<Lane> {
        let data = self.transport.busy_lanes().highest().map(Lane::Data);
        self.transport
            .wants_free_lane()
            .then_some(Lane::Free)
            .or(data)
    }

    pub fn has_work(&self) -> bool {
        self.next_lane().is_some() || self.transport.has_flush_work()
    }

    pub fn transmit(&mut self, now: Time) -> Option<Frame> {
        while self.has_work() {
            self.transport.flush(&mut self.guest);
            let lane = self.next_lane().unwrap_or_default();
            if let Some(frame) = self.transport.transmit(&mut self.guest, lane, now) {
                return Some(frame);
            }
        }
        None
    }

    pub fn receive(&mut self, frame: &[u8], now: Time) -> bool {
        self.transport.receive(&mut self.guest, frame, now)
    }
}
