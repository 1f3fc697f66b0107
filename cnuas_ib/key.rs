// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's key table, which regions and windows share.

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{CreateKey, DestroyMr, ModifyMr, RevokeMr},
    common::{
        abi,
        command::{object, Channel},
        loan::{DeviceObject, Loan, ObjectCommand},
    },
    numbers::{ObjectNumber, Owner},
    pd::Pd,
    rdma::dma_buf::Revoke,
};
use kernel::prelude::*;

/// Index zero belongs to the DMA key.
pub(crate) const FIRST_INDEX: u32 = 1;

/// An entry of the key table, and the memory that it leads to. Dropping it unbinds its windows.
pub(crate) struct Key {
    value: u32,
    entry: AdapterObject<RevokeMr, ObjectNumber>,
}

impl Key {
    /// Chooses a key, and runs the command that `build` returns for it.
    pub(crate) fn new<K: ObjectCommand<Destroy = RevokeMr>>(
        adapter: &Adapter,
        owner: Owner,
        build: impl FnOnce(u32, &mut Loan) -> K,
    ) -> Result<Self> {
        let index = adapter.keys.allocate(owner, ())?;
        // Each use of an index gets another tag, so that the previous region's key is refused.
        let tag = index.cookie() as u8;
        let value = (index.get() << abi::CNUAS_KEY_TAG_BITS) | u32::from(tag);
        let entry = DeviceObject::create(&adapter.hardware, index, |loan| build(value, loan))?;
        Ok(Self { value, entry })
    }

    /// The key with its first tag. Work requests may have changed the tag since.
    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// Changes a region by running the command that `build` returns.
    pub(crate) fn modify(&mut self, build: impl FnOnce(u32, &mut Loan) -> ModifyMr) -> Result {
        self.entry.modify(|loan| build(self.value, loan))
    }

    /// Destroys the entry, or fails with `EBUSY` if a window is bound to it. Only the device knows
    /// about bindings, because programs make them by work request.
    pub(crate) fn destroy(&mut self, adapter: &Adapter) -> Result {
        if !self.entry.exists() {
            return Ok(());
        }
        match self.entry.modify(|_| DestroyMr(object(self.value))) {
            Err(EBUSY) => return Err(EBUSY),
            Err(_) => adapter.hardware.kill(),
            Ok(()) => {}
        }
        Ok(())
    }
}

/// The key keeps its index. So until the program deregisters the region, the device refuses every
/// request with that key, and none can reach a newer region.
impl Revoke for Key {
    fn revoke(&mut self) {
        self.entry.destroy();
    }
}

/// Returns the command for a key that allows nothing until a work request changes it. `kind` is one
/// of `CNUAS_KEY_*`.
pub(crate) fn blank(key: u32, pd: &Pd, kind: u32) -> CreateKey {
    CreateKey(abi::cnuas_create_key {
        key,
        pd: pd.number(),
        kind,
        reserved: 0,
    })
}
