// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tests' stand-in for `cnuas_ib` and the provider: one CQ, one region, and queue pairs.

use crate::addressing::Addressing;
use crate::driver::Driver;
use crate::machine::{Buffer, PAGE};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Consumer, Geometry, Memory, SharedQueue, Tag, WorkQueue};

/// The status of a request that succeeded.
pub const OK: u32 = CNUAS_WC_SUCCESS;
/// The protection domain that all objects are in.
pub const PD: u32 = 3;
/// The completion queue that all queue pairs use.
pub const CQN: u32 = 5;
/// The number of entries in that queue, with [`Sizes::SMALL`].
pub const CQ_ENTRIES: u32 = 16;
/// The shared receive queue of the queue pairs that want one.
pub const SRQN: u32 = 6;
/// The XRC domain.
pub const XRCD: u32 = 8;
/// The context that owns the queue pairs, and through whose doorbell page they are rung.
pub const CONTEXT: u32 = 7;
/// The Q_Key of UD queue pairs.
pub const QKEY: u32 = 0x1111;
/// The region's key.
pub const KEY: u32 = 0x1234;
/// The region's address in requests.
pub const IOVA: u64 = 0x7000_0000_0005;
/// Where the region starts in its first page.
pub const START: usize = 100;
/// The region's length.
pub const LENGTH: usize = 4 * PAGE;

/// The attributes that a connection needs for Init.
pub const INIT: u32 = CNUAS_ATTR_PKEY_INDEX | CNUAS_ATTR_PORT | CNUAS_ATTR_ACCESS;
/// The attributes that a connection needs for RTR.
pub const PATH: u32 =
    CNUAS_ATTR_VECTOR | CNUAS_ATTR_PATH_MTU | CNUAS_ATTR_DEST_QPN | CNUAS_ATTR_RQ_PSN;
/// The further attributes that a reliable connection needs for RTR.
pub const RESPONDER: u32 = CNUAS_ATTR_MAX_DEST_RD_ATOMIC | CNUAS_ATTR_MIN_RNR_TIMER;
/// The attributes that a reliable connection needs for RTS, besides the PSN.
pub const REQUESTER: u32 =
    CNUAS_ATTR_TIMEOUT | CNUAS_ATTR_RETRY_COUNT | CNUAS_ATTR_RNR_RETRY | CNUAS_ATTR_MAX_RD_ATOMIC;

/// How much [`Verbs`] has room for.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The entries of the CQ.
    pub completions: u32,
    /// The entries of the table of address handles.
    pub handles: u32,
    /// The bytes of the region.
    pub region: usize,
}

impl Sizes {
    /// Sizes so small that tests can reach each limit.
    pub const SMALL: Self = Self {
        completions: CQ_ENTRIES,
        handles: 4,
        region: LENGTH,
    };
}

/// A shared receive queue.
pub type Srq = SharedQueue<Buffer, Vec<Tag>>;

/// An adapter with RDMA started.
pub struct Verbs {
    /// The adapter.
    pub driver: Driver,
    /// The completion queue.
    pub cq: Consumer<Buffer, cnuas_cqe>,
    /// The pages under the region, which begins at [`START`].
    pub region: Buffer,
    /// The address handles.
    pub ah_table: Buffer,
}

/// A queue pair.
pub struct Qp {
    /// The queue pair's number.
    pub qpn: u32,
    /// `CNUAS_QP_RC` and so on.
    pub service: u32,
    /// The send queue.
    pub send: WorkQueue<Buffer, Vec<u64>>,
    /// The receive queue.
    pub receive: WorkQueue<Buffer, Vec<u64>>,
}

/// The attributes that a kind of queue pair needs for Init, RTR and RTS.
pub fn masks(service: u32) -> [u32; 3] {
    const PSN: u32 = CNUAS_ATTR_SQ_PSN;
    match service {
        CNUAS_QP_UD => [
            CNUAS_ATTR_PKEY_INDEX | CNUAS_ATTR_PORT | CNUAS_ATTR_QKEY,
            0,
            PSN,
        ],
        CNUAS_QP_RAW_PACKET | CNUAS_QP_WORK_QUEUE => [CNUAS_ATTR_PORT, 0, 0],
        CNUAS_QP_UC => [INIT, PATH, PSN],
        CNUAS_QP_XRC_INITIATOR => [INIT, PATH, PSN | REQUESTER],
        CNUAS_QP_XRC_TARGET => [INIT, PATH | RESPONDER, PSN | CNUAS_ATTR_TIMEOUT],
        _ => [INIT, PATH | RESPONDER, PSN | REQUESTER],
    }
}

