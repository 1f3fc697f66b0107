// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Decides where a management packet goes: to one of the agents, to the node's software, or on to
//! the next node of its directed route.

use cnuas_ib_mad::{Capabilities, Class, Datagram, Mad, Smp, Status, Trap};
use cnuas_wire::infiniband::{Route, Vl};
use cnuas_wire::packet::Packet;
use cnuas_wire::{Lid, Qkey, Qpn, Time};

use crate::directed::{step, Arrival, Hop};
use crate::{Agent, Counter, DropReason, Outcome, Verdict};

impl Agent {
    /// Handles a management packet that arrived by `port`.
    ///
    /// The caller passes the packets that are addressed to this node's LID or to the permissive
    /// LID, and that are on VL15 or for QP0 or QP1. The caller checks the CRCs and the port's
    /// state, and this function checks the rest.
    ///
    /// A directed-route packet for an adapter's software is returned unchanged, because Linux
    /// advances the hop pointer itself.
    pub fn receive(&mut self, port: u8, route: Route, packet: &Packet<'_>, now: Time) -> Outcome {
        match Datagram::from_packet(route, packet) {
            Some(datagram) => self.receive_datagram(port, &datagram, now),
            None => self.discard(port, route.vl == Vl::MANAGEMENT, DropReason::Malformed),
        }
    }

    /// Like [`Self::receive`], for a packet that is already parsed.
    pub fn receive_datagram(&mut self, port: u8, datagram: &Datagram, now: Time) -> Outcome {
        let is_smp = datagram.route.vl == Vl::MANAGEMENT;
        let outcome = if is_smp != datagram.mad.class.is_subnet_management() {
            Err(DropReason::Malformed)
        } else if is_smp {
            self.receive_smp(port, datagram, now)
        } else {
            self.receive_general(port, datagram, now)
        };
        outcome.unwrap_or_else(|reason| self.discard(port, is_smp, reason))
    }

    /// Sends a datagram for the subnet manager that runs on this switch, taking the first step of a
    /// directed route if it has one. Adapters do not need this, because their software takes that
    /// step itself.
    pub fn send(&mut self, datagram: &Datagram, now: Time) -> Outcome {
        let (port, smp) = (self.end_number(), datagram.smp());
        if smp.is_directed() && starts_directed(&smp) {
            let outcome = self.follow(port, datagram, Arrival::Own, now);
            outcome.unwrap_or_else(|reason| self.discard(port, true, reason))
        } else {
            Outcome::Route(*datagram)
        }
    }

    /// Lets an adapter's driver pass a MAD straight to the agents, as Linux's `process_mad`
    /// operation does. `source` is the sender's LID. The agents ignore the route here, because the
    /// caller handles it.
    pub fn process(&mut self, mad: &Mad, source: Lid, now: Time) -> Verdict {
        let port = self.end_number();
        let verdict = self.judge(port, mad, source, now);
        if let Verdict::Dropped(_) = verdict {
            self.count_drop(port, mad.class.is_subnet_management());
        }
        verdict
    }

    /// Counts a dropped management packet that arrived by `port`: for QP0 if `is_smp`, and
    /// otherwise for QP1. The node calls this when, for example, its software has no room for an
    /// [`Outcome::Software`].
    pub fn count_drop(&mut self, port: u8, is_smp: bool) {
        if let Some(port) = self.port_mut(port) {
            port.counters.count(if is_smp {
                Counter::Vl15Dropped
            } else {
                Counter::Qp1Dropped
            });
        }
    }

    fn discard(&mut self, port: u8, is_smp: bool, reason: DropReason) -> Outcome {
        self.count_drop(port, is_smp);
        Outcome::Dropped(reason)
    }

    fn receive_smp(
        &mut self,
        port: u8,
        datagram: &Datagram,
        now: Time,
    ) -> Result<Outcome, DropReason> {
        if (datagram.source, datagram.destination) != (Qpn::SMI, Qpn::SMI) {
            return Err(DropReason::Malformed);
        }
        let is_permissive = datagram.route.destination == Lid::PERMISSIVE;
        match (datagram.mad.class, is_permissive) {
            (Class::SUBNET_DIRECTED, true) => {
                self.follow(port, datagram, Arrival::Directed(port), now)
            }
            (Class::SUBNET_DIRECTED, false) => self.follow(port, datagram, Arrival::ByLid, now),
            (_, true) => Err(DropReason::BadRoute),
            (_, false) => self.deliver(port, datagram, now),
        }
    }

