// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The environment variables, which `docs/collectives.md` lists.

use std::env;
use std::time::Duration;

use crate::error::{Error, Result};

pub struct Settings {
    /// How long a rank may be silent before it counts as dead.
    pub timeout: Duration,
    /// The adapters to use; all, if this is empty.
    pub adapters: Vec<String>,
    /// The `timeout` of the queue pairs.
    pub rdma_timeout: u8,
    pub uses_link: bool,
    pub is_verbose: bool,
}

/// The value of a variable, unless it is missing or empty.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn read<T>(name: &str, default: T, form: &str, parse: fn(&str) -> Option<T>) -> Result<T> {
    let refusal = || Error::argument(format_args!("{name} must be {form}"));
    variable(name).map_or(Ok(default), |text| parse(&text).ok_or_else(refusal))
}

/// A bare number counts seconds.
fn parse_timeout(text: &str) -> Option<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => humantime::parse_duration(text).ok()?,
    };
    (1..=86_400).contains(&time.as_secs()).then_some(time)
}

fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "info" => Some(true),
        "0" | "false" | "no" | "off" | "warn" => Some(false),
        _ => None,
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let adapters = variable("CNUASCCL_IB_HCA").unwrap_or_default();
        let adapters = adapters.split([',', ' ']).filter(|it| !it.is_empty());
        let exponent = |text: &str| text.parse().ok().filter(|it| (1..=31).contains(it));
        Ok(Self {
            timeout: read(
                "CNUASCCL_TIMEOUT",
                Duration::from_secs(10),
                "from 1s to 24h",
                parse_timeout,
            )?,
            adapters: adapters.map(Into::into).collect(),
            rdma_timeout: read("CNUASCCL_IB_TIMEOUT", 16, "from 1 to 31", exponent)?,
            uses_link: !read("CNUASCCL_LINK_DISABLE", false, "0 or 1", parse_flag)?,
            is_verbose: read("CNUASCCL_DEBUG", false, "0, 1 or INFO", parse_flag)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_reads_as_people_type_it() {
        for text in ["90", "90.0", "90s", "1m 30s", "1min30sec"] {
            assert_eq!(parse_timeout(text), Some(Duration::from_secs(90)), "{text}");
        }
        for text in ["0", "-1", "inf", "10ms", "2 days", "long"] {
            assert_eq!(parse_timeout(text), None, "{text}");
        }
    }
}
