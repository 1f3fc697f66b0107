// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A driver that uses every command.

use std::mem::offset_of;

use cnuas_ib_mad::{Mad, PortInfo, Smp};
use cnuas_nic::Bus;
use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::machine::PAGE;
use cnuas_simulation::verbs::{masks, wqe, CQN, PD, XRCD};
use cnuas_uapi::ring::control;
use cnuas_uapi::{abi::*, Plain};
use cnuas_wire::Layer;
use zerocopy::IntoBytes;

use super::{Action::*, Kernel};
use crate::input::{Script, Step};
use crate::lab::FAST_REGION;

type Play = fn(&mut SeedBuilder);

const ROCE: [u8; 2] = [0, 0];
const INFINIBAND: [u8; 2] = [1, 0];

pub fn seeds() -> Vec<Vec<u8>> {
    let plays: [([u8; 2], Play); 10] = [
        (ROCE, SeedBuilder::port),
        (ROCE, SeedBuilder::netdev),
        (ROCE, SeedBuilder::objects),
        (ROCE, SeedBuilder::queue_pairs),
        (ROCE, SeedBuilder::privileges),
        (ROCE, SeedBuilder::paging),
        (ROCE, SeedBuilder::device_memory),
        (ROCE, SeedBuilder::raw_packets),
        (INFINIBAND, SeedBuilder::agents),
        (INFINIBAND, SeedBuilder::queue_pairs),
    ];
    let seed = |(scene, play): ([u8; 2], Play)| {
        let mut builder = SeedBuilder {
            kernel: Kernel::new(Step(&scene), &[]),
            script: Script(scene.into()),
        };
        play(&mut builder);
        builder.script.0
    };
    plays.map(seed).into()
}

/// Builds a seed. It also runs each step, to learn the numbers that the adapter hands out.
struct SeedBuilder {
    kernel: Kernel,
    script: Script,
}

impl SeedBuilder {
    fn step(&mut self, parts: &[&[u8]]) {
        self.kernel.act(self.script.add(parts));
    }

    fn command(&mut self, opcode: u32, request: impl Plain) {
        self.step(&[&[Command as u8, opcode as u8, 8, 0], request.as_bytes()]);
    }

    fn commands_on(&mut self, opcodes: &[u32], number: u32) {
        for &opcode in opcodes {
            self.command(opcode, [number, 0]);
        }
    }

    fn register(&mut self, register: u32) {
        self.step(&[&[Register as u8, 0], [register, 0].as_bytes()]);
    }

    fn poke(&mut self, address: u64, value: impl Plain) {
        self.step(&[&[Poke as u8], (address as u32).as_bytes(), value.as_bytes()]);
    }

    fn page(&mut self) -> u64 {
        self.kernel.spare += PAGE as u64;
        self.kernel.spare - PAGE as u64
    }

    /// Loads a list of one new page.
    fn list(&mut self) -> u32 {
        let page = self.page();
        self.command(CNUAS_CMD_LOAD_PAGES, [0, 12, 1, 0, page as u32, 0]);
        let reply = self.kernel.command_queue + offset_of!(cnuas_command_queue, reply) as u64;
        self.kernel.driver().machine.load(reply).unwrap()
    }

    fn ring(&mut self, entry_size: usize) -> cnuas_ring {
        cnuas_ring {
            list: self.list(),
            entries: 8,
            entry_size: entry_size as u32,
            reserved: 0,
        }
    }

    fn port(&mut self) {
        for query in CNUAS_CMD_QUERY_DEVICE..=CNUAS_CMD_QUERY_RDMA_COUNTERS {
            self.command(query, ());
        }
        self.command(CNUAS_CMD_SET_PFC, [0b1001u8]);
        self.command(CNUAS_CMD_QUERY_PFC, ());
        let ets = cnuas_ets {
            priority_class: [0, 1, 2, 0, 0, 0, 0, 0],
            algorithm: [2, 2, 0, 0, 0, 0, 0, 0],
            bandwidth: [70, 30, 0, 0, 0, 0, 0, 0],
        };
        self.command(CNUAS_CMD_SET_ETS, ets);
        self.command(CNUAS_CMD_QUERY_ETS, ());
        let own = self.kernel.lab.fabric.host(0).address();
        let gid = cnuas_set_gid {
            index: 5,
            gid: own.dgid,
            mac: own.dmac,
            vlan_id: 7,
            flags: 0,
        };
        self.command(CNUAS_CMD_SET_GID, gid);
        self.commands_on(&[CNUAS_CMD_CLEAR_GID], gid.index);
        self.step(&[&[Configure as u8, 4, 0, 0b010, 0]]);
        self.command(CNUAS_CMD_STOP_RDMA, ());
        self.register(CNUAS_REG_RESET);
        let ah_list = self.list();
        self.command(CNUAS_CMD_START_RDMA, [ah_list, 4, CNUAS_PORT_ETHERNET, 0]);
    }

