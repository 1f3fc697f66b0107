// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Decodes work queue entries. Each part of an entry is copied out of guest memory once, and only
//! the copy is checked and used.

use crate::guest::GuestResources;
use crate::Bus;
use cnuas_diagnostics::Cause;
use cnuas_pci::ring::InboundRing;
use cnuas_transport::{
    Access, BadRequest, Bind, Destination, FastRegistration, InlineData, KeyOperation, PageTable,
    QpKind, ReceiveRequest, RemoteAddress, SendData, SendFlags, SendOpcode, SendRequest, Sge,
    SgeList, Status, MAX_INLINE, MAX_SGES,
};
use cnuas_uapi::abi::{self, cnuas_receive_wqe, cnuas_send_wqe, cnuas_sge};
use cnuas_uapi::{Plain, SendFlags as WqeFlags};
use cnuas_wire::{packet::Feth, Key, Qkey, Qpn, Srqn};
use smallvec::SmallVec;
use zerocopy::IntoBytes;

/// Reads the rest of a send queue's entry `index`, which starts with `wqe`.
#[inline]
pub fn send_request(
    guest: &GuestResources<impl Bus>,
    kind: QpKind,
    ring: &InboundRing<cnuas_send_wqe>,
    index: u32,
    wqe: &cnuas_send_wqe,
) -> Result<SendRequest, BadRequest> {
    let payload = WqeBody {
        bus: &guest.bus,
        ring,
        index,
    };
    decode_send(guest, kind, &payload, wqe).ok_or_else(|| bad_send(guest, kind, index, wqe))
}

#[cold]
fn bad_send(
    guest: &GuestResources<impl Bus>,
    kind: QpKind,
    tag: u32,
    wqe: &cnuas_send_wqe,
) -> BadRequest {
    let cause = match kind {
        QpKind::Ud if read_destination(guest, wqe).is_none() => Cause::AddressHandleGone,
        _ => Cause::Malformed,
    };
    BadRequest {
        cause,
        ..malformed(tag)
    }
}

/// Reads the rest of a receive queue's entry `index`, which starts with `wqe`.
#[inline]
pub fn receive_request(
    bus: &impl Bus,
    ring: &InboundRing<cnuas_receive_wqe>,
    index: u32,
    wqe: &cnuas_receive_wqe,
) -> Result<ReceiveRequest, BadRequest> {
    let sges = WqeBody { bus, ring, index }.sges(wqe.num_sge);
    let sges = sges
        .filter(|_| wqe.reserved == [0; 5])
        .ok_or(malformed(wqe.tag))?;
    Ok(ReceiveRequest { tag: wqe.tag, sges })
}

/// The inverse of [`receive_request`]: the entry's header and its scatter list.
pub fn encode_receive(request: &ReceiveRequest) -> (cnuas_receive_wqe, Vec<cnuas_sge>) {
    let wqe = cnuas_receive_wqe {
        tag: request.tag,
        num_sge: request.sges.len().try_into().unwrap_or(u16::MAX),
        reserved: [0; 5],
    };
    let encode = |sge: &Sge| cnuas_sge {
        address: sge.address,
        length: sge.length,
        lkey: sge.key.0,
    };
    (wqe, request.sges.iter().map(encode).collect())
}

fn malformed(tag: u32) -> BadRequest {
    BadRequest {
        tag,
        status: Status::LocalQpOperation,
        cause: Cause::Malformed,
    }
}

/// The part of a work queue entry that follows its header `H`.
struct WqeBody<'a, B, H> {
    bus: &'a B,
    ring: &'a InboundRing<H>,
    index: u32,
}

impl<B: Bus, H: Plain> WqeBody<'_, B, H> {
    #[inline]
    fn sges(&self, count: u16) -> Option<SgeList> {
        let count = Some(count.into()).filter(|&count| count <= MAX_SGES)?;
        let mut sges = SmallVec::<[_; 4]>::from_elem(cnuas_sge::default(), count);
        self.read(sges.as_mut_bytes())?;
        let decode = |sge: &cnuas_sge| Sge {
            address: sge.address,
            length: sge.length,
            key: Key(sge.lkey),
        };
        Some(sges.iter().map(decode).collect())
    }

    #[inline]
    fn inline(&self, length: u16) -> Option<InlineData> {
        let length = Some(length.into()).filter(|&length| length <= MAX_INLINE)?;
        let mut data = InlineData::from_elem(0, length);
        self.read(&mut data).map(|()| data)
    }

    fn segment<T: Plain>(&self) -> Option<T> {
        let mut segment = T::new_zeroed();
        self.read(segment.as_mut_bytes()).map(|()| segment)
    }

    #[inline]
    fn read(&self, bytes: &mut [u8]) -> Option<()> {
        self.ring.read_payload(self.bus, self.index, bytes)
    }
}

