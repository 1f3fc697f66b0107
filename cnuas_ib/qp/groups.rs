// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups of a UD queue pair.

use crate::common::{
    abi,
    command::{AttachMulticast, Channel, DetachMulticast},
    link::Link,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// How often each group has been attached. The core tells groups apart by LID too, which RoCE
/// ignores, and the device knows a member only once.
#[derive(Default)]
pub(super) struct Groups(RBTree<[u8; 16], u64>);

impl Groups {
    pub(super) fn attach(&mut self, link: &Link, qpn: u32, gid: [u8; 16]) -> Result {
        if let Some(count) = self.0.get_mut(&gid) {
            *count += 1;
            return Ok(());
        }
        let node = RBTreeNode::new(gid, 1, GFP_KERNEL)?;
        link.run(AttachMulticast(member(qpn, gid)))?;
        self.0.insert(node);
        Ok(())
    }

    pub(super) fn detach(&mut self, link: &Link, qpn: u32, gid: [u8; 16]) -> Result {
        let count = self.0.get_mut(&gid).ok_or(EINVAL)?;
        *count -= 1;
        if *count == 0 {
            self.0.remove(&gid);
            link.tear_down(DetachMulticast(member(qpn, gid)));
        }
        Ok(())
    }
}

fn member(qpn: u32, gid: [u8; 16]) -> abi::cnuas_multicast {
    abi::cnuas_multicast {
        qpn,
        gid,
        ..Default::default()
    }
}
