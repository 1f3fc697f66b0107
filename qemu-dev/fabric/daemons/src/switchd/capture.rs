// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Captures. Each has a buffer between the switch and its reader. A frame that finds the buffer
//! full is left out and counted, so the daemon never waits for a reader.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::num::NonZeroU64;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use cnuas_capture::{CaptureWriter, Direction, MANAGEMENT_PORT};
use cnuas_management_protocol::{CaptureStatus, Reply, MAX_CAPTURES};
use cnuas_switch::{FrameDirection, Switch, TappedFrame};
use cnuas_wire::Time;
use rustix::event::epoll::EventFlags;

use super::requests::RequestContext;
use crate::management::to_line;
use crate::poller::{Poller, Source};

/// A capture misses frames while this many bytes wait for its reader. The rest of 16 MiB is kept
/// for the closing statistics.
const BUFFER_BYTES: usize = (16 << 20) - (128 << 10);

/// How many captures are still listed after their end.
const REMEMBERED: usize = 16;

pub struct Captures {
    /// What the events of the capture in a slot are called.
    source: fn(u8) -> Source,
    /// The captures that are not over, by slot. The switch's tap shares this map, so never call the
    /// switch while the map is borrowed.
    open: Rc<RefCell<BTreeMap<u8, Capture>>>,
    /// Whether the tap is installed in the switch.
    is_watching: bool,
    ended: VecDeque<CaptureStatus>,
    last_id: u64,
}

impl Captures {
    pub fn new(source: fn(u8) -> Source) -> Self {
        Self {
            source,
            open: Rc::default(),
            is_watching: false,
            ended: VecDeque::new(),
            last_id: 0,
        }
    }

    /// Takes over a client's connection, and answers its request.
    pub fn start(
        &mut self,
        poller: &Poller,
        switch: &mut Switch,
        client: &UnixStream,
        port: Option<u8>,
        limit: Option<NonZeroU64>,
        context: RequestContext,
    ) -> Result<()> {
        let mut slots = (0..=u8::MAX).take(MAX_CAPTURES);
        let slot = slots.find(|slot| !self.open.borrow().contains_key(slot));
        let slot = slot.with_context(|| format!("{MAX_CAPTURES} captures are running already"))?;
        self.last_id += 1;
        let status = CaptureStatus {
            id: self.last_id,
            port,
            running: true,
            frames: 0,
            missed: 0,
        };
        let answer = to_line(&Reply::Ok(&status))?;
        let capture = Capture {
            socket: client.try_clone()?,
            events: EventFlags::IN,
            writer: CaptureWriter::new(answer.into(), &switch.identity().name)?,
            epoch: context.epoch,
            latest: context.now,
            limit,
            status,
        };
        poller.watch(&capture.socket, (self.source)(slot), capture.events)?;
        self.open.borrow_mut().insert(slot, capture);

        let open = Rc::clone(&self.open);
        switch.set_tap(Some(Box::new(move |tapped| {
            for capture in open.borrow_mut().values_mut() {
                if let Err(error) = capture.record(tapped) {
                    log::error!("cannot capture a frame: {error}");
                    capture.stop();
                }
            }
        })));
        self.is_watching = true;
        Ok(())
    }

    #[inline]
    pub fn is_watching(&self) -> bool {
        self.is_watching
    }

    /// Handles an event on a reader's socket. What the reader writes is ignored, and its end of
    /// file stops the capture.
    pub fn serve(&mut self, poller: &Poller, slot: u8, now: Time) {
        if let Some(capture) = self.open.borrow_mut().get_mut(&slot) {
            capture.latest = capture.latest.max(now);
            match capture.socket.read(&mut [0; 4096]) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => capture.stop(),
            }
            capture.flush(poller, (self.source)(slot));
        }
    }

    /// Sends the turn's frames to each reader that has kept up, and closes the captures that are over.
    /// Returns whether that was the last one, so that the switch's tap must be removed.
    pub fn end_turn(&mut self, poller: &Poller) -> bool {
        if !self.is_watching {
            return false;
        }
        self.open.borrow_mut().retain(|&slot, capture| {
            if capture.events == EventFlags::IN {
                capture.flush(poller, (self.source)(slot));
            }
            let is_over = capture.events.is_empty();
            if is_over {
                self.ended.push_front(capture.status.clone());
                self.ended.truncate(REMEMBERED);
            }
            !is_over
        });
        self.is_watching = !self.open.borrow().is_empty();
        !self.is_watching
    }

    pub fn statuses(&self) -> Vec<CaptureStatus> {
        let open = self.open.borrow();
        let open = open.values().map(|capture| &capture.status);
        self.ended.iter().rev().chain(open).cloned().collect()
    }
}

struct Capture {
    socket: UnixStream,
    /// What `socket` is watched for: `IN` while frames are taken, and `OUT` while bytes wait. With
    /// neither, the capture is over.
    events: EventFlags,
    /// Holds what the socket has not taken yet.
    writer: CaptureWriter<VecDeque<u8>>,
    /// The time of day at [`Time::ZERO`].
    epoch: Duration,
    /// The latest time that the capture knows of, for its closing statistics.
    latest: Time,
    limit: Option<NonZeroU64>,
    status: CaptureStatus,
}

impl Capture {
    fn record(&mut self, tapped: TappedFrame) -> io::Result<()> {
        let port = tapped.port.map_or(MANAGEMENT_PORT, |port| port.0);
        if !self.status.running || self.status.port.is_some_and(|watched| watched != port) {
            return Ok(());
        }
        self.latest = self.latest.max(tapped.time);
        if self.writer.get_ref().len() > BUFFER_BYTES {
            self.status.missed += 1;
            return self.writer.miss(port, tapped.frame.kind().layer());
        }
        let direction = match tapped.way {
            FrameDirection::In => Direction::In,
            FrameDirection::Out => Direction::Out,
        };
        let time = self.time_of_day(tapped.time);
        self.writer.write(port, direction, tapped.frame, time)?;
        self.status.frames += 1;
        if self.limit.is_some_and(|it| it.get() == self.status.frames) {
            self.stop();
        }
        Ok(())
    }

    fn time_of_day(&self, time: Time) -> Duration {
        self.epoch + (time - Time::ZERO)
    }

    fn stop(&mut self) {
        let end = self.time_of_day(self.latest);
        if mem::take(&mut self.status.running)
            && let Err(error) = self.writer.write_statistics(end)
        {
            log::error!("cannot end a capture: {error}");
        }
    }

    /// Writes what the socket takes at once. If the reader has gone, the capture is over.
    fn flush(&mut self, poller: &Poller, source: Source) {
        let outcome = self.write().and_then(|()| {
            let mut events = EventFlags::empty();
            events.set(EventFlags::IN, self.status.running);
            events.set(EventFlags::OUT, !self.writer.get_ref().is_empty());
            if mem::replace(&mut self.events, events) == events {
                return Ok(());
            }
            poller.rewatch(&self.socket, source, events)
        });
        if outcome.is_err() {
            self.status.running = false;
            self.events = EventFlags::empty();
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let buffer = self.writer.get_mut();
        if !buffer.is_empty() {
            match self.socket.write(buffer.as_slices().0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => drop(buffer.drain(..sent?)),
            }
        }
        Ok(())
    }
}

impl Drop for Capture {
    /// When the daemon stops, a reader that has kept up gets a whole file.
    fn drop(&mut self) {
        self.stop();
        let _ = self.write();
    }
}
