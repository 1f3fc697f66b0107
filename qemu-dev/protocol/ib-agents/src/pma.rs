// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The performance management agent (PMA), which reports and resets the ports' counters.
//!
//! PortCounters and PortCountersExtended show the same totals, but are reset independently. A reset
//! records the current total as that attribute's baseline, and a read returns the total minus the
//! baseline.

use cnuas_ib_mad::{
    Attribute, ClassPortInfo, Mad, Method, PortCounters, PortCountersExtended, Status, ALL_PORTS,
};

use crate::dispatch::refuse;
use crate::port_info::RESPONSE_TIME;
use crate::Counter::{self, *};
use crate::{Agent, Counters, ManagedPort, Verdict};

/// The agent's CapabilityMask. Bit 8: it can sum over all ports. Bit 9: it has all of
/// PortCountersExtended. Bit 15: it has the QP1Dropped counter.
const CAPABILITIES: u16 = (1 << 8) | (1 << 9) | (1 << 15);
/// The agent's CapabilityMask2. Bit 1: PortCountersExtended has the error counters too. `perfquery`
/// needs this to show QP1Dropped, because for PortCounters it prints VL15Dropped under that name.
const CAPABILITIES2: u32 = 1 << 1;

/// The select bit of each counter in PortCounters. Bits 0 to 15 are CounterSelect, and
/// CounterSelect2 starts at bit 16. Counters that are not listed, such as symbol errors, are always
/// zero on our links.
const BASIC: &[(u8, Counter)] = &[
    (2, LinkDowned),
    (3, RcvErrors),
    (5, RcvSwitchRelayErrors),
    (6, XmitDiscards),
    (7, XmitConstraintErrors),
    (8, RcvConstraintErrors),
    (10, ExcessiveBufferOverruns),
    (11, Vl15Dropped),
    (12, XmitData),
    (13, RcvData),
    (14, XmitPackets),
    (15, RcvPackets),
    (17, Qp1Dropped),
];

/// The select bit of each counter in PortCountersExtended, numbered as in [`BASIC`].
const EXTENDED: &[(u8, Counter)] = &[
    (0, XmitData),
    (1, RcvData),
    (2, XmitPackets),
    (3, RcvPackets),
    (4, UnicastXmitPackets),
    (5, UnicastRcvPackets),
    (6, MulticastXmitPackets),
    (7, MulticastRcvPackets),
    (18, LinkDowned),
    (19, RcvErrors),
    (21, RcvSwitchRelayErrors),
    (22, XmitDiscards),
    (23, XmitConstraintErrors),
    (24, RcvConstraintErrors),
    (26, ExcessiveBufferOverruns),
    (27, Vl15Dropped),
    (29, Qp1Dropped),
];

/// A function that picks one of a port's two baselines.
type SelectBaseline = fn(&mut ManagedPort) -> &mut Counters;

impl Agent {
    pub(crate) fn manage_performance(&mut self, mad: &Mad) -> Verdict {
        let is_set = match mad.method {
            Method::GET => false,
            Method::SET => true,
            _ => return refuse(mad, Status::UNSUPPORTED_METHOD),
        };
        let ok = mad.response(Status::OK);
        let response = match mad.attribute {
            ClassPortInfo::ID if !is_set => Some(ok.with_data(&ClassPortInfo {
                base_version: Mad::VERSION,
                class_version: Mad::VERSION,
                capabilities: CAPABILITIES,
                capabilities2: CAPABILITIES2,
                response_time: RESPONSE_TIME,
                ..ClassPortInfo::default()
            })),
            PortCounters::ID => self.basic(mad.data(), is_set).map(|it| ok.with_data(&it)),
            PortCountersExtended::ID => {
                let counters = self.extended(mad.data(), is_set);
                counters.map(|it| ok.with_data(&it))
            }
            _ => return refuse(mad, Status::UNSUPPORTED_ATTRIBUTE),
        };
        Verdict::Reply(response.unwrap_or_else(|| mad.response(Status::INVALID_VALUE)))
    }

