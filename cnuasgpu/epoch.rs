// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An epoch is the life of a GPU from one reset to the next.
//!
//! Each open file belongs to the epoch in which it was opened, and so do all objects that it makes.
//! They may outlive the epoch, but can then reach neither the device nor its memory.

use crate::{
    abstractions::pci::{domain, rewrite_bar, BarMemory},
    aperture::Aperture,
    channel::EpochChannel,
    commands::{QueryInfo, QueryLink, QueryProcess, QueryUsage},
    common::{
        abi::{
            cnuasgpu_info, cnuasgpu_link, cnuasgpu_process, cnuasgpu_usage, CNUASGPU_BAR_MEMORY,
        },
        command::{object, Channel},
        reports::BadFigure,
    },
    context::Context,
    device::Device,
    interrupts::Interrupts,
    numbers::NumberTable,
    reports,
};
use kernel::{
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
};

/// The parts of a GPU that last through its resets.
pub(crate) struct Hardware {
    pub(crate) function: ARef<pci::Device>,
    pub(crate) device: Arc<Device>,
    pub(crate) bar: BarMemory,
    pub(crate) interrupts: Arc<Interrupts>,
}

/// What all files of one epoch share.
pub(crate) struct Epoch {
    pub(crate) channel: Arc<EpochChannel>,
    /// The reply to the ioctl `QUERY_INFO`.
    pub(crate) info: cnuasgpu_info,
    /// The part of the BAR that has memory behind it.
    pub(crate) memory: BarMemory,
    pub(crate) aperture: Arc<Aperture>,
    pub(crate) contexts: Arc<NumberTable<Arc<Context>>>,
    pub(crate) buffers: Arc<NumberTable>,
    pub(crate) mappings: Arc<NumberTable>,
    pub(crate) streams: Arc<NumberTable>,
    interrupts: Arc<Interrupts>,
    /// Not zero once [`Self::end`] has begun.
    ended: Atomic<u32>,
}

impl Epoch {
    /// Begins an epoch on a running device that has no objects.
    pub(crate) fn begin(hardware: &Hardware) -> Result<Arc<Self>> {
        let Hardware {
            function,
            device,
            bar,
            interrupts,
        } = hardware;
        rewrite_bar(function, CNUASGPU_BAR_MEMORY);
        let info = device.run(QueryInfo)?;
        reports::check_info(&info, bar.len()).map_err(|figure| figure.log(device.log()))?;
        let epoch = Self {
            channel: EpochChannel::new(device)?,
            info: cnuasgpu_info {
                // A newer device's features may need a newer driver too.
                capabilities: 0,
                pci_domain: domain(function),
                pci_address: function.dev_id().into(),
                reserved: Default::default(),
                ..info
            },
            memory: bar.slice(0, info.memory_size).ok_or(EIO)?,
            aperture: Aperture::new()?,
            contexts: NumberTable::new()?,
            buffers: NumberTable::new()?,
            mappings: NumberTable::new()?,
            streams: NumberTable::new()?,
            interrupts: interrupts.clone(),
            ended: Atomic::new(0),
        };
        Ok(Arc::new(epoch, GFP_KERNEL)?)
    }

    /// Ends the epoch, and calls `stop` to stop the device. Afterwards nothing of the epoch can
    /// reach the GPU's memory, and no program's memory is pinned or mapped for the GPU.
    pub(crate) fn end(&self, stop: impl FnOnce()) {
        self.ended.store(1, Release);
        self.interrupts.waiters.wake_all();
        // Stopping the device wipes its memory. So revoke first, or an importer would for a moment
        // read zeroes and report success.
        self.aperture.revoke(self.channel.function());
        stop();
        self.channel.close();
        self.contexts.values().for_each(|context| context.close());
    }

    /// Fails with `ENODEV` if the device has been lost.
    pub(crate) fn check(&self) -> Result {
        let is_live = self.ended.load(Acquire) == 0 && self.channel.is_alive();
        is_live.then_some(()).ok_or(ENODEV)
    }

    /// How many interrupts the GPU's streams have raised, wrapping.
    pub(crate) fn interrupts(&self) -> u32 {
        self.interrupts.count()
    }

    /// Sleeps until [`Self::interrupts`] differs from `seen`, or the device is lost.
    pub(crate) fn wait_for_interrupt(&self, seen: u32) -> Result {
        let is_over = || self.interrupts() != seen || self.check().is_err();
        self.interrupts.waiters.wait_until(is_over)?;
        self.check()
    }

    pub(crate) fn link(&self) -> Result<cnuasgpu_link> {
        let link = self.channel.run(QueryLink)?;
        reports::check_link(&link).map_err(|figure| figure.log(self.channel.function()))?;
        Ok(cnuasgpu_link {
            reserved: Default::default(),
            ..link
        })
    }

    pub(crate) fn usage(&self) -> Result<cnuasgpu_usage> {
        let usage = self.channel.run(QueryUsage)?;
        reports::check_usage(&usage, self.info.memory_size)
            .map_err(|figure| figure.log(self.channel.function()))?;
        Ok(cnuasgpu_usage {
            reserved: Default::default(),
            ..usage
        })
    }

    /// Describes the first context whose number is at least `lowest`, for the current task.
    pub(crate) fn process(&self, mut lowest: u32) -> Result<cnuasgpu_process> {
        loop {
            let report = self.channel.run(QueryProcess(object(lowest)))?;
            if report.context < lowest {
                let (name, value) = ("context", report.context.into());
                return Err(BadFigure { name, value }.log(self.channel.function()));
            }
            if let Some(context) = self.contexts.get(report.context) {
                let creator = context.creator();
                let identity = creator.visible_pid().map(|pid| (pid, creator.name()));
                let (pid, name) = identity.unwrap_or_default();
                return Ok(cnuasgpu_process {
                    pid,
                    name,
                    ..report
                });
            }
            // The context has been destroyed since the device replied.
            lowest = report.context.checked_add(1).ok_or(ENOENT)?;
        }
    }
}
