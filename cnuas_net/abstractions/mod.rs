// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe interfaces to the parts of the kernel that only this module needs, and that the `kernel`
//! crate does not cover. Those that any PCI driver needs are in `cnuas_common`.

pub(crate) mod auxiliary;
pub(crate) mod dcb;
pub(crate) mod ethtool;
pub(crate) mod napi;
pub(crate) mod netdev;
pub(crate) mod operations;
pub(crate) mod skb;
pub(crate) mod transmit_frame;
