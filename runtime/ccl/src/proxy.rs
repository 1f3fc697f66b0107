// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The thread that carries out a communicator's calls, one batch after another.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;
use std::thread;

use cnuasdev_client::sys::{CNUASDEV_STREAM_STOP_AT_FAILURE, CNUASDEV_VALUE_FAILED};
use cnuasdev_client::Gpu;
use cnuasgpu_uapi::abi::{self, cnuasgpu_combine};

use crate::call::{Call, Operation, Reduction};
use crate::error::{Error, Result};
use crate::gpu::{wrapped, Mark, OwnStream};
use crate::health::Health;
use crate::lock;
use crate::pipe::{Lane, PipeEnd};
use crate::schedule::{self, Place, Route, Step};
use crate::setup::{Pipes, Side};

/// Calls that start together: those of a group, or a single one.
pub struct Batch {
    pub calls: Vec<Call>,
    /// The earlier work of their streams.
    pub after: Vec<Mark>,
    /// The value of the word `done` for which those streams wait.
    pub number: u32,
}

/// What all lanes share.
pub struct Network {
    pub place: Place,
    pub pipes: Pipes,
    pub health: Arc<Health>,
}

pub struct Proxy {
    pub gpu: Gpu,
    pub network: Network,
    /// The address of the word `done`, and the stream that writes it.
    pub done: usize,
    pub control: OwnStream,
    /// A stream for each lane.
    pub streams: Vec<OwnStream>,
}

impl Proxy {
    /// `unfinished` counts the batches, and falls before the program can see that this one is done.
    pub fn run(&mut self, batch: Batch, unfinished: &AtomicUsize) {
        let health = self.network.health.clone();
        let value = match health.check().and_then(|()| self.run_lanes(&batch)) {
            Ok(()) => wrapped(batch.number),
            Err(error) => {
                health.fail(error);
                // The program may use its buffers again as soon as its streams go on.
                self.streams.iter().for_each(|it| _ = it.synchronize());
                CNUASDEV_VALUE_FAILED
            }
        };
        batch
            .calls
            .iter()
            .for_each(|call| health.count_finished(call.peer()));
        unfinished.fetch_sub(1, Ordering::Release);
        (self.control.store(self.done, value)).unwrap_or_else(|error| health.fail(error));
    }

    fn run_lanes(&mut self, batch: &Batch) -> Result {
        let lanes = lanes(&batch.calls, &self.network.place)?;
        while self.streams.len() < lanes.len() {
            self.streams
                .push(OwnStream::new(self.gpu, CNUASDEV_STREAM_STOP_AT_FAILURE)?);
        }
        let network = &self.network;
        let run = |(calls, stream): (&Vec<Call>, &OwnStream)| {
            // The other lanes may be waiting for something that will now never come.
            (network.run_lane(stream, &batch.after, calls))
                .inspect_err(|it| network.health.fail(it.clone()))
        };
        thread::scope(|scope| {
            let mut lanes = lanes.iter().zip(&self.streams);
            let first = lanes.next();
            let spawn = |lane| thread::Builder::new().spawn_scoped(scope, move || run(lane));
            let others = lanes.map(spawn).collect::<std::io::Result<Vec<_>>>();
            let others = others.inspect_err(|it| network.health.fail(Error::system(it)))?;
            first.map_or(Ok(()), run)?;
            let mut outcomes = others
                .into_iter()
                .map(|it| it.join().map_err(|_| Error::system("a thread has failed")));
            outcomes.try_for_each(|it| it?)
        })
    }
}

