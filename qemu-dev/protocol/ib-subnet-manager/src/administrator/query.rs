// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A query to the subnet administrator, and the table of records that answers it.

use cnuas_ib_mad::{Field, Layout, Status};

use super::format::{status, SaMad, Selector, SelectorAndValue, DATA_LEN};
use crate::topology::{Node, Subnet};

/// The size of the longest answer in bytes, which is enough for 8,192 PathRecords.
pub const MAX_TABLE: usize = 512 * 1024;

pub struct Query<'a> {
    pub subnet: &'a Subnet,
    pub requester: &'a Node,
    /// Whether the request carries the SM_Key. A trusted requester sees all partitions, and the
    /// members of each group.
    pub is_trusted: bool,
    pub request: &'a SaMad,
}

impl<'a> Query<'a> {
    /// The record in the request, which the answers must match.
    pub fn example<R: Layout>(&self) -> R {
        R::read(&self.request.data)
    }

    /// Whether all the bits of `components` are set in the request's component mask.
    pub fn has(&self, components: u64) -> bool {
        self.request.component_mask & components == components
    }

    /// Returns `value` if the bit `component` is set in the request's component mask.
    pub fn given<T>(&self, component: u64, value: T) -> Option<T> {
        self.has(component).then_some(value)
    }

    /// Returns the request's constraint on an MTU, a rate or a lifetime, if it has one. `selector`
    /// is the selector's bit in the component mask, and the value's bit is the next one. A value
    /// that is given without a selector must match exactly.
    pub fn wish(&self, selector: u64, wish: SelectorAndValue) -> Option<SelectorAndValue> {
        let wish = SelectorAndValue {
            selector: (self.given(selector, wish.selector)).unwrap_or(Selector::EXACTLY),
            ..wish
        };
        self.given(selector << 1, wish)
    }

    /// Whether the requester may learn about `node`. Unless it is trusted, it sees only the ports
    /// that its partitions let it talk to.
    pub fn can_see(&self, node: &Node) -> bool {
        let shares_partition = || self.requester.pkeys_towards(node).next().is_some();
        node.lid.is_unicast() && (self.is_trusted || shares_partition())
    }

    pub fn visible_nodes(&self) -> Vec<&'a Node> {
        let nodes = self.subnet.nodes.values();
        let mut nodes: Vec<_> = nodes.filter(|node| self.can_see(node)).collect();
        nodes.sort_by_key(|node| node.lid);
        nodes
    }

    /// Whether `record` equals the request's record in every component that the request gives,
    /// apart from those in the mask `ignored`. `widths` has the width of each component in bits.
    pub fn matches(&self, widths: &[usize], ignored: u64, record: &[u8]) -> bool {
        let mask = self.request.component_mask & !ignored;
        let mut end = 0;
        widths.iter().enumerate().all(|(component, width)| {
            let start = end;
            end += width;
            let is_equal = |offset: usize| {
                let len = (end - offset).min(64);
                u64::get(record, offset, len) == u64::get(&self.request.data, offset, len)
            };
            (mask >> component) & 1 == 0 || (start..end).step_by(64).all(is_equal)
        })
    }
}

/// Records of one kind, each padded to a multiple of 8 bytes.
#[derive(Default)]
pub struct RecordTable {
    stride: usize,
    pub bytes: Vec<u8>,
}

/// The bytes of a record.
pub fn bytes_of<R: Layout>(record: &R) -> Vec<u8> {
    let bytes = record.padded::<DATA_LEN>().into_iter();
    bytes.take(R::LEN).collect()
}

impl RecordTable {
    pub fn of<R: Layout>(records: impl IntoIterator<Item = R>) -> Result<Self, Status> {
        Self::of_bytes(records.into_iter().map(|record| bytes_of(&record)))
    }

    pub fn of_bytes(records: impl Iterator<Item = Vec<u8>>) -> Result<Self, Status> {
        let mut table = Self::default();
        for mut record in records {
            table.stride = record.len().next_multiple_of(8);
            record.resize(table.stride, 0);
            table.bytes.append(&mut record);
            if table.bytes.len() > MAX_TABLE {
                return Err(status::NO_RESOURCES);
            }
        }
        Ok(table)
    }

    pub fn attribute_offset(&self) -> u16 {
        u16::try_from(self.stride / 8).unwrap_or_default()
    }

    /// Returns the table's only record, or an error status if it has none or several. Every method
    /// but GetTable answers with exactly one record.
    pub fn only_record(&self) -> Result<&[u8], Status> {
        match self.bytes.len() {
            0 => Err(status::NO_RECORDS),
            len if len == self.stride => Ok(&self.bytes),
            _ => Err(status::TOO_MANY_RECORDS),
        }
    }
}
