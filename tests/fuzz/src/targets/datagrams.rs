// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Management datagrams. Host 0 sends arbitrary ones to the agents, the subnet manager and the
//! administrator, and gives false answers to the manager's sweeps.
//!
//! InfiniBand trusts whoever can send subnet management packets, so a Set or a false answer may
//! break the subnet. Until then, each request must get at most one answer, each Get exactly one,
//! and the bystander must work. After false answers alone, a sweep with true answers must repair
//! the subnet.

mod seeds;

use std::time::Duration;

use cnuas_ib_mad::{
    Attribute, Capabilities, Class, Datagram, Layout, Mad, Method, SmInfo, Status, MAD_LEN,
};
use cnuas_simulation::fabric::Fabric;
use cnuas_switch::FrameDirection;
use cnuas_uapi::abi::*;
use cnuas_wire::infiniband::{Grh, Sl};
use cnuas_wire::{Frame, Gid, Layer, Lid};

pub use self::seeds::seeds;
use crate::input::{steps, Step};
use crate::lab::{self, Bystander, FrameRecorder, PORT};
use crate::RequestCounts;

/// The offset of the RMPP flags in an administrator's datagram. Their lowest bit says that the
/// datagram is part of a transfer.
const RMPP_FLAGS: usize = 26;

#[derive(Clone, Copy)]
enum Action {
    Send,
    /// The driver hands a datagram to its own adapter's agents.
    Process,
    /// A sweep, in which the adapter's answers about one attribute are changed.
    Lie,
    /// A sweep, in which the host claims to run a manager too.
    Rival,
    Wait,
}
use Action::*;

/// How far the steps so far could have changed the subnet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SubnetDamage {
    None,
    FalseAnswers,
    Any,
}

pub fn run(input: &[u8]) -> RequestCounts {
    let mut host = Host::new();
    let mut bystander = Bystander::new(&mut host.fabric, input);
    steps(input).1.for_each(|step| drop(host.act(step)));
    let fabric = &mut host.fabric;
    match host.harm {
        SubnetDamage::None => bystander.check(fabric),
        SubnetDamage::FalseAnswers => {
            fabric.manager_mut(0).sweep();
            lab::settle(fabric);
            fabric.wait_for_ports();
        }
        SubnetDamage::Any => {}
    }
    host.counts
}

struct Host {
    fabric: Fabric,
    /// The frames that the switch sends to host 0.
    arrivals: FrameRecorder,
    /// The switch's LID, and the adapters', as the first sweep has left them.
    lids: Vec<Lid>,
    harm: SubnetDamage,
    counts: RequestCounts,
}

impl Host {
    fn new() -> Self {
        let mut fabric = lab::fabric(Layer::InfiniBand);
        let adapters = fabric.hosts().map(|it| it.driver.nic.summary().lid);
        let switch = fabric.switch(0).agent().lid();
        Self {
            lids: [switch].into_iter().chain(adapters.flatten()).collect(),
            arrivals: FrameRecorder::start(&mut fabric, FrameDirection::Out),
            fabric,
            harm: SubnetDamage::None,
            counts: RequestCounts::default(),
        }
    }

    /// Takes a step, and returns the answers that it brings.
    fn act(&mut self, mut step: Step) -> Vec<Mad> {
        match step.choose(&[Send, Process, Lie, Rival, Wait]) {
            Send => return self.send(step),
            Process => {
                let request = cnuas_local_mad {
                    flags: step.choose(&[0, CNUAS_MAD_IGNORE_MKEY]),
                    reserved: 0,
                    mad: step.take(),
                };
                self.foresee(&Mad::read(&request.mad));
                let driver = &mut self.fabric.host_mut(0).driver;
                driver.run(CNUAS_CMD_PROCESS_MAD, request).unwrap();
            }
            Lie => {
                self.harm = self.harm.max(SubnetDamage::FalseAnswers);
                let (attribute, change) = (step.take::<u8>(), step.take::<[u8; 64]>());
                self.sweep(None, move |answer| {
                    let mut smp = answer.smp();
                    if smp.attribute.0 == u16::from(attribute) {
                        (smp.data.iter_mut().zip(change)).for_each(|(byte, bits)| *byte ^= bits);
                    }
                    answer.mad = smp.into();
                });
            }
            Rival => {
                self.harm = SubnetDamage::Any;
                let (driver, is_sm) = (&mut self.fabric.host_mut(0).driver, Capabilities::IS_SM);
                driver.run(CNUAS_CMD_MODIFY_PORT, is_sm.0).unwrap();
                self.sweep(Some(SmInfo::read(&step.take::<[u8; 64]>())), |_| {});
            }
            Wait => self.fabric.stall(step.duration()),
        }
        lab::settle(&mut self.fabric);
        self.arrivals.take();
        Vec::new()
    }

