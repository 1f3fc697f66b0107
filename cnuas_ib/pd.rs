// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains. To the device they are only numbers.

use crate::{
    adapter::Adapter,
    numbers::{ObjectNumber, Owner},
    rdma::{device::Device, pd::Operations, udata::User},
};
use kernel::prelude::*;

pub(crate) struct Pd(ObjectNumber);

impl Pd {
    pub(crate) fn number(&self) -> u32 {
        self.0.get()
    }
}

impl Operations<Adapter> for Pd {
    fn create(device: &Device<Adapter>, user: Option<User<'_, Adapter>>) -> Result<Self> {
        device.data().pds.allocate(Owner::of(&user), ()).map(Self)
    }
}
