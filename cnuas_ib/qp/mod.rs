// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod attributes;
mod groups;
mod queues;

pub(crate) use queues::grant_receive;

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{flag, object, Channel, CreateQp, DestroyQp, ModifyQp, QueryQp},
        error::EOPNOTSUPP,
    },
    context::Context,
    cq::Cq,
    numbers::{Number, Owner},
    rdma::{
        device::Device,
        qp::{
            Attributes, Capabilities, Change, Domain, Events, Group, Init, Operations, Service,
            State,
        },
        srq::Operations as _,
        udata::User,
        wr::{ReceiveList, SendList},
    },
};
use core::sync::atomic::Ordering::SeqCst;
use groups::Groups;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use queues::{Prepared, Queues, Receives};

const SMI_NUMBER: u32 = 0;
const GSI_NUMBER: u32 = 1;
/// The numbers below it belong to the management queue pairs.
pub(crate) const FIRST_NUMBER: u32 = 2;

/// Where a queue pair's events go.
#[derive(Clone)]
pub(crate) struct Listener {
    pub(crate) events: Events,
    pub(crate) has_srq: bool,
    /// Its service is RC, UC or XRC.
    is_connected: bool,
}

/// Moves each connected queue pair to the error state, before the device's consumers are removed.
///
/// A request on a connection may wait for its peer for ever, and consumers expect that nothing is
/// outstanding for long once they leave. IPoIB stops polling, gives its sends five seconds, and
/// meanwhile destroys the CQ that they use. Datagram queue pairs go on working, so that consumers
/// can still disconnect from their peers and leave their multicast groups.
pub(crate) fn fail_connections(adapter: &Adapter) {
    adapter.is_leaving.store(true, SeqCst);
    let connections = adapter.qps.iter().filter(|(_, qp)| qp.is_connected);
    connections.for_each(|(qpn, _)| fail(adapter, qpn));
}

fn fail(adapter: &Adapter, qpn: u32) {
    // If this is refused, the queue pair or the device is gone, and nothing is left to flush.
    let _ = adapter.link.run(ModifyQp(abi::cnuas_modify_qp {
        qpn,
        mask: abi::CNUAS_ATTR_STATE,
        attributes: abi::cnuas_qp_attributes {
            state: abi::CNUAS_QPS_ERROR,
            ..Default::default()
        },
    }));
}

pub(crate) struct Qp {
    adapter: Arc<Adapter>,
    capabilities: Capabilities,
    is_connected: bool,
    /// The last state known. The device may have failed the queue pair or its send queue since, and
    /// then it refuses what that state does not allow.
    state: Pin<KBox<Mutex<State>>>,
    groups: Pin<KBox<Mutex<Groups>>>,
    /// Dropped before the number, by which CQs know these queues.
    queues: Queues,
    number: Number<Listener>,
}

