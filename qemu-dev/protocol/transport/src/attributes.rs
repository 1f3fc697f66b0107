// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair's settings, and the state machine that says when each may change.

use cnuas_wire::{Mtu, Psn, Qkey, Qpn, Service, Srqn};

use crate::keys::{Access, Pd};
use crate::refusal::ModifyRefusal;
use crate::work::AddressVector;

/// The most reads and atomics that a queue pair can have in flight, in each direction.
pub const MAX_RD_ATOMIC: u8 = 128;

/// The type of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// QP0, the datagram queue pair of the subnet management interface.
    Smi,
    /// QP1, the datagram queue pair of the general services interface.
    Gsi,
    /// The requesting end of an extended reliable connection. It has only a send queue.
    XrcInitiator,
    /// The responding end of an extended reliable connection. It has no queue of its own, because
    /// each request names a shared receive queue.
    XrcTarget,
    /// Sends and receives whole Ethernet frames. The host decides which frames it gets.
    RawPacket,
    /// A [`Self::RawPacket`] that has only a receive queue.
    WorkQueue,
    /// Has no queue. The host spreads its frames over work queues, by receive-side scaling.
    Rss,
}

impl QpKind {
    /// Whether such a queue pair has a send queue.
    pub fn has_send_queue(self) -> bool {
        !matches!(self, Self::XrcTarget | Self::WorkQueue | Self::Rss)
    }

    /// Whether such a queue pair deals in Ethernet frames, and not in the transport's packets.
    #[inline]
    pub fn is_raw(self) -> bool {
        matches!(self, Self::RawPacket | Self::WorkQueue | Self::Rss)
    }

    pub(crate) fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud | Self::Smi | Self::Gsi => Service::Ud,
            Self::XrcInitiator | Self::XrcTarget => Service::Xrc,
            // A frame is like a datagram: it is one message, and gets no answer.
            Self::RawPacket | Self::WorkQueue | Self::Rss => Service::Ud,
        }
    }
}

/// An XRC domain. An XRC target can use only the shared receive queues in its own domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Xrcd(pub u32);

/// The settings that are fixed when a queue pair is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpConfig {
    /// The type of queue pair.
    pub kind: QpKind,
    /// The protection domain. The queue pair can use only regions and address handles in that
    /// domain.
    pub pd: Pd,
    /// Every send request gets a completion, signalled or not.
    pub signal_all: bool,
    /// The queue pair may use the DMA key and fast registration. This is ignored for an XRC target.
    pub privileged: bool,
    /// The shared receive queue to use in place of its own receive queue. XRC queue pairs have
    /// none.
    pub srq: Option<Srqn>,
    /// The XRC domain, which an XRC target must have and no other type may have.
    pub xrcd: Option<Xrcd>,
}

impl QpConfig {
    /// Whether the queue pair has a receive queue of its own.
    pub fn has_receive_queue(&self) -> bool {
        self.srq.is_none() && self.kind.service() != Service::Xrc && self.kind != QpKind::Rss
    }

    pub(crate) fn uses_shared_queues(&self) -> bool {
        self.srq.is_some() || self.xrcd.is_some()
    }

    pub(crate) fn suits(&self, qpn: Qpn) -> bool {
        (qpn == Qpn::SMI) == (self.kind == QpKind::Smi)
            && (qpn == Qpn::GSI) == (self.kind == QpKind::Gsi)
            && self.xrcd.is_some() == (self.kind == QpKind::XrcTarget)
            && (self.srq.is_none() || self.kind.service() != Service::Xrc)
    }
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// The state of a new queue pair.
    #[default]
    Reset,
    /// Receives may be posted, but no packet is accepted yet.
    Init,
    /// RTR: the queue pair receives and answers requests.
    ReadyToReceive,
    /// RTS: the queue pair also sends requests.
    ReadyToSend,
    /// SQD: send requests that have already begun continue, and the others wait.
    SendQueueDrain,
    /// SQE: a UD or UC send request has failed. The other send requests are flushed, but receiving
    /// continues.
    SendQueueError,
    /// Every request is flushed.
    Error,
}

