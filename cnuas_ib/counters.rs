// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's hardware counters, under the names that the device gives them.

use crate::{common::abi::cnuas_rdma_counters, rdma::counters::Counter};
use kernel::c_str;

/// Declares the counters. The list must name every field of the reply, or it does not compile.
macro_rules! counters {
    ($($name:ident,)*) => {
        pub(crate) const ALL: &[Counter] = &[$(Counter::new(c_str!(stringify!($name)))),*];

        /// The values, in the order of [`ALL`].
        pub(crate) fn values(reply: cnuas_rdma_counters) -> [u64; ALL.len()] {
            let cnuas_rdma_counters { $($name),* } = reply;
            [$($name),*]
        }
    };
}

counters! {
    sent_packets,
    sent_bytes,
    received_packets,
    received_bytes,
    retransmissions,
    timeouts,
    rnr_naks_sent,
    rnr_naks_received,
    sequence_naks_sent,
    sequence_naks_received,
    implied_naks,
    duplicates,
    icrc_errors,
    drop_malformed,
    drop_unknown_qp,
    drop_wrong_service,
    drop_wrong_state,
    drop_wrong_address,
    drop_wrong_pkey,
    drop_wrong_qkey,
    drop_out_of_sequence,
    drop_stale_response,
    drop_no_receive,
    drop_too_long,
    drop_no_route,
    drop_refused,
    marks_received,
    cnps_sent,
    cnps_received,
    page_faults,
    page_faults_denied,
    drop_not_present,
    raw_frames_sent,
    raw_frames_received,
}
