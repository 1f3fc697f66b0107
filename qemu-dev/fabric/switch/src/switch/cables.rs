// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Moving frames on and off the ports' cables.
//!
//! A cable keeps its own time. When we wake, what has happened since is replayed in order, so the
//! queues are as long, and drop and mark as much, as if we had been there.

use cnuas_wire::{Frame, Time};

use super::Switch;
use crate::cable::is_control;
use crate::pacer::Slot;
use crate::port::Port;
use crate::{DropReason, PortId, Way};

impl Switch {
    pub(super) fn receive_by_cable(&mut self, id: PortId, frame: Frame, now: Time) -> Option<()> {
        let port = self.port_mut(id)?;
        let cable = port.cable.as_mut()?;
        if cable.inbound.is_full() {
            port.counters.count_drop(None, DropReason::BufferFull);
            return None;
        }
        let slot = if is_control(&frame) {
            Slot::instant(now)
        } else {
            cable.inbound.pacer.send(frame.len(), now, now)
        };
        cable.carry(Way::In, frame, slot, &mut port.counters);
        while self.port(id)?.arrival()? <= now {
            self.unload(id, now);
        }
        Some(())
    }

    pub(super) fn transmit_by_cable(&mut self, id: PortId, now: Time) -> Option<Frame> {
        self.load_control(id, now);
        loop {
            if let Some(flight) = self.port_mut(id)?.cable.as_mut()?.outbound.take(now) {
                return Some(flight.frame);
            }
            self.load(id, now)?;
        }
    }

    /// Lets the frames arrive that are due by `now`, in order. We were last awake `before`.
    pub(super) fn run_cables(&mut self, before: Time, now: Time) {
        let cables = self.ports.iter_mut().filter_map(|it| it.cable.as_mut());
        cables.for_each(|cable| cable.wake(now));

        let next = |port: &Port| Some((port.arrival().filter(|&it| it <= now)?, port.id));
        while let Some((time, ingress)) = self.ports.iter().filter_map(next).min() {
            // It may have been held back on its cable.
            let time = time.max(before);
            for index in 0..self.ports.len() {
                // A peer that left a frame lying when we last looked has no room for more.
                let has_room = |port: &&Port| {
                    let cable = port.cable.as_ref();
                    cable.is_some_and(|cable| !cable.outbound.has_arrival(before))
                };
                if let Some(id) = self.ports.get(index).filter(has_room).map(|it| it.id) {
                    while self.load(id, time).is_some() {}
                }
            }
            self.unload(ingress, time);
        }
    }

    /// Lets in what was held back, and removes the cables that are no longer needed.
    pub(super) fn service_cables(&mut self, now: Time) {
        self.run_cables(now, now);
        for port in &mut self.ports {
            port.cable.take_if(|cable| cable.is_needless());
        }
        self.has_cables = self.ports.iter().any(|port| port.cable.is_some());
    }

    /// Takes the first frame off a port's cable.
    fn unload(&mut self, id: PortId, time: Time) -> Option<()> {
        let flight = self.port_mut(id)?.cable.as_mut()?.inbound.take(time)?;
        // A link that makes up for lost time sends a burst. The next link must do the same, or the
        // burst would fill its buffer.
        for cable in self.ports.iter_mut().filter_map(|it| it.cable.as_mut()) {
            cable.outbound.pacer.allow(flight.lag, self.now);
        }
        self.arrive(id, flight.frame, time);
        Some(())
    }

    /// Puts the next frame on a port's cable, if that is free by `time`.
    fn load(&mut self, id: PortId, time: Time) -> Option<()> {
        let now = self.now;
        let is_free = self.port(id)?.cable.as_ref()?.outbound.is_free(time);
        let (frame, ready) = is_free.then(|| self.dequeue(id))??;
        let pacer = &mut self.port_mut(id)?.cable.as_mut()?.outbound.pacer;
        let slot = pacer.send(frame.len(), ready, now);
        self.launch(id, frame, slot)
    }

    /// Puts a port's credits, pauses and probes on its cable. They take none of its rate.
    fn load_control(&mut self, id: PortId, now: Time) -> Option<()> {
        loop {
            let port = self.port_mut(id)?;
            let is_full = port.cable.as_ref()?.outbound.is_full();
            let frame = (!is_full).then(|| port.next_control(now))??;
            self.launch(id, frame, Slot::instant(now))?;
        }
    }

    fn launch(&mut self, id: PortId, frame: Frame, slot: Slot) -> Option<()> {
        self.show(Some(id), Way::Out, &frame, slot.start);
        let port = self.port_mut(id)?;
        let cable = port.cable.as_mut()?;
        cable.carry(Way::Out, frame, slot, &mut port.counters);
        Some(())
    }
}