/// Declares each attribute once, and generates from that list `QpAttributes`, `QpChanges` and the
/// bits for the transition table.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $flag:ident $verbs_bit:literal,)*) => {
        /// The present settings of a queue pair.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct QpAttributes {
            /// The state.
            pub state: QpState,
            /// The state is SQD, and some send requests are still in flight.
            pub sq_draining: bool,
            $($(#[$doc])* pub $field: $type,)*
        }

        /// The settings to change. The transition decides which are required and which allowed.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct QpChanges {
            /// The state to move to. `None` keeps the present state.
            pub state: Option<QpState>,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        enum AttributeBit {
            $($flag,)*
        }

        /// The names that the attributes of `mask` have in the verbs' `attr_mask`.
        pub(crate) fn mask_names(mask: AttributeMask) -> String {
            let names = (0..).zip([$($verbs_bit),*]).filter(|(bit, _)| mask >> bit & 1 != 0);
            Vec::from_iter(names.map(|(_, name)| format!("IBV_QP_{name}"))).join(" | ")
        }

        impl QpChanges {
            fn given(&self) -> AttributeMask {
                0 $(| AttributeMask::from(self.$field.is_some()) << AttributeBit::$flag as u32)*
            }

            fn applied_to(&self, old: &QpAttributes) -> QpAttributes {
                QpAttributes {
                    state: self.state.unwrap_or(old.state),
                    sq_draining: old.sq_draining,
                    $($field: self.$field.unwrap_or(old.$field),)*
                }
            }
        }
    };
}

attributes! {
    /// The remote operations that the responder accepts.
    access: Access = Access "ACCESS_FLAGS",
    /// The partition, as an index into the port's P_Key table.
    pkey_index: u16 = PkeyIndex "PKEY_INDEX",
    /// The port number. The adapter has one port, so this must be 1.
    port: u8 = Port "PORT",
    /// The key that incoming datagrams must carry.
    qkey: Qkey = Qkey "QKEY",
    /// The peer's address.
    address: AddressVector = Address "AV",
    /// The size at which messages are cut into packets.
    path_mtu: Mtu = PathMtu "PATH_MTU",
    /// The peer's queue pair.
    dest_qpn: Qpn = DestQpn "DEST_QPN",
    /// The PSN of the next request to receive.
    rq_psn: Psn = RqPsn "RQ_PSN",
    /// The PSN of the next new request to send.
    sq_psn: Psn = SqPsn "SQ_PSN",
    /// How many reads and atomics the requester keeps in flight.
    max_rd_atomic: u8 = MaxRdAtomic "MAX_QP_RD_ATOMIC",
    /// How many unanswered reads and atomics the responder accepts.
    max_dest_rd_atomic: u8 = MaxDestRdAtomic "MAX_DEST_RD_ATOMIC",
    /// The 5-bit code of the wait that the responder's RNR NAKs ask for.
    min_rnr_timer: u8 = MinRnrTimer "MIN_RNR_TIMER",
    /// The requester waits 4.096 µs × 2^`timeout` for a response. The largest value is 31, and 0
    /// means for ever.
    timeout: u8 = Timeout "TIMEOUT",
    /// How often the requester tries again after a loss, up to 7.
    retry_count: u8 = RetryCount "RETRY_CNT",
    /// How often the requester tries again after an RNR NAK, up to 6. The value 7 means for ever.
    rnr_retry: u8 = RnrRetry "RNR_RETRY",
    /// Raise an event when the drain that this change starts has finished.
    sqd_notify: bool = SqdNotify "EN_SQD_ASYNC_NOTIFY",
}

/// A set of attributes, one [`AttributeBit`] each.
pub(crate) type AttributeMask = u32;

macro_rules! mask {
    ($($flag:ident),*) => { 0 $(| 1 << AttributeBit::$flag as u32)* };
}

