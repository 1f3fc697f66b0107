// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Address handles. They are entries of a table in memory that the device reads, so making one
//! takes no command and never sleeps.

use crate::{
    adapter::Adapter,
    commands::flag,
    common::{abi, ring::Memory},
    numbers::{ObjectNumber, Owner},
    pd::Pd,
    rdma::{
        ah::{Address, GlobalRoute, Hop, Operations},
        device::Device,
        port::Layer,
        udata::Udata,
    },
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};

/// The byte offset of an entry in the table.
pub(crate) fn offset(index: u32) -> usize {
    index as usize * size_of::<abi::cnuas_ah>()
}

pub(crate) struct Ah {
    adapter: Arc<Adapter>,
    index: ObjectNumber,
}

impl Ah {
    /// The index by which work requests name the handle.
    pub(crate) fn index(&self) -> u32 {
        self.index.get()
    }

    fn set_valid(&self, valid: bool) {
        let word = offset(self.index()) + offset_of!(abi::cnuas_ah, valid);
        self.adapter
            .ah_table
            .with(|table| table.store(word, valid.into()));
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
        adapter
            .ah_table
            .with(|table| table.write(offset(index.get()), &entry));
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
        let mut vector = Self {
            sl: address.sl,
            static_rate: address.static_rate,
            ..Self::default()
        };
        match address.hop {
            Hop::Ethernet(dmac) => vector.dmac = dmac,
            Hop::InfiniBand { dlid, path_bits } => {
                (vector.dlid, vector.path_bits) = (dlid, path_bits);
                vector.flags = flag(address.route.is_some(), abi::CNUAS_VECTOR_GRH) as u8;
            }
        }
        if let Some(route) = address.route {
            vector.dgid = route.dgid;
            vector.flow_label = route.flow_label;
            vector.sgid_index = route.sgid_index.into();
            vector.hop_limit = route.hop_limit;
            vector.traffic_class = route.traffic_class;
        }
        vector
    }
}

/// Decodes the address vector of a queue pair. Returns `None` if the queue pair has not been given
/// an address yet.
pub(crate) fn address(layer: Layer, vector: &abi::cnuas_address_vector) -> Result<Option<Address>> {
    let (hop, is_global) = match layer {
        _ if vector.dgid == [0; 16] && vector.dlid == 0 => return Ok(None),
        Layer::Ethernet => (Hop::Ethernet(vector.dmac), true),
        Layer::InfiniBand => {
            let (dlid, path_bits) = (vector.dlid, vector.path_bits);
            let is_global = u32::from(vector.flags) & abi::CNUAS_VECTOR_GRH != 0;
            (Hop::InfiniBand { dlid, path_bits }, is_global)
        }
    };
    let route = GlobalRoute {
        dgid: vector.dgid,
        sgid_index: vector.sgid_index.try_into()?,
        flow_label: vector.flow_label,
        hop_limit: vector.hop_limit,
        traffic_class: vector.traffic_class,
    };
    Ok(Some(Address {
        hop,
        route: is_global.then_some(route),
        sl: vector.sl,
        static_rate: vector.static_rate,
    }))
}
