// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups of a UD queue pair.

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{AttachMulticast, Channel, DetachMulticast},
    },
    rdma::{port::Layer, qp::Group},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// How often each group has been attached. The core tells groups apart by LID on RoCE too, which
/// ignores it, and the device knows a member only once.
#[derive(Default)]
pub(super) struct Groups(RBTree<Group, u64>);

impl Groups {
    pub(super) fn attach(&mut self, adapter: &Adapter, qpn: u32, group: Group) -> Result {
        let group = on_layer(adapter.layer, group);
        if let Some(count) = self.0.get_mut(&group) {
            *count += 1;
            return Ok(());
        }
        let node = RBTreeNode::new(group, 1, GFP_KERNEL)?;
        adapter.link.run(AttachMulticast(member(qpn, group)))?;
        self.0.insert(node);
        Ok(())
    }

    pub(super) fn detach(&mut self, adapter: &Adapter, qpn: u32, group: Group) -> Result {
        let group = on_layer(adapter.layer, group);
        let count = self.0.get_mut(&group).ok_or(EINVAL)?;
        *count -= 1;
        if *count == 0 {
            self.0.remove(&group);
            adapter.link.tear_down(DetachMulticast(member(qpn, group)));
        }
        Ok(())
    }
}

fn on_layer(layer: Layer, group: Group) -> Group {
    match layer {
        Layer::Ethernet => Group { lid: 0, ..group },
        Layer::InfiniBand => group,
    }
}

fn member(qpn: u32, Group { gid, lid }: Group) -> abi::cnuas_multicast {
    abi::cnuas_multicast {
        qpn,
        lid,
        reserved: 0,
        gid,
    }
}
