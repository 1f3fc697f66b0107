// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The process's context on one GPU, and the order between its streams.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cnuasgpu_uapi::abi::{cnuasgpu_work, CNUASGPU_MAP_WRITE, CNUASGPU_WORK_DEPENDENT};

use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::lock;
use crate::module::Launch;
use crate::pages::{HostMemory, Pages};
use crate::rings::{self, Note, Receipt, StreamRings, Ticket};

/// Device memory has the addresses of the process's own half of the address space. Host memory gets
/// addresses from here up, so that one page can be mapped several times.
const FIRST_HOST_ADDRESS: u64 = 1 << 63;

/// The size of the pinned buffers through which small copies go.
pub const STAGING_SIZE: usize = 256 << 10;

/// A range of a context's address space. Dropping it unmaps the range.
pub struct Mapping {
    driver: Arc<dyn Driver>,
    pub address: u64,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // This fails only if the GPU is lost, and has then forgotten the range.
        let _ = self.driver.unmap(self.address);
    }
}

/// A pinned buffer, as the GPU and the CPU reach it.
pub struct Staging {
    pub mapping: Mapping,
    pub memory: HostMemory,
}

/// How a stream is ordered with the others of its context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Default,
    Blocking,
    NonBlocking,
    /// Like `NonBlocking`, and a failure cancels all later work.
    Stopping,
}

pub struct Context {
    /// The GPU's index.
    pub index: usize,
    pub gpu_id: u32,
    pub driver: Arc<dyn Driver>,
    default_stream: Arc<StreamRings>,
    other_streams: Mutex<Vec<(StreamKind, Arc<StreamRings>)>>,
    next_host_address: AtomicU64,
    idle_staging: Mutex<Vec<Staging>>,
    /// Streams for [`Self::run_aside`].
    idle_streams: Mutex<Vec<StreamRings>>,
}

impl Context {
    pub fn new(index: usize, driver: Arc<dyn Driver>) -> Result<Arc<Self>> {
        driver.create_context()?;
        Ok(Arc::new(Self {
            index,
            gpu_id: driver.info()?.gpu_id,
            default_stream: Arc::new(StreamRings::new(driver.clone())?),
            driver,
            other_streams: Mutex::default(),
            next_host_address: AtomicU64::new(FIRST_HOST_ADDRESS),
            idle_staging: Mutex::default(),
            idle_streams: Mutex::default(),
        }))
    }

    pub fn default_stream(self: &Arc<Self>) -> Stream {
        Stream {
            context: self.clone(),
            kind: StreamKind::Default,
            rings: self.default_stream.clone(),
        }
    }

    pub fn create_stream(self: &Arc<Self>, kind: StreamKind) -> Result<Stream> {
        let rings = Arc::new(StreamRings::new(self.driver.clone())?);
        lock(&self.other_streams).push((kind, rings.clone()));
        let context = self.clone();
        Ok(Stream {
            context,
            kind,
            rings,
        })
    }

    fn streams(&self, is_wanted: impl Fn(StreamKind) -> bool) -> Vec<Arc<StreamRings>> {
        let others = lock(&self.other_streams);
        let others = others.iter().map(|(kind, rings)| (*kind, rings));
        let all = others.chain([(StreamKind::Default, &self.default_stream)]);
        all.filter(|it| is_wanted(it.0))
            .map(|it| it.1.clone())
            .collect()
    }

    /// Waits for the work of all streams, unless the GPU is lost. Failures stay to be reported.
    pub fn drain(&self) {
        let _ = self.streams(|_| true).iter().try_for_each(|it| it.drain());
    }

    /// Waits for the work of all streams. Returns one of their failures, and forgets the others.
    pub fn synchronize(&self) -> Result {
        let streams = self.streams(|_| true);
        streams.iter().try_for_each(|it| it.drain())?;
        let mut outcome = Ok(());
        for rings in streams {
            outcome = outcome.and(rings.take_failure());
        }
        outcome
    }

    pub fn allocate(&self, address: usize, size: usize) -> Result<Mapping> {
        let (driver, address) = (self.driver.clone(), address as u64);
        driver.allocate(address, size as u64)?;
        Ok(Mapping { driver, address })
    }

