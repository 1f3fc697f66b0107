// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Modules of loadable kernels, their launches, and the messages about those that fail.

use std::env;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cnuas_gpu::limits;
use cnuas_ir::{Kernel, Object};
use cnuasdev_sys::cnuasdev_grid_t;
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_completion, cnuasgpu_grid, cnuasgpu_module, cnuasgpu_object,
};

use crate::context::{Context, Stream};
use crate::error::{Error, Result};
use crate::pages::Pages;
use crate::process::{new_id, Handles};
use crate::rings;

const TIMEOUT_VARIABLE: &str = "CNUASGPU_KERNEL_TIMEOUT";
const DEFAULT_TIMEOUT_MS: u32 = 10_000;

/// The limit on a launch's processor time, or `None` if the variable has a bad value.
static TIME_LIMIT_MS: LazyLock<Option<u32>> = LazyLock::new(|| {
    parse_time_limit(
        &env::var_os(TIMEOUT_VARIABLE)
            .unwrap_or_default()
            .to_string_lossy(),
    )
});

/// A bare number counts seconds.
fn parse_time_limit(text: &str) -> Option<u32> {
    let time = match (text.trim(), text.trim().parse()) {
        ("", _) => return Some(DEFAULT_TIMEOUT_MS),
        (_, Ok(seconds)) => Duration::try_from_secs_f64(seconds).ok()?,
        (text, Err(_)) => humantime::parse_duration(text).ok()?,
    };
    let milliseconds = time.as_millis().try_into().ok();
    milliseconds.filter(|it| (1..=abi::CNUASGPU_MAX_KERNEL_MS).contains(it))
}

/// A module's number in its GPU. Dropping this unloads the module.
struct Loaded {
    context: Arc<Context>,
    number: u32,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let (module, reserved) = (self.number, 0);
        let work = rings::work(
            abi::CNUASGPU_OP_UNLOAD_MODULE,
            &cnuasgpu_module { module, reserved },
        );
        // This fails only if the GPU does not have the module.
        let _ = work.and_then(|work| self.context.run_aside(&work));
    }
}

/// One kernel of a module.
#[derive(Clone)]
pub struct Function {
    module: Arc<Loaded>,
    index: u32,
    kernel: Arc<Kernel>,
}

/// A module, with the name and the handle of each of its kernels.
#[derive(Clone)]
struct Module {
    context: Arc<Context>,
    functions: Vec<(Arc<Kernel>, usize)>,
}

#[derive(Default)]
pub struct Modules {
    modules: Handles<Module>,
    functions: Handles<Function>,
}

impl Modules {
    pub fn load(&self, context: Arc<Context>, bytes: &[u8]) -> Result<usize> {
        let object = Object::parse(bytes).map_err(|cause| {
            Error::InvalidImage.because(format!("the object is refused: {cause}"))
        })?;
        let source = context.map_host(Pages::holding(bytes)?.lend(), 0)?;
        let module = Arc::new(Loaded {
            context: context.clone(),
            number: new_id().try_into().or(Err(Error::OutOfMemory))?,
        });
        let request = cnuasgpu_object {
            address: source.address,
            length: bytes.len().try_into().or(Err(Error::InvalidImage))?,
            module: module.number,
        };
        let work = rings::work(abi::CNUASGPU_OP_LOAD_MODULE, &request)?;
        context.run_aside(&work).map_err(explain_refusal)?;
        let functions = (0..).zip(object.kernels).map(|(index, kernel)| {
            let (module, kernel) = (module.clone(), Arc::new(kernel));
            (
                kernel.clone(),
                self.functions.insert(Function {
                    module,
                    index,
                    kernel,
                }),
            )
        });
        let functions = functions.collect();
        Ok(self.modules.insert(Module { context, functions }))
    }

    pub fn find(&self, module: usize, name: &str) -> Result<usize> {
        let functions = self.modules.get(module)?.functions;
        let found = functions.iter().find(|it| it.0.name == name);
        found.map(|it| it.1).ok_or_else(|| {
            let names = Vec::from_iter(functions.iter().map(|it| &*it.0.name)).join(", ");
            Error::NotFound.because(format!("the module has no kernel {name:?}, only {names}"))
        })
    }

    pub fn function(&self, function: usize) -> Result<Function> {
        self.functions.get(function)
    }

    /// Waits for the work of the module's GPU, which may still need the module.
    pub fn unload(&self, module: usize) -> Result {
        let module = self.modules.remove(module)?;
        module.context.drain();
        (module.functions.iter()).try_for_each(|it| self.functions.remove(it.1).map(drop))
    }

    /// Unloads the modules of a context that is being closed.
    pub fn forget(&self, context: &Arc<Context>) {
        self.modules.retain(|it| !Arc::ptr_eq(&it.context, context));
        (self.functions).retain(|it| !Arc::ptr_eq(&it.module.context, context));
    }
}

/// Says why the GPU has not loaded an object that keeps the rules.
fn explain_refusal(error: Error) -> Error {
    let (seconds, mebibytes) = (limits::COMPILE_SECONDS, limits::MODULE_MEMORY >> 20);
    error.because(match error {
        Error::InvalidImage => {
            format!("the GPU cannot compile the object within {seconds} s and {mebibytes} MiB")
        }
        Error::OutOfMemory => format!("a GPU holds at most {} modules", limits::MODULES),
        Error::NotSupported => format!("the host cannot start {}", cnuas_gpu::RUNNER_NAME),
        _ => return error,
    })
}

