// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The few changes to network interfaces and RDMA devices that a guest needs, through netlink.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use cnuas_guest_init::rdma_devices::{
    find_index, HEADER_BYTES, RDMA_NLDEV_ATTR_DEV_INDEX, RDMA_NLDEV_ATTR_DEV_NAME,
    RDMA_NLDEV_CMD_GET,
};
use rustix::io::Errno;
use rustix::net::{
    netlink, recv, send, socket_with, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags,
    SocketType,
};

use crate::read_value;

// From linux/netlink.h, rtnetlink.h, if_link.h, if_addr.h and if.h.
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_REPLACE: u16 = 0x100;
const NLM_F_DUMP: u16 = 0x300;
const NLM_F_CREATE: u16 = 0x400;
const RTM_SETLINK: u16 = 19;
const RTM_NEWADDR: u16 = 20;
const RTM_DELADDR: u16 = 21;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFA_LOCAL: u16 = 2;
const IFA_F_NODAD: u8 = 0x2;
const IFF_UP: u32 = 0x1;

// From rdma/rdma_netlink.h.
const RDMA_NLDEV_CMD_SET: u16 = RDMA_NLDEV_CMD_GET + 1;

/// A network interface of the caller's namespace.
pub struct Interface {
    name: String,
    index: u32,
}

impl Interface {
    pub fn named(name: &str) -> Result<Self> {
        let index = read_value(format!("/sys/class/net/{name}/ifindex"))
            .parse()
            .ok();
        let index = index.with_context(|| format!("there is no interface {name}"))?;
        Ok(Self {
            name: name.into(),
            index,
        })
    }

    /// Gives the interface another name. It may be up.
    pub fn rename(self, name: &str) -> Result<Self> {
        let renamed = self.set_link(0, &attribute(IFLA_IFNAME, format!("{name}\0").as_bytes())?);
        renamed.with_context(|| format!("cannot rename {} to {name}", self.name))?;
        Ok(Self {
            name: name.into(),
            ..self
        })
    }

    pub fn set_up(&self, mtu: Option<u32>) -> Result<()> {
        let mtu = mtu
            .map(|mtu| attribute(IFLA_MTU, &mtu.to_ne_bytes()))
            .transpose()?;
        let result = self.set_link(IFF_UP, &mtu.unwrap_or_default());
        result.with_context(|| format!("cannot bring {} up", self.name))
    }

    /// Adds an address in a /24 or a /64, unless the interface has it.
    pub fn add_address(&self, address: IpAddr) -> Result<()> {
        let result = self.change_address(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, address);
        result.with_context(|| format!("cannot give {} the address {address}", self.name))
    }

    /// Removes such an address, if the interface has it.
    pub fn remove_address(&self, address: IpAddr) -> Result<()> {
        match self.change_address(RTM_DELADDR, 0, address) {
            Err(error) if error.downcast_ref() == Some(&Errno::ADDRNOTAVAIL) => Ok(()),
            result => result.with_context(|| format!("cannot take {address} from {}", self.name)),
        }
    }

    /// Sets `flags` and `attributes`, and leaves the other flags as they are.
    fn set_link(&self, flags: u32, attributes: &[u8]) -> Result<()> {
        // struct ifinfomsg: the family and type, the index, the flags, and which of them to change.
        let fixed = [0, self.index, flags, flags].map(u32::to_ne_bytes);
        request(
            None,
            RTM_SETLINK,
            0,
            &[fixed.as_flattened(), attributes].concat(),
        )
    }

    fn change_address(&self, kind: u16, flags: u16, address: IpAddr) -> Result<()> {
        let (family, prefix, address_flags, octets) = match address {
            IpAddr::V4(it) => (AddressFamily::INET, 24, 0, it.octets().to_vec()),
            IpAddr::V6(it) => (AddressFamily::INET6, 64, IFA_F_NODAD, it.octets().to_vec()),
        };
        // struct ifaddrmsg: the family, the prefix's length, the flags, the scope and the index.
        let fixed = [
            [family.as_raw().try_into()?, prefix, address_flags, 0],
            self.index.to_ne_bytes(),
        ];
        request(
            None,
            kind,
            flags,
            &[fixed.as_flattened(), &attribute(IFA_LOCAL, &octets)?].concat(),
        )
    }
}

/// Does what `rdma dev set OLD name NEW` does.
pub fn rename_rdma_device(old: &str, new: &str) -> Result<()> {
    let rename = || {
        let attributes = [
            attribute(
                RDMA_NLDEV_ATTR_DEV_INDEX,
                &rdma_device_index(old)?.to_ne_bytes(),
            )?,
            attribute(RDMA_NLDEV_ATTR_DEV_NAME, format!("{new}\0").as_bytes())?,
        ];
        request(
            Some(netlink::RDMA),
            RDMA_NLDEV_CMD_SET,
            0,
            &attributes.concat(),
        )
    };
    rename().with_context(|| format!("cannot rename {old} to {new}"))
}

/// The kernel's index of an RDMA device, which sysfs does not show.
fn rdma_device_index(name: &str) -> Result<u32> {
    let socket = send_message(Some(netlink::RDMA), RDMA_NLDEV_CMD_GET, NLM_F_DUMP, &[])?;
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let (length, _) = recv(&socket, buffer.as_mut_slice(), RecvFlags::empty())?;
        if let Some(index) = find_index(buffer.get(..length).unwrap_or_default(), name)? {
            return Ok(index);
        }
    }
}

fn attribute(kind: u16, value: &[u8]) -> Result<Vec<u8>> {
    let length = u16::try_from(4 + value.len())?;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Ok(bytes)
}

/// Sends one message on a new socket, and returns the socket. The `protocol` of rtnetlink is `None`.
fn send_message(protocol: Option<Protocol>, kind: u16, flags: u16, body: &[u8]) -> Result<OwnedFd> {
    let length = u32::try_from(HEADER_BYTES + body.len())?;
    let flags = flags | NLM_F_REQUEST;
    let sequence_and_port = [0; 8];
    let message = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence_and_port,
        body,
    ];
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )?;
    send(&socket, &message.concat(), SendFlags::empty())?;
    Ok(socket)
}

/// Sends one message, and waits until the kernel has carried it out or refused it.
fn request(protocol: Option<Protocol>, kind: u16, flags: u16, body: &[u8]) -> Result<()> {
    let socket = send_message(protocol, kind, flags | NLM_F_ACK, body)?;
    // After its header, the answer holds 0 or a negated errno.
    let mut answer = [0; HEADER_BYTES + 4];
    recv(&socket, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        code @ -4095..0 => Err(Errno::from_raw_os_error(-code).into()),
        _ => Ok(()),
    }
}
