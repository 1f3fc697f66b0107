// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.

mod attributes;
mod queues;

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{object, Channel, CreateQp, DestroyQp, ModifyQp, QueryQp},
    },
    context::Context,
    numbers::{Number, Owner},
    rdma::{
        device::Device,
        qp::{Attributes, Capabilities, Change, Events, Init, Operations, Service, State},
        udata::User,
        wr::{ReceiveList, SendList},
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};
use queues::{Prepared, Queues};

const GSI_NUMBER: u32 = 1;
/// The numbers below it belong to the management queue pairs.
pub(crate) const FIRST_NUMBER: u32 = 2;

pub(crate) struct Qp {
    adapter: Arc<Adapter>,
    capabilities: Capabilities,
    /// The last state known. The device may have failed the queue pair since, and then it refuses
    /// what the error state does not allow.
    state: Pin<KBox<Mutex<State>>>,
    /// Dropped before the number, by which CQs know these queues.
    queues: Queues,
    number: Number<Events>,
}

impl Operations<Adapter> for Qp {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let events = init.events.clone();
        let number = match (init.service, Owner::of(&user)) {
            (Service::Gsi, Owner::User) => Err(EPERM),
            (Service::Gsi, Owner::Kernel) => adapter.qps.claim(GSI_NUMBER, events),
            (_, owner) => adapter.qps.allocate(owner, events),
        }?;
        let state = KBox::pin_init(new_mutex!(State::Reset), GFP_KERNEL)?;
        let signaling = if init.signal_all {
            abi::CNUAS_QP_SIGNAL_ALL
        } else {
            0
        };
        let (prepared, context, privilege) = match user {
            Some(user) => (
                Prepared::user(device, &init, user.udata)?,
                user.context.number(),
                0,
            ),
            None => (
                Prepared::kernel(adapter, &init, number.get())?,
                Context::KERNEL,
                abi::CNUAS_QP_PRIVILEGED,
            ),
        };
        adapter.link.run(CreateQp(abi::cnuas_create_qp {
            qpn: number.get(),
            service: match init.service {
                Service::Gsi => abi::CNUAS_QP_GSI,
                Service::Rc => abi::CNUAS_QP_RC,
                Service::Ud => abi::CNUAS_QP_UD,
            },
            flags: signaling | privilege,
            pd: init.pd.number(),
            context,
            send_cqn: init.send_cq.number(),
            receive_cqn: init.receive_cq.number(),
            reserved: 0,
            cookie: number.cookie(),
            send: prepared.send,
            receive: prepared.receive,
        }))?;
        Ok(Self {
            adapter: adapter.clone(),
            capabilities: prepared.capabilities,
            state,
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
        if let Queues::Kernel { send, receive } = &self.queues {
            send.enter(*state);
            receive.enter(*state);
        }
        Ok(())
    }

    fn query(&self) -> Result<Attributes> {
        match self.adapter.link.run(QueryQp(object(self.number()))) {
            Err(ENODEV) => Ok(Attributes {
                state: State::Error,
                ..Default::default()
            }),
            reply => attributes::decode(&reply?),
        }
    }

    fn post_send(&self, requests: &mut SendList<'_, Adapter>) -> Result {
        match &self.queues {
            Queues::Kernel { send, .. } => send.post_send(&self.adapter.link, requests),
            Queues::User { .. } => Err(EINVAL),
        }
    }

    fn post_receive(&self, requests: &mut ReceiveList<'_>) -> Result {
        match &self.queues {
            Queues::Kernel { receive, .. } => receive.post_receive(&self.adapter.link, requests),
            Queues::User { .. } => Err(EINVAL),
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
