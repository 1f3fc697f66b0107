// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Subnet management packets.

use cnuas_wire::Lid;

use crate::{layout, Attribute, AttributeId, Class, Layout, Mad, Method, Status, MAD_LEN};

/// The most links that a directed route can cross.
pub const MAX_HOPS: u8 = 63;

layout! {
    /// A [`Mad`] of subnet management. One that is routed by LID leaves the route's fields zero.
    pub struct Smp[MAD_LEN] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        /// The D bit: the packet is on its way back.
        returning: bool = (32, 1),
        status: Status = (33, 15),
        /// The index in the paths of the link that the packet is on.
        hop_pointer: u8 = (48, 8),
        hop_count: u8 = (56, 8),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        m_key: u64 = (192, 64),
        /// The requester, if the packet goes by LID to the start of the directed part.
        dr_slid: Lid = (256, 16),
        /// The responder, if the packet goes by LID from the end of the directed part.
        dr_dlid: Lid = (272, 16),
        data: [u8; 64] = (512, 512),
        /// From index 1, the port by which the request leaves each node.
        initial_path: [u8; 64] = (1024, 512),
        /// From index 1, the port by which it entered the next.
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

    /// Returns a Get of `A`.
    pub fn get<A: Attribute + Default>(modifier: u32) -> Self {
        Self::request(Method::GET, modifier, &A::default())
    }

    /// Returns a Set of `data`.
    pub fn set<A: Attribute>(modifier: u32, data: &A) -> Self {
        Self::request(Method::SET, modifier, data)
    }

    /// Directs the request out of each of `ports` in turn, or with none, to the sender's own node.
    /// Returns `None` if there are more than [`MAX_HOPS`].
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

    /// The ports that [`Self::along`] was given.
    pub fn path(&self) -> &[u8] {
        let hops = 1..=usize::from(self.hop_count);
        self.initial_path.get(hops).unwrap_or_default()
    }

    /// Whether the route is directed.
    pub fn is_directed(&self) -> bool {
        self.class == Class::SUBNET_DIRECTED
    }

    /// Reads the attribute.
    pub fn data<A: Layout>(&self) -> A {
        A::read(&self.data)
    }

    /// Replaces the attribute.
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
