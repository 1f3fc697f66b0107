// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A communicator's own device memory. It has the same layout on all ranks.
//!
//! ```text
//! | words of each route | done | scratch | the ring's slots | each peer's slots |
//! ```
//!
//! Each route has an inbox of [`SLOTS`] slots, which the sender fills by turns, and one more slot
//! from which an adapter takes what this rank sends.

use crate::schedule::Route;

pub const SLOTS: u32 = 2;
/// The bytes of the words on which the proxy's streams wait.
pub const WORDS_SIZE: usize = 2048;
/// The word that counts the batches of calls that have finished.
pub const DONE: usize = WORDS_SIZE;
pub const SCRATCH: usize = PAGE;
pub const RING_CHUNK: usize = 2 << 20;

const PAGE: usize = 4096;
const SLOTS_OF_A_ROUTE: usize = SLOTS as usize + 1;
/// The memory for the slots of all peers together.
const PEER_MEMORY: usize = 6 << 20;

/// The words of one route. All count chunks.
#[derive(Clone, Copy)]
pub enum Word {
    /// What the sender has put into this rank's inbox.
    Arrived,
    /// What the receiver has taken out of its inbox.
    Taken,
    /// The sources from which those two are written to the other rank.
    NextArrived,
    NextTaken,
}

/// All places are offsets in the memory.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
}

impl Layout {
    pub fn chunk(self, route: Route) -> usize {
        match route {
            Route::Ring => RING_CHUNK,
            Route::Peer(_) => PEER_MEMORY / SLOTS_OF_A_ROUTE / self.ranks / PAGE * PAGE,
        }
    }

    pub fn size(self) -> usize {
        self.slots(Route::Peer(self.ranks))
    }

    pub fn word(self, route: Route, word: Word) -> usize {
        let index = match route {
            Route::Ring => 0,
            Route::Peer(peer) => 1 + peer,
        };
        (4 * index + word as usize) * size_of::<u32>()
    }

    /// The slot of the chunk with this number.
    pub fn inbox(self, route: Route, number: u32) -> usize {
        self.slots(route) + (number % SLOTS) as usize * self.chunk(route)
    }

    pub fn outbox(self, route: Route) -> usize {
        self.slots(route) + SLOTS as usize * self.chunk(route)
    }

    fn slots(self, route: Route) -> usize {
        let size_of = |route| SLOTS_OF_A_ROUTE * self.chunk(route);
        match route {
            Route::Ring => SCRATCH + RING_CHUNK,
            Route::Peer(peer) => {
                self.slots(Route::Ring) + size_of(Route::Ring) + peer * size_of(route)
            }
        }
    }
}

const _: () = assert!(16 * (crate::sys::CNUASCCL_MAX_RANKS as usize + 1) <= WORDS_SIZE);
