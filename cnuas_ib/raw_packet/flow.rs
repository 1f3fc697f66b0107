// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow steering rules.

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{flag, CreateFlow, DestroyFlow},
    common::{
        abi::{self, cnuas_flow_fields},
        error::not_supported,
        loan::DeviceObject,
    },
    numbers::{ObjectNumber, Owner},
    qp::Qp,
    rdma::{
        device::Device,
        flow::{Operations, Rule, Spec, Specs},
        qp::Operations as _,
    },
};
use core::mem::replace;
use kernel::prelude::*;

pub(crate) struct Flow {
    _object: AdapterObject<DestroyFlow, ObjectNumber>,
}

/// A rule has at most one specification for each layer.
enum Layer {
    Link,
    Network,
    Transport,
}

/// The value and the mask of a rule.
type Pattern = [cnuas_flow_fields; 2];

/// Calls `copy` for the value and for the mask, and makes the rule match only frames with `header`.
fn add<F>(
    pattern: &mut Pattern,
    filters: [F; 2],
    header: u32,
    copy: impl Fn(&mut cnuas_flow_fields, F),
) {
    for (fields, filter) in pattern.iter_mut().zip(filters) {
        fields.headers |= header as u8;
        copy(fields, filter);
    }
}

/// Adds a specification, whose numbers are in the wire's byte order already.
fn add_spec(pattern: &mut Pattern, spec: Spec) -> Result<Layer> {
    let transport = flag(matches!(spec, Spec::Tcp(_)), abi::CNUAS_HEADER_TCP)
        | flag(matches!(spec, Spec::Udp(_)), abi::CNUAS_HEADER_UDP);
    Ok(match spec {
        Spec::Ethernet(filters @ [_, mask]) => {
            add(
                pattern,
                filters,
                flag(mask.vlan_tag != 0, abi::CNUAS_HEADER_VLAN),
                |to, from| {
                    (to.destination_mac, to.source_mac) = (from.dst_mac, from.src_mac);
                    to.ether_type = from.ether_type.to_ne_bytes();
                    to.vlan_tag = from.vlan_tag.to_ne_bytes();
                },
            );
            Layer::Link
        }
        Spec::Ipv4([_, mask]) if mask.flags != 0 => return Err(not_supported()),
        Spec::Ipv4(filters) => {
            add(pattern, filters, abi::CNUAS_HEADER_IPV4, |to, from| {
                to.source_ip[..4].copy_from_slice(&from.src_ip.to_ne_bytes());
                to.destination_ip[..4].copy_from_slice(&from.dst_ip.to_ne_bytes());
                (to.protocol, to.traffic_class, to.hop_limit) = (from.proto, from.tos, from.ttl);
            });
            Layer::Network
        }
        Spec::Ipv6(filters) => {
            add(pattern, filters, abi::CNUAS_HEADER_IPV6, |to, from| {
                (to.source_ip, to.destination_ip) = (from.src_ip, from.dst_ip);
                to.flow_label = { from.flow_label }.to_ne_bytes();
                (to.protocol, to.traffic_class) = (from.next_hdr, from.traffic_class);
                to.hop_limit = from.hop_limit;
            });
            Layer::Network
        }
        Spec::Tcp(filters) | Spec::Udp(filters) => {
            add(pattern, filters, transport, |to, from| {
                to.source_port = from.src_port.to_ne_bytes();
                to.destination_port = from.dst_port.to_ne_bytes();
            });
            Layer::Transport
        }
    })
}

impl Operations<Adapter> for Flow {
    fn create(device: &Device<Adapter>, qp: &Qp, rule: Rule, specs: Specs<'_>) -> Result<Self> {
        let (mut pattern, mut layers) = (Pattern::default(), [false; 3]);
        for spec in specs {
            let is_repeated = replace(&mut layers[add_spec(&mut pattern, spec?)? as usize], true);
            if is_repeated || rule.kind != abi::CNUAS_FLOW_NORMAL {
                return Err(EINVAL);
            }
        }
        let (adapter, [value, mask]) = (device.data(), pattern);
        let number = adapter.flows.allocate(Owner::User, ())?;
        let command = CreateFlow(abi::cnuas_create_flow {
            number: number.get(),
            qpn: qp.number(),
            kind: rule.kind,
            priority: rule.priority,
            flags: flag(rule.passes_on, abi::CNUAS_FLOW_DONT_TRAP) as u16,
            value,
            mask,
        });
        let _object = DeviceObject::create(&adapter.hardware, number, |_| command)?;
        Ok(Self { _object })
    }
}
