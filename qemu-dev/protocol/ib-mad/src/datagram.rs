// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A MAD together with the link and transport headers that deliver it.

use cnuas_wire::infiniband::{Envelope, Grh, Route, Sl, Vl};
use cnuas_wire::packet::{Bth, Deth, Headers, Packet};
use cnuas_wire::{Frame, Lid, Opcode, Pkey, Qkey, Qpn};

use crate::{Layout, Mad, Smp, MAD_LEN};

/// The opcode of every MAD: an unreliable datagram's SEND Only.
const OPCODE: Opcode = Opcode(0x64);

/// A [`Mad`] and its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The addresses in the LRH and the GRH.
    pub route: Route,
    /// The sending queue pair.
    pub source: Qpn,
    /// The receiving queue pair.
    pub destination: Qpn,
    /// The sender's P_Key, which QP0 ignores.
    pub pkey: Pkey,
    /// The Q_Key. QP1 accepts only [`Qkey::GSI`], and QP0 ignores the field.
    pub qkey: Qkey,
    /// The payload.
    pub mad: Mad,
}

impl Datagram {
    /// Addresses `mad` from the LID `source` to the LID `destination`, in the default partition and
    /// at service level 0. An SMP goes between QP0s on VL15, and any other MAD between QP1s on VL0.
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

    /// Addresses an SMP that follows its directed route from the first hop.
    pub fn directed(smp: Smp) -> Self {
        Self::new(Lid::PERMISSIVE, Lid::PERMISSIVE, smp)
    }

    /// Returns a datagram that carries `mad` back to the sender of this one.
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

    /// The payload, read as an SMP.
    pub fn smp(&self) -> Smp {
        self.mad.into()
    }

    /// Returns `None` unless `packet` is an unreliable datagram with exactly [`MAD_LEN`] bytes of
    /// payload.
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

    /// Returns `None` unless `frame` is an InfiniBand packet that holds a MAD and has a correct
    /// ICRC.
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
