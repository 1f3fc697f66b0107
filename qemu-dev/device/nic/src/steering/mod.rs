// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow steering: hands each Ethernet frame to the netdev, to raw packet queue pairs, or to both.

mod fields;
mod rss;
mod table;

pub use table::{Pattern, Stage, SteeringTable};

use cnuas_pci::command_queue::run;
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_transport::QpKind;
use cnuas_uapi::abi::{cnuas_create_flow, cnuas_set_rss};
use cnuas_wire::{EthernetHeader, Qpn, Time};

use crate::rdma::decode_qpn;
use crate::{limits, Bus, Nic};
use rss::RssTable;
use table::Client;

impl<B: Bus> Nic<B> {
    /// Gives a frame to all who have a rule for it in the stages up to `last`, apart from its
    /// `sender`.
    pub(crate) fn steer(&mut self, frame: &[u8], last: Stage, sender: Option<Qpn>, now: Time) {
        let is_incoming = last > Stage::Normal;
        let parsed = EthernetHeader::parse(frame);
        let Some((header, payload)) = parsed.filter(|(_, it)| it.len() <= self.ethernet.mtu())
        else {
            self.ethernet.counters.rx_bad_length += u64::from(is_incoming);
            return;
        };
        let clients = self
            .steering
            .clients(&fields::fields_of(&header, payload), last);
        self.ethernet.counters.rx_filtered += u64::from(is_incoming && clients.is_empty());
        for client in clients {
            match (client, &mut self.transport) {
                (Client::Netdev, _) => {
                    self.ethernet
                        .receive(&self.guest.bus, &mut self.guest.events, frame)
                }
                (Client::QueuePair(qpn), Some(transport)) if Some(qpn) != sender => {
                    transport.receive_raw(&mut self.guest, qpn, frame, now);
                }
                (Client::QueuePair(_), _) => {}
            }
        }
    }

    pub(crate) fn update_netdev_rules(&mut self) {
        self.steering.set_netdev_rules(self.ethernet.patterns());
    }

    pub(crate) fn create_flow(&mut self, flow: &cnuas_create_flow) -> Result {
        let (qpn, kind) = self.find_qp(flow.qpn)?;
        require(kind == QpKind::RawPacket || self.steering.has_rss(qpn))?;
        self.steering.add_flow(flow, qpn)
    }

    /// Runs `SET_RSS`, given the bytes of its request.
    pub(crate) fn run_set_rss(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let (header, numbers) = request.split_at(request.len().min(size_of::<cnuas_set_rss>()));
        run(header, |header: cnuas_set_rss| {
            require(header.entries.is_power_of_two() && header.entries <= limits::RSS_ENTRIES)?;
            let split = numbers.split_at_checked(header.entries as usize * size_of::<u32>());
            let (numbers, excess) = split.ok_or(CommandError::Invalid)?;
            reserved(excess)?;
            let mut find = |number, wanted| {
                let (qpn, kind) = self.find_qp(number)?;
                require(kind == wanted).map(|()| qpn)
            };
            let qpn = find(header.qpn, QpKind::Rss)?;
            let queues = numbers.as_chunks().0.iter();
            let queues = queues.map(|&number| find(u32::from_le_bytes(number), QpKind::WorkQueue));
            let table = RssTable::new(header.hash, queues.collect::<Result<_>>()?)?;
            self.steering.add_rss(qpn, table)
        })
    }

    fn find_qp(&mut self, number: u32) -> Result<(Qpn, QpKind)> {
        let qpn = decode_qpn(number)?;
        let config = self.transport()?.config(qpn);
        Ok((qpn, config.ok_or(CommandError::NoObject)?.kind))
    }
}
