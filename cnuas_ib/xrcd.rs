// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! XRC domains. To the device they are only numbers.

use crate::{
    adapter::Adapter,
    numbers::{ObjectNumber, Owner},
    rdma::{device::Device, xrcd::Operations},
};
use kernel::prelude::*;

pub(crate) struct Xrcd(ObjectNumber);

impl Xrcd {
    pub(crate) fn number(&self) -> u32 {
        self.0.get()
    }
}

impl Operations<Adapter> for Xrcd {
    fn create(device: &Device<Adapter>) -> Result<Self> {
        device.data().xrcds.allocate(Owner::User, ()).map(Self)
    }
}
