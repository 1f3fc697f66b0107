// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chooses the ring and each pair's fabric, and connects the pipes.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use cnuasdev_client::sys::cnuasdev_remote_t;
use cnuasdev_client::Gpu;
use serde::{Deserialize, Serialize};

use crate::bootstrap::Mesh;
use crate::error::{Error, Result};
use crate::gpu::Memory;
use crate::layout::{self, Layout, SLOTS};
use crate::pipe::{PipeEnd, Transport};
use crate::schedule::{Place, Route};
use crate::settings::Settings;
use crate::verbs::{self, Adapter, Endpoint, QueuePair};

/// What each rank tells all others.
#[derive(Clone, Serialize, Deserialize)]
struct Card {
    gpu_id: u32,
    is_in_process: bool,
    /// The GPUs that it hears on CnuasLink.
    hears: Vec<u32>,
    /// Its memory: the key of the export, and the address.
    key: u64,
    address: usize,
}

impl Card {
    fn is_linked_to(&self, other: &Self) -> bool {
        self.hears.contains(&other.gpu_id) && other.hears.contains(&self.gpu_id)
    }
}

/// Whether a rank sends or receives at its end of a pipe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Sending,
    Receiving,
}

pub type Pipes = BTreeMap<(Side, Route), Mutex<PipeEnd>>;

/// The ranks in the ring's order, from `rank` on. Ranks that share a CnuasLink switch follow each
/// other, so the ring leaves each rack only once.
fn ring(cards: &[Card], rank: usize) -> Vec<usize> {
    let first_of_rack = |(rank, card): (usize, &Card)| {
        let first = cards.iter().take(rank).position(|it| it.is_linked_to(card));
        (first.unwrap_or(rank), rank)
    };
    let mut order = Vec::from_iter(cards.iter().enumerate().map(first_of_rack));
    order.sort_unstable();
    let own_place = order.iter().position(|it| it.1 == rank).unwrap_or(0);
    order.rotate_left(own_place);
    order.into_iter().map(|it| it.1).collect()
}

fn check_gpus(cards: &[Card]) -> Result {
    for (rank, card) in cards.iter().enumerate() {
        if card.is_in_process && cards.len() > 1 {
            let cause = format_args!("rank {rank} has a GPU inside its process, which no fabric reaches; run it in a guest");
            return Err(Error::usage(cause));
        }
        if let Some(other) = cards
            .iter()
            .take(rank)
            .position(|it| it.gpu_id == card.gpu_id)
        {
            return Err(Error::usage(format_args!(
                "ranks {other} and {rank} have the same GPU"
            )));
        }
    }
    Ok(())
}

/// The pipes' ends, each with the rank at its other end.
fn ends(ring: &[usize]) -> Vec<(Side, Route, usize)> {
    let others = ring.iter().skip(1).copied();
    let next = others
        .clone()
        .next()
        .map(|it| (Side::Sending, Route::Ring, it));
    let previous = others
        .clone()
        .next_back()
        .map(|it| (Side::Receiving, Route::Ring, it));
    let direct = others
        .flat_map(|it| [Side::Sending, Side::Receiving].map(|side| (side, Route::Peer(it), it)));
    next.into_iter().chain(previous).chain(direct).collect()
}

/// Names a pipe between two ranks alike on both: by its sender, and by whether it is the ring's.
type PipeName = (usize, bool);

pub fn connect(
    mesh: &mut Mesh,
    gpu: Gpu,
    memory: &Memory,
    settings: &Settings,
) -> Result<(Place, Pipes)> {
    let (rank, layout) = (
        mesh.rank,
        Layout {
            ranks: mesh.peers.len(),
        },
    );
    let (info, link) = (gpu.info()?, gpu.link()?);
    let heard = link.peers.into_iter().take(link.peer_count as usize);
    let own = Card {
        gpu_id: info.gpu_id,
        is_in_process: info.in_process != 0,
        hears: heard.filter(|_| settings.uses_link).collect(),
        key: memory.remote.key,
        address: memory.address,
    };
    let cards = mesh.exchange(|_| own.clone())?;
    check_gpus(&cards)?;
    let mut others = cards.iter().filter(|it| it.gpu_id != own.gpu_id);
    let adapters = match others.all(|it| it.is_linked_to(&own)) {
        true => Vec::new(),
        false => verbs::open_adapters(&settings.adapters, memory)?,
    };
    let names = mesh.exchange(|_| Vec::from_iter(adapters.iter().map(|it| it.name.clone())))?;

    let (ring, mut pipes) = (ring(&cards, rank), BTreeMap::new());
    for (side, route, peer) in ends(&ring) {
        let (Some(card), Some(names)) = (cards.get(peer), names.get(peer)) else {
            continue;
        };
        let transport = match card.is_linked_to(&own) {
            true => Transport::Link(cnuasdev_remote_t {
                key: card.key,
                gpu_id: card.gpu_id,
                ..memory.remote
            }),
            false => Transport::Rdma(card.address, rails(&adapters, names, peer)?),
        };
        let end = PipeEnd {
            peer,
            transport,
            layout,
            memory: memory.address,
            route,
            peers_route: if route == Route::Ring {
                route
            } else {
                Route::Peer(rank)
            },
            chunks: 0,
            fresh_slots: SLOTS,
        };
        pipes.insert((side, route), end);
    }
    connect_queue_pairs(mesh, &mut pipes, settings)?;
    if settings.is_verbose {
        describe(rank, &ring, &pipes);
    }
    let place = Place {
        rank,
        ring,
        ring_chunk: layout.chunk(Route::Ring),
        peer_chunk: layout.chunk(Route::Peer(0)),
        scratch: memory.address + layout::SCRATCH,
    };
    Ok((
        place,
        pipes
            .into_iter()
            .map(|(key, end)| (key, Mutex::new(end)))
            .collect(),
    ))
}

