// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The part of a queue pair that all services share: state changes, pending work and flushing.

use cnuas_diagnostics::Cause;
use cnuas_wire::{Qpn, Service, Time};

use crate::attributes::{QpAttributes, QpChanges, QpConfig, QpKind, QpState};
use crate::completion::{Completion, CompletionOpcode, Status};
use crate::context::{FailedPart, WorkQueues};
use crate::dcqcn::DcqcnState;
use crate::diagnosis::LastError;
use crate::host::{AsyncEvent, CqOverrun, EventKind, Host};
use crate::keys::{KeyUser, QpSerial};
use crate::port::LocalPort;
use crate::protocol::ServiceState;
use crate::refusal::ModifyRefusal;
use crate::report::Peer;
use crate::scheduler::{Lane, WorkKind};

/// The most requests that one `modify_qp` flushes. It is the length of the longest send queue, so
/// only a guest that keeps posting can reach it.
const MAX_FLUSHED_BY_VERB: usize = 1 << 20;

pub(crate) struct Qp<Q> {
    pub config: QpConfig,
    pub user: KeyUser,
    pub attributes: QpAttributes,
    pub queues: WorkQueues<Q>,
    pub protocol: ServiceState,
    /// The lane on which the queue pair waits for the link.
    pub lane: Lane,
    pub dcqcn: DcqcnState,
    pub last_error: LastError,
    /// This queue pair's entry in the transport's alarms.
    pub alarm: Option<Time>,
}

impl<Q> Qp<Q> {
    pub fn new(config: QpConfig, serial: QpSerial, rings: Q) -> Self {
        Self {
            config,
            user: KeyUser {
                pd: config.pd,
                qp: serial,
                // An XRC target is never privileged, even if the kernel created it, because its
                // receive requests can come from any program.
                privileged: config.privileged && config.kind != QpKind::XrcTarget,
            },
            attributes: QpAttributes::default(),
            queues: WorkQueues {
                rings,
                may_hold_sends: false,
                may_hold_receives: false,
            },
            protocol: ServiceState::new(config.kind),
            lane: Lane::Free,
            dcqcn: DcqcnState::default(),
            last_error: LastError::default(),
            alarm: None,
        }
    }

    /// Returns the attributes with `changes` made, if the state machine and the port allow them.
    pub fn changed(
        &self,
        port: &LocalPort,
        changes: &QpChanges,
    ) -> Result<QpAttributes, ModifyRefusal> {
        let new = self.attributes.changed(self.config.kind, changes)?;
        changes
            .address
            .map_or(Ok(()), |to| port.check_destination(&to))?;
        port.pkey(new.pkey_index)
            .ok_or(ModifyRefusal::PkeyIndex(new.pkey_index))?;
        match changes.path_mtu {
            Some(mtu) if mtu > port.active_mtu => Err(ModifyRefusal::PathMtu(mtu, port.active_mtu)),
            _ => Ok(new),
        }
    }

    /// The other end, once the queue pair is connected.
    pub fn peer(&self, port: &LocalPort) -> Option<Peer> {
        Peer::of(&self.attributes, port)
    }

    /// Applies attributes that the state machine has already checked.
    pub fn modify(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn, new: QpAttributes) {
        match (self.attributes.state, new.state) {
            (_, QpState::Reset) => {
                self.protocol = ServiceState::new(self.config.kind);
                self.dcqcn = DcqcnState::default();
                host.reset(&mut self.queues.rings);
            }
            (old, QpState::Error) => {
                if old != QpState::Error {
                    self.last_error.flush_cause = Some(Cause::MovedToError);
                }
                self.fail(FailedPart::QueuePair);
            }
            (_, QpState::ReadyToReceive) => self.protocol.start_receiving(new.rq_psn),
            (QpState::ReadyToReceive, _) => self.protocol.start_sending(new.sq_psn),
            (QpState::SendQueueError, _) => {
                // Flush what was posted behind the failed request, so that it is not sent once the
                // state is RTS again.
                for _ in 0..MAX_FLUSHED_BY_VERB {
                    if !self.wants(WorkKind::Flush) {
                        break;
                    }
                    self.flush_one(host, qpn);
                }
                if self.attributes.state == QpState::Error {
                    return;
                }
            }
            _ => {}
        }
        self.attributes = new;
        self.queues.may_hold_sends = self.config.kind.has_send_queue();
        self.notice_drain(host, qpn);
    }

    /// Finds the lane of a connection, after its address or the port's tables have changed.
    pub fn choose_lane(&mut self, port: &LocalPort) {
        if self.config.kind.service() != Service::Ud {
            self.lane = Lane::Data(port.priority(&self.attributes.address));
        }
    }

    pub fn query(&self) -> QpAttributes {
        let (sq_psn, rq_psn) = self.protocol.psns();
        QpAttributes {
            sq_psn,
            rq_psn,
            ..self.attributes
        }
    }

