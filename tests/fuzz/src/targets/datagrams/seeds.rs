// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A host that uses every attribute and every record.

use cnuas_ib_mad::{
    Attribute, AttributeId, Class, Layout, Mad, Method, NodeInfo, Notice, PortInfo, SmControl,
    SmInfo, SmState, Smp,
};
use cnuas_wire::{Gid, Guid, Lid};
use zerocopy::IntoBytes;

use super::{Action::*, Host, RMPP_FLAGS};
use crate::input::Script;

/// Three lists of subnet management attributes: those that can only be read, those that can also be
/// set, and those that only a switch has.
const DESCRIPTIONS: [u16; 2] = [0x10, 0x11];
const TABLES: [u16; 3] = [0x14, 0x16, 0x17];
const SWITCH_TABLES: [u16; 3] = [0x12, 0x19, 0x1b];
const RECORDS: [u16; 14] = [
    0x11, 0x12, 0x13, 0x14, 0x15, 0x17, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35, 0x36, 0x38,
];
const PATH_RECORD: u16 = 0x35;
const MC_MEMBER_RECORD: u16 = 0x38;

pub fn seeds() -> Vec<Vec<u8>> {
    let plays: [fn(&mut SeedBuilder); 8] = [
        |it| it.agents(0, &[&TABLES[..], &SWITCH_TABLES].concat()),
        |it| it.agents(2, &TABLES),
        SeedBuilder::performance,
        SeedBuilder::tables,
        SeedBuilder::paths,
        SeedBuilder::groups,
        SeedBuilder::lies,
        SeedBuilder::managers,
    ];
    let seed = |play: fn(&mut SeedBuilder)| {
        let (host, script) = (Host::new(), Script(Vec::new()));
        let mut builder = SeedBuilder { host, script };
        play(&mut builder);
        builder.script.0
    };
    plays.map(seed).into()
}

/// Builds a seed. It also runs each step, so that a Set can repeat what a Get has answered.
struct SeedBuilder {
    host: Host,
    script: Script,
}

fn request(class: Class, method: Method, attribute: u16) -> Mad {
    Mad::request(class, method, AttributeId(attribute))
}

/// A request to the administrator, with the components in `mask` of `record`.
fn query(method: Method, attribute: u16, mask: u64, record: &[u8]) -> Mad {
    let mut mad = request(Class::ADMINISTRATION, method, attribute);
    (mad.class_version, mad.transaction) = (2, attribute.into());
    mad.body[24..32].copy_from_slice(&mask.to_be_bytes());
    mad.body[32..][..record.len()].copy_from_slice(record);
    mad
}

impl SeedBuilder {
    fn step(&mut self, parts: &[&[u8]]) -> Vec<Mad> {
        self.host.act(self.script.add(parts))
    }

    fn send_to(&mut self, lid: Lid, mad: impl Into<Mad>) -> Vec<Mad> {
        // Leave out trailing zeros. A step reads as zeros past its end anyway, and they would only
        // dilute the mutations.
        let bytes = mad.into().to_bytes();
        let len = bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1;
        let addresses = [lid.0, 0, 0, 0];
        self.step(&[&[Send as u8], addresses.as_bytes(), &bytes[..len.max(64)]])
    }

    fn ask(&mut self, node: usize, mad: impl Into<Mad>) -> Mad {
        self.send_to(self.host.lids[node], mad)[0]
    }

    fn gid(&self, host: usize) -> [u8; 16] {
        let guid = self.host.fabric.host(host).driver.nic.summary().guid;
        Gid::new(0xfe80 << 48, guid).0
    }

