// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A compiled object, with an instance for each thread that a block can have.

use std::future::Future;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use cnuas_ir::{Object, FEATURES, STACK_POINTER, VARIABLE_ADDRESSES};
use cnuasgpu_uapi::abi::CNUASGPU_MAX_BLOCK_THREADS;
use wasmtime::{
    format_err, Config, Engine, Instance, InstancePre, Module, Result, Store, Val, WasmFeatures,
};

use crate::address_space::{AddressSpace, LAUNCH_RECORD};
use crate::imports::{self, Arrival};
use crate::ticker::Ticker;

/// The native stack of a thread: what generated code may take, and all of it.
const CODE_STACK: usize = 96 << 10;
const WHOLE_STACK: usize = 160 << 10;

pub struct Program {
    pub object: Object,
    pub memory: Arc<AddressSpace>,
    /// There is only one unless a kernel has a barrier.
    pub threads: Vec<GpuThread>,
    pub arrival: Arrival,
    pub ticker: Ticker,
}

impl Program {
    pub fn new(object: Object, bytes: &[u8], memory: Arc<AddressSpace>) -> Result<Self> {
        let mut config = Config::new();
        config
            .wasm_features(WasmFeatures::all(), false)
            .wasm_features(FEATURES, true)
            .epoch_interruption(true)
            .wasm_backtrace_max_frames(None)
            .max_wasm_stack(CODE_STACK)
            .async_stack_size(WHOLE_STACK);
        memory.install(&mut config);
        memory.open(VARIABLE_ADDRESSES.start..object.variables_end)?;
        let (engine, arrival) = (Engine::new(&config)?, Arrival::default());
        let linker = imports::linker(&engine, arrival.clone())?;
        let module = linker.instantiate_pre(&Module::from_binary(&engine, bytes)?)?;
        // Each new instance stores the variables' first values again, so none can be made later.
        let count = match object.kernels.iter().any(|it| it.has_barrier) {
            true => CNUASGPU_MAX_BLOCK_THREADS,
            false => 1,
        };
        let threads = (0..count).map(|number| GpuThread::new(&module, &memory, number));
        Ok(Self {
            threads: threads.collect::<Result<_>>()?,
            ticker: Ticker::start(engine)?,
            object,
            memory,
            arrival,
        })
    }
}

/// Polls `future` once. Whoever made it knows when to try again, so it needs no waker.
pub fn poll<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// An instance, which holds one thread's registers and stack.
pub struct GpuThread {
    store: Store<()>,
    instance: Instance,
    stack_top: u64,
}

impl GpuThread {
    fn new(module: &InstancePre<()>, memory: &Arc<AddressSpace>, number: u32) -> Result<Self> {
        let mut store = Store::new(module.module().engine(), ());
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        memory.watch(&mut store);
        memory.open(AddressSpace::stack(number))?;
        let Poll::Ready(instance) = poll(module.instantiate_async(&mut store)) else {
            return Err(format_err!(
                "the object has run code of its own while it was loaded"
            ));
        };
        Ok(Self {
            instance: instance?,
            store,
            stack_top: AddressSpace::stack(number).end,
        })
    }

    /// Runs `kernel` for these threads of these blocks, one after another. The future is pending at
    /// each barrier, and after each tick.
    pub async fn run(
        &mut self,
        kernel: &str,
        blocks: Range<u32>,
        threads: Range<u32>,
    ) -> Result<()> {
        let stack_pointer = self.instance.get_global(&mut self.store, STACK_POINTER);
        let stack_pointer = stack_pointer.ok_or_else(|| format_err!("there is no stack"))?;
        stack_pointer.set(&mut self.store, Val::I64(self.stack_top.cast_signed()))?;
        let entry = (self.instance).get_typed_func(&mut self.store, kernel)?;
        let arguments = (
            LAUNCH_RECORD,
            blocks.start,
            blocks.end,
            threads.start,
            threads.end,
        );
        entry.call_async(&mut self.store, arguments).await
    }
}
