// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All streams, and the order in which they take turns.

use std::collections::{BTreeMap, BTreeSet};

use cnuas_pci::bus::Bus;
use cnuas_pci::status::{CommandError, Result};
use cnuasgpu_uapi::abi::cnuasgpu_dependency;

use crate::command::vacancy;
use crate::limits;
use crate::scheduler::Scheduler;
use crate::stream::{Engines, Step, Stream, WorkError};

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

    /// Notes that the kernel of the stream `number` has ended.
    pub fn finish_launch(&mut self, number: u32, result: u64) {
        if let Some(stream) = self.streams.get_mut(&number) {
            stream.finish(Ok(result));
            self.ready.insert(number);
        }
    }

    /// Fails the kernels that use the mapping which `context` has had at `address`.
    pub fn fail_launches_on(&mut self, context: u32, address: u64, scheduler: &mut Scheduler) {
        for stream in self.streams.values_mut() {
            if stream.context == context && stream.has_launched_on(address) {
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
