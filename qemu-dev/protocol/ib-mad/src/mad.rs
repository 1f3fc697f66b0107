// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The common MAD header, and the codes that every management class shares.

use cnuas_wire::infiniband::Sl;
use cnuas_wire::{Gid, Lid, Pkey, Qkey, Qpn};

use crate::{codes, layout, Layout};

/// The length of every management datagram.
pub const MAD_LEN: usize = 256;

/// The byte offset of the attribute in [`Mad::body`], for subnet management and performance
/// management.
const DATA: usize = 40;

codes! {
    /// A management class, which says which agent or manager a MAD is for.
    pub struct Class(u8) {
        SUBNET = 0x01,
        SUBNET_DIRECTED = 0x81,
        ADMINISTRATION = 0x03,
        PERFORMANCE = 0x04,
    }

    /// The operation that a MAD asks for. Bit 7 is set in a response.
    pub struct Method(u8) {
        GET = 0x01,
        SET = 0x02,
        SEND = 0x03,
        TRAP = 0x05,
        TRAP_REPRESS = 0x07,
        GET_TABLE = 0x12,
        DELETE = 0x15,
        GET_RESPONSE = 0x81,
    }

    /// The status in a response. Each class defines its own codes in the high byte.
    pub struct Status(u16) {
        OK = 0,
        BUSY = 0x01,
        /// The base version, the class or its version is not supported.
        BAD_VERSION = 0x04,
        UNSUPPORTED_METHOD = 0x08,
        /// The attribute is not supported, or not with this method.
        UNSUPPORTED_ATTRIBUTE = 0x0c,
        /// The attribute or its modifier holds an invalid value.
        INVALID_VALUE = 0x1c,
    }

    /// The number of the attribute that a MAD holds. Each class has its own numbering.
    pub struct AttributeId(u16) {}
}

impl Class {
    /// Whether this is one of the two subnet management classes, routed by LID or directed. Only
    /// they use QP0 and VL15.
    pub const fn is_subnet_management(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }
}

impl Method {
    /// Whether this is a response's method.
    pub const fn is_response(self) -> bool {
        self.0 & 0x80 != 0
    }

    /// Whether the sender waits for an answer.
    pub const fn expects_response(self) -> bool {
        !self.is_response() && !matches!(self, Self::SEND | Self::TRAP | Self::TRAP_REPRESS)
    }

    /// The method that answers this one.
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            Self(request) => Self(request | 0x80),
        }
    }
}

/// An attribute: a structure that a MAD reads or sets.
pub trait Attribute: Layout {
    /// The attribute's number within its class.
    const ID: AttributeId;
}

layout! {
    /// A management datagram of any class.
    pub struct Mad[MAD_LEN] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        /// In a directed-route packet, the top bit is the direction: see [`Smp`](crate::Smp).
        status: Status = (32, 16),
        class_specific: u16 = (48, 16),
        /// The transaction ID. The requester chooses it, and the response repeats it.
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        /// The attribute modifier, which selects an instance of the attribute, such as a port or a
        /// block of a table.
        modifier: u32 = (160, 32),
        /// Everything after the common header.
        body: [u8; 232] = (192, 1856),
    }

    /// The capabilities of a class's agent, and the address to which it redirects requests.
    pub struct ClassPortInfo[72] = 0x0001 {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        capabilities: u16 = (16, 16),
        capabilities2: u32 = (32, 27),
        /// The agent answers within 4.096 µs × 2^`response_time`.
        response_time: u8 = (59, 5),
        redirect_gid: Gid = (64, 128),
        redirect_sl: Sl = (200, 4),
        redirect_lid: Lid = (224, 16),
        redirect_pkey: Pkey = (240, 16),
        redirect_qp: Qpn = (264, 24),
        redirect_qkey: Qkey = (288, 32),
    }
}

impl Mad {
    /// The only base version, and the only class version of subnet and performance management.
    pub const VERSION: u8 = 1;

    /// Returns a request of class version 1, with an empty body.
    pub fn request(class: Class, method: Method, attribute: AttributeId) -> Self {
        Self {
            base_version: Self::VERSION,
            class,
            class_version: Self::VERSION,
            method,
            attribute,
            ..Self::default()
        }
    }

    /// Returns a response to this request, with the same body. The response always has our base
    /// version, even if the request had another, because the requester's kernel would drop any
    /// other.
    pub fn response(&self, status: Status) -> Self {
        let direction = u16::from(self.class == Class::SUBNET_DIRECTED) << 15;
        Self {
            base_version: Self::VERSION,
            method: self.method.response(),
            status: Status(status.0 | direction),
            ..*self
        }
    }

    /// Reads the attribute of a subnet management or performance management MAD.
    pub fn data<A: Layout>(&self) -> A {
        A::get(&self.body, 8 * DATA, 8 * A::LEN)
    }

    /// Returns this MAD with `data` as its attribute.
    pub fn with_data<A: Layout>(mut self, data: &A) -> Self {
        let area = self.body.iter_mut().skip(DATA).take(A::LEN);
        area.for_each(|byte| *byte = 0);
        data.put(&mut self.body, 8 * DATA, 8 * A::LEN);
        self
    }

    /// Returns the MAD's bytes on the wire. [`Layout::read`] is the reverse.
    pub fn to_bytes(&self) -> [u8; MAD_LEN] {
        self.padded()
    }
}