    fn agents(&mut self, node: usize, tables: &[u16]) {
        let get = |attribute, modifier| Mad {
            modifier,
            ..request(Class::SUBNET, Method::GET, attribute)
        };
        for attribute in DESCRIPTIONS {
            self.ask(node, get(attribute, 0));
        }
        let arbitration = (0x18, 0x1_0001);
        let tables = tables
            .iter()
            .map(|&it| (it, u32::from(it == 0x17 && node == 0)));
        for (attribute, modifier) in tables.chain([arbitration]) {
            let answer = self.ask(node, get(attribute, modifier));
            let method = Method::SET;
            self.ask(node, Mad { method, ..answer });
        }
        let port: PortInfo = self.ask(node, Smp::get::<PortInfo>(1)).data();
        self.ask(node, Smp::set(1, &port.unchanged()));
        let directed = Smp {
            hop_pointer: 1,
            ..Smp::get::<NodeInfo>(0).along(&[1, 2]).unwrap()
        };
        self.send_to(Lid::PERMISSIVE, directed);
        let local = Mad::from(Smp::get::<PortInfo>(0)).to_bytes();
        self.step(&[&[Process as u8, 0], &local[..128]]);
    }

    fn performance(&mut self) {
        for node in [0, 2] {
            self.ask(node, request(Class::PERFORMANCE, Method::GET, 1));
            for (method, attribute) in [Method::GET, Method::SET].into_iter().zip([0x12, 0x1d]) {
                let mut mad = request(Class::PERFORMANCE, method, attribute);
                // The port, and all of its counters.
                mad.body[41..44].copy_from_slice(&[1, 0xff, 0xff]);
                self.ask(node, mad);
            }
        }
    }

    fn tables(&mut self) {
        self.ask(0, query(Method::GET, 1, 0, &[]));
        for record in RECORDS {
            self.ask(0, query(Method::GET_TABLE, record, 0, &[]));
        }
    }

    fn paths(&mut self) {
        let record = [&[0; 8][..], &self.gid(1), &self.gid(0), &[0; 24]].concat();
        self.ask(0, query(Method::GET, PATH_RECORD, 0b1100, &record));
        let segment = self.ask(0, query(Method::GET_TABLE, PATH_RECORD, 0, &[]));
        // An ACK of the first segment, with room for three more.
        let mut ack = segment.to_bytes();
        (ack[3], ack[RMPP_FLAGS - 1], ack[RMPP_FLAGS]) = (Method::GET_TABLE.0, 2, 1);
        ack[32..].fill(0);
        ack[35] = 4;
        self.ask(0, Mad::read(&ack));
        self.step(&[&[Wait as u8, 22]]);
    }

    fn groups(&mut self) {
        let mut member = [0; 52];
        member[..16].copy_from_slice(&Gid::new(0xff12 << 48, Guid(1)).0);
        member[16..32].copy_from_slice(&self.gid(0));
        // The default partition, and full membership.
        (member[40], member[41], member[48]) = (0xff, 0xff, 1);
        let (join, create) = (0x1_0083, 0x1_30c7);
        for (method, mask) in [
            (Method::SET, create),
            (Method::GET_TABLE, 1),
            (Method::DELETE, join),
        ] {
            self.ask(0, query(method, MC_MEMBER_RECORD, mask, &member));
        }
    }

    fn lies(&mut self) {
        for attribute in [NodeInfo::ID, PortInfo::ID] {
            self.step(&[&[Lie as u8, attribute.0 as u8], &[0; 64]]);
        }
        self.ask(0, query(Method::GET_TABLE, RECORDS[0], 0, &[]));
    }

    fn managers(&mut self) {
        let own: SmInfo = self.ask(0, Smp::get::<SmInfo>(0)).data();
        let trap = Smp::request(Method::TRAP, 0, &Notice::default());
        self.send_to(self.host.lids[0], trap);
        let rival = SmInfo {
            guid: self.host.fabric.host(0).driver.nic.summary().guid,
            priority: 9,
            state: SmState::STANDBY,
            ..own
        };
        self.step(&[&[Rival as u8], &rival.padded::<24>()]);
        let state = SmState::MASTER;
        self.ask(
            0,
            Smp::set(SmControl::HANDOVER.0, &SmInfo { state, ..rival }),
        );
        self.step(&[&[Wait as u8, 24]]);
    }
}
