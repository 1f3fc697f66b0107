// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The causes that an adapter can tell apart.

use crate::IncidentKind;

macro_rules! causes {
    ($($cause:ident = $code:literal, $name:literal, $kind:ident, $meaning:literal, $remedy:literal;)*) => {
        /// Why something failed, was dropped or makes no progress. Programs see the numbers as
        /// `vendor_err`, and scripts see the names, so neither ever changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $(#[doc = $meaning] $cause = $code,)*
        }

        impl Cause {
            /// Every cause, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$cause),*];

            /// The name by which `cnuas explain` lists it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$cause => $name,)* }
            }

            /// The kind of incident that it usually is.
            pub fn kind(self) -> IncidentKind {
                match self { $(Self::$cause => IncidentKind::$kind,)* }
            }

            /// What has happened, in general.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$cause => $meaning,)* }
            }

            /// What to do about it.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$cause => $remedy,)* }
            }
        }
    };
}

causes! {
    NoAnswer = 0x01, "no-answer", Failure, "The peer did not answer in time.",
        "Check that the peer runs, and that this queue pair has its address and number. On a slow link, raise timeout.";
    PsnTooHigh = 0x02, "psn-too-high", Failure, "The peer expects a lower PSN than the first that was sent.",
        "Give sq_psn the value that the peer has as rq_psn.";
    PsnTooLow = 0x03, "psn-too-low", Failure, "The peer expects a higher PSN, and takes the requests for duplicates.",
        "Give sq_psn the value that the peer has as rq_psn.";
    RnrRetryExceeded = 0x04, "rnr-retry-exceeded", Failure, "The peer had no receive posted.",
        "Post the receive before the peer can send, or set the sender's rnr_retry to 7.";
    PeerDeniedAccess = 0x05, "peer-denied-access", Failure, "The R_Key does not allow the request.",
        "Check the R_Key, the range, and the rights of the peer's region.";
    PeerFoundInvalid = 0x06, "peer-found-invalid", Failure, "The peer found the request invalid.",
        "Check the peer's qp_access_flags, max_dest_rd_atomic, path MTU and receive.";
    PeerFailed = 0x07, "peer-failed", Failure, "The peer could not carry out the request.",
        "Check the key and the range of the peer's receive.";
    BadResponse = 0x08, "bad-response", Failure, "The response does not fit the request.",
        "Give both queue pairs the same path_mtu, and matching PSNs.";

    LkeyUnknown = 0x10, "lkey-unknown", Failure, "The L_Key names no region of the queue pair's protection domain.",
        "Put the lkey of a registered region into the scatter entry, and keep the region until the request has completed.";
    LkeyOtherDomain = 0x11, "lkey-other-pd", Failure, "The L_Key is of another protection domain.",
        "Register the memory in the queue pair's protection domain.";
    LkeyInvalidated = 0x12, "lkey-invalidated", Failure, "The L_Key has been invalidated, or is not yet registered.",
        "Register the key before using it, and invalidate it only after its last use.";
    LkeyRights = 0x13, "lkey-rights", Failure, "The region may not be written.",
        "Register the region with IBV_ACCESS_LOCAL_WRITE.";
    LkeyRange = 0x14, "lkey-range", Failure, "The scatter entry reaches outside its region.",
        "Keep the address and the length inside the registered range.";
    LkeyOfWindow = 0x15, "lkey-of-window", Failure, "A window's key was used as an L_Key.",
        "Use the lkey of the window's region.";
    RkeyUnknown = 0x18, "rkey-unknown", Failure, "A peer's R_Key names no region of the queue pair's protection domain.",
        "Send the region's rkey to the peer, and keep the region registered while the peer may use it.";
    RkeyOtherDomain = 0x19, "rkey-other-pd", Failure, "A peer's R_Key is of another protection domain.",
        "Register the memory in the protection domain of the queue pair that receives the request.";
    RkeyInvalidated = 0x1a, "rkey-invalidated", Failure, "A peer's R_Key has been invalidated, or cannot be.",
        "Bind or register the key before the peer uses it, and invalidate it only after its last use.";
    RkeyRights = 0x1b, "rkey-rights", Failure, "The region does not allow a peer's request.",
        "Register the region with the IBV_ACCESS_REMOTE_* flag for this operation.";
    RkeyRange = 0x1c, "rkey-range", Failure, "A peer's request reaches outside its region.",
        "Give remote_addr as an address inside the peer's region, not as an offset, and keep the length inside it.";
    RkeyOtherQp = 0x1d, "rkey-other-qp", Failure, "A peer's R_Key does not serve this queue pair or this request.",
        "Bind a window of type 2 on the queue pair that receives the request.";

    DatagramTooLong = 0x20, "datagram-too-long", Failure, "A datagram is longer than the port's MTU.",
        "Keep each datagram within active_mtu, which ibv_devinfo shows.";
    WrongLength = 0x21, "wrong-length", Failure, "The request's length does not suit its operation.",
        "Give an atomic exactly 8 bytes and a message at most 2 GiB, and give both ends the same path_mtu.";
    KeyOperationRefused = 0x22, "key-operation-refused", Failure, "A bind, an invalidation or a fast registration is not allowed.",
        "Bind a window inside a region with IBV_ACCESS_MW_BIND, and invalidate only windows of type 2.";
    WrongOperation = 0x23, "wrong-operation", Failure, "The request is malformed, or does not suit its queue pair.",
        "Post only what the queue pair's type supports, with live address handles of its protection domain.";
    Malformed = 0x24, "malformed-request", Failure, "The work request is malformed.",
        "Look for a stray write into the queue's ring.";
    AddressHandleGone = 0x25, "address-handle-gone", Failure, "The request's address handle has been destroyed.",
        "Destroy an address handle only after its last request has completed.";
    MemoryGone = 0x26, "memory-gone", Failure, "The memory behind a region is gone.",
        "Keep the region and its memory until their last request has completed. Memory that is paged on demand must be mapped, with the rights that the request needs.";
    CqOverrun = 0x27, "cq-overrun", Failure, "A completion queue has overrun.",
        "Give the CQ an entry for each request that can be outstanding on it, or poll it sooner.";
    RingBroken = 0x28, "ring-broken", Failure, "A work queue's index is impossible, or its memory is gone.",
        "Look for a stray write into the queue's ring.";
    MovedToError = 0x29, "moved-to-error", Evidence, "Software has moved the queue pair to the error state, as a disconnect does.",
        "Post nothing after a disconnect, or expect WR_FLUSH_ERR.";
    Injected = 0x2a, "injected", Injection, "`cnuas inject` or the lab file has asked for this.",
        "`cnuas inject list` shows the injections that still wait.";

    QpRights = 0x30, "qp-rights", Failure, "The queue pair does not allow a peer's request.",
        "Put the IBV_ACCESS_REMOTE_* flag for this operation into qp_access_flags on the way to INIT.";
    UnexpectedOpcode = 0x31, "unexpected-opcode", Failure, "A packet's opcode is not supported, or is out of its place.",
        "Give the sender's sq_psn the value of this queue pair's rq_psn.";
    WrongSrq = 0x32, "wrong-srq", Failure, "An XRC request names no shared receive queue of the target's domain.",
        "Give remote_srqn the number from the peer's ibv_get_srq_num.";
    MtuMismatch = 0x33, "mtu-mismatch", Failure, "A packet's length does not fit the path MTU or its headers.",
        "Give both queue pairs the same path_mtu.";
    Misaligned = 0x34, "misaligned-atomic", Failure, "An atomic's address is not a multiple of 8.",
        "Align remote_addr to 8 bytes.";
    TooManyReads = 0x35, "too-many-reads", Failure, "A peer has more reads and atomics in flight than max_dest_rd_atomic.",
        "Make max_dest_rd_atomic at least the peer's max_rd_atomic. In rdma_cm it is responder_resources.";
    ReceiveTooShort = 0x36, "receive-too-short", Failure, "A message is longer than its receive.",
        "Post receives as long as the longest message.";
    NoRoomForGrh = 0x37, "no-room-for-grh", Failure, "A datagram fits its receive, but not with the 40 bytes that precede it.",
        "Make each UD receive 40 bytes longer than its message.";

    UnknownQp = 0x40, "unknown-qp", Drop, "A packet was for a queue pair that does not exist.",
        "Give dest_qp_num or remote_qpn the qp_num that the peer has sent.";
    QpDestroyed = 0x41, "qp-destroyed", Evidence, "A packet was for a queue pair that has been destroyed.",
        "Keep the queue pair, and its process, until the peer has finished.";
    QpNotReady = 0x42, "qp-not-ready", Drop, "A packet came before its queue pair was in RTR.",
        "Move the receiving queue pair to RTR, and let the sender wait for that.";
    QpFailed = 0x43, "qp-failed", Evidence, "A packet came after its queue pair had failed.",
        "Find the first error of that queue pair.";
    WrongPkey = 0x44, "wrong-pkey", Drop, "A packet's P_Key does not match.",
        "Choose a pkey_index of the same partition at both ends, with a full member at one.";
    WrongService = 0x45, "wrong-service", Drop, "A packet was for a queue pair of another type.",
        "Give both queue pairs the same qp_type.";
    WrongSource = 0x46, "wrong-source", Drop, "A packet's addresses are not those of the connection.",
        "Give each queue pair the GID or LID that the other one sends from. On RoCE that is the GID at its sgid_index.";
    WrongQkey = 0x47, "wrong-qkey", Drop, "A datagram's Q_Key does not match.",
        "Give remote_qkey the qkey of the receiving queue pair.";
    NoReceive = 0x48, "no-receive", Drop, "An unreliable message found no receive posted.",
        "Post receives before the peer sends. UD and UC never send again.";
    ReceiverNotReady = 0x49, "receiver-not-ready", Evidence, "A reliable message found no receive posted.",
        "Post a receive for each send, and for each write with immediate data.";
    PacketLost = 0x4a, "packet-lost", Drop, "A UC message has lost a packet.",
        "Use RC, or a lossless link.";
    DatagramOverMtu = 0x4b, "datagram-over-mtu", Drop, "A datagram was longer than the receiving port's MTU.",
        "Give both ports the same MTU.";
    Damaged = 0x4c, "damaged-packet", Drop, "A packet had a wrong ICRC or malformed headers.",
        "Look for a `corrupt` fault in `cnuas switch fault`.";
    NoRoute = 0x4d, "no-source-route", Drop, "A packet could not be built, for lack of its source GID or a virtual lane.",
        "Keep the address that sgid_index names, and use a service level that has a lane.";
    WrongDestination = 0x4e, "wrong-destination", Drop, "A packet's LID or GID is not the port's.",
        "Give dlid and dgid the values of one and the same port.";
    PageNotPresent = 0x4f, "page-not-present", Drop, "Too many unreliable packets were waiting for pages.",
        "Prefetch the pages with ibv_advise_mr before the peer sends.";
    LinkDown = 0x50, "link-down", Link, "The port has lost its link.",
        "`cnuas switch ports` shows the links, and `cnuas switch fault` and `cnuas inject list` what keeps one down.";

    WaitsForAnswer = 0x60, "waits-for-answer", Stall, "A request has had no answer for a second.",
        "Check that the peer runs, and that this queue pair has its address and number.";
    WaitsForReceive = 0x61, "waits-for-receive", Stall, "A request has had only RNR NAKs for a second.",
        "Post a receive at the peer. With an rnr_retry of 7 the sender waits for ever.";
    LaneClosed = 0x62, "lane-closed", Stall, "Flow control has kept a queue pair from sending for a second.",
        "`cnuas switch ports` shows pauses, and `cnuas system health` a deadlock.";
    SendQueueDrained = 0x63, "send-queue-drained", Stall, "Requests wait on a queue pair in SQD.",
        "Move the queue pair back to RTS.";
    NothingSignalled = 0x64, "nothing-signalled", Stall, "All requests have finished, and none has asked for a completion.",
        "If the program waits for a completion, set IBV_SEND_SIGNALED or sq_sig_all.";
    CqNeverArmed = 0x65, "cq-never-armed", Stall, "Completions wait on a CQ that was never armed.",
        "Call ibv_req_notify_cq before the first request, if the program sleeps in ibv_get_cq_event.";
    CqNotRearmed = 0x66, "cq-not-rearmed", Stall, "Completions wait on a CQ that was not armed again after its event.",
        "Call ibv_req_notify_cq after each event, and then poll until the CQ is empty.";
    CqNotDrained = 0x67, "cq-not-drained", Stall, "Completions wait on a CQ that is armed, but they have raised no event.",
        "Poll until the CQ is empty after arming it. Only a later completion raises an event.";

    CmNoListener = 0x70, "cm-no-listener", Rejection, "Nothing listens on the port.",
        "Start the server first, and connect to the address and the port on which it listens.";
    CmRejected = 0x71, "cm-rejected-by-program", Rejection, "The peer's program has rejected the connection.",
        "See why the peer has called rdma_reject, or destroyed the request without accepting it.";
    CmRejectedOther = 0x72, "cm-rejected", Rejection, "The peer's communication manager has rejected the connection.",
        "Section 12.6.7.2 of the InfiniBand specification lists the reasons.";
    CmNoAnswer = 0x73, "cm-no-answer", Stall, "A connection request has had no answer.",
        "Check that the peer has an RDMA device with this address, and that its program handles its events.";

    BufferChanged = 0x80, "send-buffer-changed", Misuse, "A send buffer has changed before its completion was polled.",
        "Leave the buffer alone until ibv_poll_cq has returned the request or a later one, or use IBV_SEND_INLINE.";
    DeregisteredInUse = 0x81, "region-deregistered-in-use", Misuse, "A region was deregistered while a request needed it.",
        "Wait for the completions, or destroy the queue pair, before ibv_dereg_mr.";
    CqTooSmall = 0x82, "cq-too-small", Misuse, "More completions are owed to a CQ than it holds.",
        "Make the CQ as large as all the queues that use it together.";
    NeverDrains = 0x83, "send-queue-never-drains", Misuse, "A send queue is full of requests that give no completion.",
        "Set IBV_SEND_SIGNALED at least once in every max_send_wr requests, and poll.";
    ReceivesOverlap = 0x84, "receives-overlap", Misuse, "Two posted receives share memory.",
        "Give each posted receive its own buffer, or one message will overwrite another.";
    Leak = 0x85, "objects-leaked", Misuse, "A program has ended, or closed the device, with objects left.",
        "Destroy each object, in the reverse order of their making.";

    SendQueueUnsignalled = 0x90, "send-queue-full-unsignalled", Refusal, "A send queue is full, and no request in it is signalled.",
        "Set IBV_SEND_SIGNALED at least once in every max_send_wr requests, and poll.";
    QueueUnpolled = 0x91, "queue-full-unpolled", Refusal, "A queue is full of requests that have finished, but were not polled.",
        "Poll the CQ. A request keeps its place until its completion, or a later one, has been polled.";
    QueueBusy = 0x92, "queue-full", Refusal, "A queue is full of requests that have not finished.",
        "Poll for completions before posting more, or create a longer queue.";
    NoSuchTransition = 0x93, "no-such-transition", Refusal, "A queue pair cannot go from its state to the new one.",
        "Go through RESET, INIT, RTR and RTS in this order. Only RESET leads out of ERR.";
    AttributeMissing = 0x94, "attribute-missing", Refusal, "The transition needs an attribute that the mask lacks.",
        "Set the attribute, and add its bit to attr_mask.";
    AttributeNotAllowed = 0x95, "attribute-not-allowed", Refusal, "The mask has an attribute that the transition does not take.",
        "Take its bit out of attr_mask. The manual page of ibv_modify_qp lists those of each transition.";
    AttributeOutOfRange = 0x96, "attribute-out-of-range", Refusal, "An attribute's value is out of range.",
        "Stay within the limits from ibv_query_device and ibv_query_port.";
    PathMtuTooLarge = 0x97, "path-mtu-too-large", Refusal, "The path MTU is over the port's.",
        "Take path_mtu from active_mtu in ibv_query_port.";
    NoGrh = 0x98, "no-grh-on-roce", Refusal, "A RoCE address has no GID.",
        "RoCE has no LIDs. Set is_global, grh.dgid and grh.sgid_index; `ibv_devinfo -v` lists the GIDs.";
    GidEmpty = 0x99, "gid-empty", Refusal, "The source GID's entry is empty.",
        "Choose an sgid_index that `ibv_devinfo -v` lists.";
    GidVersions = 0x9a, "gid-versions-differ", Refusal, "One GID is an IPv4 address, and the other an IPv6 address.",
        "Choose an sgid_index with the same IP version as the peer's GID.";
    GidUnreachable = 0x9b, "gid-unreachable", Refusal, "The destination GID is not the address of a neighbour.",
        "Give grh.dgid a GID that the peer has sent, and check that `ping` reaches it.";
    Refused = 0x9c, "call-refused", Refusal, "The kernel has refused the call.",
        "See the verb's manual page, and `dmesg` in the guest.";
}

