// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flow control and transmission selection. The device keeps both, for RoCE and the netdev alike.

use super::Port;
use crate::{
    abstractions::dcb::{Dcb, Ets, Pfc},
    common::{
        abi,
        command::{Channel, QueryEts, QueryPfc, SetEts, SetPfc},
    },
};
use kernel::prelude::*;

impl Dcb for Port {
    fn pfc(&self) -> Result<Pfc> {
        let pfc = self.device.run(QueryPfc)?;
        Ok(Pfc {
            enabled: pfc.enabled,
            indications: pfc.indications,
        })
    }

    fn set_pfc(&self, enabled: u8) -> Result {
        self.device.run(SetPfc(abi::cnuas_pfc {
            enabled,
            ..Default::default()
        }))
    }

    fn ets(&self) -> Result<Ets> {
        let ets = self.device.run(QueryEts)?;
        Ok(Ets {
            classes: ets.priority_class,
            algorithms: ets.algorithm,
            bandwidths: ets.bandwidth,
        })
    }

    /// The device numbers algorithms as the standard does, and checks all values.
    fn set_ets(&self, ets: &Ets) -> Result {
        self.device.run(SetEts(abi::cnuas_ets {
            priority_class: ets.classes,
            algorithm: ets.algorithms,
            bandwidth: ets.bandwidths,
        }))
    }
}