/// Returns the required and the optional attributes of a state transition, or `None` if `modify_qp`
/// may not make that transition.
fn transition(kind: QpKind, from: QpState, to: QpState) -> Option<(AttributeMask, AttributeMask)> {
    use {QpKind::*, QpState as S};

    const PATH: AttributeMask = mask!(Address, PathMtu, DestQpn, RqPsn);
    const REQUESTER: AttributeMask = mask!(Timeout, RetryCount, RnrRetry, MaxRdAtomic);
    const RESPONDER: AttributeMask = mask!(MaxDestRdAtomic, MinRnrTimer);
    let (to_receive, to_send, while_sending) = match kind {
        Rc => (PATH | RESPONDER, REQUESTER, mask!(Access, MinRnrTimer)),
        XrcInitiator => (PATH, REQUESTER, mask!(Access)),
        XrcTarget => (PATH | RESPONDER, mask!(Timeout), mask!(Access, MinRnrTimer)),
        Uc => (PATH, 0, mask!(Access)),
        Ud | Smi | Gsi => (0, 0, mask!(Qkey)),
        RawPacket | WorkQueue | Rss => (0, 0, 0),
    };
    let admission = match kind {
        Ud | Smi | Gsi => mask!(PkeyIndex, Qkey),
        RawPacket | WorkQueue | Rss => 0,
        _ => mask!(PkeyIndex, Access),
    };
    let initial = admission | if let Smi | Gsi = kind { 0 } else { mask!(Port) };
    let while_drained = match kind {
        Ud | Smi | Gsi | RawPacket | WorkQueue | Rss => admission,
        Uc => admission | mask!(Address),
        _ => initial | mask!(Address) | to_send | (to_receive & RESPONDER),
    };
    Some(match (from, to) {
        (_, S::Reset) => (0, 0),
        (S::Reset, S::Init) => (initial, 0),
        (S::Reset, _) => return None,
        (_, S::Error) => (0, 0),
        (S::Init, S::Init) => (0, initial),
        (S::Init, S::ReadyToReceive) => (to_receive, admission),
        (S::ReadyToReceive, S::ReadyToSend) if kind.is_raw() => (0, 0),
        (S::ReadyToReceive, S::ReadyToSend) => (mask!(SqPsn) | to_send, while_sending),
        (S::ReadyToSend | S::SendQueueDrain | S::SendQueueError, S::ReadyToSend) => {
            (0, while_sending)
        }
        (S::ReadyToSend, S::SendQueueDrain) => (0, mask!(SqdNotify)),
        (S::SendQueueDrain, S::SendQueueDrain) => (0, while_drained),
        _ => return None,
    })
}

impl QpChanges {
    /// Rounds both read depths up to a power of two, as hardware that stores their logarithms does.
    ///
    /// A peer that was told a depth of 3 may therefore send 4 reads.
    ///
    /// As on a ConnectX, a requester's depth of 0 becomes 1, and a responder's depth of 0 still
    /// admits no read or atomic.
    fn with_rounded_read_depths(&self) -> Self {
        let round = |depth: u8| depth.min(MAX_RD_ATOMIC).next_power_of_two();
        Self {
            max_rd_atomic: self.max_rd_atomic.map(round),
            max_dest_rd_atomic: self
                .max_dest_rd_atomic
                .map(|it| if it == 0 { 0 } else { round(it) }),
            ..*self
        }
    }

    fn check_ranges(&self) -> Result<(), ModifyRefusal> {
        if let Some(port) = self.port.filter(|&port| port != 1) {
            return Err(ModifyRefusal::Port("port_num", port));
        }
        [
            ("max_rd_atomic", self.max_rd_atomic, MAX_RD_ATOMIC),
            ("max_dest_rd_atomic", self.max_dest_rd_atomic, MAX_RD_ATOMIC),
            ("min_rnr_timer", self.min_rnr_timer, 31),
            ("timeout", self.timeout, 31),
            ("retry_cnt", self.retry_count, 7),
            ("rnr_retry", self.rnr_retry, 7),
        ]
        .into_iter()
        .try_for_each(|(name, value, limit)| {
            ModifyRefusal::unless_at_most(name, value.unwrap_or(0), limit)
        })
    }
}

impl QpAttributes {
    /// How many reads, and how many atomics, the responder remembers for their duplicates.
    ///
    /// A requester with a larger depth than the responder's works as long as the answers are quick.
    /// So even a shallow responder remembers 16, which is a ConnectX's largest depth.
    pub(crate) fn remembered_requests(&self) -> usize {
        self.max_dest_rd_atomic.max(16).into()
    }

    /// Returns these attributes with `changes` made, if the state machine and the limits allow it.
    pub(crate) fn changed(&self, kind: QpKind, changes: &QpChanges) -> Result<Self, ModifyRefusal> {
        let new = changes.with_rounded_read_depths().applied_to(self);
        let (step, given) = ((kind, self.state, new.state), changes.given());
        let (required, optional) =
            transition(kind, self.state, new.state).ok_or(ModifyRefusal::Transition(step))?;
        let stays = new.state == self.state;
        match (required & !given, given & !(required | optional)) {
            (0, 0) if stays && self.sq_draining && given != 0 => {
                return Err(ModifyRefusal::Draining)
            }
            (0, 0) => changes.check_ranges()?,
            (0, extra) => return Err(ModifyRefusal::NotAllowed(step, extra)),
            (missing, _) => return Err(ModifyRefusal::Missing(step, missing)),
        }
        match new.state {
            QpState::Reset => Ok(Self::default()),
            _ if stays => Ok(new),
            state => Ok(Self {
                sq_draining: state == QpState::SendQueueDrain,
                sqd_notify: changes.sqd_notify == Some(true),
                ..new
            }),
        }
    }
}
