// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory windows.

use crate::{
    adapter::Adapter,
    common::abi,
    key::{self, Key},
    numbers::Owner,
    pd::Pd,
    rdma::{
        device::Device,
        mw::{Kind, Operations},
    },
};
use kernel::prelude::*;

pub(crate) struct Mw(Key);

impl Operations<Adapter> for Mw {
    fn create(device: &Device<Adapter>, pd: &Pd, kind: Kind) -> Result<Self> {
        let kind = match kind {
            Kind::Type1 => abi::CNUAS_KEY_WINDOW_1,
            Kind::Type2 => abi::CNUAS_KEY_WINDOW_2,
        };
        Key::new(device.data(), Owner::User, |key, _| {
            key::blank(key, pd, kind)
        })
        .map(Self)
    }

    fn rkey(&self) -> u32 {
        self.0.get()
    }
}
