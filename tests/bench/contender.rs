// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The RDMA devices that the benchmark compares. They take turns in the same two guests.

use anyhow::Result;
use cnuas_tests::{Guest, Lab};

/// The netdev that carries Soft-RoCE's or SoftiWARP's traffic. Both netdevs have an MTU of 9,000.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerLink {
    Virtio,
    CnuasNet,
}

impl PeerLink {
    pub fn address(self, guest: Guest) -> String {
        match self {
            Self::Virtio => guest.virtio_address(),
            Self::CnuasNet => guest.ipv4(),
        }
    }

    fn netdev(self) -> &'static str {
        match self {
            Self::Virtio => "virtio0",
            Self::CnuasNet => "eth0",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Roce,
    InfiniBand,
    SoftRoce(PeerLink),
    SoftIwarp(PeerLink),
}

impl Contender {
    pub const ALL: [Self; 6] = [
        Self::Roce,
        Self::InfiniBand,
        Self::SoftRoce(PeerLink::Virtio),
        Self::SoftRoce(PeerLink::CnuasNet),
        Self::SoftIwarp(PeerLink::Virtio),
        Self::SoftIwarp(PeerLink::CnuasNet),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Roce => "RoCE",
            Self::InfiniBand => "InfiniBand",
            Self::SoftRoce(PeerLink::Virtio) => "rxe, virtio-net",
            Self::SoftRoce(PeerLink::CnuasNet) => "rxe, cnuas_net",
            Self::SoftIwarp(PeerLink::Virtio) => "siw, virtio-net",
            Self::SoftIwarp(PeerLink::CnuasNet) => "siw, cnuas_net",
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Roce | Self::InfiniBand)
    }

    pub fn on_the_other_link(self) -> Option<Self> {
        let other = |link| match link {
            PeerLink::Virtio => PeerLink::CnuasNet,
            PeerLink::CnuasNet => PeerLink::Virtio,
        };
        match self {
            Self::Roce | Self::InfiniBand => None,
            Self::SoftRoce(link) => Some(Self::SoftRoce(other(link))),
            Self::SoftIwarp(link) => Some(Self::SoftIwarp(other(link))),
        }
    }

    pub fn device(self) -> &'static str {
        match self {
            Self::Roce | Self::InfiniBand => "cnuas0",
            Self::SoftRoce(_) => "rxe0",
            Self::SoftIwarp(_) => "siw0",
        }
    }

    pub fn address(self, guest: Guest) -> String {
        match self {
            Self::Roce | Self::InfiniBand => guest.ipv4(),
            Self::SoftRoce(link) | Self::SoftIwarp(link) => link.address(guest),
        }
    }

    /// Extra options for perftest. iWARP can connect only through rdma_cm.
    pub fn perftest_options(self) -> &'static str {
        match self {
            Self::SoftIwarp(_) => " -R",
            _ => "",
        }
    }

    /// Replaces the contender `last` with this one. Each guest then has a single RDMA device, so no
    /// command needs to name it.
    pub fn replace(self, last: Self, lab: &Lab) -> Result<()> {
        let removal = if last.is_peer() {
            format!("rdma link delete {}", last.device())
        } else {
            "rmmod cnuas_ib".into()
        };
        in_each_guest(lab, &removal)?;
        lab.host().run(match self {
            Self::InfiniBand => "switch set-mode all STRICT_IB",
            _ => "switch set-mode all STRICT_ETH",
        })?;
        match self {
            Self::Roce | Self::InfiniBand => in_each_guest(lab, "cnuas-load"),
            Self::SoftRoce(link) => lab.guests().try_for_each(|guest| {
                guest.run("cnuas-load net")?;
                guest.add_soft_roce(link.netdev())?;
                guest.gid_index("rxe0", &self.address(guest)).map(drop)
            }),
            Self::SoftIwarp(link) => {
                let add = format!("rdma link add siw0 type siw netdev {}", link.netdev());
                in_each_guest(lab, &format!("cnuas-load net; modprobe siw; {add}"))
            }
        }
    }
}

fn in_each_guest(lab: &Lab, script: &str) -> Result<()> {
    let [a, b] = [lab.a(), lab.b()].map(|guest| guest.start(script));
    a?.succeed_with(b?).map(drop)
}