impl Cause {
    /// The cause of a `vendor_err`.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&it| it as u32 == code)
    }

    /// The cause that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.name() == name)
    }

    /// The `vendor_err` of a completion. A key or an address handle of another protection domain has
    /// the code of one that does not exist, or a program could find out which ones other users have.
    pub fn vendor_error(self) -> u16 {
        match self {
            Self::LkeyOtherDomain => Self::LkeyUnknown as u16,
            Self::RkeyOtherDomain => Self::RkeyUnknown as u16,
            Self::AddressHandleGone | Self::Malformed => Self::WrongOperation as u16,
            _ => self as u16,
        }
    }

    /// Whether this is only what a requester sees of a cause that lies at its peer or on the way.
    pub fn is_symptom(self) -> bool {
        matches!(
            self,
            Self::NoAnswer
                | Self::RnrRetryExceeded
                | Self::PeerDeniedAccess
                | Self::PeerFoundInvalid
                | Self::PeerFailed
                | Self::WaitsForAnswer
                | Self::WaitsForReceive
                | Self::CmNoAnswer
        )
    }

    /// Whether a correct program can cause this too, by being busy with other things. Such an
    /// incident is withdrawn once the program goes on.
    pub fn is_guess(self) -> bool {
        matches!(
            self,
            Self::NothingSignalled | Self::CqNeverArmed | Self::CqNotRearmed | Self::CqNotDrained
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_found_by_its_own_code_and_name() {
        for &cause in Cause::ALL {
            assert_eq!(Cause::from_code(cause as u32), Some(cause));
            assert_eq!(Cause::named(cause.name()), Some(cause));
        }
        assert_eq!(Cause::from_code(0), None);
    }
}