/// The cookie of the object with this number.
pub fn cookie(number: u32) -> u64 {
    0xc00c_0000_0000 + u64::from(number)
}

/// An event as the device should report it.
pub fn event(event: u32, object: u32) -> cnuas_eqe {
    cnuas_eqe {
        event,
        object,
        cookie: cookie(object),
    }
}

/// A queue pair's membership of a RoCE multicast group.
pub fn member(qpn: u32, gid: [u8; 16]) -> cnuas_multicast {
    cnuas_multicast {
        qpn,
        gid,
        ..Default::default()
    }
}

/// An adapter with a queue pair that is connected to itself.
pub fn looped(flags: u32) -> (Verbs, Qp) {
    let mut verbs = Verbs::open(1);
    let qp = verbs.rc(2, flags, verbs.address());
    (verbs, qp)
}

/// A piece of the region.
pub fn sge(offset: u64, length: u32) -> cnuas_sge {
    cnuas_sge {
        address: IOVA + offset,
        length,
        lkey: KEY,
    }
}

/// A signalled request, aimed at the start of the peer's region.
pub fn wqe(opcode: u32) -> cnuas_send_wqe {
    let flags = CNUAS_SEND_SIGNALED;
    cnuas_send_wqe {
        opcode,
        flags,
        remote_address: IOVA,
        rkey: KEY,
        ..Default::default()
    }
}

impl Verbs {
    /// Starts RDMA on a new Ethernet adapter, whose IPv4 address and MAC address end in `host`.
    pub fn open(host: u8) -> Self {
        Self::start(Driver::probe(host), Sizes::SMALL)
    }

    /// Starts RDMA on the layer that the adapter's port has.
    pub fn start(mut driver: Driver, sizes: Sizes) -> Self {
        let port: cnuas_port_info = driver.query(CNUAS_CMD_QUERY_PORT, ()).unwrap();
        let (ah_table, ah_list) = driver.buffer(sizes.handles as usize * size_of::<cnuas_ah>());
        let start = cnuas_start_rdma {
            ah_list,
            ah_entries: sizes.handles,
            mode: port.mode,
            status_list: 0,
        };
        driver.run(CNUAS_CMD_START_RDMA, start).unwrap();

        let geometry = Geometry::of::<cnuas_cqe>(sizes.completions).unwrap();
        let (buffer, ring) = driver.ring(geometry);
        let cq = cnuas_create_cq {
            cqn: CQN,
            eqn: CNUAS_EQ_ASYNC,
            cookie: cookie(CQN),
            ring,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_CQ, cq).unwrap();

        let (region, list) = driver.buffer(START + sizes.region);
        let (offset, length) = (START as u64, sizes.region as u64);
        let mr = cnuas_create_mr {
            key: KEY,
            pd: PD,
            access: 0x1f | CNUAS_ACCESS_FLUSH_GLOBAL,
            list,
            offset,
            iova: IOVA,
            length,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_MR, mr).unwrap();

        let mut verbs = Self {
            driver,
            cq: Consumer::new(buffer, geometry),
            region,
            ah_table,
        };
        if port.mode == CNUAS_PORT_ETHERNET {
            verbs.add_gid(Addressing::Ipv4);
        }
        verbs
    }

    /// The address vector with which a peer reaches this adapter.
    pub fn address(&self) -> cnuas_address_vector {
        self.vector(Addressing::Ipv4, 0)
    }

    /// Writes an address handle.
    pub fn set_handle(&mut self, index: u32, vector: cnuas_address_vector) {
        let handle = cnuas_ah {
            valid: 1,
            pd: PD,
            vector,
        };
        self.ah_table
            .write(index as usize * size_of::<cnuas_ah>(), &handle);
    }

