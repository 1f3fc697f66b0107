// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Two nodes, the link between them, and helpers that keep the tests short.

mod guest;
mod link;
mod node;

pub use std::time::Duration;

pub use cnuas_transport::*;
pub use cnuas_wire::packet::{Bth, Headers, Reth, Syndrome};
pub use cnuas_wire::{
    Extra, Key, Mtu, Opcode, Operation, Pkey, Position, Psn, Qkey, Qpn, Service, Srqn, Time,
};

pub use self::guest::{Pages, Queues};
pub use self::link::{Fate, Seen, Sim, LATENCY};
pub use self::node::{trimmed, Node, Path, DMA_KEY, LIMITS, PD};

/// The queue pair number for tests that need one queue pair on each node.
pub const QP: Qpn = Qpn::new(5);
/// The queue number for tests that need one shared receive queue.
pub const SRQ: Srqn = Srqn::new(0x12_3456);
pub const XRCD: Xrcd = Xrcd(6);
pub const ALL_RIGHTS: Access = Access::all().difference(Access::ZERO_BASED);
/// The duration of [`Path`]'s default `timeout` of 10.
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << 10);

/// Test data. Its period is prime, so data that is misplaced by whole packets does not match.
pub fn pattern(length: u32) -> Vec<u8> {
    (1..=251).cycle().take(length as usize).collect()
}

/// Part of a buffer.
pub fn slice(buffer: Sge, offset: u32, length: u32) -> Sge {
    Sge {
        address: buffer.address + u64::from(offset),
        length,
        key: buffer.key,
    }
}

pub fn remote(buffer: Sge) -> RemoteAddress {
    RemoteAddress {
        address: buffer.address,
        key: buffer.key,
    }
}

pub fn reth(buffer: Sge) -> Reth {
    Reth {
        address: buffer.address,
        key: buffer.key,
        length: buffer.length,
    }
}

/// A signalled request. Posting gives it its tag.
pub fn request(opcode: SendOpcode, sges: &[Sge]) -> SendRequest {
    SendRequest {
        tag: 0,
        opcode,
        flags: SendFlags::SIGNALED,
        data: SendData::Sges(sges.into()),
        destination: None,
        remote_srq: SRQ,
    }
}

pub fn send(sges: &[Sge]) -> SendRequest {
    request(SendOpcode::Send(None), sges)
}

pub fn write(from: Sge, to: Sge) -> SendRequest {
    request(SendOpcode::Write(remote(to), None), &[from])
}

pub fn read(from: Sge, to: Sge) -> SendRequest {
    request(SendOpcode::Read(remote(from)), &[to])
}

pub fn fetch_add(word: Sge, add: u64, result: Sge) -> SendRequest {
    let remote = remote(word);
    request(SendOpcode::FetchAdd { remote, add }, &[result])
}

pub fn local(operation: KeyOperation) -> SendRequest {
    request(SendOpcode::Local(operation), &[])
}

pub fn with_key(key: Key, buffer: Sge) -> Sge {
    Sge { key, ..buffer }
}

pub fn with_flags(flags: SendFlags, request: SendRequest) -> SendRequest {
    SendRequest { flags, ..request }
}

/// The headers of an RC packet for [`QP`], for a test to inject.
pub fn packet(operation: Operation, position: Position, psn: u32) -> Headers {
    Headers {
        bth: Bth {
            opcode: Opcode::new(Service::Rc, operation, position, Extra::None),
            pkey: Pkey::DEFAULT,
            destination: QP,
            psn: Psn::new(psn),
            ..Bth::default()
        },
        ..Headers::default()
    }
}

pub fn to_state(state: QpState) -> QpChanges {
    QpChanges {
        state: Some(state),
        ..QpChanges::default()
    }
}