    fn foresee(&mut self, mad: &Mad) {
        if mad.class.is_subnet_management() && mad.method != Method::GET {
            self.harm = SubnetDamage::Any;
        }
    }

    fn send(&mut self, mut step: Step) -> Vec<Mad> {
        // Zeros here leave the addresses as they should be.
        let [destination, source, pkey] = step.take::<[u16; 3]>();
        let [level, has_grh] = step.take::<[u8; 2]>();
        let bytes = step.take::<[u8; MAD_LEN]>();
        let mad = Mad::read(&bytes);
        let mut request = Datagram::new(Lid(self.lids[1].0 ^ source), Lid(destination), mad);
        request.pkey.0 ^= pkey;
        request.route.sl = Sl(level % 16);
        request.route.global = (has_grh % 2 == 1).then(|| Grh {
            source: Gid::new(0xfe80 << 48, self.fabric.host(0).driver.nic.summary().guid),
            destination: Gid::new(0xfe80 << 48, self.fabric.switch(0).identity().guid),
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 1,
        });
        let frame = request.frame().unwrap();
        assert_eq!(Datagram::parse(&frame), Some(request));

        self.foresee(&mad);
        let now = self.fabric.now();
        self.fabric.switch_mut(0).receive(PORT, frame, now);
        lab::settle(&mut self.fabric);
        let arrivals = self.take_arrivals().map(|it| it.mad);
        let answers = arrivals.filter(|it| it.method.is_response() && !mad.method.is_response());
        let answers: Vec<_> = answers
            .filter(|it| it.transaction == mad.transaction)
            .collect();
        for answer in &answers {
            self.counts.count(answer.status.0 & 0x7fff == Status::OK.0);
        }

        let is_transfer =
            |mad: &Mad| mad.class == Class::ADMINISTRATION && mad.to_bytes()[RMPP_FLAGS] & 1 == 1;
        if self.harm == SubnetDamage::None && !is_transfer(&mad) {
            let count = answers.iter().filter(|it| !is_transfer(it)).count();
            assert!(count <= 1, "a request has {count} answers");
            let is_plain = (source, pkey, level, has_grh) == (0, 0, 0, 0);
            let is_due = is_plain && mad.method == Method::GET && self.serves(&request);
            assert!(count == 1 || !is_due, "a Get has no answer");
        }
        answers
    }

    /// Whether `request` goes to an agent or manager of ours, which must answer. Other requests are
    /// for a guest's software.
    fn serves(&self, Datagram { route, mad, .. }: &Datagram) -> bool {
        let is_switch = route.destination == self.lids[0];
        let is_adapter = self.lids[2..].contains(&route.destination);
        match mad.class {
            Class::ADMINISTRATION => is_switch,
            Class::SUBNET => is_switch || (is_adapter && mad.attribute != SmInfo::ID),
            Class::PERFORMANCE => is_switch || is_adapter,
            _ => false,
        }
    }

    fn take_arrivals(&self) -> impl Iterator<Item = Datagram> + use<> {
        let frames = self.arrivals.take().into_iter();
        frames.filter_map(|frame| Datagram::parse(&frame))
    }

    /// Runs a sweep in which `change` may alter each datagram that host 0's adapter sends. If
    /// `rival` is given, it answers each request for the host's SMInfo.
    fn sweep(&mut self, rival: Option<SmInfo>, change: impl Fn(&mut Datagram) + 'static) {
        self.fabric.manager_mut(0).sweep();
        let filter = move |frame: Frame| match Datagram::parse(&frame) {
            Some(mut answer) => {
                change(&mut answer);
                answer.frame().unwrap()
            }
            None => frame,
        };
        self.fabric.set_filter(0, Some(Box::new(filter)));
        let end = self.fabric.now() + Duration::from_millis(100);
        loop {
            self.fabric.run(Duration::ZERO);
            let (now, requests) = (self.fabric.now(), self.take_arrivals());
            for request in requests.filter(|it| it.mad.attribute == SmInfo::ID) {
                if let Some(rival) = &rival {
                    let answer = request.smp().response(Status::OK).with_data(rival);
                    let frame = request.reply(answer).frame().unwrap();
                    self.fabric.switch_mut(0).receive(PORT, frame, now);
                }
            }
            if !self.fabric.has_work() {
                break;
            }
            assert!(now < end, "a sweep does not end");
        }
        self.fabric.set_filter(0, None);
    }
}
