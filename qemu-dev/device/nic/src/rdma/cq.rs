// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use crate::{limits, Bus, Nic};
use cnuas_diagnostics::Cause;
use cnuas_pci::event::EventQueues;
use cnuas_pci::ring::OutboundRing;
use cnuas_pci::status::{self, CommandError};
use cnuas_transport::{Completion, CompletionOpcode, CqOverrun, DatagramOrigin, Status};
use cnuas_uapi::abi::{self, cnuas_cqe, cnuas_create_cq, cnuas_eqe};
use cnuas_uapi::CqeFlags;
use cnuas_wire::{
    roce::{IpVersion, RoceVersion},
    Time,
};

pub struct CompletionQueue {
    pub ring: OutboundRing<cnuas_cqe>,
    pub cqn: u32,
    /// The context that owns the CQ.
    pub context: u32,
    /// Its program has a completion channel for it, and so may sleep until an event comes.
    pub has_channel: bool,
    cookie: u64,
    pub eqn: u32,
    /// The number of work queues that use this CQ.
    pub users: u32,
    /// The CQ has overrun or its memory is gone, and it takes no more entries.
    pub failed: bool,
}

impl CompletionQueue {
    #[inline]
    pub fn complete(
        &mut self,
        bus: &impl Bus,
        events: &mut EventQueues,
        completion: &Completion,
        now: Time,
    ) -> Result<(), CqOverrun> {
        if self.failed {
            return Err(CqOverrun);
        }
        if self.ring.push(bus, &encode(completion, now)) != Ok(true) {
            self.overrun(bus, events);
            return Err(CqOverrun);
        }
        let solicited = completion.solicited || completion.status != Status::Success;
        if self.ring.disarm(bus, solicited) == Ok(true) {
            events.report(bus, self.eqn, self.eqe(abi::CNUAS_EVENT_COMPLETION));
        }
        Ok(())
    }

    /// Fails the CQ, and tells the driver.
    #[cold]
    pub fn overrun(&mut self, bus: &impl Bus, events: &mut EventQueues) {
        if !std::mem::replace(&mut self.failed, true) {
            events.report(
                bus,
                abi::CNUAS_EQ_ASYNC,
                self.eqe(abi::CNUAS_EVENT_CQ_ERROR),
            );
        }
    }