    fn basic(&mut self, asked: PortCounters, is_set: bool) -> Option<PortCounters> {
        let select = u32::from(asked.counter_select) | (u32::from(asked.counter_select2) << 16);
        let reset = if is_set { select } else { 0 };
        let sums = self.read(asked.port_select, BASIC, reset, |port| {
            &mut port.basic_baseline
        })?;
        let byte = |counter| u8::try_from(sums[counter]).unwrap_or(u8::MAX);
        let half = |counter| u16::try_from(sums[counter]).unwrap_or(u16::MAX);
        let word = |counter| u32::try_from(sums[counter]).unwrap_or(u32::MAX);
        Some(PortCounters {
            port_select: asked.port_select,
            counter_select: asked.counter_select,
            counter_select2: asked.counter_select2,
            link_downed: byte(LinkDowned),
            rcv_errors: half(RcvErrors),
            rcv_switch_relay_errors: half(RcvSwitchRelayErrors),
            xmit_discards: half(XmitDiscards),
            xmit_constraint_errors: byte(XmitConstraintErrors),
            rcv_constraint_errors: byte(RcvConstraintErrors),
            excessive_buffer_overruns: byte(ExcessiveBufferOverruns).min(0xf),
            qp1_dropped: half(Qp1Dropped),
            vl15_dropped: half(Vl15Dropped),
            xmit_data: word(XmitData),
            rcv_data: word(RcvData),
            xmit_packets: word(XmitPackets),
            rcv_packets: word(RcvPackets),
            ..PortCounters::default()
        })
    }

    fn extended(
        &mut self,
        asked: PortCountersExtended,
        is_set: bool,
    ) -> Option<PortCountersExtended> {
        let select = u32::from(asked.counter_select) | (asked.counter_select2 << 16);
        let reset = if is_set { select } else { 0 };
        let baseline: SelectBaseline = |port| &mut port.extended_baseline;
        let sums = self.read(asked.port_select, EXTENDED, reset, baseline)?;
        Some(PortCountersExtended {
            port_select: asked.port_select,
            counter_select: asked.counter_select,
            counter_select2: asked.counter_select2,
            xmit_data: sums[XmitData],
            rcv_data: sums[RcvData],
            xmit_packets: sums[XmitPackets],
            rcv_packets: sums[RcvPackets],
            unicast_xmit_packets: sums[UnicastXmitPackets],
            unicast_rcv_packets: sums[UnicastRcvPackets],
            multicast_xmit_packets: sums[MulticastXmitPackets],
            multicast_rcv_packets: sums[MulticastRcvPackets],
            link_downed: sums[LinkDowned],
            rcv_errors: sums[RcvErrors],
            rcv_switch_relay_errors: sums[RcvSwitchRelayErrors],
            xmit_discards: sums[XmitDiscards],
            xmit_constraint_errors: sums[XmitConstraintErrors],
            rcv_constraint_errors: sums[RcvConstraintErrors],
            excessive_buffer_overruns: sums[ExcessiveBufferOverruns],
            vl15_dropped: sums[Vl15Dropped],
            qp1_dropped: sums[Qp1Dropped],
            ..PortCountersExtended::default()
        })
    }

    /// Resets the `counters` whose select bits are set in `reset`. Then returns each counter's
    /// value since its last reset, summed over the ports that `port_select` names. Returns `None`
    /// if there is no such port.
    fn read(
        &mut self,
        port_select: u8,
        counters: &[(u8, Counter)],
        reset: u32,
        baseline: SelectBaseline,
    ) -> Option<Counters> {
        let chosen = match port_select {
            ALL_PORTS => 0..=u8::MAX,
            number => self.select(number.into()).map(|only| only..=only)?,
        };
        let mut sums = Counters::default();
        for (_, port) in self.ports_mut().filter(|(it, _)| chosen.contains(it)) {
            let (totals, baseline) = (port.counters, baseline(port));
            for &(bit, counter) in counters {
                if (reset >> bit) & 1 != 0 {
                    baseline[counter] = totals[counter];
                }
                let since = totals[counter].saturating_sub(baseline[counter]);
                sums[counter] = sums[counter].saturating_add(since);
            }
        }
        Some(sums)
    }
}
