// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A management datagram with the headers that take it to its queue pair.

use cnuas_wire::infiniband::{Envelope, Grh, Route, Sl, Vl};
use cnuas_wire::packet::{Bth, Deth, Headers, Packet};
use cnuas_wire::{Frame, Lid, Opcode, Pkey, Qkey, Qpn};

use crate::{Layout, Mad, Smp, MAD_LEN};

/// UD SEND Only.
const OPCODE: Opcode = Opcode(0x64);

/// A [`Mad`] and its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The LRH and the GRH.
    pub route: Route,
    /// The queue pair that sends it.
    pub source: Qpn,
    /// The queue pair that is to get it.
    pub destination: Qpn,
    /// The sender's partition. QP0 ignores it.
    pub pkey: Pkey,
    /// QP1 takes only [`Qkey::GSI`]. QP0 ignores it.
    pub qkey: Qkey,
    /// The payload.
    pub mad: Mad,
}

impl Datagram {
    /// Addresses `mad` from QP0 to QP0 on VL15 if it is of subnet management, and otherwise from
    /// QP1 to QP1, in the default partition and at service level 0.
    pub fn new(source: Lid, destination: Lid, mad: impl Into<Mad>) -> Self {
        let mad = mad.into();
        let (vl, qp, qkey) = if mad.class.is_subnet_management() {
            (Vl::MANAGEMENT, Qpn::SMI, Qkey(0))
        } else {
            (Vl(0), Qpn::GSI, Qkey::GSI)
        };
        Self {
            route: Route {
                vl,
                sl: Sl(0),
                source,
                destination,
                global: None,
            },
            source: qp,
            destination: qp,
            pkey: Pkey::DEFAULT,
            qkey,
            mad,
        }
    }

    /// Addresses a packet whose route is directed from its start.
    pub fn directed(smp: Smp) -> Self {
        Self::new(Lid::PERMISSIVE, Lid::PERMISSIVE, smp)
    }

    /// Addresses `mad` to the sender of this datagram.
    pub fn reply(&self, mad: impl Into<Mad>) -> Self {
        let global = self.route.global.map(|grh| Grh {
            source: grh.destination,
            destination: grh.source,
            hop_limit: u8::MAX,
            ..grh
        });
        Self {
            route: Route {
                source: self.route.destination,
                destination: self.route.source,
                global,
                ..self.route
            },
            source: self.destination,
            destination: self.source,
            mad: mad.into(),
            ..*self
        }
    }

    /// The payload, read as a packet of subnet management.
    pub fn smp(&self) -> Smp {
        self.mad.into()
    }

    /// Returns `None` unless `packet` is a datagram of exactly [`MAD_LEN`] bytes.
    pub fn from_packet(route: Route, packet: &Packet<'_>) -> Option<Self> {
        let Headers { bth, deth, .. } = packet.headers;
        (bth.opcode == OPCODE && packet.payload.len() == MAD_LEN).then(|| Self {
            route,
            source: deth.source,
            destination: bth.destination,
            pkey: bth.pkey,
            qkey: deth.qkey,
            mad: Mad::read(packet.payload),
        })
    }

    /// Returns `None` unless `frame` holds such a packet, with the right ICRC.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let envelope = Envelope::parse(frame)?;
        Self::from_packet(envelope.route, &envelope.open().ok()?)
    }

    /// Returns the datagram as a frame.
    pub fn frame(&self) -> Option<Frame> {
        let headers = Headers {
            bth: Bth {
                opcode: OPCODE,
                pkey: self.pkey,
                destination: self.destination,
                ..Bth::default()
            },
            deth: Deth {
                qkey: self.qkey,
                source: self.source,
            },
            ..Headers::default()
        };
        let mut draft = self.route.draft(&headers, MAD_LEN.try_into().ok()?)?;
        *draft.payload().first_chunk_mut()? = self.mad.to_bytes();
        Some(draft.seal())
    }
}
