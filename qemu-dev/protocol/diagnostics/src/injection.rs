// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The faults that a user can inject into an adapter, with one spelling for the command, lab files
//! and the socket.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use cnuas_switch_settings::{Amount, Invalid, Period, Text};
use serde::{Deserialize, Serialize};

use crate::{CompletionStatus, Errno, Verb};

/// The most injections that can wait in one adapter.
pub const MAX_INJECTIONS: usize = 64;

/// What an injection does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A call of a verb fails.
    Call,
    /// A request of a send queue completes with an error.
    Send,
    /// A receive completes with an error.
    Receive,
    /// Queue pairs fail with `QP_FATAL`.
    QpError,
    /// A completion overruns its CQ.
    CqOverrun,
    /// The port reports that it went down and came back.
    PortError,
    /// The port asks its clients to register with the subnet administrator again.
    ClientReregister,
    /// The adapter is reset under its driver.
    DeviceFatal,
    /// The link goes down.
    LinkDown,
}

/// Each fault with its name, the settings that it needs, and the others that it takes.
const FAULTS: [(Fault, &str, &[&str], &[&str]); 9] = [
    (Fault::Call, "call", &["verb", "errno"], &["nth", "program"]),
    (Fault::Send, "send", &["status"], &["nth", "program", "qpn"]),
    (
        Fault::Receive,
        "receive",
        &["status"],
        &["nth", "program", "qpn"],
    ),
    (Fault::QpError, "qp-error", &[], &["program", "qpn"]),
    (
        Fault::CqOverrun,
        "cq-overrun",
        &[],
        &["nth", "program", "qpn"],
    ),
    (Fault::PortError, "port-error", &[], &[]),
    (Fault::ClientReregister, "client-reregister", &[], &[]),
    (Fault::DeviceFatal, "device-fatal", &[], &[]),
    (Fault::LinkDown, "link-down", &[], &["duration"]),
];

impl Fault {
    /// Whether the fault waits for the nth call, request or completion.
    pub fn counts_occasions(self) -> bool {
        matches!(
            self,
            Self::Call | Self::Send | Self::Receive | Self::CqOverrun
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = FAULTS.iter().find(|row| row.0 == *self);
        out.write_str(row.map_or("", |row| row.1))
    }
}

impl FromStr for Fault {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_lowercase().replace(['_', ' '], "-");
        let row = FAULTS.iter().find(|row| row.1 == name);
        row.map(|row| row.0).ok_or_else(|| {
            let all = FAULTS.map(|row| row.1).join(", ");
            Invalid(format!("{text:?} is not one of these faults: {all}"))
        })
    }
}

/// A fault that strikes once, and when it does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Injection {
    /// What happens.
    pub fault: Text<Fault>,
    /// The verb that fails.
    pub verb: Option<Text<Verb>>,
    /// The error that it fails with.
    pub errno: Option<Text<Errno>>,
    /// The status of the completion.
    pub status: Option<Text<CompletionStatus>>,
    /// Which call, request or completion of a process is struck. The default is the first.
    pub nth: Option<NonZeroU64>,
    /// The data that the adapter must move by RDMA before the injection starts to count.
    pub after: Option<Amount>,
    /// Only this queue pair is struck.
    pub qpn: Option<u32>,
    /// Only processes of this name are struck. `kernel` stands for the kernel's consumers.
    pub program: Option<String>,
    /// How long the link stays down. The default is until the injections are cleared.
    pub duration: Option<Period>,
}

/// An injection in an adapter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArmedInjection {
    /// What was asked for.
    pub injection: Injection,
    /// It has taken the link down, and keeps it so.
    pub is_active: bool,
}

impl Injection {
    /// The fault with no setting.
    pub fn of(fault: Fault) -> Self {
        Self {
            fault: Text(fault),
            verb: None,
            errno: None,
            status: None,
            nth: None,
            after: None,
            qpn: None,
            program: None,
            duration: None,
        }
    }

