// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Events: marks in a stream, which the program and other streams can wait for.

use std::sync::{Arc, Mutex, Weak};

use cnuasgpu_uapi::abi::CNUASGPU_OP_MARK;

use crate::context::Stream;
use crate::error::{Error, Result};
use crate::lock;
use crate::rings::{self, Receipt, StreamRings, Ticket};

/// An event's latest place in a stream.
#[derive(Clone)]
struct Record {
    /// The GPU's index.
    index: usize,
    /// A stream is destroyed only when its work is done, or its GPU is lost.
    rings: Weak<StreamRings>,
    ticket: Ticket,
    receipt: Receipt,
}

impl Record {
    /// The time at which the mark was reached. `reach` waits for that, or only checks.
    fn time(&self, reach: fn(&StreamRings, Ticket) -> Result) -> Result<u64> {
        if let Some(rings) = self.rings.upgrade() {
            reach(&rings, self.ticket)?;
        }
        Ok(self.receipt.get().ok_or(Error::DeviceLost)?.time)
    }
}

#[derive(Default)]
pub struct Event(Mutex<Option<Record>>);

impl Event {
    fn latest(&self) -> Option<Record> {
        lock(&self.0).clone()
    }

    pub fn record(&self, stream: &Stream) -> Result {
        let receipt = Receipt::default();
        let ticket = stream.submit(&rings::work(CNUASGPU_OP_MARK, &())?, Some(&receipt))?;
        *lock(&self.0) = Some(Record {
            index: stream.context.index,
            rings: Arc::downgrade(&stream.rings),
            ticket,
            receipt,
        });
        Ok(())
    }

    pub fn query(&self) -> Result {
        self.reach(StreamRings::query)
    }

    pub fn synchronize(&self) -> Result {
        self.reach(StreamRings::wait_for)
    }

    /// A program that has waited for an event goes on to use the results. So it must learn of a
    /// failure in the event's stream.
    fn reach(&self, reach: fn(&StreamRings, Ticket) -> Result) -> Result {
        let Some(record) = self.latest() else {
            return Ok(());
        };
        record.time(reach)?;
        (record.rings.upgrade()).map_or(Ok(()), |rings| rings.take_failure())
    }

    /// Makes the later work of `stream` wait for the event.
    pub fn precede(&self, stream: &Stream) -> Result {
        let Some(record) = self.latest() else {
            return Ok(());
        };
        if record.index != stream.context.index {
            return record.time(StreamRings::wait_for).map(drop);
        }
        let wait = (record.rings.upgrade()).and_then(|rings| rings.dependency(record.ticket));
        wait.map_or(Ok(()), |wait| stream.submit(&wait, None).map(drop))
    }

    /// The nanoseconds from this event to `end`.
    pub fn elapsed(&self, end: &Self) -> Result<i64> {
        let both = self.latest().zip(end.latest());
        let both = both.filter(|(start, end)| start.index == end.index);
        let (start, end) = both.ok_or(Error::InvalidHandle)?;
        let (start, end) = (
            start.time(StreamRings::query)?,
            end.time(StreamRings::query)?,
        );
        Ok(end.wrapping_sub(start).cast_signed())
    }
}
