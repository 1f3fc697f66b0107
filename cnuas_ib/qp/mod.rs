// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod attributes;
mod groups;
mod queues;

pub(crate) use queues::grant_receive;

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{flag, CreateQp, DestroyQp, ModifyQp, QueryQp},
    common::{
        abi,
        command::{object, Channel},
        error::not_supported,
        loan::DeviceObject,
    },
    context::Context,
    cq::Cq,
    numbers::{ObjectNumber, Owner},
    raw_packet,
    rdma::{
        device::Device,
        port,
        qp::{
            Attributes, Capabilities, Change, Domain, Event, Group, Init, Operations, QpHandle,
            Service, State,
        },
        srq::Operations as _,
        udata::{Udata, User},
        wq,
        wr::{ReceiveList, SendList},
    },
};
use core::sync::atomic::Ordering::SeqCst;
use groups::MulticastGroups;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::{delay::fsleep, Delta},
};
use queues::{lend_ring, NewQueues, Queues, Receives};

const SMI_NUMBER: u32 = 0;
const GSI_NUMBER: u32 = 1;
/// Lower numbers belong to the management queue pairs.
pub(crate) const FIRST_NUMBER: u32 = 2;

/// What the adapter needs to know of each queue pair, to deliver events and to handle removal.
#[derive(Clone)]
pub(crate) enum QpRecord {
    QueuePair {
        handle: QpHandle,
        has_srq: bool,
        /// Whether its service is RC, UC or XRC.
        is_connected: bool,
        send_cqn: Option<u32>,
    },
    WorkQueue(wq::Events),
}

impl QpRecord {
    pub(crate) fn raise(&self, event: Event) {
        match (self, event) {
            (Self::QueuePair { handle, .. }, _) => handle.raise(event),
            (Self::WorkQueue(events), Event::Fatal) => events.fatal(),
            (Self::WorkQueue(_), _) => {}
        }
    }
}

/// Moves each connected queue pair to the error state, before the device's consumers are removed.
///
/// A request on a connection may wait for its peer for ever, but consumers that are leaving expect
/// their requests to complete soon. IPoIB, for one, stops polling, gives its sends five seconds,
/// and meanwhile destroys the CQ that they use. Datagram queue pairs go on working, so that
/// consumers can still disconnect from their peers and leave their multicast groups.
pub(crate) fn fail_connections(adapter: &Adapter) {
    adapter.is_leaving.store(true, SeqCst);
    let connections = adapter.qps.iter().filter(|(_, qp)| {
        matches!(
            qp,
            QpRecord::QueuePair {
                is_connected: true,
                ..
            }
        )
    });
    connections.for_each(|(qpn, _)| fail(adapter, qpn));
}

/// While the device is being removed, waits a little for the connections on a CQ to be destroyed.
///
/// IPoIB leaves its connections to a worker, and does not wait for that before it destroys its
/// datagram queue pair and then the CQs. If the worker is behind, the core warns and leaks them.
fn await_connections(adapter: &Adapter, cqn: u32) {
    const MOST_MILLISECONDS: u32 = 1000;
    let is_awaited = |(_, qp)| matches!(qp, QpRecord::QueuePair { is_connected: true, send_cqn, .. } if send_cqn == Some(cqn));
    for _ in 0..MOST_MILLISECONDS {
        if !adapter.is_leaving.load(SeqCst) || !adapter.qps.iter().any(is_awaited) {
            return;
        }
        fsleep(Delta::from_millis(1));
    }
}

fn fail(adapter: &Adapter, qpn: u32) {
    // If this is refused, the queue pair or the device is gone, and nothing is left to flush.
    let _ = set_state(adapter, qpn, abi::CNUAS_QPS_ERROR);
}

/// Moves a queue pair to a state that needs no attribute, other than the port for the first step.
pub(crate) fn set_state(adapter: &Adapter, qpn: u32, state: u32) -> Result {
    adapter.hardware.run(ModifyQp(abi::cnuas_modify_qp {
        qpn,
        mask: abi::CNUAS_ATTR_STATE | flag(state == abi::CNUAS_QPS_INIT, abi::CNUAS_ATTR_PORT),
        attributes: abi::cnuas_qp_attributes {
            state,
            port: port::NUMBER as u8,
            ..Default::default()
        },
    }))
}