/// Sorts a batch's calls into lanes, which must not wait for each other: one for the collectives,
/// and one for each peer and direction.
fn lanes(calls: &[Call], place: &Place) -> Result<Vec<Vec<Call>>> {
    let has_peers = calls.iter().any(|it| it.peer().is_some());
    let mut lanes = BTreeMap::<_, Vec<Call>>::new();
    let mut add = |call: Call| {
        let is_send = matches!(call.operation, Operation::Send { .. });
        lanes.entry((call.peer(), is_send)).or_default().push(call);
    };
    for &call in calls {
        if call.operation != Operation::AllToAll || !has_peers {
            add(call);
            continue;
        }
        // It shares the pipes to the peers with the sends and the receives.
        for peer in 0..place.ring.len() {
            let (send, receive) = (
                call.send + peer * call.size(),
                call.receive + peer * call.size(),
            );
            add(Call {
                operation: Operation::Send { peer },
                send,
                ..call
            });
            add(Call {
                operation: Operation::Receive { peer },
                receive,
                ..call
            });
        }
    }
    let [receives, sends] =
        [false, true].map(|it| lanes.remove(&(Some(place.rank), it)).unwrap_or_default());
    if !sends
        .iter()
        .map(Call::size)
        .eq(receives.iter().map(Call::size))
    {
        return Err(Error::usage(
            "a rank's send to itself needs a receive of its size in the same group",
        ));
    }
    let to_itself = sends.iter().zip(&receives).map(|(it, receive)| Call {
        receive: receive.receive,
        ..*it
    });
    let to_itself = Some(Vec::from_iter(to_itself)).filter(|it| !it.is_empty());
    Ok(lanes.into_values().chain(to_itself).collect())
}

impl Network {
    fn run_lane(&self, stream: &OwnStream, after: &[Mark], calls: &[Call]) -> Result {
        after.iter().try_for_each(|mark| stream.wait_for(mark.0))?;
        let lane = Lane {
            stream,
            alarm: self.health.alarm(),
        };
        for call in calls {
            if call.peer() == Some(self.place.rank) {
                (call.count != 0)
                    .then(|| stream.copy(call.receive, call.send, call.size()))
                    .transpose()?;
                continue;
            }
            for (step, size) in schedule::steps(call, &self.place) {
                self.take_step(lane, call, step, size)?;
            }
        }
        Ok(stream.synchronize()?)
    }

    fn take_step(&self, lane: Lane, call: &Call, step: Step, size: usize) -> Result {
        match step {
            Step::Copy { to, from } => lane.stream.copy(to, from, size),
            Step::Send { route, from } => {
                self.at(Side::Sending, route, |end| end.send(lane, from, size))
            }
            Step::Receive { route, to } => self.at(Side::Receiving, route, |end| {
                end.receive(lane, size, |slot| lane.stream.copy(to, slot, size))
            }),
            Step::Combine {
                reduction,
                own,
                to,
                is_last,
            } => {
                let divides = is_last && reduction == Reduction::Average;
                let divisor = if divides { self.place.ring.len() } else { 1 };
                let arguments = |slot: usize| cnuasgpu_combine {
                    x: slot as u64,
                    y: own as u64,
                    result: to as u64,
                    count: (size / call.element.size()) as u64,
                    element: call.element.0,
                    operation: match reduction {
                        Reduction::Sum | Reduction::Average => abi::CNUASGPU_COMBINE_SUM,
                        Reduction::Product => abi::CNUASGPU_COMBINE_PRODUCT,
                        Reduction::Max => abi::CNUASGPU_COMBINE_MAX,
                        Reduction::Min => abi::CNUASGPU_COMBINE_MIN,
                    },
                    divisor: divisor.try_into().unwrap_or(0),
                    reserved: 0,
                };
                let combine = |slot| {
                    Ok(lane
                        .stream
                        .launch(abi::CNUASGPU_KERNEL_COMBINE, &arguments(slot), None)?)
                };
                self.at(Side::Receiving, Route::Ring, |end| {
                    end.receive(lane, size, combine)
                })
            }
        }
    }

    fn at(&self, side: Side, route: Route, work: impl FnOnce(&mut PipeEnd) -> Result) -> Result {
        let end = self.pipes.get(&(side, route));
        let mut end = lock(end.ok_or_else(|| Error::system("there is no way to that rank"))?);
        let action = if side == Side::Sending {
            "sending to"
        } else {
            "receiving from"
        };
        work(&mut end).map_err(|it| it.during(format_args!("{action} rank {}", end.peer)))
    }
}
