// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A host's memory region, lent to the device piece by piece.
//!
//! Every byte that is not on loan holds [`BLANK`], and a piece is made blank again as soon as its
//! loan ends. So a write that is out of bounds or too late leaves a byte that is not blank, and a
//! read that is too late delivers the wrong bytes.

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
/// The size of each receive buffer: three packets at the largest MTU.
pub const MAX_MESSAGE: usize = 10_000;
/// The region is divided into slots of this size. Each lease has a slot to itself.
const SLOT: usize = 3 * PAGE;
/// The region's first and last pages are partial, and hold no slot.
const SLOTS: usize = (SIZES.region - PAGE) / SLOT;
/// A slot is lent again only once this many are free, so that a late write to it has time to show.
const QUARANTINE: usize = 4;
/// Random steps leave this many slots free, for the words of atomics and for the receives that
/// finish an episode.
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

/// The pieces of one slot that are lent, as offsets in the region.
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

pub struct RegionArena {
    region: Buffer,
    /// How many slots have been made blank. The memory of the others has never been touched.
    used: usize,
    /// The used slots that are not on loan, in the order in which they came back.
    free: VecDeque<usize>,
}

impl RegionArena {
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

    /// Lends `length` bytes in `count` pieces, which have gaps between them and are in random
    /// order. A lease of 8 bytes is aligned, for atomics.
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

    /// For a lease of one piece: the pages under its first `length` bytes, and its offset in the
    /// first page.
    pub fn pages(&self, lease: &Lease, length: usize) -> (&[u64], usize) {
        let start = START + lease.pieces[0].start;
        let pages = start / PAGE..(start + length).div_ceil(PAGE);
        (&self.region.pages[pages], start % PAGE)
    }

    /// Fills a lease with the first bytes of `data`.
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

    /// Checks that no byte has changed in the region or in the pages around it. All leases must
    /// have ended.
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

/// The offset of a slot from the start of the region's first page.
fn start_of(slot: usize) -> usize {
    PAGE + slot * SLOT
}

pub fn is_blank(bytes: &[u8]) -> bool {
    *bytes == BLANK_SLOT[..bytes.len()]
}

/// A lease and the data that belongs in it. Either the data is there from the start, or the device
/// is to write it, in order from the first byte.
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
    pub fn is_whole(&self, arena: &RegionArena) -> bool {
        let lease = self.lease.as_ref();
        lease.map_or(self.was_whole, |lease| arena.read(lease) == self.data)
    }

    /// Ends the loan if it is still running, and returns [`Self::is_whole`]. Panics if the lease
    /// holds anything but a prefix of the data.
    pub fn end(&mut self, arena: &mut RegionArena) -> bool {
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