pub(crate) struct Qp {
    adapter: Arc<Adapter>,
    capabilities: Capabilities,
    is_connected: bool,
    /// The send CQ, if this is a UD queue pair of the kernel's.
    datagram_cqn: Option<u32>,
    /// The state after the last modify. The device may have moved to Error or SQE by itself since
    /// then, and will refuse any change that its real state does not allow.
    state: Pin<KBox<Mutex<State>>>,
    groups: Pin<KBox<Mutex<MulticastGroups>>>,
    object: AdapterObject<DestroyQp, QpResources>,
}

/// What a queue pair keeps until the device has destroyed it.
struct QpResources {
    /// CQs know these queues by the number, so they come first and leave before it can be reused.
    queues: Queues,
    number: ObjectNumber<QpRecord>,
}

impl Drop for Qp {
    fn drop(&mut self) {
        if let Some(cqn) = self.datagram_cqn {
            await_connections(&self.adapter, cqn);
        }
    }
}

impl Operations<Adapter> for Qp {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let is_connected = !matches!(
            init.service,
            Service::Smi | Service::Gsi | Service::Ud | Service::RawPacket
        );
        let send_cqn = init.send_cq.map(Cq::number);
        let record = QpRecord::QueuePair {
            is_connected,
            send_cqn,
            handle: init.handle.clone(),
            has_srq: init.srq.is_some(),
        };
        let number = match (init.service, Owner::of(&user)) {
            (Service::Smi | Service::Gsi, Owner::User) => Err(EPERM),
            (Service::Smi, Owner::Kernel) => adapter.qps.claim(SMI_NUMBER, record),
            (Service::Gsi, Owner::Kernel) => adapter.qps.claim(GSI_NUMBER, record),
            // The kernel's requests cannot name a remote shared receive queue.
            (Service::XrcInitiator, Owner::Kernel) => Err(not_supported()),
            (Service::RawPacket, owner)
                if owner == Owner::Kernel || adapter.layer != port::Layer::Ethernet =>
            {
                Err(not_supported())
            }
            (Service::XrcTarget, _) => adapter.qps.allocate(Owner::User, record),
            (_, owner) => adapter.qps.allocate(owner, record),
        }?;
        let state = KBox::pin_init(new_mutex!(State::Reset), GFP_KERNEL)?;
        let groups = KBox::pin_init(new_mutex!(MulticastGroups::default()), GFP_KERNEL)?;
        let (prepared, context, privileged) = match &user {
            // The core creates an XRC target as if for the kernel. But the target serves programs,
            // and so must never be privileged.
            _ if init.service == Service::XrcTarget => (NewQueues::none(), Context::KERNEL, false),
            Some(user) if init.indirection.is_some() => {
                (NewQueues::none(), user.context.number(), false)
            }
            Some(user) => (
                NewQueues::user(device, &init, user.udata)?,
                user.context.number(),
                false,
            ),
            None => (
                NewQueues::kernel(device, &init, number.get())?,
                Context::KERNEL,
                true,
            ),
        };
        let (pd, xrcd) = match init.domain {
            Domain::Protection(pd) => (pd.number(), 0),
            Domain::Xrc(xrcd) => (0, xrcd.number()),
        };
        let (qpn, cookie) = (number.get(), number.cookie());
        let resources = QpResources {
            queues: prepared.queues,
            number,
        };
        let object = DeviceObject::create(&adapter.hardware, resources, |loan| {
            CreateQp(abi::cnuas_create_qp {
                qpn,
                service: match init.service {
                    Service::Smi => abi::CNUAS_QP_SMI,
                    Service::Gsi => abi::CNUAS_QP_GSI,
                    Service::Rc => abi::CNUAS_QP_RC,
                    Service::Ud => abi::CNUAS_QP_UD,
                    Service::Uc => abi::CNUAS_QP_UC,
                    Service::XrcInitiator => abi::CNUAS_QP_XRC_INITIATOR,
                    Service::XrcTarget => abi::CNUAS_QP_XRC_TARGET,
                    Service::RawPacket if init.indirection.is_some() => abi::CNUAS_QP_RSS,
                    Service::RawPacket => abi::CNUAS_QP_RAW_PACKET,
                },
                flags: flag(privileged, abi::CNUAS_QP_PRIVILEGED)
                    | flag(init.signal_all, abi::CNUAS_QP_SIGNAL_ALL)
                    | flag(init.srq.is_some(), abi::CNUAS_QP_SRQ),
                pd,
                context,
                send_cqn: send_cqn.unwrap_or(0),
                receive_cqn: init.receive_cq.map_or(0, Cq::number),
                reserved: 0,
                cookie,
                send: lend_ring(prepared.send, loan),
                receive: lend_ring(prepared.receive, loan),
                srqn: init.srq.map_or(0, |srq| srq.number()),
                xrcd,
            })
        })?;
        if let (Some(queues), Some(user)) = (&init.indirection, user) {
            raw_packet::set_rss(adapter, qpn, queues, user.udata)?;
        }
        Ok(Self {
            adapter: adapter.clone(),
            capabilities: prepared.capabilities,
            is_connected,
            datagram_cqn: send_cqn.filter(|_| privileged && init.service == Service::Ud),
            state,
            groups,
            object,
        })
    }

    fn number(&self) -> u32 {
        self.object.number.get()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn modify(&self, change: &Change<'_>, udata: Option<&Udata>) -> Result {
        let hardware = &self.adapter.hardware;
        let mask = attributes::mask(change.mask())?;
        let vector_flags = attributes::vector_flags(udata)?;
        let mut state = self.state.lock();
        let transition = change.check(*state)?;
        let mut attributes = attributes::encode(&transition);
        attributes.vector.flags |= vector_flags;
        let result = hardware.run(ModifyQp(abi::cnuas_modify_qp {
            qpn: self.number(),
            mask,
            attributes,
        }));
        // Consumers move a queue pair to Reset or Error before they drain and destroy it. That must
        // succeed even if the device is dead.
        let stops = matches!(transition.to.state, State::Reset | State::Error);
        if !stops || hardware.is_alive() {
            result?;
        }
        *state = transition.to.state;
        self.object.queues.enter(*state);
        // A connection that comes up during the device's removal must not hold requests either.
        let has_connected = self.is_connected && *state == State::ReadyToSend;
        if has_connected && self.adapter.is_leaving.load(SeqCst) {
            fail(&self.adapter, self.number());
        }
        Ok(())
    }

    fn query(&self) -> Result<Attributes> {
        match self.adapter.hardware.run(QueryQp(object(self.number()))) {
            Err(ENODEV) => Ok(Attributes {
                state: State::Error,
                ..Default::default()
            }),
            reply => attributes::decode(self.adapter.layer, &reply?),
        }
    }

    fn attach(&self, group: Group) -> Result {
        self.groups
            .lock()
            .attach(&self.adapter, self.number(), group)
    }

    fn detach(&self, group: Group) -> Result {
        self.groups
            .lock()
            .detach(&self.adapter, self.number(), group)
    }

    fn post_send(&self, requests: &mut SendList<'_, Adapter>) -> Result {
        // As IPoIB leaves its groups, it would wait 14 s for answers that cannot come, and hold up
        // the device's removal. `EAGAIN` is what the core itself gives on a port with no subnet
        // manager.
        if self.number() == GSI_NUMBER && self.adapter.port_watcher.has_left_subnet() {
            return Err(EAGAIN);
        }
        match &self.object.queues {
            Queues::Kernel { send, .. } => send.post_send(&self.adapter.hardware, requests),
            _ => Err(EINVAL),
        }
    }

    fn post_receive(&self, requests: &mut ReceiveList<'_>) -> Result {
        match &self.object.queues {
            Queues::Kernel {
                receive: Receives::Own(receive),
                ..
            } => receive.post_receive(&self.adapter.hardware, requests),
            _ => Err(EINVAL),
        }
    }
}
