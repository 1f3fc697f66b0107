// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU as a guest sees it: a PCI function with memory, address spaces and streams of work.
//!
//! `docs/gpu-hardware.md` is the specification. [`Gpu`] does no I/O, starts no thread and reads no
//! clock. Its owner hands it register accesses and the time, and calls [`Gpu::service`] for as long
//! as [`Gpu::has_work`]. Copies happen within those calls. Kernels do not: the owner takes each
//! [`Job`] to a thread of its own, such as one of the [`Workers`], and brings it back.
//!
//! The owner also carries the frames of the GPU's CnuasLink port, if it has a switch for them.
//!
//! To follow a launch, read `stream.rs`, then `kernels/mod.rs` or `modules/mod.rs`, and
//! `scheduler.rs`.

mod activity;
mod command;
mod context;
mod copy;
mod failure;
mod function;
mod heap;
mod kernels;
pub mod limits;
mod link;
mod modules;
mod report;
mod scheduler;
mod stream;
mod streams;
mod workers;

pub use modules::{protocol as runner_protocol, RUNNER_NAME};
pub use report::GpuStatus;
pub use scheduler::Job;
pub use workers::Workers;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::bus::Bus;
use cnuas_pci::command_queue::{CommandQueue, CommandTicket};
use cnuas_pci::config::ConfigSpace;
use cnuas_pci::pages::{LoadedPageLists, PageCounter};
use cnuas_pci::status::Result;
use cnuas_uapi::abi::CNUAS_VECTOR_COMMAND;
use cnuasgpu_uapi::abi::{CNUASGPU_BAR_MEMORY, CNUASGPU_VECTOR_STREAMS};

use context::Contexts;
use copy::CopyEngine;
use heap::{Buffer, Heap};
use link::Link;
use modules::Modules;
use scheduler::Scheduler;
use stream::Engines;
use streams::Streams;

/// The BAR that holds the GPU's memory.
pub const MEMORY_BAR: usize = CNUASGPU_BAR_MEMORY as usize;

/// What differs between GPUs.
#[derive(Clone, Copy, Debug)]
pub struct GpuSpec {
    /// The number by which the host knows this GPU.
    pub gpu_id: u32,
    /// The size of its memory, within [`limits::MEMORY`].
    pub memory_size: u64,
}

/// All that a driver has created. A reset drops it.
struct Objects {
    lists: LoadedPageLists,
    buffers: BTreeMap<u32, Arc<Buffer>>,
    contexts: Contexts,
    streams: Streams,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            lists: LoadedPageLists::new(limits::UNCLAIMED_PAGE_LISTS, limits::PAGES),
            buffers: BTreeMap::new(),
            contexts: Contexts::default(),
            streams: Streams::default(),
        }
    }
}

/// One GPU, plugged into the machine `B`.
pub struct Gpu<B> {
    bus: B,
    spec: GpuSpec,
    config: ConfigSpace,
    /// How many resets have completed.
    resets: u32,
    /// The resets that will count as completed once the GPU [is settled](Self::is_settled).
    pending_resets: u32,
    commands: CommandQueue,
    /// The outcome of the last command, which the driver gets once the GPU is settled.
    held_reply: Option<(CommandTicket, Result<Vec<u8>>)>,
    heap: Arc<Heap>,
    page_total: PageCounter,
    objects: Objects,
    copies: CopyEngine,
    scheduler: Scheduler,
    modules: Modules,
    link: Link,
    now: Duration,
}

