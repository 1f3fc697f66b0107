// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The stream of a lab's events.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use cnuas_management_protocol::LinkState;
use serde::Serialize;

use crate::{CancelToken, GuestState, Lab, LabId, LabState, Name, Result};

/// How often the lab is looked at.
const INTERVAL: Duration = Duration::from_millis(200);

/// The new state of one part of a lab.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
            known: BTreeMap::new(),
            pending: VecDeque::new(),
            next_look: Instant::now(),
        })
    }

    fn present_state(&self) -> Vec<(Subject, Event)> {
        let (state, running) = (self.state(), self.daemon().running().is_some());
        let mut parts = vec![
            (Subject::Lab, Event::Lab { state }),
            (Subject::Switches, Event::Switches { running }),
        ];
        for guest in self.guests() {
            let (name, state) = (guest.name().clone(), guest.state());
            parts.push((Subject::Guest(name.clone()), Event::Guest { name, state }));
        }
        for (index, name) in self.switch_names().into_iter().enumerate() {
            // If the daemon does not answer, links keep their last known state.
            let Ok(reports) = self.switch(index).ports() else {
                break;
            };
            for report in reports {
                let (switch, port, state) = (name.clone(), report.port, report.link);
                parts.push((
                    Subject::Link(name.clone(), port),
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

impl Events {
    fn look(&mut self) {
        let parts = self.lab.present_state();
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
        self.next_look = Instant::now() + INTERVAL;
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
