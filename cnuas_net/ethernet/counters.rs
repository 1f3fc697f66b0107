// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver's counters, and the names under which `ethtool -S` shows them and the device's.

use crate::{
    abstractions::operations::Statistics,
    common::abi::{cnuas_eth_counters, cnuas_pfc},
};
use kernel::{
    c_str,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

pub(super) struct Counter(Atomic<u64>);

impl Counter {
    pub(super) fn add(&self, count: u32) {
        self.0.add(u64::from(count), Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    (driver: $($driver:ident),*; device: $($device:ident),*; pauses: $($pauses:ident),*;) => {
        /// The driver's counters. They run from the probe on, and taking the netdev down does not
        /// clear them.
        pub(super) struct Counters {
            $(pub(super) $driver: Counter,)*
        }

        pub(super) const NAMES: &[&CStr] = &[
            $(c_str!(stringify!($driver)),)*
            $(c_str!(stringify!($device)),)*
            $(c_str!(stringify!($pauses)),)*
        ];

        impl Counters {
            pub(super) fn new() -> Self {
                Self { $($driver: Counter(Atomic::new(0)),)* }
            }

            /// The value for each of [`NAMES`].
            pub(super) fn with_device(
                &self,
                device: &cnuas_eth_counters,
                pfc: &cnuas_pfc,
            ) -> [u64; NAMES.len()] {
                let [$($pauses),*] = pfc.indications;
                [$(self.$driver.get(),)* $(device.$device,)* $($pauses,)*]
            }
        }
    };
}

counters! {
    driver: rx_packets, rx_bytes, rx_multicast, rx_errors, rx_no_memory,
        tx_packets, tx_bytes, tx_errors, tx_dropped, tx_queue_stops, tx_doorbells,
        bad_completions;
    device: port_rx_packets, port_rx_bytes, port_tx_packets, port_tx_bytes,
        rx_filtered, rx_no_buffer, rx_bad_length, tx_link_down, bad_descriptors;
    pauses: rx_prio0_pauses, rx_prio1_pauses, rx_prio2_pauses, rx_prio3_pauses,
        rx_prio4_pauses, rx_prio5_pauses, rx_prio6_pauses, rx_prio7_pauses;
}

impl Counters {
    pub(super) fn statistics(&self) -> Statistics {
        Statistics {
            rx_packets: self.rx_packets.get(),
            rx_bytes: self.rx_bytes.get(),
            multicast: self.rx_multicast.get(),
            rx_errors: self.rx_errors.get(),
            rx_dropped: self.rx_no_memory.get(),
            tx_packets: self.tx_packets.get(),
            tx_bytes: self.tx_bytes.get(),
            tx_errors: self.tx_errors.get(),
            tx_dropped: self.tx_dropped.get(),
            ..Statistics::default()
        }
    }
}
