// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding the MAC address for an IP address: ARP (RFC 826) and neighbour discovery (RFC 4861).

use std::net::{IpAddr, Ipv4Addr};

use crate::bytes::Reader;
use crate::forwarding::IpPacket;
use crate::icmp::{self, Station};
use crate::{EtherType, EthernetHeader, Frame, MacAddr};

/// How every ARP packet for IPv4 on Ethernet starts: both kinds of address, and their lengths.
const ARP_PREFIX: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// An advertisement's flags: it is solicited, and it overrides a cached address.
const ADVERTISEMENT_FLAGS: [u8; 4] = [0x60, 0, 0, 0];
/// The type and length of the option that holds the target's MAC address.
const TARGET_OPTION: [u8; 2] = [2, 1];

/// An ARP request or a neighbour solicitation: "who has `target`?"
#[derive(Clone, Copy, Debug)]
pub struct Solicitation {
    ethernet: EthernetHeader,
    /// The address of the station that asks. It is unspecified if the station only checks that
    /// nobody else has its address.
    pub sender: IpAddr,
    /// The address that it asks about.
    pub target: IpAddr,
}

impl Solicitation {
    /// Returns `None` unless `frame` is such a request.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (ethernet, bytes) = EthernetHeader::parse(frame)?;
        let (sender, target) = match ethernet.ether_type {
            EtherType::ARP => {
                let mut reader = Reader(bytes);
                (reader.array()? == ARP_PREFIX && reader.u16()? == ARP_REQUEST).then_some(())?;
                let (_sender_mac, sender) = (reader.array::<6>()?, reader.array::<4>()?);
                let (_target_mac, target) = (reader.array::<6>()?, reader.array::<4>()?);
                (sender.into(), target.into())
            }
            EtherType::IPV6 => {
                let packet = IpPacket::parse(EtherType::IPV6, bytes)?;
                let mut reader = Reader(icmp::message_of(&packet)?);
                let [kind, code, ..] = reader.array::<8>()?;
                (kind == SOLICITATION && code == 0).then_some(())?;
                (packet.source, reader.array::<16>()?.into())
            }
            _ => return None,
        };
        Some(Self {
            ethernet,
            sender,
            target,
        })
    }

    /// Builds the answer that `mac` has the target address.
    pub fn answer(&self, mac: MacAddr) -> Option<Frame> {
        match (self.target, self.sender) {
            (IpAddr::V4(target), IpAddr::V4(sender)) => {
                let header = EthernetHeader {
                    destination: self.ethernet.source,
                    source: mac,
                    ..self.ethernet
                };
                arp(&header, ARP_REPLY, target, sender)
            }
            (IpAddr::V6(target), sender) => {
                let body: [&[u8]; 4] = [
                    &ADVERTISEMENT_FLAGS,
                    &target.octets(),
                    &TARGET_OPTION,
                    &mac.0,
                ];
                let address = self.target;
                let station = Station { mac, address };
                icmp::reply(
                    &self.ethernet,
                    station,
                    sender,
                    [ADVERTISEMENT, 0],
                    &body.concat(),
                )
            }
            (IpAddr::V4(_), IpAddr::V6(_)) => None,
        }
    }
}

/// Builds a gratuitous ARP request, from which bridges learn where a station is.
pub fn announcement(mac: MacAddr, address: Ipv4Addr) -> Option<Frame> {
    let header = EthernetHeader {
        destination: MacAddr::BROADCAST,
        source: mac,
        vlan: None,
        ether_type: EtherType::ARP,
    };
    arp(&header, ARP_REQUEST, address, address)
}

fn arp(
    header: &EthernetHeader,
    operation: u16,
    sender: Ipv4Addr,
    target: Ipv4Addr,
) -> Option<Frame> {
    let target_mac = match operation {
        ARP_REPLY => header.destination,
        _ => MacAddr::default(),
    };
    let fields: [&[u8]; 6] = [
        &ARP_PREFIX,
        &operation.to_be_bytes(),
        &header.source.0,
        &sender.octets(),
        &target_mac.0,
        &target.octets(),
    ];
    header.frame(&fields.concat())
}