#[inline]
fn decode_send<B: Bus>(
    guest: &GuestResources<B>,
    kind: QpKind,
    payload: &WqeBody<B, cnuas_send_wqe>,
    wqe: &cnuas_send_wqe,
) -> Option<SendRequest> {
    let given = WqeFlags::from_bits(wqe.flags).filter(|_| wqe.reserved == [0; 3])?;
    let mut flags = SendFlags::empty();
    flags.set(SendFlags::FENCE, given.contains(WqeFlags::FENCE));
    flags.set(SendFlags::SIGNALED, given.contains(WqeFlags::SIGNALED));
    flags.set(SendFlags::SOLICITED, given.contains(WqeFlags::SOLICITED));
    Some(SendRequest {
        tag: payload.index,
        opcode: decode_opcode(payload, wqe)?,
        flags,
        data: if given.contains(WqeFlags::INLINE) {
            SendData::Inline(payload.inline(wqe.inline_length)?)
        } else {
            SendData::Sges(payload.sges(wqe.num_sge)?)
        },
        destination: match kind {
            QpKind::Ud | QpKind::Smi | QpKind::Gsi => Some(read_destination(guest, wqe)?),
            _ => None,
        },
        remote_srq: Srqn::new(wqe.remote_qpn),
    })
}

#[inline]
fn decode_opcode(
    payload: &WqeBody<impl Bus, cnuas_send_wqe>,
    wqe: &cnuas_send_wqe,
) -> Option<SendOpcode> {
    let remote = RemoteAddress {
        address: wqe.remote_address,
        key: Key(wqe.rkey),
    };
    let (immediate, invalidated) = (Some(wqe.immediate.to_ne_bytes()), Key(wqe.immediate));
    Some(match wqe.opcode {
        abi::CNUAS_WR_RDMA_WRITE => SendOpcode::Write(remote, None),
        abi::CNUAS_WR_RDMA_WRITE_WITH_IMM => SendOpcode::Write(remote, immediate),
        abi::CNUAS_WR_SEND => SendOpcode::Send(None),
        abi::CNUAS_WR_SEND_WITH_IMM => SendOpcode::Send(immediate),
        abi::CNUAS_WR_SEND_WITH_INV => SendOpcode::SendInvalidate(invalidated),
        abi::CNUAS_WR_RDMA_READ => SendOpcode::Read(remote),
        abi::CNUAS_WR_COMPARE_SWAP => SendOpcode::CompareSwap {
            remote,
            compare: wqe.compare,
            swap: wqe.swap_add,
        },
        abi::CNUAS_WR_FETCH_ADD => SendOpcode::FetchAdd {
            remote,
            add: wqe.swap_add,
        },
        abi::CNUAS_WR_ATOMIC_WRITE => SendOpcode::AtomicWrite {
            remote,
            value: wqe.swap_add,
        },
        abi::CNUAS_WR_FLUSH => decode_flush(remote, &payload.segment()?)?,
        abi::CNUAS_WR_LOCAL_INV => SendOpcode::Local(KeyOperation::Invalidate(invalidated)),
        abi::CNUAS_WR_BIND_MW => SendOpcode::Local(decode_bind(&payload.segment()?)?),
        abi::CNUAS_WR_FAST_REG => SendOpcode::Local(decode_fast_reg(remote, &payload.segment()?)?),
        _ => return None,
    })
}

fn decode_flush(remote: RemoteAddress, segment: &abi::cnuas_flush_segment) -> Option<SendOpcode> {
    let feth = Feth {
        placement: u8::try_from(segment.placement)
            .ok()
            .filter(|&bits| bits <= 0xf)?,
        selectivity: segment.selectivity.try_into().ok()?,
    };
    let length = match feth.selectivity {
        Feth::RANGE => segment.length.try_into().ok()?,
        Feth::REGION => 0,
        _ => return None,
    };
    Some(SendOpcode::Flush {
        remote,
        length,
        feth,
    })
}

fn decode_bind(segment: &abi::cnuas_bind_segment) -> Option<KeyOperation> {
    Some(KeyOperation::Bind(Bind {
        window: Key(segment.window_key),
        new_key: Key(segment.new_key),
        region: Key(segment.region_key),
        address: segment.address,
        length: segment.length,
        access: Access::from_bits(segment.access)?,
    }))
}

fn decode_fast_reg(
    start: RemoteAddress,
    segment: &abi::cnuas_fast_reg_segment,
) -> Option<KeyOperation> {
    Some(KeyOperation::FastRegister(FastRegistration {
        key: start.key,
        access: Access::from_bits(segment.access)?,
        iova: start.address,
        length: segment.length,
        pages: PageTable {
            address: segment.pages,
            count: segment.count,
            page_shift: segment.page_shift,
            offset: segment.offset,
        },
    }))
}

fn read_destination(guest: &GuestResources<impl Bus>, wqe: &cnuas_send_wqe) -> Option<Destination> {
    let (address, pd) = guest.address_handles.as_ref()?.get(&guest.bus, wqe.ah)?;
    Some(Destination {
        address,
        pd,
        qpn: Qpn::new(wqe.remote_qpn),
        qkey: Qkey(wqe.remote_qkey),
        pkey_index: wqe.pkey_index,
    })
}
