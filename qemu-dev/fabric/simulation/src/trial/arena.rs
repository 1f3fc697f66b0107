// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A host's region, lent to the device piece by piece.
//!
//! All that is not on loan is [`BLANK`], and a loan is wiped as soon as it ends. So a write that
//! is out of bounds or late leaves a stain, and a late read delivers the wrong bytes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use cnuas_uapi::{abi::*, ring::Memory};
use fastrand::Rng;

use crate::fabric::SIZES;
use crate::machine::{Buffer, PAGE};
use crate::verbs::{sge, IOVA, START};

/// A byte that no message contains.
pub const BLANK: u8 = 0xee;
/// The room of each receive request: three packets at the largest MTU.
pub const MAX_MESSAGE: usize = 10_000;
/// Each lease has a slot to itself.
const SLOT: usize = 3 * PAGE;
/// The region's first and last pages are not whole, and hold none.
const SLOTS: usize = (SIZES.region - PAGE) / SLOT;
/// This many slots come back before one is lent again, so that a late write has time to show.
const QUARANTINE: usize = 4;
/// The slots that random steps leave alone, for words and for the receives that end an episode.
const RESERVE: usize = 24;
static BLANK_SLOT: [u8; SLOT] = [BLANK; SLOT];

/// Random bytes, none of them blank.
pub fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        (0..4 * SLOT).map(|_| rng.u8(..BLANK)).collect()
    });
    NOISE[rng.usize(..3 * SLOT)..][..length].to_vec()
}

/// Pieces of one slot, as offsets in the region.
pub struct Lease {
    slot: usize,
    pieces: Vec<Range<usize>>,
}

impl Lease {
    pub fn sges(&self) -> Vec<cnuas_sge> {
        let pieces = self.pieces.iter();
        pieces
            .map(|it| sge(it.start as u64, it.len() as u32))
            .collect()
    }

    /// The address of the first piece.
    pub fn address(&self) -> u64 {
        IOVA + self.pieces[0].start as u64
    }
}

pub struct Arena {
    region: Buffer,
    /// How many slots have been made blank. The memory of the others has never been touched.
    used: usize,
    /// Those that are not on loan, in the order in which they came back.
    free: VecDeque<usize>,
}

impl Arena {
    pub fn new(region: Buffer) -> Self {
        let free = VecDeque::new();
        Self {
            region,
            used: 0,
            free,
        }
    }

    /// Whether a random step may take a few slots.
    pub fn has_room(&self) -> bool {
        SLOTS - self.used + self.free.len() > RESERVE
    }

    /// Lends `length` bytes in `count` pieces, which lie apart and in any order. A word is aligned.
    pub fn lend(&mut self, rng: &mut Rng, length: usize, count: usize) -> Lease {
        let slot = self.take_slot();
        let mut start = start_of(slot) - START + rng.usize(..SLOT - length - 8 * (count + 1));
        if length == 8 {
            start += (IOVA + start as u64).wrapping_neg() as usize % 8;
        }
        let (mut pieces, mut left) = (Vec::new(), length);
        for after in (0..count).rev() {
            let size = if after == 0 { left } else { rng.usize(..=left) };
            pieces.push(start..start + size);
            (start, left) = (start + size + rng.usize(1..8), left - size);
        }
        rng.shuffle(&mut pieces);
        Lease { slot, pieces }
    }

    /// The pages under the first `length` bytes of a lease of one piece, and where it starts there.
    pub fn pages(&self, lease: &Lease, length: usize) -> (&[u64], usize) {
        let start = START + lease.pieces[0].start;
        let pages = start / PAGE..(start + length).div_ceil(PAGE);
        (&self.region.pages[pages], start % PAGE)
    }

    /// Writes the start of `data` over all of a lease.
    pub fn fill(&mut self, lease: &Lease, mut data: &[u8]) {
        for piece in &lease.pieces {
            self.region
                .write_bytes(START + piece.start, &data[..piece.len()]);
            data = &data[piece.len()..];
        }
    }

    pub fn read(&self, lease: &Lease) -> Vec<u8> {
        let mut content = vec![0; lease.pieces.iter().map(Range::len).sum()];
        let mut rest = &mut content[..];
        for piece in &lease.pieces {
            let (bytes, later) = rest.split_at_mut(piece.len());
            self.region.read_bytes(START + piece.start, bytes);
            rest = later;
        }
        content
    }

    /// Ends a lease, and returns what it held.
    pub fn reclaim(&mut self, lease: Lease) -> Vec<u8> {
        let content = self.read(&lease);
        self.fill(&lease, &BLANK_SLOT);
        self.check_slot(lease.slot);
        self.free.push_back(lease.slot);
        content
    }

    /// Checks, once all leases have ended, the whole region and what lies around it.
    pub fn check_all(&self) {
        assert_eq!(self.free.len(), self.used);
        (0..self.used).for_each(|slot| self.check_slot(slot));
        let Buffer { machine, pages } = &self.region;
        let unused = pages[..1]
            .iter()
            .chain(&pages[start_of(self.used) / PAGE..])
            .copied();
        let mut others = unused.chain(pages.iter().map(|page| page - PAGE as u64));
        assert!(
            !others.any(|page| machine.is_touched(page)),
            "a page changed that was never lent"
        );
    }

    fn take_slot(&mut self) -> usize {
        if self.free.len() < QUARANTINE && self.used < SLOTS {
            self.region.write_bytes(start_of(self.used), &BLANK_SLOT);
            self.used += 1;
            return self.used - 1;
        }
        let slot = self.free.pop_front().unwrap();
        self.check_slot(slot);
        slot
    }

    fn check_slot(&self, slot: usize) {
        let bytes = self.region.bytes(start_of(slot)..start_of(slot + 1));
        assert!(is_blank(&bytes), "a byte changed that was not on loan");
    }
}

/// Where a slot is in the pages under the region.
fn start_of(slot: usize) -> usize {
    PAGE + slot * SLOT
}

pub fn is_blank(bytes: &[u8]) -> bool {
    *bytes == BLANK_SLOT[..bytes.len()]
}

/// A lease that holds `data`, or is to be filled with it from its start on.
pub struct Loan {
    lease: Option<Lease>,
    data: Vec<u8>,
    was_whole: bool,
}

impl Loan {
    pub fn new(lease: Lease, data: Vec<u8>) -> Self {
        Self {
            lease: Some(lease),
            data,
            was_whole: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.lease.is_none()
    }

    /// Whether all of the data is there, or was when the loan ended.
    pub fn is_whole(&self, arena: &Arena) -> bool {
        let lease = self.lease.as_ref();
        lease.map_or(self.was_whole, |lease| arena.read(lease) == self.data)
    }

    /// Ends the loan, unless it has ended, and returns [`Self::is_whole`].
    pub fn end(&mut self, arena: &mut Arena) -> bool {
        if let Some(lease) = self.lease.take() {
            let content = arena.reclaim(lease);
            self.was_whole = content == self.data;
            if !self.was_whole {
                let same = content.iter().zip(&self.data).take_while(|(a, b)| a == b);
                assert!(
                    is_blank(&content[same.count()..]),
                    "wrong bytes have landed"
                );
            }
        }
        self.was_whole
    }
}