impl<B: Bus> Gpu<B> {
    /// Makes a GPU as it is after power-on.
    pub fn new(bus: B, spec: GpuSpec) -> io::Result<Self> {
        if !limits::MEMORY.contains(&spec.memory_size) {
            let reason = "a GPU has from 64 MiB to 64 GiB of memory";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let memory = BarMemory::new(spec.memory_size.next_power_of_two())?;
        Ok(Self {
            modules: Modules::new(memory.clone()),
            link: Link::new(spec.gpu_id),
            bus,
            spec,
            config: ConfigSpace::new(function::description(memory.size())),
            resets: 0,
            pending_resets: 0,
            commands: CommandQueue::default(),
            held_reply: None,
            heap: Arc::new(Heap::new(memory, spec.memory_size)),
            page_total: PageCounter::default(),
            objects: Objects::default(),
            copies: CopyEngine::default(),
            scheduler: Scheduler::default(),
            now: Duration::ZERO,
        })
    }

    /// Names the program that runs loadable kernels. Without one, loading a module fails.
    pub fn set_runner(&mut self, program: PathBuf) {
        self.modules.runner = program;
    }

    /// The memory behind [`MEMORY_BAR`].
    pub fn memory(&self) -> &BarMemory {
        self.heap.memory()
    }

    /// Tells the GPU that a stream's work ring has new entries.
    pub fn ring_stream(&mut self, stream: u32) {
        self.objects.streams.doorbell(stream);
    }

    /// Takes a turn: runs the command that waits, and a bounded part of the streams' work. `now` is
    /// the time since any fixed moment.
    pub fn service(&mut self, now: Duration) {
        self.now = now;
        self.settle();
        self.link.run_timers(now);
        for (stream, outcome) in self.link.take_ended_copies() {
            self.objects.streams.finish(stream, outcome);
        }
        if !self.may_access_memory() {
            return;
        }
        if self.held_reply.is_none()
            && let Some((ticket, command)) = self.commands.fetch(&self.bus)
        {
            let outcome = command.and_then(|command| self.execute(&command));
            self.held_reply = Some((ticket, outcome));
            self.settle();
        }
        let mut engines = Engines {
            bus: &mut self.bus,
            contexts: &self.objects.contexts,
            copies: &mut self.copies,
            scheduler: &mut self.scheduler,
            modules: &mut self.modules,
            link: &mut self.link,
            now,
        };
        if self.objects.streams.run(&mut engines) {
            self.raise(CNUASGPU_VECTOR_STREAMS);
        }
    }

    /// Whether [`Self::service`] has more to do, even if nothing else happens.
    pub fn has_work(&self) -> bool {
        (self.may_access_memory() && self.objects.streams.has_work())
            || self.link.has_ended_copies()
    }

    /// The next step of a kernel, unless none waits or [`limits::SM_COUNT`] are out already. The
    /// caller must [run](Job::run) it, and pass it to [`Self::finish_job`].
    pub fn take_job(&mut self) -> Option<Job> {
        self.scheduler.take(self.now)
    }

    /// Takes back a job that has run. Call [`Self::service`] afterwards.
    pub fn finish_job(&mut self, job: Job, now: Duration) {
        if let Some((stream, outcome)) = self.scheduler.finish(job, now) {
            self.objects.streams.finish(stream, outcome);
        }
    }

    /// While payload writes are pending the GPU does nothing else, so that nothing overtakes them.
    fn may_access_memory(&self) -> bool {
        self.config.is_bus_master() && self.bus.pending_writes() == 0
    }

    /// Whether the GPU has stopped using the memory of all objects that have been destroyed.
    pub fn is_settled(&self) -> bool {
        self.bus.pending_writes() == 0 && !self.scheduler.has_stale_jobs()
    }

    /// Completes resets and the last command if the GPU is settled. That makes each a DMA fence.
    fn settle(&mut self) {
        if !self.is_settled() {
            return;
        }
        let resets = std::mem::take(&mut self.pending_resets);
        self.resets = self.resets.wrapping_add(resets);
        if self.config.is_bus_master()
            && let Some((ticket, outcome)) = self.held_reply.take()
            && self.commands.complete(&self.bus, ticket, outcome) == Ok(true)
        {
            self.raise(CNUAS_VECTOR_COMMAND);
        }
    }

    fn raise(&self, vector: u32) {
        if let Ok(vector) = vector.try_into() {
            self.bus.interrupt(vector);
        }
    }

    /// Destroys every object that the driver has created. Configuration space is unchanged.
    fn reset_function(&mut self) {
        self.scheduler.reset();
        self.modules.unload_all();
        self.link.reset();
        self.objects = Objects::default();
        self.copies = CopyEngine::default();
        self.commands = CommandQueue::default();
        self.held_reply = None;
        self.pending_resets = self.pending_resets.wrapping_add(1);
        self.settle();
    }
}
