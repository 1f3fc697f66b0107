// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport's counters, as the driver reads them.

use crate::{Bus, Nic};
use cnuas_pci::status::Result;
use cnuas_uapi::abi::cnuas_rdma_counters;

impl<B: Bus> Nic<B> {
    pub(crate) fn rdma_counters(&mut self) -> Result<cnuas_rdma_counters> {
        let counters = self.transport()?.counters();
        let drops = &counters.drops;
        Ok(cnuas_rdma_counters {
            sent_packets: counters.packets_sent,
            sent_bytes: counters.bytes_sent,
            received_packets: counters.packets_received,
            received_bytes: counters.bytes_received,
            retransmissions: counters.retransmissions,
            timeouts: counters.timeouts,
            rnr_naks_sent: counters.rnr_naks_sent,
            rnr_naks_received: counters.rnr_naks_received,
            sequence_naks_sent: counters.sequence_naks_sent,
            sequence_naks_received: counters.sequence_naks_received,
            implied_naks: counters.implied_naks,
            duplicates: counters.duplicates,
            icrc_errors: counters.icrc_errors,
            drop_malformed: drops.malformed,
            drop_unknown_qp: drops.unknown_qp,
            drop_wrong_service: drops.wrong_service,
            drop_wrong_state: drops.wrong_state,
            drop_wrong_address: drops.wrong_address,
            drop_wrong_pkey: drops.wrong_pkey,
            drop_wrong_qkey: drops.wrong_qkey,
            drop_out_of_sequence: drops.out_of_sequence,
            drop_stale_response: drops.stale_response,
            drop_no_receive: drops.no_receive,
            drop_too_long: drops.too_long,
            drop_no_route: drops.no_route,
            drop_refused: drops.refused,
            marks_received: counters.marks_received,
            cnps_sent: counters.cnps_sent,
            cnps_received: counters.cnps_received,
            page_faults: counters.page_faults,
            page_faults_denied: counters.page_faults_denied,
            drop_not_present: drops.not_present,
            raw_frames_sent: counters.raw_frames_sent,
            raw_frames_received: counters.raw_frames_received,
        })
    }
}
