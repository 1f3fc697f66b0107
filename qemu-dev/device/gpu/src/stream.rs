// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A stream: a ring of work, which is carried out in order, and a ring of completions.

use std::time::Duration;

use cnuas_pci::bus::Bus;
use cnuas_pci::pages::LoadedPageLists;
use cnuas_pci::ring::{BrokenRing, InboundRing, OutboundRing};
use cnuas_pci::status::{self, reserved, CommandError};
use cnuas_uapi::abi::cnuas_ring;
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_completion, cnuasgpu_create_stream, cnuasgpu_dependency, cnuasgpu_work,
};
use zerocopy::FromBytes;

use crate::context::{Context, Contexts};
use crate::copy::{CopyEngine, Transfer};
use crate::scheduler::Scheduler;
use crate::{kernels, limits};

/// Why an entry of work failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkError {
    /// The entry is unknown, or has an argument that is out of range.
    BadWork,
    /// The context may not use this address in this way.
    BadAddress(u64),
}

/// Lets work use the checks that commands use.
impl From<CommandError> for WorkError {
    fn from(_: CommandError) -> Self {
        Self::BadWork
    }
}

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
    pub now: Duration,
}

/// How far the stream has come with its present entry.
enum State {
    /// It has none.
    Empty,
    Transferring(Transfer),
    Waiting(cnuasgpu_dependency),
    /// The scheduler has the kernel, which uses the mappings at these addresses.
    Launched(Vec<u64>),
    /// Only the completion is left to write.
    Finished(Result<u64, WorkError>),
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
    /// The stream waits for its doorbell or for its kernel.
    Sleeps,
}

pub struct Stream {
    pub number: u32,
    pub context: u32,
    work: InboundRing<cnuasgpu_work>,
    completions: OutboundRing<cnuasgpu_completion>,
    /// How many entries have completed, wrapping.
    completed: u32,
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

    /// Ends the present entry, which is a launch or a wait.
    pub fn finish(&mut self, outcome: Result<u64, WorkError>) {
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
                let state = self.start(&work, context, engines.scheduler);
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
            State::Launched(_) | State::Broken => Step::Sleeps,
            State::Finished(outcome) => {
                // The rings are of one size, so this one is full only if the driver has overfilled
                // the other.
                if !(self.completions).push(engines.bus, &completion(*outcome, engines.now))? {
                    return Err(BrokenRing);
                }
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
        scheduler: &mut Scheduler,
    ) -> Result<State, WorkError> {
        reserved(&work.reserved)?;
        Ok(match (work.operation, work.kernel) {
            (abi::CNUASGPU_OP_MARK, 0) => State::Finished(arguments(work).map(|()| 0)),
            (abi::CNUASGPU_OP_COPY, 0) => State::Transferring(Transfer::copy(arguments(work)?)),
            (abi::CNUASGPU_OP_FILL, 0) => State::Transferring(Transfer::fill(arguments(work)?)?),
            (abi::CNUASGPU_OP_WAIT, 0) => State::Waiting(arguments(work)?),
            (abi::CNUASGPU_OP_LAUNCH, _) => {
                let (kernel, mappings) = kernels::prepare(work, context)?;
                scheduler.launch(self.number, kernel);
                State::Launched(mappings)
            }
            _ => return Err(WorkError::BadWork),
        })
    }
}

fn completion(outcome: Result<u64, WorkError>, now: Duration) -> cnuasgpu_completion {
    let (status, value) = match outcome {
        Ok(value) => (abi::CNUASGPU_DONE, value),
        Err(WorkError::BadWork) => (abi::CNUASGPU_BAD_WORK, 0),
        Err(WorkError::BadAddress(address)) => (abi::CNUASGPU_BAD_ADDRESS, address),
    };
    cnuasgpu_completion {
        status,
        reserved: [0; 3],
        time: now.as_nanos().try_into().unwrap_or(u64::MAX),
        value,
    }
}
