// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A connection between hosts 1 and 2 that no input may harm or spy on.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::machine::{Buffer, PAGE};
use cnuas_simulation::verbs::{self, Qp, Verbs, CONTEXT, CQN, IOVA, KEY, OK, PD};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Consumer, Geometry, Memory, WorkQueue};
use memchr::memmem;

const HOSTS: [usize; 2] = [1, 2];
/// The bystander's key and numbers are next to the users', so that a mutation easily hits them.
const OWN_KEY: u32 = KEY + 0x100;
const OWN_CONTEXT: u32 = CONTEXT + 1;
/// The secret fills the first half of each end's region. The peer's writes land in the second half.
const HALF: usize = PAGE / 2;

pub struct Bystander {
    ends: [End; 2],
    /// A hash of the input, so that the input itself cannot contain the secret.
    secret: [u8; 8],
}

struct End {
    qp: Qp,
    cq: Consumer<Buffer, cnuas_cqe>,
    region: Buffer,
}

impl Bystander {
    pub const QPN: u32 = 9;

    pub fn new(fabric: &mut Fabric, input: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(input);
        let secret = hasher.finish().to_le_bytes();
        let ends = HOSTS.map(|host| End::new(fabric.host_mut(host), &secret.repeat(HALF / 8)));
        let path = Path::new(Addressing::on(fabric.layer)[0]);
        fabric.join(HOSTS, ends.each_ref().map(|end| &end.qp), &path);
        Self { ends, secret }
    }

    /// Checks that `bytes` do not contain the secret.
    pub fn check_secret(&self, bytes: &[u8]) {
        let found = memmem::find(bytes, &self.secret);
        assert_eq!(found, None, "the bystander's memory was read");
    }

    /// Checks that a read of a doorbell page holds no seven bytes of the secret.
    pub fn check_sample(&self, [_, sample @ ..]: [u8; 8]) {
        let found = memmem::find(&self.secret.repeat(2), &sample);
        assert_eq!(found, None, "the bystander's memory was sampled");
    }

    /// Checks that each end can still write to the other.
    pub fn check(&mut self, fabric: &mut Fabric) {
        for (end, host) in self.ends.iter_mut().zip(HOSTS) {
            let write = cnuas_send_wqe {
                remote_address: IOVA + HALF as u64,
                rkey: OWN_KEY,
                ..verbs::wqe(CNUAS_WR_RDMA_WRITE)
            };
            let source = cnuas_sge {
                lkey: OWN_KEY,
                ..verbs::sge(0, 8)
            };
            end.qp.send.post_send(0, write, [source]).unwrap();
            let ring = || {
                fabric
                    .host_mut(host)
                    .doorbell(OWN_CONTEXT, CNUAS_DOORBELL_SEND, Self::QPN)
            };
            end.qp.send.publish(ring);
        }
        fabric.run_until(Duration::from_secs(1), |_| {
            self.ends.iter().all(|end| end.cq.pending() > 0)
        });
        for end in &mut self.ends {
            let status = end.cq.pop().map(|cqe| cqe.status);
            assert_eq!(status, Some(OK), "the bystander's write failed");
            assert_eq!(end.region.bytes(HALF..HALF + 8), self.secret);
        }
    }
}

impl End {
    fn new(Verbs { driver, .. }: &mut Verbs, secret: &[u8]) -> Self {
        let (pd, cqn) = (PD + 1, CQN + 1);
        let (mut region, list) = driver.buffer(PAGE);
        region.write_bytes(0, secret);
        let mr = cnuas_create_mr {
            key: OWN_KEY,
            pd,
            access: 0x1f,
            list,
            offset: 0,
            iova: IOVA,
            length: PAGE as u64,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_MR, mr).unwrap();

        let completions = Geometry::of::<cnuas_cqe>(4).unwrap();
        let (buffer, ring) = driver.ring(completions);
        let cq = cnuas_create_cq {
            cqn,
            ring,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_CQ, cq).unwrap();

        let geometry = Geometry::send_queue(4, 1, 0).unwrap();
        let [(send, send_ring), (receive, receive_ring)] = [(); 2].map(|()| {
            let (buffer, ring) = driver.ring(geometry);
            (WorkQueue::new(buffer, geometry, vec![0; 4]), ring)
        });
        let (qpn, service) = (Bystander::QPN, CNUAS_QP_RC);
        let qp = cnuas_create_qp {
            qpn,
            service,
            pd,
            context: OWN_CONTEXT,
            send_cqn: cqn,
            receive_cqn: cqn,
            send: send_ring,
            receive: receive_ring,
            ..Default::default()
        };
        driver.run(CNUAS_CMD_CREATE_QP, qp).unwrap();
        Self {
            qp: Qp {
                qpn,
                service,
                send,
                receive,
            },
            cq: Consumer::new(buffer, completions),
            region,
        }
    }
}