impl Function {
    /// Queues a launch. `read_argument` fills in the value of the parameter with that index.
    pub fn launch(
        &self,
        stream: &Stream,
        grid: &cnuasdev_grid_t,
        read_argument: impl Fn(usize, &mut [u8]) -> Result,
    ) -> Result {
        if !Arc::ptr_eq(&stream.context, &self.module.context) {
            return Err(
                Error::InvalidHandle.because("the kernel and the stream are on different GPUs")
            );
        }
        check_grid(grid)?;
        let time_limit_ms = TIME_LIMIT_MS.ok_or_else(|| {
            let most = abi::CNUASGPU_MAX_KERNEL_MS / 1000;
            Error::BadEnvironment.because(format!("{TIMEOUT_VARIABLE} must be from 1ms to {most}s"))
        })?;
        let mut request = cnuasgpu_grid {
            module: self.module.number,
            kernel: self.index,
            blocks: grid.blocks,
            threads: grid.threads,
            time_limit_ms,
            ..Default::default()
        };
        for (index, parameter) in self.kernel.parameters.iter().enumerate() {
            let place = parameter.offset as usize..(parameter.offset + parameter.size) as usize;
            read_argument(index, request.parameters.get_mut(place).unwrap_or_default())?;
        }
        let launch = Launch {
            kernel: self.kernel.clone(),
            grid: *grid,
            time_limit_ms,
        };
        stream.launch(
            &rings::work(abi::CNUASGPU_OP_LAUNCH_GRID, &request)?,
            launch,
        )
    }
}

fn check_grid(grid: &cnuasdev_grid_t) -> Result {
    let count = |sizes: [u32; 3]| sizes.into_iter().try_fold(1, u32::checked_mul).unwrap_or(0);
    let (threads, shared) = (
        abi::CNUASGPU_MAX_BLOCK_THREADS,
        abi::CNUASGPU_MAX_SHARED_SIZE,
    );
    let cause = if count(grid.blocks) == 0 {
        format!(
            "a grid has from 1 to {} blocks, and not {:?}",
            u32::MAX,
            grid.blocks
        )
    } else if !(1..=threads).contains(&count(grid.threads)) {
        format!(
            "a block has from 1 to {threads} threads, and not {:?}",
            grid.threads
        )
    } else if grid.shared_size > shared as usize {
        format!("a block has at most {shared} bytes of dynamic shared memory")
    } else {
        return Ok(());
    };
    Err(Error::InvalidGrid.because(cause))
}

/// What is kept of a launch until it has completed.
pub struct Launch {
    kernel: Arc<Kernel>,
    grid: cnuasdev_grid_t,
    time_limit_ms: u32,
}

impl Launch {
    /// Says what has gone wrong in the launch.
    pub fn describe(&self, failure: &cnuasgpu_completion) -> String {
        let (name, value) = (&self.kernel.name, failure.value);
        let event = match failure.status {
            abi::CNUASGPU_THREAD_BAD_ADDRESS if value == u64::MAX => {
                "used an address that is not device memory, such as a host pointer".into()
            }
            abi::CNUASGPU_THREAD_BAD_ADDRESS => {
                format!("used the address {value:#x}, which is in no allocation of this GPU")
            }
            abi::CNUASGPU_THREAD_TIMEOUT => {
                let limit =
                    humantime::format_duration(Duration::from_millis(self.time_limit_ms.into()));
                format!("was still running after {limit}; {TIMEOUT_VARIABLE} sets that limit")
            }
            abi::CNUASGPU_THREAD_DIVERGED => {
                format!("did not come to the __syncthreads() at line {value}, where others wait")
            }
            abi::CNUASGPU_THREAD_STACK_OVERFLOW => "overflowed its stack".into(),
            abi::CNUASGPU_THREAD_BAD_DIVISION => {
                "divided by zero, or its quotient overflowed".into()
            }
            abi::CNUASGPU_THREAD_MISALIGNED => "made an atomic access that is not aligned".into(),
            abi::CNUASGPU_THREAD_TRAP => "failed an assertion, or trapped".into(),
            abi::CNUASGPU_NO_RESOURCES => {
                return format!("kernel {name}: the host is out of memory")
            }
            abi::CNUASGPU_CANCELLED => return format!("kernel {name}: earlier work has failed"),
            _ => return format!("kernel {name}: its module's process on the host has ended"),
        };
        let thread = coordinates(failure.thread, self.grid.threads);
        let block = coordinates(failure.block, self.grid.blocks);
        format!("kernel {name}: thread {thread} of block {block} {event}")
    }
}

/// The x, y and z of the thread or the block with this number. No size is zero.
fn coordinates(number: u32, [width, height, _]: [u32; 3]) -> String {
    let row = number / width;
    format!("({}, {}, {})", number % width, row % height, row / height)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_limits_read_as_people_type_them() {
        for text in ["90", " 90 ", "90.0", "90s", "1m 30s", "90000ms"] {
            assert_eq!(parse_time_limit(text), Some(90_000), "{text}");
        }
        for text in ["0", "-1", "nan", "601", "1h", "soon"] {
            assert_eq!(parse_time_limit(text), None, "{text}");
        }
    }
}
