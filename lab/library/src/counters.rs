// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The counters of the guests' adapters.

use std::collections::BTreeMap;

use cnuas_management_protocol::RDMA_BYTES_RECEIVED;
use serde::Serialize;

use crate::{Guest, Lab, Name, Result};

/// The counters of one of a guest's adapters.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AdapterCounters {
    /// The guest that has the adapter.
    pub guest: Name,
    /// The name of the RDMA device, such as `cnuas1`.
    pub device: String,
    /// Each counter, by name.
    #[serde(flatten)]
    pub counters: BTreeMap<String, u64>,
}

impl Guest {
    /// The counters of each of this guest's adapters.
    pub fn counters(&self) -> Result<Vec<AdapterCounters>> {
        let mut adapters = self.lab().counters()?;
        adapters.retain(|it| it.guest == *self.name());
        Ok(adapters)
    }
}

impl Lab {
    /// The counters of each adapter. A guest that is down has no adapter.
    pub fn counters(&self) -> Result<Vec<AdapterCounters>> {
        let plan = self.plan()?;
        let switches = (0..plan.switches.len()).map(|index| self.switch(index).inventory());
        let inventories = switches.collect::<Result<Vec<_>, _>>()?;
        let rows = plan.adapters().filter_map(|(guest, adapter)| {
            let mut reports = inventories.get(adapter.port.switch)?.adapters.iter();
            let report = reports.find(|it| it.port == adapter.port.port)?;
            Some(AdapterCounters {
                guest: guest.name.clone(),
                device: adapter.device(),
                counters: report.counters.clone(),
            })
        });
        Ok(rows.collect())
    }

    /// How many bytes have gone into the guests by RDMA. Each byte counts once, where it is stored.
    pub fn rdma_bytes(&self) -> Result<u64> {
        let adapters = self.counters()?;
        let counts = adapters
            .iter()
            .filter_map(|it| it.counters.get(RDMA_BYTES_RECEIVED));
        Ok(counts.sum())
    }
}
