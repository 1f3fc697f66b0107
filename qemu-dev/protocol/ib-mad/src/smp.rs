// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Subnet management packets (SMPs).
//!
//! An SMP travels either by LID, like any other packet, or by a directed route: a list of the ports
//! to leave by, one for each hop. Directed routes work before any LID or forwarding table is set.

use cnuas_wire::Lid;

use crate::{layout, Attribute, AttributeId, Class, Layout, Mad, Method, Status, MAD_LEN};

/// The most links that a directed route can cross.
pub const MAX_HOPS: u8 = 63;

layout! {
    /// A [`Mad`] of the subnet management class. If the SMP is routed by LID, the fields of the
    /// directed route are zero.
    pub struct Smp[MAD_LEN] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        /// The direction (D) bit, which is set on a response's way back.
        returning: bool = (32, 1),
        status: Status = (33, 15),
        /// The link that the packet is crossing, as an index into `initial_path` and `return_path`.
        hop_pointer: u8 = (48, 8),
        /// The number of links in the directed route.
        hop_count: u8 = (56, 8),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        /// The management key, which a protected node demands.
        m_key: u64 = (192, 64),
        /// The requester's LID, if the packet travels by LID to the start of the directed route.
        /// Otherwise the permissive LID.
        dr_slid: Lid = (256, 16),
        /// The responder's LID, if the packet travels on by LID from the end of the directed route.
        /// Otherwise the permissive LID.
        dr_dlid: Lid = (272, 16),
        data: [u8; 64] = (512, 512),
        /// Entry n is the port by which the request leaves on hop n. Entry 0 is unused.
        initial_path: [u8; 64] = (1024, 512),
        /// Entry n is the port by which the request arrived on hop n. The response leaves by these
        /// ports.
        return_path: [u8; 64] = (1536, 512),
    }
}

impl Smp {
    /// Returns a request that is routed by LID.
    pub fn request<A: Attribute>(method: Method, modifier: u32, data: &A) -> Self {
        Self {
            modifier,
            data: data.padded(),
            ..Mad::request(Class::SUBNET, method, A::ID).into()
        }
    }

    /// Returns a Get request for the attribute `A`.
    pub fn get<A: Attribute + Default>(modifier: u32) -> Self {
        Self::request(Method::GET, modifier, &A::default())
    }

    /// Returns a Set request that writes `data`.
    pub fn set<A: Attribute>(modifier: u32, data: &A) -> Self {
        Self::request(Method::SET, modifier, data)
    }

    /// Gives this request a directed route that leaves by each of `ports` in turn. An empty list
    /// addresses the sender's own node. Returns `None` if there are more than [`MAX_HOPS`] ports.
    pub fn along(mut self, ports: &[u8]) -> Option<Self> {
        let path = self.initial_path.get_mut(1..=ports.len())?;
        path.copy_from_slice(ports);
        Some(Self {
            class: Class::SUBNET_DIRECTED,
            hop_count: ports.len().try_into().ok()?,
            dr_slid: Lid::PERMISSIVE,
            dr_dlid: Lid::PERMISSIVE,
            ..self
        })
    }

    /// The ports of the directed route, as given to [`Self::along`].
    pub fn path(&self) -> &[u8] {
        let hops = 1..=usize::from(self.hop_count);
        self.initial_path.get(hops).unwrap_or_default()
    }

    /// Whether this packet takes a directed route.
    pub fn is_directed(&self) -> bool {
        self.class == Class::SUBNET_DIRECTED
    }

    /// Reads the attribute.
    pub fn data<A: Layout>(&self) -> A {
        A::read(&self.data)
    }

    /// Returns this SMP with `data` as its attribute.
    pub fn with_data<A: Layout>(self, data: &A) -> Self {
        let data = data.padded();
        Self { data, ..self }
    }

    /// Returns the response to this request, with the same attribute and route.
    pub fn response(&self, status: Status) -> Self {
        Mad::from(*self).response(status).into()
    }
}

impl From<Mad> for Smp {
    fn from(mad: Mad) -> Self {
        Self::read(&mad.to_bytes())
    }
}

impl From<Smp> for Mad {
    fn from(smp: Smp) -> Self {
        Self::read(&smp.padded::<MAD_LEN>())
    }
}
