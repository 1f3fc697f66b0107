// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the kernel's list of RDMA devices, as netlink sends it.

use std::iter;

use anyhow::{ensure, Context, Result};

/// The type of the request for the list, and of each device's message in the reply. As in
/// `rdma/rdma_netlink.h`, it holds the client, `RDMA_NL_NLDEV`, above the command.
pub const RDMA_NLDEV_CMD_GET: u16 = (5 << 10) + 1;
/// The attribute that holds a device's index.
pub const RDMA_NLDEV_ATTR_DEV_INDEX: u16 = 1;
/// The attribute that holds a device's name, with a final NUL.
pub const RDMA_NLDEV_ATTR_DEV_NAME: u16 = 2;
/// The size of `struct nlmsghdr`.
pub const HEADER_BYTES: usize = 16;

/// Looks in one datagram of the list for the device `name`, and returns its index.
///
/// Returns `None` if a later datagram may have the device, and fails at the end of the list.
pub fn find_index(mut datagram: &[u8], name: &str) -> Result<Option<u32>> {
    // A datagram holds one message for each of several devices. Another type ends the list.
    while let Some(&[a, b, c, d, low, high]) = datagram.first_chunk() {
        let is_device = u16::from_ne_bytes([low, high]) == RDMA_NLDEV_CMD_GET;
        ensure!(is_device, "there is no such RDMA device");
        let length = usize::try_from(u32::from_ne_bytes([a, b, c, d]))?;
        let body = datagram.get(HEADER_BYTES..length);
        let body = body.context("a netlink message is cut short")?;
        let value = |wanted| attributes(body).find(|it| it.0 == wanted).map(|it| it.1);
        let its_name = value(RDMA_NLDEV_ATTR_DEV_NAME).and_then(|it| it.strip_suffix(b"\0"));
        if its_name == Some(name.as_bytes()) {
            let index = value(RDMA_NLDEV_ATTR_DEV_INDEX).context("the device has no index")?;
            return Ok(Some(u32::from_ne_bytes(index.try_into()?)));
        }
        datagram = after_padding(datagram, length);
    }
    Ok(None)
}

/// The type and the value of each attribute in the body of a message.
fn attributes(mut body: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let &[a, b, low, high] = body.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = body.get(4..length)?;
        body = after_padding(body, length);
        Some((u16::from_ne_bytes([low, high]), value))
    })
}

/// Skips a message or an attribute of `length` bytes, which is padded to a multiple of 4.
fn after_padding(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(4)..).unwrap_or_default()
}
