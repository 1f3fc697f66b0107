// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A stream: a ring of work, which is carried out in order, and a ring of completions.

use std::time::Duration;

use cnuas_pci::bus::Bus;
use cnuas_pci::pages::LoadedPageLists;
use cnuas_pci::ring::{BrokenRing, InboundRing, OutboundRing};
use cnuas_pci::status::{self, require, reserved};
use cnuas_uapi::abi::cnuas_ring;
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_completion, cnuasgpu_create_stream, cnuasgpu_dependency, cnuasgpu_value,
    cnuasgpu_work,
};
use vm_memory::Bytes;
use zerocopy::FromBytes;

use crate::context::{Context, Contexts};
use crate::copy::{CopyEngine, Transfer};
use crate::failure::{completion, Outcome, WorkError};
use crate::link::{Direction, Link};
use crate::modules::Modules;
use crate::scheduler::{Scheduler, Task};
use crate::{kernels, limits};

/// Decodes the arguments of an entry. The bytes after them must be zero.
pub fn arguments<T: FromBytes>(work: &cnuasgpu_work) -> Result<T, WorkError> {
    let (arguments, rest) = T::read_from_prefix(&work.arguments).map_err(|_| WorkError::BadWork)?;
    reserved(rest)?;
    Ok(arguments)
}

/// The parts of the GPU that carry work out.
pub struct Engines<'a, B> {
    pub bus: &'a mut B,
    pub contexts: &'a Contexts,
    pub copies: &'a mut CopyEngine,
    pub scheduler: &'a mut Scheduler,
    pub modules: &'a mut Modules,
    pub link: &'a mut Link,
    pub now: Duration,
}

/// How far the stream has come with its present entry.
enum State {
    /// It has none.
    Empty,
    Transferring(Transfer),
    Waiting(cnuasgpu_dependency),
    Watching(cnuasgpu_value),
    /// The scheduler has the task, which fails if one of the mappings at these addresses goes.
    Launched(Vec<u64>),
    /// The link has the copy.
    OnLink,
    /// Only the completion is left to write.
    Finished(Outcome),
    /// The driver has broken the rules of a ring, and the stream does nothing more.
    Broken,
}

/// What one step of a stream has led to.
pub enum Step {
    /// The stream can take another step.
    Continue,
    /// Like `Continue`, but the step has moved data, and so has taken time.
    Copied,
    /// Like `Continue`, and an entry has completed. The driver may want an interrupt for that.
    Completed { is_armed: bool },
    /// The stream waits for another one.
    Waits(cnuasgpu_dependency),
    /// The stream waits for a word of memory to change.
    Watches,
    /// The stream waits for its doorbell, its kernel or the link.
    Sleeps,
}

pub struct Stream {
    pub number: u32,
    pub context: u32,
    work: InboundRing<cnuasgpu_work>,
    completions: OutboundRing<cnuasgpu_completion>,
    /// How many entries have completed, wrapping.
    completed: u32,
    /// Whether the last of them has failed.
    has_failed: bool,
    state: State,
}

impl Stream {
    /// Takes the page lists of `CREATE_STREAM`, and checks the rings.
    pub fn new(
        lists: &mut LoadedPageLists,
        request: &cnuasgpu_create_stream,
    ) -> status::Result<Self> {
        let ring = |list, entry_size: usize| cnuas_ring {
            list,
            entries: request.entries,
            entry_size: entry_size.try_into().unwrap_or(0),
            reserved: request.reserved,
        };
        let work = ring(request.work_list, size_of::<cnuasgpu_work>());
        let work = InboundRing::new(lists, &work, limits::STREAM_ENTRIES);
        let completions = ring(request.completion_list, size_of::<cnuasgpu_completion>());
        let completions = OutboundRing::new(lists, &completions, limits::STREAM_ENTRIES);
        Ok(Self {
            number: request.stream,
            context: request.context,
            work: work?,
            completions: completions?,
            completed: 0,
            has_failed: false,
            state: State::Empty,
        })
    }

    pub fn doorbell(&mut self) {
        self.work.doorbell();
    }

    /// Whether the stream has made `completions` completions, modulo 2^32.
    pub fn has_completed(&self, completions: u32) -> bool {
        self.completed.wrapping_sub(completions).cast_signed() >= 0
    }

    /// Whether the stream's kernel uses the mapping at `address`.
    pub fn has_launched_on(&self, address: u64) -> bool {
        matches!(&self.state, State::Launched(mappings) if mappings.contains(&address))
    }

    /// Ends the present entry, which is a launch, a wait or a copy on the link.
    pub fn finish(&mut self, outcome: Outcome) {
        self.state = State::Finished(outcome);
    }

    /// Does the next bounded piece of work.
    pub fn step(&mut self, engines: &mut Engines<impl Bus>) -> Step {
        self.try_step(engines).unwrap_or_else(|BrokenRing| {
            self.state = State::Broken;
            Step::Sleeps
        })
    }

