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

/// What users have set, which the device forgets in a reset.
#[derive(Default)]
pub(super) struct Settings {
    pfc: Option<abi::cnuas_pfc>,
    ets: Option<abi::cnuas_ets>,
}

impl Port {
    /// Gives the settings to a device that has been reset.
    pub(super) fn restore_dcb(&self) -> Result {
        let Settings { pfc, ets } = *self.dcb.lock();
        pfc.map_or(Ok(()), |pfc| self.device.run(SetPfc(pfc)))?;
        ets.map_or(Ok(()), |ets| self.device.run(SetEts(ets)))
    }
}

impl Dcb for Port {
    fn pfc(&self) -> Result<Pfc> {
        let pfc = self.device.run(QueryPfc)?;
        Ok(Pfc {
            enabled: pfc.enabled,
            indications: pfc.indications,
        })
    }

    fn set_pfc(&self, enabled: u8) -> Result {
        let pfc = abi::cnuas_pfc {
            enabled,
            ..Default::default()
        };
        self.device.run(SetPfc(pfc))?;
        self.dcb.lock().pfc = Some(pfc);
        Ok(())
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
        let ets = abi::cnuas_ets {
            priority_class: ets.classes,
            algorithm: ets.algorithms,
            bandwidth: ets.bandwidths,
        };
        self.device.run(SetEts(ets))?;
        self.dcb.lock().ets = Some(ets);
        Ok(())
    }
}
