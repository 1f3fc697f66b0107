// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands of the PCI function and its netdev. `uapi/cnuas-hw.h` describes each.

use crate::common::{abi::*, command::commands, loan::ObjectCommand};

commands! {
    CNUAS_CMD_QUERY_DEVICE: QueryDevice -> cnuas_device_info;
    CNUAS_CMD_QUERY_PORT: QueryPort -> cnuas_port_info;
    CNUAS_CMD_QUERY_ETH_COUNTERS: QueryEthCounters -> cnuas_eth_counters;
    CNUAS_CMD_SET_ETH_PORT: SetEthPort(cnuas_eth_port);
    CNUAS_CMD_SET_ETH_FILTER: SetEthFilter(cnuas_eth_filter);
    CNUAS_CMD_START_ETH: StartEth(cnuas_start_eth);
    CNUAS_CMD_STOP_ETH: StopEth;
    CNUAS_CMD_QUERY_PFC: QueryPfc -> cnuas_pfc;
    CNUAS_CMD_SET_PFC: SetPfc(cnuas_pfc);
    CNUAS_CMD_QUERY_ETS: QueryEts -> cnuas_ets;
    CNUAS_CMD_SET_ETS: SetEts(cnuas_ets);
}

// SAFETY: `STOP_ETH` returns the rings, and all buffers in them, to the driver.
unsafe impl ObjectCommand for StartEth {
    type Destroy = StopEth;

    fn destroy(&self) -> StopEth {
        StopEth
    }
}