    /// Whether the state is the error state, or SQE.
    pub fn has_failed(&self) -> bool {
        matches!(
            self.attributes.state,
            QpState::Error | QpState::SendQueueError
        )
    }

    /// Enters the error state, or SQE.
    pub fn fail(&mut self, what: FailedPart) {
        // Flush the receive side only on first entering the error state, because that flush can end
        // with a `LAST_WQE_REACHED` event.
        self.queues.may_hold_receives |= self.attributes.state != QpState::Error;
        self.queues.may_hold_sends = self.config.kind.has_send_queue();
        self.attributes.sq_draining = false;
        self.attributes.state = match what {
            FailedPart::QueuePair => QpState::Error,
            FailedPart::SendQueue => QpState::SendQueueError,
        };
    }

    /// Ends a drain, if one is going on and its last request has completed.
    pub fn notice_drain(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn) {
        if self.attributes.sq_draining && self.protocol.is_drained() {
            self.attributes.sq_draining = false;
            if self.attributes.sqd_notify {
                self.raise(host, qpn, EventKind::SendQueueDrained);
            }
        }
    }

    /// The kinds of work that the queue pair can do now: one for its own work queues, one for
    /// answers to its peer, and one for a CNP.
    #[inline(always)]
    pub fn pending_work(&self) -> [Option<WorkKind>; 3] {
        let (state, sends) = (self.attributes.state, self.queues.may_hold_sends);
        let may_fetch = sends && state == QpState::ReadyToSend;
        let (has_request, answer) = match (state, &self.protocol) {
            (QpState::Error | QpState::SendQueueError, _) => {
                let receives = self.queues.may_hold_receives && state == QpState::Error;
                return [(sends || receives).then_some(WorkKind::Flush), None, None];
            }
            // No state check is needed here: a requester has no request before RTS, and a responder
            // has no answer before RTR.
            (_, ServiceState::Rc(requester, responder)) => (
                requester.is_ready(&self.attributes, may_fetch),
                responder.pending_answer(),
            ),
            (_, ServiceState::Uc(sender, _)) => (sender.is_ready(may_fetch), None),
            (_, ServiceState::Ud(sender, _)) => (sender.is_ready(may_fetch), None),
        };
        let may_send = self.dcqcn.paced_until().is_none();
        [
            (has_request && may_send).then_some(WorkKind::Request),
            answer.filter(|&work| may_send || work == WorkKind::Acknowledge),
            self.dcqcn.owes_cnp().then_some(WorkKind::Acknowledge),
        ]
    }

    #[inline]
    pub fn wants(&self, work: WorkKind) -> bool {
        let [own, answer, cnp] = self.pending_work();
        own == Some(work) || answer == Some(work) || cnp == Some(work)
    }

    /// When the requester's timer runs out or one of DCQCN's does, whichever is first.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        let timer = self.protocol.deadline(self.attributes.state);
        match (timer, self.dcqcn.deadline()) {
            (Some(timer), Some(pace)) => Some(timer.min(pace)),
            (timer, pace) => timer.or(pace),
        }
    }

    /// Flushes one request, from the send queue first and then from the receive queue. If a queue
    /// is empty, notes that instead.
    pub fn flush_one(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn) {
        let completion = match self.wants(WorkKind::Flush) {
            false => None,
            true if self.queues.may_hold_sends => self.flush_send(host, qpn),
            true => self.flush_receive(host, qpn),
        };
        let cause = self.last_error.flush_cause;
        let outcome =
            completion.map(|it| host.complete(&mut self.queues.rings, Completion { cause, ..it }));
        if outcome == Some(Err(CqOverrun)) && self.attributes.state != QpState::Error {
            self.raise(host, qpn, EventKind::Fatal);
            self.fail(FailedPart::QueuePair);
        }
    }

    fn flush_send(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn) -> Option<Completion> {
        let tag = self.protocol.abandon_send().or_else(|| {
            let request = host.next_send(&mut self.queues.rings)?;
            Some(request.map_or_else(|bad| bad.tag, |request| request.tag))
        });
        self.queues.may_hold_sends = tag.is_some();
        tag.map(|tag| Completion::bare(qpn, tag, CompletionOpcode::Send, Status::Flushed))
    }

    fn flush_receive(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn) -> Option<Completion> {
        if let Some(receive) = self.protocol.held_receive().take() {
            return Some(receive.ended(qpn, Status::Flushed));
        }
        if self.config.uses_shared_queues() {
            self.raise(host, qpn, EventKind::LastWqeReached);
        }
        let tag = match self.config.has_receive_queue() {
            true => host.next_receive_to_flush(&mut self.queues.rings),
            false => None,
        };
        self.queues.may_hold_receives = tag.is_some();
        tag.map(|tag| Completion::bare(qpn, tag, CompletionOpcode::Receive, Status::Flushed))
    }

    fn raise(&self, host: &mut impl Host<Queues = Q>, qpn: Qpn, kind: EventKind) {
        host.event(&self.queues.rings, AsyncEvent { qpn, kind });
    }
}
