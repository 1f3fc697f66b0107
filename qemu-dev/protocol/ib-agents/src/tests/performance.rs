// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of reading and resetting the performance counters.

use super::*;

fn exchange<A: Attribute>(agent: &mut Agent, method: Method, asked: A) -> A {
    let response = ask(
        agent,
        Mad::request(Class::PERFORMANCE, method, A::ID).with_data(&asked),
    );
    assert_eq!(
        (response.method, response.status),
        (Method::GET_RESPONSE, Status::OK)
    );
    response.data()
}

fn basic(port_select: u8, counter_select: u16) -> PortCounters {
    PortCounters {
        port_select,
        counter_select,
        ..PortCounters::default()
    }
}

fn extended(port_select: u8, counter_select: u16) -> PortCountersExtended {
    PortCountersExtended {
        port_select,
        counter_select,
        ..PortCountersExtended::default()
    }
}

#[test]
fn traffic_is_counted_in_words_without_the_vcrc() {
    let mut agent = adapter();
    let counters = &mut agent.end_port_mut().counters;
    counters.count_sent(290, MASTER);
    counters.count_sent(30, Lid::FIRST_MULTICAST);
    counters.count_received(26, Lid::PERMISSIVE);
    let expected = PortCountersExtended {
        xmit_data: 79,
        rcv_data: 6,
        xmit_packets: 2,
        rcv_packets: 1,
        unicast_xmit_packets: 1,
        unicast_rcv_packets: 1,
        multicast_xmit_packets: 1,
        ..extended(1, 0xff)
    };
    assert_eq!(
        exchange(&mut agent, Method::GET, extended(1, 0xff)),
        expected
    );
    assert_eq!(exchange(&mut agent, Method::GET, basic(0, 0)).xmit_data, 79);
}

#[test]
fn narrow_counters_stop_at_their_highest_value_until_reset() {
    let mut agent = adapter();
    let counters = &mut agent.end_port_mut().counters;
    for counter in [
        Counter::XmitData,
        Counter::LinkDowned,
        Counter::Qp1Dropped,
        Counter::ExcessiveBufferOverruns,
    ] {
        counters[counter] = 1 << 32;
    }
    let mut read = |method, asked| {
        let it: PortCounters = exchange(&mut agent, method, asked);
        (
            it.xmit_data,
            it.link_downed,
            it.qp1_dropped,
            it.excessive_buffer_overruns,
        )
    };
    assert_eq!(
        read(Method::GET, basic(1, 0xffff)),
        (u32::MAX, 255, 0xffff, 15)
    );
    assert_eq!(read(Method::SET, basic(1, 1 << 12)), (0, 255, 0xffff, 15));
    let all = PortCounters {
        counter_select2: 0xff,
        ..basic(1, 0xffff)
    };
    assert_eq!(read(Method::SET, all), (0, 0, 0, 0));

    assert_eq!(
        exchange(&mut agent, Method::GET, extended(1, 0)).xmit_data,
        1 << 32
    );
    assert_eq!(
        exchange(&mut agent, Method::SET, extended(1, 1)).xmit_data,
        0
    );
    assert_eq!(count(&agent, 1, Counter::XmitData), 1 << 32);
}

#[test]
fn all_ports_are_summed_and_reset_at_once() {
    let mut agent = switch();
    for (port, packets) in [(0, 1), (2, 10), (20, 100)] {
        agent.port_mut(port).unwrap().counters[Counter::RcvPackets] = packets;
    }
    let mut read = |method, port| exchange(&mut agent, method, basic(port, 0xffff)).rcv_packets;
    assert_eq!(
        [0, 20, ALL_PORTS].map(|port| read(Method::GET, port)),
        [1, 100, 111]
    );
    read(Method::SET, 2);
    assert_eq!(read(Method::GET, ALL_PORTS), 101);
    read(Method::SET, ALL_PORTS);
    assert_eq!(read(Method::GET, 20), 0);
}

#[test]
fn the_extended_counters_have_the_errors_too() {
    let mut agent = adapter();
    for is_smp in [true, false, false] {
        agent.count_drop(1, is_smp);
    }
    let qp1 = PortCountersExtended {
        counter_select2: 1 << 13,
        ..extended(1, 0)
    };
    for (method, expected) in [(Method::GET, (1, 2)), (Method::SET, (1, 0))] {
        let read = exchange(&mut agent, method, qp1);
        assert_eq!((read.vl15_dropped, read.qp1_dropped), expected);
    }
}
