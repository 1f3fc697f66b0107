// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames for the hosts to send. The PSN of each serves as its serial number.

use std::net::Ipv4Addr;

use cnuas_wire::infiniband::{self, Sl, Vl};
use cnuas_wire::packet::{Bth, Headers};
use cnuas_wire::roce::{self, IpHeader, RoceVersion};
use cnuas_wire::{dcb, Draft, Frame, Gid, Kind, Lid, MacAddr, Opcode, Pkey, Psn, Qpn, VlanTag};

const SEND_ONLY: Opcode = Opcode(4);

pub fn station(number: u8) -> MacAddr {
    MacAddr([2, 0, 0, 0, 0, number])
}

#[derive(Clone, Copy)]
pub enum Address {
    Macs(MacAddr, MacAddr),
    Lids(Lid, Lid),
}

/// A series of packets with the same addresses and size.
#[derive(Clone, Copy)]
pub struct Flow {
    pub address: Address,
    /// The priority, or the service level and the lane.
    pub lane: u8,
    pub vlan: Option<VlanTag>,
    pub is_ecn_capable: bool,
    pub opcode: Opcode,
    pub pkey: Pkey,
    pub payload: u16,
}

impl Flow {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            lane: 0,
            vlan: None,
            is_ecn_capable: true,
            opcode: SEND_ONLY,
            pkey: Pkey::DEFAULT,
            payload: 1024,
        }
    }

    pub fn broadcast(from: u8) -> Self {
        Self::new(Address::Macs(station(from), MacAddr::BROADCAST))
    }

    pub fn on(self, lane: u8) -> Self {
        Self { lane, ..self }
    }

    pub fn sized(self, payload: u16) -> Self {
        Self { payload, ..self }
    }

    pub fn frame(&self, serial: u32) -> Frame {
        let headers = Headers {
            bth: Bth {
                opcode: self.opcode,
                pkey: self.pkey,
                destination: Qpn::new(2),
                psn: Psn::new(serial),
                ..Bth::default()
            },
            ..Headers::default()
        };
        let mut draft = self.draft(&headers).unwrap();
        draft.payload().fill(0x5a);
        draft.seal()
    }

    fn draft(&self, headers: &Headers) -> Option<Draft> {
        match self.address {
            Address::Macs(source_mac, destination_mac) => {
                let gid = Gid(Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets());
                let route = roce::Route {
                    version: RoceVersion::V2,
                    source_mac,
                    destination_mac,
                    vlan: self.vlan,
                    ip: IpHeader {
                        source: gid,
                        destination: gid,
                        traffic_class: (self.lane << 5)
                            | (u8::from(self.is_ecn_capable) * dcb::ECN_CAPABLE),
                        flow_label: 0,
                        hop_limit: 64,
                    },
                    source_port: 50_000,
                };
                Draft::new(&route, headers, self.payload)
            }
            Address::Lids(source, destination) => infiniband::Route {
                vl: Vl(self.lane),
                sl: Sl(self.lane),
                source,
                destination,
                global: None,
            }
            .draft(headers, self.payload),
        }
    }
}

/// The serial number of a frame, or `None` if the frame is damaged.
pub fn serial_of(frame: &Frame) -> Option<u32> {
    let packet = match frame.kind() {
        Kind::Ethernet => roce::Envelope::parse(frame)?.open(),
        _ => infiniband::Envelope::parse(frame)?.open(),
    };
    Some(packet.ok()?.headers.bth.psn.get())
}
