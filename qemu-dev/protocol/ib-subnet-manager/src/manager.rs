// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`SubnetManager`] and the interface through which its owner drives it. The owner passes in
//! received datagrams and the time. It takes out the datagrams to send, and the deadline for its
//! next call.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_ib_mad::{Attribute, Class, Datagram, Mad, Method, Notice, SmInfo, Smp, Status, Trap};
use cnuas_switch_settings::ManagerSettings;
use cnuas_wire::{Guid, Time};

use crate::administrator::{Administrator, SaOutcome};
use crate::configuration;
use crate::groups::MulticastGroups;
use crate::lids::LidAllocator;
use crate::requests::{SmpPurpose, SmpQueue, SmpRequest};
use crate::sweep::SweepStep;
use crate::topology::Subnet;
use crate::{ElectionState, ManagerCounters};

/// The most responses that may wait to be sent. Further ones are dropped, and their requesters
/// retry.
const MAX_UNSENT: usize = 256;

/// A subnet manager with its subnet administrator.
pub struct SubnetManager {
    pub(crate) settings: ManagerSettings,
    pub(crate) state: ElectionState,
    /// In standby: the GUID of the manager that this one polls, which is master or about to be.
    pub(crate) leader: Guid,
    /// The former master that has handed over to this manager, and still awaits an acknowledgement.
    pub(crate) predecessor: Option<Guid>,

    pub(crate) step: SweepStep,
    /// When the next sweep should start, if one is wanted.
    pub(crate) next_sweep: Option<Time>,
    /// The earliest time at which another sweep may start. This limits the rate of sweeps.
    pub(crate) rested: Time,
    /// The last delay before retrying a failed sweep. It doubles while sweeps keep failing.
    pub(crate) backoff: Duration,
    /// Whether the next sweep must write every table, even those that the manager believes to be
    /// right.
    pub(crate) is_thorough: bool,
    /// When a master next checks the subnet, or a standby polls the master.
    pub(crate) next_look: Option<Time>,
    deadline: Option<Time>,

    /// The topology that the last discovery found.
    pub(crate) subnet: Subnet,
    pub(crate) lids: LidAllocator,
    pub(crate) groups: MulticastGroups,

    pub(crate) requests: SmpQueue,
    administrator: Administrator,
    unsent: VecDeque<Datagram>,

    pub(crate) counters: ManagerCounters,
    pub(crate) sweeps: u64,
    pub(crate) polls_answered: u64,
}

impl SubnetManager {
    /// Returns a manager. If `settings` enable it, its first sweep starts at the first call of
    /// [`Self::service`].
    pub fn new(settings: ManagerSettings) -> Self {
        let mut manager = Self {
            settings: ManagerSettings::default(),
            state: ElectionState::Off,
            leader: Guid(0),
            predecessor: None,
            step: SweepStep::Idle,
            next_sweep: None,
            rested: Time::ZERO,
            backoff: Duration::ZERO,
            is_thorough: false,
            next_look: None,
            deadline: None,
            subnet: Subnet::default(),
            lids: LidAllocator::default(),
            groups: MulticastGroups::default(),
            requests: SmpQueue::default(),
            administrator: Administrator::default(),
            unsent: VecDeque::new(),
            counters: ManagerCounters::default(),
            sweeps: 0,
            polls_answered: 0,
        };
        manager.configure(settings);
        manager
    }

    /// Applies new settings, which must have passed [`ManagerSettings::check`].
    ///
    /// A manager that is turned off leaves the subnet configured as it is. It forgets its multicast
    /// groups, but remembers which port had which LID.
    pub fn configure(&mut self, settings: ManagerSettings) {
        if !settings.enabled {
            self.enter(ElectionState::Off);
            self.administrator = Administrator::default();
            self.unsent.clear();
        } else if self.state == ElectionState::Off {
            self.enter(ElectionState::Discovering);
        }
        self.settings = settings;
        self.link_changed();
    }

    /// The current settings.
    pub fn settings(&self) -> &ManagerSettings {
        &self.settings
    }

