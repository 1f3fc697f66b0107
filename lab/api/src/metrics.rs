// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All labs' counters, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use cnuas_lab::{GuestState, Host, Lab, LabState, OnSwitch, PortName};
use cnuas_management_protocol::{LinkState, PortReport, PriorityCounters};

/// The samples of each metric, under its name. A metric's samples must stand together.
#[derive(Default)]
struct Registry(BTreeMap<String, String>);

/// A label's name and value. Each value is a name that Cnuas has checked or chosen, or a number, so
/// none needs escaping.
type Label<'a> = (&'a str, &'a dyn Display);

impl Registry {
    /// Adds a sample. A name that ends in `_total` is a counter's, and any other a gauge's.
    fn add(&mut self, name: &str, help: &str, labels: &[Label], value: impl Into<u64>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let head = || format!("# HELP cnuas_{name} {help}\n# TYPE cnuas_{name} {kind}\n");
        let labels = Vec::from_iter(
            labels
                .iter()
                .map(|(name, value)| format!("{name}=\"{value}\"")),
        );
        let text = self.0.entry(name.into()).or_insert_with(head);
        let _ = writeln!(
            text,
            "cnuas_{name}{{{}}} {}",
            labels.join(","),
            value.into()
        );
    }

    fn add_lab(&mut self, lab: &Lab) -> cnuas_lab::Result<()> {
        let (name, fabric): (Label, _) = (("lab", lab.name()), lab.fabric()?);
        for guest in lab.guests() {
            self.add(
                "guest_up",
                "Whether the guest can run commands.",
                &[name, ("guest", guest.name())],
                guest.state() == GuestState::Up,
            );
        }
        for port in fabric.ports(&PortName::ALL)? {
            self.add_port(name, &port);
        }
        for adapter in lab.counters()? {
            let labels = [name, ("guest", &adapter.guest), ("device", &adapter.device)];
            for (counter, &count) in &adapter.counters {
                self.add(
                    &format!("adapter_{counter}_total"),
                    &format!("The adapter's counter {counter}."),
                    &labels,
                    count,
                );
            }
        }
        for gpu in fabric.gpus()? {
            let (guest, report) = (gpu.guest.as_ref().map_or("", AsRef::as_ref), &gpu.report);
            let labels = [name, ("guest", &guest), ("gpu", &report.gpu_id)];
            for (metric, help, value) in [
                (
                    "gpu_memory_bytes",
                    "The size of the GPU's memory.",
                    report.memory_bytes,
                ),
                (
                    "gpu_memory_used_bytes",
                    "The memory that is allocated.",
                    report.memory_used_bytes,
                ),
                (
                    "gpu_utilization_percent",
                    "The share of the last 250 ms in which a kernel ran.",
                    report.utilization_percent.into(),
                ),
                (
                    "gpu_launches_total",
                    "The kernels that have finished.",
                    report.launches,
                ),
                (
                    "gpu_link_up",
                    "1 while its CnuasLink is up.",
                    report.link.link_up.into(),
                ),
                (
                    "gpu_link_sent_bytes_total",
                    "The data that it has sent by CnuasLink.",
                    report.link.link_bytes_sent,
                ),
                (
                    "gpu_link_received_bytes_total",
                    "The data that it has received by CnuasLink.",
                    report.link.link_bytes_received,
                ),
                (
                    "gpu_link_retransmissions_total",
                    "How often it has gone back to a lost packet.",
                    report.link.link_retransmissions,
                ),
            ] {
                self.add(metric, help, &labels, value);
            }
        }
        Ok(())
    }

    fn add_port(&mut self, lab: Label, port: &OnSwitch<PortReport>) {
        let (report, counters) = (&port.report, &port.report.counters);
        let (switch, peer) = (
            port.switch.as_ref().map_or("", AsRef::as_ref),
            port.plugged_in.as_deref().unwrap_or_default(),
        );
        let labels = [
            lab,
            ("switch", &switch),
            ("port", &report.port),
            ("peer", &peer),
        ];
        let total =
            |counter: fn(&PriorityCounters) -> u64| report.priorities.iter().map(counter).sum();
        for (metric, help, value) in [
            (
                "port_up",
                "Whether the port's link is up.",
                u64::from(report.link == LinkState::Up),
            ),
            (
                "port_receive_bytes_total",
                "The bytes that the switch has received.",
                counters.rx_bytes,
            ),
            (
                "port_transmit_bytes_total",
                "The bytes that the switch has sent.",
                counters.tx_bytes,
            ),
            (
                "port_receive_frames_total",
                "The frames that the switch has received.",
                counters.rx_frames,
            ),
            (
                "port_transmit_frames_total",
                "The frames that the switch has sent.",
                counters.tx_frames,
            ),
            (
                "port_receive_pauses_total",
                "The pause frames that the switch has received.",
                total(|it| it.rx_pauses),
            ),
            (
                "port_transmit_pauses_total",
                "The pause frames that the switch has sent.",
                total(|it| it.tx_pauses),
            ),
            (
                "port_marks_total",
                "The frames that left with a congestion mark.",
                total(|it| it.marks),
            ),
            (
                "port_queued_bytes",
                "The bytes that wait to leave.",
                total(|it| it.queued_bytes),
            ),
            (
                "port_drops_total",
                "The frames that were dropped.",
                counters.drops.values().sum(),
            ),
        ] {
            self.add(metric, help, &labels, value);
        }
        for (reason, &count) in counters.drops.iter().filter(|(_, count)| **count > 0) {
            let labels = [&labels[..], &[("reason", reason)]].concat();
            self.add(
                "port_drops_by_reason_total",
                "The frames that were dropped, for each reason that has occurred.",
                &labels,
                count,
            );
        }
    }
}

impl Display for Registry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.values().try_for_each(|text| out.write_str(text))
    }
}

/// A lab that does not answer fails no scrape. Its `cnuas_lab_up` is 0.
pub fn scrape(host: &Host) -> cnuas_lab::Result<String> {
    let mut registry = Registry::default();
    for lab in host.labs()? {
        let is_up = lab.state() == LabState::Running && registry.add_lab(&lab).is_ok();
        registry.add(
            "lab_up",
            "Whether the lab runs, and its switches answer.",
            &[("lab", lab.name())],
            is_up,
        );
    }
    Ok(registry.to_string())
}
