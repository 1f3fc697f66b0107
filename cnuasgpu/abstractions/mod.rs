// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Safe interfaces to the parts of the kernel that only this module needs, and that the `kernel`
//! crate does not cover. Those that any PCI driver needs are in `cnuas_common`.

pub(crate) mod dma_buf;
pub(crate) mod miscdevice;
pub(crate) mod mmap;
pub(crate) mod pci;
pub(crate) mod process;
pub(crate) mod user_pages;
pub(crate) mod wait_queue;
