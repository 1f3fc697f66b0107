// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work requests and completions of kernel consumers, in the device's terms.

use crate::{
    adapter::Adapter,
    commands::flag,
    common::{
        abi::{self, cnuas_cqe, cnuas_send_wqe, cnuas_sge},
        ring::PostError,
    },
    rdma::{
        cq::{Completion, NetworkHeader, RoceSource, Source},
        qp::QpHandle,
        wr::{Operation, Remote, Send, Sge, FLUSH_PLACEMENT, FLUSH_SELECTIVITY},
    },
};
use kernel::prelude::*;

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        match error {
            PostError::Full => ENOMEM,
            PostError::TooLarge => EINVAL,
        }
    }
}

pub(crate) fn scatter(sges: &[Sge]) -> impl Iterator<Item = cnuas_sge> + '_ {
    sges.iter().map(|sge| cnuas_sge {
        address: sge.addr,
        length: sge.length,
        lkey: sge.lkey,
    })
}

/// The header of a send queue entry. The request's data or segment follows it.
pub(crate) fn header(request: &Send<'_, Adapter>) -> cnuas_send_wqe {
    let common = cnuas_send_wqe {
        flags: flag(request.fence, abi::CNUAS_SEND_FENCE)
            | flag(request.signaled, abi::CNUAS_SEND_SIGNALED)
            | flag(request.solicited, abi::CNUAS_SEND_SOLICITED),
        immediate: request.immediate.unwrap_or(0),
        ..Default::default()
    };
    let (send, write) = match request.immediate {
        None => (abi::CNUAS_WR_SEND, abi::CNUAS_WR_RDMA_WRITE),
        Some(_) => (
            abi::CNUAS_WR_SEND_WITH_IMM,
            abi::CNUAS_WR_RDMA_WRITE_WITH_IMM,
        ),
    };
    let at = |opcode, remote: &Remote| cnuas_send_wqe {
        opcode,
        remote_address: remote.address,
        rkey: remote.rkey,
        ..common
    };
    let invalidating = |opcode, immediate| cnuas_send_wqe {
        opcode,
        immediate,
        ..common
    };
    match &request.operation {
        Operation::Send => cnuas_send_wqe {
            opcode: send,
            ..common
        },
        Operation::SendTo(destination) => cnuas_send_wqe {
            opcode: send,
            ah: destination.ah.index(),
            remote_qpn: destination.qpn,
            remote_qkey: destination.qkey,
            pkey_index: destination.pkey_index,
            ..common
        },
        Operation::Write(remote) => at(write, remote),
        Operation::Read(remote) => at(abi::CNUAS_WR_RDMA_READ, remote),
        Operation::SendInvalidate { rkey } => invalidating(abi::CNUAS_WR_SEND_WITH_INV, *rkey),
        Operation::Invalidate { key } => invalidating(abi::CNUAS_WR_LOCAL_INV, *key),
        Operation::CompareSwap {
            remote,
            compare,
            swap,
        } => cnuas_send_wqe {
            compare: *compare,
            swap_add: *swap,
            ..at(abi::CNUAS_WR_COMPARE_SWAP, remote)
        },
        Operation::FetchAdd { remote, add } => cnuas_send_wqe {
            swap_add: *add,
            ..at(abi::CNUAS_WR_FETCH_ADD, remote)
        },
        Operation::AtomicWrite { remote, value } => cnuas_send_wqe {
            swap_add: *value,
            ..at(abi::CNUAS_WR_ATOMIC_WRITE, remote)
        },
        Operation::Flush { remote, .. } => at(abi::CNUAS_WR_FLUSH, remote),
        Operation::Register(registration) => cnuas_send_wqe {
            opcode: abi::CNUAS_WR_FAST_REG,
            remote_address: registration.iova,
            rkey: registration.key,
            ..common
        },
    }
}

/// The segment that follows the header of a flush of `length` bytes.
pub(crate) fn flush_segment(length: u64) -> abi::cnuas_flush_segment {
    abi::cnuas_flush_segment {
        length,
        placement: FLUSH_PLACEMENT,
        selectivity: FLUSH_SELECTIVITY,
    }
}

/// The size of the largest receive request that a queue has been given.
///
/// Consumers trust the length in a completion: IPoIB extends its packet by that much. So a length
/// from the device must be checked against this size.
#[derive(Clone, Copy, Default)]
pub(crate) struct LargestReceive(u64);

impl LargestReceive {
    pub(crate) fn include(&mut self, sges: &[Sge]) {
        self.0 = self
            .0
            .max(sges.iter().map(|sge| u64::from(sge.length)).sum());
    }

    /// Turns a receive's completion into a failure if no request could have held its message.
    pub(crate) fn check(self, cqe: &cnuas_cqe) -> cnuas_cqe {
        if cqe.opcode == abi::CNUAS_WC_RECV && u64::from(cqe.byte_length) > self.0 {
            cnuas_cqe {
                status: abi::CNUAS_WC_GENERAL_ERR,
                byte_length: 0,
                ..*cqe
            }
        } else {
            *cqe
        }
    }
}

pub(crate) fn completion<'a>(qp: &'a QpHandle, wr_id: u64, cqe: &cnuas_cqe) -> Completion<'a> {
    let has = |flag| cqe.flags & flag != 0;
    Completion {
        qp,
        wr_id,
        opcode: match cqe.opcode {
            abi::CNUAS_WC_FAST_REG => Completion::FAST_REGISTRATION,
            opcode => opcode,
        },
        status: cqe.status,
        vendor_error: cqe.vendor_error.into(),
        byte_length: cqe.byte_length,
        immediate: has(abi::CNUAS_CQE_WITH_IMM).then_some(cqe.immediate),
        invalidated: has(abi::CNUAS_CQE_WITH_INV).then_some(cqe.immediate),
        has_grh: has(abi::CNUAS_CQE_GRH),
        source: Source {
            qpn: cqe.source_qpn,
            pkey_index: cqe.pkey_index,
            sl: cqe.sl,
            lid: cqe.slid,
            dlid_path_bits: cqe.dlid_path_bits,
            roce: has(abi::CNUAS_CQE_IPV4 | abi::CNUAS_CQE_IPV6).then(|| RoceSource {
                mac: cqe.source_mac,
                vlan_id: has(abi::CNUAS_CQE_VLAN).then_some(cqe.vlan_id),
                header: if has(abi::CNUAS_CQE_IPV4) {
                    NetworkHeader::Ipv4
                } else if has(abi::CNUAS_CQE_ROCE_V1) {
                    NetworkHeader::Grh
                } else {
                    NetworkHeader::Ipv6
                },
            }),
        },
    }
}
