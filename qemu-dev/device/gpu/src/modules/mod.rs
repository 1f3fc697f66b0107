// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loadable kernels.
//!
//! The GPU never looks into a guest's object. It hands each one to a process of its own, a
//! [`Runner`], which has limits on its time and memory, and maps only that context's memory. A
//! worker drives the runner in steps, so these kernels take turns like the fixed ones.

mod memory;
pub mod protocol;
mod runner;

pub use memory::KernelMemory;

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::bus::Bus;
use cnuas_pci::status::{require, reserved};
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_completion, cnuasgpu_grid, cnuasgpu_module, cnuasgpu_object,
};
use zerocopy::IntoBytes;

use crate::context::{Access, Context};
use crate::failure::WorkError;
use crate::{copy, limits};
use runner::{Runner, PATIENCE};

/// The name of the runner's program.
pub const RUNNER_NAME: &str = "cnuas-gpu-runner";

/// How long a step waits for the compiler, or for another launch of the same module.
const STEP: Duration = Duration::from_millis(10);

/// What a step has led to: a failure, more to do (`None`), or the task's result.
type Progress = Result<Option<u64>, WorkError>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn progress(answer: cnuasgpu_completion) -> Progress {
    match answer.status {
        abi::CNUASGPU_DONE => Ok(Some(0)),
        protocol::PAUSED => Ok(None),
        _ => Err(WorkError::FromRunner(answer)),
    }
}

#[derive(Default)]
struct Module {
    /// `None` until the module has been compiled, and after its process has died.
    runner: Mutex<Option<Runner>>,
    /// Whether a launch has the runner. A module's kernels share its variables, and so run in turn.
    is_taken: Mutex<bool>,
    freed: Condvar,
    /// A share of [`Modules::census`].
    _counted: Arc<()>,
}

/// The modules of all contexts.
pub struct Modules {
    pub runner: PathBuf,
    memory: BarMemory,
    /// By their contexts and their numbers.
    loaded: BTreeMap<(u32, u32), Arc<Module>>,
    /// Counts the modules, with those that have been unloaded while a task still has them.
    census: Arc<()>,
}

impl Modules {
    pub fn new(memory: BarMemory) -> Self {
        Self {
            runner: PathBuf::new(),
            memory,
            loaded: BTreeMap::new(),
            census: Arc::default(),
        }
    }

    /// Starts a `LOAD_MODULE`.
    pub fn load(
        &mut self,
        bus: &impl Bus,
        context: &Context,
        request: cnuasgpu_object,
    ) -> Result<ModuleLoad, WorkError> {
        let Entry::Vacant(place) = self.loaded.entry((context.number(), request.module)) else {
            return Err(WorkError::BadWork);
        };
        if Arc::strong_count(&self.census) > limits::MODULES {
            return Err(WorkError::NoResources);
        }
        let module = place.insert(Arc::new(Module {
            _counted: self.census.clone(),
            ..Module::default()
        }));
        if request.length > abi::CNUASGPU_MAX_OBJECT_SIZE {
            return Err(WorkError::BadModule);
        }
        let source = context.translate(request.address, request.length.into(), Access::Read)?;
        let mut object = vec![0; request.length as usize];
        copy::read(bus, &source, object.as_mut_slice().into())
            .or(Err(WorkError::BadAddress(request.address)))?;
        Ok(ModuleLoad {
            module: module.clone(),
            program: self.runner.clone(),
            memory: self.memory.clone(),
            object,
            runner: None,
        })
    }

    /// Runs an `UNLOAD_MODULE`.
    pub fn unload(&mut self, context: &Context, request: cnuasgpu_module) -> Result<(), WorkError> {
        reserved(&request.reserved)?;
        let module = self.loaded.remove(&(context.number(), request.module));
        module.map(drop).ok_or(WorkError::BadModule)
    }

    pub fn unload_all_of(&mut self, context: u32) {
        self.loaded.retain(|&(owner, _), _| owner != context);
    }

