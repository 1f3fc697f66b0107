// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The stream of a lab's events.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use cnuas_management_protocol::{FabricSample, LinkState};
use cnuas_results::PortInterval;
use serde::Serialize;

use crate::{
    CancelToken, Guest, GuestState, Lab, LabId, LabState, Name, Plan, Result, SampleInterval,
};

/// How often the lab is looked at.
const INTERVAL: Duration = Duration::from_millis(200);

/// The new state of one part of a lab.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The lab as a whole has a new state.
    Lab {
        /// The new state.
        state: LabState,
    },
    /// The daemon that runs the switches has started or ended.
    Switches {
        /// Whether it runs now.
        running: bool,
    },
    /// A guest has a new state.
    Guest {
        /// The guest's name.
        name: Name,
        /// The new state.
        state: GuestState,
    },
    /// A link has come up or gone down.
    Link {
        /// The switch at one end of the link.
        switch: Name,
        /// The port of that switch.
        port: u8,
        /// The new state.
        state: LinkState,
    },
    /// The ports' counters for one interval. This event comes only if counters were asked for.
    Counters {
        /// What each switch port that the lab uses did in that interval.
        ports: Vec<PortInterval<'static>>,
    },
    /// The lab no longer exists. This event is the last.
    Removed,
}

/// The part of a lab that an [`Event`] is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Lab,
    Switches,
    Guest(Name),
    Link(Name, u8),
}

/// An iterator that blocks until the lab's next event.
///
/// It starts with an event for the present state of every part, and then yields changes. It ends
/// after [`Event::Removed`], or when its token is cancelled. It looks at the lab five times a
/// second while the caller waits, so it can miss a state that lasts for less.
pub struct Events {
    lab: Lab,
    /// `None` once the lab has been removed.
    id: Option<LabId>,
    cancel: CancelToken,
    /// The plan, once the lab has one. It never changes.
    plan: Option<Plan>,
    counters: Option<CounterReader>,
    /// The last event about each subject.
    known: BTreeMap<Subject, Event>,
    pending: VecDeque<Event>,
    next_look: Instant,
}

impl Lab {
    /// Follows the lab's events, whichever process causes them.
    pub fn events(&self, cancel: &CancelToken) -> Result<Events> {
        Ok(Events {
            lab: self.clone(),
            id: Some(self.id()?),
            cancel: cancel.clone(),
            plan: None,
            counters: None,
            known: BTreeMap::new(),
            pending: VecDeque::new(),
            next_look: Instant::now(),
        })
    }
}

impl Events {
    /// Adds an [`Event::Counters`] after each `interval`.
    pub fn with_counters(self, interval: Option<SampleInterval>) -> Self {
        let counters = interval.map(|it| CounterReader {
            interval: it.get(),
            last: None,
        });
        Self { counters, ..self }
    }

    fn look(&mut self) {
        let wait = self
            .counters
            .as_ref()
            .map_or(INTERVAL, |it| it.interval.min(INTERVAL));
        if self.plan.is_none() {
            self.plan = self.lab.plan().ok();
        }
        // If the daemon does not answer, links keep their last known state.
        let sample = self.lab.switch(0).sample().ok();
        let parts = self.present_state(sample.as_ref());
        // Check the id last, so that nothing is reported of a new lab that has the same name.
        if self.lab.id().ok() != self.id {
            self.id = None;
            return self.pending.push_back(Event::Removed);
        }
        for (subject, event) in parts {
            if self.known.insert(subject, event.clone()).as_ref() != Some(&event) {
                self.pending.push_back(event);
            }
        }
        if let (Some(counters), Some(plan), Some(sample)) = (&mut self.counters, &self.plan, sample)
        {
            self.pending.extend(counters.read(plan, sample));
        }
        self.next_look = Instant::now() + wait;
    }

    fn present_state(&self, sample: Option<&FabricSample>) -> Vec<(Subject, Event)> {
        let (state, running) = (self.lab.state(), self.lab.daemon().running().is_some());
        let mut parts = vec![
            (Subject::Lab, Event::Lab { state }),
            (Subject::Switches, Event::Switches { running }),
        ];
        for guest in self.plan.iter().flat_map(|plan| &plan.guests) {
            let (name, state) = (
                guest.name.clone(),
                Guest::new(&self.lab, guest.clone()).state(),
            );
            parts.push((Subject::Guest(name.clone()), Event::Guest { name, state }));
        }
        let switches = self.plan.iter().flat_map(|plan| &plan.switches);
        for (switch, ports) in switches.zip(sample.iter().flat_map(|it| &it.switches)) {
            for (port, sample) in (0..=u8::MAX).zip(ports) {
                let switch = switch.name.clone();
                let state = if sample.is_up {
                    LinkState::Up
                } else {
                    LinkState::Down
                };
                parts.push((
                    Subject::Link(switch.clone(), port),
                    Event::Link {
                        switch,
                        port,
                        state,
                    },
                ));
            }
        }
        parts
    }
}

/// Turns samples into [`Event::Counters`].
struct CounterReader {
    interval: Duration,
    /// The sample with which the present interval began.
    last: Option<FabricSample>,
}

impl CounterReader {
    /// The event for the interval that `sample` ends, if that is long enough.
    fn read(&mut self, plan: &Plan, sample: FabricSample) -> Option<Event> {
        let time = |it: &FabricSample| Duration::from_nanos(it.time_ns);
        if self
            .last
            .as_ref()
            .is_some_and(|last| time(&sample) < time(last) + self.interval)
        {
            return None;
        }
        let before = self.last.replace(sample)?;
        let after = self.last.as_ref()?;
        let interval = |(port, peer): (_, String)| {
            let samples = [
                (time(&before), before.port(port)?),
                (time(after), after.port(port)?),
            ];
            Some(PortInterval::between(
                plan.spell(port).into(),
                peer.into(),
                samples,
            ))
        };
        let used = plan.scenario.topology.used_ports().into_iter();
        Some(Event::Counters {
            ports: used.filter_map(interval).collect(),
        })
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        while self.pending.is_empty() && self.id.is_some() {
            let is_due = || Ok(Instant::now() >= self.next_look);
            self.cancel.wait_until(Duration::MAX, is_due).ok()?;
            self.look();
        }
        self.pending.pop_front()
    }
}
