// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Three adapters on a switch, in virtual time.
//!
//! ```text
//! host 0                 host 1                                host 2
//! user ───────────────── user, bystander ───────────────────── bystander
//! ```
//!
//! An input acts as one of the users, as the driver of host 0, or as the wire at its port. The
//! bystander has a protection domain of its own, and must notice nothing.

mod bystander;
mod guard;
mod requests;
mod user;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::verbs::{Sizes, LENGTH};
use cnuas_switch::{FrameDirection, PortId};
use cnuas_uapi::abi::*;
use cnuas_wire::{Frame, Layer};

pub use self::bystander::Bystander;
pub use self::guard::MemoryGuard;
pub use self::requests::{valid_receive, FAST_REGION};
pub use self::user::User;
use crate::input::Step;

/// The port of host 0.
pub const PORT: PortId = PortId(0);

const SIZES: Sizes = Sizes {
    completions: 256,
    handles: 8,
    region: LENGTH,
};

const ADDRESSINGS: [Addressing; 6] = [
    Addressing::Ipv4,
    Addressing::Lid,
    Addressing::Ipv6,
    Addressing::Grh,
    Addressing::Vlan,
    Addressing::RoceV1,
];

/// The users' queue pairs, on host 0 and on host 1, and their flags.
const CONNECTIONS: [([u32; 2], u32); 6] = [
    ([CNUAS_QP_RC; 2], 0),
    ([CNUAS_QP_RC; 2], CNUAS_QP_SRQ),
    ([CNUAS_QP_UC; 2], 0),
    ([CNUAS_QP_UD; 2], 0),
    ([CNUAS_QP_XRC_INITIATOR, CNUAS_QP_XRC_TARGET], 0),
    ([CNUAS_QP_XRC_TARGET, CNUAS_QP_XRC_INITIATOR], 0),
];

/// First steps for [`Lab::new`]: each kind of connection, and each addressing.
pub const SCENES: [[u8; 3]; 9] = [
    [0, 0, 0],
    [1, 0, 0],
    [2, 1, 1],
    [3, 2, 0],
    [4, 3, 0],
    [3, 3, 1],
    [0, 4, 0],
    [2, 5, 0],
    [5, 0, 0],
];

pub struct Lab {
    pub fabric: Fabric,
    pub users: [User; 2],
    pub bystander: Bystander,
}

impl Lab {
    /// Connects the users as `scene` says, with `flags` for the queue pair of host 0.
    pub fn new(mut scene: Step, flags: u32, input: &[u8]) -> Self {
        let addressing = scene.choose(&ADDRESSINGS);
        let (services, shared) = scene.choose(&CONNECTIONS);
        let signals = scene.choose(&[CNUAS_QP_SIGNAL_ALL, 0]);
        let is_roce = Addressing::on(Layer::Ethernet).contains(&addressing);
        let mut fabric = fabric(if is_roce {
            Layer::Ethernet
        } else {
            Layer::InfiniBand
        });
        let users = [(0, flags), (1, 0)].map(|(host, flags)| {
            User::new(&mut fabric, host, services[host], flags | shared | signals)
        });
        let mut path = Path::new(addressing);
        // With a small MTU, even short inputs hold messages of several packets. Their PSNs wrap.
        let attributes = &mut path.attributes;
        (attributes.path_mtu, attributes.max_rd_atomic) = (256, 2);
        (attributes.sq_psn, attributes.rq_psn) = (0xff_fffe, 0xff_fffe);
        fabric.join([0, 1], users.each_ref().map(|user| &user.qp), &path);
        let bystander = Bystander::new(&mut fabric, input);
        settle(&mut fabric);
        Self {
            fabric,
            users,
            bystander,
        }
    }

    /// Lets the adapters come to rest, and the users take their completions.
    pub fn settle(&mut self) {
        settle(&mut self.fabric);
        for user in &mut self.users {
            user.poll(&mut self.fabric);
        }
    }

    /// What the user on `host` can post.
    pub fn valid_requests(&self, host: usize) -> Vec<Vec<u8>> {
        requests::valid_requests(&self.users[host].qp, self.users[1 - host].qp.qpn)
    }

    /// Checks all that must hold for the user on `host` once an input has ended.
    pub fn check_user(&mut self, host: usize, guard: &MemoryGuard) {
        self.users[host].finish(&mut self.fabric);
        guard.check();
        let region = &self.fabric.host(host).region;
        self.bystander.check_secret(&region.bytes(0..LENGTH));
    }
}

/// The adapters and the switch, with all ports active.
pub fn fabric(layer: Layer) -> Fabric {
    Fabric::with_sizes(layer, &[3], SIZES)
}

/// Runs until only a timer could bring more work.
pub fn settle(fabric: &mut Fabric) {
    let rests = fabric.run_until(Duration::from_millis(100), |it| !it.has_work());
    assert!(rests, "the fabric does not come to rest");
}

/// The frames that have crossed the port of host 0 in one direction.
pub struct FrameRecorder(Rc<RefCell<Vec<Frame>>>);

impl FrameRecorder {
    pub fn start(fabric: &mut Fabric, way: FrameDirection) -> Self {
        let frames = Rc::<RefCell<Vec<Frame>>>::default();
        let recording = Self(Rc::clone(&frames));
        fabric.switch_mut(0).set_tap(Some(Box::new(move |sighting| {
            if (sighting.port, sighting.way) == (Some(PORT), way) {
                frames.borrow_mut().push(sighting.frame.clone());
            }
        })));
        recording
    }

    /// The frames since the last call.
    pub fn take(&self) -> Vec<Frame> {
        self.0.take()
    }
}
