// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles: entries of a table that the device reads, so they need no command.

use crate::{
    adapter::Adapter,
    common::{abi, ring::Memory},
    numbers::{Number, Owner},
    pd::Pd,
    rdma::{
        ah::{Address, Operations},
        device::Device,
        udata::Udata,
    },
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};

/// Where an entry is in the table.
pub(crate) fn offset(index: u32) -> usize {
    index as usize * size_of::<abi::cnuas_ah>()
}

pub(crate) struct Ah {
    adapter: Arc<Adapter>,
    index: Number,
}

impl Ah {
    /// What work requests call it.
    pub(crate) fn index(&self) -> u32 {
        self.index.get()
    }

    fn set_valid(&self, valid: bool) {
        let word = offset(self.index()) + offset_of!(abi::cnuas_ah, valid);
        self.adapter.ah_table.lock().store(word, valid.into());
    }
}

impl Operations<Adapter> for Ah {
    fn create(
        device: &Device<Adapter>,
        pd: &Pd,
        address: &Address,
        udata: Option<&Udata>,
    ) -> Result<Self> {
        let adapter = device.data().clone();
        let index = adapter.ahs.allocate(Owner::of(&udata), ())?;
        if let Some(udata) = udata {
            udata.respond(&abi::cnuas_create_ah_response {
                ah: index.get(),
                reserved: 0,
            })?;
        }
        let entry = abi::cnuas_ah {
            valid: 0,
            pd: pd.number(),
            vector: (*address).into(),
        };
        adapter.ah_table.lock().write(offset(index.get()), &entry);
        let ah = Self { adapter, index };
        ah.set_valid(true);
        Ok(ah)
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.set_valid(false);
    }
}

impl From<Address> for abi::cnuas_address_vector {
    fn from(address: Address) -> Self {
        Self {
            dgid: address.dgid,
            dmac: address.dmac,
            flow_label: address.flow_label,
            sgid_index: address.sgid_index.into(),
            hop_limit: address.hop_limit,
            traffic_class: address.traffic_class,
            sl: address.sl,
            ..Self::default()
        }
    }
}

impl TryFrom<abi::cnuas_address_vector> for Address {
    type Error = Error;

    fn try_from(vector: abi::cnuas_address_vector) -> Result<Self> {
        Ok(Self {
            dgid: vector.dgid,
            dmac: vector.dmac,
            flow_label: vector.flow_label,
            sgid_index: vector.sgid_index.try_into()?,
            hop_limit: vector.hop_limit,
            traffic_class: vector.traffic_class,
            sl: vector.sl,
        })
    }
}
