// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair's settings, and the state machine that says when each may change.

use cnuas_wire::{Mtu, Psn, Qkey, Qpn};

use crate::memory::{Access, Pd};
use crate::work::AddressVector;
use crate::Error;

/// The most reads that a queue pair can have in flight, in each direction.
pub const MAX_RD_ATOMIC: u8 = 16;

/// The service that a queue pair gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    /// Reliable connection.
    Rc,
    /// Unreliable datagram.
    Ud,
    /// The datagram queue pair of the general services interface. It alone has the number 1.
    Gsi,
}

/// What is fixed when a queue pair is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpConfig {
    /// Its service.
    pub kind: QpKind,
    /// The protection domain of the regions and address handles that it may use.
    pub pd: Pd,
    /// Every send request gets a completion, signalled or not.
    pub signal_all: bool,
    /// It may use the DMA key.
    pub privileged: bool,
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// As created.
    #[default]
    Reset,
    /// Receives may be posted, and no packet is accepted.
    Init,
    /// RTR: the responder works.
    ReadyToReceive,
    /// RTS: the requester works too.
    ReadyToSend,
    /// SQD, which is refused as unsupported.
    SendQueueDrain,
    /// Every request is flushed.
    Error,
}

/// Declares each attribute once, for reading it, for changing it and for the transition table.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $flag:ident,)*) => {
        /// The present settings of a queue pair.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct QpAttributes {
            /// Its state.
            pub state: QpState,
            $($(#[$doc])* pub $field: $type,)*
        }

        /// The settings to change. The transition decides which are required and which allowed.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct QpChanges {
            /// The next state, if it is not the present one.
            pub state: Option<QpState>,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        enum Bit {
            $($flag,)*
        }

        impl QpChanges {
            fn given(&self) -> Mask {
                0 $(| Mask::from(self.$field.is_some()) << Bit::$flag as u32)*
            }

            fn applied_to(&self, old: &QpAttributes) -> QpAttributes {
                QpAttributes {
                    state: self.state.unwrap_or(old.state),
                    $($field: self.$field.unwrap_or(old.$field),)*
                }
            }
        }
    };
}

attributes! {
    /// The remote operations that the responder accepts.
    access: Access = Access,
    /// The partition. There is one, at index 0.
    pkey_index: u16 = PkeyIndex,
    /// The port. There is one, with the number 1.
    port: u8 = Port,
    /// The key that incoming datagrams must carry.
    qkey: Qkey = Qkey,
    /// The way to the peer.
    address: AddressVector = Address,
    /// The size at which messages are cut into packets.
    path_mtu: Mtu = PathMtu,
    /// The peer's queue pair.
    dest_qpn: Qpn = DestQpn,
    /// The PSN of the next request to receive.
    rq_psn: Psn = RqPsn,
    /// The PSN of the next new request to send.
    sq_psn: Psn = SqPsn,
    /// How many reads the requester keeps in flight.
    max_rd_atomic: u8 = MaxRdAtomic,
    /// How many unanswered reads the responder accepts.
    max_dest_rd_atomic: u8 = MaxDestRdAtomic,
    /// The 5-bit code of the wait that the responder's RNR NAKs ask for.
    min_rnr_timer: u8 = MinRnrTimer,
    /// The requester waits 4.096 µs × 2^`timeout` for a response, up to 31; 0 waits for ever.
    timeout: u8 = Timeout,
    /// How often the requester tries again after a loss, up to 7.
    retry_count: u8 = RetryCount,
    /// How often it tries again after an RNR NAK, up to 6; 7 tries for ever.
    rnr_retry: u8 = RnrRetry,
}

/// A set of attributes, one [`Bit`] each.
type Mask = u32;

macro_rules! mask {
    ($($flag:ident),*) => { 0 $(| 1 << Bit::$flag as u32)* };
}

/// Returns the required and the optional attributes of a transition.
fn transition(kind: QpKind, from: QpState, to: QpState) -> Result<(Mask, Mask), Error> {
    use {QpKind::*, QpState as S};

    let initial = match kind {
        Rc => mask!(PkeyIndex, Port, Access),
        Ud => mask!(PkeyIndex, Port, Qkey),
        Gsi => mask!(PkeyIndex, Qkey),
    };
    let while_sending = match kind {
        Rc => mask!(Access, MinRnrTimer),
        Ud | Gsi => mask!(Qkey),
    };
    Ok(match (from, to, kind) {
        (_, S::Reset, _) => (0, 0),
        (S::Reset, S::Init, _) => (initial, 0),
        (S::Reset, ..) => return Err(Error::Invalid),
        (_, S::Error, _) => (0, 0),
        (S::Init, S::Init, _) => (0, initial),
        (S::Init, S::ReadyToReceive, Rc) => (
            mask!(Address, PathMtu, DestQpn, RqPsn) | mask!(MaxDestRdAtomic, MinRnrTimer),
            mask!(Access, PkeyIndex),
        ),
        (S::Init, S::ReadyToReceive, _) => (0, mask!(PkeyIndex, Qkey)),
        (S::ReadyToReceive, S::ReadyToSend, Rc) => (
            mask!(SqPsn, Timeout, RetryCount, RnrRetry, MaxRdAtomic),
            while_sending,
        ),
        (S::ReadyToReceive, S::ReadyToSend, _) => (mask!(SqPsn), while_sending),
        (S::ReadyToSend, S::ReadyToSend, _) => (0, while_sending),
        (S::ReadyToSend, S::SendQueueDrain, _) => return Err(Error::Unsupported),
        _ => return Err(Error::Invalid),
    })
}

impl QpAttributes {
    /// Returns these attributes with `changes` made, if the state machine and the limits allow it.
    pub(crate) fn changed(&self, kind: QpKind, changes: &QpChanges) -> Result<Self, Error> {
        let new = changes.applied_to(self);
        let (required, optional) = transition(kind, self.state, new.state)?;
        let is_valid = changes.given() & !optional == required
            && changes.port.is_none_or(|port| port == 1)
            && new.pkey_index == 0
            && new.max_rd_atomic <= MAX_RD_ATOMIC
            && new.max_dest_rd_atomic <= MAX_RD_ATOMIC
            && new.min_rnr_timer <= 31
            && new.timeout <= 31
            && new.retry_count <= 7
            && new.rnr_retry <= 7;
        match new.state {
            _ if !is_valid => Err(Error::Invalid),
            QpState::Reset => Ok(Self::default()),
            _ => Ok(new),
        }
    }
}