    /// Pins `memory`, with the `CNUASGPU_MAP_*` bits of `flags`.
    pub fn map_host(&self, memory: HostMemory, flags: u32) -> Result<Mapping> {
        let after = |address: u64| address.checked_add(memory.length() as u64);
        let address =
            (self.next_host_address).try_update(Ordering::Relaxed, Ordering::Relaxed, after);
        let (driver, address) = (self.driver.clone(), address.or(Err(Error::OutOfMemory))?);
        driver.map_host(address, memory, flags)?;
        Ok(Mapping { driver, address })
    }

    /// Carries out `work` at once, whatever the program's streams are waiting for.
    pub fn run_aside(&self, work: &cnuasgpu_work) -> Result {
        let idle = lock(&self.idle_streams).pop();
        let rings = idle.map_or_else(|| StreamRings::new(self.driver.clone()), Ok)?;
        rings.wait_for(rings.submit(work, None)?)?;
        let outcome = rings.take_failure();
        lock(&self.idle_streams).push(rings);
        outcome
    }

    /// Lends `use_it` a staging buffer that no other thread has.
    pub fn with_staging(&self, use_it: impl FnOnce(&Staging) -> Result) -> Result {
        let idle = lock(&self.idle_staging).pop();
        let staging = match idle {
            Some(staging) => staging,
            None => {
                let memory = Pages::allocate(STAGING_SIZE)?.lend();
                let mapping = self.map_host(memory.clone(), CNUASGPU_MAP_WRITE)?;
                Staging { mapping, memory }
            }
        };
        let outcome = use_it(&staging);
        lock(&self.idle_staging).push(staging);
        outcome
    }
}

/// A stream, as the program has it.
#[derive(Clone)]
pub struct Stream {
    pub context: Arc<Context>,
    pub kind: StreamKind,
    pub rings: Arc<StreamRings>,
}

impl Stream {
    /// The streams whose earlier work comes before this stream's later work.
    fn predecessors(&self) -> Vec<Arc<StreamRings>> {
        match self.kind {
            StreamKind::Default => self.context.streams(|it| it == StreamKind::Blocking),
            StreamKind::Blocking => vec![self.context.default_stream.clone()],
            StreamKind::NonBlocking | StreamKind::Stopping => Vec::new(),
        }
    }

    /// Queues `work`. Its completion will go into `receipt`.
    pub fn submit(&self, work: &cnuasgpu_work, receipt: Option<&Receipt>) -> Result<Ticket> {
        self.submit_noted(work, receipt.cloned().map(Note::Receipt))
    }

    /// Queues the launch of a loadable kernel.
    pub fn launch(&self, work: &cnuasgpu_work, launch: Launch) -> Result {
        (self.submit_noted(work, Some(Note::Launch(launch)))).map(drop)
    }

    fn submit_noted(&self, work: &cnuasgpu_work, note: Option<Note>) -> Result<Ticket> {
        for other in self.predecessors() {
            if let Some(wait) = other.dependency(other.last_ticket()) {
                self.rings.submit(&wait, None)?;
            }
        }
        let flags = u32::from(self.kind == StreamKind::Stopping) * CNUASGPU_WORK_DEPENDENT;
        self.rings.submit(&cnuasgpu_work { flags, ..*work }, note)
    }

    /// Queues `work`, waits for it, and returns its result.
    pub fn run(&self, work: &cnuasgpu_work) -> Result<u64> {
        let receipt = Receipt::default();
        self.rings.wait_for(self.submit(work, Some(&receipt))?)?;
        self.rings.take_failure()?;
        // Another thread may have taken this entry's failure.
        rings::outcome(receipt.get().ok_or(Error::System)?)
    }

    /// Waits for all the work that a new entry would have to wait for.
    pub fn synchronize(&self) -> Result {
        self.predecessors().iter().try_for_each(|it| it.drain())?;
        self.rings.drain()?;
        self.rings.take_failure()
    }

    /// Fails with [`Error::NotReady`] if [`Self::synchronize`] would have to wait.
    pub fn query(&self) -> Result {
        let predecessors = self.predecessors();
        let mut all = predecessors.iter().chain([&self.rings]);
        all.try_for_each(|rings| rings.query(rings.last_ticket()))?;
        self.rings.take_failure()
    }

    /// Waits for the stream's work, and takes the stream out of its context.
    pub fn destroy(self) -> Result {
        let outcome = self.rings.drain().and_then(|()| self.rings.take_failure());
        lock(&self.context.other_streams).retain(|it| !Arc::ptr_eq(&it.1, &self.rings));
        outcome
    }
}
