// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two rings of a stream: queuing work, and waiting for its completions.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use cnuas_uapi::ring::{Arm, Consumer, Geometry, Producer};
use cnuasgpu_uapi::abi::{self, cnuasgpu_completion, cnuasgpu_dependency, cnuasgpu_work};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::lock;
use crate::module::Launch;
use crate::pages::Pages;

/// How many entries can be outstanding. A call that would queue more waits for room.
const ENTRIES: u32 = 256;

/// An entry's place in its stream. The entry is complete once the stream has made this many
/// completions.
pub type Ticket = u64;

/// Where to put the completion of an entry whose time or result is wanted.
pub type Receipt = Arc<OnceLock<cnuasgpu_completion>>;

/// What is kept about an entry until it completes.
pub enum Note {
    Receipt(Receipt),
    Launch(Launch),
}

/// Makes an entry of work.
pub fn work(
    operation: u32,
    arguments: &(impl IntoBytes + Immutable + ?Sized),
) -> Result<cnuasgpu_work> {
    let mut work = cnuasgpu_work::new_zeroed();
    work.operation = operation;
    let fits = arguments.write_to_prefix(&mut work.arguments).is_ok();
    fits.then_some(work).ok_or(Error::InvalidValue)
}

/// The result of a completed entry, or its failure.
pub fn outcome(completion: &cnuasgpu_completion) -> Result<u64> {
    match completion.status {
        abi::CNUASGPU_DONE => Ok(completion.value),
        abi::CNUASGPU_BAD_ADDRESS | abi::CNUASGPU_THREAD_BAD_ADDRESS => Err(Error::IllegalAddress),
        abi::CNUASGPU_CANCELLED => Err(Error::Cancelled),
        abi::CNUASGPU_NO_RESOURCES => Err(Error::OutOfMemory),
        abi::CNUASGPU_BAD_MODULE => Err(Error::InvalidImage),
        abi::CNUASGPU_NO_RUNNER => Err(Error::NotSupported),
        abi::CNUASGPU_LINK_DOWN | abi::CNUASGPU_NO_ANSWER => Err(Error::LinkDown),
        abi::CNUASGPU_REFUSED => Err(Error::NotExported),
        abi::CNUASGPU_THREAD_TIMEOUT => Err(Error::LaunchTimeout),
        abi::CNUASGPU_THREAD_DIVERGED.. => Err(Error::LaunchFailed),
        _ => Err(Error::InvalidValue),
    }
}

struct Queue {
    work: Producer<Pages>,
    completions: Consumer<Pages, cnuasgpu_completion>,
    submitted: Ticket,
    completed: Ticket,
    /// In the order of their tickets.
    notes: VecDeque<(Ticket, Note)>,
    /// The first failure that no call has returned yet, with the message about its kernel.
    failure: Option<(Error, Option<String>)>,
    /// The driver's count of interrupts, when it was last seen.
    interrupts: u32,
}

impl Queue {
    /// Takes the completions that have come.
    fn poll(&mut self) {
        while let Some(oldest) = self.work.oldest()
            && let Some(completion) = self.completions.pop()
            && self.work.retire(oldest)
        {
            self.completed += 1;
            let note = self.notes.pop_front_if(|it| it.0 == self.completed);
            let launch = match note.map(|it| it.1) {
                Some(Note::Receipt(receipt)) => {
                    receipt.get_or_init(|| completion);
                    None
                }
                Some(Note::Launch(launch)) => Some(launch),
                None => None,
            };
            if let (None, Err(error)) = (&self.failure, outcome(&completion)) {
                self.failure = Some((error, launch.map(|it| it.describe(&completion))));
            }
        }
    }
}

/// A stream in the GPU. Dropping this destroys it.
pub struct StreamRings {
    driver: Arc<dyn Driver>,
    number: u32,
    /// Never held while a thread sleeps.
    queue: Mutex<Queue>,
}