    fn try_step(&mut self, engines: &mut Engines<impl Bus>) -> Result<Step, BrokenRing> {
        let context = engines.contexts.get(self.context).map_err(|_| BrokenRing)?;
        Ok(match &mut self.state {
            State::Empty => {
                let Some((_, work)) = self.work.pop_or_ask(engines.bus)? else {
                    return Ok(Step::Sleeps);
                };
                let state = self.start(&work, context, engines);
                self.state = state.unwrap_or_else(|error| State::Finished(Err(error)));
                Step::Continue
            }
            State::Transferring(transfer) => {
                let outcome = engines.copies.run(engines.bus, context, transfer);
                if outcome.is_err() || transfer.is_done() {
                    self.finish(outcome.map(|()| 0));
                }
                Step::Copied
            }
            State::Waiting(dependency) => Step::Waits(*dependency),
            State::Watching(wanted) => match has_reached(context, wanted) {
                Ok(false) => Step::Watches,
                outcome => {
                    self.finish(outcome.map(|_| 0));
                    Step::Continue
                }
            },
            State::Launched(_) | State::OnLink | State::Broken => Step::Sleeps,
            State::Finished(outcome) => {
                // The rings are of one size, so this one is full only if the driver has overfilled
                // the other.
                if !(self.completions).push(engines.bus, &completion(*outcome, engines.now))? {
                    return Err(BrokenRing);
                }
                self.has_failed = outcome.is_err();
                (self.completed, self.state) = (self.completed.wrapping_add(1), State::Empty);
                let is_armed = self.completions.disarm(engines.bus, false)?;
                Step::Completed { is_armed }
            }
        })
    }

    fn start(
        &self,
        work: &cnuasgpu_work,
        context: &Context,
        engines: &mut Engines<impl Bus>,
    ) -> Result<State, WorkError> {
        reserved(&[work.reserved, work.flags & !abi::CNUASGPU_WORK_DEPENDENT])?;
        require(work.kernel == 0 || work.operation == abi::CNUASGPU_OP_LAUNCH)?;
        if self.has_failed && work.flags & abi::CNUASGPU_WORK_DEPENDENT != 0 {
            return Err(WorkError::Cancelled);
        }
        let (modules, link) = (&mut *engines.modules, &mut *engines.link);
        let done = |()| State::Finished(Ok(0));
        let mut launch = |task, mappings| {
            engines.scheduler.launch(self.number, task);
            State::Launched(mappings)
        };
        Ok(match work.operation {
            abi::CNUASGPU_OP_MARK => done(arguments(work)?),
            abi::CNUASGPU_OP_COPY => State::Transferring(Transfer::copy(arguments(work)?)),
            abi::CNUASGPU_OP_FILL => State::Transferring(Transfer::fill(arguments(work)?)?),
            abi::CNUASGPU_OP_WAIT => State::Waiting(arguments(work)?),
            abi::CNUASGPU_OP_WAIT_VALUE => State::Watching(arguments(work)?),
            abi::CNUASGPU_OP_LAUNCH => {
                let (kernel, mappings) = kernels::prepare(work, context)?;
                launch(Task::Fixed(kernel), mappings)
            }
            abi::CNUASGPU_OP_LOAD_MODULE => {
                let load = modules.load(engines.bus, context, arguments(work)?)?;
                launch(Task::Load(load), Vec::new())
            }
            abi::CNUASGPU_OP_UNLOAD_MODULE => done(modules.unload(context, arguments(work)?)?),
            abi::CNUASGPU_OP_LAUNCH_GRID => {
                let grid = modules.launch(context, arguments(work)?)?;
                launch(Task::Grid(Box::new(grid)), Vec::new())
            }
            abi::CNUASGPU_OP_LINK_EXPORT => done(link.exports.add(context, arguments(work)?)?),
            abi::CNUASGPU_OP_LINK_REVOKE => done(link.exports.revoke(context, arguments(work)?)?),
            abi::CNUASGPU_OP_LINK_WRITE | abi::CNUASGPU_OP_LINK_READ => {
                let direction = match work.operation {
                    abi::CNUASGPU_OP_LINK_WRITE => Direction::Write,
                    _ => Direction::Read,
                };
                link.start_copy(
                    self.number,
                    context,
                    direction,
                    arguments(work)?,
                    engines.now,
                )?;
                State::OnLink
            }
            _ => return Err(WorkError::BadWork),
        })
    }
}

/// Whether the word of a `WAIT_VALUE` has reached its value.
fn has_reached(context: &Context, wanted: &cnuasgpu_value) -> Result<bool, WorkError> {
    const FAILED: u32 = 1 << abi::CNUASGPU_VALUE_BITS;
    require(wanted.reserved == 0 && wanted.value < FAILED && wanted.address.is_multiple_of(4))?;
    let word = context.device_slice(wanted.address, 4)?.read_obj::<u32>(0);
    match word.or(Err(WorkError::BadAddress(wanted.address)))? {
        FAILED.. => Err(WorkError::Cancelled),
        word => Ok(word.wrapping_sub(wanted.value) % FAILED < FAILED / 2),
    }
}
