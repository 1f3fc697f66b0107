// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the GPU says about itself, to its driver and to the host alike.

use std::time::Duration;

use cnuas_pci::bus::Bus;
use cnuasgpu_uapi::abi::{self, cnuasgpu_info, cnuasgpu_link, cnuasgpu_process, cnuasgpu_usage};

use crate::activity::Activity;
use crate::{limits, Gpu, GpuSpec};

/// A copy of a GPU's figures, which another thread can read. The default is that of a new GPU.
#[derive(Clone, Debug, Default)]
pub struct GpuStatus {
    usage: cnuasgpu_usage,
    activity: Activity,
    /// One for each context.
    pub processes: Vec<cnuasgpu_process>,
    /// The state and the counts of its CnuasLink port.
    pub link: cnuasgpu_link,
}

impl GpuStatus {
    /// The figures at the time `now`, if the GPU has not been serviced since the copy was made.
    pub fn usage(&self, now: Duration) -> cnuasgpu_usage {
        cnuasgpu_usage {
            utilization: self.activity.percent(now),
            ..self.usage
        }
    }
}

impl GpuSpec {
    /// The reply to `QUERY_INFO`.
    pub fn info(&self) -> cnuasgpu_info {
        cnuasgpu_info {
            abi_version: abi::CNUASGPU_ABI_VERSION,
            gpu_id: self.gpu_id,
            memory_size: self.memory_size,
            sm_count: limits::SM_COUNT,
            max_stream_entries: limits::STREAM_ENTRIES,
            ..Default::default()
        }
    }
}

impl<B: Bus> Gpu<B> {
    /// The GPU's present figures.
    pub fn status(&self) -> GpuStatus {
        let processes: Vec<_> = self.objects.contexts.processes(0).collect();
        GpuStatus {
            usage: cnuasgpu_usage {
                memory_used: self.heap.used(),
                bytes_to_device: self.copies.bytes_to_device,
                bytes_to_host: self.copies.bytes_to_host,
                launches: self.scheduler.launches,
                contexts: processes.len().try_into().unwrap_or(u32::MAX),
                ..Default::default()
            },
            activity: self.scheduler.activity,
            processes,
            link: self.link.report(self.now),
        }
    }
}
