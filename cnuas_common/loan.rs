// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lending memory to the device, and getting it back.
//!
//! The device must have stopped using memory before that memory is freed. So a command can name
//! memory only through a [`Loan`], which takes a share in owning it. The loan goes into the
//! [`DeviceObject`] that the command creates, and dropping that object destroys it in the device
//! before it ends the loan. The driver may therefore drop its own rings and tables in any order.
//!
//! Like a write to a register, a command can still carry any number. These types do not stop a
//! driver that invents an address, or that sends one device the number of another device's page
//! list.
//!
//! ```ignore
//! let list = PageList::of(&*channel, &buffer)?;
//! let cq = DeviceObject::create(&channel, (), |loan| {
//!     CreateCq(cnuas_create_cq { ring: list.lend_ring(geometry, loan), ..request })
//! })?;
//! drop(buffer); // The device still has the pages, so they stay.
//! drop(cq); // Runs `DESTROY_CQ`, and then frees the pages.
//! ```

use super::{
    command::{Channel, Command},
    dma::{DmaBuffer, DmaPages},
};
use core::ops::Deref;
use kernel::{dma::DmaAddress, prelude::*, sync::Arc};

/// `START_ETH` names three rings, and no command names more.
const MAX_PIECES: usize = 3;

/// The memory that one command gives the device.
pub(crate) struct Loan([Option<Arc<dyn Send + Sync>>; MAX_PIECES]);

impl Loan {
    fn new() -> Self {
        Self(Default::default())
    }

    /// Keeps `memory` until the loan ends. If the loan is full, this returns false, and the command
    /// must not name `memory`.
    pub(super) fn keep(&mut self, memory: Arc<dyn Send + Sync>) -> bool {
        let free = self.0.iter_mut().find(|piece| piece.is_none());
        free.map(|piece| *piece = Some(memory)).is_some()
    }
}

/// Memory that a command can give the device.
pub(crate) trait Lend {
    /// How commands and work requests refer to the memory.
    type Name;

    /// Adds the memory to `loan`, and returns its name. The name is zero, which the device refuses,
    /// if the loan is full.
    fn lend(self, loan: &mut Loan) -> Self::Name;
}

/// A [contiguous](DmaBuffer::contiguous) buffer is named by its bus address.
impl Lend for &DmaBuffer {
    type Name = DmaAddress;

    fn lend(self, loan: &mut Loan) -> DmaAddress {
        if !loan.keep(self.pages().clone()) {
            return 0;
        }
        // SAFETY: The loan keeps the pages until the device has stopped using them.
        unsafe { self.pages().addresses() }.next().unwrap_or(0)
    }
}

/// A command that creates or changes a [`DeviceObject`].
///
/// # Safety
///
/// Once the command that [`Self::destroy`] returns has succeeded, the device must no longer use any
/// memory that this command named. The other two items must be true to their descriptions.
pub(crate) unsafe trait ObjectCommand: Command {
    /// The command that destroys this kind of object.
    type Destroy: Command<Reply = ()>;

    /// Whether the object no longer exists after this command has succeeded.
    const DESTROYS: bool = false;

    /// Returns the command that destroys the object which this command names.
    fn destroy(&self) -> Self::Destroy;

    /// Whether the device stops using the object's earlier memory when this command succeeds.
    fn releases_memory(&self) -> bool {
        true
    }
}

/// An object in the device, such as a CQ, and the memory that the device uses for it.
///
/// Dropping it runs the command `D`, which may sleep. The memory and the `T` are dropped only after
/// that, so `T` is the place for whatever else must outlive the object, such as its number.
pub(crate) struct DeviceObject<C: Channel, D: Command<Reply = ()>, T = ()> {
    channel: Arc<C>,
    /// `None` once the object has been destroyed.
    destroy: Option<D>,
    loan: Loan,
    data: T,
}

impl<C: Channel, D: Command<Reply = ()>, T> DeviceObject<C, D, T> {
    /// Creates an object by running the command that `build` returns.
    pub(crate) fn create<K: ObjectCommand<Destroy = D>>(
        channel: &Arc<C>,
        data: T,
        build: impl FnOnce(&mut Loan) -> K,
    ) -> Result<Self> {
        Self::create_with_reply(channel, data, build).map(|(object, _)| object)
    }

    /// Like [`Self::create`], but also returns the device's reply.
    pub(crate) fn create_with_reply<K: ObjectCommand<Destroy = D>>(
        channel: &Arc<C>,
        data: T,
        build: impl FnOnce(&mut Loan) -> K,
    ) -> Result<(Self, K::Reply)> {
        let mut loan = Loan::new();
        let command = build(&mut loan);
        let destroy = Some(command.destroy());
        let reply = channel.run(command)?;
        let object = Self {
            channel: channel.clone(),
            destroy,
            loan,
            data,
        };
        Ok((object, reply))
    }

    /// Runs the command that `build` returns, and fails if that names another object. If the
    /// command replaces the object's memory, as a resize does, the old loan ends.
    pub(crate) fn modify<K: ObjectCommand<Destroy = D, Reply = ()>>(
        &mut self,
        build: impl FnOnce(&mut Loan) -> K,
    ) -> Result {
        let mut loan = Loan::new();
        let command = build(&mut loan);
        if self.destroy.as_ref().map(D::request) != Some(command.destroy().request()) {
            return Err(EINVAL);
        }
        let releases_memory = command.releases_memory();
        self.channel.run(command)?;
        if releases_memory {
            self.loan = loan;
        }
        if K::DESTROYS {
            self.destroy = None;
        }
        Ok(())
    }

    /// Destroys the object now, and ends its loan. The `T` stays until the drop.
    pub(crate) fn destroy(&mut self) {
        if let Some(destroy) = self.destroy.take() {
            self.channel.tear_down(destroy);
        }
        self.loan = Loan::new();
    }

    /// Whether the object still exists, unless the device has died.
    #[allow(
        dead_code,
        reason = "only some modules keep objects that are destroyed"
    )]
    pub(crate) fn exists(&self) -> bool {
        self.destroy.is_some()
    }
}

impl<C: Channel, D: Command<Reply = ()>, T> Deref for DeviceObject<C, D, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<C: Channel, D: Command<Reply = ()>, T> Drop for DeviceObject<C, D, T> {
    fn drop(&mut self) {
        self.destroy();
    }
}