    fn netdev(&mut self) {
        let mac = self.kernel.driver().mac;
        self.command(CNUAS_CMD_SET_ETH_PORT, cnuas_eth_port { mac, mtu: 1500 });
        self.command(CNUAS_CMD_SET_ETH_FILTER, [0u32, 1, 0x5e_0001, 0x100]);
        let (frame, rings) = (self.page(), self.kernel.spare);
        let start = cnuas_start_eth {
            transmit: self.ring(64),
            receive: self.ring(size_of::<cnuas_eth_buffer>()),
            completions: cnuas_ring {
                entries: 16,
                ..self.ring(size_of::<cnuas_eth_cqe>())
            },
            vector: 2,
            reserved: 0,
        };
        self.command(CNUAS_CMD_START_ETH, start);
        self.poke(frame, [[0xff; 6], mac]);
        self.poke(frame + 14, 0x45u8);
        let send = cnuas_eth_send {
            flags: (CNUAS_ETH_SEND_CHECKSUM | CNUAS_ETH_SEND_SEGMENTS) as u16,
            num_buffers: 2,
            transport_start: 34,
            checksum_offset: 16,
            network_start: 14,
            payload_start: 54,
            segment_size: 500,
            reserved: 0,
        };
        let [transmit, receive] = [rings, rings + PAGE as u64];
        let first = control::SIZE as u64;
        self.poke(transmit + first, send);
        self.poke(transmit + first + 16, [frame, 60, frame, 1200]);
        self.poke(receive + first, [frame, 2000]);
        for ring in [transmit, receive] {
            self.poke(ring + control::DRIVER_INDEX as u64, 1u32);
        }
        self.register(CNUAS_REG_ETH_DOORBELL);
        // Without RDMA, the netdev gets the peer's packets.
        self.command(CNUAS_CMD_STOP_RDMA, ());
        self.step(&[&[Hear as u8, 0]]);
        self.command(CNUAS_CMD_STOP_ETH, ());
    }

    fn objects(&mut self) {
        let list = self.list();
        self.commands_on(&[CNUAS_CMD_DROP_PAGES], list);
        let (eqn, cqn, srqn, key) = (1, 1, 1, 0x600);
        let (vector, ring) = (3, self.ring(size_of::<cnuas_eqe>()));
        self.command(CNUAS_CMD_CREATE_EQ, cnuas_create_eq { eqn, vector, ring });
        let cq = cnuas_create_cq {
            cqn,
            eqn,
            cookie: 1,
            ring: self.ring(size_of::<cnuas_cqe>()),
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_CQ, cq);
        let srq = cnuas_create_srq {
            srqn,
            flags: CNUAS_SRQ_XRC,
            pd: PD,
            xrcd: XRCD,
            cqn,
            ring: self.ring(64),
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_SRQ, srq);
        self.command(CNUAS_CMD_MODIFY_SRQ, cnuas_srq_limit { srqn, limit: 2 });
        let ring = self.ring(64);
        self.command(
            CNUAS_CMD_RESIZE_SRQ,
            cnuas_resize_srq {
                srqn,
                reserved: 0,
                ring,
            },
        );
        let mut region = cnuas_create_mr {
            key,
            pd: PD,
            access: 0xf,
            list: self.list(),
            offset: 1,
            iova: 2,
            length: 3,
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_MR, region);
        region.list = self.list();
        let moved = cnuas_modify_mr {
            flags: CNUAS_MR_TRANSLATION,
            reserved: 0,
            region,
        };
        self.command(CNUAS_CMD_MODIFY_MR, moved);
        self.commands_on(&[CNUAS_CMD_DESTROY_MR], key);
        self.command(CNUAS_CMD_CREATE_KEY, [key, PD, CNUAS_KEY_WINDOW_2, 0]);
        self.commands_on(&[CNUAS_CMD_QUERY_SRQ, CNUAS_CMD_DESTROY_SRQ], srqn);
        self.commands_on(&[CNUAS_CMD_DESTROY_CQ], cqn);
        self.commands_on(&[CNUAS_CMD_DESTROY_EQ], eqn);
    }

    fn create_qp(&mut self, qpn: u32, service: u32) {
        let qp = cnuas_create_qp {
            qpn,
            service,
            flags: CNUAS_QP_PRIVILEGED,
            pd: PD,
            send_cqn: CQN,
            receive_cqn: CQN,
            send: self.ring(128),
            receive: self.ring(64),
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_QP, qp);
    }