    fn eqe(&self, event: u32) -> cnuas_eqe {
        cnuas_eqe {
            event,
            object: self.cqn,
            cookie: self.cookie,
        }
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_cq(&mut self, request: &cnuas_create_cq) -> status::Result {
        let cq = CompletionQueue {
            ring: OutboundRing::new(&mut self.lists, &request.ring, limits::CQES)?,
            cqn: request.cqn,
            context: request.context,
            has_channel: false,
            cookie: request.cookie,
            eqn: request.eqn,
            users: 0,
            failed: false,
        };
        status::reserved(&request.reserved)?;
        status::require(request.context < limits::CONTEXTS)?;
        self.transport()?;
        self.guest.events.check_queue(cq.eqn)?;
        self.guest.cqs.insert(request.cqn, cq)
    }

    pub(crate) fn resize_cq(&mut self, request: &abi::cnuas_resize_cq) -> status::Result {
        let ring = OutboundRing::new(&mut self.lists, &request.ring, limits::CQES)?;
        status::reserved(&request.reserved)?;
        self.guest
            .cqs
            .get(request.cqn)?
            .ring
            .move_to(&self.guest.bus, ring)
    }

    pub(crate) fn destroy_cq(&mut self, cqn: u32) -> status::Result {
        if self.guest.cqs.get(cqn)?.users != 0 {
            return Err(CommandError::InUse);
        }
        self.guest.cqs.remove(cqn).map(drop)
    }
}

#[inline]
fn encode(completion: &Completion, now: Time) -> cnuas_cqe {
    let mut flags = CqeFlags::empty();
    let mut cqe = cnuas_cqe {
        qpn: completion.qpn.get(),
        tag: completion.tag,
        opcode: encode_opcode(completion.opcode),
        status: encode_status(completion.status),
        vendor_error: completion.cause.map_or(0, Cause::vendor_error),
        byte_length: completion.length,
        timestamp: now.as_nanos(),
        ..cnuas_cqe::default()
    };
    if let Some(immediate) = completion.immediate {
        flags |= CqeFlags::WITH_IMM;
        cqe.immediate = u32::from_ne_bytes(immediate);
    }
    if let Some(key) = completion.invalidated {
        flags |= CqeFlags::WITH_INV;
        cqe.immediate = key.0;
    }
    if let Some(srqn) = completion.srq {
        flags |= CqeFlags::SRQ;
        cqe.srqn = srqn.get();
    }
    if let Some(source) = completion.source {
        (cqe.source_qpn, cqe.pkey_index) = (source.qpn.get(), source.pkey_index);
        flags |= encode_origin(source.origin, &mut cqe);
    }
    cnuas_cqe {
        flags: flags.bits(),
        ..cqe
    }
}

/// Fills in the fields that describe a datagram's sender, and returns the flags that go with them.
fn encode_origin(origin: DatagramOrigin, cqe: &mut cnuas_cqe) -> CqeFlags {
    let mut flags = CqeFlags::GRH;
    match origin {
        DatagramOrigin::Roce {
            mac,
            vlan,
            network,
            version,
        } => {
            cqe.source_mac = mac.0;
            flags.set(CqeFlags::ROCE_V1, version == RoceVersion::V1);
            flags |= match network {
                IpVersion::Ipv4 => CqeFlags::IPV4,
                IpVersion::Ipv6 => CqeFlags::IPV6,
            };
            if let Some(tag) = vlan {
                flags |= CqeFlags::VLAN;
                (cqe.vlan_id, cqe.sl) = (tag.id(), tag.priority());
            }
        }
        DatagramOrigin::InfiniBand {
            lid,
            service_level,
            path_bits,
            is_global,
        } => {
            (cqe.slid, cqe.sl, cqe.dlid_path_bits) = (lid.0, service_level, path_bits);
            flags.set(CqeFlags::GRH, is_global);
        }
    }
    flags
}

fn encode_opcode(opcode: CompletionOpcode) -> u32 {
    match opcode {
        CompletionOpcode::Send => abi::CNUAS_WC_SEND,
        CompletionOpcode::Write => abi::CNUAS_WC_RDMA_WRITE,
        CompletionOpcode::Read => abi::CNUAS_WC_RDMA_READ,
        CompletionOpcode::CompareSwap => abi::CNUAS_WC_COMPARE_SWAP,
        CompletionOpcode::FetchAdd => abi::CNUAS_WC_FETCH_ADD,
        CompletionOpcode::AtomicWrite => abi::CNUAS_WC_ATOMIC_WRITE,
        CompletionOpcode::Flush => abi::CNUAS_WC_FLUSH,
        CompletionOpcode::Bind => abi::CNUAS_WC_BIND_MW,
        CompletionOpcode::LocalInvalidate => abi::CNUAS_WC_LOCAL_INV,
        CompletionOpcode::FastRegister => abi::CNUAS_WC_FAST_REG,
        CompletionOpcode::Receive => abi::CNUAS_WC_RECV,
        CompletionOpcode::ReceiveWrite => abi::CNUAS_WC_RECV_RDMA_WITH_IMM,
    }
}

/// Defines the conversion of statuses in both directions.
macro_rules! statuses {
    ($($status:ident = $number:ident,)*) => {
        #[inline]
        pub fn encode_status(status: Status) -> u32 {
            match status { $(Status::$status => abi::$number,)* }
        }

        pub fn decode_status(number: u32) -> Option<Status> {
            match number {
                $(abi::$number => Some(Status::$status),)*
                _ => None,
            }
        }
    };
}

statuses! {
    Success = CNUAS_WC_SUCCESS,
    LocalLength = CNUAS_WC_LOC_LEN_ERR,
    LocalQpOperation = CNUAS_WC_LOC_QP_OP_ERR,
    LocalProtection = CNUAS_WC_LOC_PROT_ERR,
    Flushed = CNUAS_WC_WR_FLUSH_ERR,
    MemoryManagement = CNUAS_WC_MW_BIND_ERR,
    BadResponse = CNUAS_WC_BAD_RESP_ERR,
    LocalAccess = CNUAS_WC_LOC_ACCESS_ERR,
    RemoteInvalidRequest = CNUAS_WC_REM_INV_REQ_ERR,
    RemoteAccess = CNUAS_WC_REM_ACCESS_ERR,
    RemoteOperation = CNUAS_WC_REM_OP_ERR,
    RetryExceeded = CNUAS_WC_RETRY_EXC_ERR,
    RnrRetryExceeded = CNUAS_WC_RNR_RETRY_EXC_ERR,
    Fatal = CNUAS_WC_FATAL_ERR,
    General = CNUAS_WC_GENERAL_ERR,
}