    /// Handles a MAD for QP1, the general services interface. Unlike QP0, it checks P_Key and
    /// Q_Key.
    fn receive_general(
        &mut self,
        port: u8,
        datagram: &Datagram,
        now: Time,
    ) -> Result<Outcome, DropReason> {
        let (route, queue_pairs) = (&datagram.route, (datagram.source, datagram.destination));
        if datagram.destination != Qpn::GSI || route.destination == Lid::PERMISSIVE {
            return Err(DropReason::Malformed);
        }
        let Some((_, own_pkey)) = self.end.matching_pkey(datagram.pkey) else {
            self.report_bad_key(Trap::BAD_P_KEY, datagram.pkey.0.into(), route, queue_pairs);
            return Err(DropReason::PKey);
        };
        if datagram.qkey != Qkey::GSI {
            self.report_bad_key(Trap::BAD_Q_KEY, datagram.qkey.0, route, queue_pairs);
            return Err(DropReason::QKey);
        }
        let mut outcome = self.deliver(port, datagram, now)?;
        if let Outcome::Route(reply) = &mut outcome {
            reply.pkey = own_pkey;
        }
        Ok(outcome)
    }

    /// Moves a directed-route packet one step along its route, and delivers it if the route ends
    /// here.
    fn follow(
        &mut self,
        port: u8,
        datagram: &Datagram,
        arrival: Arrival,
        now: Time,
    ) -> Result<Outcome, DropReason> {
        let mut smp = datagram.smp();
        // A packet on the return path must not ask for a response. So a response is never answered
        // in turn, which limits the recursion below to one level.
        if smp.returning && smp.method.expects_response() {
            return Err(DropReason::BadRoute);
        }
        match step(&mut smp, arrival, self.is_switch()).ok_or(DropReason::BadRoute)? {
            Hop::Port(out) => match self.port_mut(out).filter(|_| out != 0) {
                Some(link) if link.is_up() => Ok(Outcome::Transmit(out, Datagram::directed(smp))),
                Some(link) => {
                    link.counters.count(Counter::XmitDiscards);
                    Err(DropReason::BadRoute)
                }
                None => Err(DropReason::BadRoute),
            },
            Hop::Lid(lid) => Ok(Outcome::Route(Datagram::new(self.lid(), lid, smp))),
            Hop::Here => {
                let mad = smp.into();
                match self.deliver(port, &Datagram { mad, ..*datagram }, now)? {
                    Outcome::Route(reply) if starts_directed(&reply.smp()) => {
                        self.follow(port, &reply, Arrival::Own, now)
                    }
                    Outcome::Software(_) if !self.is_switch() => Ok(Outcome::Software(*datagram)),
                    outcome => Ok(outcome),
                }
            }
        }
    }

    /// Handles a datagram that has reached its destination.
    fn deliver(&mut self, port: u8, datagram: &Datagram, now: Time) -> Result<Outcome, DropReason> {
        match self.judge(port, &datagram.mad, datagram.route.source, now) {
            Verdict::Reply(response) => Ok(Outcome::Route(datagram.reply(response))),
            Verdict::Pass => Ok(Outcome::Software(*datagram)),
            Verdict::Consumed => Ok(Outcome::Consumed),
            Verdict::Dropped(reason) => Err(reason),
        }
    }

    /// Decides whether an agent answers `mad`, the node's software gets it, or it is refused.
    fn judge(&mut self, port: u8, mad: &Mad, source: Lid, now: Time) -> Verdict {
        // The only software on a switch is its subnet manager, if that is running.
        let has_software = !self.is_switch() || self.is_manager();
        let is_smp = mad.class.is_subnet_management();
        if mad.base_version != Mad::VERSION {
            refuse(mad, Status::BAD_VERSION)
        } else if mad.method.is_response() && has_software {
            Verdict::Pass
        } else if is_smp || mad.class == Class::PERFORMANCE {
            match (mad.class_version, is_smp) {
                (Mad::VERSION, true) => self.manage_subnet(port, &Smp::from(*mad), source, now),
                (Mad::VERSION, false) => self.manage_performance(mad),
                _ => refuse(mad, Status::BAD_VERSION),
            }
        } else if !self.is_switch() || has_software && mad.class == Class::ADMINISTRATION {
            Verdict::Pass
        } else {
            refuse(mad, Status::UNSUPPORTED_ATTRIBUTE)
        }
    }

    pub(crate) fn is_manager(&self) -> bool {
        self.capabilities().contains(Capabilities::IS_SM)
    }
}

/// Whether a packet that this node originates starts on its directed route at once, and does not
/// first travel by LID.
fn starts_directed(smp: &Smp) -> bool {
    Lid::PERMISSIVE
        == if smp.returning {
            smp.dr_dlid
        } else {
            smp.dr_slid
        }
}

/// Answers `mad` with an error status, or drops it if its sender expects no response.
pub(crate) fn refuse(mad: &Mad, status: Status) -> Verdict {
    if mad.method.expects_response() {
        Verdict::Reply(mad.response(status))
    } else {
        Verdict::Dropped(DropReason::Unexpected)
    }
}