    /// Whether the settings enable this manager.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.settings.enabled
    }

    /// Asks for a sweep that discovers the subnet again and rewrites every table. Only a master
    /// writes anything.
    pub fn sweep(&mut self) {
        self.is_thorough = true;
        self.link_changed();
    }

    /// Tells the manager that a link of its own switch has gone up or down, which starts a sweep.
    pub fn link_changed(&mut self) {
        self.sweep_by(Time::ZERO);
        self.update_deadline();
    }

    /// Handles a datagram that the agents of port 0 have passed on to software.
    pub fn receive(&mut self, datagram: &Datagram, now: Time) {
        let is_used = match datagram.mad.class {
            _ if !self.is_running() => false,
            class if class.is_subnet_management() => self.receive_smp(datagram, now),
            Class::ADMINISTRATION if self.state == ElectionState::Master => {
                self.administer(datagram, now)
            }
            _ => false,
        };
        self.counters.dropped += u64::from(!is_used);
        self.proceed(now);
    }

    /// Does the work that is due at `now`: retries, polls, checks and sweeps. Call this at
    /// [`Self::deadline`].
    pub fn service(&mut self, now: Time) {
        if self.deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        while let Some(request) = self.requests.expire(now, &mut self.counters) {
            self.conclude(&request, None, now);
        }
        if self.next_look.is_some_and(|next| next <= now) {
            match self.state {
                ElectionState::Standby => self.poll(now),
                _ => self.check(now),
            }
        }
        self.administrator.transfers.expire(now);
        self.proceed(now);
    }

    /// When [`Self::service`] next has work to do. An idle manager whose switch has no link has no
    /// deadline.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// Whether [`Self::transmit`] has a datagram to send.
    pub fn has_datagrams(&self) -> bool {
        !self.unsent.is_empty()
            || self.requests.has_datagrams()
            || self.administrator.transfers.has_datagrams()
    }

    /// Returns the next datagram to send from port 0.
    pub fn transmit(&mut self) -> Option<Datagram> {
        // Send SMPs before responses. After a multicast join, the Set that updates the forwarding
        // table must leave before the response that lets the new member start sending.
        let datagram = self.requests.transmit().or_else(|| self.unsent.pop_front());
        datagram.or_else(|| self.administrator.transfers.transmit())
    }

    fn proceed(&mut self, now: Time) {
        self.advance(now);
        self.requests.launch(now, &mut self.counters);
        self.update_deadline();
    }

    fn update_deadline(&mut self) {
        let deadlines = [
            self.sweep_deadline(),
            self.next_look,
            self.requests.deadline(),
            self.administrator.transfers.deadline(),
        ];
        self.deadline = deadlines.into_iter().flatten().min();
    }

    pub(crate) fn send(&mut self, datagram: Datagram) {
        if self.unsent.len() < MAX_UNSENT {
            self.unsent.push_back(datagram);
        } else {
            self.counters.dropped += 1;
        }
    }

    /// Handles an SMP: a response to one of our requests, a trap, or another manager's request.
    /// Returns `false` if the SMP is dropped.
    fn receive_smp(&mut self, datagram: &Datagram, now: Time) -> bool {
        let smp = datagram.smp();
        let is_known = (smp.base_version, smp.class_version) == (Mad::VERSION, Mad::VERSION);
        let response = match (smp.method, smp.attribute) {
            (Method::GET_RESPONSE, _) if is_known => {
                let request = self.requests.answer(&smp);
                request.inspect(|request| self.conclude(request, Some(&smp), now));
                return request.is_some();
            }
            (Method::TRAP, Notice::ID) if is_known && self.state == ElectionState::Master => {
                self.counters.traps += 1;
                if matches!(
                    smp.data::<Notice>().trap,
                    Trap::LINK_STATE | Trap::LOCAL_CHANGE
                ) {
                    self.sweep_by(now);
                }
                smp.response(Status::OK)
            }
            (Method::GET | Method::SET, _) if !is_known => smp.response(Status::BAD_VERSION),
            (Method::GET | Method::SET, SmInfo::ID) => self.answer_manager(&smp, now),
            (Method::GET | Method::SET, _) => smp.response(Status::UNSUPPORTED_ATTRIBUTE),
            _ => return false,
        };
        self.counters.refused += u64::from(response.status != Status::OK);
        self.send(datagram.reply(response));
        true
    }

    /// Passes the result of one of our requests to the code that made it. `answer` is `None` if
    /// every try timed out.
    fn conclude(&mut self, request: &SmpRequest, answer: Option<&Smp>, now: Time) {
        let good = answer.filter(|answer| answer.status == Status::OK);
        match request.purpose {
            SmpPurpose::Discover => {
                if let SweepStep::Discovering(discovery) = &mut self.step {
                    discovery.learn(request, good, &mut self.requests);
                }
            }
            SmpPurpose::Configure => self.confirm(request, answer, now),
            SmpPurpose::Check => self.compare(request, good, now),
            SmpPurpose::Poll => self.end_poll(request, good),
            SmpPurpose::HandOver => self.end_handover(request, good, now),
            SmpPurpose::Acknowledge => {}
        }
    }

    /// Passes a datagram to the subnet administrator, and updates the multicast routes if a group
    /// has changed. Returns `false` if the datagram is dropped.
    fn administer(&mut self, datagram: &Datagram, now: Time) -> bool {
        let (subnet, groups) = (&mut self.subnet, &mut self.groups);
        let outcome = self.administrator.receive(datagram, subnet, groups, now);
        if let Some(mlid) = groups.take_change() {
            configuration::set_multicast_routes(subnet, groups, [mlid], &mut self.requests);
        }
        match outcome {
            SaOutcome::Dropped => return false,
            SaOutcome::Control(None) => {}
            SaOutcome::Control(Some(abort)) => self.send(abort),
            SaOutcome::Transfer => self.counters.queries += 1,
            SaOutcome::Answer(answer) => {
                self.counters.queries += 1;
                self.counters.refused += u64::from(answer.mad.status != Status::OK);
                self.send(answer);
            }
        }
        true
    }
}
