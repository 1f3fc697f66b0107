// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs one kernel over its grid, a block at a time.
//!
//! A kernel without barriers is a single call, with the loops over blocks and threads inside the
//! object. With barriers, each thread of a block is a coroutine, and runs to its next barrier in
//! turn. The order is always the same, and so are the results.

use std::future::Future;
use std::iter;
use std::ops::Range;
use std::pin::{pin, Pin};
use std::task::Poll;
use std::time::Duration;

use cnuas_gpu::runner_protocol::{PAUSED, RESUME};
use cnuasgpu_uapi::abi::{self, cnuasgpu_completion, cnuasgpu_grid};
use rustix::time::{clock_gettime, ClockId};
use wasmtime::{Error, Result, Trap};

use crate::address_space::AddressSpace;
use crate::channel::{Channel, NextRequest};
use crate::imports::Arrival;
use crate::program::{poll, GpuThread, Program};
use crate::status;
use crate::ticker::Ticker;

pub enum Ending {
    Completed(cnuasgpu_completion),
    /// The GPU has sent this while the launch was paused.
    Abandoned(NextRequest),
}

/// Why a launch has ended early.
enum Stop {
    /// With the address of the fault, if there was one.
    Trapped(Error, u64),
    TimedOut,
    /// A thread has not come to the barrier at this line.
    Diverged(u32),
    Abandoned(Result<NextRequest>),
}

/// The numbers of a block and of one of its threads.
type Position = (u32, u32);

pub fn run(program: &mut Program, grid: &cnuasgpu_grid, channel: &mut Channel) -> Result<Ending> {
    let (blocks, threads) = (grid.blocks.iter().product(), grid.threads.iter().product());
    let kernel = program.object.kernels.get(grid.kernel as usize);
    let (Some(kernel), Some(first)) = (kernel, program.threads.first_mut()) else {
        return Ok(Ending::Completed(status(abi::CNUASGPU_BAD_WORK)));
    };
    program.memory.write_launch_record(*grid)?;
    let mut steps = Steps {
        ticker: &program.ticker,
        arrival: &program.arrival,
        memory: &program.memory,
        channel,
        deadline: processor_time() + Duration::from_millis(grid.time_limit_ms.into()),
    };
    program.ticker.begin_step();
    let stopped = if kernel.has_barrier {
        let team = program
            .threads
            .get_mut(..threads as usize)
            .unwrap_or_default();
        (0..blocks).try_for_each(|block| steps.run_block(&kernel.name, block, team))
    } else {
        let outcome = steps.advance(pin!(first.run(&kernel.name, 0..blocks, 0..threads)));
        let ([width, ..], at) = (grid.threads, program.memory.position()?);
        let start = at.row.min(threads / width - 1) * width;
        let noted = (at.block.min(blocks - 1), start + at.x.min(width - 1));
        (outcome.map(drop))
            .map_err(|stop| steps.blame(&kernel.name, first, stop, noted, start..start + width))
    };
    let Err((stop, (block, thread))) = stopped else {
        return Ok(Ending::Completed(status(abi::CNUASGPU_DONE)));
    };
    let stack = if kernel.has_barrier { thread } else { 0 };
    let (status, value) = match stop {
        Stop::Abandoned(next) => return next.map(Ending::Abandoned),
        Stop::TimedOut => (abi::CNUASGPU_THREAD_TIMEOUT, 0),
        Stop::Diverged(line) => (abi::CNUASGPU_THREAD_DIVERGED, line.into()),
        Stop::Trapped(error, fault) => describe(&error, fault, stack),
    };
    Ok(Ending::Completed(cnuasgpu_completion {
        status,
        block,
        thread,
        value,
        ..Default::default()
    }))
}

/// The status and the value for a trap of the thread that has the stack with the number `stack`.
fn describe(error: &Error, fault: u64, stack: u32) -> (u32, u64) {
    let status = match error.downcast_ref() {
        Some(Trap::MemoryOutOfBounds) if !AddressSpace::is_below_stack(stack, fault) => {
            return (abi::CNUASGPU_THREAD_BAD_ADDRESS, fault);
        }
        Some(Trap::MemoryOutOfBounds | Trap::StackOverflow) => abi::CNUASGPU_THREAD_STACK_OVERFLOW,
        Some(Trap::IntegerDivisionByZero | Trap::IntegerOverflow) => {
            abi::CNUASGPU_THREAD_BAD_DIVISION
        }
        Some(Trap::HeapMisaligned) => abi::CNUASGPU_THREAD_MISALIGNED,
        Some(_) => abi::CNUASGPU_THREAD_TRAP,
        None => abi::CNUASGPU_NO_RESOURCES,
    };
    (status, 0)
}