    /// Makes a queue pair, which is in Reset.
    pub fn create_qp(&mut self, qpn: u32, service: u32, flags: u32) -> Result<Qp, u32> {
        let mut queue = |geometry: Option<Geometry>| {
            let (buffer, ring) = self.driver.ring(geometry.unwrap());
            (
                WorkQueue::new(buffer, geometry.unwrap(), vec![0; ring.entries as usize]),
                ring,
            )
        };
        let send = queue(Geometry::send_queue(64, 3, 40));
        let receive = queue(Geometry::receive_queue(64, 3));
        let only_receives = matches!(
            service,
            CNUAS_QP_XRC_TARGET | CNUAS_QP_WORK_QUEUE | CNUAS_QP_RSS
        );
        let lacks_receives = matches!(
            service,
            CNUAS_QP_XRC_INITIATOR | CNUAS_QP_XRC_TARGET | CNUAS_QP_RSS
        );
        let request = cnuas_create_qp {
            qpn,
            service,
            flags,
            pd: PD,
            context: CONTEXT,
            send_cqn: CQN,
            receive_cqn: CQN,
            cookie: cookie(qpn),
            send: if only_receives {
                cnuas_ring::default()
            } else {
                send.1
            },
            receive: if lacks_receives || flags & CNUAS_QP_SRQ != 0 {
                cnuas_ring::default()
            } else {
                receive.1
            },
            srqn: SRQN,
            xrcd: XRCD,
            reserved: 0,
        };
        self.driver.run(CNUAS_CMD_CREATE_QP, request)?;
        Ok(Qp {
            qpn,
            service,
            send: send.0,
            receive: receive.0,
        })
    }

    /// Makes a shared receive queue.
    pub fn create_srq(&mut self, srqn: u32, flags: u32, geometry: Geometry) -> Srq {
        let (buffer, ring) = self.driver.ring(geometry);
        let request = cnuas_create_srq {
            srqn,
            flags,
            pd: PD,
            xrcd: XRCD,
            cqn: CQN,
            context: 0,
            cookie: cookie(srqn),
            ring,
        };
        self.driver.run(CNUAS_CMD_CREATE_SRQ, request).unwrap();
        Srq::new(
            buffer,
            geometry,
            vec![Tag::default(); ring.entries as usize],
        )
    }

    /// Moves a shared receive queue to a new ring. Returns whether its requests fit there.
    pub fn resize_srq(&mut self, srqn: u32, queue: &mut Srq, geometry: Geometry) -> bool {
        let (buffer, ring) = self.driver.ring(geometry);
        let Some(moved) = queue.ring().copy_to(buffer, geometry) else {
            self.driver.run_on(CNUAS_CMD_DROP_PAGES, ring.list).unwrap();
            return false;
        };
        let request = cnuas_resize_srq {
            srqn,
            reserved: 0,
            ring,
        };
        self.driver.run(CNUAS_CMD_RESIZE_SRQ, request).unwrap();
        let tags = queue.tag_count().max(ring.entries as usize);
        queue.move_to(moved, vec![Tag::default(); tags]);
        true
    }

    /// Moves a queue pair to `state`, with the attributes in `mask`.
    pub fn modify(
        &mut self,
        qpn: u32,
        state: u32,
        mask: u32,
        attributes: cnuas_qp_attributes,
    ) -> Result<(), u32> {
        let (mask, attributes) = (
            mask | CNUAS_ATTR_STATE,
            cnuas_qp_attributes {
                state,
                ..attributes
            },
        );
        self.driver.run(
            CNUAS_CMD_MODIFY_QP,
            cnuas_modify_qp {
                qpn,
                mask,
                attributes,
            },
        )
    }

    /// A queue pair's attributes.
    pub fn query(&mut self, number: u32) -> cnuas_qp_attributes {
        self.driver
            .query(
                CNUAS_CMD_QUERY_QP,
                cnuas_object {
                    number,
                    reserved: 0,
                },
            )
            .unwrap()
    }

    /// Connects `qpn` to the queue pair of the same number at `vector`, and returns its attributes.
    pub fn connect(&mut self, qpn: u32, vector: cnuas_address_vector) -> cnuas_qp_attributes {
        let attributes = cnuas_qp_attributes {
            state: CNUAS_QPS_RTS,
            current_state: CNUAS_QPS_RTS,
            access: 0xe,
            path_mtu: 1024,
            dest_qpn: qpn,
            rq_psn: 0xff_fffe,
            sq_psn: 0xff_fffe,
            port: 1,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 6,
            min_rnr_timer: 12,
            max_rd_atomic: 2,
            max_dest_rd_atomic: 4,
            vector,
            ..Default::default()
        };
        self.bring_up(qpn, masks(CNUAS_QP_RC), attributes);
        attributes
    }