impl Operations<Adapter> for Qp {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let is_connected = !matches!(init.service, Service::Smi | Service::Gsi | Service::Ud);
        let listener = Listener {
            is_connected,
            events: init.events.clone(),
            has_srq: init.srq.is_some(),
        };
        let number = match (init.service, Owner::of(&user)) {
            (Service::Smi | Service::Gsi, Owner::User) => Err(EPERM),
            (Service::Smi, Owner::Kernel) => adapter.qps.claim(SMI_NUMBER, listener),
            (Service::Gsi, Owner::Kernel) => adapter.qps.claim(GSI_NUMBER, listener),
            // The kernel's requests cannot name a remote shared receive queue.
            (Service::XrcInitiator, Owner::Kernel) => Err(EOPNOTSUPP),
            (Service::XrcTarget, _) => adapter.qps.allocate(Owner::User, listener),
            (_, owner) => adapter.qps.allocate(owner, listener),
        }?;
        let state = KBox::pin_init(new_mutex!(State::Reset), GFP_KERNEL)?;
        let groups = KBox::pin_init(new_mutex!(Groups::default()), GFP_KERNEL)?;
        let (prepared, context, privileged) = match user {
            // It looks like the kernel's, but serves programs and must never be privileged.
            _ if init.service == Service::XrcTarget => (Prepared::none(), Context::KERNEL, false),
            Some(user) => (
                Prepared::user(device, &init, user.udata)?,
                user.context.number(),
                false,
            ),
            None => (
                Prepared::kernel(adapter, &init, number.get())?,
                Context::KERNEL,
                true,
            ),
        };
        let (pd, xrcd) = match init.domain {
            Domain::Protection(pd) => (pd.number(), 0),
            Domain::Xrc(xrcd) => (0, xrcd.number()),
        };
        adapter.link.run(CreateQp(abi::cnuas_create_qp {
            qpn: number.get(),
            service: match init.service {
                Service::Smi => abi::CNUAS_QP_SMI,
                Service::Gsi => abi::CNUAS_QP_GSI,
                Service::Rc => abi::CNUAS_QP_RC,
                Service::Ud => abi::CNUAS_QP_UD,
                Service::Uc => abi::CNUAS_QP_UC,
                Service::XrcInitiator => abi::CNUAS_QP_XRC_INITIATOR,
                Service::XrcTarget => abi::CNUAS_QP_XRC_TARGET,
            },
            flags: flag(privileged, abi::CNUAS_QP_PRIVILEGED)
                | flag(init.signal_all, abi::CNUAS_QP_SIGNAL_ALL)
                | flag(init.srq.is_some(), abi::CNUAS_QP_SRQ),
            pd,
            context,
            send_cqn: init.send_cq.map_or(0, Cq::number),
            receive_cqn: init.receive_cq.map_or(0, Cq::number),
            reserved: 0,
            cookie: number.cookie(),
            send: prepared.send,
            receive: prepared.receive,
            srqn: init.srq.map_or(0, |srq| srq.number()),
            xrcd,
        }))?;
        Ok(Self {
            adapter: adapter.clone(),
            capabilities: prepared.capabilities,
            is_connected,
            state,
            groups,
            queues: prepared.queues,
            number,
        })
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn modify(&self, change: &Change<'_>) -> Result {
        let link = &self.adapter.link;
        let mask = attributes::mask(change.mask())?;
        let mut state = self.state.lock();
        let transition = change.check(*state)?;
        let attributes = attributes::encode(&transition);
        let result = link.run(ModifyQp(abi::cnuas_modify_qp {
            qpn: self.number(),
            mask,
            attributes,
        }));
        // Consumers stop a queue pair before they drain and destroy it, also on a dead device.
        let stops = matches!(transition.to.state, State::Reset | State::Error);
        if !stops || link.is_alive() {
            result?;
        }
        *state = transition.to.state;
        self.queues.enter(*state);
        // A connection that comes up during the device's removal must not hold requests either.
        let has_connected = self.is_connected && *state == State::ReadyToSend;
        if has_connected && self.adapter.is_leaving.load(SeqCst) {
            fail(&self.adapter, self.number());
        }
        Ok(())
    }

    fn query(&self) -> Result<Attributes> {
        match self.adapter.link.run(QueryQp(object(self.number()))) {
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
        // The device's removal would wait 14 s for answers as IPoIB leaves its groups. This error is
        // the core's own for a port without a subnet manager.
        if self.number() == GSI_NUMBER && self.adapter.port_watch.has_left_subnet() {
            return Err(EAGAIN);
        }
        match &self.queues {
            Queues::Kernel { send, .. } => send.post_send(&self.adapter.link, requests),
            _ => Err(EINVAL),
        }
    }

    fn post_receive(&self, requests: &mut ReceiveList<'_>) -> Result {
        match &self.queues {
            Queues::Kernel {
                receive: Receives::Own(receive),
                ..
            } => receive.post_receive(&self.adapter.link, requests),
            _ => Err(EINVAL),
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.adapter
            .link
            .tear_down(DestroyQp(object(self.number())));
    }
}