    /// The settings that are given, with their values as text.
    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|it| it.to_string())
        }
        let all = [
            ("verb", text(self.verb.map(|it| it.0))),
            ("errno", text(self.errno.map(|it| it.0))),
            ("status", text(self.status.map(|it| it.0))),
            ("nth", text(self.nth)),
            ("after", text(self.after)),
            ("qpn", text(self.qpn)),
            ("program", text(self.program.as_ref())),
            ("duration", text(self.duration)),
        ];
        all.into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
    }

    /// Fails unless the fault has the settings that it needs, and none that would have no effect.
    pub fn check(&self) -> Result<(), Invalid> {
        let refuse = |reason| Err(Invalid(reason));
        let given = Vec::from_iter(self.settings().map(|(key, _)| key));
        for (_, fault, needed, optional) in FAULTS.iter().filter(|row| row.0 == self.fault.0) {
            if let Some(key) = needed.iter().find(|key| !given.contains(key)) {
                return refuse(format!("the fault {fault} needs `{key}`"));
            }
            let takes = |key| needed.contains(key) || optional.contains(key) || *key == "after";
            if let Some(key) = given.iter().find(|key| !takes(key)) {
                return refuse(format!("the fault {fault} takes no `{key}`"));
            }
        }
        match self.program.as_deref().map(str::trim) {
            Some(name)
                if name.is_empty() || name.len() > 255 || name.contains(char::is_control) =>
            {
                refuse("a program's name has 1 to 255 bytes, and no control character".into())
            }
            Some("kernel") if self.fault.0 == Fault::Call => {
                refuse("only the calls of programs can be made to fail, not the kernel's".into())
            }
            _ if self.qpn.is_some_and(|qpn| !(2..1 << 24).contains(&qpn)) => {
                refuse("a queue pair's number is from 2 to 16777215".into())
            }
            _ => Ok(()),
        }
    }

    /// Whether the injection is for the process `name`, or for the kernel if that is `None`. Linux
    /// keeps only the first 15 bytes of a program's file name.
    pub fn is_for(&self, name: Option<&str>) -> bool {
        self.program.as_deref().is_none_or(|program| {
            let file = program.trim().rsplit('/').next().unwrap_or_default();
            name.unwrap_or("kernel").bytes().eq(file.bytes().take(15))
        })
    }
}

impl fmt::Display for Injection {
    /// The words that `cnuas inject` takes.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fault.0.fmt(out)?;
        self.settings()
            .try_for_each(|(key, value)| write!(out, " --{key} {value}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, Value};

    use super::*;

    fn read(value: Value) -> Result<Injection, String> {
        let injection: Injection = serde_json::from_value(value).map_err(|it| it.to_string())?;
        injection.check().map(|()| injection).map_err(|it| it.0)
    }

    #[test]
    fn a_setting_that_is_missing_or_has_no_effect_is_named() {
        for (value, words) in [
            (json!({"fault": "call", "verb": "reg_mr"}), "needs `errno`"),
            (json!({"fault": "link-down", "nth": 2}), "takes no `nth`"),
            (json!({"fault": "qp_error", "qpn": 1}), "from 2 to"),
            (
                json!({"fault": "QP error", "program": " "}),
                "1 to 255 bytes",
            ),
            (
                json!({"fault": "melt"}),
                "not one of these faults: call, send",
            ),
        ] {
            let error = read(value).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_program_is_matched_as_linux_names_it() {
        let is_for = |program, name| {
            read(json!({"fault": "qp-error", "program": program}))
                .unwrap()
                .is_for(name)
        };
        assert!(is_for(
            "/usr/bin/ibv_rc_pingpong_2",
            Some("ibv_rc_pingpong")
        ));
        assert!(is_for("kernel", None) && !is_for("rping", None));
        assert!(!is_for("rping", Some("rpin")) && !is_for("rpin", Some("rping")));
    }

    #[test]
    fn whatever_is_accepted_survives_the_socket() {
        let mut random = fastrand::Rng::with_seed(20);
        let values = json!({
            "verb": "post_send", "errno": 200, "status": "FATAL_ERR", "nth": 3, "after": "1.5M",
            "qpn": 77, "program": "rping", "duration": "2s",
        });
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut value = values.clone();
            value
                .as_object_mut()
                .unwrap()
                .retain(|_, _| random.u8(..3) == 0);
            value
                .as_object_mut()
                .unwrap()
                .insert("fault".into(), random.choice(FAULTS).unwrap().1.into());
            if let Ok(injection) = read(value) {
                assert_eq!(
                    read(serde_json::to_value(&injection).unwrap()),
                    Ok(injection)
                );
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
