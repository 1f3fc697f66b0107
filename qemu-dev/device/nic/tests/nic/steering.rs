// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow steering, in seeded trials with frames that another library builds, and receive-side
//! scaling.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::verbs::*;
use cnuas_uapi::abi::*;
use cnuas_wire::Frame;
use etherparse::{PacketBuilder, VlanId};
use fastrand::Rng;
use zerocopy::IntoBytes;

const QUEUES: u32 = 4;

/// The headers of a test frame.
#[derive(Clone, Copy, Debug)]
struct Headers {
    vlan: Option<u16>,
    source: SocketAddr,
    destination: SocketAddr,
    is_tcp: bool,
}

impl Headers {
    /// Each field has few values, so that rules often match.
    fn random(rng: &mut Rng) -> Self {
        let is_ipv6 = rng.bool();
        let mut address = || match (rng.u8(1..3), rng.u16(1..3)) {
            (host, port) if is_ipv6 => SocketAddr::from(([host; 16], port)),
            (host, port) => SocketAddr::from(([host; 4], port)),
        };
        let (source, destination) = (address(), address());
        Self {
            vlan: rng.bool().then(|| rng.u16(1..3)),
            source,
            destination,
            is_tcp: rng.bool(),
        }
    }

    fn frame(&self) -> Frame {
        let link = PacketBuilder::ethernet2([2; 6], [6; 6]);
        let tag = self.vlan.map(|id| VlanId::try_new(id).unwrap());
        let ip = match (tag, self.source.ip(), self.destination.ip()) {
            (None, IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 1),
            (None, IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 1),
            (Some(tag), IpAddr::V4(from), IpAddr::V4(to)) => {
                link.single_vlan(tag).ipv4(from.octets(), to.octets(), 1)
            }
            (Some(tag), IpAddr::V6(from), IpAddr::V6(to)) => {
                link.single_vlan(tag).ipv6(from.octets(), to.octets(), 1)
            }
            _ => panic!("{self:?} mixes the versions of IP"),
        };
        let (from, to, mut bytes) = (self.source.port(), self.destination.port(), Vec::new());
        match self.is_tcp {
            true => ip.tcp(from, to, 0, 0).write(&mut bytes, b"data").unwrap(),
            false => ip.udp(from, to).write(&mut bytes, b"data").unwrap(),
        }
        Frame::from_slice(&bytes).unwrap()
    }
}

/// A rule that wants some of the fields of `like`.
#[derive(Debug)]
struct Rule {
    like: Headers,
    /// Whether it looks at the VLAN, the source address, and the destination port.
    looks_at: [bool; 3],
    priority: u16,
    traps: bool,
    qpn: u32,
}

impl Rule {
    fn matches(&self, frame: &Headers) -> bool {
        let like = &self.like;
        let is_equal = [
            frame.vlan == like.vlan,
            frame.source.ip() == like.source.ip(),
            (frame.is_tcp, frame.destination.port()) == (like.is_tcp, like.destination.port()),
        ];
        is_equal
            .into_iter()
            .zip(self.looks_at)
            .all(|(is_equal, matters)| is_equal || !matters)
    }

    fn command(&self, number: u32) -> cnuas_create_flow {
        let (mut value, mut mask) = <(cnuas_flow_fields, cnuas_flow_fields)>::default();
        let (like, [vlan, source, port]) = (&self.like, self.looks_at);
        let mut headers = 0;
        if vlan {
            (value.vlan_tag, mask.vlan_tag) = (like.vlan.unwrap_or(0).to_be_bytes(), [0xff; 2]);
        }
        if source {
            mask.source_ip = [0xff; 16];
            match like.source.ip() {
                IpAddr::V4(ip) => value.source_ip[..4].copy_from_slice(&ip.octets()),
                IpAddr::V6(ip) => value.source_ip = ip.octets(),
            }
            headers |= if like.source.is_ipv4() {
                CNUAS_HEADER_IPV4
            } else {
                CNUAS_HEADER_IPV6
            };
        }
        if port {
            (value.destination_port, mask.destination_port) =
                (like.destination.port().to_be_bytes(), [0xff; 2]);
            headers |= if like.is_tcp {
                CNUAS_HEADER_TCP
            } else {
                CNUAS_HEADER_UDP
            };
        }
        (value.headers, mask.headers) = (headers as u8, headers as u8);
        cnuas_create_flow {
            number,
            qpn: self.qpn,
            kind: CNUAS_FLOW_NORMAL,
            priority: self.priority,
            flags: if self.traps {
                0
            } else {
                CNUAS_FLOW_DONT_TRAP as u16
            },
            value,
            mask,
        }
    }
}

/// Hands the adapter a frame, and returns the queues that get it. Each has a receive posted.
fn receivers(verbs: &mut Verbs, queues: &mut [Qp], frame: &Frame) -> BTreeSet<u32> {
    verbs.driver.nic.receive(frame, verbs.driver.now);
    verbs.driver.drain();
    let mut found = BTreeSet::new();
    while let Some(cqe) = verbs.cq.pop() {
        let qp = queues.iter_mut().find(|qp| qp.qpn == cqe.qpn).unwrap();
        assert_eq!((cqe.status, cqe.byte_length as usize), (OK, frame.len()));
        assert!(found.insert(cqe.qpn) && verbs.region.bytes(START..START + frame.len()) == **frame);
        qp.receive.complete(cqe.tag).unwrap();
        verbs.receive(qp, 0, &[sge(0, 200)]);
    }
    found
}

