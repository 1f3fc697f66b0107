// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One entry of `cnuas explain`. Scripts depend on its JSON.

use std::fmt;
use std::time::SystemTime;

use cnuas_diagnostics::{Address, Call, CompletionStatus, Incident, IncidentKind, Process};
use cnuas_switch_settings::Text;
use serde::{Serialize, Serializer};

use crate::AdapterView;

/// Something that has gone wrong, with its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Explanation {
    /// When it first happened.
    #[serde(serialize_with = "rfc3339")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub time: SystemTime,
    /// When it last happened.
    #[serde(serialize_with = "rfc3339")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub last_time: SystemTime,
    /// How often it has happened.
    pub count: u64,
    /// What sort of thing it is.
    pub kind: IncidentKind,
    /// The name of its cause, such as `qp-not-ready`.
    pub cause: String,
    /// Where it showed.
    #[serde(flatten)]
    pub place: Place,
    /// The call that has failed.
    pub call: Option<Call>,
    /// The status of the request's completion.
    pub status: Option<Text<CompletionStatus>>,
    /// What showed there.
    pub text: String,
    /// The other end of the connection, or the sender of a dropped packet.
    pub peer: Option<Place>,
    /// The cause, if it lies elsewhere.
    pub origin: Option<Origin>,
    /// What to do about it.
    pub remedy: String,
}

/// Where something has happened, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Place {
    /// The guest or simulated host.
    pub guest: Option<String>,
    /// Its RDMA device.
    pub device: Option<String>,
    /// The port of a switch.
    pub port: Option<String>,
    /// The address of a peer.
    pub address: Option<Address>,
    /// The process, unless it is the kernel's work.
    pub process: Option<Process>,
    /// The queue pair.
    pub qpn: Option<u32>,
    /// The work request. It is text, since many readers of JSON round large numbers.
    #[serde(serialize_with = "hexadecimal")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub wr_id: Option<u64>,
}

/// A cause that lies elsewhere than its symptom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Origin {
    /// Where it lies.
    #[serde(flatten)]
    pub place: Place,
    /// What has happened there.
    pub text: String,
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_micros(*time))
}

fn hexadecimal<S: Serializer>(number: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    number.map(|it| format!("{it:#x}")).serialize(serializer)
}

impl Place {
    pub(crate) fn of_adapter(adapter: &AdapterView) -> Self {
        Self {
            guest: Some(adapter.guest.clone()),
            device: Some(adapter.device.clone()),
            ..Self::default()
        }
    }

    pub(crate) fn of_incident(adapter: &AdapterView, incident: &Incident) -> Self {
        Self {
            process: incident.process.clone(),
            qpn: incident.qpn,
            wr_id: incident.wr_id,
            ..Self::of_adapter(adapter)
        }
    }
}

impl Explanation {
    /// Whether `guest` is at either end.
    pub fn concerns(&self, guest: &str) -> bool {
        let origin = self.origin.as_ref().map(|it| &it.place);
        let mut places = [Some(&self.place), self.peer.as_ref(), origin]
            .into_iter()
            .flatten();
        places.any(|it| it.guest.as_deref() == Some(guest))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.port.as_ref().map(|port| format!("port {port}")),
            self.guest.clone().or(self.address.map(|it| it.to_string())),
            self.device
                .clone()
                .filter(|device| !matches!(&**device, "cnuas0" | "mlx5_0")),
            self.process.as_ref().map(Process::to_string),
            self.qpn.map(|qpn| format!("QP {qpn}")),
            self.wr_id.map(|wr_id| format!("wr_id {wr_id:#x}")),
        ];
        out.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_millis(self.time);
        write!(out, "{time}  {}  {}", self.cause, self.place)?;
        if self.count > 1 {
            write!(out, "  ({} times)", self.count)?;
        }
        match (self.call, self.status) {
            (Some(Call { verb, errno }), _) => {
                write!(out, "\n    Call:    {} failed with {}", verb.0, errno.0)?
            }
            (None, Some(status)) => write!(out, "\n    Status:  IBV_WC_{}", status.0)?,
            (None, None) => {}
        }
        match (&self.origin, &self.peer) {
            (Some(origin), _) => {
                write!(out, "\n    Seen:    {}", self.text)?;
                write!(out, "\n    Cause:   at {}: {}", origin.place, origin.text)?;
            }
            (None, Some(peer)) => write!(out, "\n    Peer:    {peer}\n    Cause:   {}", self.text)?,
            (None, None) => write!(out, "\n    Cause:   {}", self.text)?,
        }
        write!(out, "\n    Remedy:  {}", self.remedy)
    }
}
