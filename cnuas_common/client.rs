// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Binds a driver to the auxiliary device of `cnuas_net`, so that it needs no `unsafe` of its own.

use super::link::{Link, DEVICE_NAME, MODULE_NAME};
use kernel::{auxiliary, device::Core, device_id::IdArray, prelude::*, types::Opaque};

/// What runs on an adapter for as long as the auxiliary device is bound.
pub trait Client: Send + Sync + Sized + 'static {
    /// Starts on the adapter behind `link`. Dropping the result must drop every clone of the link.
    fn start(link: Link) -> Result<Self>;
}

/// The auxiliary devices that a [`Driver`] takes.
pub const IDS: IdArray<auxiliary::DeviceId, (), 1> =
    IdArray::new([(auxiliary::DeviceId::new(MODULE_NAME, DEVICE_NAME), ())]);

/// The auxiliary driver that runs a `T` on each adapter.
pub struct Driver<T>(T);

impl<T: Client> auxiliary::Driver for Driver<T> {
    type IdInfo = ();

    const ID_TABLE: auxiliary::IdTable<()> = &IDS;

    fn probe(device: &auxiliary::Device<Core>, (): &()) -> impl PinInit<Self, Error> {
        // SAFETY: The device has matched `IDS`, and the client that gets the link is the driver's
        // data.
        unsafe { Link::new(device) }.and_then(T::start).map(Self)
    }
}

/// A registered `struct net_device`.
#[repr(transparent)]
pub struct Netdev(Opaque<()>);

impl Netdev {
    /// The netdev of the adapter behind `link`.
    pub fn of(link: &Link) -> &Self {
        // SAFETY: The netdev outlives the link, and this type has no bytes of its own.
        unsafe { &*link.netdev().cast() }
    }

    /// The C structure.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.get().cast()
    }
}
