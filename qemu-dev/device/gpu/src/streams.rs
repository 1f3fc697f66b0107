// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All streams, and the order in which they take turns.

use std::collections::{BTreeMap, BTreeSet};

use cnuas_pci::bus::Bus;
use cnuas_pci::status::{CommandError, Result};
use cnuasgpu_uapi::abi::cnuasgpu_dependency;

use crate::command::vacancy;
use crate::failure::{Outcome, WorkError};
use crate::limits;
use crate::scheduler::Scheduler;
use crate::stream::{Engines, Step, Stream};

/// The most steps in one turn.
const STEPS: usize = 256;

#[derive(Default)]
pub struct Streams {
    streams: BTreeMap<u32, Stream>,
    /// The streams that can take a step. They do so in a circle, in the order of their numbers.
    ready: BTreeSet<u32>,
    /// Where in that circle to go on.
    next: u32,
    /// A pair for each stream that waits: the number of the stream that it waits for, and its own.
    waiters: BTreeSet<(u32, u32)>,
    /// The streams that wait for a word of memory.
    watchers: BTreeSet<u32>,
}

impl Streams {
    pub fn insert(&mut self, stream: Stream) -> Result {
        let number = stream.number;
        vacancy(&mut self.streams, number, limits::STREAMS)?.insert(stream);
        // Its first step finds the ring empty, and asks for a doorbell.
        self.ready.insert(number);
        Ok(())
    }

    pub fn remove(&mut self, number: u32) -> Result {
        self.streams.remove(&number).ok_or(CommandError::NoObject)?;
        self.waiters.retain(|&(_, waiter)| waiter != number);
        self.wake_waiters_of(number);
        self.watchers.remove(&number);
        self.ready.remove(&number);
        Ok(())
    }

    pub fn has_any_of(&self, context: u32) -> bool {
        self.streams.values().any(|it| it.context == context)
    }

    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn doorbell(&mut self, number: u32) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.doorbell();
            self.ready.insert(number);
        }
    }

    /// Has the streams that wait for a word of memory read it again.
    pub fn wake_watchers(&mut self) {
        self.ready.extend(std::mem::take(&mut self.watchers));
    }

    /// Notes that the task or the copy on the link of the stream `number` has ended.
    pub fn finish(&mut self, number: u32, outcome: Outcome) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.finish(outcome);
            self.ready.insert(number);
        }
    }

    /// Takes the mapping which `context` has had at `address` away from its work. A fixed kernel
    /// that uses the mapping fails. A loadable kernel loses it after its present step.
    pub fn withdraw(&mut self, context: u32, address: u64, scheduler: &mut Scheduler) {
        self.wake_watchers();
        for stream in self.streams.values_mut().filter(|it| it.context == context) {
            scheduler.fence_grid(stream.number);
            if stream.has_launched_on(address) {
                scheduler.abandon(stream.number);
                stream.finish(Err(WorkError::BadAddress(address)));
                self.ready.insert(stream.number);
            }
        }
    }

    /// Runs the streams for one turn, and returns whether the driver wants an interrupt.
    ///
    /// The turn ends with the first step that moves data. So the copy's completion gets the time of
    /// a later turn, and follows any writes that the copy has left pending.
    pub fn run(&mut self, engines: &mut Engines<impl Bus>) -> bool {
        let mut wants_interrupt = false;
        for _ in 0..STEPS {
            let mut circle = self.ready.range(self.next..).chain(&self.ready);
            let Some(stream) = circle.next().and_then(|it| self.streams.get_mut(it)) else {
                break;
            };
            let (number, context) = (stream.number, stream.context);
            self.next = number.wrapping_add(1);
            match stream.step(engines) {
                Step::Continue => {}
                Step::Copied => break,
                Step::Completed { is_armed } => {
                    wants_interrupt |= is_armed;
                    self.wake_waiters_of(number);
                    self.wake_watchers();
                }
                Step::Watches => {
                    self.ready.remove(&number);
                    self.watchers.insert(number);
                }
                Step::Waits(dependency) => self.wait(number, context, dependency),
                Step::Sleeps => drop(self.ready.remove(&number)),
            }
        }
        wants_interrupt
    }

    /// Ends the wait of the stream `number` if `dependency` is met, and else puts the stream aside.
    fn wait(&mut self, number: u32, context: u32, dependency: cnuasgpu_dependency) {
        // Another context's stream counts as destroyed, so that nothing can be learned about it.
        let other = self.streams.get(&dependency.stream);
        let other = other.filter(|other| other.context == context);
        if other.is_some_and(|other| !other.has_completed(dependency.completions)) {
            self.ready.remove(&number);
            self.waiters.insert((dependency.stream, number));
        } else if let Some(stream) = self.streams.get_mut(&number) {
            stream.finish(Ok(0));
        }
    }

    fn wake_waiters_of(&mut self, number: u32) {
        let pairs = (number, 0)..=(number, u32::MAX);
        let waiters = self.waiters.extract_if(pairs, |_| true);
        self.ready.extend(waiters.map(|(_, waiter)| waiter));
    }
}