    /// Makes an RC queue pair and connects it.
    pub fn rc(&mut self, qpn: u32, flags: u32, peer: cnuas_address_vector) -> Qp {
        let qp = self.create_qp(qpn, CNUAS_QP_RC, flags).unwrap();
        self.connect(qpn, peer);
        qp
    }

    /// Makes a UD queue pair that is ready to send.
    pub fn ud(&mut self, qpn: u32) -> Qp {
        let qp = self.create_qp(qpn, CNUAS_QP_UD, 0).unwrap();
        let attributes = cnuas_qp_attributes {
            port: 1,
            qkey: QKEY,
            ..Default::default()
        };
        self.bring_up(qpn, masks(CNUAS_QP_UD), attributes);
        qp
    }

    /// Makes a raw packet queue pair that is ready to send.
    pub fn raw(&mut self, qpn: u32) -> Qp {
        let qp = self.create_qp(qpn, CNUAS_QP_RAW_PACKET, 0).unwrap();
        let attributes = cnuas_qp_attributes {
            port: 1,
            ..Default::default()
        };
        self.bring_up(qpn, masks(CNUAS_QP_RAW_PACKET), attributes);
        qp
    }

    /// Makes an XRC target in Init, which will report `LAST_WQE_REACHED` when it fails.
    pub fn xrc_target(&mut self, qpn: u32) {
        self.create_qp(qpn, CNUAS_QP_XRC_TARGET, 0).unwrap();
        let attributes = cnuas_qp_attributes {
            port: 1,
            ..Default::default()
        };
        self.modify(qpn, CNUAS_QPS_INIT, INIT, attributes).unwrap();
    }

    /// Moves a queue pair to the error state.
    pub fn fail(&mut self, qpn: u32) {
        let failed = self.modify(qpn, CNUAS_QPS_ERROR, 0, Default::default());
        failed.unwrap();
    }

    /// Takes a queue pair through Init and RTR to RTS, and lets the adapter go idle.
    pub fn bring_up(&mut self, qpn: u32, masks: [u32; 3], attributes: cnuas_qp_attributes) {
        for (state, mask) in (CNUAS_QPS_INIT..).zip(masks) {
            self.modify(qpn, state, mask, attributes).unwrap();
        }
        self.driver.drain();
    }

    /// Rings a doorbell in the page of `context`.
    pub fn doorbell(&mut self, context: u32, doorbell: u32, qpn: u32) {
        let offset = context * CNUAS_PAGE_SIZE + doorbell;
        self.driver
            .nic
            .write_bar(2, offset.into(), &qpn.to_le_bytes());
    }

    /// Posts a send request. Returns whether that took a doorbell.
    pub fn send(
        &mut self,
        qp: &mut Qp,
        wr_id: u64,
        wqe: cnuas_send_wqe,
        sges: &[cnuas_sge],
    ) -> bool {
        qp.send.post_send(wr_id, wqe, sges.iter().copied()).unwrap();
        self.publish(&mut qp.send, CNUAS_DOORBELL_SEND, qp.qpn)
    }

    /// Posts a receive request. Returns whether that took a doorbell.
    pub fn receive(&mut self, qp: &mut Qp, wr_id: u64, sges: &[cnuas_sge]) -> bool {
        qp.receive
            .post_receive(wr_id, sges.iter().copied())
            .unwrap();
        self.publish(&mut qp.receive, CNUAS_DOORBELL_RECEIVE, qp.qpn)
    }

    /// Publishes posted requests to the device. Returns whether that took a doorbell.
    pub fn publish(
        &mut self,
        queue: &mut WorkQueue<Buffer, Vec<u64>>,
        doorbell: u32,
        qpn: u32,
    ) -> bool {
        let mut rang = false;
        queue.publish(|| rang = true);
        if rang {
            self.doorbell(CONTEXT, doorbell, qpn);
        }
        rang
    }

    /// Empties the CQ, all of whose entries are `qp`'s, and returns each `wr_id` and status.
    pub fn poll(&mut self, qp: &mut Qp) -> Vec<(u64, u32)> {
        let retire = |cqe: cnuas_cqe| {
            assert_eq!(cqe.qpn, qp.qpn);
            let queue = if cqe.opcode & CNUAS_WC_RECV == 0 {
                &mut qp.send
            } else {
                &mut qp.receive
            };
            (queue.complete(cqe.tag).unwrap(), cqe.status)
        };
        std::iter::from_fn(|| self.cq.pop()).map(retire).collect()
    }
}
