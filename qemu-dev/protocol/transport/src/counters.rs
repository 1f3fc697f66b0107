// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a port has done since it was created.

/// The counters of a port. Bytes are those of whole frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Packets sent.
    pub packets_sent: u64,
    /// Bytes sent.
    pub bytes_sent: u64,
    /// Packets that arrived for one of the port's addresses or groups, dropped ones included.
    pub packets_received: u64,
    /// Their bytes.
    pub bytes_received: u64,
    /// Request packets sent again.
    pub retransmissions: u64,
    /// Waits for a response that ran out.
    pub timeouts: u64,
    /// RNR NAKs sent.
    pub rnr_naks_sent: u64,
    /// RNR NAKs received.
    pub rnr_naks_received: u64,
    /// Sequence error NAKs sent.
    pub sequence_naks_sent: u64,
    /// Sequence error NAKs received.
    pub sequence_naks_received: u64,
    /// Retries because a response showed that earlier read data was lost.
    pub implied_naks: u64,
    /// Request packets that arrived again.
    pub duplicates: u64,
    /// Packets dropped for a wrong ICRC.
    pub icrc_errors: u64,
    /// Packets that a switch had marked as congested.
    pub marks_received: u64,
    /// Congestion notifications sent for them.
    pub cnps_sent: u64,
    /// Congestion notifications received.
    pub cnps_received: u64,
    /// Packets dropped for other reasons.
    pub drops: Drops,
}

impl Counters {
    /// Each counter, under the name that it has in a guest.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        [
            ("sent_packets", self.packets_sent),
            ("sent_bytes", self.bytes_sent),
            ("received_packets", self.packets_received),
            ("received_bytes", self.bytes_received),
            ("retransmissions", self.retransmissions),
            ("timeouts", self.timeouts),
            ("rnr_naks_sent", self.rnr_naks_sent),
            ("rnr_naks_received", self.rnr_naks_received),
            ("sequence_naks_sent", self.sequence_naks_sent),
            ("sequence_naks_received", self.sequence_naks_received),
            ("implied_naks", self.implied_naks),
            ("duplicates", self.duplicates),
            ("icrc_errors", self.icrc_errors),
            ("marks_received", self.marks_received),
            ("cnps_sent", self.cnps_sent),
            ("cnps_received", self.cnps_received),
            ("drop_malformed", self.drops.malformed),
            ("drop_unknown_qp", self.drops.unknown_qp),
            ("drop_wrong_service", self.drops.wrong_service),
            ("drop_wrong_state", self.drops.wrong_state),
            ("drop_wrong_address", self.drops.wrong_address),
            ("drop_wrong_pkey", self.drops.wrong_pkey),
            ("drop_wrong_qkey", self.drops.wrong_qkey),
            ("drop_out_of_sequence", self.drops.out_of_sequence),
            ("drop_stale_response", self.drops.stale_response),
            ("drop_no_receive", self.drops.no_receive),
            ("drop_too_long", self.drops.too_long),
            ("drop_no_route", self.drops.no_route),
            ("drop_refused", self.drops.refused),
        ]
        .into_iter()
    }
}

/// Dropped packets, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops {
    /// The headers or lengths made no sense.
    pub malformed: u64,
    /// No queue pair had that number.
    pub unknown_qp: u64,
    /// The queue pair gives another service.
    pub wrong_service: u64,
    /// The queue pair was not ready, or had failed.
    pub wrong_state: u64,
    /// The addresses were not those of the connection or, on InfiniBand, of the port.
    pub wrong_address: u64,
    /// The P_Key did not match.
    pub wrong_pkey: u64,
    /// The Q_Key did not match.
    pub wrong_qkey: u64,
    /// A request came after a gap.
    pub out_of_sequence: u64,
    /// A response answered no outstanding request.
    pub stale_response: u64,
    /// A datagram or a UC message found no receive posted.
    pub no_receive: u64,
    /// A datagram or a UC message was for a page that is not present. A guest's pages are all
    /// pinned, so guests have no such counter, and [`Counters::named`] leaves it out.
    pub not_present: u64,
    /// A datagram, coming or going, was longer than the port's MTU.
    pub too_long: u64,
    /// A packet could not leave, because its source GID is gone or of the other IP version, or its
    /// service level has no virtual lane.
    pub no_route: u64,
    /// A UC request broke a rule for which RC would have failed the connection.
    pub refused: u64,
}
