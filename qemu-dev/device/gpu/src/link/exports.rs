// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device memory that contexts have opened to other GPUs.

use std::collections::BTreeMap;

use cnuas_pci::status::{require, reserved};
use cnuas_wire::cnuaslink::Segment;
use cnuasgpu_uapi::abi::{self, cnuasgpu_link_export, cnuasgpu_link_key};
use vm_memory::VolatileSlice;

use crate::context::{Context, Contexts};
use crate::failure::WorkError;
use crate::limits;

struct Export {
    context: u32,
    /// The address of the mapping that holds the range.
    mapping: u64,
    range: cnuasgpu_link_export,
}

/// By their keys.
#[derive(Default)]
pub struct Exports(BTreeMap<u64, Export>);

impl Exports {
    /// Runs a `LINK_EXPORT`.
    pub fn add(&mut self, context: &Context, range: cnuasgpu_link_export) -> Result<(), WorkError> {
        let rights = abi::CNUASGPU_LINK_READABLE | abi::CNUASGPU_LINK_WRITABLE;
        reserved(&[range.reserved, range.flags & !rights])?;
        require(!self.0.contains_key(&range.key))?;
        let (_, location) = context.translate_on_device(range.address, range.length)?;
        if self.0.len() >= limits::LINK_EXPORTS {
            return Err(WorkError::NoResources);
        }
        let export = Export {
            context: context.number(),
            mapping: location.mapping,
            range,
        };
        self.0.insert(range.key, export);
        Ok(())
    }

    /// Runs a `LINK_REVOKE`. Another context's key counts as unknown.
    pub fn revoke(&mut self, context: &Context, key: cnuasgpu_link_key) -> Result<(), WorkError> {
        let owner = self.0.get(&key.key).map(|it| it.context);
        require(owner == Some(context.number()))?;
        self.0.remove(&key.key);
        Ok(())
    }

    /// Revokes the exports of the mapping that `context` has had at `address`.
    pub fn revoke_mapping(&mut self, context: u32, address: u64) {
        (self.0).retain(|_, it| (it.context, it.mapping) != (context, address));
    }

    /// The memory of one packet, if an export gives its whole copy the `CNUASGPU_LINK_*` right.
    pub fn resolve<'a>(
        &self,
        contexts: &'a Contexts,
        segment: &Segment,
        right: u32,
    ) -> Option<VolatileSlice<'a>> {
        let Export { context, range, .. } = self.0.get(&segment.key)?;
        let end = segment.offset.checked_add(segment.length)?;
        (range.flags & right != 0 && end <= range.length).then_some(())?;
        let address = range.address + segment.offset + segment.position;
        let context = contexts.get(*context).ok()?;
        context
            .device_slice(address, segment.payload_len() as u64)
            .ok()
    }
}