    pub fn unload_all(&mut self) {
        self.loaded.clear();
    }

    /// Starts a `LAUNCH_GRID`.
    pub fn launch(&self, context: &Context, grid: cnuasgpu_grid) -> Result<GridLaunch, WorkError> {
        let count = |sizes: [u32; 3]| sizes.into_iter().try_fold(1, u32::checked_mul).unwrap_or(0);
        require(count(grid.blocks) != 0 && grid.reserved == 0)?;
        require((1..=abi::CNUASGPU_MAX_BLOCK_THREADS).contains(&count(grid.threads)))?;
        require((1..=abi::CNUASGPU_MAX_KERNEL_MS).contains(&grid.time_limit_ms))?;
        let module = self.loaded.get(&(context.number(), grid.module));
        Ok(GridLaunch {
            module: module.ok_or(WorkError::BadModule)?.clone(),
            memory: context.kernel_memory.clone(),
            most_mapped: self.memory.size(),
            grid,
            has_started: false,
        })
    }
}

/// A module that is being compiled.
pub struct ModuleLoad {
    module: Arc<Module>,
    program: PathBuf,
    memory: BarMemory,
    object: Vec<u8>,
    runner: Option<Runner>,
}

impl ModuleLoad {
    /// The runner goes on compiling between steps, since it has no memory mapped yet.
    pub fn step(&mut self) -> Progress {
        let runner = match &mut self.runner {
            Some(runner) => runner,
            None => {
                let runner = Runner::start(&self.program, &self.memory);
                let runner = self.runner.insert(runner.or(Err(WorkError::NoRunner))?);
                (runner.send(protocol::LOAD, &self.object)).or(Err(WorkError::NoRunner))?;
                runner
            }
        };
        // A runner that exceeds its limits dies without an answer.
        let answer = runner.receive(STEP).or(Err(WorkError::BadModule))?;
        let result = answer.map_or(Ok(None), progress)?;
        if result.is_some() {
            *lock(&self.module.runner) = self.runner.take();
        }
        Ok(result)
    }
}

/// A loadable kernel that has been launched.
pub struct GridLaunch {
    module: Arc<Module>,
    memory: KernelMemory,
    /// The runner's page tables grow with what it maps, and a driver could map one buffer often.
    most_mapped: u64,
    grid: cnuasgpu_grid,
    /// Whether this launch has taken the module.
    has_started: bool,
}

impl GridLaunch {
    pub fn step(&mut self) -> Progress {
        let (operation, body) = match self.has_started {
            true => (protocol::RESUME, &[][..]),
            false if self.take_module() => (protocol::LAUNCH, self.grid.as_bytes()),
            false => return Ok(None),
        };
        self.has_started = true;
        let (memory, mut slot) = (self.memory.snapshot(), lock(&self.module.runner));
        let runner = slot.as_mut().ok_or(WorkError::BadModule)?;
        let mut sent = Ok(());
        if runner.generation != memory.generation {
            if memory.ranges().map(|it| it.length).sum::<u64>() > self.most_mapped {
                return Err(WorkError::NoResources);
            }
            runner.generation = memory.generation;
            sent = runner.send(protocol::MAP, Vec::from_iter(memory.ranges()).as_bytes());
        }
        let sent = sent.and_then(|()| runner.send(operation, body));
        let Ok(Some(answer)) = sent.and_then(|()| runner.receive(PATIENCE)) else {
            *slot = None;
            return Err(WorkError::NoRunner);
        };
        progress(answer)
    }

    fn take_module(&self) -> bool {
        let is_taken = lock(&self.module.is_taken);
        let waited = (self.module.freed).wait_timeout_while(is_taken, STEP, |it| *it);
        let (mut is_taken, _) = waited.unwrap_or_else(PoisonError::into_inner);
        !std::mem::replace(&mut is_taken, true)
    }
}

impl Drop for GridLaunch {
    fn drop(&mut self) {
        if self.has_started {
            *lock(&self.module.is_taken) = false;
            self.module.freed.notify_one();
        }
    }
}
