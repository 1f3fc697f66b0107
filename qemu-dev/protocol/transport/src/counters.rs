// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport's packet and error counters.

use std::ops::Add;

/// The counters of a port. The byte counts include each frame's headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Packets sent.
    pub packets_sent: u64,
    /// Bytes sent.
    pub bytes_sent: u64,
    /// Packets that arrived for one of the port's addresses or groups, dropped ones included.
    pub packets_received: u64,
    /// The bytes of the received packets.
    pub bytes_received: u64,
    /// Request packets sent again.
    pub retransmissions: u64,
    /// The times that the requester's timer ran out before a response came.
    pub timeouts: u64,
    /// RNR NAKs sent.
    pub rnr_naks_sent: u64,
    /// RNR NAKs received.
    pub rnr_naks_received: u64,
    /// Sequence error NAKs sent.
    pub sequence_naks_sent: u64,
    /// Sequence error NAKs received.
    pub sequence_naks_received: u64,
    /// Retries because a later response showed that the data of a read or an atomic was lost.
    pub implied_naks: u64,
    /// Duplicate request packets received.
    pub duplicates: u64,
    /// Packets dropped for a wrong ICRC.
    pub icrc_errors: u64,
    /// Packets that a switch had marked as congested.
    pub marks_received: u64,
    /// Congestion notifications sent in answer to marked packets.
    pub cnps_sent: u64,
    /// Congestion notifications received.
    pub cnps_received: u64,
    /// Page faults that the driver has ended.
    pub page_faults: u64,
    /// Those of the page faults for which the driver found no page.
    pub page_faults_denied: u64,
    /// Frames that raw packet queue pairs have sent. They are no part of the other counts.
    pub raw_frames_sent: u64,
    /// Frames that raw packet queue pairs and work queues have stored.
    pub raw_frames_received: u64,
    /// Packets dropped for other reasons.
    pub drops: Drops,
    /// The data that was moved. [`Counters::named`] leaves it out, since only the host sees it.
    pub payload: PayloadBytes,
}

/// The bytes of data that programs and kernel consumers, such as NFS, have moved.
///
/// The kernel's datagrams do not count. They carry management traffic and IPoIB, so a program that
/// has fallen back on TCP would seem to use RDMA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PayloadBytes {
    /// The payloads of the packets sent, retransmissions included.
    pub sent: u64,
    /// What sends, writes and read responses have stored, and the word of each atomic operation
    /// that was executed. Duplicates and refused packets store nothing.
    pub received: u64,
}

impl Add for PayloadBytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sent: self.sent + other.sent,
            received: self.received + other.received,
        }
    }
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
            ("page_faults", self.page_faults),
            ("page_faults_denied", self.page_faults_denied),
            ("raw_frames_sent", self.raw_frames_sent),
            ("raw_frames_received", self.raw_frames_received),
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
            ("drop_not_present", self.drops.not_present),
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
    /// The packet was for another service than the queue pair's, such as UD for an RC queue pair.
    pub wrong_service: u64,
    /// The queue pair was not ready, or had failed.
    pub wrong_state: u64,
    /// The addresses were not those of the connection or, on InfiniBand, of the port.
    pub wrong_address: u64,
    /// The P_Key did not match.
    pub wrong_pkey: u64,
    /// The Q_Key did not match.
    pub wrong_qkey: u64,
    /// A request came after a gap in the PSNs.
    pub out_of_sequence: u64,
    /// A response answered no outstanding request.
    pub stale_response: u64,
    /// A datagram or a UC message found no receive posted.
    pub no_receive: u64,
    /// An unreliable packet had to wait for a page, and too many were waiting already.
    pub not_present: u64,
    /// A received datagram was longer than the port's MTU.
    pub too_long: u64,
    /// A packet could not be sent. On RoCE, its source GID was gone or was of the other IP version.
    /// On InfiniBand, its service level had no virtual lane.
    pub no_route: u64,
    /// A UC request broke a rule for which RC would have failed the connection.
    pub refused: u64,
}
