// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs all ranks' steps in a random order, on bytes, through pipes as small as the real ones.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::*;
use crate::call::Element;
use crate::layout::SLOTS;

const SEND: usize = 0;
const RECEIVE: usize = 1000;
const SCRATCH: usize = 2000;

/// Returns each rank's memory afterwards.
fn run(calls: &[Call], mut memories: Vec<Vec<u8>>, random: &mut Rng) -> Vec<Vec<u8>> {
    let mut order = Vec::from_iter(0..calls.len());
    random.shuffle(&mut order);
    let place = |rank| {
        let mut ring = order.clone();
        ring.rotate_left(order.iter().position(|&it| it == rank).unwrap());
        Place {
            rank,
            ring,
            ring_chunk: 8,
            peer_chunk: 16,
            scratch: SCRATCH,
        }
    };
    let places = Vec::from_iter((0..calls.len()).map(place));
    let queue = |(call, place)| VecDeque::from(steps(call, place));
    let mut queues = Vec::from_iter(calls.iter().zip(&places).map(queue));
    let mut pipes = BTreeMap::<_, VecDeque<Vec<u8>>>::new();
    loop {
        // A pipe is known by its receiver, and by the route on which that has it.
        let pipe_of = |rank: usize, step| match step {
            Step::Send {
                route: Route::Ring, ..
            } => (places[rank].ring[1], Route::Ring),
            Step::Send {
                route: Route::Peer(peer),
                ..
            } => (peer, Route::Peer(rank)),
            Step::Receive { route, .. } => (rank, route),
            _ => (rank, Route::Ring),
        };
        let can_go = |&rank: &usize| {
            queues[rank].front().is_some_and(|&(step, _)| {
                let waiting = pipes.get(&pipe_of(rank, step)).map_or(0, VecDeque::len);
                match step {
                    Step::Copy { .. } => true,
                    Step::Send { .. } => waiting < SLOTS as usize,
                    _ => waiting > 0,
                }
            })
        };
        let Some(rank) = random.choice(Vec::from_iter((0..calls.len()).filter(can_go))) else {
            assert!(queues.iter().all(VecDeque::is_empty), "deadlock");
            assert!(pipes.values().all(VecDeque::is_empty));
            return memories;
        };
        let ((step, size), memory) = (queues[rank].pop_front().unwrap(), &mut memories[rank]);
        let pipe = pipes.entry(pipe_of(rank, step)).or_default();
        match step {
            Step::Copy { to, from } => memory.copy_within(from..from + size, to),
            Step::Send { route, from } => {
                assert!(size <= if route == Route::Ring { 8 } else { 16 });
                pipe.push_back(memory[from..][..size].into());
            }
            Step::Receive { to, .. } => {
                memory[to..][..size].copy_from_slice(&pipe.pop_front().unwrap())
            }
            Step::Combine {
                own, to, is_last, ..
            } => {
                // The last step adds 1 more, so that the test sees that it comes exactly once.
                let pairs = pipe.pop_front().unwrap().into_iter().zip(&memory[own..]);
                let sums = Vec::from_iter(pairs.map(|(x, &y)| x + y + u8::from(is_last)));
                memory[to..][..size].copy_from_slice(&sums);
            }
        }
    }
}

#[test]
fn each_collective_gives_its_result_and_touches_nothing_else() {
    let reduction = Reduction::Sum;
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let (ranks, count) = (random.usize(1..10), random.usize(..25));
        let (root, size, is_in_place) = (random.usize(..ranks), 4 * count, random.bool());
        let operations = [
            Operation::Broadcast { root },
            Operation::Reduce { root, reduction },
            Operation::AllReduce(reduction),
            Operation::AllGather,
            Operation::ReduceScatter(reduction),
            Operation::AllToAll,
        ];
        let operation = random.choice(operations).unwrap();
        let call = |rank| {
            let (send, receive) = match (is_in_place, operation) {
                (false, _) | (_, Operation::AllToAll) => (SEND, RECEIVE),
                (_, Operation::AllGather) => (RECEIVE + rank * size, RECEIVE),
                (_, Operation::ReduceScatter(_)) => (SEND, SEND + rank * size),
                _ => (SEND, SEND),
            };
            Call {
                operation,
                send,
                receive,
                count,
                element: Element(2),
            }
        };
        let calls = Vec::from_iter((0..ranks).map(call));
        let before = Vec::from_iter(
            (0..ranks).map(|_| Vec::from_iter((0..SCRATCH + 8).map(|_| random.u8(..25)))),
        );
        let after = run(&calls, before.clone(), random);

        let input = |rank: usize, index: usize| before[rank][calls[rank].send + index];
        let total =
            |index| (0..ranks).map(|rank| input(rank, index)).sum::<u8>() + u8::from(ranks > 1);
        for (rank, call) in calls.iter().enumerate() {
            call.check(rank, ranks).unwrap();
            let ([_, output], mut expected) = (call.buffers(rank, ranks), before[rank].clone());
            for (index, byte) in expected[output].iter_mut().enumerate() {
                *byte = match operation {
                    Operation::Broadcast { .. } => input(root, index),
                    Operation::AllGather => input(index / size, index % size),
                    Operation::AllToAll => input(index / size, rank * size + index % size),
                    Operation::ReduceScatter(_) => total(rank * size + index),
                    _ => total(index),
                };
            }
            assert!(
                after[rank][..SCRATCH] == expected[..SCRATCH],
                "seed {seed}: {call:?}"
            );
        }
    }
}