/// A rail joins two adapters of the same name. Ranks that have no name in common, as with
/// different profiles, pair their adapters in order.
fn rails(adapters: &[Arc<Adapter>], peers_names: &[String], peer: usize) -> Result<Vec<QueuePair>> {
    let mut chosen = Vec::from_iter(adapters.iter().filter(|it| peers_names.contains(&it.name)));
    if chosen.is_empty() {
        chosen.extend(adapters.iter().take(peers_names.len()));
    }
    if chosen.is_empty() {
        return Err(Error::system(format_args!(
            "neither CnuasLink nor an active adapter leads to rank {peer}"
        )));
    }
    chosen.into_iter().cloned().map(QueuePair::new).collect()
}

fn connect_queue_pairs(
    mesh: &mut Mesh,
    pipes: &mut BTreeMap<(Side, Route), PipeEnd>,
    settings: &Settings,
) -> Result {
    let rank = mesh.rank;
    let name_of = |side, end: &PipeEnd| -> PipeName {
        (
            if side == Side::Sending {
                rank
            } else {
                end.peer
            },
            end.route == Route::Ring,
        )
    };
    let offers = mesh.exchange(|peer| -> Vec<(PipeName, Vec<Endpoint>)> {
        let offer = |(&(side, _), end): (&(Side, Route), &PipeEnd)| match &end.transport {
            Transport::Rdma(_, rails) if end.peer == peer => Some((
                name_of(side, end),
                rails.iter().map(QueuePair::endpoint).collect(),
            )),
            _ => None,
        };
        pipes.iter().filter_map(offer).collect()
    })?;
    for (&(side, _), end) in pipes {
        let name = name_of(side, end);
        let offer = offers
            .get(end.peer)
            .and_then(|all| all.iter().find(|it| it.0 == name));
        if let (Transport::Rdma(_, rails), Some((_, endpoints))) = (&mut end.transport, offer) {
            for (rail, &endpoint) in rails.iter_mut().zip(endpoints) {
                rail.connect(endpoint, settings.rdma_timeout)?;
            }
        }
    }
    // No rank may send before all can receive.
    mesh.exchange(|_| ()).map(drop)
}

fn describe(rank: usize, ring: &[usize], pipes: &BTreeMap<(Side, Route), PipeEnd>) {
    let mut text = format!("cnuasccl: rank {rank}: the ring is {ring:?}\n");
    for (_, end) in pipes.range((Side::Sending, Route::Peer(0))..(Side::Receiving, Route::Ring)) {
        let fabric = match &end.transport {
            Transport::Link(_) => "CnuasLink".into(),
            Transport::Rdma(_, rails) => format!("GPUDirect RDMA on {} rail(s)", rails.len()),
        };
        text += &format!("cnuasccl: rank {rank}: to rank {} by {fabric}\n", end.peer);
    }
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_leaves_each_rack_once() {
        let card = |gpu_id: u32| Card {
            gpu_id,
            is_in_process: false,
            hears: (0..7)
                .filter(|it| it % 3 == gpu_id % 3 && *it != gpu_id)
                .collect(),
            key: 0,
            address: 0,
        };
        let cards = Vec::from_iter((0..7).map(card));
        assert_eq!(ring(&cards, 0), [0, 3, 6, 1, 4, 2, 5]);
        assert_eq!(ring(&cards, 4), [4, 2, 5, 0, 3, 6, 1]);
    }
}
