// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups of a UD queue pair.

use crate::{
    adapter::Adapter,
    commands::{AttachMulticast, DetachMulticast},
    common::{abi, command::Channel},
    rdma::{port::Layer, qp::Group},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// Counts how often each group has been attached. The core treats the same GID with two LIDs as two
/// groups, even on RoCE, where LIDs mean nothing. The device sees only one group there, so it is
/// told of the first attach and the last detach.
#[derive(Default)]
pub(super) struct MulticastGroups(RBTree<Group, u64>);

impl MulticastGroups {
    pub(super) fn attach(&mut self, adapter: &Adapter, qpn: u32, group: Group) -> Result {
        let group = on_layer(adapter.layer, group);
        if let Some(count) = self.0.get_mut(&group) {
            *count += 1;
            return Ok(());
        }
        let node = RBTreeNode::new(group, 1, GFP_KERNEL)?;
        adapter.hardware.run(AttachMulticast(member(qpn, group)))?;
        self.0.insert(node);
        Ok(())
    }

    pub(super) fn detach(&mut self, adapter: &Adapter, qpn: u32, group: Group) -> Result {
        let group = on_layer(adapter.layer, group);
        let count = self.0.get_mut(&group).ok_or(EINVAL)?;
        *count -= 1;
        if *count == 0 {
            self.0.remove(&group);
            adapter
                .hardware
                .tear_down(DetachMulticast(member(qpn, group)));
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
