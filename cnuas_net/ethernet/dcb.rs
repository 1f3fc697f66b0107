// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Priority-based flow control and transmission selection. The device applies both to RoCE and to
//! the netdev alike.

use super::EthernetPort;
use crate::{
    abstractions::dcb::{Dcb, Ets, Pfc},
    commands::{QueryEts, QueryPfc, SetEts, SetPfc},
    common::{abi, command::Channel},
};
use kernel::prelude::*;

/// The settings that users have made. They are kept here because a reset clears them in the device.
#[derive(Default)]
pub(super) struct DcbSettings {
    pfc: Option<abi::cnuas_pfc>,
    ets: Option<abi::cnuas_ets>,
}

impl EthernetPort {
    /// Gives the settings to a device that has been reset.
    pub(super) fn restore_dcb(&self) -> Result {
        let DcbSettings { pfc, ets } = *self.dcb.lock();
        pfc.map_or(Ok(()), |pfc| self.device.run(SetPfc(pfc)))?;
        ets.map_or(Ok(()), |ets| self.device.run(SetEts(ets)))
    }
}

impl Dcb for EthernetPort {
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
