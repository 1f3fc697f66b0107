// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests: each part of an entry is copied once, and the copy is checked.

use super::Queues;
use crate::guest::Guest;
use crate::ring::Inbound;
use crate::Bus;
use cnuas_transport::{
    BadRequest, Data, Destination, InlineData, QpKind, ReceiveRequest, Remote, SendFlags,
    SendOpcode, SendRequest, Sge, SgeList, Status, MAX_INLINE, MAX_SGES,
};
use cnuas_uapi::abi::{self, cnuas_receive_wqe, cnuas_send_wqe, cnuas_sge};
use cnuas_uapi::{Plain, SendFlags as WqeFlags};
use cnuas_wire::{Key, Qkey, Qpn};
use zerocopy::IntoBytes;

impl Queues {
    /// Reads the rest of the send queue's entry `index`, which starts with `wqe`.
    #[inline]
    pub fn send_request(
        &self,
        guest: &Guest<impl Bus>,
        index: u32,
        wqe: &cnuas_send_wqe,
    ) -> Result<SendRequest, BadRequest> {
        self.decode_send(guest, index, wqe).ok_or(malformed(index))
    }

    /// Reads the rest of the receive queue's entry `index`, which starts with `wqe`.
    #[inline]
    pub fn receive_request(
        &self,
        bus: &impl Bus,
        index: u32,
        wqe: &cnuas_receive_wqe,
    ) -> Result<ReceiveRequest, BadRequest> {
        let sges = read_sges(&self.receive, bus, index, wqe.num_sge);
        let sges = sges
            .filter(|_| wqe.reserved == [0; 5])
            .ok_or(malformed(wqe.tag))?;
        Ok(ReceiveRequest { tag: wqe.tag, sges })
    }

    #[inline]
    fn decode_send(
        &self,
        guest: &Guest<impl Bus>,
        index: u32,
        wqe: &cnuas_send_wqe,
    ) -> Option<SendRequest> {
        let given = WqeFlags::from_bits(wqe.flags).filter(|_| wqe.reserved == [0; 3])?;
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::FENCE, given.contains(WqeFlags::FENCE));
        flags.set(SendFlags::SIGNALED, given.contains(WqeFlags::SIGNALED));
        flags.set(SendFlags::SOLICITED, given.contains(WqeFlags::SOLICITED));
        Some(SendRequest {
            tag: index,
            opcode: decode_opcode(wqe)?,
            flags,
            data: if given.contains(WqeFlags::INLINE) {
                Data::Inline(read_inline(
                    &self.send,
                    &guest.bus,
                    index,
                    wqe.inline_length,
                )?)
            } else {
                Data::Sges(read_sges(&self.send, &guest.bus, index, wqe.num_sge)?)
            },
            destination: match self.kind {
                QpKind::Rc => None,
                QpKind::Ud | QpKind::Gsi => Some(read_destination(guest, wqe)?),
            },
        })
    }
}

fn malformed(tag: u32) -> BadRequest {
    BadRequest {
        tag,
        status: Status::LocalQpOperation,
    }
}

#[inline]
fn decode_opcode(wqe: &cnuas_send_wqe) -> Option<SendOpcode> {
    let remote = Remote {
        address: wqe.remote_address,
        key: Key(wqe.rkey),
    };
    let immediate = Some(wqe.immediate.to_ne_bytes());
    Some(match wqe.opcode {
        abi::CNUAS_WR_RDMA_WRITE => SendOpcode::Write(remote, None),
        abi::CNUAS_WR_RDMA_WRITE_WITH_IMM => SendOpcode::Write(remote, immediate),
        abi::CNUAS_WR_SEND => SendOpcode::Send(None),
        abi::CNUAS_WR_SEND_WITH_IMM => SendOpcode::Send(immediate),
        abi::CNUAS_WR_RDMA_READ => SendOpcode::Read(remote),
        _ => return None,
    })
}

#[inline]
fn read_sges<T: Plain>(
    ring: &Inbound<T>,
    bus: &impl Bus,
    index: u32,
    count: u16,
) -> Option<SgeList> {
    let mut sges = [cnuas_sge::default(); MAX_SGES];
    let sges = sges.get_mut(..count.into())?;
    ring.read_payload(bus, index, sges.as_mut_bytes())?;
    let decode = |sge: &cnuas_sge| Sge {
        address: sge.address,
        length: sge.length,
        key: Key(sge.lkey),
    };
    Some(sges.iter().map(decode).collect())
}

#[inline]
fn read_inline(
    ring: &Inbound<cnuas_send_wqe>,
    bus: &impl Bus,
    index: u32,
    length: u16,
) -> Option<InlineData> {
    let mut data = InlineData::from([0; MAX_INLINE]);
    ring.read_payload(bus, index, data.get_mut(..length.into())?)?;
    data.truncate(length.into());
    Some(data)
}

fn read_destination(guest: &Guest<impl Bus>, wqe: &cnuas_send_wqe) -> Option<Destination> {
    let (address, pd) = guest.address_handles.as_ref()?.get(&guest.bus, wqe.ah)?;
    Some(Destination {
        address,
        pd,
        qpn: Qpn::new(wqe.remote_qpn),
        qkey: Qkey(wqe.remote_qkey),
    })
}