    fn queue_pairs(&mut self) {
        let fabric = &self.kernel.lab.fabric;
        let (layer, addressing) = (fabric.layer, Addressing::on(fabric.layer)[0]);
        let mut attributes = cnuas_qp_attributes {
            vector: fabric.host(1).vector(addressing, 0),
            dest_qpn: self.kernel.lab.users[1].qp.qpn,
            ..Path::new(addressing).attributes
        };
        let (rc, ud) = (5, 6);
        for (qpn, service) in [(rc, CNUAS_QP_RC), (ud, CNUAS_QP_UD)] {
            self.create_qp(qpn, service);
            for (state, mask) in (CNUAS_QPS_INIT..).zip(masks(service).into_iter().chain([0])) {
                attributes.state = state;
                let change = cnuas_modify_qp {
                    qpn,
                    mask: mask | CNUAS_ATTR_STATE,
                    attributes,
                };
                self.command(CNUAS_CMD_MODIFY_QP, change);
            }
        }
        let member = cnuas_multicast {
            qpn: ud,
            lid: if layer == Layer::InfiniBand {
                0xc001
            } else {
                0
            },
            reserved: 0,
            gid: ((0xff12 << 112) | 1u128).to_be_bytes(),
        };
        self.command(CNUAS_CMD_ATTACH_MULTICAST, member);
        self.command(CNUAS_CMD_DETACH_MULTICAST, member);
        self.commands_on(&[CNUAS_CMD_QUERY_QP, CNUAS_CMD_DESTROY_QP], rc);
    }

    fn privileges(&mut self) {
        let (table, page) = (self.page(), self.page());
        self.poke(table, [page, page]);
        let register = cnuas_send_wqe {
            rkey: FAST_REGION + 1,
            ..wqe(CNUAS_WR_FAST_REG)
        };
        let segment = cnuas_fast_reg_segment {
            pages: table,
            length: 600,
            offset: 4000,
            count: 2,
            page_shift: 12,
            access: 3,
        };
        self.step(&[&[Send as u8], register.as_bytes(), segment.as_bytes()]);
        let read = cnuas_send_wqe {
            num_sge: 2,
            ..wqe(CNUAS_WR_RDMA_READ)
        };
        let keys = [
            (register.remote_address, register.rkey),
            (page, CNUAS_DMA_KEY),
        ];
        let sges = keys.map(|(address, lkey)| cnuas_sge {
            address,
            length: 300,
            lkey,
        });
        self.step(&[&[Send as u8], read.as_bytes(), sges.as_bytes()]);
        self.step(&[&[Hear as u8, 0]]);
        let resize = cnuas_resize_cq {
            cqn: CQN,
            reserved: 0,
            ring: self.ring(size_of::<cnuas_cqe>()),
        };
        self.command(CNUAS_CMD_RESIZE_CQ, resize);
        let qpn = self.kernel.lab.users[0].qp.qpn;
        self.command(
            CNUAS_CMD_MODIFY_QP,
            [qpn, CNUAS_ATTR_STATE, CNUAS_QPS_ERROR],
        );
        self.register(CNUAS_REG_EQ_DOORBELL);
    }

    /// Posts a write of 600 bytes that start at `address` in the region `lkey`.
    fn write_from(&mut self, lkey: u32, address: u64) {
        let write = cnuas_send_wqe {
            num_sge: 1,
            ..wqe(CNUAS_WR_RDMA_WRITE)
        };
        let source = cnuas_sge {
            address,
            length: 600,
            lkey,
        };
        self.step(&[&[Send as u8], write.as_bytes(), source.as_bytes()]);
    }

    fn paging(&mut self) {
        let root = self.kernel.spare;
        let region = cnuas_create_mr {
            key: 0x600,
            pd: PD,
            list: self.list(),
            length: 1 << 30,
            kind: CNUAS_MR_ON_DEMAND,
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_MR, region);
        self.write_from(region.key, 4000);
        self.command(CNUAS_CMD_TAKE_PAGE_FAULT, ());
        let reply = self.kernel.command_queue + offset_of!(cnuas_command_queue, reply) as u64;
        let fault = self
            .kernel
            .driver()
            .machine
            .load(reply + offset_of!(cnuas_page_fault, id) as u64)
            .unwrap();
        let [leaf, page] = [self.page(), self.page()];
        let present = u64::from(CNUAS_PTE_PRESENT);
        self.poke(leaf, [page | present; 2]);
        self.poke(root, leaf | present);
        self.step(&[
            &[Register as u8, 1],
            [CNUAS_DOORBELL_FAULT_RESOLVED, fault].as_bytes(),
        ]);
        self.poke(root, 0u32);
        self.register(CNUAS_REG_FENCE);
        self.write_from(region.key, 0);
        self.commands_on(&[CNUAS_CMD_DESTROY_MR], region.key);
    }