#[test]
fn a_queue_gets_exactly_the_frames_that_its_rules_win() {
    for seed in 0..40 {
        let (rng, mut verbs) = (&mut Rng::with_seed(seed), Verbs::open(1));
        let mut queues = Vec::from_iter((2..2 + QUEUES).map(|qpn| verbs.raw(qpn)));
        queues
            .iter_mut()
            .for_each(|qp| _ = verbs.receive(qp, 0, &[sge(0, 200)]));
        let mut rules: [Option<Rule>; 6] = Default::default();
        for _ in 0..60 {
            let number = rng.u32(..rules.len() as u32);
            if rules[number as usize].take().is_some() {
                verbs.driver.run_on(CNUAS_CMD_DESTROY_FLOW, number).unwrap();
            } else {
                let rule = Rule {
                    like: Headers::random(rng),
                    looks_at: [(); 3].map(|()| rng.bool()),
                    priority: rng.u16(..3),
                    traps: rng.bool(),
                    qpn: rng.u32(2..2 + QUEUES),
                };
                verbs
                    .driver
                    .run(CNUAS_CMD_CREATE_FLOW, rule.command(number))
                    .unwrap();
                rules[number as usize] = Some(rule);
            }
            let headers = Headers::random(rng);
            let matching = || rules.iter().flatten().filter(|rule| rule.matches(&headers));
            let trap = matching()
                .filter(|rule| rule.traps)
                .map(|rule| rule.priority)
                .min();
            let winners = matching().filter(|rule| trap.is_none_or(|it| rule.priority <= it));
            let expected = BTreeSet::from_iter(winners.map(|rule| rule.qpn));
            let found = receivers(&mut verbs, &mut queues, &headers.frame());
            assert_eq!(
                found, expected,
                "seed {seed}: {headers:?} against {rules:#?}"
            );
        }
    }
}

#[test]
fn a_header_that_is_cut_short_matches_no_rule_for_it() {
    let mut verbs = Verbs::open(1);
    let mut queues = [verbs.raw(2)];
    verbs.receive(&mut queues[0], 0, &[sge(0, 200)]);
    for seed in 0..16 {
        let like = Headers::random(&mut Rng::with_seed(seed));
        let rule = Rule {
            like,
            looks_at: [true; 3],
            priority: 0,
            traps: true,
            qpn: 2,
        };
        verbs
            .driver
            .run(CNUAS_CMD_CREATE_FLOW, rule.command(0))
            .unwrap();
        let whole = like.frame();
        for length in 0..=whole.len() {
            let found = receivers(
                &mut verbs,
                &mut queues,
                &Frame::from_slice(&whole[..length]).unwrap(),
            );
            assert_eq!(
                found.len(),
                usize::from(length + b"data".len() >= whole.len())
            );
        }
        verbs.driver.run_on(CNUAS_CMD_DESTROY_FLOW, 0).unwrap();
    }
}

/// The key, the addresses and the hashes are those of Microsoft's "Verifying the RSS Hash
/// Calculation".
#[test]
fn the_hash_is_that_of_the_rss_specification() {
    const KEY: [u64; 5] = [
        0x6d5a_56da_255b_0ec2,
        0x4167_253d_43a3_8fb0,
        0xd0ca_2bcb_ae7b_30b4,
        0x77cb_2da3_8030_f20c,
        0x6a42_b73b_beac_01fa,
    ];
    const RSS_QP: u32 = 9;
    for (source, destination, hash) in [
        ("66.9.149.187:2794", "161.142.100.80:1766", 0x51cc_c178),
        ("199.92.111.2:14230", "65.69.140.83:4739", 0xc626_b0ea),
        (
            "[3ffe:2501:200:1fff::7]:2794",
            "[3ffe:2501:200:3::1]:1766",
            0x4020_7d3d_u32,
        ),
    ] {
        let mut verbs = Verbs::open(1);
        let mut queues = [2, 3].map(|qpn| {
            let mut queue = verbs.create_qp(qpn, CNUAS_QP_WORK_QUEUE, 0).unwrap();
            let attributes = cnuas_qp_attributes {
                port: 1,
                ..Default::default()
            };
            verbs
                .modify(qpn, CNUAS_QPS_INIT, CNUAS_ATTR_PORT, attributes)
                .unwrap();
            verbs.modify(qpn, CNUAS_QPS_RTR, 0, attributes).unwrap();
            verbs.receive(&mut queue, 0, &[sge(0, 200)]);
            queue
        });
        verbs.create_qp(RSS_QP, CNUAS_QP_RSS, 0).unwrap();
        // Only the entry of the right hash leads to queue 3.
        let mut table = [2u32; 2048];
        table[hash as usize % table.len()] = 3;
        let header = cnuas_set_rss {
            qpn: RSS_QP,
            entries: table.len() as u32,
            hash: cnuas_toeplitz_hash {
                fields: CNUAS_HASH_ALL.into(),
                key: zerocopy::transmute!(KEY.map(u64::to_be_bytes)),
                reserved: [0; 2],
            },
        };
        let request = [header.as_bytes(), table.as_bytes()].concat();
        assert_eq!(
            verbs.driver.submit(CNUAS_CMD_SET_RSS, &request, 0),
            Some(Ok(vec![]))
        );
        let flow = cnuas_create_flow {
            qpn: RSS_QP,
            ..Default::default()
        };
        verbs.driver.run(CNUAS_CMD_CREATE_FLOW, flow).unwrap();

        let [source, destination] = [source, destination].map(|it| it.parse().unwrap());
        let frame = Headers {
            vlan: None,
            source,
            destination,
            is_tcp: true,
        }
        .frame();
        assert_eq!(receivers(&mut verbs, &mut queues, &frame), [3].into());
        for qpn in [3, RSS_QP] {
            assert_eq!(
                verbs.driver.run_on(CNUAS_CMD_DESTROY_QP, qpn),
                Err(CNUAS_STATUS_IN_USE)
            );
        }
    }
}
