// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ports of CnuasLink, the fabric between a rack's GPUs.

use cnuas_lab::{Fabric, Lab, LinkPort, PortName};
use cnuas_switch_settings::GroupChange;

use super::ports::{capture, CaptureQuery, SettingsRoutes, FAULTS, SHAPING};
use crate::error::Result;
use crate::extract::{At, LabPath, PortPath, Query};
use crate::reply::Pcapng;
use crate::router::{operations, Answer, Routes};

pub fn routes() -> Routes {
    let routes = operations! { "CnuasLink":
        /// List the CnuasLink ports of the racks that have GPUs.
        get "/labs/{lab}/links" list_links ["link ports"];
        /// List the state, the settings and the counters of some CnuasLink ports.
        /// `vm-a:1` is the port of that guest's second GPU.
        get "/labs/{lab}/links/{port}" get_links ["link ports"];
        /// Capture the frames of one CnuasLink port, or of one rack.
        get "/labs/{lab}/links/{port}/capture" capture_link_frames ["link capture"];
    };
    let settings = SettingsRoutes {
        heading: "CnuasLink",
        path: "links",
        command: "link",
        id_prefix: "link_",
        fabric: cnuaslink,
    };
    routes
        .merge(settings.group("shaping", "shape", SHAPING, GroupChange::Shaping))
        .merge(settings.group("fault", "fault", FAULTS, GroupChange::Fault))
}

fn cnuaslink(lab: &Lab) -> cnuas_lab::Result<Fabric> {
    lab.fabric()?.cnuaslink()
}

async fn list_links(at: At<LabPath>) -> Answer<Vec<LinkPort>> {
    at.json(|lab| cnuaslink(&lab)?.link_ports(&PortName::ALL))
        .await
}

async fn get_links(at: At<PortPath>) -> Answer<Vec<LinkPort>> {
    at.json(|(lab, ports)| cnuaslink(&lab)?.link_ports(&ports))
        .await
}

async fn capture_link_frames(
    at: At<PortPath>,
    Query(query): Query<CaptureQuery>,
) -> Result<Pcapng> {
    capture(at, query, cnuaslink).await
}
