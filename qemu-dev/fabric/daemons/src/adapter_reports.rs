// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An adapter, as the management socket shows it.

use cnuas_management_protocol::{
    self as api, Problem, QueuePair, QueuePairPage, QUEUE_PAIRS_PER_PAGE,
};
use cnuas_nic::{Nic, PortState, QpReport};
use cnuas_vfio_user::PayloadRoute;
use cnuas_wire::{Layer, MacAddr};

use crate::adapter_node::AdapterNode;
use crate::vm::{GuestBus, Vm};

pub fn describe(
    port: u8,
    mac: MacAddr,
    layer: Layer,
    node: Option<&AdapterNode>,
) -> api::AdapterReport {
    let vm = node.and_then(AdapterNode::vm);
    let nic = match vm {
        Some(vm) => vm.nic(),
        None => &Nic::new(GuestBus::default(), mac),
    };
    let summary = nic.summary();
    let counters = summary.counters.named();
    let payload = node.map(AdapterNode::payload).unwrap_or_default();
    let counters = counters.chain([
        ("pauses_received", summary.pauses.0.iter().sum()),
        (api::RDMA_BYTES_SENT, payload.sent),
        (api::RDMA_BYTES_RECEIVED, payload.received),
    ]);
    api::AdapterReport {
        port,
        mac: mac.to_string(),
        guid: summary.guid.to_string(),
        description: summary.description.to_string(),
        layer: describe_layer(layer),
        state: describe_state(summary.state),
        lid: summary.lid.map(|lid| lid.0),
        vm_connected: vm.is_some(),
        driver_started: summary.driver_started,
        queue_pairs: reports(vm, 0).filter(|it| !it.destroyed).count(),
        objects: nic.objects().map(|(name, n)| (name.into(), n)).into(),
        counters: counters.map(|(name, count)| (name.into(), count)).collect(),
    }
}

pub fn describe_state(state: PortState) -> api::PortState {
    match state {
        PortState::Down => api::PortState::Down,
        PortState::Init => api::PortState::Init,
        PortState::Armed => api::PortState::Armed,
        PortState::Active => api::PortState::Active,
    }
}

pub fn describe_layer(layer: Layer) -> api::Layer {
    match layer {
        Layer::Ethernet => api::Layer::Ethernet,
        Layer::InfiniBand => api::Layer::InfiniBand,
    }
}

pub fn queue_pairs(port: u8, vm: Option<&Vm>, from: u32) -> QueuePairPage {
    page_of(port, reports(vm, from))
}

/// The first of an adapter's `reports`, as many as one answer holds.
pub fn page_of(port: u8, mut reports: impl Iterator<Item = QpReport>) -> QueuePairPage {
    let page = reports.by_ref().take(QUEUE_PAIRS_PER_PAGE);
    let page = page.map(|report| QueuePair {
        port,
        qpn: report.qpn.get(),
        service: report.kind.to_string(),
        state: report.state.to_string(),
        destroyed: report.destroyed,
        peer_qpn: report.peer.map(|peer| peer.qpn.get()),
        peer_address: report.peer.map(|peer| peer.address.to_string()),
        send_psn: report.send_psn.get(),
        receive_psn: report.receive_psn.get(),
        priority: report.priority.get(),
        rate: report.rate,
        retries_left: report.retries_left,
        rnr_retries_left: report.rnr_retries_left,
        last_error: report.last_error,
    });
    QueuePairPage {
        queue_pairs: page.collect(),
        next: reports.next().map(|report| report.qpn.get()),
    }
}

pub fn problem(port: u8, vm: &Vm) -> Option<Problem> {
    let (message, remedy) = match vm.payload_route() {
        _ if vm.has_private_ram() => (
            "guest RAM is not shared as a sealed memfd, so the adapter cannot reach it",
            "start QEMU with -object memory-backend-memfd,id=ram,size=SIZE,share=on \
             and -machine memory-backend=ram",
        ),
        _ if vm.nic().is_dead() => (
            "the adapter is dead: it was stopped under its driver, and has not been started again",
            "look for the cause in the guest's dmesg, then reset the adapter there with \
             `echo 1 >/sys/class/net/eth0/device/reset`, or load cnuas_net again",
        ),
        PayloadRoute::Direct | PayloadRoute::CodeThroughQemu => return None,
        PayloadRoute::AllThroughQemu => (
            "this emulated guest lacks the plugin, so all data for it goes through QEMU, slowly",
            "start QEMU with the -plugin option that `cnuas switch attach` and cnuas-vnic print",
        ),
        PayloadRoute::QemuTooOld => (
            "QEMU cannot be told of the adapter's writes, so this emulated guest may run stale code",
            "use QEMU 11.1 or later, or KVM",
        ),
    };
    Some(Problem {
        port,
        message: message.into(),
        remedy: remedy.into(),
    })
}

fn reports(vm: Option<&Vm>, from: u32) -> impl Iterator<Item = QpReport> + '_ {
    vm.into_iter()
        .flat_map(move |vm| vm.nic().queue_pairs_from(from))
}
