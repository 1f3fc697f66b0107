// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's key table, which regions and windows share.

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{object, Channel, CreateKey, DestroyMr, RevokeMr},
    },
    numbers::{Number, Owner},
    pd::Pd,
};
use kernel::{prelude::*, sync::Arc};

/// Index zero is the DMA key's.
pub(crate) const FIRST_INDEX: u32 = 1;

/// An entry of the table. Drop it before the memory that it leads to. That unbinds its windows.
pub(crate) struct Key {
    adapter: Arc<Adapter>,
    value: u32,
    /// `None` once the device has destroyed the entry.
    index: Option<Number>,
}

impl Key {
    /// Chooses a key, for which `create` then runs a command.
    pub(crate) fn new(
        adapter: &Arc<Adapter>,
        owner: Owner,
        create: impl FnOnce(u32) -> Result,
    ) -> Result<Self> {
        let index = adapter.keys.allocate(owner, ())?;
        // Each use of an index has another tag, so the last region's key does not fit this one.
        let tag = index.cookie() as u8;
        let value = (index.get() << abi::CNUAS_KEY_TAG_BITS) | u32::from(tag);
        create(value)?;
        Ok(Self {
            adapter: adapter.clone(),
            value,
            index: Some(index),
        })
    }

    /// Makes a key of one of `CNUAS_KEY_*`, which allows nothing until a work request changes it.
    pub(crate) fn blank(adapter: &Arc<Adapter>, owner: Owner, pd: &Pd, kind: u32) -> Result<Self> {
        Self::new(adapter, owner, |key| {
            adapter.link.run(CreateKey(abi::cnuas_create_key {
                key,
                pd: pd.number(),
                kind,
                reserved: 0,
            }))
        })
    }

    /// The key with its first tag. Work requests may have changed that since.
    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// Destroys the entry, unless a window is bound to it: that only the device knows.
    pub(crate) fn destroy(&mut self) -> Result {
        let link = &self.adapter.link;
        match link.run(DestroyMr(object(self.value))) {
            Err(EBUSY) => return Err(EBUSY),
            Err(_) => link.kill(),
            Ok(()) => {}
        }
        self.index = None;
        Ok(())
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        if self.index.is_some() {
            self.adapter.link.tear_down(RevokeMr(object(self.value)));
        }
    }
}
