// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steering table, whose rules say who gets each Ethernet frame.

use std::collections::BTreeMap;

use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_uapi::abi::{self, cnuas_create_flow, cnuas_flow_fields};
use cnuas_wire::{MacAddr, Qpn};
use smallvec::SmallVec;

use super::rss::RssTable;
use crate::limits;

/// The rules are tried in this order, and within a stage by priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Sniffer,
    Normal,
    Netdev,
    MulticastDefault,
    AllDefault,
}

/// Who gets a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Netdev,
    QueuePair(Qpn),
}

/// The fields of a frame as words, which are quick to compare.
type Words = [u64; size_of::<cnuas_flow_fields>() / size_of::<u64>()];

/// The frames that have the bits of `value` wherever `mask` has a one.
#[derive(Clone, Copy)]
pub struct Pattern {
    value: Words,
    mask: Words,
}

impl Pattern {
    /// Every frame.
    pub fn any() -> Self {
        Self::destination([0; 6], [0; 6])
    }

    /// The frames for one address.
    pub fn to(address: MacAddr) -> Self {
        Self::destination(address.0, [0xff; 6])
    }

    /// The frames for any group, broadcasts included.
    pub fn multicast() -> Self {
        const GROUP_BIT: [u8; 6] = [1, 0, 0, 0, 0, 0];
        Self::destination(GROUP_BIT, GROUP_BIT)
    }

    fn destination(value: [u8; 6], mask: [u8; 6]) -> Self {
        let [value, mask] = [value, mask].map(|destination_mac| cnuas_flow_fields {
            destination_mac,
            ..cnuas_flow_fields::default()
        });
        Self::new(value, mask)
    }

    fn new(value: cnuas_flow_fields, mask: cnuas_flow_fields) -> Self {
        Self {
            value: zerocopy::transmute!(value),
            mask: zerocopy::transmute!(mask),
        }
    }

    fn matches(&self, frame: &Words) -> bool {
        let mut words = frame.iter().zip(self.value).zip(self.mask);
        words.all(|((word, value), mask)| (word ^ value) & mask == 0)
    }
}

struct Rule {
    rank: (Stage, u16),
    pattern: Pattern,
    client: Client,
    /// The rule takes only a copy, and later rules see the frame too.
    passes_on: bool,
    /// The number of a flow. The netdev's rules have none.
    number: Option<u32>,
}

#[derive(Default)]
pub struct SteeringTable {
    /// Sorted by rank.
    rules: Vec<Rule>,
    flows: usize,
    rss: BTreeMap<Qpn, RssTable>,
}

impl SteeringTable {
    /// Whether anybody but the netdev has a rule.
    #[inline]
    pub fn has_flows(&self) -> bool {
        self.flows != 0
    }

    /// Replaces the netdev's rules.
    pub fn set_netdev_rules(&mut self, patterns: impl Iterator<Item = Pattern>) {
        self.rules.retain(|rule| rule.client != Client::Netdev);
        for pattern in patterns {
            let (rank, client) = ((Stage::Netdev, 0), Client::Netdev);
            self.insert(Rule {
                rank,
                pattern,
                client,
                passes_on: false,
                number: None,
            });
        }
    }

    fn insert(&mut self, rule: Rule) {
        let position = self.rules.partition_point(|other| other.rank <= rule.rank);
        self.rules.insert(position, rule);
    }

    /// Adds a flow, whose queue pair the caller has checked.
    pub fn add_flow(&mut self, flow: &cnuas_create_flow, qpn: Qpn) -> Result {
        reserved(&[flow.value.reserved, flow.mask.reserved])?;
        reserved(&(u32::from(flow.flags) & !abi::CNUAS_FLOW_DONT_TRAP))?;
        require(flow.number < limits::FLOWS)?;
        let (stage, pattern) = match flow.kind {
            abi::CNUAS_FLOW_NORMAL => (Stage::Normal, Pattern::new(flow.value, flow.mask)),
            abi::CNUAS_FLOW_SNIFFER => (Stage::Sniffer, Pattern::any()),
            abi::CNUAS_FLOW_MULTICAST_DEFAULT => (Stage::MulticastDefault, Pattern::multicast()),
            abi::CNUAS_FLOW_ALL_DEFAULT => (Stage::AllDefault, Pattern::any()),
            _ => return Err(CommandError::Unsupported),
        };
        if self
            .rules
            .iter()
            .any(|rule| rule.number == Some(flow.number))
        {
            return Err(CommandError::InUse);
        }
        self.insert(Rule {
            rank: (
                stage,
                if stage == Stage::Normal {
                    flow.priority
                } else {
                    0
                },
            ),
            pattern,
            client: Client::QueuePair(qpn),
            passes_on: flow.flags != 0 || stage == Stage::Sniffer,
            number: Some(flow.number),
        });
        self.flows += 1;
        Ok(())
    }

    pub fn remove_flow(&mut self, number: u32) -> Result {
        let position = self
            .rules
            .iter()
            .position(|rule| rule.number == Some(number));
        self.rules.remove(position.ok_or(CommandError::NoObject)?);
        self.flows -= 1;
        Ok(())
    }

    /// Leaves only the netdev's rules.
    pub fn remove_all_flows(&mut self) {
        self.rules.retain(|rule| rule.client == Client::Netdev);
        self.rules.shrink_to_fit();
        (self.flows, self.rss) = (0, BTreeMap::new());
    }

    pub fn has_rss(&self, qpn: Qpn) -> bool {
        self.rss.contains_key(&qpn)
    }

    pub fn add_rss(&mut self, qpn: Qpn, table: RssTable) -> Result {
        if self.has_rss(qpn) {
            return Err(CommandError::InUse);
        }
        if self.rss.len() >= limits::RSS_QPS as usize {
            return Err(CommandError::NoResources);
        }
        self.rss.insert(qpn, table);
        Ok(())
    }

    /// Forgets a queue pair that is to be destroyed. Fails while a flow or a table leads to it.
    pub fn release(&mut self, qpn: Qpn) -> Result {
        let has_flow = self
            .rules
            .iter()
            .any(|rule| rule.client == Client::QueuePair(qpn));
        if has_flow || self.rss.values().any(|table| table.queues.contains(&qpn)) {
            return Err(CommandError::InUse);
        }
        self.rss.remove(&qpn);
        Ok(())
    }

    /// Who gets a frame, by the rules up to the stage `last`. Nobody is listed twice.
    ///
    /// A rule that takes the frame ends the search, but the others of its rank still get their
    /// copies.
    pub fn clients(&self, frame: &cnuas_flow_fields, last: Stage) -> SmallVec<[Client; 4]> {
        let words = zerocopy::transmute!(*frame);
        let (mut clients, mut last_rank) = (SmallVec::new(), (last, u16::MAX));
        for rule in &self.rules {
            if rule.rank > last_rank {
                break;
            }
            if rule.pattern.matches(&words) {
                clients.extend(self.through_rss(rule.client, frame));
                if !rule.passes_on {
                    last_rank = rule.rank;
                }
            }
        }
        clients.sort_unstable();
        clients.dedup();
        clients
    }

    fn through_rss(&self, client: Client, frame: &cnuas_flow_fields) -> Option<Client> {
        if let Client::QueuePair(qpn) = client
            && let Some(table) = self.rss.get(&qpn)
        {
            return table.choose(frame).map(Client::QueuePair);
        }
        Some(client)
    }
}