impl StreamRings {
    pub fn new(driver: Arc<dyn Driver>) -> Result<Self> {
        let shapes = Geometry::of::<cnuasgpu_work>(ENTRIES);
        let shapes = shapes.zip(Geometry::of::<cnuasgpu_completion>(ENTRIES));
        let (work_shape, completion_shape) = shapes.ok_or(Error::InvalidValue)?;
        let work = Pages::allocate(work_shape.bytes())?;
        let completions = Pages::allocate(completion_shape.bytes())?;
        Ok(Self {
            number: driver.create_stream(&work, &completions, ENTRIES)?,
            driver,
            queue: Mutex::new(Queue {
                work: Producer::new(work, work_shape),
                completions: Consumer::new(completions, completion_shape),
                submitted: 0,
                completed: 0,
                notes: VecDeque::new(),
                failure: None,
                interrupts: 0,
            }),
        })
    }

    fn polled(&self) -> MutexGuard<'_, Queue> {
        let mut queue = lock(&self.queue);
        queue.poll();
        queue
    }

    /// Queues `work`.
    pub fn submit(&self, work: &cnuasgpu_work, note: Option<Note>) -> Result<Ticket> {
        let mut queue = self.polled();
        while queue.work.outstanding() == ENTRIES {
            let oldest = queue.completed + 1;
            drop(queue);
            self.wait_for(oldest)?;
            queue = self.polled();
        }
        let mut entry = queue.work.entry().ok_or(Error::System)?;
        entry.write(0, work).ok_or(Error::System)?;
        entry.commit();
        queue.submitted += 1;
        let mut outcome = Ok(queue.submitted);
        let ticket = queue.submitted;
        queue.notes.extend(note.map(|it| (ticket, it)));
        (queue.work).publish(|| outcome = self.driver.ring_doorbell(self.number).map(|()| ticket));
        outcome
    }

    /// The ticket of the last entry that has been queued.
    pub fn last_ticket(&self) -> Ticket {
        lock(&self.queue).submitted
    }

    /// The entry that makes another stream wait for `ticket`, unless that has completed.
    pub fn dependency(&self, ticket: Ticket) -> Option<cnuasgpu_work> {
        let dependency = cnuasgpu_dependency {
            stream: self.number,
            #[allow(
                clippy::cast_possible_truncation,
                reason = "the device counts in 32 bits"
            )]
            completions: ticket as u32,
        };
        let is_pending = self.polled().completed < ticket;
        is_pending.then(|| work(abi::CNUASGPU_OP_WAIT, &dependency).ok())?
    }

    /// Fails with [`Error::NotReady`] if the entry has yet to complete.
    pub fn query(&self, ticket: Ticket) -> Result {
        if self.polled().completed >= ticket {
            return Ok(());
        }
        // A program that polls must learn of a lost GPU too.
        self.driver.wait(0, abi::CNUASGPU_WAIT_NONBLOCK)?;
        Err(Error::NotReady)
    }

    /// Sleeps until the entry has completed.
    pub fn wait_for(&self, ticket: Ticket) -> Result {
        loop {
            let mut queue = self.polled();
            if queue.completed >= ticket {
                return Ok(());
            }
            // The count is older than the arming, so the interrupt that follows must change it.
            let seen = queue.interrupts;
            if !queue.completions.arm(Arm::Next) {
                drop(queue);
                let count = self.driver.wait(seen, 0)?;
                lock(&self.queue).interrupts = count;
            }
        }
    }

    /// Sleeps until all that has been queued so far has completed.
    pub fn drain(&self) -> Result {
        self.wait_for(self.last_ticket())
    }

    /// Returns the first failure since the last call. That of a kernel is also printed, because few
    /// programs print more than an error's name.
    pub fn take_failure(&self) -> Result {
        let failure = lock(&self.queue).failure.take();
        match failure {
            None => Ok(()),
            Some((error, None)) => Err(error),
            Some((error, Some(message))) => {
                let _ = io::stderr().write_all(format!("cnuasgpu: {message}\n").as_bytes());
                Err(error.because(message))
            }
        }
    }
}

impl Drop for StreamRings {
    fn drop(&mut self) {
        // This fails only if the GPU is lost, and has then forgotten the stream.
        let _ = self.driver.destroy_stream(self.number);
    }
}