/// A busy host slows a kernel, but cannot make it exceed a limit on this clock.
fn processor_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}

/// Cuts a launch into steps, between which the GPU has its turn.
struct Steps<'a> {
    ticker: &'a Ticker,
    arrival: &'a Arrival,
    memory: &'a AddressSpace,
    channel: &'a mut Channel,
    /// In processor time.
    deadline: Duration,
}

impl Steps<'_> {
    /// Runs a thread to its next barrier, and returns that barrier's line, or `None` at its end.
    fn advance(
        &mut self,
        mut thread: Pin<&mut impl Future<Output = Result<()>>>,
    ) -> Result<Option<u32>, Stop> {
        loop {
            if self.ticker.is_step_over() {
                self.pause()?;
            }
            match (poll(thread.as_mut()), self.arrival.replace(None)) {
                (Poll::Ready(Ok(())), _) => return Ok(None),
                (Poll::Ready(Err(trap)), _) => {
                    return Err(Stop::Trapped(trap, self.memory.take_fault()))
                }
                (Poll::Pending, Some(line)) => return Ok(Some(line)),
                (Poll::Pending, None) => {}
            }
        }
    }

    fn pause(&mut self) -> Result<(), Stop> {
        if processor_time() > self.deadline {
            return Err(Stop::TimedOut);
        }
        let answered = self.channel.answer(status(PAUSED));
        match answered.and_then(|()| self.channel.next_request()) {
            Ok(Some((RESUME, _))) => self.ticker.begin_step(),
            other => return Err(Stop::Abandoned(other)),
        }
        Ok(())
    }

    /// Finds the thread that has made a kernel without barriers trap. Where the compiler runs
    /// several threads at once with SIMD, the entry point has noted only their row. So the `noted`
    /// thread and then the others of the `row` run again, one by one, until one traps alike.
    fn blame(
        &mut self,
        kernel: &str,
        instance: &mut GpuThread,
        stop: Stop,
        (block, noted): Position,
        row: Range<u32>,
    ) -> (Stop, Position) {
        let symptom = |stop: &Stop| match stop {
            Stop::Trapped(error, fault) => Some((*error.downcast_ref::<Trap>()?, *fault)),
            _ => None,
        };
        for thread in iter::once(noted)
            .chain(row)
            .filter(|_| symptom(&stop).is_some())
        {
            match self.advance(pin!(instance.run(
                kernel,
                block..block + 1,
                thread..thread + 1
            ))) {
                Err(again) if symptom(&again) == symptom(&stop) => return (again, (block, thread)),
                Err(abandoned @ Stop::Abandoned(_)) => return (abandoned, (block, noted)),
                Err(Stop::TimedOut) => break,
                _ => {}
            }
        }
        (stop, (block, noted))
    }

    fn run_block(
        &mut self,
        kernel: &str,
        block: u32,
        team: &mut [GpuThread],
    ) -> Result<(), (Stop, Position)> {
        let start =
            |(it, n): (_, u32)| Box::pin(GpuThread::run(it, kernel, block..block + 1, n..n + 1));
        let mut threads = Vec::from_iter(team.iter_mut().zip(0..).map(start));
        loop {
            // Where the block's first thread has stopped. All others must stop there too.
            let mut first = None;
            for (thread, number) in threads.iter_mut().zip(0..) {
                let place = self.advance(thread.as_mut());
                let place = place.map_err(|stop| (stop, (block, number)))?;
                match (*first.get_or_insert(place), place) {
                    (expected, actual) if expected == actual => {}
                    (Some(line), _) => return Err((Stop::Diverged(line), (block, number))),
                    (None, line) => return Err((Stop::Diverged(line.unwrap_or(0)), (block, 0))),
                }
            }
            if first.flatten().is_none() {
                return Ok(());
            }
        }
    }
}