    fn device_memory(&mut self) {
        let (dm, key) = (1, 0x600);
        self.command(CNUAS_CMD_CREATE_DM, [dm, 0, 1000, 0]);
        self.command(CNUAS_CMD_WRITE_DM, [dm, 8, 4, 0, 0x0102_0304]);
        self.command(CNUAS_CMD_READ_DM, [dm, 4, 8, 0]);
        let region = cnuas_create_mr {
            key,
            pd: PD,
            offset: 8,
            length: 900,
            kind: CNUAS_MR_DEVICE_MEMORY,
            dm,
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_MR, region);
        self.write_from(key, 100);
        self.commands_on(&[CNUAS_CMD_DESTROY_MR], key);
        self.commands_on(&[CNUAS_CMD_DESTROY_DM], dm);
    }

    /// Two sniffers see the peer's packets, one of them through an indirection table.
    fn raw_packets(&mut self) {
        let (raw, queue, rss) = (5, 6, 7);
        let rings = self.kernel.spare;
        self.create_qp(raw, CNUAS_QP_RAW_PACKET);
        let mut qp = cnuas_create_qp {
            qpn: rss,
            service: CNUAS_QP_RSS,
            pd: PD,
            send_cqn: CQN,
            receive_cqn: CQN,
            ..Default::default()
        };
        self.command(CNUAS_CMD_CREATE_QP, qp);
        (qp.qpn, qp.service, qp.receive) = (queue, CNUAS_QP_WORK_QUEUE, self.ring(64));
        self.command(CNUAS_CMD_CREATE_QP, qp);
        let mut table = [0; 19];
        (table[0], table[1], table[2], table[4], table[18]) =
            (rss, 1, CNUAS_HASH_ALL, 0x6d5a, queue);
        self.command(CNUAS_CMD_SET_RSS, table);
        for (state, mask) in (CNUAS_QPS_INIT..).zip(masks(CNUAS_QP_RAW_PACKET)) {
            let attributes = cnuas_qp_attributes {
                state,
                port: 1,
                ..Default::default()
            };
            self.command(
                CNUAS_CMD_MODIFY_QP,
                cnuas_modify_qp {
                    qpn: raw,
                    mask: mask | CNUAS_ATTR_STATE,
                    attributes,
                },
            );
        }
        for (number, qpn) in (0..).zip([raw, rss]) {
            self.command(
                CNUAS_CMD_CREATE_FLOW,
                cnuas_create_flow {
                    number,
                    qpn,
                    kind: CNUAS_FLOW_SNIFFER,
                    ..Default::default()
                },
            );
        }
        let (frame, first) = (self.page(), control::SIZE as u64);
        let piece = cnuas_sge {
            address: frame,
            length: 1500,
            lkey: CNUAS_DMA_KEY,
        };
        let [sends, receives] = [rings, rings + PAGE as u64];
        self.poke(
            receives + first,
            cnuas_receive_wqe {
                num_sge: 1,
                ..Default::default()
            },
        );
        self.poke(
            receives + first + size_of::<cnuas_receive_wqe>() as u64,
            piece,
        );
        self.poke(
            sends + first,
            cnuas_send_wqe {
                num_sge: 1,
                ..wqe(CNUAS_WR_SEND)
            },
        );
        self.poke(sends + first + size_of::<cnuas_send_wqe>() as u64, piece);
        for ring in [sends, receives] {
            self.poke(ring + control::DRIVER_INDEX as u64, 1u32);
        }
        self.step(&[&[Hear as u8, 0]]);
        self.step(&[&[Register as u8, 1], [CNUAS_DOORBELL_SEND, raw].as_bytes()]);
        self.commands_on(&[CNUAS_CMD_DESTROY_FLOW], 0);
    }

    fn agents(&mut self) {
        let get = cnuas_local_mad {
            flags: CNUAS_MAD_IGNORE_MKEY,
            reserved: 0,
            mad: Mad::from(Smp::get::<PortInfo>(0)).to_bytes(),
        };
        self.command(CNUAS_CMD_PROCESS_MAD, get);
        self.command(
            CNUAS_CMD_MODIFY_PORT,
            [1 << 16, 0, CNUAS_PORT_RESET_BAD_QKEYS],
        );
        self.command(CNUAS_CMD_SET_DESCRIPTION, *b"vm-a cnuas0");
        self.command(CNUAS_CMD_QUERY_PORT, ());
        self.create_qp(0, CNUAS_QP_SMI);
        self.create_qp(1, CNUAS_QP_GSI);
    }
}
